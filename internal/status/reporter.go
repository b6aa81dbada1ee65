package status

import (
	"context"
	"os"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Reporter writes a loop's reports and metrics beside it, so that slow or broken storage holds up no update.
type Reporter struct {
	sender
	nudged  chan string
	stop    context.CancelFunc
	stopped chan struct{}
}

// StartReporter publishes to where the node's settings say, from the first Nudge on. It returns nil if
// that is nowhere. The caller closes it.
func StartReporter(ctx context.Context, n *node.Node) *Reporter {
	r := &Reporter{sender: newSender(n), nudged: make(chan string, 1), stopped: make(chan struct{})}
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

func (r *Reporter) deliver(ctx context.Context) {
	defer close(r.stopped)
	n, period := r.node, r.node.Settings.Fleet.SafetyInterval
	var standing, judged, failure string
	var judgedAt time.Time
	for {
		// The loop's own tick usually comes first. This is for a loop that sleeps longer, or is stuck.
		refresh := period - time.Duration(time.Now().UnixNano())%period + min(period/4, time.Second)
		select {
		case standing = <-r.nudged:
		case <-time.After(refresh):
		case <-ctx.Done():
			return
		}
		inputs := standing + n.Files.Stamp() + n.CloudInitStamp() + statefile.Stamp(n.Settings.File)
		if standing == "" || inputs == judged && samePeriod(judgedAt, time.Now(), period) {
			continue
		}
		judgedAt = time.Now()
		status, err := r.send(ctx, nil)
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
