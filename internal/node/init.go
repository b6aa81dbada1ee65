package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/apply"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/hooks"
	"github.com/hpc-agent/hpc-agent/internal/initdoc"
	"github.com/hpc-agent/hpc-agent/internal/proc"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// ErrNoInit means that the Metadata has nothing to apply, which is no failure.
var ErrNoInit = errors.New("could not find 'AWS::CloudFormation::Init' key in template")

// InitLock is shared by every running init. The loop starts no pass while it is held.
func InitLock(paths config.Paths) state.Lock { return state.Lock(paths.Own("init.lock")) }

// HoldLoop keeps the loop from starting a pass until release is called.
func (n *Node) HoldLoop(ctx context.Context) (release func()) {
	release, err := InitLock(n.Settings.Paths).Share(ctx)
	if err != nil {
		n.Bookkeeping(err)
		return func() {}
	}
	return release
}

// Bookkeeping logs a failure to keep records, which must not fail a boot.
func (n *Node) Bookkeeping(err error) {
	if err != nil {
		n.Logs.Init.Warnf("Could not keep this node's records: %v", err)
	}
}

// Init checks the fetched Metadata and then applies its config sets, noting each step with recorder.
func (n *Node) Init(ctx context.Context, fetched Fetched, configSets []string, recorder *record.Recorder) error {
	applied := record.Applied{Stack: fetched.Stack, Resource: fetched.Resource, Version: fetched.Version, At: time.Now()}
	err := n.init(ctx, fetched, configSets, recorder)
	inFleet := n.Settings.Fleet.Reports != "" || n.Settings.Metadata != n.Settings.NamedMetadata
	if _, inHook := hooks.Enclosing(); inFleet && fetched.Followed && !inHook && (err == nil || errors.Is(err, ErrNoInit)) {
		applied.Node = n.ID(ctx, n.OnEC2(fetched.Target))
		n.Bookkeeping(record.LastApplied(n.Settings.Paths).Save(applied))
	}
	return err
}

func (n *Node) init(ctx context.Context, fetched Fetched, configSets []string, recorder *record.Recorder) error {
	newPlan := initdoc.NewPlan
	if fetched.Verbatim {
		newPlan = initdoc.NewVerbatimPlan
	}
	plan, report := newPlan(fetched.Metadata, fetched.Place, configSets)
	for _, warning := range report.Warnings {
		n.Logs.Init.Warn(warning)
	}
	if fetched.Followed {
		n.Bookkeeping(hooks.NoteInit(n.Settings.Paths, n.ID(ctx, n.OnEC2(fetched.Target)), fetched.Stack, fetched.Snapshot))
	}
	n.Bookkeeping(n.saveMetadata(fetched))
	if plan.NoInit {
		return ErrNoInit
	}
	if err := report.Err(); err != nil {
		n.Logs.Init.Errorf("Nothing was applied: %v", err)
		n.Logs.Init.Error("-----------------------BUILD FAILED!------------------------")
		return err
	}
	engine := apply.Engine{
		Runner: inheriting{n.Runner, n.Settings.Env()}, Logs: n.Logs, Masker: n.Masker,
		Network: n.Network(fetched.Target.Region), IMDS: n.IMDS, Stdin: os.Stdin,
		Started:  recorder.Started,
		Finished: func(step apply.StepResult) { recorder.Finished(step.Name, step.Took, step.Err) },
	}
	return engine.Run(ctx, plan)
}

func (n *Node) saveMetadata(fetched Fetched) error {
	path := n.Settings.Paths.InitMetadata()
	text := fetched.Metadata.Indented(4)
	if saved, err := os.ReadFile(path); err == nil && string(saved) == text {
		return nil
	}
	data := filepath.Dir(path)
	if err := errors.Join(state.MakeDir(filepath.Dir(data), 0o700), state.MakeDir(data, 0o755)); err != nil {
		return err
	}
	return state.WriteFile(path, []byte(text), 0o644)
}

// inheriting hands the configuration on to commands, which may call the cfn-* tools.
type inheriting struct {
	proc.Runner
	env []string
}

func (r inheriting) Run(ctx context.Context, command proc.Command) error {
	command.Extra = append(command.Extra, r.env...)
	return r.Runner.Run(ctx, command)
}
