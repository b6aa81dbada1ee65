//go:build bench

package hup

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hpc-agent/hpc-agent/hup/internal/doorbell"
	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/throttle"
)

// The simulation runs the product's schedules and retry policies on a virtual clock. The services are
// models: each admits so many calls a second, and answers at once. Hooks take no time but their calls.
const (
	interval = time.Minute
	// The nodes start over launchTime, and the stack changes just after a tick, the worst moment.
	launchTime = 10 * time.Minute
	updateAt   = 12*time.Minute + time.Second
	horizon    = 30 * time.Minute
	// allowed is how long ParallelCluster waits for the last node before it rolls the update back.
	allowed = 15 * time.Minute

	cloudFormationRate = 10
)

type simulation struct {
	ctx                    context.Context
	updated                time.Time
	stack, reads, writes   throttle.Service
	mu                     sync.Mutex
	published, lastApplied time.Time
	left                   int
	end                    func()
}

// describe returns the stack's version, or "" if the policy gave up.
func (s *simulation) describe(policy retry.Policy) string {
	if policy.Do(s.ctx, "", s.stack.Admit) != nil {
		return ""
	}
	return s.version(s.updated)
}

func (s *simulation) version(since time.Time) string {
	if since.IsZero() || time.Now().Before(since) {
		return "old"
	}
	return "new"
}

func (s *simulation) applied() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.left--; s.left == 0 {
		s.lastApplied = time.Now()
		s.end()
	}
}

func (s *simulation) sleep(d time.Duration) bool { return retry.Sleep(s.ctx, d) == nil }

// poll is one round of a node that asks CloudFormation. Its hook's cfn-init asks once more.
func (s *simulation) poll(current *bool) (version string) {
	version = s.describe(pollPolicy(nil))
	for version == "new" && !*current && s.ctx.Err() == nil {
		if *current = s.describe(cfnapi.Policy(nil)) != ""; *current {
			s.applied()
		} else {
			s.sleep(state.NewBackoff(interval, 0).First)
		}
	}
	return version
}

func (s *simulation) direct(id string) {
	var current bool
	ticks := schedule.Schedule{Interval: interval, Spread: true, Node: id}
	for s.poll(&current); s.sleep(ticks.Next(time.Now())); {
		s.poll(&current)
	}
}

func (s *simulation) doorbell(id string) {
	var current bool
	bell := doorbell.Timing{Interval: interval, Safety: config.Defaults().Fleet.SafetyInterval, Node: id}
	for s.sleep(bell.Next(time.Now())) {
		if bell.Listening(time.Now()) {
			bell.Heard(time.Now(), s.version(s.updated), true)
		}
		if bell.Due(time.Now()) {
			version := s.poll(&current)
			bell.Polled(time.Now(), doorbell.Outcome{Version: version})
		}
	}
}

func (s *simulation) shared(string) {
	var current bool
	for ticks := (schedule.Schedule{Interval: interval}); s.sleep(ticks.Next(time.Now())); {
		if sharedstore.Policy().Do(s.ctx, "", s.reads.Admit) != nil || current {
			continue
		}
		s.mu.Lock()
		current = s.version(s.published) == "new"
		s.mu.Unlock()
		// The node counts once its report is stored. Each write follows a read of the old one.
		for current && s.ctx.Err() == nil {
			if sharedstore.Policy().Do(s.ctx, "", s.reads.Admit) == nil && sharedstore.Policy().Do(s.ctx, "", s.writes.Admit) == nil {
				s.applied()
				break
			}
		}
	}
}

// head polls as any node does, and its hook publishes.
func (s *simulation) head() {
	for ticks := (schedule.Schedule{Interval: interval, Spread: true, Node: "head"}); s.sleep(ticks.Next(time.Now())); {
		if s.describe(pollPolicy(nil)) == "new" && s.published.IsZero() && s.describe(cfnapi.Policy(nil)) != "" {
			s.mu.Lock()
			s.published = time.Now()
			s.mu.Unlock()
		}
	}
}

type mode struct {
	name string
	node func(s *simulation, id string)
}

func (m mode) simulate(t *testing.T, nodes int, limit time.Duration) (s *simulation) {
	synctest.Test(t, func(t *testing.T) {
		s = &simulation{updated: time.Now().Add(updateAt), left: nodes}
		s.ctx, s.end = context.WithDeadline(t.Context(), s.updated.Add(limit))
		defer s.end()
		for service, rate := range map[*throttle.Service]float64{&s.stack: cloudFormationRate, &s.reads: throttle.S3ReadRate, &s.writes: throttle.S3WriteRate} {
			service.Rate, service.Counted = rate, s.updated
		}
		var all sync.WaitGroup
		if m.name == "shared storage" {
			all.Go(s.head)
		}
		for i := range nodes {
			all.Go(func() {
				time.Sleep(launchTime / time.Duration(nodes) * time.Duration(i))
				m.node(s, fmt.Sprintf("i-%017x", i))
			})
		}
		all.Wait()
	})
	return s
}

// largest bisects for the largest fleet that converges in time in each of three runs, as delays are random.
func (m mode) largest(t *testing.T) string {
	const step, runs, most = 100, 3, 50_000
	converges := func(nodes int) bool {
		for range runs {
			if m.simulate(t, nodes, allowed).left > 0 {
				return false
			}
		}
		return true
	}
	good, bad := 0, 8*step
	for ; converges(bad); good, bad = bad, min(2*bad, most) {
		if bad == most {
			return fmt.Sprint("at least ", most)
		}
	}
	for bad-good > step {
		if middle := (good + bad) / 2 / step * step; converges(middle) {
			good = middle
		} else {
			bad = middle
		}
	}
	return fmt.Sprint(good)
}

func TestSimulation(t *testing.T) {
	const nodes = 10_000
	fmt.Printf("Simulation of one update of %d nodes. Calls are counted from the update until the last node has it, for at most %s.\n", nodes, horizon)
	fmt.Println("| Mode | CloudFormation calls | Throttled | S3 requests | Throttled | Last node current after | Largest fleet within 15 minutes |")
	for _, m := range []mode{{"direct", (*simulation).direct}, {"doorbell", (*simulation).doorbell}, {"shared storage", (*simulation).shared}} {
		s := m.simulate(t, nodes, horizon)
		took := s.lastApplied.Sub(s.updated).Round(time.Second).String()
		if s.left > 0 {
			took = fmt.Sprintf("%d are still behind after %s", s.left, horizon)
		}
		if m.name == "shared storage" {
			assert.Zero(t, s.left)
			assert.LessOrEqual(t, s.lastApplied.Sub(s.published), 2*interval)
			assert.Zero(t, s.stack.Throttles)
			took += fmt.Sprintf(" (%s after publishing)", s.lastApplied.Sub(s.published).Round(time.Second))
		}
		fmt.Printf("| %s | %d | %d | %d | %d | %s | %s |\n", m.name, s.stack.Calls, s.stack.Throttles,
			s.reads.Calls+s.writes.Calls, s.reads.Throttles+s.writes.Throttles, took, m.largest(t))
	}
}
