// Package throttle models, for simulations, a service that admits so many calls a second.
package throttle

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// The rates that S3 documents for one prefix.
const (
	S3ReadRate  = 5500
	S3WriteRate = 3500
)

// Service is a token bucket that holds one second's worth. A refused call uses up nothing.
type Service struct {
	sync.Mutex
	Rate, tokens float64
	filled       time.Time
	// Counted is when Calls and Throttles begin to count.
	Counted          time.Time
	Calls, Throttles int
}

// Admit takes one call.
func (s *Service) Admit(context.Context) error {
	s.Lock()
	defer s.Unlock()
	now := time.Now()
	s.tokens, s.filled = min(s.Rate, s.tokens+now.Sub(s.filled).Seconds()*s.Rate), now
	admitted := s.tokens >= 1
	if !now.Before(s.Counted) {
		if s.Calls++; !admitted {
			s.Throttles++
		}
	}
	if !admitted {
		return retry.Throttled(errors.New("rate exceeded"))
	}
	s.tokens--
	return nil
}
