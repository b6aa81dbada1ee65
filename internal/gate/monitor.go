package gate

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/slurm"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

const never = time.Duration(math.MaxInt64)

// WaitMonitor serves a loop between passes. It tells when a pass would decide otherwise than the last one did,
// at less cost than a pass, and it renews or releases the hold even while no metadata can be read.
type WaitMonitor struct {
	Node *node.Node
	// Wake is called, from another goroutine, when the last job step on the node, or a job without one, has ended.
	Wake func()
	// During runs the work that may have to wait for Slurm, within a limit. Most looks have none.
	During func(_ context.Context, limit time.Duration, work func(context.Context))

	// last is the pass that Due last saw, and active is whether there was a wait or a hold then.
	last   state.Pass
	active bool
	// unchecked is set for a hold that this process found at its start. Slurm may no longer have it.
	started, unchecked bool
	// passes paces those that are asked for but do not come about, and questions what is put to Slurm.
	passes, questions pace
	failure           string

	// slurmdDue is until when a slurmd may still start on this new instance.
	slurmdDue time.Time

	unwatch   func()
	stepEnded atomic.Bool
	// watched is a job that was still running after the watch last fired. Its end will fire it again.
	watched string
}

// Due reports whether to make a pass over the hooks, and otherwise how soon to ask again if nothing wakes the loop.
func (m *WaitMonitor) Due(ctx context.Context, s state.State) (due bool, again time.Duration) {
	n, last := m.Node, s.Passes[state.HooksFeed]
	m.awaitSlurmd(ctx, &s)
	held, want := holdOf(s), wanted(n.Settings, s)
	m.follow(last, s.Hold != nil)
	if m.outdated(s) {
		again = m.passes.left(time.Now())
		if again == 0 {
			m.passes.tried(time.Now(), n.Settings.Interval)
		}
		return again == 0, again
	}
	m.passes = pace{}

	untended := m.unchecked && !held.Holder.Alive() || needsTending(s.Hold, want)
	if m.stepEnded.Swap(false) {
		m.questions.restart(time.Now())
		m.watched = ""
	}
	// Each renewal asks all the same, in case slurmd has missed the job's end.
	endIsWatched := m.watched != "" && m.watched == held.Job && !untended
	inDoubt := last.Wait.ForSlurm() && (last.Wait.For != state.ForJobs || !endIsWatched && !m.stepRuns(s))
	if !untended && !inDoubt {
		again = PauseEndsIn(s, last.Wait)
		if s.Hold != nil {
			again = min(again, max(renewIn(held), soonest))
		}
		return false, again
	}
	if wait := m.questions.left(time.Now()); wait > 0 {
		return false, wait
	}
	m.During(ctx, time.Minute, func(ctx context.Context) {
		due = inDoubt && m.slurmDisagrees(ctx, s)
		if untended && !due && last.Wait.For != state.ForScheduler {
			m.tend(ctx, want)
		}
	})
	again = m.questions.tried(time.Now(), n.Settings.Interval)
	if due {
		return true, 0
	}
	return false, again
}

// awaitSlurmd is for an instance whose slurmd starts after its first pass. It must not wait for another to free
// a hold that it has inherited. A machine without Slurm's commands is looked at only once.
func (m *WaitMonitor) awaitSlurmd(ctx context.Context, s *state.State) {
	settings := m.Node.Settings
	if s.Slurm.Compute || settings.Updates.When != config.Idle || len(s.Passes[state.HooksFeed].Watches) == 0 {
		return
	}
	if m.slurmdDue.IsZero() {
		m.slurmdDue = time.Now()
		if slurm.Installed(settings.Paths) {
			m.slurmdDue = m.slurmdDue.Add(settings.Timeout)
		}
	}
	if time.Now().Before(m.slurmdDue) {
		noticeSlurm(ctx, m.Node, s)
	}
}

// follow takes note of the last pass.
func (m *WaitMonitor) follow(last state.Pass, holding bool) {
	if m.started && (last.Wait.For != m.last.Wait.For || !m.active) {
		m.Close()
		m.questions.restart(time.Now())
	}
	m.unchecked = holding && (!m.started || m.unchecked && last.Sequence == m.last.Sequence)
	m.started, m.last, m.active = true, last, holding || last.Wait.For != "" || m.failure != ""
}

// outdated reports whether a pause has begun or ended since the last pass, or updates no longer wait for jobs.
func (m *WaitMonitor) outdated(s state.State) bool {
	paused := Pausing(s, time.Now()).For != ""
	if m.last.Wait.ForSlurm() {
		return m.Node.Settings.Updates.When != config.Idle || !s.Slurm.Compute || paused
	}
	return m.last.Wait.For == state.ForPause && !paused
}

// stepRuns starts no process and asks nobody. It says no where slurmd's folder cannot be watched, so that
// asking the controller stands in for it.
func (m *WaitMonitor) stepRuns(s state.State) bool {
	steps := slurm.Steps{Dir: s.Slurm.Spool, Node: holdOf(s).Name}
	if m.unwatch == nil && steps.Dir != "" {
		m.unwatch, _ = steps.Watch(func() {
			if !steps.Running() {
				m.stepEnded.Store(true)
				m.Wake()
			}
		})
	}
	return m.unwatch != nil && steps.Running()
}

// slurmDisagrees reports whether the reason for a wait is out of date.
func (m *WaitMonitor) slurmDisagrees(ctx context.Context, s state.State) bool {
	held := holdOf(s)
	switch m.last.Wait.For {
	case state.ForJobs:
		here, err := locate(ctx, m.Node, s)
		if err != nil || held.Job == "" {
			return true
		}
		job, has := here.StillHas(ctx, held.Job, held.JobNodes)
		m.watched = ""
		if m.unwatch != nil && s.Slurm.Started && !job.Booting && !job.Ending {
			m.watched = job.ID
		}
		return !has
	case state.ForReboot:
		pending, err := RebootPending(ctx, m.Node)
		return err != nil || !pending
	case state.ForScheduler:
		_, err := Check(ctx, m.Node)
		return err == nil || unanswered(err).Wait != m.last.Wait
	}
	return false
}

// tend leaves the hold to a pass or a retry that is at work, or that has been since the last look.
func (m *WaitMonitor) tend(ctx context.Context, want term) {
	n := m.Node
	release, err := n.Files.PassLock(state.HooksFeed).Try()
	if err != nil {
		return
	}
	defer release()
	s, err := n.Store.Load(ctx)
	inUse := s.Hold != nil && s.Hold.Holder.Alive()
	if err != nil || s.Passes[state.HooksFeed].Sequence != m.last.Sequence || inUse && want != long {
		return
	}
	switch err := tend(ctx, n, want); {
	case err == nil:
		m.unchecked, m.failure = false, ""
	case err.Error() != m.failure:
		m.failure = err.Error()
		n.Logs.Hup.Warnf("Will keep trying: %v", err)
	}
}

// Close ends the watch on job steps.
func (m *WaitMonitor) Close() {
	if m.unwatch != nil {
		m.unwatch()
		m.unwatch, m.watched = nil, ""
	}
}
