package gate

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/slurm"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// ComputeNode reports whether this is a Slurm compute node. It starts no process, but may read all of /proc.
func ComputeNode(settings config.Settings, s state.State) bool {
	return s.Slurm.Compute || slurm.Look(settings.Paths).ComputeNode()
}

// HasJob reports whether a step of a Slurm job runs here. It costs one listing of a folder, and so misses
// an allocation between its steps.
func HasJob(settings config.Settings, known state.Slurm) bool {
	usual := filepath.Join(filepath.Dir(settings.Paths.State), "spool/slurmd")
	return slurm.Steps{Dir: cmp.Or(known.Spool, usual)}.Running()
}

// noticeSlurm records that this is a compute node, if it has become one. On any other machine it writes nothing.
func noticeSlurm(ctx context.Context, n *node.Node, s *state.State) {
	if s.Slurm.Compute && s.Slurm.Started {
		return
	}
	local := slurm.Look(n.Settings.Paths)
	if !local.ComputeNode() || s.Slurm.Compute && !local.Running {
		return
	}
	edit := func(s *state.State) {
		// A hold belongs to the node's name, so the instance that had the name before may have left one.
		if !s.Slurm.Compute && s.Hold == nil && n.Settings.Updates.When == config.Idle {
			s.Hold = &state.Hold{Expires: time.Now().Add(long.length(n.Settings))}
		}
		s.Slurm.Compute, s.Slurm.Started, s.Slurm.Bin = true, s.Slurm.Started || local.Running, local.Bin
	}
	edit(s)
	n.WarnIfUnsaved(n.Store.Update(ctx, edit))
}

// locate keeps to the name under which the node is held.
func locate(ctx context.Context, n *node.Node, s state.State) (slurm.Node, error) {
	return slurm.Find(ctx, n.Settings.Paths, n.Runner, slurm.Local{Name: holdOf(s).Name, Bin: s.Slurm.Bin})
}

// Check asks what a pass would ask, and reserves nothing.
func Check(ctx context.Context, n *node.Node) (name string, _ error) {
	here, err := locate(ctx, n, load(ctx, n))
	if err == nil {
		_, err = here.Jobs(ctx)
	}
	return here.Name, err
}

// load is the zero State if it cannot be read.
func load(ctx context.Context, n *node.Node) state.State {
	s, _ := n.Store.Load(ctx)
	return s
}

// PoweringDown reports whether Slurm is powering this node down for want of work.
func PoweringDown(ctx context.Context, n *node.Node) bool {
	s := load(ctx, n)
	if !ComputeNode(n.Settings, s) {
		return false
	}
	here, err := locate(ctx, n, s)
	return err == nil && here.PoweringDown(ctx)
}
