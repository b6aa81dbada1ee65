package gate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// Reboot has Slurm reboot this compute node once it is idle, under a hold that outlasts ResumeTimeout. That hold stays,
// whatever the settings say, until State.EndReboot. Slurm may act within a second, so all else must be on disk first.
func Reboot(ctx context.Context, n *node.Node) error {
	s := load(ctx, n)
	here, err := locate(ctx, n, s)
	if err != nil {
		return err
	}
	limit, err := here.ResumeTimeout(ctx)
	if err != nil {
		return err
	}
	held := holdOf(s)
	held.Name, held.Reboot, held.Expires = here.Name, true, time.Now().Add(limit+long.length(n.Settings))
	if err := n.Store.Require(ctx, func(s *state.State) { s.Hold = &held }); err != nil {
		return err
	}
	_, err = hold(ctx, n, long, proc.ID{})
	if err == nil {
		err = here.Reboot(ctx)
	}
	// Once ctx has ended, the shutdown itself may be what cut the answer off.
	if err != nil && ctx.Err() == nil {
		return errors.Join(fmt.Errorf("cannot have Slurm reboot this node: %w", err), n.Store.Update(ctx, (*state.State).EndReboot))
	}
	return err
}

// RebootPending reports whether Slurm is to reboot this compute node, or awaits its return, whoever asked for that.
func RebootPending(ctx context.Context, n *node.Node) (bool, error) {
	here, err := locate(ctx, n, load(ctx, n))
	if err != nil {
		return false, err
	}
	return here.RebootPending(ctx)
}

// RebootTimeout is Slurm's ResumeTimeout, after which it gives a rebooted node up.
func RebootTimeout(ctx context.Context, n *node.Node) (time.Duration, error) {
	here, err := locate(ctx, n, load(ctx, n))
	if err != nil {
		return 0, err
	}
	return here.ResumeTimeout(ctx)
}
