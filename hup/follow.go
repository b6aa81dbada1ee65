package hup

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/hup/internal/hooks"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// followHooks does one round of the hooks' two feeds, and returns the time until the next.
func (l *loop) followHooks(ctx context.Context) time.Duration {
	both := []*task{&l.cluster, &l.site}
	// An empty feed has no rounds, but the site's also stands for a node without hooks.
	if !l.config.Has(state.ClusterHookFeed) && !l.cluster.running() {
		both = both[1:]
	}
	if slices.ContainsFunc(both, func(t *task) bool { return t.due(l.interval()) }) {
		l.hooksRound(ctx)
		l.reboot(ctx)
	}
	return min(both[0].left(), l.site.left())
}

func (l *loop) hooksRound(ctx context.Context) {
	restAll := func(pause time.Duration) {
		l.site.rest(pause)
		l.cluster.rest(pause)
		l.site.forced, l.cluster.forced = false, false
	}
	if reason, pause := l.standBy(ctx); reason != "" {
		l.standing = state.Standing{Activity: "standing by: " + reason}
		restAll(pause)
		return
	}
	hasHooks := l.config.refresh(ctx, l)
	if l.resume(ctx) {
		return
	}
	if !hasHooks {
		l.standing = state.Standing{Activity: "waiting for something to follow", NoHook: l.watchDocument(ctx)}
		restAll(l.idlePause())
		return
	}
	l.heartbeat()
	l.standing = l.following()
	free := l.freeTasks()
	if len(free) == 0 {
		return
	}
	if l.quiet(ctx, free) {
		for _, t := range free {
			t.rest(l.hooksPause(t))
		}
		l.standing = l.following()
		return
	}
	if l.config.clusterSource == nil {
		l.pollHooks(ctx, free, l.config.source)
		return
	}
	for _, t := range free {
		source := l.config.source
		if t == &l.cluster {
			source = l.config.clusterSource
		}
		if t.due(l.interval()) {
			l.pollHooks(ctx, []*task{t}, source)
		}
	}
}

// resume has a worker finish an update that was cut off. It comes before the poll, which that update may have broken.
func (l *loop) resume(ctx context.Context) (started bool) {
	held := l.site.running() || l.cluster.running() || busy(l.state, state.HooksFeed) != "" || gate.Pausing(l.state, time.Now()).For != ""
	if l.state.Unfinished() == nil || held {
		return false
	}
	l.standing, l.site.resuming = l.following(), true
	l.start(ctx, &l.site, &PassWork{Feed: state.HooksFeed, Config: l.config.Config, Resume: true})
	return true
}

// reboot has a worker ask for the one that an update awaits. It follows the poll, which may have withdrawn that update.
func (l *loop) reboot(ctx context.Context) {
	open := l.state.Attempt(state.Attempt.AwaitsReboot)
	due := open != nil && open.Reboot.Allowed(l.Node.Settings) && !time.Now().Before(open.Reboot.By)
	if due && l.standing.Following && !l.working() {
		l.start(ctx, &l.site, &PassWork{Feed: state.HooksFeed, Reboot: true})
	}
}

func (l *loop) following() state.Standing {
	activity := "following the hooks in " + l.Dir
	if l.config.OnlyConfigSets() {
		activity = "following " + cmp.Or(l.Node.Settings.Metadata, "the stack's metadata")
	}
	if l.doorbell != nil && l.doorbell.Problem != "" {
		activity += " without the doorbell"
	}
	return state.Standing{Following: true, Activity: activity}
}

// freeTasks are the feeds that could have a pass now, if one of them is due.
func (l *loop) freeTasks() (free []*task) {
	due := false
	for _, t := range []*task{&l.cluster, &l.site} {
		reason := busy(l.state, t.feed)
		if t == &l.site && (l.cluster.running() || l.trigger.running()) {
			reason = "another pass to end"
		}
		switch {
		case t.running():
		case !l.config.Has(t.feed):
			t.forced, t.pollError, t.passError = false, "", ""
			t.rest(untilWoken)
		case reason != "":
			l.standing = state.Standing{Following: true, Activity: "waiting for " + reason}
			t.heldUp(reason, l.workLimit())
			t.rest(l.busyPause())
			t.forced = false
		default:
			free, due = append(free, t), due || t.due(l.interval())
		}
	}
	if !due {
		return nil
	}
	return free
}

// pollHooks makes one poll for feeds that share a source.
func (l *loop) pollHooks(ctx context.Context, free []*task, source metadata.Source) {
	stamps := make([]string, len(free))
	for i, t := range free {
		stamps[i] = feed.Stamp(l.Node, l.state, t.feed)
	}
	input := l.poll(ctx, l.config.PolledWith(l.Node, free[0].feed), source)
	if ctx.Err() != nil {
		return // a read that a stop cut short has not failed, and must not halt a rollout
	}
	l.logPoll(free[0].pollError, input.ReadError)
	l.schedule.Node = cmp.Or(input.Node.Value, l.schedule.Node)
	if l.doorbell != nil {
		l.doorbell.Asked(input)
	}
	// The doorbell will not ring again for a feed that is busy just now.
	if input.Read && l.config.clusterSource == nil && !slices.Contains(free, &l.site) {
		l.site.lastPoll = input
	}
	for i, t := range free {
		switch {
		case t == &l.cluster && !t.due(l.interval()) && input.Reading.Version == t.lastPoll.Reading.Version:
			// It has had its turn. If it failed, another would keep the site's hooks waiting for ever.
		case l.cluster.running() && t == &l.site:
			t.lastPoll, t.pollError = input, input.ReadError
			t.rest(0) // ParallelCluster's own update goes first
		case !l.polled(ctx, t, input, stamps[i]):
			t.rest(l.hooksPause(t))
		}
	}
}

func (l *loop) poll(ctx context.Context, config Config, source metadata.Source) (input feed.Input) {
	l.during(ctx, pollTime, func(ctx context.Context) { input = hooks.Poll(ctx, l.Node, config, source) })
	if ctx.Err() == nil && !l.Node.Settings.BesideDocument(input.Reading.Stack) {
		l.announcer.polled(input)
	}
	return input
}

// watchDocument looks at a document that no hook follows, so that status can tell when it changes.
func (l *loop) watchDocument(ctx context.Context) (watched bool) {
	if l.config.unfollowed == nil {
		return false
	}
	input := l.poll(ctx, Config{}, l.config.unfollowed)
	l.site.pollError, l.site.passError = fault.Steady(l.site.pollError, input.ReadError), ""
	return true
}

// quiet reports whether the doorbell lets this round do without a poll.
func (l *loop) quiet(ctx context.Context, free []*task) bool {
	if l.doorbell == nil {
		return false
	}
	l.during(ctx, pollTime, l.doorbell.Listen)
	// A hook's retry, like any work left over, is done with the latest metadata.
	workLeft := slices.ContainsFunc(free, func(t *task) bool {
		return t.forced || t.lastPoll.Read && t.lastPoll.Needed(l.Node, l.state, t.feed)
	})
	return !l.doorbell.Due(time.Now()) && !workLeft
}

// hooksPause is the time until the next tick or retry.
func (l *loop) hooksPause(t *task) time.Duration {
	now := time.Now()
	l.schedule.Interval, l.schedule.Spread = l.interval(), l.Node.Settings.Metadata == "" || t.lastPoll.Reading.Stack != ""
	pause := l.schedule.Next(now)
	if l.doorbell != nil {
		pause = l.doorbell.Next(now)
	}
	return min(pause, l.retryIn(t))
}

// monitorWait finds out whether an update that is waiting needs a pass, and returns when to ask again.
func (l *loop) monitorWait(ctx context.Context) time.Duration {
	if !l.standing.Following || l.site.running() {
		return untilWoken
	}
	due, again := l.monitor.Due(ctx, l.state)
	l.site.forced = l.site.forced || due && l.config.Has(state.HooksFeed)
	return again
}

// monitorPause is monitorWait for ParallelCluster's own hook, which waits only for a pause, and never for a site's hook.
func (l *loop) monitorPause() time.Duration {
	t := &l.cluster
	if !l.standing.Following || t.running() || !l.config.Has(t.feed) {
		return untilWoken
	}
	wait := l.state.Passes[t.feed].Wait
	resumed := wait.For == state.ForPause && gate.Pausing(l.state, time.Now()).For == ""
	if resumed && t.lastPoll.Read && t.busySince.IsZero() && t.passError == "" {
		t.forced = true
		return 0
	}
	return gate.PauseEndsIn(l.state, wait)
}

// heartbeat is a line that people look for in cfn-hup.log. `run` writes nothing when idle.
func (l *loop) heartbeat() {
	if l.role.likePython && time.Since(cmp.Or(l.lastAlive, l.started)) > 5*time.Minute {
		l.lastAlive = time.Now()
		l.log.Info("cfn-hup processing is alive.")
	}
}

func (l *loop) releaseAtPowerOff() {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTime)
	defer cancel()
	gate.ReleaseAtPowerOff(ctx, l.Node)
}
