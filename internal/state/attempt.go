package state

import (
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// Kind is a kind of Target.
type Kind string

// The kinds.
const (
	Install Kind = "install"
	Init    Kind = "init"
	Signal  Kind = "signal"
	Hook    Kind = "hook"
	// Trigger is ParallelCluster's update trigger.
	Trigger Kind = "trigger"
	// UserData is what cloud-init ran.
	UserData Kind = "user-data"
	// Lost stands for whatever a damaged or deleted record may have held.
	Lost Kind = "lost-record"
)

const (
	// ClusterUpdate names ParallelCluster's own update, whether a hook or the trigger brings it.
	ClusterUpdate = "parallelcluster-update"
	// ConfigSetsHook names the hook that the setting updates.configsets stands for.
	ConfigSetsHook = "updates.configsets"
)

// Target is a piece of work. A failure lasts until the same work succeeds.
type Target struct {
	Kind Kind `json:"kind"`
	// Source is a stack's name, a document's location, a wait condition or a hook's name. "" is any.
	Source string `json:"source,omitempty"`
	// Resource is a hook's path, or a logical id. It is "" for bare Metadata, which answers for any.
	Resource   string   `json:"resource,omitempty"`
	ConfigSets []string `json:"config_sets,omitempty"`
	// SignalID is "" if it is not known. CloudFormation keeps one signal for each.
	SignalID string `json:"signal_id,omitempty"`
}

// TriggerTarget is the one Target of its kind.
func TriggerTarget() Target { return Target{Kind: Trigger, Source: ClusterUpdate} }

// SignalTarget is a stack's resource or, without a resource, a wait condition's URL.
func SignalTarget(stackOrHandle, resource string) Target {
	if resource == "" {
		address, _, _ := strings.Cut(stackOrHandle, "?")
		return Target{Kind: Signal, Source: "wait condition " + metadata.Digest(address)}
	}
	return Target{Kind: Signal, Source: metadata.StackName(stackOrHandle), Resource: resource}
}

func (t Target) String() string {
	if t.Followed() {
		return "hook " + t.Source
	}
	words := []string{string(t.Kind)}
	if len(t.ConfigSets) > 0 {
		words = append(words, strings.Join(t.ConfigSets, ","), "of")
	}
	return strings.TrimSuffix(strings.TrimSpace(strings.Join(append(words, t.Subject()), " ")), " of")
}

// Subject is the Source and the Resource.
func (t Target) Subject() string { return strings.TrimSpace(t.Source + " " + t.Resource) }

// Key names a hook in Values.ByKey, and in metadata_db.json.
func (t Target) Key() string { return t.Source + "|" + t.Resource }

// Is reports whether both are the same work.
func (t Target) Is(other Target) bool {
	return t.Kind == other.Kind && t.Source == other.Source && t.Resource == other.Resource &&
		t.SignalID == other.SignalID && slices.Equal(t.ConfigSets, other.ConfigSets)
}

// Followed reports whether a feed brings the work, and tries it again by itself.
func (t Target) Followed() bool { return t.Kind == Hook || t.Kind == Trigger }

// Feed is the one that brings a Followed target.
func (t Target) Feed() Feed {
	switch {
	case t.Kind == Trigger:
		return TriggerFeed
	case t.Source == ClusterUpdate:
		return ClusterHookFeed
	}
	return HooksFeed
}

// Attempt is one try at changing the node. It is on record from before its first effect until its Target succeeds.
type Attempt struct {
	Target
	// ID also tags the attempt's processes.
	ID string `json:"id,omitempty"`
	// Process is set while it runs. Orphan means that this died, and its commands may live on.
	Process proc.ID `json:"process,omitzero"`
	Orphan  bool    `json:"orphan,omitempty"`
	// Boot is the boot in which it began. It is kept after its end only if a shutdown may have caused that.
	Boot string `json:"boot,omitempty"`
	// Begun and Settled are the Sequence at its start and its end. The times are for people, and for backoff.
	Begun   uint64    `json:"begun,omitempty"`
	Settled uint64    `json:"settled,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	// Error is from Outputs.Keep.
	Error string `json:"error,omitempty"`
	// CutOff means that it was stopped from outside, as by a shutdown. That is no failure, and it is done again.
	CutOff bool `json:"cut_off,omitempty"`
	// Version is that of the metadata, once it has been read.
	Version string `json:"version,omitempty"`
	// Gated says that it had to wait for pauses.
	Gated bool `json:"gated,omitempty"`
	// Phase is set on work that can be undone, until it has come to its end. A later process goes on from there.
	Phase Phase `json:"phase,omitempty"`

	// Parent is the ID of the attempt that this is a part of. Hook names the hook around it, and Within the init.
	Parent string  `json:"parent,omitempty"`
	Hook   string  `json:"hook,omitempty"`
	Within *Target `json:"within,omitempty"`

	// Stage marks work that a bootstrap does.
	Stage bool `json:"stage,omitempty"`
	// Optional work leaves the node degraded, where other work leaves it failed.
	Optional bool `json:"optional,omitempty"`
	// DiskFault means that the state disk prevented a service's stage, which is therefore done again.
	DiskFault bool `json:"disk_fault,omitempty"`

	InitFacts
	Move
}

// InitFacts are what an attempt at an init has found out.
type InitFacts struct {
	// Configs are what its config sets stood for.
	Configs []string `json:"configs,omitempty"`
	// Refused means that the input was wrong, and nothing was changed.
	Refused bool `json:"refused,omitempty"`
	// Misnamed means that the metadata has no such config set, and Skipped that it has nothing to apply.
	Misnamed bool `json:"misnamed,omitempty"`
	Skipped  bool `json:"skipped,omitempty"`
	// Named says that Source was given on the command line, and is not the node's own.
	Named bool `json:"named,omitempty"`
	// Redo is nil unless `retry` can do it again. A stage's signal may have one too.
	Redo *Redo `json:"redo,omitempty"`
	// Applies becomes State.Init if it succeeds.
	Applies *Applied `json:"-"`
}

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

// Move is an attempt at a Followed target. The node may be anywhere between the stored value, Old and New.
type Move struct {
	Old BlobID `json:"old,omitempty"`
	New BlobID `json:"new,omitempty"`
	// Anywhere means that the node may have any other value too.
	Anywhere bool `json:"anywhere,omitempty"`
	// Input names what was tried. The counts hold only while it stays the same.
	Input    string `json:"input,omitempty"`
	Failures int    `json:"failures,omitempty"`
	Kills    int    `json:"kills,omitempty"`
	// Downs counts the times that the node went down in the middle of it.
	Downs  int    `json:"downs,omitempty"`
	Reboot Reboot `json:"reboot,omitzero"`
	// Unconfirmed counts the Failures that exited 0. Unseen means that the last one's evidence could not be read.
	Unconfirmed int  `json:"unconfirmed,omitempty"`
	Unseen      bool `json:"unseen,omitempty"`
	// Slow is set once it has used up a whole pass.
	Slow bool `json:"slow,omitempty"`
	// Overtaken means that the action succeeded, but fetched newer metadata than the pass saw.
	Overtaken bool `json:"overtaken,omitempty"`

	// Way and Undo are those of an update of updates.configsets.
	Way  Way  `json:"way,omitzero"`
	Undo Undo `json:"undo,omitzero"`
}

// Running reports whether the attempt has not been seen to end.
func (a Attempt) Running() bool { return a.Process != proc.ID{} }

// Attempt is the first that matches, or nil. It is valid until the list changes.
func (s *State) Attempt(matches func(Attempt) bool) *Attempt {
	if i := slices.IndexFunc(s.Attempts, matches); i >= 0 {
		return &s.Attempts[i]
	}
	return nil
}

// Any reports whether an attempt matches.
func (s *State) Any(matches func(Attempt) bool) bool { return s.Attempt(matches) != nil }

// Open is the attempt at a Followed target, or nil. There is at most one.
func (s *State) Open(target Target) *Attempt {
	return s.Attempt(func(a Attempt) bool { return a.Is(target) })
}

// Drop removes the attempts that match, and tells the history nothing.
func (s *State) Drop(matches func(Attempt) bool) { s.Attempts = slices.DeleteFunc(s.Attempts, matches) }

// DropTarget is Drop for the attempts at one target.
func (s *State) DropTarget(target Target) {
	s.Drop(func(a Attempt) bool { return a.Is(target) })
}

// Reopen replaces the attempt at a Followed target with one that has yet to run.
func (s *State) Reopen(target Target, move Move) {
	s.DropTarget(target)
	s.Attempts = append(s.Attempts, Attempt{Target: target, Move: move})
}
