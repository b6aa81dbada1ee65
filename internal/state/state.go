// Package state is all that a node remembers: one document, and the private files beside it.
package state

import (
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// State is the document. Anyone may read it, so Metadata and commands' output are only named in it.
type State struct {
	// Sequence counts the writes. All order comes from it, and none from a clock.
	Sequence uint64           `json:"sequence"`
	Node     statefile.NodeID `json:"node,omitzero"`
	// Unsaved means that the disk lacks something which must outlast a reboot.
	Unsaved bool `json:"unsaved,omitempty"`
	// Importing means that the files of an earlier release are in here, and have yet to be put away.
	Importing bool `json:"importing,omitempty"`

	// Attempts are those that are running or have not succeeded.
	Attempts []Attempt `json:"attempts,omitempty"`

	// SetUp is set once an init has succeeded.
	SetUp  bool   `json:"set_up,omitempty"`
	Stages Stages `json:"stages,omitzero"`
	// Init is what the last init outside the hooks applied.
	Init Applied `json:"init,omitzero"`
	// Inits is the Sequence at which such an init last began or ended. The next pass has to look at that.
	Inits    uint64   `json:"inits,omitempty"`
	LastInit LastInit `json:"last_init,omitzero"`
	Configs  Configs  `json:"configs,omitzero"`
	// Baselines are by Subject.
	Baselines map[string]Baseline `json:"baselines,omitempty"`
	// Run is the bootstrap or init whose steps are worth showing.
	Run Run `json:"run,omitzero"`
	// UserDataSeen dates the last result of cloud-init that was taken in.
	UserDataSeen time.Time `json:"user_data_seen,omitzero"`

	Values     Values        `json:"values,omitzero"`
	Checkpoint Checkpoint    `json:"checkpoint,omitzero"`
	Passes     map[Feed]Pass `json:"passes,omitempty"`
	LastUpdate LastUpdate    `json:"last_update,omitzero"`

	// Drift has the first of the DriftCount managed paths that something else has changed. Repair asks for them to be mended.
	Drift      []string `json:"drift,omitempty"`
	DriftCount int      `json:"drift_count,omitempty"`
	Repair     bool     `json:"repair,omitempty"`

	PutOff PutOff `json:"put_off,omitzero"`
	// Reboots has a version once for each reboot that it has had without success.
	Reboots []string `json:"reboots,omitempty"`

	Pauses []Pause `json:"pauses,omitempty"`
	Hold   *Hold   `json:"hold,omitempty"`
	Slurm  Slurm   `json:"slurm,omitzero"`
	Loops  []Loop  `json:"loops,omitempty"`

	// OldLoop is set while an earlier release still writes its own files. It matches ErrOldLoop.
	OldLoop error `json:"-"`
	// damage is what was wrong with a copy of the document, and ended is what the history has yet to hear of.
	damage error
	ended  []Entry
}

// The outcomes of a stage, a run or an attempt, and the states of a node.
const (
	NotRun   = "not-run"
	Running  = "running"
	OK       = "ok"
	Degraded = "degraded"
	Failed   = "failed"

	Interrupted = "interrupted"
	Dismissed   = "dismissed"
	Undone      = "undone"
	// Unknown stands for what a lost document held.
	Unknown = "unknown"
)

// Stages are what a bootstrap does only once for each instance.
type Stages struct {
	// Init is the outcome of that stage, once it has come to its end.
	Init      string `json:"init,omitempty"`
	Signalled bool   `json:"signalled,omitempty"`
	// Ended is set if the last bootstrap ended well. SkippedInit says that it left out the init which the settings ask for.
	Ended       bool `json:"ended,omitempty"`
	SkippedInit bool `json:"skipped_init,omitempty"`
}

// Applied is the metadata that an init applied. A node without hooks has no other version to report.
type Applied struct {
	Sequence uint64 `json:"sequence,omitempty"`
	Stack    string `json:"stack,omitempty"`
	Resource string `json:"resource,omitempty"`
	Document string `json:"document,omitempty"`
	Version  string `json:"version"`
	// At is when it was read.
	At time.Time `json:"at"`
	// SetUpWith are the config sets of the node's first init. InPart means that this one applied
	// neither all of those, nor all of updates.configsets.
	SetUpWith []string `json:"set_up_with,omitempty"`
	InPart    bool     `json:"in_part,omitempty"`
}

// LastInit is what `plan --check` compares a node with.
type LastInit struct {
	// Metadata is what an init last began to apply, and Digest is its digest.
	Metadata BlobID `json:"metadata,omitempty"`
	Digest   string `json:"digest,omitempty"`
	// ConfigSets are all that were taken from it, with the latest last.
	ConfigSets []string `json:"config_sets,omitempty"`
	// Saved and SavedAt are the digest and the time of Files.InitMetadata as we left it. Others show that
	// the Python cfn-init has run since.
	Saved   string    `json:"saved,omitempty"`
	SavedAt time.Time `json:"saved_at,omitzero"`
}

// Wrote reports whether Files.InitMetadata, with this text and time, is as we left it.
func (l LastInit) Wrote(text []byte, at time.Time) bool {
	return l.Saved == metadata.Digest(string(text)) && (l.SavedAt.IsZero() || l.SavedAt.Equal(at))
}

// Configs are those that inits have applied in full from one Metadata. With them, a node that catches up
// on updates.configsets runs no config twice.
type Configs struct {
	Digest string   `json:"digest"`
	Names  []string `json:"names,omitempty"`
}

// Baseline is what init applied before the first pass. Without it, that pass would take an update that
// arrived in between for its starting point, and never apply it.
type Baseline struct {
	First BlobID `json:"first,omitempty"`
	// Digest is that of First, and Sets are the config sets that inits began to apply from it. Nil is unknown.
	Digest string   `json:"digest,omitempty"`
	Sets   []string `json:"sets,omitzero"`
	// Later is set if an init ran again outside the hooks, and no pass has seen that yet. If the stack then
	// rolls back, the hooks must still fire.
	Later BlobID `json:"later,omitempty"`
	// SeenBy are the feeds that have taken it in. Once all have, it is Spent.
	SeenBy []Feed `json:"seen_by,omitempty"`
	Spent  bool   `json:"spent,omitempty"`
}

// SetBaseline replaces one.
func (s *State) SetBaseline(subject string, baseline Baseline) {
	if s.Baselines == nil {
		s.Baselines = map[string]Baseline{}
	}
	s.Baselines[subject] = baseline
}

// Subject names one stack's resource. It can serve as a file name.
func Subject(stack, resource string) string { return metadata.Digest(stack, resource) }

// Digest is a short name for a value, whatever the order of its keys.
func Digest(value *jsondoc.Value) string { return metadata.Digest(value.Canonical()) }

// Without is all less some, in order.
func Without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(some, name) })
}
