package hup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// role is how a loop behaves, going by who started it.
type role struct {
	state.Role
	// interval is the default.
	interval time.Duration
	// likePython reads its configuration once, retries on every pass, logs a heartbeat and yields to nobody.
	likePython bool
	// unit starts early in boot, and has to wait for cloud-init.
	unit bool
	// byCluster is started by ParallelCluster, where no reload of the unit reaches it.
	byCluster bool
	// trigger also does the job of ParallelCluster's update timer.
	trigger bool
}

func roleOf(name state.Role) role {
	switch name {
	case state.Daemon:
		return role{Role: name, interval: 15 * time.Minute, likePython: true}
	case state.Service:
		return role{Role: name, interval: time.Minute, unit: true}
	}
	return role{Role: name, interval: time.Minute, byCluster: true, trigger: name == state.Timer}
}

// leadership is this loop's claim to be the one that follows the hooks.
type leadership struct {
	release func()
	// begun is set once the unit has nothing more to wait for.
	begun bool
}

func (l *leadership) giveUp() {
	if l.release != nil {
		l.release()
		l.release = nil
	}
}

// standBy says why another loop, or none, is to follow the hooks, and how long to sleep on that.
func (l *loop) standBy(ctx context.Context) (reason string, pause time.Duration) {
	if l.oldLoop != nil {
		return l.oldLoop.Error(), min(l.interval(), 5*time.Second)
	}
	if reason := l.ruledOut(); reason != "" {
		l.leadership.giveUp()
		return reason, l.idlePause() // it may still be the one to record how user data ends, and to report
	}
	if l.role.likePython {
		return "", 0
	}
	if pid := l.state.DaemonPID(l.Node.Files); pid != 0 {
		return fmt.Sprintf("the cfn-hup daemon (process %d) follows updates", pid), l.idlePause()
	}
	if l.role.unit && !l.leadership.begun {
		if reason, pause := l.beforeUnit(ctx); reason != "" {
			return reason, pause
		}
		l.leadership.begun = true
	}
	if l.leadership.release != nil {
		return "", 0
	}
	release, err := l.Node.Files.RunLock.Try()
	if errors.Is(err, statefile.ErrBusy) {
		return "another hpc-agent run follows updates", l.idlePause()
	}
	l.leadership.release = release // after any other error passes fail too, and say why
	return "", 0
}

// beforeUnit is what the unit waits for before it follows anything.
func (l *loop) beforeUnit(ctx context.Context) (reason string, pause time.Duration) {
	settings := l.Node.Settings
	inRunnersPlace := settings.Loop == config.Service
	// Elsewhere some user data never ends, and must not cost the node its updates.
	if inRunnersPlace && l.Node.CloudInitDue() || time.Since(l.started) < settings.Timeout && l.Node.CloudInitRunning() {
		return "cloud-init has not finished", min(l.interval(), 5*time.Second)
	}
	if !inRunnersPlace {
		return "", 0
	}
	if runner, _ := os.ReadFile(settings.Paths.Runner()); settings.Paths.IsParallelCluster() && bytes.Contains(runner, []byte("--no-daemon")) {
		return "the recipe's own runner follows updates, and cannot stand by; replace it with `hpc-agent install`", l.idlePause()
	}
	l.during(ctx, 30*time.Second, l.Node.LoadProfiles)
	return "", 0
}

// ruledOut is a reason that only a new configuration can lift.
func (l *loop) ruledOut() string {
	mode := l.Node.Settings.Loop
	switch {
	case l.Broken != nil && !l.Harmless:
		return "the config file is broken"
	case l.SkipHooks:
		return "the hooks stage is skipped"
	case mode == config.Off:
		return "loop is off in the configuration"
	case mode == config.Service && l.role.byCluster:
		return "the systemd service follows updates (loop: service)"
	case mode == config.Auto && l.role.unit && l.Node.Settings.Paths.IsParallelCluster():
		return "on ParallelCluster, supervisord's runner or the update timer starts the loop"
	}
	return ""
}

// ClaimDaemon makes this process the one cfn-hup daemon. Only another daemon can stop it.
func (h Hooks) ClaimDaemon(ctx context.Context) (release func(), err error) {
	n, files := h.node, h.node.Files
	s, _ := n.Store.Load(ctx)
	// A daemon that has just been told to stop gets a moment to do so.
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	unlock, err := files.DaemonLock.Wait(ctx, nil)
	pid := s.DaemonPID(files)
	if errors.Is(err, statefile.ErrBusy) {
		return nil, fmt.Errorf("cfn-hup is already running (process %d)", pid)
	} else if err != nil {
		return nil, err
	}
	// The Python daemon holds no lock.
	if commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); pid != os.Getpid() && bytes.Contains(commandLine, []byte("python")) {
		unlock()
		return nil, fmt.Errorf("cfn-hup is already running (process %d)", pid)
	}
	err = errors.Join(statefile.MakeDir(n.Settings.Paths.Run, 0o755), statefile.Replace(files.PID, fmt.Appendln(nil, os.Getpid()), 0o644))
	if err != nil {
		n.Logs.Hup.Warnf("Carrying on without a pid file: %v", err)
	}
	return func() {
		_ = os.Remove(files.PID)
		unlock()
	}, nil
}

// Wake has the node's loops look at once.
func (h Hooks) Wake(ctx context.Context) {
	s, _ := h.node.Store.Load(ctx)
	for _, loop := range s.Loops {
		if loop.Wakeable && loop.Following && !loop.Dead {
			_ = syscall.Kill(loop.Process.PID, syscall.SIGHUP)
		}
	}
}
