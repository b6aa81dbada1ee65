package state

import (
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// Run is the steps of one bootstrap or init. Its texts are from Outputs.Keep.
type Run struct {
	Process proc.ID `json:"process,omitzero"`
	// Boot marks a bootstrap.
	Boot    bool      `json:"boot,omitempty"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	Steps   []Step    `json:"steps"`
	// Current is the step that is running, once it has lasted a moment.
	Current string `json:"current,omitempty"`
	// Version is that of the metadata, once it has been read.
	Version string `json:"version,omitempty"`
}

// Step is one finished step.
type Step struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
	Error   string  `json:"error,omitempty"`
	// Output is the last lines that a failed command printed.
	Output string `json:"output,omitempty"`
}

// ShowRun makes a run the one on show, unless that would hide a bootstrap which is going on or has failed.
func (s *State) ShowRun(run Run) {
	bootMatters := s.Run.Boot && s.Any(func(a Attempt) bool { return a.Stage && !a.Optional })
	if run.Boot || !bootMatters {
		s.Run = run
	}
}

// Shown is a copy of the Run with its texts passed through Outputs.Reveal or WithoutOutput.
func (r Run) Shown(show func(string) string) Run {
	r.Steps = slices.Clone(r.Steps)
	for i, step := range r.Steps {
		r.Steps[i].Error, r.Steps[i].Output = show(step.Error), show(step.Output)
	}
	return r
}
