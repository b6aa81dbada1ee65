// Package watcher follows a node's hooks. The resident process only notices change: each pass that has
// work goes to a short-lived worker, which outlives a restart of the service.
package watcher

import (
	"cmp"
	"context"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/agent/internal/pcupdate"
	"github.com/hpc-agent/hpc-agent/agent/internal/stages"
	"github.com/hpc-agent/hpc-agent/agent/internal/watcher/doorbell"
	"github.com/hpc-agent/hpc-agent/agent/internal/watcher/schedule"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/lownoise"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// pollTime bounds one poll, retries included.
const pollTime = 2 * time.Minute

// Options configure a loop.
type Options struct {
	Node *node.Node
	Role record.Role
	// Dir holds cfn-hup.conf and the hooks.
	Dir string
	// Boot, if set, is done first.
	Boot *stages.Job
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

type loop struct {
	Options
	log *zap.SugaredLogger
	*sleeper
	announcer  *announcer
	leadership leadership
	config     watchedConfig
	lookout    *gate.Lookout
	// doorbell and reporter are nil where the settings ask for none, and timer in any role but Timer.
	doorbell *doorbell.Doorbell
	reporter *status.Reporter
	timer    *pcupdate.Timer

	hooks, trigger track
	// standing is what the loop does about the hooks, and waitOver whether an update of theirs has waited enough.
	standing           record.Standing
	waitOver           bool
	schedule           schedule.Schedule
	settingsStamp      string
	reloadError        string
	boot               bootProgress
	started, lastAlive time.Time
}

// Run returns when ctx ends, or a Broken configuration is mended. A worker that is running then carries on.
func Run(ctx context.Context, options Options) {
	l := &loop{Options: options, log: options.Node.Logs.Hup, started: time.Now()}
	l.sleeper = newSleeper(l.OwnProcess)
	l.lookout = &gate.Lookout{Node: l.Node, Wake: l.rouse, During: l.during}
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
	l.Node.Files.MoveOutputOut(ctx)
	l.startReports(ctx)
	for ctx.Err() == nil {
		pause := min(l.bootstrap(ctx), l.step(ctx))
		l.announcer.change(func(loop *record.Loop) { loop.Ticks++ })
		collect()
		if l.sleep(ctx, pause) == hungUp || l.stampSettings() != l.settingsStamp {
			if l.reload(ctx); l.Broken != nil && l.reloadError == "" {
				return
			}
		}
	}
	l.log.Info("Shutting down cfn-hup")
}

func (l *loop) close() {
	l.notify("STOPPING=1")
	l.keepRecords(context.Background())
	l.farewell()
	l.lookout.Close()
	l.announcer.close()
	l.leadership.giveUp()
	l.sleeper.close()
}

// step does whatever is due, and returns the time until something is again.
func (l *loop) step(ctx context.Context) time.Duration {
	l.setPatience(max(3*l.interval(), 15*time.Second))
	l.keepRecords(ctx)
	if l.Role == record.Timer && l.trigger.due(l.interval()) {
		l.trigger.rest(l.followTrigger(ctx))
	}
	if l.hooks.due(l.interval()) || l.waitOver {
		l.hooks.rest(l.followHooks(ctx))
		l.waitOver = false
	}
	again := l.lookOut(ctx)
	l.show()
	l.report()
	if l.Role == record.Timer {
		again = min(again, time.Until(l.trigger.next))
	}
	return min(again, time.Until(l.hooks.next))
}

// lookOut finds out whether an update that is waiting needs a pass, and returns when to ask again.
func (l *loop) lookOut(ctx context.Context) (again time.Duration) {
	if !l.standing.Following || !l.lookout.Needed(l.hooks.summary) {
		return untilWoken
	}
	last, _ := l.Node.Files.Pass.Load()
	l.waitOver, again = l.lookout.Due(ctx, last)
	return again
}

// followHooks does one round, and returns the time until the next.
func (l *loop) followHooks(ctx context.Context) time.Duration {
	if reason, pause := l.standBy(ctx); reason != "" {
		l.standing = record.Standing{Activity: "standing by: " + reason}
		return pause
	}
	if !l.config.refresh(ctx, l) {
		l.standing = record.Standing{Activity: "waiting for hooks in " + l.Dir, NoHook: l.watchDocument(ctx)}
		return l.idlePause()
	}
	busy := l.busy()
	if l.hooks.heldUp(busy, l.Node.Settings.Timeout+stages.SignalTime+time.Minute); busy != "" {
		l.standing = record.Standing{Following: true, Activity: "waiting for " + busy}
		return l.busyPause()
	}
	l.heartbeat()
	l.hooks.summary, _ = l.Node.Files.Pass.Load()
	if !l.waitOver && l.quiet(ctx) {
		return l.rest()
	}
	input := l.poll(ctx, &l.hooks, hup.ForNode(l.Node), l.config.Config, l.config.source)
	if ctx.Err() != nil {
		return 0
	}
	l.announcer.polled(*input)
	if overtaken := l.pass(ctx, &l.hooks, job{Pass: input, Umask: l.config.Main.Umask}, l.waitOver); overtaken {
		l.standing = record.Standing{Following: true, Activity: "waiting for another pass to end"}
		return l.busyPause()
	}
	l.schedule.Node = cmp.Or(input.Node.Value, l.schedule.Node)
	if l.doorbell != nil {
		l.doorbell.Passed(*input, l.hooks.summary)
	}
	return l.rest()
}

// watchDocument looks at a document that no hook follows, so that status can tell when it changes.
func (l *loop) watchDocument(ctx context.Context) (watched bool) {
	if l.config.unfollowed == nil {
		return false
	}
	var input hook.Input
	l.during(ctx, pollTime, func(ctx context.Context) {
		input = hup.ForNode(l.Node).Poll(ctx, hook.Config{}, l.config.unfollowed)
	})
	l.announcer.polled(input)
	l.hooks.pollError, l.hooks.passError = fault.Steady(l.hooks.pollError, input.ReadError), ""
	return true
}

// quiet reports whether the doorbell lets this round do without a poll.
func (l *loop) quiet(ctx context.Context) bool {
	if l.doorbell == nil {
		return false
	}
	l.during(ctx, pollTime, l.doorbell.Listen)
	// A hook's retry, like any work left over, is done with the latest metadata.
	last := l.hooks.lastPoll
	workLeft := last != nil && len(last.Reading.Snapshots) > 0 && last.Needed(l.Node.Files.Track, l.hooks.summary, time.Now())
	return !l.doorbell.Due(time.Now()) && !workLeft
}

// rest ends a round, and returns the time until the next tick or retry.
func (l *loop) rest() time.Duration {
	activity := "following the hooks in " + l.Dir
	if l.doorbell != nil && l.doorbell.Problem != "" {
		activity += " without the doorbell"
	}
	l.standing = record.Standing{Following: true, Activity: activity}
	now := time.Now()
	l.schedule.Interval, l.schedule.Spread = l.interval(), l.Node.Settings.Metadata == ""
	pause := l.schedule.Next(now)
	if l.doorbell != nil {
		pause = l.doorbell.Next(now)
	}
	if l.Role == record.Daemon {
		return pause
	}
	return min(pause, l.hooks.retryIn())
}

func (l *loop) interval() time.Duration {
	fallback := time.Minute
	if l.Role == record.Daemon {
		fallback = 15 * time.Minute
	}
	return cmp.Or(l.Node.Settings.Interval, l.config.Main.Interval, fallback)
}

// idlePause is for a loop that only looks at local files, at the same instant as every other node.
func (l *loop) idlePause() time.Duration {
	return schedule.Schedule{Interval: min(l.interval(), time.Minute)}.Next(time.Now())
}

// busyPause is how often the loop looks whether a boot, an init or another pass has ended.
func (l *loop) busyPause() time.Duration { return min(l.interval(), time.Second) }

// heartbeat is a line that people look for in cfn-hup.log. `run` writes nothing when idle.
func (l *loop) heartbeat() {
	if l.Role == record.Daemon && time.Since(cmp.Or(l.lastAlive, l.started)) > 5*time.Minute {
		l.lastAlive = time.Now()
		l.log.Info("cfn-hup processing is alive.")
	}
}
