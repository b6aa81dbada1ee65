package doorbell_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/hup/internal/doorbell"
	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
)

const never = 1000 * time.Hour

// world is what a node finds, by the time since it started.
type world struct {
	rings, changes time.Duration
	// The resource is in progress for this long after it changes.
	updating time.Duration
	missing  bool
	failing  bool
}

// live returns the times of a node's polls, and of its reads of the file, over an hour.
func (w world) live(node string) (polls, reads []time.Duration) {
	start := time.Unix(1_800_000_000, 0)
	bell := doorbell.Timing{Interval: time.Minute, Safety: 10 * time.Minute, Node: node}
	for at := time.Duration(0); at < time.Hour; at += bell.Next(start.Add(at)) {
		now := start.Add(at)
		if bell.Listening(now) {
			reads = append(reads, at)
			bell.Heard(now, fmt.Sprint(at >= w.rings), !w.missing)
		}
		if !bell.Due(now) {
			continue
		}
		polls = append(polls, at)
		outcome := doorbell.Outcome{Unsettled: at >= w.changes && at < w.changes+w.updating}
		if !w.failing {
			outcome.Version = fmt.Sprint(at >= w.changes, outcome.Unsettled)
		}
		bell.Polled(now, outcome)
	}
	return polls, reads
}

func between(times []time.Duration, from, to time.Duration) (inside []time.Duration) {
	for _, at := range times {
		if at >= from && at <= to {
			inside = append(inside, at)
		}
	}
	return inside
}

func forNodes(check func(node string)) {
	for i := range 200 {
		check(fmt.Sprint("i-", i))
	}
}

func TestASilentDoorbellCostsOnePollEachSafetyInterval(t *testing.T) {
	forNodes(func(node string) {
		polls, reads := world{rings: never, changes: never}.live(node)
		require.Zero(t, polls[0])
		for i := 2; i < len(polls); i++ {
			require.Equal(t, 10*time.Minute, polls[i]-polls[i-1])
		}
		require.InDelta(t, 7, len(polls), 1)
		require.Len(t, reads, 60)
		for i, at := range reads {
			require.Equal(t, time.Duration(i)*time.Minute, at, "every node reads at the same instant")
		}
	})
}

func TestARingAfterTheChangeTakesOnePollSpreadOverAnInterval(t *testing.T) {
	perSixth := map[time.Duration]int{}
	forNodes(func(node string) {
		polls, _ := world{changes: 20 * time.Minute, rings: 20 * time.Minute}.live(node)
		answers := between(polls, 20*time.Minute, 22*time.Minute)
		require.NotEmpty(t, answers)
		require.LessOrEqual(t, answers[0], 21*time.Minute+time.Second)
		require.LessOrEqual(t, len(between(polls, 20*time.Minute, 30*time.Minute)), 2, "it and a safety poll")
		perSixth[answers[0].Truncate(10*time.Second)%time.Minute]++
	})
	require.Len(t, perSixth, 6)
	for _, count := range perSixth {
		assert.InDelta(t, 200/6, count, 17)
	}
}

func TestARingBeforeTheChangeIsFollowedUpWithDoublingDelays(t *testing.T) {
	forNodes(func(node string) {
		polls, _ := world{rings: 20 * time.Minute, changes: 22*time.Minute + 30*time.Second}.live(node)
		require.NotEmpty(t, between(polls, 22*time.Minute+30*time.Second, 24*time.Minute+time.Second), "%v", polls)

		polls, _ = world{rings: 20 * time.Minute, changes: never}.live(node)
		chase := between(polls, 20*time.Minute, 31*time.Minute+time.Second)
		first := chase[0]
		if first < 20*time.Minute+time.Second && chase[1] < 21*time.Minute+time.Second {
			first = chase[1] // an offset this small waits for the next interval
		}
		require.Subset(t, chase, []time.Duration{first + time.Minute, first + 3*time.Minute, first + 7*time.Minute, first + 10*time.Minute})
		require.LessOrEqual(t, len(chase), 6)
		require.LessOrEqual(t, len(between(polls, 32*time.Minute, 52*time.Minute-1)), 2, "it gives up")
	})
}

func TestAResourceInProgressIsFollowedUpUntilItSettles(t *testing.T) {
	forNodes(func(node string) {
		polls, _ := world{rings: 20 * time.Minute, changes: 20 * time.Minute, updating: 90 * time.Second}.live(node)
		require.NotEmpty(t, between(polls, 21*time.Minute+30*time.Second, 23*time.Minute+time.Second), "%v", polls)
	})
}

func TestWithoutTheFileOrAnAnswerEachIntervalHasAPoll(t *testing.T) {
	for _, w := range []world{{rings: never, changes: never, missing: true}, {rings: never, changes: never, failing: true}} {
		forNodes(func(node string) {
			polls, _ := w.live(node)
			require.InDelta(t, 61, len(polls), 1)
		})
	}
}

func TestNodesStartedAtDifferentTimesTickTogether(t *testing.T) {
	for i := range 20 {
		now := time.Unix(1_800_000_000, 0).Add(time.Duration(i) * 2713 * time.Millisecond)
		assert.Equal(t, time.Unix(1_800_000_060, 0), now.Add(schedule.Schedule{Interval: time.Minute}.Next(now)))
	}
}
