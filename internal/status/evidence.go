package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Evidence is the part of a report that a rollout goes by.
type Evidence struct {
	// Kind is nil in the reports of releases that gave no evidence.
	Kind *Kind `json:"kind,omitempty"`
	// Interval is the seconds between the node's polls. It is zero if no loop watches the metadata.
	Interval float64 `json:"interval_seconds,omitempty"`
	// Busy says that the node has a job, for which an update would wait.
	Busy bool `json:"busy,omitempty"`
	// Watched says that it reports at each poll, as a rollout has asked. Trial says that it is also to have the candidate.
	Watched bool `json:"watched,omitempty"`
	Trial   bool `json:"trial,omitempty"`
	// Steady is for how many seconds its loop has been reporting this same standing, without a break.
	Steady float64 `json:"steady_seconds,omitempty"`

	// Waited says that the update to the version that it has seen was held back at first.
	Waited bool `json:"waited,omitempty"`
	// Tried is the last candidate that it began.
	Tried string `json:"tried,omitempty"`
	// Skipped says that it reached the applied version without running anything.
	Skipped bool `json:"skipped,omitempty"`
	// FailedOn is the version whose update has failed.
	FailedOn string `json:"failed_on,omitempty"`
	// Ill says that some checks failed both before and after its last update.
	Ill bool `json:"ill,omitempty"`

	// RebootBy is set while it reboots for an update. It is the time, by the clock of the report's At, by which it is to be back.
	RebootBy time.Time `json:"reboot_by,omitzero"`
	// NeedsReboot says that it has done all of an update but the reboot, which it may not do.
	NeedsReboot bool `json:"needs_reboot,omitempty"`
	// PoweredDown says that it is gone because Slurm had no more use for it.
	PoweredDown bool `json:"powered_down,omitempty"`
}

// Kind is what a node takes from a document. Nodes of one kind run the same change.
type Kind struct {
	// Resource and ConfigSets are what updates.configsets keeps applied.
	Resource   string   `json:"resource,omitempty"`
	ConfigSets []string `json:"config_sets,omitempty"`
	// Hooks are the paths that its hooks watch, in order.
	Hooks []string `json:"hooks,omitempty"`
	// Digest stands for all of those if a report has no room for them.
	Digest string `json:"digest,omitempty"`
}

// Name is "" for a node that takes nothing from a document.
func (k Kind) Name() string {
	var parts []string
	if len(k.ConfigSets) > 0 {
		parts = append(parts, strings.TrimPrefix(k.Resource+"/", "/")+strings.Join(k.ConfigSets, ","))
	}
	return strings.Join(append(parts, k.Hooks...), " + ") + k.Digest
}

func (k Kind) bounded() Kind {
	fits := len(fitting(k.ConfigSets)) == len(k.ConfigSets) && len(fitting(k.Hooks)) == len(k.Hooks) && len(k.Resource) <= node.LongestName
	if !fits {
		return Kind{Digest: metadata.Digest(k.Name())}
	}
	k.Digest = fault.Shorten(k.Digest, node.LongestName)
	return k
}

func (v Status) evidence() Evidence {
	watch := v.Seen.Watch
	return Evidence{
		Kind: new(v.kind()), Interval: v.interval.Seconds(), Busy: v.busy, FailedOn: v.failedOn, Skipped: v.Skipped, Ill: v.Ill,
		RebootBy: v.RebootBy, NeedsReboot: v.NeedsReboot,
		Watched: v.interval > 0 && (watch.Called || watch.Trial && !v.Held),
	}
}

func (v Status) kind() (kind Kind) {
	if sets := v.settings.UpdateSets(nil); len(sets) > 0 {
		kind.Resource, kind.ConfigSets = v.settings.Init.Resource, sets
	}
	for _, hook := range v.Hooks {
		followsStack := v.besideStack && hook.Source == state.ClusterUpdate
		if hook.Kind == state.Hook && hook.Source != state.ConfigSetsHook && !followsStack {
			kind.Hooks = append(kind.Hooks, hook.Resource)
		}
	}
	kind.Hooks = slices.Compact(slices.Sorted(slices.Values(kind.Hooks)))
	return kind
}

// failedOn is the version of the newest update or init that has failed, and is not being tried again.
func failedOn(s state.State) string {
	var newest state.Attempt
	for _, a := range s.Attempts {
		if a.Error != "" && a.Version != "" && !a.Running() && !a.CutOff && a.Settled >= newest.Settled {
			newest = a
		}
	}
	return newest.Version
}

// follow adds what only the report before this one can tell.
func (r *Report) follow(last Report, onCandidate bool) {
	r.Waited, r.Tried = r.Held || last.Waited && last.Seen == r.Seen, last.Tried
	r.Trial = r.Watched && onCandidate
	if onCandidate && (r.Detail == Applying || r.Applied == r.Seen || r.FailedOn == r.Seen) {
		r.Tried = r.Seen
	}
	// The update has stopped the loop. A rollout must not wait any longer for that than for a dead node.
	if r.Stopped && last.Watched {
		r.Watched, r.Trial, r.Refresh, r.Interval = true, last.Trial, last.Refresh, last.Interval
	}
}

// streak is an unbroken run of reports that say the same. It goes by the monotonic clock.
type streak struct {
	standing    string
	began, last time.Time
}

// extend returns how long the streak has lasted, with this report.
func (s *streak) extend(r Report) time.Duration {
	const longestGap = 2.5
	now, standing := time.Now(), fmt.Sprintln(r.Applied, r.Seen, r.Error, r.Partial, r.Watched)
	if standing != s.standing || now.Sub(s.last).Seconds() > longestGap*max(r.Refresh, 1) {
		s.standing, s.began = standing, now
	}
	s.last = now
	return now.Sub(s.began).Truncate(time.Millisecond)
}

// poweringDown takes a Slurm that is slow to answer for one that has not asked for it.
func poweringDown(ctx context.Context, n *node.Node) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return gate.PoweringDown(ctx, n)
}

// hasJob looks afresh. On a node whose updates do not wait, a job makes no difference.
func (v Status) hasJob() bool {
	return v.slurm.Compute && v.settings.Updates.When == config.Idle && v.settings.Metadata != "" && gate.HasJob(*v.settings, v.slurm)
}
