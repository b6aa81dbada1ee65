package state

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// mostFailures bounds the document on a node that fails with one new file name after another.
const mostFailures = 100

// Begin puts an attempt on record as running in this process.
func (s *State) Begin(a *Attempt, now time.Time) {
	a.ID, a.Process, a.Begun, a.Started = cmp.Or(a.ID, rand.Text()), proc.Self(), s.Sequence, now
	if a.Followed() {
		s.DropTarget(a.Target)
	}
	s.Attempts = append(s.Attempts, *a)
}

// Settle takes an attempt's outcome, whether or not it was begun. One without an Error has succeeded.
func (s *State) Settle(a Attempt) {
	if a.ID != "" {
		s.Drop(func(other Attempt) bool { return other.ID == a.ID })
	}
	a.Process, a.Begun, a.Settled, a.Ended = proc.ID{}, cmp.Or(a.Begun, s.Sequence), s.Sequence, cmp.Or(a.Ended, a.Started)
	s.ended = append(s.ended, a.entry())
	if a.Kind == Init && !s.Encloses(a) {
		s.Inits = s.Sequence
	}
	if a.Reboot.Configs != nil && a.Phase == "" {
		s.EndReboot()
	}
	switch {
	case a.Error == "":
		s.succeed(a)
	case a.Followed():
		s.Attempts = append(s.Attempts, a)
	default:
		s.fail(a)
	}
}

// Encloses reports whether the attempt is a part of one that still runs.
func (s *State) Encloses(a Attempt) bool {
	return a.Parent != "" && s.Any(func(other Attempt) bool { return other.ID == a.Parent && other.Running() })
}

// Dismiss forgets a failure that nothing can mend.
func (s *State) Dismiss(a Attempt, now time.Time) {
	s.ended = append(s.ended, Entry{At: now, Work: a.String(), Outcome: Dismissed, Error: a.Error})
	s.Drop(func(other Attempt) bool { return !other.Running() && other.Is(a.Target) })
	if a.Kind == Init {
		s.Inits = s.Sequence
	}
}

// Lose records that something may have been forgotten. It leaves the node degraded.
func (s *State) Lose(source, why string, now time.Time) {
	s.Settle(Attempt{
		Target: Target{Kind: Lost, Source: source}, Optional: true, Started: now,
		Error: why + "; check the node, then run `hpc-agent retry --dismiss`",
	})
}

// fail replaces an earlier failure of the same work.
func (s *State) fail(failed Attempt) {
	earlier := func(other Attempt) bool { return !other.Running() && other.Is(failed.Target) }
	if other := s.Attempt(earlier); other != nil {
		if other.Hook == "" {
			failed.Hook = "" // a set-up that fails again in a hook has still never succeeded
		}
		failed.Stage, failed.Named = failed.Stage || other.Stage, failed.Named && other.Named
		failed.Version, failed.Downs = cmp.Or(failed.Version, other.Version), other.Downs
	}
	s.Drop(earlier)
	s.Attempts = append(s.Attempts, failed)
	if failed.Kind == Init && !failed.Misnamed && s.Init.SetUpWith == nil && !s.SetUp {
		s.Init.SetUpWith = failed.ConfigSets
	}
	kept := func(a Attempt) bool { return a.Running() || a.Followed() }
	if failures := slices.DeleteFunc(slices.Clone(s.Attempts), kept); len(failures) > mostFailures {
		s.Drop(func(a Attempt) bool { return !kept(a) && a.Is(failures[0].Target) })
	}
}

// succeed clears the failures that an attempt has mended, and no other.
func (s *State) succeed(done Attempt) {
	if last := s.Init; done.Applies != nil {
		// Whichever config sets come first are the node's set-up, and more of the same version undo none of it.
		s.Init, s.Init.Sequence, s.Init.SetUpWith = *done.Applies, s.Sequence, last.SetUpWith
		if last.SetUpWith == nil {
			s.Init.SetUpWith = done.ConfigSets
		}
		leftOut := len(Without(last.SetUpWith, done.ConfigSets)) > 0
		s.Init.InPart = done.Applies.InPart && !done.Skipped && leftOut && (last.InPart || last.Version != done.Version)
	}
	s.SetUp = s.SetUp || done.Kind == Init
	if done.Reboot.Done {
		s.Reboots = Without(s.Reboots, []string{done.Version})
	}
	var kept []Attempt
	for _, other := range s.Attempts {
		left, stays := supersede(other, done)
		if stays {
			kept = append(kept, left)
		}
	}
	s.Attempts = kept
}

// supersede returns what is left of a failure after done has succeeded.
func supersede(failed, done Attempt) (left Attempt, stays bool) {
	earlier := failed.Settled <= done.Begun
	bothStages := failed.Stage && done.Stage
	switch {
	case failed.Running() || failed.Followed():
		return failed, true
	case done.Followed():
		// Each update signals a wait condition of its own, so only a run without a FAILURE can end the last one.
		rerun := (failed.Kind == Signal || failed.Misnamed) && failed.Hook == done.Source || failed.Hook == Unknown
		restored := failed.Kind == Lost && failed.Source == done.Source
		return failed, (!rerun || !earlier) && !restored
	case failed.Within != nil && done.Kind == Init && earlier:
		// The FAILURE that an init sent is over when that init has run again without sending one.
		return failed, !sameSubject(*failed.Within, done.Target, done.Stage) || len(Without(failed.Within.ConfigSets, done.ConfigSets)) > 0
	case failed.Kind != done.Kind, done.Skipped && failed.Version != "":
		return failed, true
	case failed.SignalID != "" && done.SignalID != "" && failed.SignalID != done.SignalID && !bothStages:
		return failed, true
	case bothStages && (failed.Kind != Init || misdirected(failed, done)):
		return failed, false
	case !sameSubject(failed.Target, done.Target, bothStages && (failed.Named || !done.Named)):
		return failed, true
	case len(failed.Configs) > 0 && len(Without(failed.Configs, done.Configs)) == 0:
		return failed, false
	case len(failed.ConfigSets) == 0:
		// An imported init may not name its sets. No hook mends such a set-up.
		return failed, failed.Kind == Init && failed.Hook == "" && done.Hook != ""
	}
	failed.ConfigSets = Without(failed.ConfigSets, done.ConfigSets)
	return failed, len(failed.ConfigSets) > 0
}

// misdirected reports whether an init stage failed for a wrong name, and now has the right one.
func misdirected(failed, done Attempt) bool {
	unread := failed.Version == ""
	return failed.Misnamed || unread && (failed.Refused || slices.Equal(failed.ConfigSets, done.ConfigSets))
}

// sameSubject can take the init stage for one piece of work even if its document has moved.
func sameSubject(failed, done Target, mayMove bool) bool {
	sameSource := failed.Source == done.Source || failed.Source == "" || mayMove
	anyResource := failed.Kind == Init && (failed.Resource == "" || done.Resource == "")
	return sameSource && (failed.Resource == done.Resource || anyResource)
}

// failOrphans settles the attempts whose process is dead.
func (s *State) failOrphans(dead map[proc.ID]bool, now time.Time) {
	for _, a := range slices.Backward(slices.Clone(s.Attempts)) {
		if !dead[a.Process] {
			continue
		}
		if a.Phase == Undoing || a.Phase == Returning {
			a.Orphan = true
			s.Settle(a) // its failure has been counted
			continue
		}
		a.Orphan, a.Error = a.Gated, fmt.Sprintf("the run (process %d) died before it finished", a.Process.PID)
		switch {
		case a.Followed():
			a.Error, a.CutOff, a.Ended = "its pass was killed", a.Kills == 0, now
			a.Kills++
			// Once may be a reboot. A hook that keeps killing its pass is failing, and must not starve the others.
			if !a.CutOff {
				a.Failures, a.Slow = a.Failures+1, true
			}
		case s.Run.Process == a.Process && s.Run.Current != "":
			a.Error, a.Version = a.Error+", in step "+s.Run.Current, s.Run.Version
		}
		s.Settle(a)
	}
	s.Loops = slices.DeleteFunc(s.Loops, func(loop Loop) bool { return dead[loop.Process] && (!loop.Watches() || !loop.Process.ThisBoot()) })
	for i, loop := range s.Loops {
		s.Loops[i].Dead = dead[loop.Process]
	}
}

// processes are those that the document takes for running.
func (s *State) processes() (all []proc.ID) {
	for _, a := range s.Attempts {
		if a.Running() {
			all = append(all, a.Process)
		}
	}
	for _, loop := range s.Loops {
		all = append(all, loop.Process)
	}
	return all
}
