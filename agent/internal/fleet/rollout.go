package fleet

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Rollout is how far a staged rollout has come.
type Rollout struct {
	// Stable is the version for nodes outside the waves, and Candidate that for the nodes in them.
	Stable    string `json:"stable"`
	Candidate string `json:"candidate"`
	// Wave counts from 1. The last of the Waves is every node.
	Wave  int `json:"wave"`
	Waves int `json:"waves"`
	// Since is when this wave began.
	Since time.Time `json:"since"`
	// Unproved names the kinds whose canaries have yet to pass.
	Unproved []string `json:"unproved,omitempty"`
	// Abandoned says that no command is driving the rollout. Only Survey.Status looks at that.
	Abandoned bool `json:"abandoned,omitempty"`
}

// Result is how a rollout stood when a command left it.
type Result struct {
	Rollout
	// Outcome is that of its Entry in the history.
	Outcome string `json:"outcome"`
	// Errors groups the nodes that failed, and LeftOut those that were not counted.
	Errors  []ErrorGroup `json:"errors"`
	LeftOut []ErrorGroup `json:"left_out"`
	// Held names the nodes that are deferred or paused, and have yet to apply the candidate.
	Held []string `json:"held"`
	// Names are for showing those nodes.
	Names Names `json:"-"`
}

func describe(r *metadata.Rollout) Rollout {
	described := Rollout{Stable: r.Stable.Version(), Candidate: r.Candidate.Version(), Wave: r.Wave, Waves: r.Waves(), Since: r.Since}
	for _, kind := range r.Kinds {
		if !kind.Passed {
			described.Unproved = append(described.Unproved, textfile.Printable(kind.Name))
		}
	}
	return described
}

func underWay(r *metadata.Rollout) *Result {
	return &Result{Rollout: describe(r), Outcome: RollingOut, Errors: []ErrorGroup{}, LeftOut: []ErrorGroup{}, Held: []string{}}
}

// Promote begins the next wave, however this one and the canaries stand. After the last, the candidate becomes the stable version.
func (d *Destination) Promote(ctx context.Context, survey *Survey) (Publication, error) {
	wave := 0
	return d.steer(ctx, func(now shared, result *Publication) error {
		// If the driver has just begun that wave, forcing another would be one more than was asked for.
		if wave != 0 && wave != now.rollout().Wave {
			return nil
		}
		wave = now.rollout().Wave
		if unproved := result.Rollout.Unproved; len(unproved) > 0 {
			result.warnf("no canary has passed for kind %s", strings.Join(unproved, "; "))
		}
		r := now.rollout()
		if r.Everyone() {
			return d.end(ctx, now, Published, result)
		}
		fleet, err := survey.against(ctx, now.document)
		if err != nil {
			return err
		}
		l := fleet.lookAt(*r, newChange(r.Stable, r.Candidate), Rules{})
		l.findKinds()
		for i := range l.r.Kinds {
			l.r.Kinds[i].Passed = true
		}
		if r.Last() {
			l.openToAll()
		} else {
			l.nextWave()
		}
		return d.advance(ctx, now, l.r, result)
	})
}

// Abort puts every node back on the stable version.
func (d *Destination) Abort(ctx context.Context) (Publication, error) {
	return d.steer(ctx, func(now shared, result *Publication) error { return d.end(ctx, now, Aborted, result) })
}

func (d *Destination) steer(ctx context.Context, step func(shared, *Publication) error) (result Publication, _ error) {
	err := untilAlone(func() error {
		now, err := d.need(ctx)
		if err != nil {
			return err
		}
		r := now.rollout()
		if r == nil {
			return errors.New("no rollout is under way: every node is to have " + now.document.Version())
		}
		result = d.publication(r.Candidate)
		result.Rollout = underWay(r)
		return step(now, &result)
	})
	return result, err
}

// advance writes the rollout's next state.
func (d *Destination) advance(ctx context.Context, now shared, next metadata.Rollout, result *Publication) error {
	if _, err := d.stage(ctx, now, next); err != nil {
		return err
	}
	result.Changed, result.Rollout.Rollout = true, describe(&next)
	return nil
}

// end leaves one plain document: the candidate if the outcome is Published, and otherwise the stable one.
func (d *Destination) end(ctx context.Context, now shared, outcome string, result *Publication) error {
	r := now.rollout()
	remains := r.Stable
	if outcome == Published {
		remains = r.Candidate
	}
	text, err := remains.Encode()
	if err == nil {
		_, err = d.swap(ctx, now, text)
	}
	if err != nil {
		return err
	}
	result.Changed, result.Rollout.Outcome = true, outcome
	result.withdraw(r.Candidate, remains)
	d.record(ctx, now, result, func(h *history) { h.end(r.Candidate.Version(), outcome) })
	return nil
}
