// Package cluster provisions HPC clusters. A Provider turns a request into a Change without
// touching anything; a Runner shows it, asks, carries it out and waits, the same way for every cloud.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// The providers' names.
const (
	AWS     = "aws"
	Alibaba = "alibaba"
)

// StackTag marks the stacks that hpc-agent creates, with their own name as its value. ParallelCluster
// copies it to the cluster, where tags cannot change, so it must never hold anything that does.
const StackTag = "hpc-agent:stack"

// Provider is one cloud. None of its methods changes anything; only the steps of a Change do.
type Provider interface {
	// Render returns the template, fit to print, and all faults. It uses neither network nor credentials.
	Render(in Input) (*jsondoc.Value, fault.Report)
	Create(ctx context.Context, in Input) (Change, error)
	Update(ctx context.Context, in Input) (Change, error)
	Scale(ctx context.Context, name string, size Size) (Change, error)
	Delete(ctx context.Context, name string, keep Keep) (Change, error)
	// Recover is the way out of a failed rollback.
	Recover(ctx context.Context, name string) (Change, error)
	// Stop and Start change the compute fleet.
	Stop(ctx context.Context, name string) (Change, error)
	Start(ctx context.Context, name string) (Change, error)
	Describe(ctx context.Context, name string) (Cluster, error)
	List(ctx context.Context) ([]Cluster, error)
	Nodes(ctx context.Context, name string) (Nodes, error)
	// Logs passes lines to emit, one stream after the other. Following ends with ctx.
	Logs(ctx context.Context, name string, query LogQuery, emit func(LogLine) error) error
}

// Env is what every provider is given.
type Env struct {
	// Region is the one that the user named, or "".
	Region     string
	NoRollback bool
	// Poll is the time between two looks at an operation, and Timeout the longest wait for one; zero is no limit.
	Poll, Timeout time.Duration
	Masker        *secret.Masker
	Log           *zap.SugaredLogger
	Warn          func(text string)
}

// Retry is the policy for one API call. Its delays shrink with a Poll below a second.
func (e Env) Retry() retry.Policy {
	return retry.Policy{Attempts: 5, Each: time.Minute, Patience: 5 * time.Minute, Unit: min(e.Poll, time.Second), Log: e.Log}
}

// Warnf prints a warning.
func (e Env) Warnf(format string, args ...any) { e.Warn(fmt.Sprintf(format, args...)) }

// Accept prints a report's warnings and returns its errors.
func (e Env) Accept(report fault.Report) error {
	Sort(&report)
	for _, warning := range report.Warnings {
		e.Warn(warning.String())
	}
	return report.Err()
}

// Sort puts findings in the order of their files and lines.
func Sort(report *fault.Report) {
	for _, findings := range [][]fault.Finding{report.Errors, report.Warnings} {
		slices.SortStableFunc(findings, func(a, b fault.Finding) int {
			return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
		})
	}
}

// Size is what `scale` asks for. A nil count stays as it is.
type Size struct {
	// For ParallelCluster.
	Queue, ComputeResource  string
	Min, Max                *int
	Terminate, FleetStopped bool
	// For E-HPC.
	Count *int
	Force bool
}

// Keep is what `delete` leaves behind.
type Keep struct {
	Cluster bool
	// Resources are logical ids that an earlier delete failed on.
	Resources []string
}

// Cluster is what `describe` and `list` report.
type Cluster struct {
	Name     string `json:"name"`
	Provider string `json:"provider"`
	Region   string `json:"region"`
	Status   string `json:"status"`
	Reason   string `json:"reason,omitempty"`
	// ManagedBy is hpc-agent, or the tool to change the cluster with.
	ManagedBy string `json:"managed_by"`
	Stack     string `json:"stack"`
	StackID   string `json:"stack_id"`
	// ClusterStatus is the cluster's own, where Status is that of the stack around it.
	ClusterStatus string                    `json:"cluster_status,omitempty"`
	Version       string                    `json:"version,omitempty"`
	Created       time.Time                 `json:"created,omitzero"`
	Queues        []Queue                   `json:"queues,omitempty"`
	ComputeNodes  *int                      `json:"compute_nodes,omitempty"`
	Outputs       map[string]*jsondoc.Value `json:"outputs,omitempty"`
	// Fleet is the state of ParallelCluster's compute fleet, or UNKNOWN.
	Fleet    string `json:"fleet,omitempty"`
	HeadNode *Node  `json:"head_node,omitempty"`
	// Unread says why either of those is missing.
	Unread []string `json:"unread,omitempty"`
}

// Queue is the size of one compute resource of a Slurm queue.
type Queue struct {
	Cluster         string `json:"cluster"`
	Queue           string `json:"queue"`
	ComputeResource string `json:"compute_resource"`
	Min             int    `json:"min"`
	Max             int    `json:"max"`
}

// Change is planned work. Without steps there is nothing to do.
type Change struct {
	Diff string
	// Losses are what the user must agree to lose.
	Losses []string
	// Notes are what else the user should know beforehand.
	Notes []string
	Steps []Step
	// Finally follows the steps once any has changed something, even if one failed.
	Finally []Finally
	// Then, if set, plans the rest once the steps are done.
	Then func(context.Context) (Change, error)
}

// Step is one operation in the cloud.
type Step struct {
	// Title reads like "Creating stack x".
	Title string
	// Start begins the operation or attaches to it. A nil Operation means that the service found nothing to do.
	Start func(context.Context) (Operation, error)
}

// Finally is a step that puts back what the others needed out of the way.
type Finally struct {
	Step
	// Otherwise tells the user what to do if it could not be taken.
	Otherwise string
}

// Operation takes one look at work in progress.
type Operation func(context.Context) (Progress, error)

// Progress is the state of an operation.
type Progress struct {
	Status string
	// Events are the new ones since the last look, oldest first.
	Events []Event
	Done   bool
	// Failure explains an operation that is done and did not succeed.
	Failure error
}

// Event is something that happened to a resource.
type Event struct {
	Resource, Status, Reason string
}

// NewToken makes the token of one request, which lets the service recognise its retries.
func NewToken() string { return "hpc-agent-" + rand.Text() }

// Failure explains a stack's bad end by its causes, the root first, and any advice that is not empty.
func Failure(stack, status string, causes []string, advice ...string) error {
	lines := []string{fmt.Sprintf("stack %s ended as %s", stack, status)}
	for i, cause := range causes {
		lines = append(lines, [...]string{"Root cause: ", "Which led to: "}[min(i, 1)]+cause)
	}
	lines = append(lines, advice...)
	return errors.New(strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n"))
}
