package doctor

import (
	"context"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

func loop(judged status.Status) Check {
	switch {
	case judged.LoopError != "":
		return failed(judged.LoopError, "restart it; `journalctl -u hpc-agent` and cfn-hup.log may say why it stopped")
	case judged.Follower == "nobody":
		return skipped("no loop is running")
	}
	return passed("%s", judged.Follower)
}

// updates shows the node's status, unless the loop check has said it all.
func updates(judged status.Status) Check {
	switch {
	case judged.Error != "" && judged.Error != judged.LoopError:
		return failed(judged.Error, "mend the cause, then run `hpc-agent retry`")
	case judged.Waiting != "":
		return passed("waiting: %s", judged.Waiting)
	}
	return passed("nothing has failed")
}

func (e *exam) slurm(ctx context.Context) Check {
	if e.node.Settings.Updates.When != config.Idle {
		return skipped("updates do not wait for jobs")
	}
	if s, _ := e.node.Store.Load(ctx); !gate.ComputeNode(e.node.Settings, s) {
		return skipped("this is no Slurm compute node, so updates do not wait for jobs")
	}
	name, err := gate.Check(ctx, e.node)
	if err != nil {
		return failed(err, "updates wait until Slurm answers: start slurmctld and munge, and have scontrol on the service's PATH")
	}
	return passed("the controller knows this node as %s", name)
}

func (e *exam) timer(ctx context.Context) Check {
	timer := hup.ForNode(e.node).Timer()
	s, _ := e.node.Store.Load(ctx)
	if !timer.Present() && !s.FollowsTrigger() {
		return skipped("this node has no update timer of ParallelCluster's")
	}
	switch {
	case timer.Unknown != "":
		return failed("this image's layout is not recognised, so ParallelCluster's own script runs each minute: "+timer.Unknown,
			"upgrade hpc-agent; until then, updates work as they do without it")
	case !s.FollowsTrigger():
		return skipped("ParallelCluster's own script follows the trigger, or its timer has not started yet")
	}
	if input := timer.Poll(ctx); !input.Read {
		return failed(input.ReadError, "mount the head node's share")
	}
	item, err := timer.Acknowledged(ctx)
	if err != nil {
		return passed("updates go by Chef's log alone: %v", err)
	}
	return passed("this node has acknowledged version %s", item.Version)
}

func (e *exam) doorbell(ctx context.Context) Check {
	bell := hup.ForNode(e.node).Doorbell(patience)
	if bell == nil {
		return skipped("none is used")
	}
	if bell.Listen(ctx); bell.Problem != "" {
		return failed(bell.Problem+"; the node polls at every interval instead", "mount the share, or correct fleet.doorbell")
	}
	return passed("it can be read")
}

func (e *exam) reports(ctx context.Context) Check {
	if !e.node.Settings.WritesReports() {
		return skipped("none are written")
	}
	if err := status.Probe(ctx, e.node); err != nil {
		return failed(err, "mount the share or allow s3:PutObject, or correct fleet.reports")
	}
	return passed("written to %s", status.Folder(e.node.Settings))
}
