package firstjob

import (
	"context"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/slurm"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// Late adds to the service's boot for a node whose slurmd has started without waiting, as where the agent was
// installed after it. The service then makes the first pass, which may still come before the first job.
type Late struct {
	hup.Boot
	Started time.Time

	settled, passing bool
}

// Settled implements hup.Boot.
func (l *Late) Settled() bool { return l.Boot.Settled() && l.settled }

// Reset implements hup.Boot.
func (l *Late) Reset() {
	l.Boot.Reset()
	l.settled = false
}

// Next implements hup.Boot.
func (l *Late) Next(ctx context.Context, n *node.Node) change.Work {
	if !l.Boot.Settled() {
		work := l.Boot.Next(ctx, n)
		if work != nil || !l.Boot.Settled() {
			return work
		}
	}
	s, due := owed(ctx, n)
	l.settled = !due || followed(s) || time.Since(l.Started) > n.Settings.Timeout
	if l.settled || !slurm.Look(n.Settings.Paths).Running {
		return nil
	}
	l.settled, l.passing = true, true
	return Pass{}
}

// followed reports whether the loop that ParallelCluster starts has come.
func followed(s state.State) bool {
	return slices.ContainsFunc(s.Loops, func(loop state.Loop) bool { return loop.Following && !loop.Dead && loop.Role != state.Service })
}

// Ended implements hup.Boot.
func (l *Late) Ended(s state.State, failure error) (atOnce bool) {
	if l.passing {
		l.passing = false
		return false
	}
	return l.Boot.Ended(s, failure)
}

// Pass is that first pass, as a worker gets it. It is an ordinary one, and waits for a job that has begun.
type Pass struct{}

// Name implements change.Work.
func (Pass) Name() string { return "first pass" }

// Do implements change.Work.
func (Pass) Do(ctx context.Context, n *node.Node) error {
	n.LoadProfiles(ctx)
	_, err := pass(ctx, n, hup.ForNode(n))
	return err
}
