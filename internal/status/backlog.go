package status

import (
	"cmp"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
)

// readBacklog judges the stages, inits and signals.
func (j *judge) readBacklog(view backlog.View) {
	// A pass that only stores its first values shows nothing of a set-up that was skipped. The Python cfn-init may have done it.
	ran := slices.ContainsFunc(j.Hooks, func(h record.HookResult) bool { return !h.LastRun.IsZero() })
	skipped := view.Boot.SkippedInit && !ran && !statefile.Exists(j.node.Files.InitMetadata)
	j.proven = view.SetUp || !skipped && (j.proven || view.Boot.State == record.OK)
	for _, err := range view.Unreadable {
		j.unreadable(err)
	}
	if view.Stages.Init == record.Unknown && view.Unknown == nil {
		j.standing("the record of whether init has run was lost; `hpc-agent once` runs it again, and `hpc-agent retry --dismiss` takes it for done")
	}
	if view.Foreign {
		j.applying("a bootstrap or cfn-init")
		j.running = true
	}
	apart := view.Foreign
	for _, job := range view.Jobs {
		j.readJob(job)
		apart = apart || job.Running() && job.Hook == "" && !job.Process.IsAncestor()
	}
	j.showRun(view)
	// There a boot is several runs of cfn-init and of Chef, and only cloud-init knows when they are over.
	settings := j.node.Settings
	if j.proven && !j.running && len(j.problems) == 0 && settings.Paths.IsParallelCluster() && j.node.CloudInitRunning() {
		// Asked from user data itself, all that is known is that it has succeeded so far.
		if apart = !node.InCloudInit(); apart || j.forFleet {
			j.applying("user data")
			j.running, j.Run.Current = true, "cloud-init"
		}
	}
	// On a node with nothing to bootstrap it, only the rest of user data could.
	idle := !j.proven && !j.running && (settings.Paths.IsParallelCluster() || settings.Init.Resource+settings.Metadata == "")
	j.Enclosing = j.running && !apart || idle && j.node.CloudInitRunning() && node.InCloudInit()
}

func (j *judge) readJob(job record.Job) {
	switch {
	case job.Running():
		j.applying(job.Kind)
		j.running = j.running || job.Hook == ""
	case job.CutOff:
		j.cutOff, j.Partial = true, "a shutdown cut its bootstrap off"
	case job.Hook == "":
		j.problems = append(j.problems, problem{text: job.Error, at: job.Ended, grave: !job.Optional, work: true})
	case job.Kind != record.Init || !j.hookHasFailed(job.Hook):
		j.problems = append(j.problems, problem{text: "the last update failed: " + job.Error, at: job.Ended, work: true})
	default:
		j.explainHook(job)
	}
}

// explainHook gives a hook's failure the step of its cfn-init, which it otherwise names only in its output.
func (j *judge) explainHook(init record.Job) {
	failedWithoutInit := slices.ContainsFunc(j.Hooks, func(h record.HookResult) bool {
		return h.Name == init.Hook && h.State != record.Running && h.LastRun.After(init.Ended)
	})
	i := slices.IndexFunc(j.problems, func(p problem) bool { return p.hook == init.Hook })
	if i >= 0 && !failedWithoutInit {
		j.problems[i].init = init.Error
	}
}

func (j *judge) applying(what string) {
	j.Detail, j.Partial, j.volatile = Applying, what+" is running", true
}

// hookHasFailed reports whether a hook's own error tells of the cfn-init that failed in it.
func (j *judge) hookHasFailed(name string) bool {
	return slices.ContainsFunc(j.Hooks, func(h record.HookResult) bool { return h.Error != "" && (h.Name == name || name == record.Unknown) })
}

func (j *judge) showRun(view backlog.View) {
	boot, init := view.Boot, view.Init
	bootFailed := slices.ContainsFunc(view.Jobs, func(job record.Job) bool { return job.Stage && !job.Running() && job.Ended.Before(boot.Ended) })
	// A cfn-init from before the bootstrap's end is either outdated or a part of it.
	inBoot := !init.Started.After(cmp.Or(boot.Ended, boot.Started)) || boot.State == record.Running && boot.Process.Alive()
	if j.Run = init; inBoot || bootFailed {
		j.Run = boot
	}
}

func (j *judge) readApplied(applied record.Applied) {
	if older, _ := load(j, j.node.Files.Applied, func(a record.Applied) statefile.NodeID { return a.Node }); older.At.After(applied.At) {
		applied = older
	}
	if j.inited = applied; applied.Version == "" {
		return
	}
	j.Seen = record.Seen{Stack: applied.Stack, Resources: []string{applied.Resource}, Version: applied.Version, At: applied.At}
	if !applied.InPart {
		j.Applied = applied.Version
	}
}
