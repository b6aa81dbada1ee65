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
	// ForReboot is one that Slurm has pending for the node.
	ForReboot = "reboot"
	// ForFile is one that the action would wait for itself.
	ForFile = "file"
)

// Wait is why work that is due has not begun. The zero value is none.
type Wait struct {
	For    string `json:"for"`
	Reason string `json:"reason"`
}

// ForSlurm reports whether the wait is for jobs, for word of them, or for a reboot.
func (w Wait) ForSlurm() bool { return w.For == ForJobs || w.For == ForScheduler || w.For == ForReboot }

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
	// Name is the node's in Slurm. It is "" for a hold that the instance may have inherited.
	Name string `json:"name"`
	// Renewed is zero until the controller has confirmed the reservation, which ends by itself when it Expires.
	Renewed time.Time `json:"renewed,omitzero"`
	Expires time.Time `json:"expires"`
	// Lease marks the short hold of an update that only waits.
	Lease bool `json:"lease,omitempty"`
	// Reboot says that one of ours is under way. Nothing then shortens the hold, and only a power-off releases it.
	Reboot bool `json:"reboot,omitempty"`
	// Holder is the process that is working under it. No other releases it while that lives.
	Holder proc.ID `json:"holder,omitzero"`
	// Job is the id of one job that is being waited for, and JobNodes are the nodes that it has.
	Job      string `json:"job,omitempty"`
	JobNodes string `json:"job_nodes,omitempty"`
}

// EndReboot leaves the hold to the usual rules again.
func (s *State) EndReboot() {
	if s.Hold != nil {
		s.Hold.Reboot = false
	}
}

// Slurm is what an instance has found out about its part in a cluster.
type Slurm struct {
	// Compute is set for good once it has been a compute node, and Started once slurmd has run or been let start.
	Compute bool `json:"compute,omitempty"`
	Started bool `json:"started,omitempty"`
	// Bin is the folder beside slurmd that has Slurm's commands.
	Bin string `json:"bin,omitempty"`
	// Spool is the folder in which slurmd's job steps have their sockets.
	Spool string `json:"spool,omitempty"`
}
