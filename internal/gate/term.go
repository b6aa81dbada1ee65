package gate

import (
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// term is the kind of hold that a node needs.
type term int

const (
	none term = iota
	// lease is for an update that only waits. An instance that is killed then blocks its name for no longer.
	lease
	// long is for a node that is being changed, or has been left half changed.
	long
)

const (
	leaseLength  = 10 * time.Minute
	leaseRenewal = 5 * time.Minute
	longRenewal  = 30 * time.Minute
	// margin is what a long hold lasts beyond its next renewal and one whole pass.
	margin = 15 * time.Minute
)

func (t term) length(settings config.Settings) time.Duration {
	if t == lease {
		return leaseLength
	}
	return longRenewal + settings.Timeout + margin
}

// renewIn is zero for a hold that is unconfirmed, or whose clock has been set back.
func renewIn(held state.Hold) time.Duration {
	due := held.Renewed.Add(longRenewal)
	if held.Lease {
		// A job is running, so all its nodes renew at the same instant.
		due = held.Renewed.Add(time.Minute + leaseRenewal).Truncate(leaseRenewal)
	}
	if time.Since(held.Renewed) < 0 {
		return 0
	}
	return max(time.Until(due), 0)
}

// wanted is the hold that is to keep jobs off the node between passes.
func wanted(settings config.Settings, s state.State) term {
	held, pass := holdOf(s), s.Passes[state.HooksFeed]
	switch {
	case held.Reboot:
		return long
	case settings.Updates.When != config.Idle || !s.Slurm.Compute:
		return none
	case HeldFor(settings, s) != "", redoneAtOnce(settings, s), pass.Wait.ForSlurm() && held.Holder.Alive():
		return long
	case pass.Wait.ForSlurm():
		return lease
	}
	return none
}

// redoneAtOnce reports whether an update was cut off, or its record lost. No job should meet half of it.
func redoneAtOnce(settings config.Settings, s state.State) bool {
	pass := s.Passes[state.HooksFeed]
	if pass.Lost && len(settings.Updates.ConfigSets) > 0 {
		return true
	}
	return pass.Wait.For != state.ForPause && slices.ContainsFunc(s.Results(state.HooksFeed, time.Now()), func(hook state.Result) bool {
		return hook.Unfinished && (hook.Attempt.Failures == 0 || hook.Attempt.Phase != "")
	})
}

// HeldFor names the hook whose failure keeps jobs off the node, if one does.
func HeldFor(settings config.Settings, s state.State) (hook string) {
	if updates := settings.Updates; updates.When != config.Idle || updates.OnFailure != config.Hold || !s.Slurm.Compute {
		return ""
	}
	for _, result := range s.Results(state.HooksFeed, time.Now()) {
		if leftChanged(settings, s, result) {
			return result.Source
		}
	}
	return ""
}

// leftChanged lets a failed hook that has no cfn-init, such as a notification, cost no node unless that was asked for.
func leftChanged(settings config.Settings, s state.State, hook state.Result) bool {
	if hook.Source == state.ConfigSetsHook {
		a := hook.Attempt
		takenBack := a.Undo.Done && a.Undo.Sound && a.Phase == ""
		return hook.Unfinished && !takenBack
	}
	initFailed := s.Any(func(a state.Attempt) bool { return a.Kind == state.Init && a.Hook == hook.Source && !a.Running() })
	return initFailed || hook.Unfinished && settings.Updates.OnFailureChosen
}

func needsTending(held *state.Hold, want term) bool {
	switch {
	case held == nil:
		return want != none
	case want == none:
		return !held.Holder.Alive()
	}
	return held.Lease != (want == lease) || renewIn(*held) == 0
}
