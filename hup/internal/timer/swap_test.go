package timer_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hpc-agent/hpc-agent/internal/state"
)

// tick is one run of the timer's own script.
func (n *timerNode) tick() {
	script := exec.CommandContext(n.T.Context(), n.timer.Script())
	script.Env = n.Env
	output, err := script.CombinedOutput()
	n.NoError(err, "%s", output)
}

func TestTheDropInComesAndGoes(t *testing.T) {
	n := newTimerNode(t)
	n.Expect(0, "install", "--helpers", "native")
	n.Regexp(`\nExecStart=\nExecStart="/.*/hpc-agent" "run" .*"--config" "`+n.Path("config.yaml")+`" "--timer"\n`, n.Read(dropIn))
	n.Contains(n.doctor(), "skipped: ParallelCluster's own script follows")

	n.configure("install: {timer: keep}")
	n.Expect(0, "install")
	n.NoDirExists(n.Path(filepath.Dir(dropIn)))
	n.Contains(n.Expect(0, "install", "--json").Stdout, `"changed": false`)

	n.configure("")
	n.Expect(0, "install")
	n.FileExists(n.Path(dropIn))
	other := n.Write(filepath.Dir(dropIn)+"/site.conf", "[Service]\nNice=5\n")
	n.Expect(0, "uninstall")
	n.NoFileExists(n.Path(dropIn))
	n.FileExists(other)
}

func TestSwapsNeitherLoseNorRepeatAnUpdate(t *testing.T) {
	n := newTimerNode(t)
	swapIn := func(check func()) {
		n.Expect(0, "install", "--helpers", "native")
		loop := n.start()
		check()
		loop.Stop(syscall.SIGTERM)
		n.Expect(0, "uninstall")
	}
	n.update("v1")
	n.tick()
	swapIn(func() {
		n.expectApplied("v1", "v1")
		n.update("v2")
		n.expectApplied("v2", "v1", "v2")
	})
	n.tick()
	n.Equal([]string{"v1", "v2"}, n.timer.ChefRuns())

	// The script takes a failed Chef run for a success. The loop does not believe it.
	n.set(chefFails)
	n.update("v3")
	n.tick()
	n.unset(chefFails)
	n.Equal("v3\n", n.Read(checkpoint))
	swapIn(func() {
		n.expectApplied("v3", "v1", "v2", "v3", "v3")
		n.set(chefFails)
		n.update("v4")
		n.awaitHook("parked")
	})

	// The script learns that v4 is half applied.
	n.unset(chefFails)
	n.unset("chef.runs")
	n.update("v3")
	n.tick()
	n.Equal([]string{"v3"}, n.timer.ChefRuns())
}

func TestUninstallWaitsForTheRunningUpdate(t *testing.T) {
	n := newTimerNode(t)
	n.Expect(0, "install", "--helpers", "native")
	n.set(hold)
	n.update("v1")
	loop := n.start()
	n.AwaitRuns("chef", "v1")
	loop.Stop(syscall.SIGTERM)
	uninstall := n.Start("uninstall")
	n.Node.Eventually("uninstall to wait", func() bool { return strings.Contains(uninstall.Output(), "Waiting for the running update") })
	n.FileExists(n.Path(dropIn))
	n.unset(hold)
	n.Zero(uninstall.Exit(), uninstall.Output())
	n.tick()
	n.Equal([]string{"v1"}, n.timer.ChefRuns())
	left := n.State().Passes[state.TriggerFeed]
	n.Empty(left)
}

func TestAnUpdateCannotUninstallItsOwnLoop(t *testing.T) {
	n := newTimerNode(t)
	n.Expect(0, "install", "--helpers", "native")
	n.script("acknowledge", `hpc-agent uninstall 2>refusal; echo -n "$1" >item`)
	n.update("v1")
	n.start()
	n.expectApplied("v1", "v1")
	n.Contains(n.Read("refusal"), "do it afterwards")
	n.FileExists(n.Path(dropIn))
}
