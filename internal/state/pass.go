package state

import (
	"cmp"
	"math"
	"reflect"
	"slices"
	"time"
)

// Feed names a source of changes. Each has its own passes, so that one never waits behind another.
type Feed string

// The feeds.
const (
	HooksFeed Feed = "hooks"
	// ClusterHookFeed has the one hook named ClusterUpdate.
	ClusterHookFeed Feed = "cluster-hook"
	TriggerFeed     Feed = "trigger"
)

// HookFeeds are the two that share the hooks' configuration and Values, the more urgent first.
func HookFeeds() []Feed { return []Feed{ClusterHookFeed, HooksFeed} }

// Values are what the hooks have applied.
type Values struct {
	// ByKey has the keys of Files.HookValues. It is nil until that file has been read.
	ByKey map[string]BlobID `json:"by_key,omitzero"`
	// Replaces is the stamp of the file that these are newer than. Any other has been exported, or changed by another program.
	Replaces string `json:"replaces,omitempty"`
	// UpdateSets are the config sets that the value of updates.configsets stands for. Nil is unknown.
	UpdateSets []string `json:"update_sets,omitzero"`
}

// Checkpoint is the version of ParallelCluster's trigger that the node has applied.
type Checkpoint struct {
	Version string `json:"version,omitempty"`
	// Known is false while only Files.Checkpoint says so. ParallelCluster's script writes that before Chef has run.
	Known bool `json:"known,omitempty"`
	// Replaces is as in Values.
	Replaces string `json:"replaces,omitempty"`
}

// Pass is what a feed's last pass found.
type Pass struct {
	// Sequence and At are those of its last change.
	Sequence uint64    `json:"sequence"`
	At       time.Time `json:"at,omitzero"`
	// Inputs is the digest of all that it went by, or "" if it has not finished. Inits is State.Inits as it began.
	Inputs  string  `json:"inputs,omitempty"`
	Inits   uint64  `json:"inits,omitempty"`
	Backoff Backoff `json:"backoff,omitzero"`
	Watches []Watch `json:"watches,omitempty"`
	// Stack and Resources are what those watch.
	Stack     string   `json:"stack,omitempty"`
	Resources []string `json:"resources,omitempty"`
	// Applied is the last version for which every one was Current.
	Applied Applied `json:"applied,omitzero"`
	// Ran is the last version for which an action has succeeded.
	Ran string `json:"ran,omitempty"`
	// Error is why it could not read or record everything.
	Error string `json:"error,omitempty"`
	// Wait is why work that is due has not run, and has not since WaitSince.
	Wait      Wait      `json:"wait,omitzero"`
	WaitSince time.Time `json:"wait_since,omitzero"`
	// Lost tells the next pass that damage has left no way to know what the node has applied.
	Lost bool `json:"lost,omitempty"`
}

// Watch is one Followed target in a Pass.
type Watch struct {
	Target
	// Behind means that its newest value is unread, or is waiting its turn.
	Behind bool `json:"behind,omitempty"`
	// Error is why it has no value.
	Error   string    `json:"error,omitempty"`
	LastRun time.Time `json:"last_run,omitzero"`
	Seconds float64   `json:"seconds,omitempty"`
}

// EditPass changes a feed's Pass, and dates it if that made a difference.
func (s *State) EditPass(feed Feed, now time.Time, edit func(*Pass)) {
	before := s.Passes[feed]
	pass := before
	pass.Watches = slices.Clone(pass.Watches)
	edit(&pass)
	if reflect.DeepEqual(before, pass) {
		return
	}
	if s.Passes == nil {
		s.Passes = map[Feed]Pass{}
	}
	pass.Sequence, pass.At = s.Sequence, now
	s.Passes[feed] = pass
}

// FollowsTrigger reports whether our loop has taken ParallelCluster's timer over.
func (s *State) FollowsTrigger() bool {
	return len(s.Passes[TriggerFeed].Watches) > 0 || slices.ContainsFunc(s.Loops, func(loop Loop) bool { return loop.Role == Timer })
}

// LoseValues has the hooks' next passes assume nothing of what the node has applied.
func (s *State) LoseValues() {
	for _, feed := range HookFeeds() {
		s.EditPass(feed, time.Time{}, func(pass *Pass) { pass.Lost, pass.Inputs = true, "" })
	}
}

// The states of a Result, besides Running.
const (
	// Current: the node has applied the newest value.
	Current = "current"
	// Waiting: its resource is being updated or could not be read, or its turn has not come.
	Waiting = "waiting"
	Failing = "failing"
	// Parked: it has used up its retries, and waits for new metadata.
	Parked = "parked"
)

// Result is how a Watch stands, going by its open attempt too.
type Result struct {
	Watch
	State string
	// Attempt is zero unless it is Unfinished: the node may then be half-way between two values.
	Attempt    Attempt
	Unfinished bool
	// NextRetry is zero unless a loop is to try again, or to look for evidence again.
	NextRetry time.Time
}

// Results are those of a feed's last pass, in the order of the configuration.
func (s *State) Results(feed Feed, now time.Time) (results []Result) {
	pass := s.Passes[feed]
	for _, watch := range pass.Watches {
		result := Result{Watch: watch, State: Current}
		if open := s.Open(watch.Target); open != nil {
			result.Attempt, result.Unfinished, result.Error = *open, true, cmp.Or(watch.Error, open.Error)
		}
		switch a := result.Attempt; {
		case a.Running():
			result.State = Running
		case watch.Behind || result.Unfinished && a.Failures == 0:
			result.State = Waiting
		case pass.Backoff.Parked(a.Move):
			result.State = Parked
		case result.Unfinished:
			result.State = Failing
		}
		looksAgain := result.State == Failing || result.State == Parked && result.Attempt.Unseen
		if looksAgain && pass.Backoff.First > 0 {
			result.NextRetry = pass.Backoff.Next(result.Attempt, now)
		}
		results = append(results, result)
	}
	return results
}

// RetryIn is how long it is until one of a feed's failures is due again.
func (s *State) RetryIn(feed Feed, now time.Time) (wait time.Duration, failing bool) {
	wait = math.MaxInt64
	if !s.Any(func(a Attempt) bool { return a.Failures > 0 }) {
		return wait, false
	}
	for _, result := range s.Results(feed, now) {
		if result.State == Failing || !result.NextRetry.IsZero() {
			wait, failing = min(wait, max(0, result.NextRetry.Sub(now))), true
		}
	}
	return wait, failing
}

// FromDocument reports whether the feed's stored values came from a document, and not from a stack.
func (p Pass) FromDocument() bool { return len(p.Watches) > 0 && p.Stack == "" }
