// Package status is the one judge of how a node stands, and sends its finding to the fleet as a report.
package status

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// The details that a node gives of itself.
const (
	Applying = "applying"
	Deferred = "deferred"
	Paused   = "paused"
	NoHook   = "no-hook"
	Gone     = "gone"
	Undone   = "undone"
)

// Details lists them.
func Details() []string { return []string{Applying, Deferred, Paused, NoHook, Gone, Undone} }

// Status is how a node stands. It holds no known secret, and no command's output but from WithOutput.
type Status struct {
	// State is one of the states of a node. Error has every reason for it, the newest first.
	State, Error string
	// Errors are the reasons in Error.
	Errors []string
	// Failure is Error without the reasons for which the node is only behind.
	Failure string
	// Detail, if any, is what the node is doing or why it does nothing. Waiting says why an update is held.
	Detail, Waiting string
	// Hold says why a failure keeps jobs off the node, and how to release it.
	Hold string
	// Partial says why the node may have something other than Applied, and Held that an update is waiting.
	Partial string
	Held    bool
	// Undone says that a failed update has been taken back, and Left names what that, or the last update, could not take back.
	Undone bool
	Left   []string
	// Ill says that checks failed both before and after the last update. Skipped says that the node
	// came to Applied without running anything. Neither node vouches for a version.
	Ill, Skipped bool
	// Follower says who follows updates, or why nobody does. LoopError is set if the one that should cannot.
	Follower, LoopError string
	// Applied is the last version that was applied in full.
	Applied  string
	LastPoll time.Time
	// Seen is the node's latest look at its metadata.
	Seen state.Seen
	// Run is the bootstrap or cfn-init whose steps are worth showing.
	Run   state.Run
	Hooks []state.Result
	// Drift has the first of the DriftCount managed paths that something else has changed.
	Drift      []string
	DriftCount int
	// RebootBy is when a node that is rebooting is to be back. NeedsReboot means that it will not do so by itself.
	RebootBy    time.Time
	NeedsReboot bool
	// Enclosing means that all the running work is waiting for this very process.
	Enclosing bool

	// stored has the texts as the state does, for WithOutput.
	stored storedTexts
	// volatile means that the status may change though the state does not, as when a process dies.
	volatile bool
	// unfollowed means that no loop follows the hooks, and oldLoop that an earlier release still reports.
	unfollowed, oldLoop bool
	// besideStack means that ParallelCluster's hook follows the stack, while the node's version is a document's.
	besideStack bool
	// interval is that of the loop that watches the metadata, or zero.
	interval time.Duration
	// failedOn and busy are for the Evidence. slurm is what telling busy again needs.
	failedOn string
	busy     bool
	slurm    state.Slurm
	writer   statefile.NodeID
	settings *config.Settings
}

// Surroundings are the facts about a node that no record can hold.
type Surroundings struct {
	Settings config.Settings
	// Problems are those that the caller knows of, such as a state that cannot be read.
	Problems []string
	// DaemonPID is that of a cfn-hup daemon, ours or Python's.
	DaemonPID int
	// PythonInit says that some cfn-init has saved Metadata here.
	PythonInit bool
	// ParallelCluster says that this is one of its images.
	ParallelCluster bool
	// CloudInit says that cloud-init is running, and InCloudInit that the caller is a part of it.
	CloudInit, InCloudInit bool
	// Ancestors are the processes of running attempts that the caller descends from.
	Ancestors []proc.ID
	// ForFleet means that the status is for others than the caller.
	ForFleet bool
}

// Of judges a node. It does no I/O.
func Of(s state.State, around Surroundings, now time.Time) Status {
	j := &judge{s: s, around: around, now: now}
	j.settings, j.writer, j.oldLoop, j.Run = &around.Settings, s.Node, s.OldLoop != nil, s.Run
	j.Drift, j.DriftCount = s.Drift, s.DriftCount
	loop := j.readLoops()
	j.interval, j.failedOn, j.slurm = loop.Interval, failedOn(s), s.Slurm
	j.readInit()
	j.readHooks(loop)
	j.readTrigger(loop)
	j.readAttempts()
	j.readUpdate()
	j.readPauses()
	j.readReboot()
	j.readHold()
	j.readDocument(loop)
	for _, text := range around.Problems {
		j.condition(text)
	}
	j.conclude()
	j.stored = storedTexts{problems: j.problems, run: j.Run, hooks: j.Hooks}
	return j.shown(state.WithoutOutput)
}

type judge struct {
	Status
	s        state.State
	around   Surroundings
	now      time.Time
	problems []problem
	// proven is set by a record of success, running by a bootstrap or init, and cutOff by one that is to be redone.
	proven, running, cutOff bool
}

// severity is what a problem makes of the node.
type severity int

const (
	degrading severity = iota
	// fatal leaves it failed.
	fatal
	// lagging leaves it degraded, but only behind its fleet.
	lagging
)

type problem struct {
	text     string
	severity severity
	// hook is the one that failed, if any, and init is the error of the cfn-init that failed in it.
	hook, init string
	// sequence is zero for a condition that holds now.
	sequence uint64
	// ended is set for the failure of a stage, an init or a hook.
	ended time.Time
}

// condition adds a problem that holds now.
func (j *judge) condition(text string) {
	j.problems = append(j.problems, problem{text: text, severity: degrading})
}

func (j *judge) applying(what string) {
	j.Detail, j.Partial, j.volatile = Applying, what+" is running", true
}

func (j *judge) conclude() {
	age := func(p problem) uint64 { return cmp.Or(p.sequence, math.MaxUint64) }
	slices.SortStableFunc(j.problems, func(a, b problem) int { return cmp.Compare(age(b), age(a)) })
	switch {
	case j.running:
		j.State = state.Running
	case slices.ContainsFunc(j.problems, func(p problem) bool { return p.severity == fatal }):
		j.State = state.Failed
	case len(j.problems) > 0:
		j.State = state.Degraded
	case j.proven && !j.cutOff:
		j.State = state.OK
	default:
		j.State = state.NotRun
	}
}
