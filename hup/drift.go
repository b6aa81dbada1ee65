package hup

import (
	"context"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// watchDrift looks at the managed files once in each safety_interval, at the same instant on every node, and
// after work that may have mended them. It returns the time until the next look.
func (l *loop) watchDrift(ctx context.Context, afterWork bool) time.Duration {
	period, now := l.Node.Settings.Fleet.SafetyInterval, time.Now()
	unsettled := l.state.Any(func(a state.Attempt) bool { return a.Running() || a.Phase != "" })
	if !l.standing.Watches() || l.working() || unsettled {
		return untilWoken
	}
	if now.UnixNano()/int64(period) != l.compared.UnixNano()/int64(period) || afterWork && l.state.DriftCount > 0 {
		l.compared = now
		l.during(ctx, pollTime, func(ctx context.Context) { l.Node.NoteDrift(ctx, l.state) })
	}
	return schedule.Schedule{Interval: period}.Next(now)
}
