package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// boot is one run of the Stages.
type boot struct {
	Stages
	node   *node.Node
	engine *change.Engine
	steps  *change.Steps
	// earlier is how init failed before this run, if nothing has mended that.
	earlier error
	// blocked is why the state disk cannot be used at all.
	blocked error
	// cutOff is set once a service's bootstrap has been ended from outside, as by a reboot. The next start redoes it.
	cutOff bool

	install, init, signal state.Attempt
}

func (b *boot) identify(ctx context.Context) {
	n := b.node
	n.KnownAs(n.ID(context.WithoutCancel(ctx), n.OnEC2(n.OwnTarget())))
}

func (b *boot) call() cfninit.Call {
	n := b.node
	return cfninit.Call{Target: n.OwnTarget(), Resource: n.Settings.Init.Resource, ConfigSets: n.Settings.Init.ConfigSets, Fetch: b.fetch}
}

// begin writes all the stages down at once.
func (b *boot) begin(ctx context.Context, s state.State, left pending) {
	n := b.node
	if failed := s.Attempt(func(a state.Attempt) bool { return a.Stage && a.Kind == state.Init && a.Error != "" }); failed != nil {
		b.earlier = n.Store.Outputs.Err(failed.Error)
	}
	b.install = state.Attempt{Target: state.Target{Kind: state.Install}, Optional: b.Resident}
	b.init, b.signal = b.call().Attempt(n), state.Attempt{Target: signalTarget(n)}
	if b.signal.Resource != "" {
		b.signal.Redo = b.init.Redo // a wait condition's URL is a secret, and is not stored
	}
	var attempts []*state.Attempt
	for i, a := range []*state.Attempt{&b.install, &b.init, &b.signal} {
		if []bool{left.install, left.init, left.signal}[i] {
			a.Stage, attempts = true, append(attempts, a)
		}
	}
	run := state.Run{Boot: true}
	if b.Resident && !left.init {
		run.Steps = slices.DeleteFunc(s.Run.Steps, func(step state.Step) bool { return step.Name == stageInstall || step.Name == stageSignal })
	}
	b.steps = change.NewSteps(n, run)
	n.WarnIfUnsaved(b.engine.Reserve(ctx, attempts, func(s *state.State) {
		s.Stages.SkippedInit = b.AsksForInit(n.Settings) && !left.init && s.Stages.Init == ""
		b.steps.Show(s)
	}))
}

func (b *boot) run(ctx context.Context, left pending) error {
	var installErr, initErr, signalErr error
	if left.install {
		installErr = b.do(ctx, change.Change{Attempt: &b.install, Apply: b.applyInstall})
	}
	if b.Resident || left.signal {
		initErr = b.earlier // skipping a failed init is no reason to signal SUCCESS
	}
	if left.init && installErr != nil && !b.Resident {
		b.skip(ctx, &b.init, installErr)
	} else if left.init {
		initErr = b.do(ctx, b.initChange())
	}
	failure := cmp.Or(initErr, installErr)
	// A service applies metadata natively, so an install that nobody asked for must not roll the stack back.
	signalled := failure
	if b.Resident && !b.node.Settings.Install.Configured {
		signalled = initErr
	}
	if left.signal && (b.cutOff || b.init.DiskFault && !b.Overdue) {
		b.skip(ctx, &b.signal, failure)
	} else if left.signal {
		signalErr = b.sendSignal(ctx, signalled)
	}
	return cmp.Or(errors.Join(failure, signalErr), b.blocked)
}

// do runs a stage, and notes whether it was cut off rather than failed.
func (b *boot) do(ctx context.Context, c change.Change) error {
	n, a := b.node, c.Attempt
	c.Explain = func(ctx context.Context, failure error) error {
		b.cutOff = b.cutOff || b.Resident && n.CutOff(ctx, failure)
		a.CutOff = b.cutOff
		a.DiskFault = b.Resident && a.Kind == state.Init && !b.cutOff && n.Files.Writable() != nil
		return fault.Interrupted(ctx, failure)
	}
	outcome := b.engine.Run(ctx, c)
	n.WarnIfUnsaved(outcome.Unsaved)
	return outcome.Failure
}

// skip fails a stage for the failure of an earlier one.
func (b *boot) skip(ctx context.Context, a *state.Attempt, cause error) {
	a.CutOff = b.cutOff
	b.node.WarnIfUnsaved(b.engine.Settle(ctx, change.Change{Attempt: a}, cause))
}

func (b *boot) applyInstall(ctx context.Context) error {
	if b.blocked != nil {
		return b.blocked
	}
	return b.steps.Step(stageInstall, func() (err error) {
		stage := installStage(b.node)
		stage.AtBoot = b.Resident
		stage.Binary, err = proc.AgentBinary(b.Binary)
		if err == nil {
			err = stage.Run(ctx)
		}
		if err != nil {
			return fmt.Errorf("install: %w", err)
		}
		return nil
	})
}

func (b *boot) initChange() change.Change {
	c := b.call().Change(b.node, &b.init, b.steps)
	end := c.End
	c.End = func(s *state.State, failure error) {
		end(s, failure)
		switch {
		case failure == nil:
			s.Stages.Init, s.Stages.Signalled = state.OK, false
		case !b.init.CutOff && !b.init.DiskFault:
			s.Stages.Init, s.Stages.Signalled = state.Failed, false
		}
	}
	return c
}
