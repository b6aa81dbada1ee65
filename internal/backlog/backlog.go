// Package backlog keeps the work that has begun on a node and has not succeeded: stages, inits and signals.
// A failure stays until the same work succeeds, by whichever command, or until `retry` dismisses it.
package backlog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// mostJobs bounds the record on a node that fails with one new file name after another.
const mostJobs = 100

// Book is the backlog as one writer sees it.
type Book struct {
	Node *node.Node
	// ID is what the writer knows of the node's identity without asking anyone more.
	ID statefile.NodeID
}

// Open returns the Book of a writer that has no reason to ask instance metadata.
func Open(ctx context.Context, n *node.Node) Book { return Book{n, n.ID(ctx, false)} }

// Update changes the backlog, and saves it if it differs from what is on disk.
func (b Book) Update(ctx context.Context, change func(*record.Backlog)) error {
	files := b.Node.Files
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	files.MoveOutputOut(ctx)
	// On a read-only disk there may be no lock to take, and the spare must still be written.
	if release, err := files.BacklogLock.Wait(ctx, nil); err == nil {
		defer release()
	}
	view := LoadOwned(b.Node, func(writer statefile.NodeID) bool { return !writer.Differs(b.ID) })
	before, _ := files.Backlog.Encode(view.Backlog)
	change(&view.Backlog)
	if after, _ := files.Backlog.Encode(view.Backlog); bytes.Equal(before, after) && view.stored && !view.Unsaved {
		return nil
	}
	if view.Node.Value == "" || b.ID.Kind == node.InstanceID {
		view.Node = b.ID
	}
	for _, job := range view.Noticed {
		b.note(job, record.Failed)
	}
	view.Jobs = view.Jobs[max(0, len(view.Jobs)-mostJobs):]
	atomicfile.RemoveLeftovers(files.Backlog.Path)
	return files.Backlog.Save(view.Backlog)
}

// Begin writes the jobs down as running in this process, so that a kill leaves them failed.
func (b Book) Begin(ctx context.Context, jobs ...*record.Job) error {
	return b.Update(ctx, func(backlog *record.Backlog) {
		for _, job := range jobs {
			job.Process, job.Started = proc.Self(), time.Now()
			backlog.Jobs = append(backlog.Jobs, *job)
		}
	})
}

// End writes a job's outcome down, whether or not it was begun. Further changes go into the same write.
func (b Book) End(ctx context.Context, job record.Job, failure error, more ...func(*record.Backlog)) error {
	self, outcome := proc.Self(), record.OK
	job.Process, job.Started, job.Ended = proc.ID{}, cmp.Or(job.Started, time.Now()), time.Now()
	if failure != nil {
		job.Error, job.Refused, outcome = b.Node.Files.Outputs.Keep(failure, b.Node.Masker), errors.Is(failure, fault.ErrInput), record.Failed
	}
	if job.CutOff {
		outcome = record.Interrupted
	}
	defer b.note(job, outcome)
	return b.Update(ctx, func(backlog *record.Backlog) {
		backlog.Jobs = slices.DeleteFunc(backlog.Jobs, func(other record.Job) bool { return other.Process == self && other.Kind == job.Kind })
		if failure != nil {
			fail(backlog, job)
		} else {
			succeed(backlog, job)
		}
		for _, change := range more {
			change(backlog)
		}
	})
}

// Clear drops the failures that match, as their cause is gone. With none, it writes nothing.
func (b Book) Clear(ctx context.Context, matches func(record.Job) bool) error {
	ended := func(job record.Job) bool { return !job.Running() && matches(job) }
	if !slices.ContainsFunc(LoadOwned(b.Node, func(statefile.NodeID) bool { return true }).Jobs, ended) {
		return nil
	}
	return b.Update(ctx, func(backlog *record.Backlog) { backlog.Jobs = slices.DeleteFunc(backlog.Jobs, ended) })
}

// Dismiss drops a failure that nothing can mend.
func (b Book) Dismiss(ctx context.Context, job record.Job) error {
	b.Node.Files.Note(record.Entry{Node: b.ID, At: time.Now(), Work: job.String(), Outcome: record.Dismissed, Error: job.Error})
	return b.Clear(ctx, func(other record.Job) bool { return sameWork(job, other) })
}

// Keep saves what only this boot knows: cloud-init's result, and a backlog that waits in its spare.
func (b Book) Keep(ctx context.Context) error {
	if !LoadOwned(b.Node, func(writer statefile.NodeID) bool { return !writer.Differs(b.ID) }).Unsaved {
		return nil
	}
	return b.Update(ctx, func(*record.Backlog) {})
}

// Vanished is for a loop that has seen the backlog go. Without the other records, nothing else would show that.
func (b Book) Vanished(ctx context.Context) error {
	return b.Update(ctx, func(backlog *record.Backlog) {
		fail(backlog, lostBacklog(b.Node))
		backlog.Stages.Init = cmp.Or(backlog.Stages.Init, record.Unknown)
	})
}

func (b Book) note(job record.Job, outcome string) {
	b.Node.Files.Note(entryOf(b.ID, job, outcome))
}

func entryOf(id statefile.NodeID, job record.Job, outcome string) record.Entry {
	return record.Entry{
		Node: id, At: job.Started, Work: job.String(), Version: job.Version, Outcome: outcome,
		Seconds: job.Ended.Sub(job.Started).Seconds(), Error: job.Error,
	}
}

// History is what has run on this node, newest first, with the output that this process may read.
func History(ctx context.Context, n *node.Node) []record.Entry {
	return history(ctx, n, n.Files.Outputs.Reveal)
}

// PublicHistory is History without any command's output.
func PublicHistory(ctx context.Context, n *node.Node) []record.Entry {
	return history(ctx, n, record.WithoutOutput)
}

func history(ctx context.Context, n *node.Node, show func(string) string) []record.Entry {
	owns := n.Owner(ctx)
	entries := []record.Entry{}
	for _, entry := range n.Files.Entries() {
		if owns(entry.Node) {
			entry.Node, entry.Error = statefile.NodeID{}, fault.Shorten(show(entry.Error), record.LongestError)
			entries = append(entries, entry)
		}
	}
	// A kill, or a full disk, leaves a failure without its entry.
	for _, job := range LoadOwned(n, owns).Jobs {
		missing := entryOf(statefile.NodeID{}, job, record.Failed)
		if job.Running() || slices.ContainsFunc(entries, func(e record.Entry) bool { return e.At.Equal(missing.At) && e.Work == missing.Work }) {
			continue
		}
		missing.Error = show(missing.Error)
		place := slices.IndexFunc(append(entries, record.Entry{}), func(e record.Entry) bool { return !e.At.After(missing.At) })
		entries = slices.Insert(entries, place, missing)
	}
	return entries
}
