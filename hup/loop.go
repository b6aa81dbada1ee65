package hup

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/hup/internal/doorbell"
	"github.com/hpc-agent/hpc-agent/hup/internal/timer"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/lownoise"
	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// pollTime bounds one poll, retries included.
const pollTime = 2 * time.Minute

// Loop is the resident process, for hpc-agent's own commands. It only notices change: each pass that has
// work goes to a short-lived worker, which outlives a restart of the service.
type Loop struct {
	Node *node.Node
	Role state.Role
	// Dir holds cfn-hup.conf and the hooks.
	Dir string
	// Boot, if set, is done before the hooks. SkipHooks leaves those out.
	Boot      Boot
	SkipHooks bool
	// OwnProcess says that this process is the hpc-agent binary and does nothing else. Only then are
	// workers started, systemd notified, SIGHUP caught and the Go runtime tuned.
	OwnProcess bool
	// Verbose and Console are passed on to workers.
	Verbose, Console bool
	// Broken is what is wrong with the config file, for a loop that must not exit over that. Unless it is
	// Harmless, no hook is followed meanwhile.
	Broken   error
	Harmless bool
	// ConfigFile is the one that was named, whether or not it could be read.
	ConfigFile string
	// Reload reads the settings again on SIGHUP.
	Reload func() (config.Settings, error)
}

// Boot is the stages that an instance still needs. Package bootstrap has one.
type Boot interface {
	Settled() bool
	Next(context.Context, *node.Node) change.Work
	Ended(_ state.State, failure error) (atOnce bool)
	Reset()
}

type loop struct {
	Loop
	role role
	log  *zap.SugaredLogger
	*sleeper
	announcer  *announcer
	leadership leadership
	config     watchedConfig
	monitor    *gate.WaitMonitor
	// doorbell and reporter are nil where the settings ask for none, and timer in a role without the trigger.
	doorbell *doorbell.Doorbell
	reporter *status.Reporter
	timer    *timer.Timer
	trial    trial

	// state is the last reading, which stateStamp dates. oldLoop is set while it cannot be imported.
	state      state.State
	stateStamp string
	oldLoop    error

	boot, site, cluster, trigger task
	// standing is what the loop does about the hooks.
	standing           state.Standing
	schedule           schedule.Schedule
	settingsStamp      string
	reloadError        string
	started, lastAlive time.Time
	// compared is when the managed files were last looked at.
	compared time.Time
}

// Run returns when ctx ends, or a Broken configuration is mended. A worker that is running then carries on.
func (options Loop) Run(ctx context.Context) {
	l := &loop{Loop: options, role: roleOf(options.Role), log: options.Node.Logs.Hup, started: time.Now()}
	l.site.feed, l.cluster.feed, l.trigger.feed = state.HooksFeed, state.ClusterHookFeed, state.TriggerFeed
	l.sleeper = newSleeper(l.OwnProcess)
	l.monitor = &gate.WaitMonitor{Node: l.Node, Wake: l.rouse, During: l.during}
	l.schedule.Node, _ = os.Hostname() // until a poll succeeds: nodes throttled at launch must not retry in step
	l.announcer = newAnnouncer(l)
	defer l.close()
	l.notify("READY=1")
	collect := func() {}
	if l.OwnProcess {
		collect = lownoise.ForLoop(l.interval())
	}
	if l.Broken != nil {
		l.reloadError = "the config file is broken: " + l.Broken.Error()
		l.log.Error(l.reloadError)
	}
	l.settingsStamp = l.stampSettings()
	l.startReports(ctx)
	for ctx.Err() == nil {
		pause := l.step(ctx)
		collect()
		woke := l.sleep(ctx, pause)
		// Work in this process shares the settings.
		if woke != hungUp && l.stampSettings() == l.settingsStamp || !l.OwnProcess && l.working() {
			continue
		}
		l.reload(ctx)
		if l.Broken != nil && l.reloadError == "" {
			return
		}
	}
	l.log.Info("Shutting down cfn-hup")
}

func (l *loop) tasks() []*task { return []*task{&l.trigger, &l.boot, &l.cluster, &l.site} }

func (l *loop) working() bool { return slices.ContainsFunc(l.tasks(), (*task).running) }

func (l *loop) close() {
	l.notify("STOPPING=1")
	for _, t := range l.tasks() {
		if t.running() && !l.OwnProcess {
			<-t.done // it ends with the loop's context
		}
	}
	ctx := context.Background()
	l.readState(ctx)
	l.releaseAtPowerOff()
	l.reportShutdown()
	l.monitor.Close()
	l.announcer.close(ctx)
	l.leadership.giveUp()
	l.sleeper.close()
}

// step does whatever is due, and returns the time until something is again.
func (l *loop) step(ctx context.Context) time.Duration {
	l.setTimeout(max(3*l.interval(), 15*time.Second))
	ended := slices.DeleteFunc(l.tasks(), func(t *task) bool { return !t.collect() })
	if len(ended) > 0 {
		l.stateStamp = ""
	}
	l.readState(ctx)
	for _, t := range ended {
		l.ended(ctx, t)
	}
	again := min(l.followTrigger(ctx), l.bootstrap(ctx))
	if !l.boot.running() {
		again = min(again, l.followHooks(ctx), l.monitorWait(ctx), l.monitorPause())
	}
	l.watchServices(ctx)
	again = min(again, l.watchDrift(ctx, len(ended) > 0))
	l.show(ctx)
	l.report()
	if !l.working() {
		l.announcer.change(func(loop *state.Loop) { loop.Ticks++ })
	}
	return again
}

// readState costs an idle tick a few stats. It also saves what a reboot would lose: cloud-init's result, and
// whatever the disk could not take.
func (l *loop) readState(ctx context.Context) {
	n := l.Node
	stamp := n.Files.Stamp() + n.CloudInitStamp()
	// A process that dies changes no file.
	if stamp == l.stateStamp && !l.state.Unsaved && !l.state.Any(state.Attempt.Running) {
		return
	}
	l.during(ctx, pollTime, func(ctx context.Context) {
		l.state, _ = n.Store.Load(ctx) // status and the passes show what is wrong
		l.stateStamp, l.oldLoop = stamp, nil
		if !l.state.Unsaved {
			return
		}
		if err := n.Store.Save(ctx); errors.Is(err, state.ErrOldLoop) {
			l.oldLoop = err
		} else if err == nil {
			l.state, _ = n.Store.Load(ctx)
		}
	})
}

// bootstrap has a worker do the stages that this instance still needs.
func (l *loop) bootstrap(ctx context.Context) time.Duration {
	t := &l.boot
	if l.Boot == nil || l.Boot.Settled() || l.Broken != nil && !l.Harmless || l.oldLoop != nil {
		return untilWoken
	}
	if t.due(l.interval()) {
		var stages change.Work
		l.during(ctx, time.Minute, func(ctx context.Context) { stages = l.Boot.Next(ctx, l.Node) })
		t.rest(min(l.interval(), 5*time.Second))
		if stages != nil {
			l.standing = state.Standing{Following: true, Activity: "bootstrapping"}
			l.start(ctx, t, stages)
		}
	}
	return t.left()
}

// ended takes the outcome of a task's work, and says when its next round is.
func (l *loop) ended(ctx context.Context, t *task) {
	failure := ""
	if t.failure != nil && ctx.Err() == nil && !errors.Is(t.failure, change.ErrStale) {
		failure = t.failure.Error()
	}
	if t == &l.boot {
		if failure != "" {
			l.log.Errorf("Bootstrap failed: %s", l.Node.Store.Outputs.Reveal(failure))
		}
		t.rest(min(l.interval(), 5*time.Second))
		if l.Boot.Ended(l.state, t.failure) {
			t.rest(0)
		}
		l.site.rest(0) // init may have written hooks
		l.cluster.rest(0)
		return
	}
	if errors.Is(t.failure, change.ErrStale) {
		t.heldUp("another pass to end", l.workLimit())
		t.rest(l.busyPause())
		return
	}
	if failure != "" && fault.Steady(t.passError, failure) != t.passError {
		l.log.Errorf("The pass did not finish: %s", l.Node.Store.Outputs.Reveal(failure))
	}
	t.passError, t.busySince = fault.Steady(t.passError, failure), time.Time{}
	if t == &l.trigger {
		t.rest(l.triggerPause())
		return
	}
	t.rest(l.hooksPause(t))
	if unfinished := l.state.Unfinished() != nil; t == &l.site && unfinished != t.resuming {
		t.rest(min(l.hooksPause(t), l.busyPause())) // an update has just been cut off, or finished without a poll
	}
	t.resuming = false
	unasked := l.state.Any(func(a state.Attempt) bool { return a.AwaitsReboot() && a.Reboot.Wait == "" && a.Reboot.By.IsZero() })
	if t == &l.site && unasked && failure == "" {
		t.rest(0) // the reboot follows the steps at once
	}
	if t == &l.cluster && !l.site.busySince.IsZero() {
		l.site.rest(0) // it has waited for this pass
	}
	if !l.config.Has(t.feed) {
		ForNode(l.Node).forgetAllBut(ctx, l.config.Config) // its hooks were removed during the pass, which held the lock
	}
}

func (l *loop) interval() time.Duration {
	return cmp.Or(l.Node.Settings.Interval, l.config.Main.Interval, l.role.interval)
}

// idlePause is for a loop that only looks at local files, at the same instant as every other node.
func (l *loop) idlePause() time.Duration {
	return schedule.Schedule{Interval: min(l.interval(), time.Minute)}.Next(time.Now())
}

// busyPause is how often the loop looks whether a boot, an init or another pass has ended.
func (l *loop) busyPause() time.Duration { return min(l.interval(), time.Second) }
