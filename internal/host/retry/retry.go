// Package retry repeats a network call with growing, random delays.
package retry

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"go.uber.org/zap"
)

// Policy says how hard to try. Throttling uses up no attempts, only patience.
type Policy struct {
	// Attempts of 1 means no retry at all, even when throttled.
	Attempts int
	// Each limits one attempt; zero is no limit.
	Each time.Duration
	// Patience is the time after which no attempt starts; zero is no limit.
	Patience time.Duration
	// MaxThrottled is like Patience, but counts from the first throttled attempt and ends only those,
	// so that a download which breaks after an hour is still tried again.
	MaxThrottled time.Duration
	// Unit scales the delays: before attempt n, counted from 0, up to min(20, 2ⁿ−1) units.
	Unit time.Duration
	// Fixed, if set, is every delay, in place of the random ones.
	Fixed time.Duration
	// Log, if set, hears what each wait is for.
	Log *zap.SugaredLogger
}

type (
	finalError     struct{ error }
	throttledError struct{ error }
)

func (e finalError) Unwrap() error     { return e.error }
func (e throttledError) Unwrap() error { return e.error }

// Final marks an error that another attempt cannot mend.
func Final(err error) error { return finalError{err} }

// Throttled marks an error that asks for patience.
func Throttled(err error) error { return throttledError{err} }

// IsThrottled reports whether err was marked Throttled.
func IsThrottled(err error) bool {
	_, throttled := errors.AsType[throttledError](err)
	return throttled
}

// IsFinal reports whether err was marked Final or is a certificate that failed verification.
func IsFinal(err error) bool {
	_, final := errors.AsType[finalError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return final || untrusted
}

// Delay is the random wait before attempt n, counted from 0.
func (p Policy) Delay(n int) time.Duration {
	const mostUnits = 20
	units := min(mostUnits, 1<<min(n, 5)-1)
	return cmp.Or(p.Fixed, time.Duration(rand.Float64()*float64(units)*float64(p.Unit)))
}

// Do calls attempt until it succeeds, fails for good, or the policy or ctx runs out.
func (p Policy) Do(ctx context.Context, what string, attempt func(context.Context) error) error {
	for tries := p.Start(what); ; {
		err := p.once(ctx, attempt)
		if err == nil || IsFinal(err) || ctx.Err() != nil {
			return err
		} else if !tries.Again(err) {
			return tries.GaveUp(err)
		}
		if cause := Sleep(ctx, tries.Delay); cause != nil {
			return fmt.Errorf("%w: %w", cause, err)
		}
	}
}

// Tries counts the attempts of one call. It serves Do, and libraries that have a loop of their own.
type Tries struct {
	// Delay is the wait before the next attempt.
	Delay time.Duration

	policy           Policy
	what             string
	made, failed     int
	start, throttled time.Time
}

// Start begins a call, which the log names as what.
func (p Policy) Start(what string) *Tries { return &Tries{policy: p, what: what, start: time.Now()} }

// Again counts a failed attempt, and reports whether another should follow.
func (t *Tries) Again(err error) bool {
	p := t.policy
	t.made++
	t.Delay = p.Delay(t.made)
	past := func(since time.Time, limit time.Duration) bool { return limit > 0 && time.Since(since)+t.Delay > limit }
	if !IsThrottled(err) {
		t.failed++
	} else if t.throttled = cmp.Or(t.throttled, time.Now()); past(t.throttled, p.MaxThrottled) {
		return false
	}
	if IsFinal(err) || p.Attempts == 1 || t.failed >= p.Attempts || past(t.start, p.Patience) {
		return false
	}
	if p.Log != nil {
		p.Log.Warnf("Waiting %.1f s to retry %s: %v", t.Delay.Seconds(), t.what, err)
	}
	return true
}

// GaveUp adds the number of attempts to the last one's error, if there were several.
func (t *Tries) GaveUp(err error) error {
	if err == nil || t.made < 2 {
		return err
	}
	return fmt.Errorf("%w (gave up after %d attempts)", err, t.made)
}

func (p Policy) once(ctx context.Context, attempt func(context.Context) error) error {
	if p.Each == 0 {
		return attempt(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, p.Each, fmt.Errorf("no answer within %s", p.Each))
	defer cancel()
	return attempt(ctx)
}

// Sleep waits for d. If ctx ends first it returns the cause.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
