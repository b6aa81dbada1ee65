package lifecycle

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

const mayReboot = following + "updates: {configsets: [default], settle: 0, reboot: true}\n"

// rebootingNode has a "kernel" that reads the file wanted at each boot, and a systemctl that notes each reboot.
type rebootingNode struct {
	node
	running *clitest.Process
}

func newRebootingNode(t *testing.T, settings string) *rebootingNode {
	n := &rebootingNode{node: newNode(t, settings)}
	require.NoError(t, os.Chmod(n.Write("bin/systemctl", "#!/bin/sh\n[ $1 != reboot ] || { [ ! -e $NODE/refuse ] && echo x >>$NODE/reboot.runs; }\n"), 0o755))
	n.Setenv("PATH=" + n.Path("bin") + ":" + clitest.Bin(t) + ":/usr/bin:/bin")
	n.Write("kernel", "old")
	return n
}

// want publishes a setting. Its check passes only while it is in force, and no file named sick has it.
func (n *rebootingNode) want(setting string) {
	n.publish(fmt.Sprintf(`"files": {"$NODE/wanted": {"content": %q}}, "reboot": {"unless": "grep -qx %[1]s $NODE/kernel"},
		"checks": {"well": {"command": "grep -qx %[1]s $NODE/kernel && ! grep -qsx %[1]s $NODE/sick"}}`, setting))
}

func (n *rebootingNode) start() *rebootingNode {
	n.want("old")
	n.running = n.loop()
	n.AwaitSettled()
	return n
}

func (n *rebootingNode) awaitReboots(count int) {
	n.T.Helper()
	n.AwaitRuns("reboot", slices.Repeat([]string{"x"}, count)...)
}

// reboot starts the loop again, in a boot with this setting.
func (n *rebootingNode) reboot(setting string) {
	n.AwaitTicks(1)
	n.running.Stop(syscall.SIGTERM)
	n.Write("kernel", setting)
	n.EndBoot()
	n.running = n.loop()
}

func (n *rebootingNode) awaitWaiting(text string) {
	n.T.Helper()
	n.Eventually(text, func() bool { return strings.Contains(n.Run("status", "--json").Stdout, text) })
}

func (n *rebootingNode) awaitParked() clitest.Status {
	n.T.Helper()
	return n.AwaitStatus("parking", func(s clitest.Status) bool { return s.Hooks[0].State == "parked" })
}

func TestAVersionCountsOnlyAfterItsReboot(t *testing.T) {
	n := newRebootingNode(t, mayReboot).start()
	before := n.Status().AppliedVersion
	n.want("new")
	n.awaitReboots(1)
	n.awaitWaiting("it is rebooting")
	n.AwaitTicks(3)
	assert.Equal(t, before, n.Status().AppliedVersion)
	n.reboot(n.Read("wanted"))
	n.AwaitStatus("the new version", func(s clitest.Status) bool { return s.State == "ok" && s.AppliedVersion != before })
	assert.Len(t, n.Runs("reboot"), 1)
	assert.Contains(t, n.Expect(0, "history").Stdout, "reboot")
}

func TestARebootThatDoesNotHelpIsTakenBackWithOneMore(t *testing.T) {
	for name, c := range map[string]struct{ kernel, cause string }{
		"unless": {"old", "still fails after the reboot"}, "check": {"new", "config/checks/well"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newRebootingNode(t, mayReboot).start()
			n.Write("sick", "new")
			n.want("new")
			n.awaitReboots(1)
			n.reboot(c.kernel)
			n.awaitReboots(2)
			assert.Equal(t, "old", n.Read("wanted"))
			n.reboot("old")
			status := n.awaitParked()
			assert.Contains(t, status.Error, c.cause)
			assert.NotContains(t, status.Error, "way back")

			assert.Contains(t, n.Expect(1, "retry").Stdout, "has had 2 reboots")
			n.AwaitTicks(3)
			assert.Equal(t, "old", n.Read("wanted"))
			n.want("old")
			n.AwaitSettled()
			assert.Len(t, n.Runs("reboot"), 2)
		})
	}
}

func TestARollbackDoesNotSkipTheRebootOfAnUndo(t *testing.T) {
	n := newRebootingNode(t, mayReboot).start()
	n.Write("sick", "new")
	n.want("new")
	n.awaitReboots(1)
	n.want("old")
	n.reboot("new")
	n.awaitReboots(2)
	n.reboot("old")
	n.AwaitSettled()
}

func TestAMachineThatMayNotRebootSaysSoAndMissesNoUpdate(t *testing.T) {
	n := newRebootingNode(t, updating).start()
	n.want("new")
	n.awaitWaiting("or set updates.reboot")
	n.is("ok")
	n.want("old")
	n.Eventually("the way back", func() bool { return n.Read("wanted") == "old" })
	n.AwaitSettled()

	n.want("new")
	n.awaitWaiting("needs a reboot")
	n.reboot("new")
	n.AwaitSettled()
	assert.Empty(t, n.Runs("reboot"))
}

func TestOnlyTheLoopReboots(t *testing.T) {
	n := newRebootingNode(t, mayReboot)
	n.want("old")
	n.once(0)
	n.want("new")
	n.pass()
	n.Expect(0, "retry")
	n.Expect(0, "pause")
	assert.Contains(t, n.Expect(0, "status").Stdout, "paused")
	n.running = n.loop()
	n.AwaitTicks(3)
	assert.Empty(t, n.Runs("reboot"))
	n.Expect(0, "resume")
	n.awaitReboots(1)
}

func TestNoRebootWhileParallelClusterUpdates(t *testing.T) {
	n := newRebootingNode(t, mayReboot).start()
	n.becomeParallelCluster()
	version := n.Write("opt/shared/cluster-config-version", "v2")
	n.want("new")
	n.awaitWaiting("ParallelCluster is updating")
	assert.Empty(t, n.Runs("reboot"))
	require.NoError(t, os.Chtimes(version, time.Time{}, time.Now().Add(-time.Hour)))
	n.awaitReboots(1)
}

func TestARefusedRebootIsShownAndCountsForNothing(t *testing.T) {
	n := newRebootingNode(t, mayReboot).start()
	n.Write("refuse", "")
	n.want("new")
	n.awaitWaiting("systemctl reboot")
	n.AwaitTicks(3)
	n.remove("refuse")
	n.awaitReboots(1)
	n.reboot("old")
	n.awaitReboots(2)
}

func TestARebootThatNeverComesIsGivenUp(t *testing.T) {
	n := newRebootingNode(t, mayReboot).start()
	n.want("new")
	n.awaitReboots(1)
	n.EditState(func(s *state.State) { s.Attempt(state.Attempt.AwaitsReboot).Reboot.By = time.Now() })
	assert.Contains(t, n.awaitParked().Error, "did not reboot in time")
	assert.Equal(t, "old", n.Read("wanted"))
	assert.Len(t, n.Runs("reboot"), 1)
}

func TestANewNodePutsOffItsChecksAndThenReboots(t *testing.T) {
	for kernel, outcome := range map[string]string{"new": "ok", "old": "degraded"} {
		t.Run(kernel, func(t *testing.T) {
			n := newRebootingNode(t, mayReboot)
			n.want("new")
			n.once(0)
			assert.Contains(t, n.Expect(0, "status").Stdout, "needs a reboot")
			assert.Empty(t, n.Runs("reboot"))
			n.running = n.loop()
			n.awaitReboots(1)
			n.reboot(kernel)
			n.AwaitStatus(outcome, func(s clitest.Status) bool {
				return s.State == outcome && slices.Contains([]string{"current", "parked"}, s.Hooks[0].State)
			})
			n.AwaitTicks(3)
			n.is(outcome)
			assert.NotContains(t, n.Run("status").Stdout, "needs a reboot")
			assert.Len(t, n.Runs("reboot"), 1)
		})
	}
}

func TestACommandThatTakesTheNodeDownIsParkedAfterTwoBoots(t *testing.T) {
	const down = "echo x >> $NODE/down.runs; echo $PPID > $NODE/worker; sleep 600"
	command := `"commands": {"a": {"command": "` + down + `"}}`
	for name, c := range map[string]struct {
		settings string
		arrange  func(node)
		parks    bool
	}{
		"update":          {updating, func(n node) { n.boot(); n.publish(command) }, true},
		"boot":            {following, func(n node) { n.publish(command) }, true},
		"hook":            {following, func(n node) { n.Hook("site", down, "triggers=post.add") }, true},
		"ParallelCluster": {following, func(n node) { n.Hook(state.ClusterUpdate, down, "triggers=post.add") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, c.settings)
			c.arrange(n)
			for boot := range 2 {
				loop := n.loop()
				worker := n.AwaitPID("worker")
				n.remove("worker")
				loop.Stop(syscall.SIGTERM)
				require.NoError(t, syscall.Kill(worker, syscall.SIGTERM))
				n.Eventually("the shutdown", func() bool { s := n.State(); return !proc.Running(worker) && !s.Any(state.Attempt.Running) })
				require.Len(t, n.Runs("down"), boot+1)
				n.EndBoot()
			}
			n.loop()
			if !c.parks {
				n.AwaitRuns("down", "x", "x", "x")
				return
			}
			n.AwaitTicks(5)
			assert.Contains(t, n.Status().Error, "went down twice")
			assert.Len(t, n.Runs("down"), 2)
		})
	}
}
