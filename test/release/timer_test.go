//go:build system

package release

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/faketimer"
	"github.com/hpc-agent/hpc-agent/internal/testkit/released"
)

// timerNode is a compute node on which the latest release's timer loop has applied v1.
type timerNode struct {
	*node
	timer faketimer.Node
	stop  func()
}

func oldTimerNode(t *testing.T) timerNode {
	t.Parallel()
	binary, cloud := oldBinary(t, released.Latest), clitest.NewCloudNode(t)
	n := timerNode{node: withBinary(cloud.Node, binary)}
	n.Configure("interval: 100ms\nnode_id: a")
	cloud.Publish("1")
	settings, _, err := config.Load(config.Options{File: n.Path("config.yaml")})
	require.NoError(t, err)
	n.timer = faketimer.Node{Paths: settings.Paths, Release: "3.16", Type: "ComputeFleet", ClusterName: "demo", Controls: n.Dir}
	require.NoError(t, n.timer.Boot(faketimer.Launched))
	require.NoError(t, os.Chmod(n.Write("acknowledge", "#!/bin/sh\necho -n \"$1\" >item.new && mv item.new item\n"), 0o755))
	n.Write("item", faketimer.Launched)
	table := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"Item": {"Data": {"M": {"cluster_config_version": {"S": %q}}}}}`, n.Read("item"))
	}))
	t.Cleanup(table.Close)
	n.Setenv("AWS_ENDPOINT_URL_DYNAMODB=" + table.URL)
	n.stop = n.startTimer()
	n.update("v1")
	n.awaitCheckpoint("v1")
	return n
}

func (n timerNode) startTimer() (stop func()) { return n.start("hpc-agent", "run", "--timer") }

func (n timerNode) update(version string) { require.NoError(n.T, n.timer.Update(version)) }

func (n timerNode) awaitCheckpoint(version string) {
	n.T.Helper()
	n.Eventually("the checkpoint to be "+version, func() bool {
		return n.Read("opt/scripts/update_checkpoint") == version+"\n" && n.Read("item") == version
	})
}

func (n timerNode) awaitImport() {
	n.T.Helper()
	n.Eventually("the import", func() bool { return n.Read("lib/hpc-agent/v1/timer.json") != "" })
	n.AwaitTicks(3)
}

// startDaemon gives the node a hook, and a cfn-hup daemon that follows it.
func (n timerNode) startDaemon() (stop func()) {
	n.Hook("hook", ":")
	require.Zero(n.T, n.exec("cfn-hup").Code)
	pid := n.AwaitPID("run/cfn-hup.pid")
	stop = func() {
		if proc.IsProgram(pid, "cfn-hup") {
			_ = syscall.Kill(pid, syscall.SIGTERM)
		}
		n.Eventually("the daemon to end", func() bool { return !proc.Running(pid) })
	}
	n.T.Cleanup(stop)
	n.Eventually("the daemon's first pass", func() bool { return n.Read("lib/hpc-agent/hooks.json") != "" })
	return stop
}

func TestTheTimerIsUpgradedWhileChefRuns(t *testing.T) {
	n := oldTimerNode(t)
	n.Write("hold", "set")
	n.update("v2")
	n.AwaitRuns("chef", "v1", "v2")
	n.replaceBinary(newBinary(t))
	n.stop()
	n.startTimer()
	n.Hook("hook", ":")
	n.expectRefusals("is changing the node")
	require.NoError(t, os.Remove(n.Path("hold")))
	n.awaitImport()
	n.update("v3")
	n.awaitCheckpoint("v3")
	n.awaitState("ok")
	assert.Equal(t, []string{"v1", "v2", "v3"}, n.timer.ChefRuns())
}

// A package's upgrade restarts the timer's loop, but no daemon.
func TestANewTimerLoopMissesNoUpdateBesideAnOldDaemon(t *testing.T) {
	n := oldTimerNode(t)
	n.stop()
	stopDaemon := n.startDaemon()
	n.replaceBinary(newBinary(t))
	n.startTimer()
	n.update("v2")
	n.awaitCheckpoint("v2")
	assert.NoFileExists(t, n.Path(stateDocument))

	stopDaemon()
	n.awaitImport()
	assert.Equal(t, []string{"v1", "v2"}, n.timer.ChefRuns())
	n.update("v3")
	n.awaitCheckpoint("v3")
	n.awaitState("ok")
	assert.Equal(t, []string{"v1", "v2", "v3"}, n.timer.ChefRuns())
	assert.Empty(t, n.Runs("hook"))
}

func TestANewTimerLoopKeepsAPauseBesideAnOldDaemon(t *testing.T) {
	n := oldTimerNode(t)
	n.stop()
	stopDaemon := n.startDaemon()
	n.expect(0, "pause")
	n.replaceBinary(newBinary(t))
	n.update("v2")
	n.startTimer()
	n.awaitStandBy()

	stopDaemon()
	n.awaitImport()
	assert.Equal(t, []string{"v1"}, n.timer.ChefRuns())
	n.expect(0, "resume")
	n.awaitCheckpoint("v2")
}
