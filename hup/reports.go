package hup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

// shutdownTime is what withdrawing the report may add to a shutdown. supervisord allows ten seconds.
const shutdownTime = 5 * time.Second

func (l *loop) startReports(ctx context.Context) { l.reporter = status.StartReporter(ctx, l.Node) }

func (l *loop) stopReports() {
	if l.reporter != nil {
		l.reporter.Close()
	}
	l.reporter = nil
}

// report hands the reporter what only the loop knows. All else it learns from the state. A worker reports for itself.
func (l *loop) report() {
	if l.reporter == nil {
		return
	}
	entry, standing := l.announcer.change(func(*state.Loop) {}), ""
	seen := cmp.Or(entry.Seen, &state.Seen{})
	if seen.Watch != (metadata.Watch{}) {
		l.reporter.Pace(entry.Interval)
	} else {
		l.reporter.Pace(0)
	}
	if l.site.running() || l.cluster.running() {
		return
	}
	anotherWatches := slices.ContainsFunc(l.state.Loops, func(other state.Loop) bool {
		return other.Process != entry.Process && other.Watches() && other.Process.Alive()
	})
	if entry.Watches() || !anotherWatches {
		standing = fmt.Sprint(entry.Activity, entry.Error, entry.Interval, seen.Version, seen.Watch)
	}
	l.reporter.Nudge(standing)
}

// reportShutdown settles the report if the machine is going down. After a mere restart it still holds.
func (l *loop) reportShutdown() {
	reporter := l.reporter
	l.stopReports()
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTime)
	defer cancel()
	if reporter == nil || !l.Node.ShuttingDown(ctx) {
		return
	}
	if err := reporter.ReportShutdown(ctx); err != nil {
		l.log.Warnf("Could not withdraw this node's report: %v", err)
	}
}
