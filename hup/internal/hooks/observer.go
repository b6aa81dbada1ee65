package hooks

import (
	"context"
	"fmt"

	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

// observer tells the fleet, the history and the backlog what a pass does.
type observer struct {
	book     backlog.Book
	version  string
	reported bool
}

func (o *observer) action(ctx context.Context, result record.HookResult) {
	n := o.book.Node
	if result.State == record.Running {
		if !o.reported {
			o.reported = true
			status.ReportOnce(ctx, n, nil)
		}
		return
	}
	entry := record.Entry{
		Node: o.book.ID, At: result.LastRun, Work: "hook " + result.Name, Version: o.version,
		Outcome: record.OK, Seconds: result.Seconds, Error: result.Error,
	}
	switch {
	case result.Error == "":
		// Each update signals a wait condition of its own, so only a run without a FAILURE can end the last one.
		n.WarnIfUnsaved(o.book.Clear(ctx, func(job record.Job) bool {
			mended := (job.Kind == record.Signal || job.Misnamed) && job.Hook == result.Name || job.Hook == record.Unknown
			return mended && job.Ended.Before(result.LastRun) || job.Kind == record.Lost && job.Source == result.Name
		}))
	case result.State == record.Waiting:
		entry.Outcome = record.Interrupted
	default:
		entry.Outcome = record.Failed
	}
	n.Files.Note(entry)
}

func (o *observer) forgotten(ctx context.Context, h hook.Hook, why string) {
	job := record.Job{Work: record.Work{Kind: record.Lost, Source: h.Name}, Optional: true}
	failure := fmt.Errorf("hook %s %w; check the node, then run `hpc-agent retry`", h.Name, o.book.Node.Files.Outputs.Err(why))
	o.book.Node.WarnIfUnsaved(o.book.End(ctx, job, failure))
}
