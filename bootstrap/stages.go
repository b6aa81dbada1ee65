package bootstrap

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/bootstrap/internal/recipe"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// signalTime is what a signal gets beyond the timeout, since a timeout must be signalled too.
const signalTime = 2 * time.Minute

// The stages, in order.
const (
	stageInstall = "install"
	stageInit    = "init"
	stageSignal  = "signal"
	stageHooks   = "hooks"
)

// Stages is one bootstrap of a node: install, init, signal and hooks, in order and under one timeout.
// It is for hpc-agent's own commands, as other programs cannot make its methods' arguments.
type Stages struct {
	Skip []string
	// Binary is the hpc-agent that an install leads to, if it is not the usual one.
	Binary string
	// Resident is `run`: init and signal happen once for each instance, a failed install stops nothing,
	// and the loop stands in for the hooks stage.
	Resident bool
	// Service installs only if the config file asks for it.
	Service bool
	// GiveUp fails the init stage without trying, after its worker has died again and again.
	GiveUp bool
	// Overdue signals FAILURE even for an init that the state disk prevented, as that has lasted a whole timeout.
	Overdue bool
	// Hooks returns the last stage, or nil if the node has no hooks.
	Hooks func() func(context.Context) error `json:"-"`
}

// pending are the stages that are left to do.
type pending struct{ install, init, signal bool }

func (st Stages) wants(stage string) bool { return !slices.Contains(st.Skip, stage) }

// SkipsHooks reports whether the hooks stage, or the loop in its place, is left out.
func (st Stages) SkipsHooks() bool { return !st.wants(stageHooks) }

// Check refuses stages that are misnamed, or that the settings leave without their subject.
func (st Stages) Check(s config.Settings) error {
	names := []string{stageInstall, stageInit, stageSignal, stageHooks}
	if unknown := state.Without(st.Skip, names); len(unknown) > 0 {
		return fault.Inputf("--skip: %q is not one of %s", unknown[0], strings.Join(names, ", "))
	}
	_, isHandle := handleOf(s.Init.Signal)
	switch {
	case s.Metadata == "" && s.Init.Resource != "" && s.Init.Stack == "":
		return fault.Inputf("resource %s needs its stack: give --stack, or --metadata", s.Init.Resource)
	case s.Metadata == "" && s.Init.Stack != "" && s.Init.Resource == "" && s.Init.Signal == "":
		return fault.Inputf("stack %s needs a resource to apply: give --resource", s.Init.Stack)
	case s.Init.Signal != "" && !isHandle && strings.Contains(s.Init.Signal, "/"):
		return fault.Inputf("--signal takes a resource's logical id or a wait condition's http(s) URL, not %q", s.Init.Signal)
	case s.Init.Signal != "" && !isHandle && s.Init.Stack == "":
		return fault.Inputf("signalling resource %s needs its stack: give --stack", s.Init.Signal)
	}
	return nil
}

// AsksForInit goes by the settings alone. On ParallelCluster user data runs cfn-init: a shared document
// there feeds it, and asks the service for no second init.
func (st Stages) AsksForInit(s config.Settings) bool {
	return s.Init.Resource != "" || s.Metadata != "" && (!st.Resident || !s.Paths.IsParallelCluster())
}

// pending takes a state that cannot be read for one in which all is done, since init may format a disk.
func (st Stages) pending(n *node.Node, done state.Stages, unreadable error) pending {
	if unreadable != nil || done.Init == state.Unknown {
		done = state.Stages{Init: state.Unknown, Signalled: true}
	}
	s := n.Settings
	return pending{
		install: st.wants(stageInstall) && (!st.Service || s.Install.Configured) && !installStage(n).Done(),
		init:    st.wants(stageInit) && st.AsksForInit(s) && (!st.Resident || done.Init == ""),
		signal:  st.wants(stageSignal) && s.Init.Signal != "" && (!st.Resident || !done.Signalled),
	}
}

// Run does the stages, and returns their steps and the first failure.
func (st Stages) Run(parent context.Context, n *node.Node) (state.Run, error) {
	ctx, cancel := fault.WithTimeout(parent, n.Settings.Timeout)
	defer cancel()
	if err := n.Store.Import(ctx); errors.Is(err, state.ErrOldLoop) {
		return state.Run{}, err
	}
	b := boot{Stages: st, node: n, engine: change.NewEngine(n)}
	release, err := n.Files.BootLock.Wait(ctx, func() { n.Logs.Init.Info("Waiting for another bootstrap to end") })
	if errors.Is(err, statefile.ErrBusy) {
		return state.Run{}, st.Abandon(parent, n, err)
	} else if err != nil {
		b.blocked, release = err, func() {}
	}
	defer release()
	b.identify(ctx)
	s, unreadable := n.Store.Load(ctx)
	left := st.pending(n, s.Stages, unreadable)
	if st.Resident && left == (pending{}) {
		return state.Run{}, nil
	}
	left.install = left.install && (!left.init || !b.lacksValues(ctx))
	b.begin(ctx, s, left)
	failure := b.run(ctx, left)
	release() // a hook may call `once`
	ended := failure == nil
	if ended && st.Hooks != nil && st.wants(stageHooks) {
		if pass := st.Hooks(); pass != nil {
			failure = b.steps.Step(stageHooks, func() error { return pass(ctx) }) // a later pass can mend this
		}
	}
	run := b.steps.End()
	n.WarnIfUnsaved(n.Store.Update(ctx, func(s *state.State) {
		s.Stages.Ended = ended
		b.steps.Show(s)
	}))
	b.engine.Report(ctx)
	return run, fault.Interrupted(ctx, failure)
}

// Name implements change.Work.
func (Stages) Name() string { return "stages" }

// Do implements change.Work.
func (st Stages) Do(ctx context.Context, n *node.Node) error {
	_, err := st.Run(ctx, n)
	return err
}

// Redo does one stage again, and no other.
func Redo(ctx context.Context, n *node.Node, stage state.Kind) error {
	if stage == state.Install && installStage(n).Done() {
		return forgetFailedInstall(ctx, n)
	}
	again := Stages{Skip: state.Without([]string{stageInstall, stageInit, stageSignal}, []string{string(stage)})}
	if stage == state.Init {
		again.Skip = []string{stageInstall} // a stack that still waits is to hear of the outcome
	}
	return again.Do(ctx, n)
}

// forgetFailedInstall writes nothing on a machine that has no such failure, as in an image build.
func forgetFailedInstall(ctx context.Context, n *node.Node) error {
	failed := func(a state.Attempt) bool { return a.Kind == state.Install && !a.Running() }
	if s, _ := n.Store.Load(ctx); !s.Any(failed) {
		return nil
	}
	return n.Store.Update(ctx, func(s *state.State) { s.Drop(failed) })
}

func installStage(n *node.Node) recipe.Stage {
	return recipe.Stage{Options: recipe.Options{Settings: n.Settings, Logs: n.Logs, Masker: n.Masker, IMDS: n.IMDS}}
}
