// Package redo is `retry`: it does failed, parked and waiting work again now, or dismisses failures if asked to.
package redo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hpc-agent/hpc-agent/agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/agent/internal/pcupdate"
	"github.com/hpc-agent/hpc-agent/agent/internal/stages"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Options change what a retry does.
type Options struct {
	// Force goes ahead in spite of jobs and pauses.
	Force bool
	// Dismiss forgets every failure but a hook's, without trying the work again. Nothing else forgets one.
	Dismiss bool
}

// Item is one piece of work, and what became of it.
type Item struct {
	Work string `json:"work"`
	// Outcome is ok, failed, waiting or dismissed.
	Outcome string `json:"outcome"`
	Reason  string `json:"reason,omitempty"`
}

type retry struct {
	Options
	node  *node.Node
	book  backlog.Book
	items []Item
	// obstacles say, by the job's name, why it cannot be redone.
	obstacles map[string]string
}

// dismissAdvice ends the reason for a failure that no retry can clear.
const dismissAdvice = "to forget this failure, check the node and run `hpc-agent retry --dismiss`"

// Run goes in the order of a boot. An init that failed in a hook comes last, as the hook may mend it.
func Run(ctx context.Context, n *node.Node, options Options) ([]Item, error) {
	r := &retry{Options: options, node: n, book: backlog.Open(ctx, n), items: []Item{}, obstacles: map[string]string{}}
	if hup.ForNode(n).Inside() {
		return nil, fault.Inputf("a hook cannot call retry, which would wait for that hook to end")
	}
	n.Settings.TrustedMetadata = "" // nobody named a document for this command, so its writers are checked
	defer status.ReportOnce(ctx, n, nil)
	// An empty update saves what has only been noticed so far, and fails if no record can be kept.
	if err := r.book.Update(ctx, func(*record.Backlog) {}); err != nil {
		return r.items, err
	}
	if r.Dismiss {
		if err := r.dismissLosses(ctx); err != nil {
			return r.items, err
		}
	}
	r.redoJobs(ctx, func(job record.Job) bool { return job.Hook == "" })
	if !r.Dismiss {
		r.redoHooks(ctx)
	}
	r.redoJobs(ctx, func(job record.Job) bool {
		last, _ := n.Files.Pass.Load()
		return job.Hook != "" && !slices.ContainsFunc(last.Hooks, func(h record.HookResult) bool { return h.Name == job.Hook && h.Unfinished })
	})
	if !r.Dismiss {
		r.listObstacles(ctx)
		r.listLosses(ctx)
	}
	return r.items, context.Cause(ctx)
}

func (r *retry) add(work, outcome string, reason any) {
	item := Item{Work: work, Outcome: outcome}
	if reason != nil {
		item.Reason = r.node.Masker.Mask(r.node.Files.Outputs.Reveal(fmt.Sprint(reason)))
	}
	r.items = append(r.items, item)
}

// keep reports a failure that stays, with what to run.
func (r *retry) keep(work string, reason any) {
	r.add(work, record.Failed, fmt.Sprintf("%v\n%s", reason, dismissAdvice))
}

// listObstacles reports the jobs that could not be redone, unless other work has mended them since.
func (r *retry) listObstacles(ctx context.Context) {
	for _, job := range backlog.Load(ctx, r.node).Jobs {
		if obstacle, found := r.obstacles[job.String()]; found && !job.Running() {
			r.keep(job.String(), obstacle)
		}
	}
}

// redoJobs looks at the backlog afresh each time, since one success may mend several failures.
func (r *retry) redoJobs(ctx context.Context, wanted func(record.Job) bool) {
	var tried []string
	for ctx.Err() == nil {
		view := backlog.Load(ctx, r.node)
		jobs := slices.DeleteFunc(view.Jobs, func(job record.Job) bool {
			return job.Running() || !wanted(job) || slices.Contains(tried, job.String())
		})
		if len(jobs) == 0 {
			return
		}
		order := []string{record.Install, record.Init, record.Signal, record.UserData, record.Lost}
		job := slices.MinFunc(jobs, func(a, b record.Job) int { return slices.Index(order, a.Kind) - slices.Index(order, b.Kind) })
		tried = append(tried, job.String())
		r.redoJob(ctx, job)
	}
}

func (r *retry) redoJob(ctx context.Context, job record.Job) {
	if r.Dismiss {
		r.node.WarnIfUnsaved(r.book.Dismiss(ctx, job))
		r.add(job.String(), record.Dismissed, job.Error)
		return
	}
	do, whyNot := r.way(ctx, job)
	if do == nil {
		r.obstacles[job.String()] = whyNot
		return
	}
	if job.Kind == record.Init {
		wait, done := r.admit(ctx, job)
		defer done()
		if wait.For != "" {
			r.add(job.String(), record.Waiting, wait.Reason)
			return
		}
	}
	err := do(ctx)
	// What the metadata no longer has, or never had, can be neither redone nor mended.
	left := backlog.Load(ctx, r.node).Jobs
	i := slices.IndexFunc(left, func(other record.Job) bool { return !other.Running() && other.String() == job.String() })
	switch failed := err != nil && !errors.Is(err, cfninit.ErrNoInit); {
	case i >= 0 && (left[i].Misnamed || !failed):
		r.obstacles[job.String()] = cmp.Or(err, cfninit.ErrNoInit).Error()
	case failed:
		r.add(job.String(), record.Failed, err)
	default:
		r.add(job.String(), record.OK, nil)
	}
}

// way returns how to redo a job, or why that cannot be done.
func (r *retry) way(ctx context.Context, job record.Job) (do func(context.Context) error, whyNot string) {
	n := *r.node
	stage := func(ctx context.Context) error { return stages.Redo(ctx, &n, job.Kind) }
	configured := stages.Job{}.AsksForInit(n.Settings)
	switch {
	case job.Kind == record.Install, job.Kind == record.Signal && job.Stage && n.Settings.Init.Signal != "":
		return stage, ""
	case job.Kind == record.Signal && job.Redo != nil:
		reachAsBefore(&n, job)
		n.Settings.Init.Signal = job.Resource
		return stage, ""
	case job.Kind == record.Signal:
		return nil, job.Error + "\nif the stack still waits, send SUCCESS with `cfn-signal`"
	case job.Kind != record.Init:
		return nil, job.Error
	case job.Stage && configured && job.Source == "":
		return stage, "" // release 0.1.0 recorded no more than the failure
	case job.Stage && configured && (job.Misnamed || job.Refused && job.Version == "") && !job.Named && !backlog.Load(ctx, &n).SetUp:
		return stage, "" // a wrong name in the config file may have been mended since
	case job.Redo == nil:
		return nil, "its keys, parameters or input were not stored; run the same command again"
	}
	call := cfninit.Again(&n, job)
	if job.Redo.Operand {
		// A refusal here leaves the first error on record.
		if _, err := call.ReadFile(ctx, &n); err != nil {
			return nil, fmt.Sprintf("%v\nmend that, or check the file and run the same command again", err)
		}
	}
	if job.Stage {
		reachAsBefore(&n, job)
		n.Settings.Init.Resource, n.Settings.Init.ConfigSets = job.Resource, job.ConfigSets
		return stage, ""
	}
	return func(ctx context.Context) error {
		ctx, cancel := fault.WithTimeout(ctx, n.Settings.Timeout)
		defer cancel()
		again := call.Job(&n)
		again.Hook = job.Hook
		_, err := call.Run(ctx, &n, again)
		return err
	}, ""
}

// reachAsBefore points a stage at the stack that the job called.
func reachAsBefore(n *node.Node, job record.Job) {
	init := &n.Settings.Init
	n.Settings.Region, init.Stack, init.Role, init.URL = cmp.Or(job.Redo.Region, n.Settings.Region), job.Redo.Stack, job.Redo.Role, job.Redo.URL
}

// admit treats an init as it would a hook, unless the node has never been set up.
func (r *retry) admit(ctx context.Context, job record.Job) (_ record.Wait, done func()) {
	n, kind := r.node, gate.KindOf(job.Hook)
	if !backlog.Load(ctx, n).SetUp {
		kind = gate.FirstBoot
	}
	// The lock is not kept, as a command may call cfn-hup. The init's own lock keeps the loop away.
	release, err := n.Files.PassLock.Wait(ctx, func() { n.Logs.Hup.Info("Waiting for a pass to end") })
	if err != nil {
		return record.Wait{For: record.ForFile, Reason: err.Error()}, func() {}
	}
	defer release()
	unhold := cfninit.HoldLoop(ctx, n)
	admission := &gate.Gate{Node: n, Force: r.Force}
	return admission.Admit(ctx, kind), func() {
		defer unhold()
		last, _ := n.Files.Pass.Load()
		admission.Close(ctx, last)
	}
}

func (r *retry) redoHooks(ctx context.Context) {
	n, hooks := r.node, hup.ForNode(r.node)
	hooks.Force = r.Force
	if timer := pcupdate.Find(n); timer.Unknown == "" && timer.Followed() {
		driven := hooks
		driven.Driver = timer
		r.pass(hooks.Node.Files.Timer, func() (record.Pass, error) { return driven.Pass(ctx, timer.Config(), timer) })
	}
	config, report := hooks.Load(n.Settings.Paths.Cfn, hook.Needs{})
	switch err := report.Err(); {
	case config.NoHookFiles:
		hooks.Forget(ctx)
	case err != nil:
		r.add("hooks", record.Failed, hooks.Refuse(ctx, err))
	case n.Files.Pass.Exists() || statefile.Exists(n.Files.Journals[0]): // a first pass would be no retry
		r.pass(n.Files.Track, func() (record.Pass, error) { return hooks.Pass(ctx, config, nil) })
	}
}

func (r *retry) pass(track record.Track, run func() (record.Pass, error)) {
	before, _ := track.Pass.Load()
	summary, err := run()
	if err = cmp.Or(err, record.Pass{Error: summary.Error}.Problem(r.node.Files.Outputs)); err != nil {
		r.add("hooks", record.Failed, err)
	}
	for _, h := range summary.Hooks {
		ran := h.LastRun.After(before.At)
		switch {
		case h.State == record.Waiting && summary.Wait.For != "":
			r.add("hook "+h.Name, record.Waiting, summary.Wait.Reason)
		case h.Error != "":
			r.add("hook "+h.Name, record.Failed, h.Error)
		case ran:
			r.add("hook "+h.Name, record.OK, nil)
		}
	}
}
