package hooks

import "time"

// Backoff spaces the retries of a failing hook. The zero value retries on every pass, for ever.
type Backoff struct {
	// First is the delay after the first failure. Each further one doubles it.
	First time.Duration
	// MaxRetries parks a hook once this many retries have failed too. Zero is no limit.
	MaxRetries int
}

// LongestDelay bounds the time between two retries.
const LongestDelay = 30 * time.Minute

// NewBackoff gives a hook at least five tries in its first ten minutes, however long the interval.
func NewBackoff(interval time.Duration, maxRetries int) Backoff {
	return Backoff{min(interval, 30*time.Second), maxRetries}
}

func (b Backoff) parked(failures int) bool { return b.MaxRetries > 0 && failures > b.MaxRetries }

// next is when to try again. A failure that lies in the future means that the clock was set back,
// and a wait measured from it could be endless.
func (b Backoff) next(failed *attempt, now time.Time) time.Time {
	if failed.FailedAt.After(now) {
		return now
	}
	delay := b.First
	for n := 1; n < failed.Failures && delay > 0 && delay < LongestDelay; n++ {
		delay *= 2
	}
	return failed.FailedAt.Add(min(delay, LongestDelay))
}
