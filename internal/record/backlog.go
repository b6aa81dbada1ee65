package record

import (
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

// The kinds of Work.
const (
	Install = "install"
	Init    = "init"
	Signal  = "signal"
	// UserData is what cloud-init ran.
	UserData = "user-data"
	// Lost stands for whatever a damaged or deleted record may have held.
	Lost = "lost-record"
)

// Work says what was done. A failure lasts until the same Work succeeds.
type Work struct {
	Kind string `json:"kind"`
	// Source is a stack's name, a document's location, or a wait condition. "" is any.
	Source string `json:"source,omitempty"`
	// Resource is "" for bare Metadata, which answers for any.
	Resource   string   `json:"resource,omitempty"`
	ConfigSets []string `json:"config_sets,omitempty"`
	// Stage marks work that a bootstrap does.
	Stage bool `json:"stage,omitempty"`
}

func (w Work) String() string {
	words := []string{w.Kind}
	if len(w.ConfigSets) > 0 {
		words = append(words, strings.Join(w.ConfigSets, ","), "of")
	}
	return strings.TrimSuffix(strings.TrimSpace(strings.Join(append(words, w.Subject()), " ")), " of")
}

// Subject is the Source and the Resource.
func (w Work) Subject() string { return strings.TrimSpace(w.Source + " " + w.Resource) }

// Job is one try at some Work. Its Error is from Outputs.Keep, so anyone may read it.
type Job struct {
	Work
	// Process is set while the job runs.
	Process proc.ID   `json:"process,omitzero"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	Error   string    `json:"error,omitempty"`
	// Version and Configs are what an init read, and what its config sets stood for.
	Version string   `json:"version,omitempty"`
	Configs []string `json:"configs,omitempty"`
	// Hook names the hook that the job was a part of, and Within the init.
	Hook   string `json:"hook,omitempty"`
	Within *Work  `json:"within,omitempty"`
	// Optional work leaves the node degraded, where other work leaves it failed.
	Optional bool `json:"optional,omitempty"`
	// Refused means that the input was wrong, and nothing was changed.
	Refused bool `json:"refused,omitempty"`
	// Misnamed means that the metadata has no such config set, and Skipped that it has nothing to apply.
	Misnamed bool `json:"misnamed,omitempty"`
	Skipped  bool `json:"-"`
	// Named says that Source was given on the command line, and is not the node's own.
	Named bool `json:"named,omitempty"`
	// CutOff and DiskFault are why a service's stage is to be done again: a shutdown, or the state disk.
	CutOff    bool `json:"cut_off,omitempty"`
	DiskFault bool `json:"disk_fault,omitempty"`
	// Redo is nil unless `retry` can do an init or a stage's signal again.
	Redo *Redo `json:"redo,omitempty"`
	// Applies becomes the Backlog's Applied if the job succeeds.
	Applies *Applied `json:"-"`
}

// Running reports whether the job has not been seen to end.
func (j Job) Running() bool { return j.Process != proc.ID{} }

// Redo is how an init reached its Source.
type Redo struct {
	Stack          string `json:"stack,omitempty"`
	Region         string `json:"region,omitempty"`
	URL            string `json:"url,omitempty"`
	Role           string `json:"role,omitempty"`
	CredentialFile string `json:"credential_file,omitempty"`
	Discover       bool   `json:"discover,omitempty"`
	// Document says that Source is one, and Operand that it was cfn-init's file operand.
	Document bool `json:"document,omitempty"`
	Operand  bool `json:"operand,omitempty"`
	// Defaults says that the document's functions were resolved from its parameters' defaults.
	Defaults bool `json:"defaults,omitempty"`
}

// Backlog is the jobs that are running or have failed, and the evidence of those that succeeded.
type Backlog struct {
	Node statefile.NodeID `json:"node"`
	Jobs []Job            `json:"jobs"`
	// SetUp is set once an init or a bootstrap has succeeded.
	SetUp   bool    `json:"set_up,omitempty"`
	Stages  Stages  `json:"stages,omitzero"`
	Applied Applied `json:"applied,omitzero"`
	// RunsSeen and UserDataSeen date the newest untracked Run and cloud-init result that were taken in.
	RunsSeen     time.Time `json:"runs_seen,omitzero"`
	UserDataSeen time.Time `json:"user_data_seen,omitzero"`
}
