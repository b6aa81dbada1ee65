package fleet_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

const (
	modelLocation = "s3://fleet/metadata.json"
	modelInterval = time.Minute
)

// modelDocument has a config set for each kind, whose command is that kind's release.
func modelDocument(t testing.TB, releases []int) *metadata.Document {
	var sets, configs []string
	for kind, release := range releases {
		sets = append(sets, fmt.Sprintf(`"k%d": ["c%[1]d"]`, kind))
		configs = append(configs, fmt.Sprintf(`"c%d": {"commands": {"a": {"command": "echo %d"}}}`, kind, release))
	}
	text := `{"AWS::CloudFormation::Init": {"configSets": {` + strings.Join(sets, ",") + "}," + strings.Join(configs, ",") + "}}"
	document, err := metadata.ParseDocument("", []byte(text))
	require.NoError(t, err)
	return document
}

// modelNode stands for an agent: it polls, waits for jobs, applies and reports as one does. Which side of a rollout it is on,
// and what is asked of it, it learns from the real code.
type modelNode struct {
	id   string
	sets []string
	// changes says that the candidate has something for it to run. Its clock is ahead by skew.
	changes bool
	skew    time.Duration

	reading         metadata.Reading
	polledAt        time.Time
	applied         string
	busy, held      bool
	applying        string
	fault, failedOn string
	waited, skipped bool
	tried           string

	standing         string
	steady, reported time.Time
	sent             string
}

// poll takes nil for a read that failed. It reports whether an update has begun.
func (n *modelNode) poll(now time.Time, document *metadata.Document) (begun bool) {
	before := n.reading
	n.reading, n.polledAt = metadata.Reading{Watch: before.Watch}, now
	if document == nil {
		return false
	}
	n.reading, _ = document.For(func() string { return n.id }).Read(context.Background())
	version := n.reading.Version
	due := n.failedOn != version && (n.applied != version || n.failedOn != "")
	n.held = due && n.changes && n.busy
	n.waited = n.held || n.waited && version == before.Version
	if !due || n.held {
		return false
	}
	if n.reading.Candidate {
		n.tried = version
	}
	if n.skipped = !n.changes; n.skipped {
		n.applied = version
	} else {
		n.applying = version
	}
	return n.changes
}

func (n *modelNode) finish(fails bool) {
	if n.fault, n.failedOn = "", ""; fails {
		n.fault, n.failedOn = "exit status 1", n.applying
	} else {
		n.applied = n.applying
	}
	n.applying = ""
}

func (n *modelNode) report() status.Report {
	watch := n.reading.Watch
	r := status.Report{
		ID: n.id, Document: modelLocation, Applied: n.applied, Seen: n.reading.Version, Error: n.fault, Held: n.held, Agent: "model",
		Refresh: config.Defaults().Fleet.SafetyInterval.Seconds(),
		Evidence: status.Evidence{
			Kind: &status.Kind{ConfigSets: n.sets}, Interval: modelInterval.Seconds(), Busy: n.busy, Watched: watch.Called || watch.Trial && !n.held,
			Waited: n.waited, Tried: n.tried, Skipped: n.skipped, FailedOn: n.failedOn,
		},
	}
	if r.Watched {
		r.Refresh, r.Trial = r.Interval, n.reading.Candidate
	}
	if r.Seen == "" {
		r.Error = "cannot reach S3"
	}
	if n.applying != "" {
		r.Detail, r.Partial = status.Applying, "the update is running"
	} else if n.held {
		r.Detail, r.Waiting = status.Deferred, "waiting for job 7"
	}
	return r
}

// send stores the report if it is news, or its period is over. Put returns false in an outage.
func (n *modelNode) send(now time.Time, r status.Report, put func(name string, text []byte) bool) {
	if standing := fmt.Sprint(r.Applied, r.Seen, r.Error, r.Partial, r.Watched); standing != n.standing {
		n.standing, n.steady = standing, now
	}
	period := time.Duration(r.Refresh) * time.Second
	news := fmt.Sprint(n.standing, r.Detail, r.Busy, r.Waited)
	if news == n.sent && now.Truncate(period).Equal(n.reported.Truncate(period)) {
		return
	}
	r.Steady, r.At, r.SeenAt = now.Sub(n.steady).Seconds(), now.Add(n.skew), n.polledAt.Add(n.skew)
	text, _ := json.Marshal(map[string]any{"version": 1, "data": r})
	if put(n.id+status.ReportSuffix, text) {
		n.sent, n.reported = news, now
	} else {
		n.standing, n.sent = "", ""
	}
}
