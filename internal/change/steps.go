package change

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// slow is how long a step must last to be written down as current. Quick steps cost no write.
const slow = 500 * time.Millisecond

// Steps times the steps of one bootstrap or init. It is safe for concurrent use.
type Steps struct {
	node *node.Node

	mu    sync.Mutex
	run   state.Run
	timer *time.Timer
}

// NewSteps starts a Run in this process. It is first written once a step is slow, or with Show.
func NewSteps(n *node.Node, run state.Run) *Steps {
	run.Process, run.Started = proc.Self(), time.Now()
	return &Steps{node: n, run: run}
}

// SetVersion notes which metadata has been read.
func (r *Steps) SetVersion(version string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.run.Version = version
}

// Started notes the beginning of a step.
func (r *Steps) Started(step string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.run.Current = r.node.Masker.Mask(step)
	if r.timer == nil {
		r.timer = time.AfterFunc(slow, func() { _ = r.node.Store.Note(context.Background(), r.Show) })
	} else {
		r.timer.Reset(slow)
	}
}

// Finished notes the end of a step.
func (r *Steps) Finished(name string, took time.Duration, err error) {
	masker, outputs := r.node.Masker, r.node.Store.Outputs
	step := state.Step{Name: masker.Mask(name), Seconds: took.Seconds()}
	if err != nil {
		step.Error = outputs.Keep(err, masker)
	}
	if exit, ok := errors.AsType[*proc.ExitError](err); ok && exit.Tail != "" {
		step.Output = outputs.Put(fault.Private{Text: masker.Mask(exit.Tail)})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.run.Steps, r.run.Current = append(r.run.Steps, step), ""
	if r.timer != nil {
		r.timer.Stop()
	}
}

// Step runs do as one step.
func (r *Steps) Step(name string, do func() error) error {
	start := time.Now()
	r.Started(name)
	err := do()
	r.Finished(name, time.Since(start), err)
	return err
}

// Show is the edit that writes the steps so far.
func (r *Steps) Show(s *state.State) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s.ShowRun(r.run)
}

// End returns the whole Run, with its output.
func (r *Steps) End() state.Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.run.Ended, r.run.Current = time.Now(), ""
	return r.run.Shown(r.node.Store.Outputs.Reveal)
}
