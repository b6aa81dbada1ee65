package record

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// The states of a run, and of a node.
const (
	NotRun   = "not-run"
	Running  = "running"
	OK       = "ok"
	Degraded = "degraded"
	Failed   = "failed"
)

// Run is the steps of one bootstrap or init. Its texts are from Outputs.Keep, so anyone may read it.
type Run struct {
	Node    statefile.NodeID `json:"node"`
	Process proc.ID          `json:"process"`
	State   string           `json:"state"`
	Error   string           `json:"error,omitempty"`
	Started time.Time        `json:"started"`
	Ended   time.Time        `json:"ended,omitzero"`
	Steps   []Step           `json:"steps"`
	// Current is the step that is running, once it has lasted a moment.
	Current string `json:"current,omitempty"`
	// InHook marks an init that applied an update rather than set the node up.
	InHook bool   `json:"in_hook,omitempty"`
	Stages Stages `json:"stages,omitzero"`
	// Version is that of the metadata, once it has been read.
	Version string `json:"version,omitempty"`
	// SkippedInit marks a bootstrap that was told to leave out the init which the settings ask for.
	SkippedInit bool `json:"skipped_init,omitempty"`
	// Tracked says that the Backlog has the run's jobs. Release 0.1.0 kept no Backlog.
	Tracked bool `json:"tracked,omitempty"`
}

// Unknown stands for a value that a lost record held.
const Unknown = "unknown"

// Stages are what a bootstrap does only once for each instance.
type Stages struct {
	// Init is OK or Failed once that stage has come to its end, or Unknown.
	Init      string `json:"init,omitempty"`
	InitError string `json:"init_error,omitempty"`
	Signalled bool   `json:"signalled,omitempty"`
}

// Step is one finished step.
type Step struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
	Error   string  `json:"error,omitempty"`
	// Output is the last lines that a failed command printed.
	Output string `json:"output,omitempty"`
}

// Applied is the metadata that an init applied. A node without hooks has no other version to report.
type Applied struct {
	Node     statefile.NodeID `json:"node"`
	Stack    string           `json:"stack,omitempty"`
	Resource string           `json:"resource,omitempty"`
	Document string           `json:"document,omitempty"`
	Version  string           `json:"version"`
	// At is when it was read.
	At time.Time `json:"at"`
	// SetUpWith are the config sets of the node's first init. InPart means that this one applied
	// neither all of those, nor all of updates.configsets.
	SetUpWith []string `json:"set_up_with,omitempty"`
	InPart    bool     `json:"in_part,omitempty"`
}

// slow is how long a step must last to be written down as Current. Quick steps cost no write.
const slow = 500 * time.Millisecond

// Recorder keeps a Run up to date on disk. It is safe for concurrent use.
type Recorder struct {
	file    statefile.Record[Run]
	outputs Outputs
	masker  *secret.Masker

	mu    sync.Mutex
	run   Run
	timer *time.Timer
}

// Begin starts a Run in this process. It is first written once a step is slow, or at its end.
func (f Files) Begin(file statefile.Record[Run], run Run, masker *secret.Masker) *Recorder {
	run.Process, run.State, run.Started, run.Tracked = proc.Self(), Running, time.Now(), true
	return &Recorder{file: file, outputs: f.Outputs, masker: masker, run: run}
}

// Set changes the Run, for the next write.
func (r *Recorder) Set(change func(*Run)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.run)
}

func (r *Recorder) save(change func(*Run)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.run)
	return r.file.Save(r.run)
}

// Started notes the beginning of a step.
func (r *Recorder) Started(step string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.run.Current = r.masker.Mask(step)
	if r.timer == nil {
		r.timer = time.AfterFunc(slow, func() { _ = r.save(func(*Run) {}) })
	} else {
		r.timer.Reset(slow)
	}
}

// Finished notes the end of a step.
func (r *Recorder) Finished(name string, took time.Duration, err error) {
	step := Step{Name: r.masker.Mask(name), Seconds: took.Seconds()}
	if err != nil {
		step.Error = r.outputs.Keep(err, r.masker)
	}
	if exit, ok := errors.AsType[*proc.ExitError](err); ok && exit.Tail != "" {
		step.Output = r.outputs.keep(fault.Private{Text: r.masker.Mask(exit.Tail)})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.run.Steps, r.run.Current = append(r.run.Steps, step), ""
	if r.timer != nil {
		r.timer.Stop()
	}
}

// Step runs do as one step.
func (r *Recorder) Step(name string, do func() error) error {
	start := time.Now()
	r.Started(name)
	err := do()
	r.Finished(name, time.Since(start), err)
	return err
}

// End writes the outcome down, and returns the whole Run with its output.
func (r *Recorder) End(outcome string, cause error) (Run, error) {
	var final Run
	err := r.save(func(run *Run) {
		run.State, run.Ended, run.Current = outcome, time.Now(), ""
		if cause != nil {
			run.Error = r.outputs.Keep(cause, r.masker)
		}
		final = *run
	})
	return final.Shown(r.outputs.Reveal), err
}

// Shown is a copy of the Run with its texts passed through Outputs.Reveal or WithoutOutput.
func (r Run) Shown(show func(string) string) Run {
	r.Error, r.Stages.InitError, r.Steps = show(r.Error), show(r.Stages.InitError), slices.Clone(r.Steps)
	for i, step := range r.Steps {
		r.Steps[i].Error, r.Steps[i].Output = show(step.Error), show(step.Output)
	}
	return r
}
