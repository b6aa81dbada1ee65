package status

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/version"
)

// ReportSuffix ends the name of every report.
const ReportSuffix = ".json"

// Report is a node's own word on how it stands. It never chooses what is run.
type Report struct {
	ID   string `json:"id"`
	Host string `json:"host,omitempty"`
	// Stack and Resources are what the node asks CloudFormation about. Document is what it reads instead.
	Stack     string `json:"stack,omitempty"`
	Resources string `json:"resources,omitempty"`
	Document  string `json:"document,omitempty"`
	// Applied is the last version that the node has applied in full.
	Applied string `json:"applied"`
	// Seen is the version that the node found at SeenAt, the last time it looked before it wrote this.
	Seen   string    `json:"seen,omitempty"`
	SeenAt time.Time `json:"seen_at,omitzero"`
	Error  string    `json:"error,omitempty"`
	// Output changes with each failure of work, whose Output is written beside the report.
	Output string `json:"output,omitempty"`
	// Detail, Waiting, Partial and Held are the Status's. A node with either of the last two is not current.
	Detail  string `json:"detail,omitempty"`
	Waiting string `json:"waiting,omitempty"`
	Partial string `json:"partial,omitempty"`
	Held    bool   `json:"held,omitempty"`
	// Stopped says that the loop ended during the update, and none has taken its place.
	Stopped bool `json:"stopped,omitempty"`
	// Agent is the writer's release.
	Agent string `json:"agent,omitempty"`
	// At is when this was written. The node's loop writes it again every Refresh seconds.
	At      time.Time `json:"at,omitzero"`
	Refresh float64   `json:"refresh_seconds,omitempty"`
	// Drift names managed paths that something else has changed, or the first of them.
	Drift []string `json:"drift,omitempty"`
	Evidence
}

// report is the status as the fleet gets it.
func (v Status) report(ctx context.Context, n *node.Node) Report {
	report := Report{
		Document: n.Settings.Metadata, Applied: v.Applied, Seen: v.Seen.Version, SeenAt: v.Seen.At, Error: v.Failure, Output: v.outputVersion(),
		Detail: v.Detail, Waiting: v.Waiting, Partial: v.Partial, Held: v.Held, Stopped: n.WorksForLoop && v.unfollowed,
		Agent: version.String(), At: time.Now(), Refresh: n.Settings.Fleet.SafetyInterval.Seconds(),
	}
	if v.State != state.OK && v.Failure == "" {
		report.Partial = cmp.Or(v.Partial, v.Error, "it has not been set up")
	}
	report.Host, _ = os.Hostname()
	report.ID = node.FleetName(identify(ctx, n, []statefile.NodeID{v.writer, v.Seen.Node}))
	report.Evidence, report.Drift = v.evidence(), v.Drift
	if report.Watched {
		report.Refresh = min(report.Refresh, report.Interval)
	}
	if report.Document == "" {
		report.Stack, report.Resources = v.Seen.Stack, strings.Join(v.Seen.Resources, ",")
	}
	return report.bounded()
}

// identify asks instance metadata only if the node has relied on it anyway.
func identify(ctx context.Context, n *node.Node, known []statefile.NodeID) statefile.NodeID {
	onEC2 := n.Settings.Metadata == "" && slices.ContainsFunc(known, func(id statefile.NodeID) bool { return id.Kind == statefile.InstanceID })
	if id := n.ID(ctx, onEC2); id.Value != "" || !onEC2 {
		return id
	}
	return n.ID(ctx, false)
}

// DecodeReport takes the id from the name, so that one file is one node, whatever it claims.
func DecodeReport(entry sharedstore.Entry) (Report, error) {
	if entry.Err != nil {
		return Report{}, entry.Err
	}
	report, err := reportRecord("it").Decode(entry.Text)
	if reportName(report.ID) != entry.Name {
		report.ID = strings.TrimSuffix(entry.Name, ReportSuffix)
		if id, err := url.PathUnescape(report.ID); err == nil && reportName(id) == entry.Name {
			report.ID = id
		}
	}
	return report.bounded(), err
}

func reportRecord(name string) statefile.Record[Report] {
	return statefile.Record[Report]{Path: name, Version: 1}
}

// same leaves out the times, which alone are no reason to write.
func (r Report) same(other Report) bool {
	r.SeenAt, r.At, r.Steady = other.SeenAt, other.At, other.Steady
	ours, _ := json.Marshal(r)
	theirs, _ := json.Marshal(other)
	return bytes.Equal(ours, theirs)
}

const longestError = 1000

// bounded fits the report into sharedstore.MaxEntry, even if JSON needs six bytes for each of its own.
func (r Report) bounded() Report {
	const longestName, longestWord = node.LongestName, 40
	r.Error = fault.Shorten(r.Error, longestError)
	for _, field := range []*string{&r.ID, &r.Host, &r.Stack, &r.Resources, &r.Document, &r.Waiting, &r.Partial} {
		*field = fault.Shorten(*field, longestName)
	}
	for _, field := range []*string{&r.Applied, &r.Seen, &r.Detail, &r.Agent, &r.Output, &r.FailedOn, &r.Tried} {
		*field = fault.Shorten(*field, longestWord)
	}
	r.Drift = fitting(r.Drift)
	if r.Kind != nil {
		r.Kind = new(r.Kind.bounded())
	}
	return r
}

// fitting is as much of a list's start as a report has room for.
func fitting(list []string) []string {
	room := 1000
	for i, text := range list {
		if room -= len(text) + 1; room < 0 {
			return list[:i]
		}
	}
	return list
}

// reportName is one name in the folder, whatever the id holds.
func reportName(id string) string { return fileName(id) + ReportSuffix }

func fileName(id string) string {
	const longest = 200
	name := url.PathEscape(id)
	if len(name) > longest {
		name = metadata.Digest(id)
	}
	return name
}
