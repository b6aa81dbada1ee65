package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/record"
)

func (j *judge) readHooks(loop record.Loop) {
	pass, found := j.readPass(j.node.Files.Track, loop)
	if !found || len(pass.Hooks) == 0 {
		if pass.AppliedAt.After(j.inited.At) {
			j.Applied = pass.Applied // by hooks that have since been removed
		}
		return
	}
	j.take(pass)
	// Only the next pass can tell what this init has left the hooks to do.
	inited := j.inited
	sameSource := inited.Document == j.node.Settings.Metadata && (inited.Document != "" || inited.Stack == pass.Stack && slices.Contains(pass.Resources, inited.Resource))
	if sameSource && inited.Version != pass.Applied && inited.At.After(pass.At) {
		j.Partial = cmp.Or(j.Partial, "cfn-init has applied version "+inited.Version+" outside the hooks")
	}
}

// readTimer lets ParallelCluster's trigger name the node's version only if nothing else does.
func (j *judge) readTimer(loop record.Loop) {
	alone := len(j.Hooks) == 0 && (j.Applied == "" || j.node.Settings.Metadata == "")
	if pass, found := j.readPass(j.node.Files.Timer, loop); found && alone && len(pass.Hooks) > 0 {
		j.Applied = ""
		j.take(pass)
	}
}

func (j *judge) take(pass record.Pass) {
	j.Applied, j.LastPoll = cmp.Or(pass.Applied, j.Applied), cmp.Or(j.LastPoll, pass.At)
	j.Seen = record.Seen{Stack: pass.Stack, Resources: pass.Resources, Version: pass.Applied, At: cmp.Or(pass.AppliedAt, pass.At)}
}

func (j *judge) readPass(track record.Track, loop record.Loop) (record.Pass, bool) {
	writer := func(pass record.Pass) statefile.NodeID { return pass.Node }
	pass, found := load(j, track.Pass, writer)
	alive := pass.Process.PID != 0 && pass.Process.Alive()
	if pass.Process.PID != 0 && !alive {
		pass, found = load(j, track.Pass, writer) // it may have ended properly just after the first look
		alive = pass.Process.Alive()
	}
	if !found {
		// In the order of a first pass, which may end meanwhile: it writes its record before it lets the lock go.
		if statefile.Exists(track.Journals[0]) && !track.PassLock.Held() && !track.Pass.Exists() {
			j.standing(track.Pass.Path + " is missing, so a failed hook may be forgotten; the next pass, or `hpc-agent retry`, restores it")
		}
		return pass, false
	}
	j.proven = j.proven || len(pass.Hooks) > 0
	// A loop's own word on whether the metadata can be read is newer.
	if pass.Error != "" && !loop.Following {
		j.problems = append(j.problems, problem{text: pass.Error, at: pass.At})
	}
	for _, hook := range pass.Hooks {
		j.readHook(hook, alive)
	}
	if pass.Wait.For != "" {
		j.Held, j.Waiting, j.Detail = true, cmp.Or(j.Waiting, pass.Wait.Reason), cmp.Or(j.Detail, Deferred)
	}
	if pass.Wait.For == record.ForScheduler {
		j.problems = append(j.problems, problem{text: "an update is waiting: " + pass.Wait.Reason, mild: true})
	}
	return pass, true
}

func (j *judge) readHook(hook record.HookResult, passAlive bool) {
	switch {
	case hook.State == record.Running && passAlive:
		j.applying("hook " + hook.Name)
	case hook.State == record.Running:
		hook.State, hook.Error, hook.Unfinished = record.Waiting, "its pass died; the next one runs it again", true
		fallthrough
	case hook.Unfinished:
		j.Partial = cmp.Or(j.Partial, "hook "+hook.Name+" has not finished")
	}
	if hook.Error != "" {
		ended := hook.LastRun.Add(time.Duration(hook.Seconds * float64(time.Second)))
		j.problems = append(j.problems, problem{text: "hook " + hook.Name + ": " + hook.Error, hook: hook.Name, at: ended, work: hook.Failures > 0})
	}
	j.Hooks = append(j.Hooks, hook)
}

func (j *judge) readPause() {
	stored, _ := load(j, j.node.Files.Pauses, func(p record.Pauses) statefile.NodeID { return p.Node })
	pauses := stored.InForce(time.Now())
	if len(pauses) == 0 {
		return
	}
	j.Waiting = gate.Describe(pauses)
	if j.Detail != Applying {
		j.Detail = Paused
	}
	j.volatile = j.volatile || slices.ContainsFunc(pauses, func(p record.Pause) bool { return !p.Until.IsZero() })
}
