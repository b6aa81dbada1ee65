package recipe

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// ParallelCluster's timer starts this service, and again whenever it has ended. Masking either would fail
// the last stage of boot, which powers the node off. Without the unit, a drop-in does nothing.
// Stopping the timer is how ParallelCluster halts a node's updates, so PartOf stops the loop with it.
// The other settings are those of hpc-agent.service, which has their reasons.
const timerDropIn = `[Unit]
` + marker + `
After=network.target remote-fs.target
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
		j.planTimerBack()
		return nil
	case !systemdCanRun(j.Binary):
		j.warnf("Leaving ParallelCluster's update timer as it is: systemd cannot run %q", j.Binary)
		return nil
	}
	var words []string
	for _, word := range append(j.loopCommand(), "--timer") {
		words = append(words, strings.ReplaceAll(unitQuote(word), "$", "$$"))
	}
	dropIn := item{path: j.dropInPath(), content: fmt.Appendf(nil, timerDropIn, strings.Join(words, " ")), mode: 0o644}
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

// inOtherFolders is an install that must leave the machine's own units alone.
func (j *job) inOtherFolders() bool {
	defaults := config.Defaults().Paths
	return j.paths.Systemd == defaults.Systemd && j.paths.Scripts != defaults.Scripts
}

// timerIsLive is false in an image build, where the unit has not been written yet.
func (j *job) timerIsLive() bool {
	return j.paths.Systemd == config.Defaults().Paths.Systemd && statefile.Exists("/run/systemd/system") && statefile.Exists(j.paths.TimerUnit())
}

// planTimerBack returns the job to ParallelCluster's own script. Records without a drop-in are of a run that was cut off.
func (j *job) planTimerBack() {
	if !j.inOtherFolders() && (j.undo.owns(j.dropInPath()) || j.timerWasFollowed()) {
		j.add(j.handTimerBack, "Remove %s, once no update is running", j.dropInPath())
	}
}

func (j *job) timerWasFollowed() bool {
	files := record.In(j.paths)
	return present(files.Timer.Journals[0]) || present(files.Loop(record.Timer).Path)
}

func (j *job) handTimerBack(ctx context.Context) error {
	files := record.In(j.paths)
	if last, _ := files.Timer.Pass.Load(); last.Process.IsAncestor() {
		return fault.Inputf("the update timer cannot be handed back by the update that it is running; do it afterwards")
	}
	if j.timerWasFollowed() {
		// The script would otherwise start a second Chef beside ours.
		release, err := files.Timer.PassLock.Wait(ctx, func() { j.Logs.Agent.Info("Waiting for the running update to end") })
		if err != nil {
			return err
		}
		defer release()
	}
	if err := markUnfinished(files.Timer); err != nil {
		return err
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
	loop := files.Loop(record.Timer)
	if last, _ := loop.Load(); last.Process.Alive() {
		return fmt.Errorf("hpc-agent run --timer (process %d) still follows the trigger; stop it, and run this again", last.Process.PID)
	}
	// A later takeover must go by the checkpoint alone.
	for _, path := range []string{files.Timer.Journals[1], files.Timer.Journals[0], files.Timer.Pass.Path, files.Timer.Pass.Spare, loop.Path, loop.Spare} {
		if err := remove(path); err != nil {
			return err
		}
	}
	return nil
}

// markUnfinished blanks the checkpoint if the node may be between two versions. That is how the script itself
// marks a failure, so it runs the action again even after a rollback.
func markUnfinished(timer record.Track) error {
	last, unread := timer.Pass.Load()
	unfinished := slices.ContainsFunc(last.Hooks, func(h record.HookResult) bool { return h.Unfinished })
	if !present(timer.Journals[0]) || unread == nil && !unfinished {
		return nil
	}
	return statefile.WriteFile(timer.HookValues, []byte("\n"), 0o644)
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
