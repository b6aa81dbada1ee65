// Package fleet updates many nodes through the storage that they share, and shows how they stand.
package fleet

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/status"
)

// The states of a node.
const (
	Current = "current"
	Behind  = "behind"
	Failed  = "failed"
)

// The details that are worked out from a report. Those that it names itself are in package status.
const (
	// Silent is a node whose report has not been refreshed.
	Silent = "silent"
	// WaitingForWave is a node that has the stable version while a rollout has yet to reach it.
	WaitingForWave = "waiting-for-wave"
	// Rebooting is a node that reboots for an update, and is not yet overdue.
	Rebooting = "rebooting"
	// Drifted is a node on which something else has changed managed files.
	Drifted = "drifted"
)

// Status is how a fleet stands. Every text in it is fit to print.
type Status struct {
	// Published is the version of the shared document, or "" if there is none. In a rollout it is the candidate.
	Published string `json:"published"`
	// PublishedError is why that document cannot be read. No node that follows it is current then.
	PublishedError string `json:"published_error,omitempty"`
	// Rollout is nil unless one is under way.
	Rollout *Rollout `json:"rollout,omitempty"`

	// Current, Behind and Failed count the live nodes. Silent and Gone count the others.
	Current int          `json:"current"`
	Behind  int          `json:"behind"`
	Failed  int          `json:"failed"`
	Silent  int          `json:"silent"`
	Gone    int          `json:"gone"`
	Nodes   []NodeStatus `json:"nodes"`
	// Errors groups the live failed nodes, the largest group first.
	Errors []ErrorGroup `json:"errors"`
	// Unreadable groups the files that are no reports.
	Unreadable []ErrorGroup `json:"unreadable"`
	Pruned     int          `json:"pruned"`
	// Agents counts the live nodes by their release.
	Agents map[string]int `json:"agents"`
	// Denied is set if this account may not read some of those files.
	Denied error `json:"-"`
	// Unchecked is a document that nodes say they follow, if the survey was given none.
	Unchecked string `json:"-"`

	// now is the time by the clock of the reports' storage.
	now time.Time
}

// NodeStatus is one node's report, judged.
type NodeStatus struct {
	ID    string `json:"id"`
	Host  string `json:"host"`
	State string `json:"state"`
	// Detail is what the node is doing, or why it is not counted. Reason says why it is behind.
	Detail  string `json:"detail,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Applied string `json:"applied"`
	// Document is what the node follows, unless it asks CloudFormation.
	Document string `json:"document,omitempty"`
	Error    string `json:"error,omitempty"`
	// Agent is the node's release, and Drift names paths that something else has changed.
	Agent string   `json:"agent"`
	Drift []string `json:"drift"`
	// Reported is when the report was written, by the storage's clock.
	Reported time.Time `json:"reported"`

	// follows says that the node reads the surveyed document, and began that it has started on the version
	// that it is to have.
	follows, began bool
	// awaited is false for a node that follows something else than the fleet does, such as its head.
	awaited bool
	kind    string
	report  *status.Report
}

// Name is the host's, unless a person chose the node's id.
func (n NodeStatus) Name() string {
	const machineID = 32
	generated := strings.HasPrefix(n.ID, "i-") || len(n.ID) >= machineID && strings.Trim(n.ID[:machineID], "0123456789abcdef") == ""
	if generated && n.Host != "" {
		return n.Host
	}
	return n.ID
}

// Names has the Name of each node whose id is not that.
type Names map[string]string

// Names are those of the fleet's nodes.
func (s *Status) Names() Names {
	names := Names{}
	for _, node := range s.Nodes {
		if name := node.Name(); name != node.ID {
			names[node.ID] = name
		}
	}
	return names
}

// Of names these nodes, in order.
func (n Names) Of(ids []string) []string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = cmp.Or(n[id], id)
	}
	slices.Sort(names)
	return names
}

// Live is false for a node that is silent or gone.
func (n NodeStatus) Live() bool { return n.Detail != Silent && n.Detail != status.Gone }

// ErrorGroup is one error, and who has it.
type ErrorGroup struct {
	Error string   `json:"error"`
	Nodes []string `json:"nodes"`
}

// Failing is true for a live node that has failed.
func (n NodeStatus) Failing() bool { return n.State == Failed && n.Live() }

// Words are the states and details that a node can have.
func Words() []string {
	return append([]string{Current, Behind, Failed, WaitingForWave, Silent, Rebooting, Drifted}, status.Details()...)
}

// Keep leaves only the nodes that have one of these Words. A state picks only live nodes. The counts stay.
func (s *Status) Keep(words []string) {
	s.Nodes = slices.DeleteFunc(s.Nodes, func(n NodeStatus) bool {
		return !slices.Contains(words, n.Detail) && (!n.Live() || !slices.Contains(words, n.State))
	})
	s.Errors = s.Reasons(NodeStatus.Failing)
}

// Sound reports whether there are live nodes, all of them are current, and no other might be in any state.
func (s *Status) Sound() bool {
	return s.Current > 0 && s.Behind+s.Failed+s.Silent == 0 && len(s.Unreadable) == 0
}

func (s *Status) unreadable() (files int) {
	for _, group := range s.Unreadable {
		files += len(group.Nodes)
	}
	return files
}

// Now is when the reports were read, by their storage's clock.
func (s *Status) Now() time.Time { return s.now }

// Awaited counts the nodes that follow the survey's document, or all if none does, and those of them that are current.
// One that asks CloudFormation is current only if it has done so since a moment on the storage's clock. A node reports as
// soon as it finds a change, so one that has been quiet for a whole interval has found none.
func (s *Status) Awaited(since time.Time) (current, all int) {
	const lateness, toReport = 1.1, time.Second
	for _, n := range s.Nodes {
		if !n.awaited || n.Detail == status.Gone {
			continue
		}
		asks := n.Document == "" && n.report.Interval > 0
		polled := !asks || lookedAt(n.report, n.Reported).After(since) || s.now.Sub(since) > seconds(n.report.Interval*lateness)+toReport
		if all++; n.State == Current && polled {
			current++
		}
	}
	return current, all
}

// Doubt says why the nodes' states may not be known, or is "". With ofAll, it covers nodes that may have no state at all.
func (s *Status) Doubt(ofAll bool) string {
	switch {
	case s.PublishedError != "":
		return s.PublishedError
	case s.Denied != nil:
		return s.Denied.Error()
	case ofAll && len(s.Unreadable) > 0:
		return "not a report: " + some(s.Unreadable[0].Nodes)
	case ofAll && slices.ContainsFunc(s.Nodes, func(n NodeStatus) bool { return n.awaited && n.Detail == Silent }):
		return "some nodes are silent; if they are gone for good, `hpc-agent fleet status --prune 1h` forgets them"
	}
	return ""
}
