package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// Driver takes a rollout from wave to wave, or back. Only the driver whose token is in the shared file acts, and
// each of its writes is conditional on the file that it judged by. Without one, a rollout stays as it is.
type Driver struct {
	Staging
	// Attached says that the rollout was under way before.
	Attached bool

	to     *Destination
	token  string
	change *change
	// clearSince is when the storage last gave cause for doubt, by its own clock. Zero is just now.
	clearSince time.Time
	// reports and missing count those that the last look found, and the canaries that had none.
	reports, missing int
}

// ErrTakenOver means that a later command drives the rollout.
var ErrTakenOver = errors.New("another command has taken this rollout over, and carries it on")

// Drive returns nil once the rollout has ended, whatever the outcome, which is then in the result that Begin
// gave. It sits out failures of the storage, and tells problem of each.
func (d *Driver) Drive(ctx context.Context, result *Publication, show func(Progress), problem func(error)) (err error) {
	stop := d.showPresence(ctx)
	defer func() { stop(result.Rollout.Outcome == RollingOut && !errors.Is(err, ErrTakenOver)) }()
	for round := 0; ; round++ {
		start := time.Now()
		wrote, err := d.step(ctx, result, show)
		switch {
		case result.Rollout.Outcome != RollingOut || errors.Is(err, ErrTakenOver):
			return err
		case err != nil && ctx.Err() == nil && !errors.Is(err, sharedstore.ErrConflict):
			problem(err)
		case wrote:
			round = 0
		}
		// A slow scan earns the storage a rest as long.
		if cause := retry.Sleep(ctx, max(Pauses(d.reports).Delay(round), time.Since(start))); cause != nil {
			return cause
		}
	}
}

// Pauses are those between two looks of a command that waits for a fleet of so many nodes.
func Pauses(nodes int) retry.Backoff {
	perNode := time.Duration(nodes) * time.Millisecond
	return retry.Backoff{First: max(100*time.Millisecond, perNode), Longest: max(time.Second, perNode)}
}

func (d *Driver) step(ctx context.Context, result *Publication, show func(Progress)) (wrote bool, _ error) {
	clearSince := d.clearSince
	d.clearSince = time.Time{}
	now, err := d.to.need(ctx)
	if err != nil {
		return false, err
	}
	r := now.rollout()
	if r == nil || r.Driver != d.token {
		return false, result.Rollout.endedBy(now)
	}
	fleet, err := d.Survey.against(ctx, now.document)
	if err != nil {
		return false, err
	}
	if len(fleet.Nodes) == 0 {
		return false, errors.New("there are no reports in " + d.Survey.Location + "; is its share mounted?")
	}
	l := fleet.lookAt(*r, d.change, d.Rules)
	// For a moment, a share that has gone away looks like a few nodes that have.
	if missing := l.missingCanaries(); missing != d.missing || clearSince.IsZero() {
		clearSince, d.missing = fleet.now, missing
	}
	d.clearSince, d.reports, l.clear = clearSince, len(fleet.Nodes), fleet.now.Sub(clearSince)

	decided := l.decide()
	decided.Names = fleet.Names()
	result.Rollout.take(decided.Progress)
	show(decided.Progress)
	switch {
	case decided.outcome != RollingOut:
		return true, d.to.end(ctx, now, decided.outcome, result)
	case decided.next != nil:
		return true, d.to.advance(ctx, now, *decided.next, result)
	}
	return false, nil
}

func (l *look) missingCanaries() (missing int) {
	for _, kind := range l.r.Kinds {
		for _, id := range kind.Canaries {
			if !kind.Passed && l.byID[id] == nil {
				missing++
			}
		}
	}
	return missing
}

func (r *Result) take(p Progress) {
	r.Rollout, r.Errors, r.LeftOut, r.Held, r.Names = p.Rollout, p.Errors, p.LeftOut, p.Held, p.Names
}

// endedBy tells from the shared copy what another command has done with the rollout.
func (r *Result) endedBy(now shared) error {
	other, version := now.rollout(), now.document.Version()
	switch {
	case other != nil && other.Candidate.Version() == r.Candidate:
		return ErrTakenOver
	case version == r.Candidate:
		r.Outcome = Published
	case version == r.Stable && other == nil:
		r.Outcome = Aborted
	default:
		r.Outcome = Replaced
	}
	return nil
}
