package bootstrap

import (
	"context"
	"fmt"

	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// handleOf tells a wait condition's URL from a resource's name.
func handleOf(signal string) (string, bool) {
	handle, err := cfnapi.HandleURL(signal)
	return handle, err == nil
}

func signalTarget(n *node.Node) state.Target {
	if handle, isHandle := handleOf(n.Settings.Init.Signal); isHandle {
		return state.SignalTarget(handle, "")
	}
	return state.SignalTarget(n.Settings.Init.Stack, n.Settings.Init.Signal)
}

// sendSignal succeeds once the stack has the outcome. A FAILURE is on record already, as the stage that failed.
func (b *boot) sendSignal(ctx context.Context, failure error) error {
	ctx, cancel := afterTimeout(ctx)
	defer cancel()
	outcome := b.engine.Run(ctx, change.Change{
		Attempt: &b.signal,
		Apply: func(ctx context.Context) error {
			return b.steps.Step(stageSignal, func() error {
				return b.persist(ctx, "the signal to be taken", func() error { return send(ctx, b.node, &b.signal, failure) })
			})
		},
		Explain: func(_ context.Context, err error) error { return fmt.Errorf("signal: %w", err) },
		End:     func(s *state.State, err error) { s.Stages.Signalled = err == nil },
	})
	b.node.WarnIfUnsaved(outcome.Unsaved)
	return outcome.Failure
}

// Abandon signals the failure of a bootstrap that cannot even begin, so that the stack does not wait. It returns cause.
func (st Stages) Abandon(ctx context.Context, n *node.Node, cause error) error {
	if n.Settings.Init.Signal == "" || st.Resident || !st.wants(stageSignal) {
		return cause
	}
	ctx, cancel := afterTimeout(ctx)
	defer cancel()
	engine, a := change.NewEngine(n), &state.Attempt{Target: signalTarget(n), Stage: true}
	if err := send(ctx, n, a, cause); err != nil {
		n.Logs.Init.Errorf("Could not signal the failure: %v", err)
		return cause
	}
	n.WarnIfUnsaved(engine.Settle(ctx, change.Change{Attempt: a}, fmt.Errorf("signalled FAILURE: %w", cause)))
	engine.Report(ctx)
	return cause
}

func afterTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), signalTime)
}

func send(ctx context.Context, n *node.Node, a *state.Attempt, failure error) error {
	handle, isHandle := handleOf(n.Settings.Init.Signal)
	signal := &cfnapi.Signal{Success: failure == nil, ID: n.Settings.NodeID}
	defer func() { a.SignalID = signal.ID }()
	if signal.ID == "" && isHandle {
		signal.ID = n.SignalID(ctx, n.Settings.Metadata == "")
	}
	if failure != nil {
		signal.Reason = n.Masker.Mask(failure.Error())
	}
	n.Logs.Init.Infof("Signaling %s", signal.Status())
	if isHandle {
		return n.SignalHandle(ctx, n.OwnTarget(), handle, *signal)
	}
	err := n.SignalResource(ctx, n.OwnTarget(), n.Settings.Init.Signal, signal)
	if cfnapi.IsSettled(err) {
		n.Logs.Init.Infof("The stack has settled, and needs no signal: %v", err)
		return nil // a node that joins later is no less healthy
	}
	return err
}
