package status

import (
	"cmp"
	"context"
	"os"
	"sync/atomic"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Reporter writes a loop's reports and metrics beside it, so that slow or broken storage holds up no update.
type Reporter struct {
	sender
	nudged chan string
	// pace is the time between two looks, or zero for safety_interval. paced says that it has changed.
	pace    atomic.Int64
	paced   chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}
}

// StartReporter publishes to where the node's settings say, from the first Nudge on. It returns nil if
// that is nowhere. The caller closes it.
func StartReporter(ctx context.Context, n *node.Node) *Reporter {
	r := &Reporter{sender: newSender(n), nudged: make(chan string, 1), paced: make(chan struct{}, 1), stopped: make(chan struct{})}
	r.log = n.Logs.Hup
	if r.reports {
		if err := r.open(); err != nil {
			n.Logs.Hup.Errorf("This node writes no reports: %v", err)
			r.reports = false
		}
	}
	if !r.reports && !r.metrics {
		return nil
	}
	_ = os.Remove(n.Files.Leaving)
	ctx, r.stop = context.WithCancel(ctx)
	go r.deliver(ctx)
	return r
}

// Nudge never blocks. The node is judged again if its records have changed, or standing has: that is
// what only the loop knows. A standing of "" means that another loop speaks for the node.
func (r *Reporter) Nudge(standing string) {
	select {
	case <-r.nudged:
	default:
	}
	r.nudged <- standing
}

// Pace has the node judged this often, even while it is being updated. Zero ends that. It never blocks.
func (r *Reporter) Pace(interval time.Duration) {
	if r.pace.Swap(int64(interval)) == int64(interval) {
		return
	}
	select {
	case r.paced <- struct{}{}:
	default:
	}
}

func (r *Reporter) period() time.Duration {
	safety := r.node.Settings.Fleet.SafetyInterval
	return min(cmp.Or(time.Duration(r.pace.Load()), safety), safety)
}

func (r *Reporter) deliver(ctx context.Context) {
	defer close(r.stopped)
	n := r.node
	var standing, judged, failure string
	var judgedAt time.Time
	var last Status
	for {
		period := r.period()
		// The loop's own tick usually comes first. This is for a loop that sleeps longer, or is stuck.
		refresh := period - time.Duration(time.Now().UnixNano())%period + min(period/4, time.Second)
		select {
		case standing = <-r.nudged:
		case <-time.After(refresh):
		case <-r.paced:
			continue
		case <-ctx.Done():
			return
		}
		inputs := standing + n.Files.Stamp() + n.CloudInitStamp() + statefile.Stamp(n.Settings.File)
		if standing == "" || inputs == judged && samePeriod(judgedAt, time.Now(), period) && (!r.reports || last.hasJob() == last.busy) {
			continue
		}
		judgedAt = time.Now()
		status, err := r.send(ctx, nil)
		last = status
		if judged = inputs; err != nil || status.volatile {
			judged = ""
		}
		switch {
		case err == nil && failure != "":
			n.Logs.Hup.Info("This node's report can be written again")
			failure = ""
		case err != nil && ctx.Err() == nil && fault.Steady(failure, err.Error()) != failure:
			n.Logs.Hup.Warnf("Could not write this node's report, and will keep trying: %v", err)
			failure = err.Error()
		}
	}
}

// Close leaves the report where it is.
func (r *Reporter) Close() {
	r.stop()
	<-r.stopped
}

// ReportShutdown is for a closed Reporter on a machine that is going down.
func (r *Reporter) ReportShutdown(ctx context.Context) error {
	r.leaving = true
	if statefile.MakeDir(r.node.Files.RunDir, 0o755) == nil {
		_ = os.WriteFile(r.node.Files.Leaving, nil, 0o644)
	}
	_, err := r.send(ctx, nil)
	return err
}
