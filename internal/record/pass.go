package record

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

// The states of a hook, besides Running.
const (
	// Current: the node has applied the hook's newest value.
	Current = "current"
	// Waiting: its resource is being updated, or could not be read, or the pass ended early.
	Waiting = "waiting"
	Failing = "failing"
	// Parked: it has used up its retries, and waits for new metadata.
	Parked = "parked"
)

// Pass is what the last pass left for status, and for the loop to tell whether another is needed.
// It holds no Metadata, and nothing is lost without it.
type Pass struct {
	Node statefile.NodeID `json:"node"`
	At   time.Time        `json:"at"`
	// Applied is the last version of the metadata for which every hook was Current.
	Applied string `json:"applied"`
	// AppliedAt is when Applied last changed, or an action last brought the node to it.
	AppliedAt time.Time    `json:"applied_at,omitzero"`
	Hooks     []HookResult `json:"hooks"`
	// Stack and Resources are what the hooks watch.
	Stack     string   `json:"stack,omitempty"`
	Resources []string `json:"resources,omitempty"`
	// Error is why the pass could not read or record everything.
	Error string `json:"error,omitempty"`
	// Wait is why a hook that is due has not run.
	Wait Wait `json:"wait,omitzero"`
	// Process is set while an action runs.
	Process proc.ID `json:"process,omitzero"`
	// Inputs is the digest of all that the pass went by, or "" if it did not finish.
	Inputs string `json:"inputs,omitempty"`
}

// HookResult is how one hook stands.
type HookResult struct {
	Name      string    `json:"name"`
	State     string    `json:"state"`
	Failures  int       `json:"failures"`
	Error     string    `json:"error,omitempty"`
	LastRun   time.Time `json:"last_run,omitzero"`
	Seconds   float64   `json:"seconds,omitempty"`
	NextRetry time.Time `json:"next_retry,omitzero"`
	// Unfinished means that the node may be half-way between two values.
	Unfinished bool `json:"unfinished,omitempty"`
}

// Problem is nil unless the pass, or one of its hooks, failed.
func (p Pass) Problem(outputs Outputs) error {
	var problems []error
	if p.Error != "" {
		problems = append(problems, outputs.Err(p.Error))
	}
	for _, hook := range p.Hooks {
		if hook.Error != "" {
			problems = append(problems, fmt.Errorf("hook %s: %w", hook.Name, outputs.Err(hook.Error)))
		}
	}
	return errors.Join(problems...)
}

// RetryIn is how long it is until a failing hook is due.
func (p Pass) RetryIn(now time.Time) (wait time.Duration, failing bool) {
	wait = math.MaxInt64
	for _, hook := range p.Hooks {
		if hook.State != Failing {
			continue
		}
		if p.At.After(now) {
			return 0, true // the clock was set back
		}
		wait, failing = min(wait, max(0, hook.NextRetry.Sub(now))), true
	}
	return wait, failing
}
