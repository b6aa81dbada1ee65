package bootstrap

import (
	"context"
	"errors"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// mostDeaths is how often the stages' worker may die before init is given up.
const mostDeaths = 3

// Resident tells a loop when the Stages that this instance still needs are due.
type Resident struct {
	Stages  Stages
	Started time.Time

	// settled means that nothing more is to be tried until a Reset.
	settled bool
	// told is set once the state disk has been out of use for a whole timeout, and the stack has been told.
	told bool
	// undecided means that the state may be the image's, and instance metadata does not say.
	undecided bool
	deaths    int
}

// Reset is for new settings: user data may have configured the init stage just now.
func (r *Resident) Reset() { r.settled = false }

// Settled reports whether there is no point in calling Next.
func (r *Resident) Settled() bool { return r.settled }

// Next is the work to do now, or nil.
func (r *Resident) Next(ctx context.Context, n *node.Node) change.Work {
	s, unreadable := n.Store.Load(ctx)
	if unreadable != nil {
		n.Logs.Hup.Errorf("Cannot tell whether init has run, so it is not run: %v", unreadable)
	} else if s.Stages.Init == state.Unknown {
		n.Logs.Hup.Errorf("Cannot tell whether init has run, as %s was lost; `hpc-agent once` runs it again", n.Files.Document)
	}
	left, next := r.Stages.pending(n, s.Stages, unreadable), r.Stages
	onEC2 := s.Node.Kind == statefile.InstanceID && n.OnEC2(n.OwnTarget())
	r.undecided = onEC2 && left != r.Stages.pending(n, state.Stages{}, nil) && n.ID(ctx, true) == statefile.NodeID{}
	if left == (pending{}) {
		r.settled = !r.undecided
		return nil
	}
	next.GiveUp, next.Overdue = r.deaths == mostDeaths, time.Since(r.Started) > n.Settings.Timeout
	mustTell := next.Overdue && left.signal && !r.told
	if s.Any(func(a state.Attempt) bool { return a.DiskFault }) && n.Files.Writable() != nil && !mustTell {
		return nil
	}
	r.told = next.Overdue
	return next
}

// Ended takes the outcome of that work, and reports whether to call Next again at once.
func (r *Resident) Ended(s state.State, failure error) (atOnce bool) {
	gaveUp := r.deaths == mostDeaths
	if errors.Is(failure, change.ErrDied) && !gaveUp {
		r.deaths++
		return true
	}
	// An init that was cut off, though the loop lives on, is done again.
	again := s.Any(func(a state.Attempt) bool { return a.DiskFault || a.CutOff && a.Kind == state.Init })
	r.deaths, r.settled = 0, gaveUp || !again && !r.undecided
	return false
}
