//go:build system

package release

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/released"
)

const (
	stateDocument = "lib/hpc-agent/state.json"
	// held keeps a hook running until the file proceed exists.
	held = "until [ -e proceed ]; do sleep 0.05; done\n"
)

// stackNode runs a release's loop, which has applied version 1 of a stack's resource and signalled.
type stackNode struct {
	*node
	cloud *clitest.CloudNode
	stop  func()
}

func oldStackNode(t *testing.T, release released.Release, settings, hookScript string) stackNode {
	binary, cloud := oldBinary(t, release), clitest.NewCloudNode(t)
	n := stackNode{node: withBinary(cloud.Node, binary), cloud: cloud}
	n.Configure("interval: 100ms\ninit: {stack: demo, resource: Node, signal: Node, url: " + cloud.Cloud.URL + "}\n" + settings)
	n.Setenv("TARGET=--stack demo --resource Node --url " + cloud.Cloud.URL)
	if hookScript != "" {
		n.Hook("hook", hookScript)
	}
	n.publish("1")
	n.stop = n.startLoop()
	n.awaitHook("current")
	n.awaitState("ok")
	return n
}

func (n stackNode) publish(version string) { n.cloud.Cloud.Put("Node", document(version)) }

func (n *node) awaitState(state string) {
	n.T.Helper()
	n.Eventually("the node to be "+state, func() bool { return n.status().State == state })
}

// awaitStandBy waits for a new loop to find that it cannot import yet. Only its log can say so.
func (n *node) awaitStandBy() {
	n.T.Helper()
	n.Eventually("the new loop to stand by", func() bool {
		return strings.Contains(strings.ToLower(n.Read("log/cfn-hup.log")), "standing by: an earlier release")
	})
}

// awaitImport waits for a new loop to take the old files in, and to poll.
func (n *node) awaitImport() {
	n.T.Helper()
	n.Eventually("the import", func() bool { return n.Read("lib/hpc-agent/v1/hooks.json") != "" })
	n.awaitPolls()
}

// expectRefusals requires that commands which write state say what they wait for, and write none.
func (n *node) expectRefusals(advice string) {
	n.T.Helper()
	for _, line := range []string{"pause", "resume", "retry", "retry --dismiss", "once --skip install", "cfn-hup --no-daemon", "cfn-init --stack demo --resource Node"} {
		assert.Regexp(n.T, "an earlier release of hpc-agent is still running here.*"+advice, n.expect(1, line).Stderr, line)
	}
	n.expect(1, "clean")
	assert.NoFileExists(n.T, n.Path(stateDocument))
}

func TestAnIdleOldLoopKeepsItsFilesUntilItIsRestarted(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldStackNode(t, release, "", ":")
		n.replaceBinary(newBinary(t))
		assert.Equal(t, "ok", n.status().State)
		assert.Contains(t, n.status().Follower, "restart process")
		n.expectRefusals("restart process [0-9]+ with `.+`")

		n.startLoop()
		n.awaitStandBy()
		n.publish("2")
		n.AwaitRuns("hook", "2")
		n.awaitHook("current")
		assert.NoFileExists(t, n.Path(stateDocument))

		n.stop()
		n.awaitImport()
		n.publish("3")
		n.AwaitRuns("hook", "2", "3")
		n.awaitState("ok")
		assert.Equal(t, []string{"1"}, n.Runs("init"))
		assert.Equal(t, 1, signals(n.cloud.Cloud))
	})
}

func TestAnOldHookCallsTheNewTools(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		for _, loop := range []string{"lives", "is restarted"} {
			t.Run("its loop "+loop, func(t *testing.T) {
				t.Parallel()
				n := oldStackNode(t, release, "", held+`cfn-init $TARGET; init=$?; cfn-signal -e $init $TARGET; echo $init$? >> codes.runs`)
				n.publish("2")
				n.AwaitRuns("hook", "2")
				n.replaceBinary(newBinary(t))
				if loop == "is restarted" {
					n.stop()
					n.startLoop()
					n.expectRefusals("is changing the node")
				}
				n.awaitHook("running")
				n.Write("proceed", "")
				n.AwaitRuns("codes", "00")
				n.awaitHook("current")
				if loop == "lives" {
					n.stop()
					n.startLoop()
				}
				n.awaitImport()

				assert.Equal(t, "ok", n.status().State)
				assert.Equal(t, []string{"2"}, n.Runs("hook"))
				assert.Equal(t, []string{"1", "2"}, n.Runs("init"))
				assert.Equal(t, 2, signals(n.cloud.Cloud))
				n.expect(0, "plan --check")
			})
		}
	})
}

// This is how a template that upgrades the package looks to the agent.
func TestAnOldBootstrapCallsTheNewInit(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldNode(t, release, ":")
		n.Write("more.json", document("more"))
		n.Write("metadata.json", `{"version": "1", "AWS::CloudFormation::Init": {"config": {"commands": {"a": {"cwd": "$NODE",
			"command": "echo 1 >> init.runs; until [ -e proceed ]; do sleep 0.05; done; cfn-init more.json"}}}}}`)
		stop := n.startLoop()
		n.AwaitRuns("init", "1")
		n.replaceBinary(newBinary(t))
		stop()
		n.startLoop()
		n.awaitStandBy()
		n.Write("proceed", "")
		n.Eventually("the bootstrap to end", func() bool { return n.status().State != "running" })
		require.Empty(t, n.status().Error)
		n.awaitHook("current")
		n.awaitPolls()
		assert.Equal(t, "ok", n.status().State)
		assert.Equal(t, []string{"1", "more"}, n.Runs("init"))
	})
}

func TestAFailureThatAnOldHookSignalsOutlastsTheImport(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldStackNode(t, release, "", `[ $CFN_NEW_METADATA != bad ]; cfn-signal -e $? --reason 'no such share' $TARGET`)
		n.replaceBinary(newBinary(t))
		n.publish("bad")
		n.Eventually("the failure to show", func() bool { return strings.Contains(n.status().Error, "no such share") })
		n.awaitHook("current")

		n.stop()
		n.startLoop()
		n.awaitImport()
		assert.Contains(t, n.status().Error, "no such share")
		n.publish("2")
		n.AwaitRuns("hook", "bad", "2")
		n.awaitState("ok")
	})
}

func TestTheOldConfigSetsHookCallsTheNewInit(t *testing.T) {
	t.Parallel()
	n := oldStackNode(t, released.Latest, "updates: {configsets: [default]}", "")
	n.replaceBinary(newBinary(t))
	n.publish("2")
	n.AwaitRuns("init", "1", "2")
	n.awaitHook("current")

	n.stop()
	n.startLoop()
	n.awaitImport()
	assert.Equal(t, "ok", n.status().State)
	n.publish("3")
	n.AwaitRuns("init", "1", "2", "3")
}

func TestAParkedHookStaysParked(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldStackNode(t, release, "max_retries: 1", failOnBad)
		n.publish("bad")
		n.awaitHook("parked")
		n.replaceBinary(newBinary(t))
		assert.Contains(t, n.status().Error, "no such share")

		n.stop()
		n.startLoop()
		n.awaitImport()
		n.awaitHook("parked")
		assert.Contains(t, n.status().Error, "no such share")
		n.publish("1")
		n.AwaitRuns("hook", "bad", "bad", "1")
		n.awaitState("ok")
	})
}

func TestParkedConfigSetsStayParked(t *testing.T) {
	t.Parallel()
	n := oldStackNode(t, released.Latest, "max_retries: 1\nupdates: {configsets: [default]}", "")
	n.cloud.Cloud.Put("Node", strings.Replace(document("bad"), `init.runs\""`, `init.runs\"; exit 1"`, 1))
	n.awaitHook("parked")
	n.replaceBinary(newBinary(t))
	n.stop()
	n.startLoop()
	n.awaitImport()
	n.awaitHook("parked")
	n.publish("2")
	n.AwaitRuns("init", "1", "bad", "bad", "2")
	n.awaitState("ok")
}

func TestAHookWhoseOldWorkerWasKilledIsEndedAndRedone(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldStackNode(t, release, "", "[ -e hook.pid ] || { echo $$ > hook.pid; "+held+"}")
		n.publish("2")
		orphan := n.AwaitPID("hook.pid")
		n.replaceBinary(newBinary(t))
		n.stop()
		worker := n.State().Attempts[0].Process.PID
		require.Positive(t, worker)
		require.NoError(t, syscall.Kill(worker, syscall.SIGKILL))

		n.startLoop()
		n.AwaitRuns("hook", "2", "2")
		assert.False(t, proc.Running(orphan))
		n.awaitHook("current")
		assert.Equal(t, "ok", n.status().State)
		left, _ := filepath.Glob(n.Path("lib/hpc-agent/actions/*"))
		assert.Empty(t, left)
	})
}

// waiting is why an update has not begun.
func (n *node) waiting() string {
	var shown struct{ Waiting string }
	n.run("status --json").Decode(n.T, &shown)
	return shown.Waiting
}

func TestAnUpdateThatWaitsForAPauseGoesOnWaiting(t *testing.T) {
	t.Parallel()
	n := oldStackNode(t, released.Latest, "", ":")
	n.expect(0, "pause --reason benchmark")
	n.publish("2")
	n.awaitHook("waiting")
	n.replaceBinary(newBinary(t))
	assert.Equal(t, "paused: benchmark", n.waiting())
	n.expectRefusals("restart")

	n.stop()
	n.startLoop()
	n.awaitImport()
	assert.Equal(t, "paused: benchmark", n.waiting())
	assert.Empty(t, n.Runs("hook"))
	n.expect(0, "resume")
	n.AwaitRuns("hook", "2")
}

// slurm is scontrol and squeue for the node c1. It notes each reservation that is made or deleted.
const slurm = `#!/bin/sh
cd $NODE
case "${0##*/} $*" in
"scontrol show aliases"*) echo c1 ;;
"scontrol show config") echo "SlurmdSpoolDir = $NODE/spool" ;;
"scontrol show node"*) echo "NodeName=c1 State=IDLE+RESERVED" ;;
"scontrol create"*) [ ! -e reservation ] && touch reservation && echo create >> scontrol.runs ;;
"scontrol update"*) [ -e reservation ] || { echo Requested reservation is invalid >&2; exit 1; } ;;
"scontrol delete"*) rm reservation && echo delete >> scontrol.runs ;;
squeue*) cat jobs ;;
*) exit 1 ;;
esac
`

func TestAHoldIsKeptAcrossAnUpgradeAndThenReleased(t *testing.T) {
	t.Parallel()
	n := oldStackNode(t, released.Latest, "updates: {when: idle}", "[ -e reservation ]")
	n.Write("jobs", "7 7 RUNNING c1\n")
	require.NoError(t, os.Chmod(n.Write("slurm.sh", slurm), 0o755))
	for _, name := range []string{"squeue", "scontrol"} {
		clitest.Tool(t, n.Dir, "install", "slurm.sh", "bin/"+name)
	}
	n.publish("2")
	n.Eventually("the wait", func() bool { return n.waiting() == "job 7 has this node" })
	n.replaceBinary(newBinary(t))
	assert.Equal(t, "job 7 has this node", n.waiting())

	n.stop()
	n.startLoop()
	n.awaitImport()
	assert.Equal(t, "job 7 has this node", n.waiting())
	assert.Equal(t, []string{"create"}, n.Runs("scontrol"))
	assert.Empty(t, n.Runs("hook"))
	n.Write("jobs", "")
	n.AwaitRuns("scontrol", "create", "delete")
	assert.Equal(t, []string{"2"}, n.Runs("hook"))
	n.awaitState("ok")
}

// goBack takes the changelog's steps on a node whose loop is stopped.
func (n *node) goBack(release string) {
	const steps = `cd %[1]s/lib/hpc-agent
for f in boot backlog init; do [ ! -e v1/$f.json ] || cp -p v1/$f.json .; done
rm -f state.json paused %[1]s/run/hpc-agent/state-*.json`
	clitest.Tool(n.T, n.Dir, "sh", "-ec", fmt.Sprintf(steps, n.Dir))
	n.replaceBinary(release)
}

func TestGoingBackAndForwardAgainRepeatsNothing(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := oldStackNode(t, release, "max_retries: 1", failOnBad)
		// The files that are put away hold a failure, which the new release then mends.
		n.publish("bad")
		n.awaitHook("parked")
		runs := []string{"bad", "bad"}
		for _, leg := range []struct {
			version string
			install func()
		}{
			{"1", func() { n.replaceBinary(newBinary(t)) }},
			{"2", func() { n.goBack(oldBinary(t, release)) }},
			{"3", func() { n.replaceBinary(newBinary(t)) }},
			{"4", func() { n.goBack(oldBinary(t, release)) }},
		} {
			n.stop()
			leg.install()
			n.stop = n.startLoop()
			n.awaitPolls()
			require.Equal(t, runs, n.Runs("hook"))
			n.publish(leg.version)
			runs = append(runs, leg.version)
			n.AwaitRuns("hook", runs...)
			n.awaitHook("current")
			n.awaitState("ok")
		}
		assert.Equal(t, []string{"1"}, n.Runs("init"))
		assert.Equal(t, 1, signals(n.cloud.Cloud))
	})
}

// The changelog warns of this, and gives the way round it.
func TestAReleaseKnowsOfNoBootstrapThatCameAfterIt(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		n := newNode(t, newBinary(t))
		n.Configure("metadata: metadata.json\nnode_id: a\ninterval: 100ms")
		n.Hook("hook", ":")
		n.Write("metadata.json", document("1"))
		n.expect(0, "once --skip install")
		assert.NoDirExists(t, n.Path("lib/hpc-agent/v1"))

		n.goBack(oldBinary(t, release))
		stop := n.start("hpc-agent", "run", "--skip", "install,init,signal")
		n.awaitHook("current")
		n.Write("metadata.json", document("2"))
		n.AwaitRuns("hook", "2")
		n.awaitHook("current")
		assert.Equal(t, []string{"1"}, n.Runs("init"))
		stop()
	})
}
