package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// errSuspended is an attempt that goes on after a reboot.
var errSuspended = errors.New("it waits for a reboot")

const (
	// bootTime is how long a node that has come back is given to start its services.
	bootTime = 5 * time.Minute
	// returnTime is how long a machine without Slurm has to come back.
	returnTime = 30 * time.Minute
)

// rebootIfNeeded suspends the attempt if its change is not in force. After the reboot that is a failure.
func (e *Engine) rebootIfNeeded(ctx context.Context, c Change) error {
	a := c.Attempt
	needing, err := c.Reboot(ctx)
	if err != nil || len(needing) == 0 {
		return err
	}
	s, _ := e.Node.Store.Load(ctx)
	place := needing[0] + "/reboot/unless"
	switch {
	case a.Phase == state.Rebooting && !a.Reboot.Done:
		err = fmt.Errorf("%s: the node did not reboot in time", place)
	case a.Phase == state.Rebooting:
		err = fmt.Errorf("%s: it still fails after the reboot", place)
	case s.RebootsOf(a.Version) >= state.MostReboots:
		err = fmt.Errorf("%s: it fails, and this version has had %d reboots already", place, state.MostReboots)
	default:
		a.Error, a.Failures, a.Reboot = "", 0, state.Reboot{Configs: needing, Final: c.Undo == nil}
		e.awaitReboot(s, a, state.Rebooting)
		return errSuspended
	}
	a.Undo.Rejected = true
	return err
}

func (e *Engine) awaitReboot(s state.State, a *state.Attempt, phase state.Phase) {
	reboot := &a.Reboot
	a.Phase, reboot.Boot, reboot.By, reboot.Compute = phase, proc.BootID(), time.Time{}, gate.ComputeNode(e.Node.Settings, s)
	e.Node.Logs.Hup.Infof("Version %s needs a reboot, for %s", a.Version, strings.Join(reboot.Configs, ", "))
}

// awaitBoot lets systemd and slurmd finish starting, or the checks would blame the update for what is only late.
func (e *Engine) awaitBoot(ctx context.Context, a state.Attempt) {
	ctx, cancel := context.WithTimeout(ctx, bootTime)
	defer cancel()
	_ = retry.Backoff{First: 200 * time.Millisecond, Longest: 2 * time.Second}.Until(ctx, func() bool {
		if e.Node.Starting(ctx) {
			return false
		}
		if !a.Reboot.Compute {
			return true
		}
		pending, err := gate.RebootPending(ctx, e.Node)
		return err == nil && !pending
	})
}

// Reboot asks for the one that an attempt awaits, if nothing stands against it. Only a loop calls it, under the pass lock.
// An overdue one that nobody is about to do is given up, so that the attempt goes on without it.
func (e *Engine) Reboot(ctx context.Context) error {
	n := e.Node
	s, err := n.Store.Load(ctx)
	open := s.Attempt(state.Attempt.AwaitsReboot)
	if open == nil {
		return err
	}
	edit := func(write func(context.Context, func(*state.State)) error, change func(*state.State, *state.Reboot)) error {
		return write(ctx, func(s *state.State) {
			if a := s.Open(open.Target); a != nil {
				change(s, &a.Reboot)
			}
		})
	}
	limit := returnTime
	if open.Reboot.Compute {
		if limit, err = gate.RebootTimeout(ctx, n); err != nil {
			return err
		}
	}
	if !open.Reboot.By.IsZero() {
		pending := false
		if open.Reboot.Compute {
			pending, err = gate.RebootPending(ctx, n) // Slurm may be waiting for a job
		}
		unsaved := edit(n.Store.Update, func(_ *state.State, r *state.Reboot) {
			if pending || err != nil {
				r.By = n.Store.Now().Add(limit)
			} else {
				r.Boot = ""
			}
		})
		return cmp.Or(err, unsaved)
	}
	defer e.Gate.Close(ctx)
	wait := n.RebootObstacle(ctx, s)
	if wait == "" {
		wait = e.Gate.Admit(ctx, gate.Ordinary).Reason
	}
	if wait != "" {
		return edit(n.Store.Note, func(_ *state.State, r *state.Reboot) { r.Wait = wait })
	}
	err = edit(n.Store.Require, func(s *state.State, r *state.Reboot) {
		r.By, r.Wait = n.Store.Now().Add(limit), ""
		s.CountReboot(open.Version, n.Store.Now())
	})
	if err != nil {
		return err
	}
	e.Report(ctx) // the fleet must know why the node is about to fall silent
	n.Logs.Hup.Infof("Rebooting for version %s", open.Version)
	if err = e.askForReboot(ctx, open.Reboot); err == nil || ctx.Err() != nil {
		return nil
	}
	return errors.Join(err, edit(n.Store.Update, func(s *state.State, r *state.Reboot) {
		r.By, s.Reboots = time.Time{}, s.Reboots[:max(0, len(s.Reboots)-1)]
	}))
}

// askForReboot never reboots a compute node behind Slurm's back, which would have ParallelCluster terminate it.
func (e *Engine) askForReboot(ctx context.Context, reboot state.Reboot) error {
	if reboot.Compute {
		return gate.Reboot(ctx, e.Node)
	}
	if err := e.Node.Runner.Run(ctx, proc.Command{Args: []string{"systemctl", "reboot"}}); err != nil && !proc.Killed(err) {
		return fmt.Errorf("systemctl reboot: %w", err)
	}
	return nil
}
