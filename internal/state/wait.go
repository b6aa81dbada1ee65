package state

import (
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// What an update can wait for.
const (
	ForJobs  = "jobs"
	ForPause = "pause"
	// ForScheduler is a Slurm that cannot be found or does not answer.
	ForScheduler = "scheduler"
	// ForFile is one that the action would wait for itself.
	ForFile = "file"
)

// Wait is why work that is due has not begun. The zero value is none.
type Wait struct {
	For    string `json:"for"`
	Reason string `json:"reason"`
}

// ForSlurm reports whether the wait is for jobs, or for word of them.
func (w Wait) ForSlurm() bool { return w.For == ForJobs || w.For == ForScheduler }

// Pause holds updates back.
type Pause struct {
	// ID tells apart the pauses of several jobs.
	ID     string    `json:"id,omitempty"`
	Reason string    `json:"reason,omitempty"`
	At     time.Time `json:"at"`
	Until  time.Time `json:"until,omitzero"`
}

// LostPause stands for the pauses of a record that cannot be read, since a job may be relying on one.
func LostPause(now time.Time) Pause {
	return Pause{At: now, Reason: "the record of pauses was lost; `hpc-agent resume` ends this"}
}

// PausesInForce leaves out those that have expired.
func (s *State) PausesInForce(now time.Time) []Pause {
	return slices.DeleteFunc(slices.Clone(s.Pauses), func(pause Pause) bool { return !pause.Until.IsZero() && !now.Before(pause.Until) })
}

// Hold is a Slurm reservation of ours. It is written down before it is made.
type Hold struct {
	// Name is the node's in Slurm.
	Name string `json:"name"`
	// Renewed is zero until the controller has confirmed the reservation, which ends by itself when it Expires.
	Renewed time.Time `json:"renewed,omitzero"`
	Expires time.Time `json:"expires"`
	// Holder is the process that is working under it. No other releases it while that lives.
	Holder proc.ID `json:"holder,omitzero"`
	// Job is the id of one job that is being waited for, and JobNodes are the nodes that it has.
	Job      string `json:"job,omitempty"`
	JobNodes string `json:"job_nodes,omitempty"`
	// Spool is the folder in which slurmd's job steps have their sockets.
	Spool string `json:"spool,omitempty"`
}
