package hup_test

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// besideALongHook tries a test under each loop, while a site's hook is in the middle of version 2.
// That hook ends when the file `slow` goes.
func besideALongHook(t *testing.T, test func(*testing.T, *clitest.CloudNode)) {
	t.Parallel()
	for name, command := range map[string][]string{"run": {"run", "--skip", "install"}, "daemon": {"cfn-hup"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := clitest.NewCloudNode(t)
			n.Configure("interval: 50ms\nnode_id: one\n")
			n.Hook("a-site", "while [ -e slow ]; do sleep 0.05; done")
			n.Hook(state.ClusterUpdate, "")
			n.Start(command...)
			if name == "daemon" {
				endDaemonWithTest(n)
			}
			n.AwaitStatus("both hooks to be current", func(s clitest.Status) bool { return len(s.Hooks) == 2 && s.AppliedVersion != "" })
			n.AwaitSettled()
			n.Write("slow", "")
			n.Publish("2")
			n.AwaitRuns("a-site", "2")
			n.AwaitRuns(state.ClusterUpdate, "2")
			test(t, n)
		})
	}
}

// endDaemonWithTest also lets a long hook end, and waits for its worker.
func endDaemonWithTest(n *clitest.CloudNode) {
	pid := n.AwaitPID("run/cfn-hup.pid")
	n.T.Cleanup(func() {
		_ = syscall.Kill(pid, syscall.SIGTERM)
		n.Eventually("the daemon to end", func() bool { return !proc.Running(pid) })
		_ = os.Remove(n.Path("slow"))
		for _, feed := range state.HookFeeds() {
			release, err := n.Store().Files.PassLock(feed).Wait(context.WithoutCancel(n.T.Context()), nil)
			require.NoError(n.T, err)
			release()
		}
	})
}

func awaitExport(n *clitest.CloudNode, hook, version string) {
	n.T.Helper()
	n.Eventually(hook+" to be exported at "+version, func() bool {
		return strings.Contains(n.Read("lib/cfn-hup/data/metadata_db.json"), hook+`|Resources.Node.Metadata.version": "`+version+`"`)
	})
}

func TestASitesLongHookNeverDelaysTheClustersUpdate(t *testing.T) {
	besideALongHook(t, func(t *testing.T, n *clitest.CloudNode) {
		n.Publish("3")
		n.AwaitRuns(state.ClusterUpdate, "2", "3")
		awaitExport(n, state.ClusterUpdate, "3")
		awaitExport(n, "a-site", "1")

		require.NoError(t, os.Remove(n.Path("slow")))
		awaitExport(n, "a-site", "3")
		awaitExport(n, state.ClusterUpdate, "3")
		n.AwaitSettled()
		n.AwaitTicks(5)
		idle := n.Stamp("lib", "run")
		n.AwaitTicks(5)
		assert.Equal(t, idle, n.Stamp("lib", "run"), "the two feeds must not keep each other busy")
		assert.Equal(t, []string{"2", "3"}, n.Runs("a-site"))
		assert.Equal(t, []string{"2", "3"}, n.Runs(state.ClusterUpdate))
	})
}

func TestResumeReleasesTheClustersUpdateBesideALongHook(t *testing.T) {
	besideALongHook(t, func(t *testing.T, n *clitest.CloudNode) {
		n.Expect(124, "pause", "--timeout", "1s")
		n.Publish("3")
		n.Eventually("the update to wait", func() bool { return n.State().Passes[state.ClusterHookFeed].Wait.For == state.ForPause })
		n.Polls(3)
		assert.Equal(t, []string{"2"}, n.Runs(state.ClusterUpdate))

		n.Expect(0, "resume")
		n.AwaitRuns(state.ClusterUpdate, "2", "3")
		assert.Equal(t, []string{"2"}, n.Runs("a-site"))
	})
}

func TestAFailingClusterHookWaitsForTheDaemonsNextTickAndStarvesNobody(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Configure("interval: 10000h\nnode_id: one\n")
	n.Hook("a-site", "")
	n.Hook(state.ClusterUpdate, "false")
	n.Expect(0, "cfn-hup", "--no-daemon")
	n.Publish("2")
	n.Expect(0, "cfn-hup")
	endDaemonWithTest(n)
	n.Eventually("a second run", func() bool { return len(n.Runs("a-site"))+len(n.Runs(state.ClusterUpdate)) >= 2 })
	assert.Equal(t, []string{"2"}, n.Runs("a-site"))
	assert.Equal(t, []string{"2"}, n.Runs(state.ClusterUpdate))
}

func TestAHookThatIsRemovedWhileItRunsIsForgotten(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Configure("interval: 50ms\nnode_id: one\n")
	n.Hook("a-site", "while [ -e slow ]; do sleep 0.05; done")
	n.Hook(state.ClusterUpdate, "")
	n.Expect(0, "cfn-hup", "--no-daemon")
	n.Write("slow", "")
	n.Publish("2")
	n.Start("run", "--skip", "install")
	n.AwaitRuns("a-site", "2")
	require.NoError(t, os.Remove(n.Path("cfn/hooks.d/a-site.conf")))
	n.Polls(3)
	require.NoError(t, os.Remove(n.Path("slow")))
	n.AwaitTicks(3)
	assert.Len(t, n.Status().Hooks, 1)
}

func TestARingDuringALongHookIsNotLostOnThatHook(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Configure("interval: 50ms\nnode_id: one\nfleet: {doorbell: $NODE/bell, safety_interval: 1000h}\n")
	n.Write("bell", "1")
	n.Hook("a-site", "while [ -e slow ]; do sleep 0.05; done")
	n.Hook(state.ClusterUpdate, "")
	n.Start("run", "--skip", "install")
	n.AwaitStatus("both hooks to be current", func(s clitest.Status) bool { return len(s.Hooks) == 2 && s.AppliedVersion != "" })
	n.AwaitTicks(3)
	n.Write("slow", "")
	n.Publish("2")
	n.Write("bell", "2")
	n.AwaitRuns("a-site", "2")
	n.Publish("3")
	n.Write("bell", "3")
	awaitExport(n, state.ClusterUpdate, "3")

	require.NoError(t, os.Remove(n.Path("slow")))
	n.AwaitRuns("a-site", "2", "3")
}

func TestAHookThatFailsAfterItsRecordWasLostIsRunAgain(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Configure("interval: 50ms\nnode_id: one\n")
	n.Hook("app", "[ -e failed ] && exit; touch failed; rm lib/hpc-agent/state.json run/hpc-agent/state-*.json; false")
	n.Start("run", "--skip", "install")
	n.AwaitSettled()
	n.Publish("2")
	n.AwaitRuns("app", "2", "2")
}
