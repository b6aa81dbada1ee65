package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/slurm"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// holdOf is zero if there is none.
func holdOf(s state.State) state.Hold { return *cmp.Or(s.Hold, &state.Hold{}) }

// write is Store.Update or Store.Note.
type write func(context.Context, func(*state.State)) error

func editHold(ctx context.Context, write write, edit func(*state.Hold)) error {
	return write(ctx, func(s *state.State) {
		if s.Hold != nil {
			edit(s.Hold)
		}
	})
}

func saveHold(ctx context.Context, n *node.Node, held *state.Hold) {
	n.WarnIfUnsaved(n.Store.Update(ctx, func(s *state.State) { s.Hold = held }))
}

// hold makes or renews the reservation. It always asks the controller, as someone may have deleted it.
func hold(ctx context.Context, n *node.Node, want term, holder proc.ID) (slurm.Node, error) {
	s := load(ctx, n)
	here, err := locate(ctx, n, s)
	if err != nil {
		return here, err
	}
	held, length := holdOf(s), want.length(n.Settings)
	if held.Reboot {
		length = max(length, time.Until(held.Expires))
	}
	save := n.Store.Update
	if held.Lease && want == lease {
		save = n.Store.Note // no disk is flushed beneath the job
	}
	held.Name, held.Lease, held.Renewed, held.Expires = here.Name, want == lease, time.Time{}, time.Now().Add(length)
	if !held.Holder.Alive() {
		held.Holder = holder
	}
	err = here.Extend(ctx, length)
	if errors.Is(err, slurm.ErrNoReservation) {
		err = reserve(ctx, n, here, held, length)
	}
	if err != nil {
		return here, err
	}
	held.Renewed = time.Now()
	n.WarnIfUnsaved(save(ctx, func(s *state.State) { s.Hold = &held }))
	return here, nil
}

// reserve writes the hold down first, so that it is released even after a crash or a lost answer.
func reserve(ctx context.Context, n *node.Node, here slurm.Node, held state.Hold, length time.Duration) error {
	saveHold(ctx, n, &held)
	err := here.Reserve(ctx, length)
	if err == nil {
		n.Logs.Hup.Infof("Keeping new jobs off this node with reservation %s", here.Reservation())
	} else if ctx.Err() == nil && !errors.Is(err, slurm.ErrUnreachable) && !held.Reboot {
		saveHold(ctx, n, nil) // it was refused, perhaps because the node's name was a wrong guess
	}
	return err
}

// noteJob leaves the WaitMonitor what it needs to wait for a job cheaply.
func noteJob(ctx context.Context, n *node.Node, here slurm.Node, job slurm.Job) {
	spool := load(ctx, n).Slurm.Spool
	if spool == "" {
		spool, _ = here.Spool(ctx) // without it, the WaitMonitor asks the controller even while a step runs
	}
	n.WarnIfUnsaved(n.Store.Note(ctx, func(s *state.State) {
		s.Slurm.Spool = spool
		if s.Hold != nil {
			s.Hold.Job, s.Hold.JobNodes = job.ID, job.Nodes
		}
	}))
}

// tend renews the hold or releases it. The caller holds the pass lock.
func tend(ctx context.Context, n *node.Node, want term) error {
	if want == none {
		return Release(ctx, n)
	}
	if _, err := hold(ctx, n, want, proc.ID{}); err != nil {
		return fmt.Errorf("cannot keep jobs off this node: %w", err)
	}
	return nil
}

// Release ends the node's hold, if it has one, whatever that is for.
func Release(ctx context.Context, n *node.Node) error {
	s := load(ctx, n)
	if s.Hold == nil {
		return nil
	}
	here, err := locate(ctx, n, s)
	if err == nil {
		err = here.Release(ctx)
	}
	switch {
	case err == nil:
		n.Logs.Hup.Infof("Released reservation %s", here.Reservation())
	case !errors.Is(err, slurm.ErrNoReservation) && time.Now().Before(s.Hold.Expires):
		return fmt.Errorf("cannot release reservation %s yet: %w", here.Reservation(), err)
	}
	saveHold(ctx, n, nil)
	return nil
}

// ReleaseAtPowerOff is for a loop that has been told to stop. Slurm launches no instance for a reserved name,
// so no agent would be left to free it. A node that only reboots keeps its hold.
func ReleaseAtPowerOff(ctx context.Context, n *node.Node) {
	if load(ctx, n).Hold == nil || !n.PoweringOff(ctx) {
		return
	}
	if err := Release(ctx, n); err != nil {
		n.Logs.Hup.Warn(err)
	}
}
