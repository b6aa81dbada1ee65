// Package status is the one judge of how a node stands, and sends that verdict to the fleet as a report.
// It goes by the node's records alone, so every process comes to the same verdict.
package status

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
)

// The details that a node gives of itself.
const (
	Applying = "applying"
	Deferred = "deferred"
	Paused   = "paused"
	NoHook   = "no-hook"
	Gone     = "gone"
)

// Details lists them.
func Details() []string { return []string{Applying, Deferred, Paused, NoHook, Gone} }

// Verdict is how a node stands. It holds no known secret, and no command's output but from WithOutput.
type Verdict struct {
	// State is one of record's states of a node. Error has every reason for it, the newest first.
	State, Error string
	// Failure is Error without the reasons for which the node is only behind.
	Failure string
	// Detail, if any, is what the node is doing or why it does nothing. Waiting says why an update is held.
	Detail, Waiting string
	// Partial says why the node may have something other than Applied, and Held that an update is waiting.
	Partial string
	Held    bool
	// Follower says who follows the hooks, or why nobody does. LoopError is set if the one that should cannot.
	Follower, LoopError string
	// Applied is the last version that was applied in full.
	Applied  string
	LastPoll time.Time
	// Seen is the node's latest look at its metadata.
	Seen record.Seen
	// Run is the bootstrap or cfn-init whose steps are worth showing.
	Run   record.Run
	Hooks []record.HookResult
	// Enclosing means that all the running work is waiting for this very process.
	Enclosing bool

	// stored has the texts as the records do, for WithOutput.
	stored storedTexts
	// volatile means that the verdict may change though no record does, as when a process dies.
	volatile bool
	// unfollowed means that no loop follows the hooks.
	unfollowed bool
	// writers are the ids that the records were written under.
	writers []statefile.NodeID
	// settings are those that the node was judged under.
	settings *config.Settings
}

// Read judges the node that a config file describes.
func Read(ctx context.Context, configFile string) (Verdict, error) {
	settings, _, err := config.Load(config.Options{File: configFile, AtBoot: true, FileOnly: true})
	if err != nil && settings.File == "" {
		return Verdict{}, err // without its paths, any answer would be a guess
	}
	return Judge(ctx, node.New(settings, node.Logging{NoFiles: true}), err), nil
}

// Judge changes nothing, and needs no root. A problem is one that no record holds.
func Judge(ctx context.Context, n *node.Node, problem error) Verdict {
	return (&judge{node: n}).judge(ctx, problem)
}

func (j *judge) judge(ctx context.Context, problem error) Verdict {
	n := j.node
	j.settings = &n.Settings
	owner := n.Owner(ctx)
	j.owns = func(id statefile.NodeID) bool {
		j.writers = append(j.writers, id)
		return owner(id)
	}
	loop := j.readLoops(ctx)
	view := backlog.LoadOwned(n, j.owns)
	j.readApplied(view.Applied)
	j.readHooks(loop)
	j.readTimer(loop)
	j.readBacklog(view)
	j.readPause()
	j.readDocument(loop)
	if problem != nil {
		j.standing(n.Masker.Mask(problem.Error()))
	}
	j.conclude()
	j.stored = storedTexts{n.Files.Outputs, j.problems, j.Run, j.Hooks}
	return j.shown(record.WithoutOutput)
}

type judge struct {
	Verdict
	node *node.Node
	// forFleet means that the verdict is for others than the process that asks.
	forFleet bool
	owns     func(statefile.NodeID) bool
	problems []problem
	// proven is set by a record of success, running by a bootstrap or init, and cutOff by one that is to be redone.
	proven, running, cutOff bool
	// inited is what the last init outside a hook applied.
	inited record.Applied
}

type problem struct {
	text string
	// hook is the one that failed, if any, and init is the error of the cfn-init that failed in it.
	hook, init string
	// at is zero for a condition that holds now.
	at time.Time
	// grave leaves the node failed rather than degraded. A mild one leaves it only behind its fleet.
	grave, mild bool
	// work marks the failure of a stage, an init or a hook.
	work bool
}

// standing adds a problem that holds now.
func (j *judge) standing(text string) { j.problems = append(j.problems, problem{text: text}) }

// load leaves out a record that is missing, or that came with a cloned image.
func load[T any](j *judge, file statefile.Record[T], writer func(T) statefile.NodeID) (found T, ok bool) {
	stored, err := file.Load()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		j.unreadable(err)
	}
	if err != nil || !j.owns(writer(stored)) {
		return found, false
	}
	return stored, true
}

func (j *judge) unreadable(err error) {
	if errors.Is(err, statefile.ErrDamaged) {
		j.standing(err.Error() + "; check the node, then run `hpc-agent retry --dismiss`")
	} else {
		j.standing(err.Error())
	}
}

func (j *judge) conclude() {
	now := time.Now()
	slices.SortStableFunc(j.problems, func(a, b problem) int { return cmp.Or(b.at, now).Compare(cmp.Or(a.at, now)) })
	switch {
	case j.running:
		j.State = record.Running
	case slices.ContainsFunc(j.problems, func(p problem) bool { return p.grave }):
		j.State = record.Failed
	case len(j.problems) > 0:
		j.State = record.Degraded
	case j.proven && !j.cutOff:
		j.State = record.OK
	default:
		j.State = record.NotRun
	}
}
