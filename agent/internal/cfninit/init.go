// Package cfninit applies a resource's AWS::CloudFormation::Init: plan checks it, apply carries it out,
// and preview shows what that would change.
package cfninit

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/cfninit/apply"
	"github.com/hpc-agent/hpc-agent/agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/mounts"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// ErrNoInit means that the Metadata has nothing to apply, which is no failure.
var ErrNoInit = errors.New("could not find 'AWS::CloudFormation::Init' key in template")

// HoldLoop keeps the loop from starting a pass until release is called.
func HoldLoop(ctx context.Context, n *node.Node) (release func()) {
	release, err := n.Files.InitLock.Share(ctx)
	if err != nil {
		n.WarnIfUnsaved(err)
		return func() {}
	}
	return release
}

// Run checks the fetched Metadata, applies the job's config sets and flushes what they did. It notes each
// step with recorder, and in the job what was read.
func Run(ctx context.Context, n *node.Node, fetched node.Fetched, job *record.Job, recorder *record.Recorder) error {
	job.Resource, job.Version = fetched.Resource, fetched.Version
	recorder.Set(func(run *record.Run) { run.Version = fetched.Version })
	if fetched.Followed && job.Hook == "" {
		updates := n.Settings.Updates.ConfigSets
		leftOut := func(set string) bool { return !slices.Contains(job.ConfigSets, set) }
		job.Applies = &record.Applied{
			Stack: fetched.Stack, Resource: fetched.Resource, Document: n.Settings.Metadata, Version: fetched.Version, At: time.Now(),
			InPart: len(updates) == 0 || slices.ContainsFunc(updates, leftOut),
		}
	}
	return run(ctx, n, fetched, job, recorder)
}

func run(ctx context.Context, n *node.Node, fetched node.Fetched, job *record.Job, recorder *record.Recorder) error {
	if err := Refuse(n, fetched.Snapshot, job.ConfigSets); err != nil {
		return err
	}
	newPlan := plan.NewPlan
	if fetched.Verbatim {
		newPlan = plan.NewVerbatimPlan
	}
	planned, report := newPlan(fetched.Metadata, fetched.Place, job.ConfigSets)
	for _, warning := range report.Warnings {
		n.Logs.Init.Warn(warning)
	}
	if fetched.Followed {
		n.WarnIfUnsaved(hup.ForNode(n).NoteInit(n.ID(ctx, n.OnEC2(fetched.Target)), fetched.Stack, fetched.Snapshot, job.ConfigSets))
	}
	n.WarnIfUnsaved(saveMetadata(n, fetched))
	n.WarnIfUnsaved(noteLast(n, fetched.Metadata, planned, report))
	if job.Skipped, job.Misnamed = planned.NoInit, planned.UnknownSet; planned.NoInit {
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
	for _, config := range planned.Configs() {
		job.Configs = append(job.Configs, config.Name)
	}
	configs := loadConfigs(ctx, n, fetched)
	if os.Getenv(hook.CatchUpVariable) != "" && job.Hook == hook.ConfigSets {
		planned.Sets = withoutConfigs(planned.Sets, configs.Names)
		// A cfn-init that a command calls is an ordinary one.
		engine.Runner = inheriting{engine.Runner, []string{hook.CatchUpVariable + "="}}
	}
	n.WarnIfUnsaved(configs.begin(planned))
	n.Logs.Init.Infof("Applying version %s", fetched.Version)
	if err := engine.Run(ctx, planned); err != nil {
		return err
	}
	// Success is about to be recorded, and must not outlive the work in a power loss.
	flushing, cancel := fault.WithTimeout(ctx, n.Settings.Timeout)
	defer cancel()
	if err := mounts.Flush(flushing); err != nil {
		return err
	}
	n.WarnIfUnsaved(configs.succeed(planned))
	return nil
}

func saveMetadata(n *node.Node, fetched node.Fetched) error {
	path := n.Files.InitMetadata
	text := fetched.Metadata.Indented(4)
	if saved, err := os.ReadFile(path); err == nil && string(saved) == text {
		return nil
	}
	data := filepath.Dir(path)
	if err := errors.Join(statefile.MakeDir(filepath.Dir(data), 0o700), statefile.MakeDir(data, 0o755)); err != nil {
		return err
	}
	return statefile.WriteFile(path, []byte(text), 0o644)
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
