package hooks

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// adoptBaselines gives hooks without a stored value what init applied.
func (r *review) adoptBaselines() {
	for _, resource := range r.Resources {
		snapshot, read := r.Reading.Snapshots[resource]
		subject := state.Subject(r.Reading.Stack, snapshot.Resource)
		baseline, found := r.s.Baselines[subject]
		if !read || snapshot.InProgress() || slices.Contains(baseline.SeenBy, r.name) || baseline.Spent && baseline.Later == "" {
			continue
		}
		if !found {
			baseline.First, baseline.Sets = r.node.Store.Blobs.Put(r.pythonBaseline(resource)), []string{}
		}
		for _, h := range r.hooks {
			if watched, _ := ParsePath(h.Path); watched.Resource == resource && watched.Kind == MetadataKind {
				r.adopt(h, watched, baseline)
			}
		}
		baseline.SeenBy = append(baseline.SeenBy, r.name)
		if len(baseline.SeenBy) >= len(r.config.Feeds()) {
			baseline = state.Baseline{Spent: true}
		}
		r.s.SetBaseline(subject, baseline)
	}
}

func (r *review) adopt(h Hook, watched Path, baseline state.Baseline) {
	if r.s.Open(h.Target()) != nil {
		return
	}
	blobs := r.node.Store.Blobs
	first, firstErr := blobs.Get(baseline.First)
	later, laterErr := blobs.Get(baseline.Later)
	adds := h.On(PostAdd) && h.Name != state.ConfigSetsHook && !r.Reading.Snapshots[watched.Resource].Metadata.Get(watched.Keys...).Empty()
	seeds := baseline.First != "" && !r.values.has(h) && h.On(PostUpdate) && !adds
	if seeds && firstErr != nil || r.values.has(h) && laterErr != nil {
		r.reopenAnywhere(h)
		return
	}
	if seeds {
		r.values.set(h, first.Get(watched.Keys...))
	}
	if seeds && h.Name == state.ConfigSetsHook {
		r.s.Values.UpdateSets = baseline.Sets
	}
	// The hook is to fire if the stack is rolled back from what a cfn-init outside it applied.
	if later != nil && r.values.has(h) {
		r.s.Reopen(h.Target(), state.Move{Old: r.s.Values.ByKey[h.Key()], New: blobs.Put(later.Get(watched.Keys...))})
	}
}

// pythonBaseline is the Metadata that the Python cfn-init saved, if the resource has been updated since.
// In any doubt it is nil, as a spurious trigger hangs a ParallelCluster node.
func (r *review) pythonBaseline(resource string) *jsondoc.Value {
	path := r.node.Files.InitMetadata
	if slices.ContainsFunc(r.config.Hooks, func(h Hook) bool { return h.Resource() == resource && r.values.has(h) }) {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil || !duringThisBoot(info.ModTime()) || !info.ModTime().Before(r.Reading.Snapshots[resource].Updated) {
		return nil
	}
	text, _ := statefile.ReadFile(path)
	saved, err := jsondoc.ParseJSON(text)
	// Our own cfn-init leaves a baseline if it read the resource.
	if err != nil || r.s.LastInit.Wrote(text, info.ModTime()) || !saved.Is(jsondoc.Map) || !r.onlyOwner(resource, saved) {
		return nil
	}
	r.node.Logs.Hup.Infof("%s was updated after cfn-init ran; starting from %s", resource, path)
	return saved
}

// onlyOwner reports whether no other watched resource could be the source of the saved Metadata, which names none.
func (r *review) onlyOwner(resource string, saved *jsondoc.Value) bool {
	hasInit := metadata.Snapshot{Metadata: saved}.HasInit()
	candidates := slices.DeleteFunc(slices.Clone(r.Resources), func(name string) bool {
		snapshot, read := r.Reading.Snapshots[name]
		return read && (snapshot.Metadata.Empty() || snapshot.HasInit() != hasInit)
	})
	return slices.Equal(candidates, []string{resource})
}

func duringThisBoot(moment time.Time) bool {
	var uptime unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)
	age := time.Since(moment)
	return err == nil && age >= 0 && age < time.Duration(uptime.Nano())
}
