// Package schedule decides when a node looks for change. It does no I/O and reads no clock.
package schedule

import (
	"crypto/sha256"
	"encoding/binary"
	"time"
)

// Schedule is a tick every Interval of the wall clock. Tightly coupled jobs wait for their slowest
// rank, so by default every node ticks at the same instant.
type Schedule struct {
	Interval time.Duration
	// Spread moves this node's ticks by a stable offset, for an API that throttles.
	Spread bool
	// Node is what the offset is derived from.
	Node string
}

// Next is the time from now to the next tick. Being a duration, it is immune to a clock that jumps later.
func (s Schedule) Next(now time.Time) time.Duration {
	wait := s.Interval - (time.Duration(now.UnixNano())-s.offset())%s.Interval
	// A timer that fires just before its tick must not cause a second one.
	if wait < min(s.Interval/10, time.Second) {
		wait += s.Interval
	}
	return wait
}

func (s Schedule) offset() time.Duration {
	if !s.Spread {
		return 0
	}
	hash := sha256.Sum256([]byte(s.Node))
	return time.Duration(binary.BigEndian.Uint64(hash[:]) % uint64(s.Interval))
}
