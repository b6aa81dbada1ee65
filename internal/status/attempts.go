package status

import (
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/state"
)

// readInit takes the version that the last init applied, which the passes may then outrank.
func (j *judge) readInit() {
	applied := j.s.Init
	if applied.Version == "" {
		return
	}
	j.Seen = state.Seen{Stack: applied.Stack, Resources: []string{applied.Resource}, Version: applied.Version, At: applied.At}
	if !applied.InPart {
		j.Applied = applied.Version
	}
}

// readAttempts judges the stages, inits and signals.
func (j *judge) readAttempts() {
	s, around := j.s, j.around
	// A pass that only stores its first values shows nothing of a set-up that was skipped. The Python cfn-init may have done it.
	ran := slices.ContainsFunc(j.Hooks, func(hook state.Result) bool { return !hook.LastRun.IsZero() })
	skipped := s.Stages.SkippedInit && !ran && !around.PythonInit
	j.proven = s.SetUp || !skipped && (j.proven || s.Stages.Ended)
	if s.Stages.Init == state.Unknown {
		j.condition("the record of whether init has run was lost; `hpc-agent once` runs it again, and `hpc-agent retry --dismiss` takes it for done")
	}
	apart := false
	for _, a := range s.Attempts {
		if !a.Followed() {
			j.readAttempt(a)
			apart = apart || a.Running() && a.Hook == "" && !slices.Contains(around.Ancestors, a.Process)
		}
	}
	// There a boot is several runs of cfn-init and of Chef, and only cloud-init knows when they are over.
	if j.proven && !j.running && len(j.problems) == 0 && around.ParallelCluster && around.CloudInit {
		// Asked from user data itself, all that is known is that it has succeeded so far.
		apart = !around.InCloudInit
		if apart || around.ForFleet {
			j.applying("user data")
			j.running, j.Run.Current = true, "cloud-init"
		}
	}
	// On a node with nothing to bootstrap it, only the rest of user data could.
	idle := !j.proven && !j.running && (around.ParallelCluster || around.Settings.Init.Resource+around.Settings.Metadata == "")
	j.Enclosing = j.running && !apart || idle && around.InCloudInit
}

func (j *judge) readAttempt(a state.Attempt) {
	failure := problem{text: a.Error, sequence: a.Settled, ended: a.Ended}
	hook := slices.IndexFunc(j.Hooks, func(h state.Result) bool { return h.Error != "" && (h.Source == a.Hook || a.Hook == state.Unknown) })
	switch {
	case a.Running():
		j.applying(string(a.Kind))
		j.running = j.running || a.Hook == ""
	case a.CutOff:
		j.cutOff, j.Partial = true, "a shutdown cut its bootstrap off"
	case a.Hook == "":
		if !a.Optional {
			failure.severity = fatal
		}
		j.problems = append(j.problems, failure)
	case a.Kind != state.Init || hook < 0:
		failure.text = "the last update failed: " + a.Error
		j.problems = append(j.problems, failure)
	default:
		j.explainHook(j.Hooks[hook], a)
	}
}

// explainHook gives a hook's failure the step of its cfn-init, which it otherwise names only in its output.
func (j *judge) explainHook(hook state.Result, init state.Attempt) {
	failedWithoutInit := !hook.Attempt.Running() && hook.Attempt.Begun > init.Settled
	i := slices.IndexFunc(j.problems, func(p problem) bool { return p.hook == hook.Source })
	if i >= 0 && !failedWithoutInit && hook.Source != state.ConfigSetsHook {
		j.problems[i].init = init.Error
	}
}
