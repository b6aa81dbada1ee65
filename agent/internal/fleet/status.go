// Package fleet updates many nodes through the storage that they share, and shows how they stand.
package fleet

import (
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/status"
)

// The states of a node.
const (
	Current = "current"
	Behind  = "behind"
	Failed  = "failed"
)

// The details that a node does not give of itself. The others are in package status.
const (
	// Silent is a node whose report has not been refreshed.
	Silent = "silent"
	// WaitingForWave is a node that has the stable version while a rollout has yet to reach it.
	WaitingForWave = "waiting-for-wave"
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
	// Newer says that one of those files is a later release's report, whose node may be in any state.
	Newer bool `json:"-"`
	// Unchecked is a document that nodes say they follow, if the survey was given none.
	Unchecked string `json:"-"`
	// Awaited counts the current nodes, less those that follow another document than the survey's.
	Awaited int `json:"-"`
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
	// Reported is when the report was written, by the storage's clock.
	Reported time.Time `json:"reported"`

	// follows says that the node reads the surveyed document, and began that it has started on the version
	// that it is to have.
	follows, began bool
	// seen is the version that the node last found.
	seen string
	// stopped says that its loop ended during its last update.
	stopped bool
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
	return append([]string{Current, Behind, Failed, WaitingForWave, Silent}, status.Details()...)
}

// Keep leaves only the nodes that have one of these Words. A state picks only live nodes. The counts stay.
func (s *Status) Keep(words []string) {
	s.Nodes = slices.DeleteFunc(s.Nodes, func(n NodeStatus) bool {
		return !slices.Contains(words, n.Detail) && (!n.Live() || !slices.Contains(words, n.State))
	})
	s.Errors = s.Reasons(NodeStatus.Failing)
}
