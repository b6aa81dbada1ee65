package status

import (
	"cmp"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

func (j *judge) readHooks(loop state.Loop) {
	var latest, oldest state.Pass
	j.besideStack = j.around.Settings.BesideDocument(j.s.Passes[state.ClusterHookFeed].Stack)
	for _, feed := range slices.Backward(state.HookFeeds()) {
		pass := j.s.Passes[feed]
		j.readPass(feed, loop)
		if len(pass.Watches) == 0 && pass.Applied.Sequence > j.s.Init.Sequence {
			j.Applied = pass.Applied.Version // by hooks that have since been removed
		}
		if len(pass.Watches) == 0 || feed == state.ClusterHookFeed && j.besideStack {
			continue
		}
		if oldest.Watches == nil || pass.Applied.Sequence < oldest.Applied.Sequence {
			oldest = pass
		}
		if latest.Watches == nil || pass.Applied.Sequence > latest.Applied.Sequence {
			latest = pass
		}
	}
	if oldest.Watches == nil {
		return
	}
	j.take(oldest)
	if latest.Applied.Version != oldest.Applied.Version {
		j.Partial = cmp.Or(j.Partial, "only some hooks have applied version "+latest.Applied.Version)
	}
	// Only the next pass can tell what this init has left the hooks to do.
	init := j.s.Init
	sameStack := init.Stack == oldest.Stack && slices.Contains(oldest.Resources, init.Resource)
	sameSource := init.Document == j.around.Settings.Metadata && (init.Document != "" || sameStack)
	if sameSource && init.Version != oldest.Applied.Version && init.Sequence > oldest.Inits {
		j.Partial = cmp.Or(j.Partial, "cfn-init has applied version "+init.Version+" outside an update")
	}
}

// readTrigger lets ParallelCluster's trigger name the node's version only if nothing else does.
func (j *judge) readTrigger(loop state.Loop) {
	alone := len(j.Hooks) == 0 && (j.Applied == "" || j.around.Settings.Metadata == "")
	j.readPass(state.TriggerFeed, loop)
	if pass := j.s.Passes[state.TriggerFeed]; alone && len(pass.Watches) > 0 {
		j.Applied = ""
		j.take(pass)
	}
}

func (j *judge) take(pass state.Pass) {
	applied := pass.Applied
	j.Applied, j.LastPoll = cmp.Or(applied.Version, j.Applied), cmp.Or(j.LastPoll, pass.At)
	j.Seen = state.Seen{Stack: pass.Stack, Resources: pass.Resources, Version: applied.Version, At: cmp.Or(applied.At, pass.At)}
}

func (j *judge) readPass(feed state.Feed, loop state.Loop) {
	pass := j.s.Passes[feed]
	j.proven = j.proven || len(pass.Watches) > 0
	// A loop's own word on whether the metadata can be read is newer.
	if pass.Error != "" && !loop.Following {
		j.problems = append(j.problems, problem{text: pass.Error, sequence: pass.Sequence})
	}
	for _, hook := range j.s.Results(feed, j.now) {
		j.readHook(hook)
	}
	if pass.Wait.For != "" {
		j.Held, j.Waiting, j.Detail = true, cmp.Or(j.Waiting, pass.Wait.Reason), cmp.Or(j.Detail, Deferred)
	}
	if pass.Wait.For == state.ForScheduler {
		j.problems = append(j.problems, problem{text: "an update is waiting: " + pass.Wait.Reason, severity: lagging})
	}
}

func (j *judge) readHook(hook state.Result) {
	if hook.State == state.Running {
		j.applying(hook.Name())
	} else if hook.Unfinished {
		j.Partial = cmp.Or(j.Partial, hook.Name()+" has not finished")
	}
	if hook.Error != "" {
		failure := problem{text: hook.String() + ": " + hook.Error, hook: hook.Source, sequence: hook.Attempt.Settled}
		if hook.Attempt.Failures > 0 {
			failure.ended = hook.Attempt.Ended
		}
		j.problems = append(j.problems, failure)
	}
	j.Hooks = append(j.Hooks, hook)
}

func (j *judge) readPauses() {
	pauses := j.s.PausesInForce(j.now)
	if len(pauses) == 0 {
		return
	}
	j.Waiting = gate.Describe(pauses)
	if j.Detail != Applying {
		j.Detail = Paused
	}
	j.volatile = j.volatile || slices.ContainsFunc(pauses, func(p state.Pause) bool { return !p.Until.IsZero() })
}

func (j *judge) readHold() {
	hook := gate.HeldFor(j.around.Settings, j.s)
	if hook == "" || j.s.Hold == nil || j.s.Hold.Renewed.IsZero() || j.Detail == Applying {
		return
	}
	j.Hold = "jobs are kept off this node, as " + state.Target{Kind: state.Hook, Source: hook}.Name() + " may have left it half changed\n" +
		"to release it, publish a version that works, or mend the cause and run `hpc-agent retry`\n" +
		"to let jobs use it as it is, set updates.on_failure: release"
}
