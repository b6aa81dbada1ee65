package hup

import (
	"context"
	"time"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/hup/internal/timer"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// followTrigger does one round of ParallelCluster's update timer, and returns the time until the next.
// No setting turns it off: a node that misses an update rolls the whole cluster back.
func (l *loop) followTrigger(ctx context.Context) time.Duration {
	t := &l.trigger
	if !l.role.trigger {
		return untilWoken
	}
	if !t.due(l.interval()) {
		return t.left()
	}
	if l.timer == nil {
		l.during(ctx, 30*time.Second, l.Node.LoadProfiles)
		l.timer = timer.Find(l.Node)
		if l.timer.Unknown != "" {
			l.log.Warnf("Running %s each minute, as ParallelCluster would: %s", l.timer.Script, l.timer.Unknown)
		}
	}
	switch reason := busy(l.state, t.feed); {
	case reason != "":
		t.heldUp("an earlier update to end", l.workLimit())
		t.rest(l.busyPause())
	case l.timer.Unknown != "" || l.oldLoop != nil:
		// It gets a worker too, since the script takes an update that is cut off for done.
		t.lastPoll.PolledAt = time.Time{}
		l.start(ctx, t, &PassWork{Script: true})
	default:
		l.pollTrigger(ctx)
	}
	return t.left()
}

func (l *loop) pollTrigger(ctx context.Context) {
	t, last := &l.trigger, l.state.Passes[state.TriggerFeed]
	stamp := feed.Stamp(l.Node, l.state, t.feed)
	var input feed.Input
	l.during(ctx, pollTime, func(ctx context.Context) {
		input = l.timer.Poll(ctx)
		switch last.Wait.For {
		case state.ForPause:
			t.forced = gate.Pausing(l.state, time.Now()) != last.Wait
		case state.ForFile:
			t.forced = l.timer.Ready(ctx, last) != last.Wait
		}
	})
	if ctx.Err() != nil {
		return
	}
	l.logPoll(t.pollError, input.ReadError)
	l.announcer.change(func(loop *state.Loop) { loop.LastPoll = time.Now() })
	if !l.polled(ctx, t, input, stamp) {
		t.rest(l.triggerPause())
	}
}

func (l *loop) triggerPause() time.Duration {
	t, tick := &l.trigger, schedule.Schedule{Interval: min(l.interval(), time.Minute)}
	if polled := t.lastPoll.PolledAt; !polled.IsZero() && time.Since(polled) > tick.Interval {
		return 0 // a tick has gone by during the update, and may have had a rollback
	}
	if l.state.Passes[t.feed].Wait.For == state.ForFile {
		tick.Interval = min(tick.Interval, 5*time.Second)
	}
	return min(tick.Next(time.Now()), l.retryIn(t))
}
