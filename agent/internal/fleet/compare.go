package fleet

import (
	"cmp"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

const (
	// missedReports is how many a node may miss, and be late with the last, before it is silent.
	missedReports = 3.25
	notBack       = "it has not come back from its reboot in time"
)

// judge compares each node's own verdict with the version that it should have. Published is nil if the survey
// names no document, or that cannot be read. Others has the documents besides the survey's.
func (s *Status) judge(reports []received, named bool, published *metadata.Document, others map[string]*metadata.Document) {
	if s.Published = newest(published); published != nil && published.Rollout != nil {
		s.Rollout = new(describe(published.Rollout))
	}
	freshest := freshestVersions(reports)
	// Beside nodes that follow the document, one that asks CloudFormation is its publisher, and not waited for.
	followed := named && slices.ContainsFunc(reports, func(r received) bool { return r.Document != "" })
	s.Agents = map[string]int{}
	s.Nodes = make([]NodeStatus, 0, len(reports))
	for _, report := range reports {
		var node NodeStatus
		switch other := others[report.Document]; {
		case other != nil:
			node = report.following(other)
		case named && report.Document != "":
			node = report.following(published) // a node may know the same file by another path
			node.follows = true
		default:
			node = report.against(freshest[report.subject()])
			s.Unchecked = cmp.Or(textfile.Printable(report.Document), s.Unchecked)
		}
		node.awaited = !followed || node.follows
		s.count(node)
		s.Nodes = append(s.Nodes, node)
	}
	slices.SortFunc(s.Nodes, func(a, b NodeStatus) int { return cmp.Or(cmp.Compare(a.ID, b.ID), b.Reported.Compare(a.Reported)) })
	s.Errors = s.Reasons(NodeStatus.Failing)
}

// newest is the version that every node of a document is to end on, or "" for nil.
func newest(document *metadata.Document) string {
	switch {
	case document == nil:
		return ""
	case document.Rollout != nil:
		return document.Rollout.Candidate.Version()
	}
	return document.Version()
}

// following is against for the node's side of a document, which may be nil.
func (r received) following(document *metadata.Document) NodeStatus {
	if document == nil || document.Rollout == nil || document.Rollout.Includes(textfile.Printable(r.ID)) {
		return r.against(newest(document))
	}
	node := r.against(document.Rollout.Stable.Version())
	if node.State == Current {
		node.State, node.Detail, node.Reason = Behind, cmp.Or(node.Detail, WaitingForWave), "it is waiting for its wave"
	}
	return node
}

func (s *Status) count(node NodeStatus) {
	if node.Live() {
		s.Agents[cmp.Or(node.Agent, "unknown")]++
	}
	switch {
	case node.Detail == Silent:
		s.Silent++
	case node.Detail == status.Gone:
		s.Gone++
	case node.State == Failed:
		s.Failed++
	case node.State == Behind:
		s.Behind++
	default:
		s.Current++
	}
}

// detail is one of the known words, whatever the report says.
func (r received) detail() string {
	refresh := cmp.Or(seconds(r.Refresh), config.Defaults().Fleet.SafetyInterval) // the first release named none
	limit := time.Duration(missedReports * float64(max(refresh, time.Second)))
	if r.Watched {
		limit = patience(refresh)
	}
	reboots := !r.RebootBy.IsZero() && !r.PoweredDown
	switch {
	case reboots && r.age <= r.RebootBy.Sub(r.At):
		return Rebooting
	case reboots:
		return "" // it has failed, whatever its last word was
	case r.Detail != status.Gone && r.age > limit:
		return Silent
	case slices.Contains(status.Details(), r.Detail):
		return r.Detail
	case len(r.Drift) > 0:
		return Drifted
	}
	return ""
}

func (r received) against(wanted string) NodeStatus {
	node := NodeStatus{
		ID: textfile.Printable(r.ID), Host: textfile.Printable(r.Host), Applied: textfile.Printable(r.Applied), Detail: r.detail(),
		Document: textfile.Printable(r.Document), Error: textfile.Printable(r.Error), Reported: r.at, State: Current,
		Agent: textfile.Printable(r.Agent), Drift: []string{}, report: r.Report,
		began: r.Applied == wanted || r.Detail == status.Applying || r.Seen == wanted && !r.Held,
	}
	for _, path := range r.Drift {
		node.Drift = append(node.Drift, textfile.Printable(path))
	}
	if r.Kind != nil {
		node.kind = textfile.Printable(r.Kind.Name())
	}
	if !r.RebootBy.IsZero() && !r.PoweredDown && node.Detail != Rebooting {
		node.Error = cmp.Or(node.Error, notBack)
	}
	if node.Error != "" {
		node.State = Failed
	} else if node.Reason = textfile.Printable(r.whyBehind(wanted, node.Detail)); node.Reason != "" {
		node.State = Behind
	}
	return node
}

// whyBehind is "" for a node that is current.
func (r received) whyBehind(wanted, detail string) string {
	switch {
	case detail == Silent:
		return "its report has not been refreshed"
	case detail == status.Gone:
		return cmp.Or(r.Partial, "it has shut down")
	case detail == Rebooting:
		return "it is rebooting for an update"
	case r.NeedsReboot:
		return "the update needs a reboot, which this node may not do by itself"
	case r.Held:
		return cmp.Or(r.Waiting, "an update is waiting")
	case r.Partial != "":
		return r.Partial
	case r.Applied != "" && r.Applied == wanted:
		return ""
	case detail == status.NoHook:
		return "nothing applies changes; set updates.configsets"
	case detail == status.Paused:
		return cmp.Or(r.Waiting, status.Paused)
	case r.Applied == "":
		return "it has applied nothing yet"
	case wanted == "":
		return "the version that it should have is not known"
	case r.Seen == wanted:
		return "it has seen the new version, and has yet to apply it"
	}
	return "it has not seen the new version yet"
}

// lookedAt is when the node last looked at its metadata, by the storage's clock.
func (r received) lookedAt() time.Time { return lookedAt(r.Report, r.at) }

// lookedAt takes from the node's own clock only how long before its writing a report's look was.
func lookedAt(r *status.Report, written time.Time) time.Time {
	if r.At.IsZero() || r.SeenAt.IsZero() {
		return time.Time{} // not known
	}
	return written.Add(-max(0, r.At.Sub(r.SeenAt)))
}

type subject struct{ stack, resources, document string }

func (r received) subject() subject { return subject{r.Stack, r.Resources, r.Document} }

// freshestVersions finds, for live nodes that follow the same thing, what the last to look has seen. Where
// nothing is published, its word is the best there is. Versions have no order, as a rollback shows.
func freshestVersions(reports []received) map[subject]string {
	freshest, lookedAt := map[subject]string{}, map[subject]time.Time{}
	for _, report := range reports {
		if detail := report.detail(); report.Seen == "" || detail == Silent || detail == status.Gone {
			continue
		}
		if best, found := lookedAt[report.subject()]; !found || report.lookedAt().After(best) {
			freshest[report.subject()], lookedAt[report.subject()] = report.Seen, report.lookedAt()
		}
	}
	return freshest
}
