// Package hooks is cfn-hup: its configuration, its stored values, and which of its hooks are due.
package hooks

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// Feed is those of a node's hooks that one state.Feed brings.
type Feed struct {
	Node   *node.Node
	Feed   state.Feed
	Config Config
}

// Name implements feed.Feed.
func (f Feed) Name() state.Feed { return f.Feed }

// Poll reads what the hooks watch. It changes nothing.
func Poll(ctx context.Context, n *node.Node, config Config, source metadata.Source) feed.Input {
	configured, _ := json.Marshal(config.Hooks)
	in := feed.Input{PolledAt: time.Now(), Resources: config.Resources(), Config: metadata.Digest(string(configured))}
	var err error
	in.Reading, err = source.Read(ctx, in.Resources...)
	if err != nil {
		in.ReadError = n.Masker.Mask(err.Error())
	}
	in.Read = len(in.Reading.Snapshots) > 0
	if in.Read {
		in.Node = n.ID(ctx, n.OnEC2(config.Main.Target()))
	}
	return in
}

// review is one look at the hooks.
type review struct {
	feed.Input
	node   *node.Node
	name   state.Feed
	config Config
	s      *state.State
	hooks  []Hook
	values values
	// digests and document are worked out once, however many hooks need them.
	digests  map[string]string
	document func() ([]byte, error)
}

// Review implements feed.Feed.
func (f Feed) Review(in feed.Input, s *state.State) (items []feed.Item) {
	r := &review{Input: in, node: f.Node, name: f.Feed, config: f.Config, s: s, hooks: f.Config.Of(f.Feed), values: openValues(f.Node, s), digests: map[string]string{}}
	r.document = sync.OnceValues(in.Reading.Document.MarshalJSON)
	r.inheritAttempts()
	for _, h := range r.hooks {
		if _, readable := r.values.get(h); !readable || s.Passes[f.Feed].Lost {
			r.markLost(h)
		}
	}
	r.adoptBaselines()
	for _, h := range r.hooks {
		items = append(items, r.item(h))
	}
	return items
}

func (r *review) item(h Hook) feed.Item {
	log, item := r.node.Logs.Hup, feed.Item{Target: h.Target(), Unread: true}
	watched, _ := ParsePath(h.Path)
	snapshot, read := r.Reading.Snapshots[watched.Resource]
	if !read {
		return item
	}
	if snapshot.InProgress() {
		log.Debugf("Skipping hook %s: %s is in status %s", h.Name, watched.Resource, snapshot.Status)
		return item
	}
	current, err := watched.Value(snapshot)
	if err != nil {
		log.Errorf("Skipping hook %s: %v", h.Name, err)
		item.Error = err.Error()
		return item
	}
	if r.leavesDocument() {
		r.values.set(h, current)
		r.s.DropTarget(h.Target())
	}
	lacking := h.Name == state.ConfigSetsHook && r.lacksUpdateSets(h, current)
	open := r.s.Open(h.Target())
	if open != nil && open.AwaitsReboot() && r.staysSuspended(open, current) {
		return item
	}
	origin, trigger := r.detect(h, current, open)
	if lacking && trigger == "" {
		if r.setUpHasFailed() {
			return item // update sets come after init
		}
		origin, trigger = value{r.s.Values.ByKey[h.Key()], current}, PostAdd
	}
	repairs := h.Name == state.ConfigSetsHook && r.s.Repair
	onlyReboots := trigger == "" && !repairs && r.owesReboot(h)
	if onlyReboots || repairs && trigger == "" {
		origin, trigger = value{r.s.Values.ByKey[h.Key()], current}, PostUpdate
	}
	item.Unread = false
	if trigger == "" {
		if open != nil && open.Error != "" && current.Empty() {
			r.s.Lose(h.Name, "hook "+h.Name+" failed, and its value has since been removed: "+open.Error, r.node.Store.Now())
		}
		log.Debugf("No change in path %s for hook %s", h.Path, h.Name)
		r.values.set(h, current)
		r.s.DropTarget(h.Target())
		return item
	}
	next := &action{review: r, hook: h, watched: watched, snapshot: snapshot, trigger: trigger, from: origin, to: current}
	next.onlyReboots, next.repairs = onlyReboots, repairs
	next.catchUp = onlyReboots || !repairs && lacking && (open == nil || !open.Anywhere)
	item.Due = next.due(open)
	return item
}

// leavesDocument reports whether ParallelCluster's hook reads the stack for the first time, and has the value of a
// site's document. That differs without any update, and a spurious trigger hangs the node.
func (r *review) leavesDocument() bool {
	return r.name == state.ClusterHookFeed && r.node.Settings.BesideDocument(r.Reading.Stack) && r.s.Passes[r.name].FromDocument()
}

// detect says from which value, and by which trigger, a hook fires. It goes by the stored value and any open attempt.
func (r *review) detect(h Hook, current *jsondoc.Value, open *state.Attempt) (origin value, trigger string) {
	stored, _ := r.values.get(h)
	origins, anywhere := []value{stored}, false
	if open != nil {
		anywhere = open.Anywhere
		// After A→B→A with B half applied, the way to A is from B.
		for _, id := range []state.BlobID{open.New, open.Old} {
			if content, err := r.node.Store.Blobs.Get(id); err == nil {
				origins = append(origins, value{id, content})
			} else {
				anywhere = true
			}
		}
	}
	for _, origin := range origins {
		if trigger := transition(origin.content, current); trigger != "" && h.On(trigger) {
			return origin, trigger
		}
	}
	switch {
	case anywhere && current.Empty() && h.On(PostRemove):
		return stored, PostRemove
	case anywhere && !current.Empty() && (h.On(PostUpdate) || h.On(PostAdd)):
		return stored, PostUpdate
	}
	return value{}, ""
}

func transition(from, to *jsondoc.Value) string {
	switch {
	case from.Empty() && to.Empty():
		return ""
	case from.Empty():
		return PostAdd
	case to.Empty():
		return PostRemove
	case !jsondoc.Equal(from, to):
		return PostUpdate
	}
	return ""
}

// inheritAttempts has a hook that was renamed go on with the update that it left unfinished.
func (r *review) inheritAttempts() {
	for _, open := range slices.Clone(r.s.Attempts) {
		configured := slices.ContainsFunc(r.config.Hooks, func(h Hook) bool { return open.Is(h.Target()) })
		if open.Kind != state.Hook || open.Running() || configured {
			continue
		}
		for _, heir := range r.hooks {
			if heir.Path == open.Resource && !r.values.has(heir) && r.s.Open(heir.Target()) == nil {
				r.s.DropTarget(open.Target)
				r.reopenAnywhere(heir)
			}
		}
	}
}

func (r *review) markLost(h Hook) {
	// Not for timestamps: a trigger without an update hangs a ParallelCluster node.
	if watched, _ := ParsePath(h.Path); watched.Kind != MetadataKind {
		r.s.Lose(h.Name, "hook "+h.Name+" has lost its state, so it may have missed an update", r.node.Store.Now())
		return
	}
	if open := r.s.Open(h.Target()); open == nil || !open.Anywhere {
		r.node.Logs.Hup.Warnf("The state of %s is lost; its action will be run to be safe", h.Name)
		r.reopenAnywhere(h)
	}
}

func (r *review) reopenAnywhere(h Hook) { r.s.Reopen(h.Target(), state.Move{Anywhere: true}) }

// lacksUpdateSets reports whether updates.configsets names a set that the node has yet to apply.
func (r *review) lacksUpdateSets(h Hook, current *jsondoc.Value) bool {
	settings, applied := r.node.Settings, &r.s.Values.UpdateSets
	wanted := settings.UpdateSets(current)
	switch stored := r.values.has(h); {
	case !settings.CatchesUp():
		*applied = wanted
		if !stored && r.s.Open(h.Target()) == nil {
			r.values.set(h, current) // or post.add would fire
		}
	case !stored:
		*applied = []string{}
	case *applied == nil:
		*applied = wanted // an upgraded node counts as having applied them
	}
	return !current.Empty() && len(state.Without(wanted, *applied)) > 0
}

func (r *review) setUpHasFailed() bool {
	failed := r.s.Any(func(a state.Attempt) bool { return a.Kind == state.Init && a.Hook == "" && !a.Running() })
	return failed && r.s.Passes[r.name].Applied.Version == ""
}
