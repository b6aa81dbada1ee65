package change

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Resume goes on with an attempt that was cut off in a phase. It is not admitted again, as it has never ended.
// Steps that were cut off are taken back, since only a poll can tell whether their version is still wanted.
func (e *Engine) Resume(ctx context.Context, c Change) Outcome {
	a, store := c.Attempt, e.Node.Store
	goesBack := a.Phase == state.Applying || a.Phase == state.Undoing || a.Phase == state.Returning
	if a.Phase == state.Undoing {
		a.Undo.Resumed++
	} else if !goesBack {
		a.CutOff, a.Ended = false, time.Time{}
	}
	a.Orphan = false
	e.Node.WarnIfUnsaved(store.Update(ctx, func(s *state.State) { s.Begin(a, a.Started) }))
	if a.Reboot.Done {
		e.awaitBoot(ctx, *a)
	}
	if !goesBack {
		return e.finish(ctx, c, e.proceed(ctx, c))
	}
	failure := store.Outputs.Err(a.Error)
	e.undo(ctx, c)
	return e.end(ctx, c, failure)
}

// finish takes a failure back if it can be, and records the outcome.
func (e *Engine) finish(ctx context.Context, c Change, failure error) Outcome {
	a := c.Attempt
	if errors.Is(failure, errSuspended) {
		return e.end(ctx, c, nil)
	}
	if failure != nil && c.Explain != nil {
		failure = c.Explain(ctx, failure)
	}
	e.conclude(ctx, a, failure)
	switch {
	case failure == nil, c.Undo == nil && !a.CutOff:
		a.Phase = ""
	case c.Undo != nil && !a.CutOff: // a shutdown leaves no time, so the next start does it
		e.undo(ctx, c)
	}
	return e.end(ctx, c, failure)
}

func (e *Engine) end(ctx context.Context, c Change, failure error) Outcome {
	if a := c.Attempt; a.AwaitsReboot() {
		return Outcome{Failure: failure, Unsaved: e.Node.Store.Update(ctx, func(s *state.State) { s.Suspend(*a) })}
	}
	unsaved := e.settle(ctx, c, failure)
	if c.After != nil && unsaved == nil && c.Attempt.Phase == "" {
		c.After(context.WithoutCancel(ctx))
	}
	return Outcome{Failure: failure, Unsaved: unsaved}
}

// enter goes on without its record if it must: a full disk may be the very failure that is to be undone.
func (e *Engine) enter(ctx context.Context, a *state.Attempt, phase state.Phase, write func(context.Context, func(*state.State)) error) {
	a.Phase = phase
	e.Node.WarnIfUnsaved(write(ctx, func(s *state.State) { s.Advance(*a) }))
}

// undo has a timeout of its own, as the change may have used up the pass's. A stop ends it, and leaves its phase.
func (e *Engine) undo(parent context.Context, c Change) {
	n, a := e.Node, c.Attempt
	unlimited, stop := context.WithCancel(context.WithoutCancel(parent))
	defer stop()
	defer context.AfterFunc(parent, func() {
		if fault.Stopped(parent) {
			stop()
		}
	})()
	ctx, cancel := fault.WithTimeout(unlimited, n.Settings.Timeout)
	defer cancel()
	step := c.Undo
	if a.Phase == state.Returning {
		step = c.CheckBack
	} else if a.Phase != state.Undoing {
		_ = e.flush(ctx, *a) // so that a file which a power loss cuts short is not taken for someone's edit
		a.Undo.Started = n.Store.Now()
		e.enter(ctx, a, state.Undoing, n.Store.Update)
	}
	err := step(ctx)
	if fault.Stopped(ctx) {
		a.Undo.Done = a.Phase == state.Returning
		return
	}
	if unflushed := e.flush(unlimited, *a); err == nil {
		err = unflushed
	}
	s, _ := n.Store.Load(ctx)
	inForce := a.Reboot.Done && a.Phase != state.Returning
	a.Phase, a.Ended, a.Undo.Sound = "", n.Store.Now(), err == nil && !inForce
	if inForce && err == nil && s.RebootsOf(a.Version) < state.MostReboots {
		e.awaitReboot(s, a, state.Returning)
	}
	if err != nil {
		a.Error += n.Store.Outputs.Keep(fmt.Errorf("\nthe way back failed too: %w", err), n.Masker)
	}
}
