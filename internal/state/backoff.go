package state

import (
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// Backoff spaces the retries of a failing hook. The zero value retries on every pass, for ever.
type Backoff struct {
	// First is the delay after the first failure. Each further one doubles it.
	First time.Duration `json:"first,omitempty"`
	// MaxRetries parks a hook once this many retries have failed too. Zero is no limit.
	MaxRetries int `json:"max_retries,omitempty"`
	// Daemon is the cfn-hup daemon's. That retries on every pass, but must not repeat a bad update for ever.
	Daemon bool `json:"daemon,omitempty"`
}

const (
	// LongestDelay bounds the time between two retries.
	LongestDelay = 30 * time.Minute
	// mostUnconfirmed parks a value. The fault may be in how we look for the evidence.
	mostUnconfirmed = 5
	// mostUndos parks an update whose step keeps failing.
	mostUndos = 3
)

// NewBackoff gives a hook at least five tries in its first ten minutes, however long the interval.
func NewBackoff(interval time.Duration, maxRetries int) Backoff {
	return Backoff{First: min(interval, 30*time.Second), MaxRetries: maxRetries}
}

// Parked reports whether a move has used up its retries.
func (b Backoff) Parked(move Move) bool {
	givenUp := move.Undo.Rejected || move.Undo.Blamed >= mostUndos || move.Downs >= mostDowns
	return givenUp && (b.First > 0 || b.Daemon) || b.MaxRetries > 0 && move.Failures > b.MaxRetries || b.First > 0 && move.Unconfirmed >= mostUnconfirmed
}

// Next is when to try again. A failure that lies in the future means that the clock was set back,
// and a wait measured from it could be endless.
func (b Backoff) Next(failed Attempt, now time.Time) time.Time {
	if failed.Ended.After(now) {
		return now
	}
	return failed.Ended.Add(retry.Backoff{First: b.First, Longest: LongestDelay}.Delay(failed.Failures - 1))
}
