// Package hooks is cfn-hup: its configuration, its stored values, and one pass over its hooks.
package hooks

import (
	"context"
	"errors"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/mounts"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Hooks are those of one node.
type Hooks struct {
	Node *node.Node
	// Driver, if set, has ParallelCluster's update trigger followed in their place.
	Driver hook.Driver
	// Force starts actions in spite of jobs and pauses.
	Force bool
}

// Track is the state that the passes keep.
func (h Hooks) Track() record.Track {
	if h.Driver != nil {
		return h.Node.Files.Timer
	}
	return h.Node.Files.Track
}

// Poll reads what the hooks watch. It changes nothing.
func (h Hooks) Poll(ctx context.Context, config hook.Config, source metadata.Source) hook.Input {
	n := h.Node
	input := hook.Input{Hooks: config.Hooks, PolledAt: time.Now(), Stamp: h.Track().HookStamp()}
	input.UpdateSets = n.Settings.Updates.ConfigSets
	var err error
	if input.Reading, err = source.Read(ctx, config.Resources()...); err != nil {
		input.ReadError = n.Masker.Mask(err.Error())
	}
	if len(input.Reading.Snapshots) > 0 {
		input.Node = n.ID(ctx, n.OnEC2(node.HupTarget(config.Main)))
	}
	return input
}

// Pass waits for the pass lock, polls, and runs what is due. Every failing hook is retried.
// A nil source is the one that the configuration names.
func (h Hooks) Pass(ctx context.Context, config hook.Config, source metadata.Source) (record.Pass, error) {
	n := h.Node
	if h.Inside() {
		n.Logs.Hup.Info("Called from a hook: the pass that runs it is this pass")
		return record.Pass{}, nil
	}
	return h.enter(ctx, 0, func(ctx context.Context) (_ hook.Input, err error) {
		if source == nil {
			if source, err = n.Source(ctx, node.HupTarget(config.Main), n.Logs.Hup); err != nil {
				return hook.Input{}, h.refuse(ctx, err)
			}
		}
		input := h.Poll(ctx, config, source)
		if input.ReadError != "" {
			n.Logs.Hup.Errorf("Could not read metadata: %s", input.ReadError)
		}
		return input, nil
	})
}

// Inside reports whether this process is a part of an action.
func (h Hooks) Inside() bool {
	// A command with its own env has lost the variable, but is still a descendant of the pass.
	hooks, _ := h.Node.Files.Pass.Load()
	timer, _ := h.Node.Files.Timer.Pass.Load()
	_, inside := hook.Enclosing()
	return inside || hooks.Process.IsAncestor() || timer.Process.IsAncestor()
}

// PassWith makes a pass with what a loop has polled, unless that fails with hook.ErrOvertaken.
func (h Hooks) PassWith(ctx context.Context, input hook.Input) (record.Pass, error) {
	// A loop's look at the lock holds it for an instant, so one refusal proves nothing.
	summary, err := h.enter(ctx, 100*time.Millisecond, func(context.Context) (hook.Input, error) {
		if h.Track().HookStamp() != input.Stamp {
			return input, hook.ErrOvertaken
		}
		return input, nil
	})
	if errors.Is(err, statefile.ErrBusy) {
		err = hook.ErrOvertaken
	}
	return summary, err
}

// enter is the one way into a pass: the timeout, the lock, the run and the report. A patience of zero
// waits for the lock until the timeout.
func (h Hooks) enter(ctx context.Context, patience time.Duration, read func(context.Context) (hook.Input, error)) (record.Pass, error) {
	n := h.Node
	ctx, cancel := fault.WithTimeout(ctx, n.Settings.Timeout)
	defer cancel()
	n.Files.MoveOutputOut(ctx)
	waiting, cancel := fault.WithTimeout(ctx, patience)
	defer cancel()
	release, err := h.Track().PassLock.Wait(waiting, func() { n.Logs.Hup.Info("Waiting for another pass to end") })
	if errors.Is(err, statefile.ErrBusy) {
		return record.Pass{}, err
	}
	defer status.ReportOnce(ctx, n, nil)
	if err != nil {
		return record.Pass{}, h.refuse(ctx, err) // as on a read-only disk
	}
	defer release()
	input, err := read(ctx)
	if err != nil {
		return record.Pass{}, err
	}
	admission := &gate.Gate{Node: n, Force: h.Force}
	summary, err := (&pass{engine: h.engine(admission, input), Input: input}).run(ctx)
	if h.Driver == nil {
		admission.Close(ctx, summary)
	}
	return summary, err
}

func (h Hooks) engine(admission *gate.Gate, input hook.Input) engine {
	n := h.Node
	watch := &observer{book: backlog.Book{Node: n, ID: input.Node}, version: input.Reading.Version}
	e := engine{
		Files: n.Files, Track: h.Track(), Runner: n.Runner, Log: n.Logs.Hup, Masker: n.Masker, Env: n.Settings.Env(), Driver: h.Driver,
		Observe: watch.action, Forgotten: watch.forgotten, Flush: mounts.Flush, now: time.Now, write: statefile.WriteFile,
	}
	e.CatchUp = n.Settings.CatchesUp()
	e.InitFailed = func(ctx context.Context) bool { return initFailed(backlog.Load(ctx, n)) }
	e.Admit = func(ctx context.Context, due hook.Hook, first bool) record.Wait {
		kind := gate.KindOf(due.Name)
		if first && kind == gate.Ordinary {
			kind = gate.FirstBoot
		}
		wait := admission.Admit(ctx, kind)
		if wait.For == "" && h.Driver != nil {
			wait = h.Driver.Ready(ctx)
		}
		return wait
	}
	if h.Driver != nil {
		e.Runner = h.Driver
	}
	return e
}
