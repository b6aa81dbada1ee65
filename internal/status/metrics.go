package status

import (
	"context"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/metrics"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/version"
)

// takenAt is the first of the metrics that move though nothing has changed.
const takenAt = "status_timestamp_seconds"

// Metrics is the status for Prometheus. No label holds a name or an error, so the number of series is
// the same however many hooks a node has.
func (v Status) Metrics(now time.Time) string {
	var t metrics.Text
	t.Info("build_info", "The release of hpc-agent.", "version", version.String())
	t.Each("state", "1 for the state that the node is in.", "state",
		[]string{state.NotRun, state.Running, state.OK, state.Degraded, state.Failed},
		func(name string) float64 { return metrics.One(v.State == name) })
	t.Each("detail", "1 for what the node is doing, or why it does nothing.", "detail",
		[]string{Applying, Deferred, Paused, NoHook},
		func(detail string) float64 { return metrics.One(v.Detail == detail) })
	if v.Applied != "" {
		t.Info("applied_info", "The last version of the metadata that was applied in full.", "version", v.Applied)
	}
	t.Flag("update_waiting", "1 while an update is due, and held back.", v.Held)
	t.Gauge("drifted_paths", "How many managed paths something else has changed since the last update.", float64(v.DriftCount))
	hooks := map[string]float64{}
	for _, hook := range v.Hooks {
		hooks[hook.State]++
	}
	t.Each("hooks", "The number of hooks in each state.", "state",
		[]string{state.Current, state.Waiting, state.Running, state.Failing, state.Parked},
		func(name string) float64 { return hooks[name] })
	if run := v.Run; !run.Ended.IsZero() {
		t.Gauge("last_run_duration_seconds", "How long the last bootstrap or cfn-init took.", run.Ended.Sub(run.Started).Round(time.Millisecond).Seconds())
		t.Moment("last_run_timestamp_seconds", "When the last bootstrap or cfn-init ended.", run.Ended)
	}
	t.Flag("loop_error", "1 if the loop has died, is frozen or has stopped polling.", v.LoopError != "")
	if v.settings.Loop != config.Off {
		t.Gauge("refresh_interval_seconds", "How often a loop rewrites the metrics file.", v.settings.Fleet.SafetyInterval.Seconds())
	}
	t.Moment(takenAt, "When these metrics were taken.", now)
	t.Moment("last_poll_timestamp_seconds", "When the metadata was last polled, as of then.", v.LastPoll)
	return t.String()
}

// keepMetrics writes the metrics file unless it has this status already, from this very safety_interval.
func keepMetrics(ctx context.Context, n *node.Node, status Status) {
	now, period := time.Now(), n.Settings.Fleet.SafetyInterval
	text := status.Metrics(now)
	n.Metrics.Keep(ctx, n.Settings.MetricsFile, text, func(held string) bool {
		wanted, at := splitMetrics(text)
		found, written := splitMetrics(held)
		return found == wanted && samePeriod(written, at, period)
	})
}

// splitMetrics returns the part of a text that only a change can move, and when the text was made.
func splitMetrics(text string) (steady string, at time.Time) {
	steady, rest, _ := strings.Cut(text, "\n"+metrics.Prefix+takenAt+" ")
	number, _, _ := strings.Cut(rest, "\n")
	seconds, _ := strconv.ParseFloat(number, 64)
	return steady, time.UnixMilli(int64(math.Round(seconds * 1000)))
}
