package agent

import (
	"context"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

// Status is how a node stands. It holds no known secret, and a command's output only for root.
type Status struct {
	// State is "not-run", "running", "ok", "degraded" (set up, but not following updates as it
	// should) or "failed".
	State string `json:"state"`
	Error string `json:"error"`
	// Waiting says why an update is held, if one is, or that updates are paused.
	Waiting string `json:"waiting"`
	// Hold says why a failure keeps Slurm's jobs off the node, if one does, and how to release it.
	Hold string `json:"hold,omitempty"`
	// Undone is true once a failed update has been taken back, for as long as the failure lasts.
	Undone bool `json:"undone"`
	// Left names, one on each line, what that or the last update could not take back.
	Left string `json:"left"`
	// Drift names managed paths that something else has changed, as of the loop's last look. It has at most 20.
	Drift []string `json:"drift,omitempty"`
	// Follower says who follows the hooks, or why nobody does.
	Follower string `json:"follower"`
	// AppliedVersion names the last metadata that every hook had applied.
	AppliedVersion string    `json:"applied_version"`
	LastPoll       time.Time `json:"last_poll,omitzero"`
	// CurrentStep is the step that is running, or that was when its run died.
	CurrentStep string `json:"current_step,omitempty"`
	// Steps are those of the last bootstrap or cfn-init.
	Steps []Step `json:"steps"`
	Hooks []Hook `json:"hooks"`
}

// Step is one finished step of a bootstrap.
type Step struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
	Error   string  `json:"error,omitempty"`
	// Output is the last lines that a failed command printed.
	Output string `json:"output,omitempty"`
}

// Hook is how one hook stands.
type Hook struct {
	Name string `json:"name"`
	// State is "current", "waiting", "running", "failing" or "parked".
	State string `json:"state"`
	// Failures counts the tries at the present metadata.
	Failures  int       `json:"failures"`
	Error     string    `json:"error,omitempty"`
	LastRun   time.Time `json:"last_run,omitzero"`
	Seconds   float64   `json:"seconds,omitempty"`
	NextRetry time.Time `json:"next_retry,omitzero"`
}

// ReadStatus changes nothing, and needs no root. An empty configFile means the usual one.
func ReadStatus(ctx context.Context, configFile string) (Status, error) {
	judged, err := status.Read(ctx, configFile)
	if err != nil {
		return Status{}, err
	}
	return StatusOf(judged.WithOutput()), nil
}

// StatusOf is for hpc-agent's own commands. Other programs cannot make its argument.
func StatusOf(judged status.Status) Status {
	shown := Status{
		State: judged.State, Error: judged.Error, Waiting: judged.Waiting, Drift: judged.Drift, Hold: judged.Hold, Follower: judged.Follower, AppliedVersion: judged.Applied,
		LastPoll: judged.LastPoll, CurrentStep: judged.Run.Current, Steps: steps(judged.Run), Hooks: []Hook{},
		Undone: judged.Undone, Left: strings.Join(judged.Left, "\n"),
	}
	for _, h := range judged.Hooks {
		shown.Hooks = append(shown.Hooks, Hook{h.Source, h.State, h.Attempt.Failures, h.Error, h.LastRun, h.Seconds, h.NextRetry})
	}
	return shown
}

func steps(run state.Run) []Step {
	converted := make([]Step, len(run.Steps))
	for i, step := range run.Steps {
		converted[i] = Step(step)
	}
	return converted
}
