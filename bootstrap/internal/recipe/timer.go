package recipe

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// ParallelCluster's timer starts this service, and again whenever it has ended. Masking either would fail
// the last stage of boot, which powers the node off. Without the unit, a drop-in does nothing.
// Stopping the timer is how ParallelCluster halts a node's updates, so PartOf stops the loop with it.
// The other settings are those of hpc-agent.service, which has their reasons.
const timerDropIn = `[Unit]
` + marker + `
After=network.target remote-fs.target munge.service
PartOf=pcluster-check-update.timer

[Service]
Type=simple
ExecStart=
ExecStart=%s
NotifyAccess=main
WatchdogSec=3min
KillMode=process
User=root
`

func (j *job) dropInPath() string { return j.paths.TimerUnit() + ".d/hpc-agent.conf" }

func (j *job) planTimer(ctx context.Context) error {
	switch {
	case j.AtBoot, j.inOtherFolders():
		return nil
	case j.Settings.Install.Timer == config.Keep:
		j.planTimerBack(ctx)
		return nil
	case !systemdCanRun(j.Binary):
		j.warnf("Leaving ParallelCluster's update timer as it is: systemd cannot run %q", j.Binary)
		return nil
	}
	dropIn := item{path: j.dropInPath(), content: fmt.Appendf(nil, timerDropIn, j.execStart("--timer")), mode: 0o644}
	changed := !dropIn.inPlace()
	if err := j.want(dropIn); err != nil {
		return err
	}
	// An install that was cut off may have left the drop-in unread.
	if j.timerIsLive() && (changed || j.timerProperty(ctx, "NeedDaemonReload") == "yes") {
		j.add(func(ctx context.Context) error { return j.reloadTimer(ctx, "restart") }, "Reload systemd, so that the timer's next tick starts the loop")
	}
	return nil
}

// execStart is the loop's command with one more flag, as a unit has it.
func (j *job) execStart(flag string) string {
	var words []string
	for _, word := range append(j.loopCommand(), flag) {
		words = append(words, strings.ReplaceAll(unitQuote(word), "$", "$$"))
	}
	return strings.Join(words, " ")
}

// inOtherFolders is an install that must leave the machine's own units alone.
func (j *job) inOtherFolders() bool {
	defaults := config.Defaults().Paths
	return j.paths.Systemd == defaults.Systemd && j.paths.Scripts != defaults.Scripts
}

// timerIsLive is false in an image build, where the unit has not been written yet.
func (j *job) timerIsLive() bool { return j.systemdIsLive() && statefile.Exists(j.paths.TimerUnit()) }

// systemdIsLive reports whether a running systemd reads the units that this job writes.
func (j *job) systemdIsLive() bool {
	return j.paths.Systemd == config.Defaults().Paths.Systemd && statefile.Exists("/run/systemd/system")
}

// planTimerBack returns the job to ParallelCluster's own script. Records without a drop-in are of a run that was cut off.
func (j *job) planTimerBack(ctx context.Context) {
	if !j.inOtherFolders() && (j.undo.owns(j.dropInPath()) || j.timerWasFollowed(ctx)) {
		j.add(j.handTimerBack, "Remove %s, once no update is running", j.dropInPath())
	}
}

func (j *job) ownNode() *node.Node { return node.New(j.Settings, node.Logging{NoFiles: true}) }

func (j *job) timerWasFollowed(ctx context.Context) bool {
	s, _ := j.ownNode().Store.Load(ctx)
	return s.FollowsTrigger()
}

func (j *job) handTimerBack(ctx context.Context) error {
	n := j.ownNode()
	s, _ := n.Store.Load(ctx)
	if s.Any(func(a state.Attempt) bool { return a.Kind == state.Trigger && change.Inside(a) }) {
		return fault.Inputf("the update timer cannot be handed back by the update that it is running; do it afterwards")
	}
	followed := s.FollowsTrigger()
	if followed {
		if err := n.Store.Import(ctx); err != nil {
			return err
		}
		// The script would otherwise start a second Chef beside ours.
		release, err := n.Files.PassLock(state.TriggerFeed).Wait(ctx, func() { j.Logs.Agent.Info("Waiting for the running update to end") })
		if err != nil {
			return err
		}
		defer release()
		if err := settleCheckpoint(ctx, n); err != nil {
			return err
		}
	}
	if j.undo.owns(j.dropInPath()) {
		if err := remove(j.dropInPath()); err != nil {
			return err
		}
	}
	_ = os.Rename(originalOf(j.dropInPath()), j.dropInPath()) // there is seldom one
	_ = os.Remove(filepath.Dir(j.dropInPath()))               // it stays if others have drop-ins too
	if j.timerIsLive() {
		if err := j.reloadTimer(ctx, "stop"); err != nil {
			return err
		}
	}
	if !followed {
		return nil
	}
	return forgetTrigger(ctx, n)
}

// settleCheckpoint blanks it if the node may be between two versions. That is how the script itself marks a
// failure, so it runs the action again even after a rollback.
func settleCheckpoint(ctx context.Context, n *node.Node) error {
	s, err := n.Store.Load(ctx)
	if err != nil || s.Open(state.TriggerTarget()) == nil {
		return err
	}
	return statefile.WriteFile(n.Files.Checkpoint, []byte("\n"), 0o644)
}

// forgetTrigger has a later takeover go by the checkpoint alone.
func forgetTrigger(ctx context.Context, n *node.Node) error {
	var alive error
	err := n.Store.Update(ctx, func(s *state.State) {
		if i := slices.IndexFunc(s.Loops, func(loop state.Loop) bool { return loop.Role == state.Timer && !loop.Dead }); i >= 0 {
			alive = fmt.Errorf("hpc-agent run --timer (process %d) still follows the trigger; stop it, and run this again", s.Loops[i].Process.PID)
			return
		}
		s.Loops = slices.DeleteFunc(s.Loops, func(loop state.Loop) bool { return loop.Role == state.Timer })
		s.Drop(func(a state.Attempt) bool { return a.Kind == state.Trigger })
		s.Checkpoint = state.Checkpoint{}
		delete(s.Passes, state.TriggerFeed)
	})
	return cmp.Or(alive, err)
}

// reloadTimer has systemd read the drop-in, and stops or restarts the loop. It spares ParallelCluster's script,
// which may be updating the node: a oneshot is never "running".
func (j *job) reloadTimer(ctx context.Context, verb string) error {
	if _, err := systemctl(ctx, "daemon-reload"); err != nil || j.timerProperty(ctx, "SubState") != "running" {
		return err
	}
	_, err := systemctl(ctx, verb, filepath.Base(j.paths.TimerUnit()))
	return err
}

func (j *job) timerProperty(ctx context.Context, name string) string {
	said, _ := systemctl(ctx, "show", "--property="+name, filepath.Base(j.paths.TimerUnit()))
	return strings.TrimPrefix(said, name+"=")
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	var said strings.Builder
	if err := (proc.System{}).Run(ctx, proc.Command{Args: append([]string{"systemctl"}, args...), Stdout: &said}); err != nil {
		return "", fmt.Errorf("systemctl %s: %w", strings.Join(args, " "), err)
	}
	return strings.TrimSpace(said.String()), nil
}
