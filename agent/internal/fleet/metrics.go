package fleet

import (
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/metrics"
)

// Metrics is the Status for Prometheus. No label comes from a report, so the number of series is the same
// for any number of nodes, and a forged report cannot add to it.
func (s Status) Metrics(now time.Time) string {
	states := map[string]int{Current: s.Current, Behind: s.Behind, Failed: s.Failed}
	details := map[string]int{}
	for _, node := range s.Nodes {
		details[node.Detail]++
	}
	var t metrics.Text
	t.Each("fleet_nodes", "The number of live nodes in each state.", "state", []string{Current, Behind, Failed},
		func(state string) float64 { return float64(states[state]) })
	t.Each("fleet_node_details", "The number of nodes with each detail.", "detail",
		slices.DeleteFunc(Words(), func(word string) bool { _, isState := states[word]; return isState }),
		func(detail string) float64 { return float64(details[detail]) })
	t.Gauge("fleet_unreadable_reports", "The number of files among the reports that are no reports.", float64(s.unreadable()))
	if s.Published != "" {
		t.Info("fleet_published_info", "The version of the shared document.", "version", s.Published)
	}
	t.Flag("fleet_published_error", "1 if the shared document cannot be read.", s.PublishedError != "")
	if r := s.Rollout; r != nil {
		t.Info("fleet_rollout_info", "The two versions of the rollout that is under way.", "candidate", r.Candidate, "stable", r.Stable)
		t.Gauge("fleet_rollout_wave", "The wave that the rollout has reached, counted from 1.", float64(r.Wave))
		t.Gauge("fleet_rollout_waves", "The number of waves in the rollout.", float64(r.Waves))
		t.Moment("fleet_rollout_wave_timestamp_seconds", "When this wave began.", r.Since)
	}
	t.Moment("fleet_status_timestamp_seconds", "When these metrics were taken.", now)
	return t.String()
}
