package stages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hpc-agent/hpc-agent/agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/bootstrap"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// boot is one run of a Job.
type boot struct {
	Job
	node     *node.Node
	book     backlog.Book
	recorder *record.Recorder
	done     record.Stages
	// earlier is how init failed before this run, if nothing has mended that.
	earlier error
	// blocked is why the state disk cannot be used at all.
	blocked error
	// cutOff is set once a service's bootstrap has been ended from outside, as by a reboot. The next start redoes it.
	cutOff bool

	installJob, initJob, signalJob record.Job
}

// begin writes all the stages down at once, so that a kill between two leaves the later one failed too.
func (b *boot) begin(ctx context.Context, view backlog.View, left stages) {
	n := b.node
	b.done, b.book = view.Stages, backlog.Book{Node: n, ID: cmp.Or(n.ID(ctx, n.OnEC2(n.OwnTarget())), view.Node)}
	for _, job := range view.Jobs {
		if job.Stage && job.Kind == record.Init && job.Error != "" {
			b.earlier = n.Files.Outputs.Err(job.Error)
		}
	}
	if last, err := n.Files.Pass.Load(); b.Resident && left.init && b.earlier == nil && err == nil && !last.Node.Differs(b.book.ID) {
		n.Logs.Init.Warnf("Hooks have run here, but %s has no record of init; running it", n.Files.Boot.Path)
	}
	b.installJob = record.Job{Work: record.Work{Kind: record.Install, Stage: true}, Optional: b.Resident}
	b.initJob = cfninit.Call{Target: n.OwnTarget(), Resource: n.Settings.Init.Resource, ConfigSets: n.Settings.Init.ConfigSets}.Job(n)
	b.initJob.Stage, b.signalJob = true, record.Job{Work: signalWork(n)}
	if b.signalJob.Resource != "" {
		b.signalJob.Redo = b.initJob.Redo // a wait condition's URL is a secret, and is not stored
	}
	var jobs []*record.Job
	for i, job := range []*record.Job{&b.installJob, &b.initJob, &b.signalJob} {
		if []bool{left.install, left.init, left.signal}[i] {
			jobs = append(jobs, job)
		}
	}
	n.WarnIfUnsaved(b.book.Begin(ctx, jobs...))
	begun := record.Run{Node: b.book.ID, Stages: view.Stages, SkippedInit: b.AsksForInit(n.Settings) && !left.init && view.Stages.Init == ""}
	if b.Resident && !left.init {
		begun.Steps = slices.DeleteFunc(view.Boot.Steps, func(s record.Step) bool { return s.Name == stageInstall || s.Name == stageSignal })
	}
	b.recorder = n.Files.Begin(n.Files.Boot, begun, n.Masker)
	if len(jobs) > 0 {
		status.ReportOnce(ctx, n, nil)
	}
}

// end writes a stage's outcome down, together with what is now done for good.
func (b *boot) end(ctx context.Context, job record.Job, failure error) {
	job.CutOff = b.cutOff && failure != nil
	b.recorder.Set(func(run *record.Run) { run.Node, run.Stages = b.book.ID, b.done })
	noteStages := func(backlog *record.Backlog) { backlog.Stages = b.done }
	b.node.WarnIfUnsaved(b.book.End(ctx, job, failure, noteStages, cfninit.AwaitUpdateSets(ctx, b.node, job)))
}

// outcome adds why ctx ended to a stage's error, and notes whether the stage was cut off rather than failed.
func (b *boot) outcome(ctx context.Context, err error) error {
	b.cutOff = b.cutOff || b.Resident && err != nil && b.node.CutOff(ctx, err)
	return fault.Interrupted(ctx, err)
}

func (b *boot) stages(ctx context.Context, left stages) (outcome string, failure error) {
	var installErr, signalErr error
	if left.install {
		installErr = b.outcome(ctx, b.install(ctx))
		b.end(ctx, b.installJob, installErr)
	}
	var initErr error
	if b.Resident || left.signal {
		initErr = b.earlier // skipping a failed init is no reason to signal SUCCESS
	}
	if left.init && installErr != nil && !b.Resident {
		b.end(ctx, b.initJob, installErr)
	} else if left.init {
		initErr = b.init(ctx)
	}
	failure = cmp.Or(initErr, installErr)
	// A service applies metadata natively, so an install that nobody asked for must not roll the stack back.
	signalled := failure
	if b.Resident && !b.node.Settings.Install.Configured {
		signalled = initErr
	}
	if left.signal && (b.cutOff || b.initJob.DiskFault && !b.Overdue) {
		b.end(ctx, b.signalJob, failure)
	} else if left.signal {
		signalErr = b.signal(ctx, signalled)
	}
	switch {
	case initErr != nil || signalErr != nil || installErr != nil && !b.Resident:
		return record.Failed, errors.Join(failure, signalErr)
	case installErr != nil:
		return record.Degraded, installErr
	case b.blocked != nil:
		return record.Failed, b.blocked
	}
	return record.OK, nil
}

func (b *boot) install(ctx context.Context) error {
	if b.blocked != nil {
		return b.blocked
	}
	return b.recorder.Step(stageInstall, func() (err error) {
		stage := bootstrap.ForNode(b.node)
		stage.AtBoot = b.Resident
		if stage.Binary, err = proc.AgentBinary(b.Binary); err == nil {
			err = stage.Run(ctx)
		}
		if err != nil {
			return fmt.Errorf("install: %w", err)
		}
		return nil
	})
}

func (b *boot) init(ctx context.Context) error {
	n := b.node
	defer cfninit.HoldLoop(ctx, n)()
	err := b.outcome(ctx, b.apply(ctx))
	b.initJob.DiskFault = b.Resident && err != nil && !b.cutOff && n.Files.Writable() != nil
	switch {
	case err == nil:
		b.done = record.Stages{Init: record.OK}
	case !b.cutOff && !b.initJob.DiskFault:
		b.done = record.Stages{Init: record.Failed, InitError: n.Files.Outputs.Keep(err, n.Masker)}
	}
	b.book.ID = cmp.Or(n.ID(context.WithoutCancel(ctx), n.OnEC2(n.OwnTarget())), b.book.ID) // it may have been unknown at the start
	b.end(ctx, b.initJob, err)
	return err
}

func (b *boot) apply(ctx context.Context) error {
	var fetched node.Fetched
	err := b.recorder.Step("metadata", func() (err error) {
		if b.GiveUp {
			return errors.New("the process that applies the metadata was killed each time; look for an out-of-memory kill")
		} else if b.blocked != nil {
			return b.blocked
		}
		fetched, err = b.fetch(ctx)
		return err
	})
	if err == nil {
		err = cfninit.Run(ctx, b.node, fetched, &b.initJob, b.recorder)
	}
	if errors.Is(err, cfninit.ErrNoInit) {
		b.node.Logs.Init.Infof("Nothing to apply: %v", err)
		return nil
	}
	return err
}

func (b *boot) hooks(ctx context.Context) error {
	n, hooks := b.node, hup.ForNode(b.node)
	config, report := hooks.Load(n.Settings.Paths.Cfn, hook.Needs{})
	if config.NoHookFiles {
		return nil
	}
	return b.recorder.Step(stageHooks, func() error {
		for _, warning := range report.Warnings {
			n.Logs.Hup.Warn(warning)
		}
		if err := report.Err(); err != nil {
			return hooks.Refuse(ctx, err)
		}
		summary, err := hooks.Pass(ctx, config, nil)
		if err != nil {
			return fmt.Errorf("hooks: %w", err)
		}
		return summary.Problem(b.node.Files.Outputs)
	})
}
