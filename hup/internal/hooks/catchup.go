package hooks

import (
	"context"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// reviewUpdateSets brings the stored state of updates.configsets up to date, and reports whether the
// setting names a set that the node has yet to apply.
func (p *pass) reviewUpdateSets(key string, current *jsondoc.Value) (lacking bool) {
	stored := p.store.Values.Get(key) != nil
	switch {
	case !p.CatchUp:
		p.store.UpdateSets = p.UpdateSets
		if !stored && p.store.Pending[key] == nil {
			p.commit(key, current) // or post.add would fire
		}
	case !stored:
		p.store.UpdateSets = []string{}
	case p.store.UpdateSets == nil:
		p.store.UpdateSets = p.UpdateSets // an upgraded node counts as having applied them
	}
	return !current.Empty() && len(without(p.UpdateSets, p.store.UpdateSets)) > 0
}

// awaitsInit reports whether a new node's init has failed. Its update sets come after that.
func (p *pass) awaitsInit(ctx context.Context) bool { return p.last.Applied == "" && p.InitFailed(ctx) }

// catchingUp has the hook leave out the configs that are applied, unless damage has put those in doubt.
func catchingUp(h hook.Hook, unfinished *attempt) hook.Hook {
	if unfinished == nil || !unfinished.Lost {
		h.Action = hook.CatchUpVariable + "=1 " + h.Action
	}
	return h
}

// applyUpdateSets runs the action of updates.configsets, and keeps track of the sets that it has applied.
func (p *pass) applyUpdateSets(ctx context.Context, a action) error {
	// A set that the setting has lost misses this update.
	p.store.UpdateSets = without(p.store.UpdateSets, without(p.store.UpdateSets, p.UpdateSets))
	err := a.run(ctx)
	if a.result.State == record.Current {
		p.store.UpdateSets = p.UpdateSets
	}
	return err
}

// setsOf are the config sets that inits took from a baseline. Release e8a4c51 noted them only in LastInit.
func (p *pass) setsOf(initial baseline) []string {
	if initial.Sets != nil || initial.Digest == "" {
		return initial.Sets
	}
	last, _ := p.Files.LastInit().Load()
	return last.ConfigSets
}

func initFailed(view backlog.View) bool {
	return slices.ContainsFunc(view.Jobs, func(job record.Job) bool { return job.Kind == record.Init && job.Hook == "" && !job.Running() })
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(some, name) })
}
