package doorbell

import (
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
)

// Timing decides when a node asks CloudFormation, going by a shared file that changes with each
// update. The file is only a hint: it may ring early, late or never.
//
// Each time it wakes, the caller reads the file if Listening, polls if Due, and then sleeps for Next.
type Timing struct {
	Interval time.Duration
	// Safety is the time between polls while the file stays as it is.
	Safety time.Duration
	// Node is what this node's offsets are derived from.
	Node string

	// tick and poll are when the file is next read, and CloudFormation next asked.
	tick, poll time.Time
	listened   bool
	// heard is the file's last content; deaf means that it cannot be read now.
	heard string
	deaf  bool
	// version is what the last good poll found.
	version string
	// A ring is followed up, next at followUp, until the version changes or it is giveUp.
	followUp, giveUp time.Time
	delay            time.Duration
}

// Listening reports whether the file is to be read. That falls on the same instant on every node.
func (d *Timing) Listening(now time.Time) bool { return !now.Before(d.tick) }

// Heard takes what was read of the file, if it could be.
func (d *Timing) Heard(now time.Time, content string, readable bool) {
	d.tick = now.Add(schedule.Schedule{Interval: d.Interval}.Next(now))
	switch {
	case !readable:
		d.pollWithin(now, d.Interval)
	case d.listened && content != d.heard:
		d.ring(now)
	}
	if readable {
		d.heard = content
	}
	d.listened, d.deaf = true, !readable
}

// Due reports whether to poll. At first it does.
func (d *Timing) Due(now time.Time) bool { return !now.Before(d.poll) }

// Outcome is what came of a poll.
type Outcome struct {
	// Version is "" if the poll failed.
	Version string
	// Unsettled means that more is about to change, as when a resource is being updated.
	Unsettled bool
}

// Polled takes the outcome of a poll, whether or not it was Due.
func (d *Timing) Polled(now time.Time, outcome Outcome) {
	if outcome.Version != "" {
		if d.version != "" && outcome.Version != d.version {
			d.giveUp = time.Time{}
		}
		d.version = outcome.Version
	}
	d.poll = now.Add(d.spread(d.Safety).Next(now))
	switch {
	case outcome.Version == "" || d.deaf:
		d.pollWithin(now, d.Interval)
	case now.Before(d.giveUp):
		if !now.Before(d.followUp) { // a poll made for another reason lengthens no delay
			d.followUp, d.delay = now.Add(min(d.delay, d.giveUp.Sub(now))), 2*d.delay
		}
		d.pollBy(d.followUp)
	case outcome.Unsettled:
		d.ring(now)
	}
}

// Next is the time until there is something to do.
func (d *Timing) Next(now time.Time) time.Duration {
	return max(0, min(d.tick.Sub(now), d.poll.Sub(now)))
}

// ring spreads the first polls over one interval, and the doubling delays keep them apart. The time
// to give up is moved by the same offset, or all nodes would make their last poll at once.
func (d *Timing) ring(now time.Time) {
	d.followUp = now.Add(d.spread(d.Interval).Next(now))
	d.giveUp, d.delay = d.followUp.Add(d.Safety), d.Interval
	d.pollBy(d.followUp)
}

func (d *Timing) pollWithin(now time.Time, period time.Duration) {
	d.pollBy(now.Add(d.spread(period).Next(now)))
}

func (d *Timing) pollBy(latest time.Time) {
	if latest.Before(d.poll) {
		d.poll = latest
	}
}

func (d *Timing) spread(period time.Duration) schedule.Schedule {
	return schedule.Schedule{Interval: period, Spread: true, Node: d.Node}
}
