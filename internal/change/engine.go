// Package change is the one engine. Stages, inits, signals, hooks and the timer differ only in the Change that they hand to it.
package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/mounts"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Change is one thing to do to the node.
type Change struct {
	// Attempt names the work. Apply may add what it learns.
	Attempt *state.Attempt
	Class   gate.Class
	// Ready, if set, says what else the work would have to wait for.
	Ready func(context.Context) state.Wait
	// Instant work leaves nothing half done, so only its end is recorded.
	Instant bool

	Apply func(context.Context) error
	// Reboot, if set, names the configs that are not in force without one. CheckBack judges the node after the reboot of an undo.
	Reboot    func(context.Context) ([]string, error)
	CheckBack func(context.Context) error
	// Check, if set, looks for evidence that Apply has worked.
	Check func(context.Context) error
	// Undo, if set, takes a failed change back. The attempt's phases are then recorded, for Resume.
	Undo func(context.Context) error
	// Explain, if set, sees a failure before it is recorded, and may add to it.
	Explain func(context.Context, error) error

	// Begin and End, if set, go into the writes that record the start and the outcome.
	Begin func(*state.State)
	End   func(s *state.State, failure error)
	// After, if set, is called once the disk has the outcome of work that has come to its end.
	After func(context.Context)
}

// Outcome is what came of a Change.
type Outcome struct {
	// Wait is why it has not begun.
	Wait state.Wait
	// Failure is the work's own. Unsaved is why the disk lacks its record.
	Failure, Unsaved error
}

// ErrUnconfirmed matches work that exited 0, but left no evidence of success.
var ErrUnconfirmed = errors.New("exited 0 without confirming the update")

// Engine makes the changes of one command or one pass. The caller closes it.
type Engine struct {
	Node *node.Node
	Gate *gate.Gate
	// Flush brings finished work to the disk.
	Flush func(context.Context) error
	// told is set once the fleet has heard that work is running.
	told bool
}

// NewEngine touches nothing.
func NewEngine(n *node.Node) *Engine {
	return &Engine{Node: n, Gate: &gate.Gate{Node: n}, Flush: mounts.Flush}
}

// Run admits a change, records it, applies it, checks it, and records the outcome.
func (e *Engine) Run(ctx context.Context, c Change) Outcome {
	if wait := e.admit(ctx, c); wait.For != "" {
		return Outcome{Wait: wait}
	}
	if c.Undo != nil {
		c.Attempt.Phase = state.Applying
	}
	if err := e.record(ctx, c); err != nil {
		return Outcome{Failure: err, Unsaved: err}
	}
	// Outside a pass no lock covers the admission, and `pause` waits only for what is on record.
	if a := c.Attempt; a.Gated && !a.Followed() {
		if wait := e.admit(ctx, c); wait.For == state.ForPause {
			drop := func(s *state.State) { s.Drop(func(other state.Attempt) bool { return other.ID == a.ID }) }
			return Outcome{Wait: wait, Unsaved: e.Node.Store.Update(ctx, drop)}
		}
	}
	return e.finish(ctx, c, e.proceed(ctx, c))
}

func (e *Engine) admit(ctx context.Context, c Change) state.Wait {
	c.Attempt.Gated = c.Class != gate.Asked
	wait := e.Gate.Admit(ctx, c.Class)
	if wait.For == "" && c.Ready != nil {
		wait = c.Ready(ctx)
	}
	return wait
}

// Reserve records several attempts as running at once, so that a kill between two leaves the later one failed too.
func (e *Engine) Reserve(ctx context.Context, attempts []*state.Attempt, edit func(*state.State)) error {
	store := e.Node.Store
	err := store.Update(ctx, func(s *state.State) {
		for _, a := range attempts {
			a.Boot = proc.BootID()
			s.Begin(a, store.Now())
		}
		edit(s)
	})
	if len(attempts) > 0 {
		e.tell(ctx)
	}
	return err
}

// record fails only where the work must not start. A boot goes on without its record, and a hook does not.
func (e *Engine) record(ctx context.Context, c Change) error {
	a, store := c.Attempt, e.Node.Store
	if a.ID != "" {
		return nil // it was reserved
	}
	// An earlier release keeps the state to itself, but the commands that its work runs must go on.
	write, nested, partOfWork := store.Require, false, false
	if !a.Followed() {
		s, _ := store.Load(ctx)
		enclose(a, s)
		write, nested = store.Update, a.Parent != "" || a.Hook != ""
		partOfWork = nested || s.Any(Inside)
		if s.OldLoop != nil && !partOfWork {
			return s.OldLoop
		}
	}
	a.Started = store.Now()
	if c.Instant {
		return nil
	}
	if nested {
		write = store.Note // the attempt around it is on disk, and is redone or failed after a power cut
	}
	a.Boot = proc.BootID()
	err := write(ctx, func(s *state.State) {
		s.Begin(a, a.Started)
		if c.Begin != nil {
			c.Begin(s)
		}
	})
	switch oldLoop := errors.Is(err, state.ErrOldLoop); {
	case err != nil && a.Followed():
		return fmt.Errorf("the action for %s waits until state can be saved: %w", a.Source, err)
	case oldLoop && !partOfWork:
		return err
	case !nested:
		e.tell(ctx)
	}
	if !errors.Is(err, state.ErrOldLoop) {
		e.Node.WarnIfUnsaved(err)
	}
	return nil
}

// enclose finds the running attempts that this process is a part of.
func enclose(a *state.Attempt, s state.State) {
	if exchange, inside := node.Enclosing(); inside {
		a.Hook = cmp.Or(a.Hook, exchange.Hook())
	}
	for _, other := range s.Attempts {
		// A command with its own env has lost the variables, but is still a descendant.
		if !other.Running() || other.ID != a.Parent && !Inside(other) {
			continue
		}
		switch {
		case other.Followed():
			a.Hook = other.Source
		case other.Kind == state.Init && a.Kind == state.Signal:
			a.Within, a.Hook = &other.Target, cmp.Or(a.Hook, other.Hook)
		default:
			continue
		}
		a.Parent = other.ID
	}
}

// Inside reports whether this process is a part of a running attempt.
func Inside(a state.Attempt) bool {
	return a.Running() && (proc.InTree(a.ID) || a.Process.IsAncestor())
}

// InHook reports whether this process is a part of a hook's action, or of the timer's.
func InHook(ctx context.Context, n *node.Node) bool {
	s, _ := n.Store.Load(ctx)
	_, inside := node.Enclosing()
	return inside || s.Any(func(a state.Attempt) bool { return a.Followed() && Inside(a) })
}

// proceed does what is left of a change, from its phase on.
func (e *Engine) proceed(ctx context.Context, c Change) error {
	a := c.Attempt
	if a.Phase == "" || a.Phase == state.Applying {
		if err := c.Apply(ctx); err != nil {
			return err
		}
		if err := e.flush(ctx, *a); err != nil {
			return err
		}
	}
	if c.Reboot != nil && a.Phase != state.Checking {
		if err := e.rebootIfNeeded(ctx, c); err != nil {
			return err
		}
	}
	if c.Check == nil {
		return nil
	}
	if a.Phase != "" {
		// If a power loss takes this note, the change is taken back and made again.
		e.enter(ctx, a, state.Checking, e.Node.Store.Note)
	}
	return c.Check(ctx)
}

// flush comes before the record of work that is done, which must not outlive the work in a power loss.
func (e *Engine) flush(ctx context.Context, a state.Attempt) error {
	if a.Kind == state.Signal || a.Skipped || e.enclosed(ctx, a) {
		return nil
	}
	ctx, cancel := fault.WithTimeout(ctx, e.Node.Settings.Timeout)
	defer cancel()
	return e.Flush(ctx)
}

// enclosed reports whether the attempt's work and record will reach the disk with its parent's.
func (e *Engine) enclosed(ctx context.Context, a state.Attempt) bool {
	if a.Parent == "" {
		return false
	}
	s, _ := e.Node.Store.Load(ctx)
	return s.Encloses(a) && s.OldLoop == nil
}

// Settle records the outcome of a change. Run calls it; others do for reserved work that is not to be run.
func (e *Engine) Settle(ctx context.Context, c Change, failure error) error {
	e.conclude(ctx, c.Attempt, failure)
	return e.settle(ctx, c, failure)
}

// conclude puts the outcome into the attempt.
func (e *Engine) conclude(ctx context.Context, a *state.Attempt, failure error) {
	n := e.Node
	earlier := a.Error
	a.Ended, a.Error = n.Store.Now(), ""
	a.Started = cmp.Or(a.Started, a.Ended)
	if failure != nil {
		a.Error, a.Refused = fault.Steady(earlier, n.Store.Outputs.Keep(failure, n.Masker)), errors.Is(failure, fault.ErrInput)
	}
	if failure != nil && a.Followed() {
		count(ctx, a, failure)
	}
	if !a.CutOff && !proc.Killed(failure) {
		a.Boot = ""
	}
}

func (e *Engine) settle(ctx context.Context, c Change, failure error) error {
	n, a := e.Node, c.Attempt
	write := n.Store.Update
	if e.enclosed(ctx, *a) {
		write = n.Store.Note
	}
	err := write(ctx, func(s *state.State) {
		s.Settle(*a)
		if c.End != nil {
			c.End(s, failure)
		}
	})
	if errors.Is(err, state.ErrOldLoop) {
		return n.Store.Earlier.Hand(*a)
	}
	return err
}

// count takes work that was stopped from outside for no failure.
func count(ctx context.Context, a *state.Attempt, failure error) {
	if a.CutOff = fault.Stopped(ctx); a.CutOff {
		a.Error = "it was interrupted; the next pass runs it again"
		return
	}
	a.Failures, a.Slow = a.Failures+1, ctx.Err() != nil
	if errors.Is(failure, ErrUnconfirmed) {
		a.Unconfirmed++
	}
}

// EndOrphans ends the commands that killed updates have left running.
func (e *Engine) EndOrphans(ctx context.Context) error {
	s, err := e.Node.Store.Load(ctx)
	orphans := slices.DeleteFunc(s.Attempts, func(a state.Attempt) bool { return !a.Orphan })
	if len(orphans) == 0 {
		return err
	}
	for _, a := range orphans {
		e.Node.Logs.Hup.Warnf("The action for %s was cut off; ending what is left of it", a.Source)
		proc.EndTree(a.ID)
	}
	return e.Node.Store.Note(ctx, func(s *state.State) {
		for i, a := range s.Attempts {
			ended := slices.ContainsFunc(orphans, func(orphan state.Attempt) bool { return orphan.ID == a.ID })
			s.Attempts[i].Orphan = a.Orphan && !ended
		}
	})
}

func (e *Engine) tell(ctx context.Context) {
	if !e.told {
		e.told = true
		e.Report(ctx)
	}
}

// Report tells the fleet how the node stands.
func (e *Engine) Report(ctx context.Context) { status.ReportOnce(ctx, e.Node, nil) }
