package hup

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/hup/internal/hooks"
	"github.com/hpc-agent/hpc-agent/hup/internal/timer"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// task is one thing that the loop keeps going: the bootstrap, or a feed. Each has at most one worker.
type task struct {
	feed state.Feed
	// next is when its next round is due. Zero is at once.
	next time.Time
	// done is nil unless its work is running. failure is how the last work ended.
	done    chan error
	failure error
	// forced asks for a pass even if the input is the same, as what an update waited for has changed.
	forced bool
	// resuming says that its last work was to finish an update that had been cut off.
	resuming bool

	lastPoll             feed.Input
	pollError, passError string
	// busySince is when other work began to keep its passes from starting.
	busySince time.Time
}

func (t *task) running() bool { return t.done != nil }

// collect reports whether the work has ended since the last call.
func (t *task) collect() bool {
	select {
	case t.failure = <-t.done:
		t.done = nil
		return true
	default:
		return false
	}
}

// due lets rounds that fall on nearly the same instant share one waking.
func (t *task) due(interval time.Duration) bool {
	return !t.running() && (t.forced || time.Until(t.next) <= min(interval/20, 50*time.Millisecond))
}

func (t *task) rest(pause time.Duration) { t.next = time.Now().Add(min(pause, untilWoken/4)) }

// left is the time until its next round. The end of its work wakes the loop.
func (t *task) left() time.Duration {
	if t.running() {
		return untilWoken
	}
	return time.Until(t.next)
}

// heldUp makes it an error that other work has kept passes from starting for longer than limit.
func (t *task) heldUp(reason string, limit time.Duration) {
	t.busySince = cmp.Or(t.busySince, time.Now())
	if time.Since(t.busySince) > limit {
		t.passError = "no update can start: it has waited longer than the timeout for " + reason
	}
}

// workLimit allows for the signal that follows a timeout.
func (l *loop) workLimit() time.Duration { return l.Node.Settings.Timeout + 3*time.Minute }

func (l *loop) start(ctx context.Context, t *task, work change.Work) {
	n, done := l.Node, make(chan error, 1)
	worker := change.Worker{
		Settings: n.Settings, Secrets: n.Masker.Known(), Limit: l.workLimit(),
		Console: l.Console, Verbose: l.Verbose || l.config.Main.Verbose, Stamped: l.role.trigger, Hup: t.feed != "",
	}
	t.done = done
	l.show(ctx) // before the worker reports, which tells of this loop too
	go func() {
		if l.OwnProcess {
			done <- worker.Do(ctx, work)
		} else {
			done <- change.DoHere(ctx, n, work)
		}
		l.rouse()
	}()
}

// polled takes a feed's newest input, and starts a pass if there is anything to do.
func (l *loop) polled(ctx context.Context, t *task, input feed.Input, stamp string) (started bool) {
	input.Stamp, input.ReadError = stamp, fault.Steady(t.pollError, input.ReadError)
	input.Backoff = state.Backoff{Daemon: true}
	if !l.role.likePython {
		input.Backoff = state.NewBackoff(l.interval(), l.Node.Settings.MaxRetries)
	}
	forced := t.forced
	t.lastPoll, t.pollError, t.forced = input, input.ReadError, false
	if !input.Read || !forced && !input.Needed(l.Node, l.state, t.feed) {
		t.passError, t.busySince = "", time.Time{}
		return false
	}
	work := &PassWork{Feed: t.feed, Input: input, Config: l.config.Config}
	if t == &l.trigger {
		work.Config = Config{Main: hooks.Main{Umask: 0o022}}
	}
	l.start(ctx, t, work)
	return true
}

// logPoll tells of a failed poll only when that is news.
func (l *loop) logPoll(before, now string) {
	switch {
	case fault.Steady(before, now) == before:
	case now != "":
		l.log.Errorf("Could not read metadata: %s", now)
	default:
		l.log.Info("Metadata can be read again")
	}
}

// retryIn is the time until a failure is due again. One that is overdue could not be run just now, and
// spinning on it would not help.
func (l *loop) retryIn(t *task) time.Duration {
	wait, failing := l.state.RetryIn(t.feed, time.Now())
	if !failing || l.role.likePython {
		return untilWoken
	}
	return cmp.Or(wait, min(l.interval(), 30*time.Second))
}

// PassWork is a pass as a worker gets it.
type PassWork struct {
	Feed   state.Feed
	Input  feed.Input
	Config Config
	// Reboot asks for the one that an update awaits, in place of a pass.
	Reboot bool
	// Script has the timer's own script run in place of a pass.
	Script bool
	// Resume has nothing done but the rest of an update that was cut off. It needs no Input.
	Resume bool
}

// Name implements change.Work.
func (*PassWork) Name() string { return "pass" }

// Do implements change.Work. It gives way to another pass that is running, or has run since the poll.
func (w *PassWork) Do(ctx context.Context, n *node.Node) error {
	if w.Script {
		return timer.Find(n).RunScript(ctx)
	}
	if w.Reboot {
		return reboot(ctx, n)
	}
	if n.InWorker {
		syscall.Umask(w.Config.Main.Umask)
	}
	if w.Input.Read {
		n.KnownAs(w.Input.Node)
	}
	pass := feed.Pass{Engine: change.NewEngine(n), Feed: hooks.Feed{Node: n, Feed: w.Feed, Config: w.Config}, Timeout: 100 * time.Millisecond}
	if w.Feed == state.TriggerFeed {
		pass.Feed = timer.Find(n)
	}
	read := func(ctx context.Context) (feed.Input, error) {
		s, err := n.Store.Load(ctx)
		if err == nil && (feed.Stamp(n, s, w.Feed) != w.Input.Stamp || busy(s, w.Feed) != "") {
			err = change.ErrStale
		}
		return w.Input, err
	}
	if w.Resume {
		read = nil
	}
	err := pass.Run(ctx, read)
	if errors.Is(err, statefile.ErrBusy) || errors.Is(err, state.ErrOldLoop) {
		return change.ErrStale
	}
	return err
}

func reboot(ctx context.Context, n *node.Node) error {
	ctx, cancel := fault.WithTimeout(ctx, n.Settings.Timeout)
	defer cancel()
	release, err := n.Files.PassLock(state.HooksFeed).Try()
	if errors.Is(err, statefile.ErrBusy) {
		return change.ErrStale
	} else if err != nil {
		return err
	}
	defer release()
	return change.NewEngine(n).Reboot(ctx)
}

// busy names what a feed's pass must not start beside. No site's hook holds ParallelCluster's own update up.
func busy(s state.State, name state.Feed) (reason string) {
	for _, a := range s.Attempts {
		inSiteHook := a.Hook != "" && a.Hook != state.ClusterUpdate
		switch {
		case !a.Running():
		case a.Followed() && (name == state.HooksFeed || a.Feed() != state.HooksFeed):
			return "another pass to end"
		case name == state.TriggerFeed || a.Followed() || inSiteHook && name != state.HooksFeed:
		case a.Stage:
			return "the bootstrap to end"
		default:
			reason = "cfn-init to end"
		}
	}
	return reason
}
