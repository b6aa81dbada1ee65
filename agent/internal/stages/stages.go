// Package stages runs a node's stages, in order and under one timeout: install, init, signal, hooks.
package stages

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/bootstrap"
	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// SignalTime is what a signal gets beyond the timeout, since a timeout must be signalled too.
const SignalTime = 2 * time.Minute

// Job is one bootstrap.
type Job struct {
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
}

// stages are those that a job has left to do.
type stages struct{ install, init, signal bool }

// AsksForInit goes by the settings alone. On ParallelCluster user data runs cfn-init: a shared document
// there feeds it, and asks the service for no second init.
func (j Job) AsksForInit(s config.Settings) bool {
	return s.Init.Resource != "" || s.Metadata != "" && (!j.Resident || !s.Paths.IsParallelCluster())
}

func (j Job) left(n *node.Node, view backlog.View) stages {
	s, done := n.Settings, view.Stages
	if view.Unknown != nil || done.Init == record.Unknown {
		done = record.Stages{Init: record.Unknown, Signalled: true} // init may format a disk
	}
	wanted := func(stage string) bool { return !slices.Contains(j.Skip, stage) }
	return stages{
		install: wanted(stageInstall) && (!j.Service || s.Install.Configured) && !bootstrap.ForNode(n).Done(),
		init:    wanted(stageInit) && j.AsksForInit(s) && (!j.Resident || done.Init == ""),
		signal:  wanted(stageSignal) && s.Init.Signal != "" && (!j.Resident || !done.Signalled),
	}
}

// Need is what a service's bootstrap has left to do.
type Need struct {
	Pending bool
	// Undecided means that the answer depends on whose the record is, and instance metadata does not say.
	Undecided bool
	// DiskFault means that the last try failed for want of a state disk. Signalled is whether the stack has been told.
	DiskFault, Signalled bool
	// CutOff means that it was stopped from outside.
	CutOff bool
	// Unknown is why no record can tell whether init has run. It is then not run again.
	Unknown error
}

// Need changes nothing.
func (j Job) Need(ctx context.Context, n *node.Node) Need {
	view := backlog.Load(ctx, n)
	left := j.left(n, view)
	return Need{
		Pending: left != stages{}, Unknown: view.Unknown, Signalled: !left.signal,
		DiskFault: slices.ContainsFunc(view.Jobs, func(job record.Job) bool { return job.DiskFault }),
		CutOff:    slices.ContainsFunc(view.Jobs, func(job record.Job) bool { return job.CutOff && job.Kind == record.Init }),
		Undecided: view.Node.Kind == node.InstanceID && left != j.left(n, backlog.View{}) &&
			n.OnEC2(n.OwnTarget()) && n.ID(ctx, true) == statefile.NodeID{},
	}
}

// Run does the stages, and returns their record and the first failure.
func (j Job) Run(parent context.Context, n *node.Node) (record.Run, error) {
	ctx, cancel := fault.WithTimeout(parent, n.Settings.Timeout)
	defer cancel()
	b := boot{Job: j, node: n}
	release, err := n.Files.BootLock.Wait(ctx, func() { n.Logs.Init.Info("Waiting for another bootstrap to end") })
	if errors.Is(err, statefile.ErrBusy) {
		return record.Run{}, j.abandon(parent, n, err)
	} else if err != nil {
		b.blocked, release = err, func() {}
	}
	defer release()
	n.Files.MoveOutputOut(ctx)
	view := backlog.Load(ctx, n)
	left := j.left(n, view)
	if j.Resident && left == (stages{}) {
		return view.Boot.Shown(n.Files.Outputs.Reveal), nil
	}
	left.install = left.install && (!left.init || !b.lacksValues(ctx))
	b.begin(ctx, view, left)
	outcome, failure := b.stages(ctx, left)
	release() // a hook may call `once`
	cause := fault.Interrupted(ctx, failure)
	if failure == nil && !j.Resident && !j.SkipsHooks() {
		failure = b.hooks(ctx) // the pass keeps its own account, which a later pass can mend
	}
	run, err := b.recorder.End(outcome, cause)
	n.WarnIfUnsaved(err)
	status.ReportOnce(ctx, n, nil)
	return run, fault.Interrupted(ctx, failure)
}

// abandon signals the failure of a bootstrap that cannot even begin, so that the stack does not wait.
func (j Job) abandon(ctx context.Context, n *node.Node, cause error) error {
	if n.Settings.Init.Signal != "" && !j.Resident && !slices.Contains(j.Skip, stageSignal) {
		ctx, cancel := afterTimeout(ctx)
		defer cancel()
		if err := send(ctx, n, cause); err != nil {
			n.Logs.Init.Errorf("Could not signal the failure: %v", err)
		} else {
			job := record.Job{Work: signalWork(n)}
			n.WarnIfUnsaved(backlog.Open(ctx, n).End(ctx, job, fmt.Errorf("signalled FAILURE: %w", cause)))
			status.ReportOnce(ctx, n, nil)
		}
	}
	return cause
}

// Redo does one stage again, and no other.
func Redo(ctx context.Context, n *node.Node, stage string) error {
	others := slices.DeleteFunc([]string{stageInstall, stageInit, stageSignal, stageHooks}, func(other string) bool { return other == stage })
	if stage == stageInstall && bootstrap.ForNode(n).Done() {
		return backlog.Open(ctx, n).Clear(ctx, func(job record.Job) bool { return job.Kind == record.Install })
	}
	job := Job{Skip: others}
	if stage == stageInit && n.Settings.Init.Signal != "" {
		job.Skip = []string{stageInstall, stageHooks} // a stack that still waits is to hear of the outcome
	}
	_, err := job.Run(ctx, n)
	return err
}
