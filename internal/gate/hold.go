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

const (
	// renewal is how often a hold is extended.
	renewal = 30 * time.Minute
	// margin is what a hold lasts beyond its next renewal and one whole pass.
	margin = 15 * time.Minute
)

// storedHold is zero if there is none.
func storedHold(ctx context.Context, n *node.Node) state.Hold {
	s, _ := n.Store.Load(ctx)
	return *cmp.Or(s.Hold, &state.Hold{})
}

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

// locate keeps to the name under which the node is held.
func locate(ctx context.Context, n *node.Node, held state.Hold) (slurm.Node, error) {
	return slurm.Find(ctx, n.Settings.Paths, n.Runner, held.Name)
}

// hold makes or extends the reservation. It always asks the controller, as someone may have deleted it.
func hold(ctx context.Context, n *node.Node, holder proc.ID) (slurm.Node, error) {
	held := storedHold(ctx, n)
	here, err := locate(ctx, n, held)
	if err != nil {
		return here, err
	}
	length := renewal + n.Settings.Timeout + margin
	held.Name, held.Renewed, held.Expires = here.Name, time.Time{}, time.Now().Add(length)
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
	saveHold(ctx, n, &held)
	return here, nil
}

// reserve writes the hold down first, so that it is released even after a crash or a lost answer.
func reserve(ctx context.Context, n *node.Node, here slurm.Node, held state.Hold, length time.Duration) error {
	saveHold(ctx, n, &held)
	err := here.Reserve(ctx, length)
	if err == nil {
		n.Logs.Hup.Infof("Keeping new jobs off this node with reservation %s", here.Reservation())
	} else if ctx.Err() == nil && !errors.Is(err, slurm.ErrUnreachable) {
		saveHold(ctx, n, nil) // it was refused, perhaps because the node's name was a wrong guess
	}
	return err
}

// noteJob leaves the WaitMonitor what it needs to wait for a job cheaply.
func noteJob(ctx context.Context, n *node.Node, here slurm.Node, job slurm.Job) {
	spool := storedHold(ctx, n).Spool
	if spool == "" {
		spool, _ = here.Spool(ctx) // without it, the WaitMonitor asks the controller even while a step runs
	}
	n.WarnIfUnsaved(editHold(ctx, n.Store.Note, func(held *state.Hold) { held.Job, held.JobNodes, held.Spool = job.ID, job.Nodes, spool }))
}

func renewIn(held state.Hold) time.Duration {
	if age := time.Since(held.Renewed); age >= 0 && age < renewal {
		return renewal - age
	}
	return 0
}

func needsTending(held *state.Hold, keep bool) bool {
	if held == nil {
		return keep
	}
	return keep && renewIn(*held) == 0 || !keep && !held.Holder.Alive()
}

// tend renews the hold or releases it. The caller holds the pass lock.
func tend(ctx context.Context, n *node.Node, keep bool) error {
	if !keep {
		return release(ctx, n)
	}
	if _, err := hold(ctx, n, proc.ID{}); err != nil {
		return fmt.Errorf("cannot keep jobs off this node: %w", err)
	}
	return nil
}

func release(ctx context.Context, n *node.Node) error {
	held := storedHold(ctx, n)
	here, err := locate(ctx, n, held)
	if err == nil {
		err = here.Release(ctx)
	}
	if err != nil && time.Now().Before(held.Expires) {
		return fmt.Errorf("cannot release reservation %s yet: %w", here.Reservation(), err)
	}
	if err == nil {
		n.Logs.Hup.Infof("Released reservation %s", here.Reservation())
	}
	saveHold(ctx, n, nil)
	return nil
}
