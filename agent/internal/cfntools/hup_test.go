package cfntools_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

const valuesFile = "lib/cfn-hup/data/metadata_db.json"

func pass(n *clitest.CloudNode) clitest.Result {
	n.T.Helper()
	return n.Expect(0, "cfn-hup", "--no-daemon")
}

// armed has recorded version 1, and version 2 is waiting.
func armed(t *testing.T, script string) *clitest.CloudNode {
	t.Helper()
	n := clitest.NewCloudNode(t)
	n.Hook("hook", script)
	pass(n)
	n.Publish("2")
	return n
}

func TestChangeFiresOnceAndAnIdlePassWritesNoState(t *testing.T) {
	t.Parallel()
	n := armed(t, `echo "$CFN_OLD_METADATA" > old`)
	assert.Empty(t, n.Runs("hook"))
	pass(n)
	before := n.Stamp("lib")
	pass(n)
	assert.Equal(t, before, n.Stamp("lib"))
	assert.Equal(t, []string{"2"}, n.Runs("hook"))
	assert.Equal(t, "1\n", n.Read("old"))
	assert.Contains(t, n.Read("log/cfn-hup.log"), "[INFO] Data has changed from previous state; action for hook will be run\n")
	assert.Contains(t, n.Read("log/cfn-hup.log"), "[INFO] Running action for hook\n")
}

func TestEveryPathKindIsStoredAsPythonStoresIt(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	const every = "triggers=post.add, post.update,post.remove"
	n.Hook("id", `echo "$CFN_OLD_PHYSICAL_RESOURCE_ID>$CFN_NEW_PHYSICAL_RESOURCE_ID" >> id`, every, "path=resources.Node.physicalresourceid")
	n.Hook("meta", ":", every, "path=Resources.Node.Metadata")
	n.Hook("missing", ":", every, "path=Resources.Node.Metadata.nothing")
	n.Hook("time", `echo "$CFN_OLD_LAST_UPDATED>$CFN_NEW_LAST_UPDATED" >> time`, every, "path=Resources.Node")
	n.Cloud.PutResource("Node", fakecloud.Resource{Metadata: `{"b": "é", "a": [1]}`, PhysicalID: "i-1", Updated: 1_700_000_000.123})
	pass(n)
	assert.Equal(t, 1, n.Cloud.Count(fakecloud.CloudFormation))
	const stored = `{"id|resources.Node.physicalresourceid": "i-1", "meta|Resources.Node.Metadata": {"b": "\u00e9", "a": [1]}, ` +
		`"missing|Resources.Node.Metadata.nothing": null, ` +
		`"time|Resources.Node": {"_datetime: special_serialization: not_regular_json_": "\"2023-11-14T22:13:20.123000\""}}`
	assert.Equal(t, stored, n.Read(valuesFile))
	assertMode(t, 0o600, n.Path(valuesFile))
	assertMode(t, 0o700, n.Path("lib/cfn-hup/data"))

	n.Cloud.PutResource("Node", fakecloud.Resource{Metadata: `{"a": [1], "b": "\u00e9"}`, PhysicalID: "i-2", Updated: 1_800_000_000})
	pass(n)
	n.Cloud.PutResource("Node", fakecloud.Resource{Metadata: `{"a": [1], "b": "é"}`, Status: "DELETE_COMPLETE"})
	pass(n)
	assert.Equal(t, ">i-1\ni-1>i-2\ni-2>\n", n.Read("id"))
	assert.Equal(t, ">2023-11-14T22:13:20.123000\n2023-11-14T22:13:20.123000>2027-01-15T08:00:00\n2027-01-15T08:00:00>\n", n.Read("time"))
	assert.Equal(t, []string{`{"b": "\u00e9", "a": [1]}`}, n.Runs("meta"))
	assert.Empty(t, n.Runs("missing"))
}

func TestResourceInProgressOrUnreadableChangesNothing(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Hook("hook", ":", "triggers=post.update,post.remove")
	n.Hook("lost", ":", "path=Resources.Absent.Metadata")
	pass(n)
	n.Cloud.PutResource("Node", fakecloud.Resource{Metadata: `{"version": "2"}`, Status: "UPDATE_IN_PROGRESS"})
	pass(n)
	n.Cloud.Fail(fakecloud.CloudFormation, fakecloud.Deny)
	pass(n)
	assert.Empty(t, n.Runs("hook"))
	n.Publish("2")
	pass(n)
	assert.Equal(t, []string{"2"}, n.Runs("hook"))
	assert.Contains(t, n.Status().Error, "Resource Absent does not exist")
}

func TestFailedHookIsRetriedOnEveryPassAndShowsItsOutput(t *testing.T) {
	t.Parallel()
	n := armed(t, "test -e fixed || { echo no such share; exit 3; }")
	pass(n)
	pass(n)
	assert.Contains(t, n.Read("log/cfn-hup.log"), "[WARNING] Action for hook exited with 3; will retry on next iteration\n")
	assert.Contains(t, n.Read("log/cfn-hup.log"), "no such share")
	status := n.Status()
	assert.Equal(t, "degraded", status.State)
	assert.Equal(t, 2, status.Hooks[0].Failures)
	n.Write("fixed", "")
	pass(n)
	pass(n)
	assert.Len(t, n.Runs("hook"), 3)
	assert.Equal(t, "ok", n.Status().State)
}

func TestRollbackAfterAHalfAppliedChangeIsApplied(t *testing.T) {
	t.Parallel()
	n := armed(t, `echo "$CFN_OLD_METADATA" > old; test "$CFN_NEW_METADATA" = 1`)
	pass(n)
	n.Publish("1")
	pass(n)
	pass(n)
	assert.Equal(t, []string{"2", "1"}, n.Runs("hook"))
	assert.Equal(t, "2\n", n.Read("old"))
}

func TestChangeFinishedByThePythonToolsIsNotRepeated(t *testing.T) {
	t.Parallel()
	n := armed(t, "false")
	pass(n)
	n.Write(valuesFile, `{"hook|Resources.Node.Metadata.version": "2", "removed|Resources.X": null}`)
	pass(n)
	assert.Len(t, n.Runs("hook"), 1)
	assert.Contains(t, n.Read(valuesFile), "removed|")
}

func TestPendingChangeSurvivesDamage(t *testing.T) {
	t.Parallel()
	const document, runCopy = "lib/hpc-agent/state.json", "the run folder's copy"
	for _, files := range [][]string{{valuesFile}, {document}, {valuesFile, document}, {valuesFile, document, runCopy}} {
		for _, damage := range []string{"", "null", `{"hook|Res`} {
			n := armed(t, ":")
			for _, file := range files {
				if file == runCopy {
					file = strings.TrimPrefix(n.Store().Files.RunCopy, n.Dir)
				}
				n.Write(file, damage)
			}
			pass(n)
			pass(n)
			assert.Equal(t, []string{"2"}, n.Runs("hook"), "%q in %v", damage, files)
			assert.Contains(t, n.Read("log/cfn-hup.log"), "damaged")
		}
	}
}

func TestLostStateNeverFiresATimestampHook(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Hook("time", ":", "path=Resources.Node")
	n.Write(valuesFile, "garbage")
	pass(n)
	assert.Empty(t, n.Runs("time"))
}

func TestPassThatCannotSaveRunsNothingAndExits1(t *testing.T) {
	t.Parallel()
	n := armed(t, ":")
	require.NoError(t, os.Remove(n.Path("lib/hpc-agent/state.json")))
	n.Write("lib/hpc-agent/state.json/obstacle", "")
	n.Expect(1, "cfn-hup", "--no-daemon")
	assert.Empty(t, n.Runs("hook"))
	require.NoError(t, os.RemoveAll(n.Path("lib/hpc-agent/state.json")))
	pass(n)
	assert.Equal(t, []string{"2"}, n.Runs("hook"))
}

func TestUpdateBetweenInitAndFirstPollIsApplied(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Expect(0, n.Tool("cfn-init", "--stack", fakecloud.StackARN)...)
	n.Cloud.PutResource("Node", fakecloud.Resource{Metadata: `{"version": "2"}`, Updated: 1_800_000_000})
	n.Expect(0, n.Tool("cfn-init")...) // only the first init counts
	n.Hook("hook", `echo "$CFN_OLD_METADATA" > old`)
	n.Hook("both", ":", "triggers=post.add,post.update")
	n.Hook("time", ":", "path=Resources.Node")
	pass(n)
	pass(n)
	assert.Equal(t, []string{"2"}, n.Runs("hook"))
	assert.Equal(t, "1\n", n.Read("old"))
	assert.Equal(t, []string{"2"}, n.Runs("both"))
	assert.Empty(t, n.Runs("time"))

	n.Hook("late", ":")
	n.Publish("3")
	n.Expect(0, n.Tool("cfn-init")...)
	pass(n)
	assert.Equal(t, []string{"2", "3"}, n.Runs("hook"), "an init changes no stored value")
	assert.Empty(t, n.Runs("late"), "the seed is spent")
}

func TestInitWithNoUpdateFiresOnlyPostAdd(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Expect(0, n.Tool("cfn-init")...)
	n.Hook("update", ":")
	n.Hook("add", ":", "triggers=post.add,post.update")
	pass(n)
	assert.Empty(t, n.Runs("update"))
	assert.Equal(t, []string{"1"}, n.Runs("add"))
}

func TestRollbackOfWhatASecondInitAppliedIsApplied(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Hook("hook", ":")
	for _, version := range []string{"1", "2"} {
		n.Publish(version)
		n.Expect(0, n.Tool("cfn-init")...)
	}
	n.Publish("1")
	pass(n)
	assert.Equal(t, []string{"1"}, n.Runs("hook"))
}

func TestRollbackOfWhatAHooksOwnInitFetchedIsApplied(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	publish := func(version string) {
		n.PublishInit(version, `{"files": {"$NODE/applied": {"content": "`+version+`"}}}`)
	}
	n.Hook("hook", "until [ -e go ]; do sleep 0.02; done; "+strings.Join(n.Tool("cfn-init"), " "))
	pass(n)
	publish("2")
	first := n.Start("cfn-hup", "--no-daemon")
	n.AwaitRuns("hook", "2")
	publish("3")
	n.Write("go", "")
	require.Zero(t, first.Exit())
	require.Equal(t, "3", n.Read("applied"))
	publish("2")
	pass(n)
	pass(n)
	assert.Equal(t, "2", n.Read("applied"))
	assert.Len(t, n.Runs("hook"), 2)
}

func TestStateClonedWithAnImageIsDropped(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Expect(0, n.Tool("cfn-init")...)
	n.Hook("hook", ":")
	n.Hook("add", ":", "triggers=post.add")
	pass(n)

	n.Cloud.SetInstance("i-clone")
	assert.Equal(t, "not-run", n.Status().State)
	n.Publish("2")
	n.Expect(0, n.Tool("cfn-init")...)
	n.Publish("3")
	n.Hook("hook", `echo "$CFN_OLD_METADATA" > old`)
	pass(n)
	assert.Equal(t, "2\n", n.Read("old"), "the clone's own init is the baseline")
	assert.Equal(t, []string{"1", "3"}, n.Runs("add"))
}

func TestUnreadableOrOtherKindOfIDKeepsState(t *testing.T) {
	t.Parallel()
	n := armed(t, ":")
	n.Configure("node_id: by-hand\n")
	pass(n)
	n.Configure("")
	n.Cloud.SetInstance("")
	n.Publish("3")
	pass(n)
	assert.Equal(t, []string{"2", "3"}, n.Runs("hook"))
}

func TestValueTooLargeForAVariableStillFires(t *testing.T) {
	t.Parallel()
	n := armed(t, ":")
	n.Publish(strings.Repeat("x", 1_000_000))
	pass(n)
	n.Publish("3")
	pass(n)
	assert.Equal(t, []string{"", "3"}, n.Runs("hook"))
	assert.Contains(t, n.Read("log/cfn-hup.log"), "CFN_NEW_METADATA is left out")
}

func TestFloodOfOutputIsNeitherKeptNorLogged(t *testing.T) {
	t.Parallel()
	n := armed(t, "yes | head -c 300000000")
	n.Expect(0, "cfn-hup", "--no-daemon", "-v")
	assert.Contains(t, n.Read("log/cfn-hup.log"), "further output is not logged")
	assert.NoFileExists(t, n.Path("log/cfn-hup.log.1"))
	assert.Equal(t, "ok", n.Status().State)
}

func TestSecondPassWaitsAndAPassInsideAHookDoesNot(t *testing.T) {
	t.Parallel()
	n := armed(t, "cfn-hup --no-daemon && until [ -e go ]; do sleep 0.02; done")
	first := n.Start("cfn-hup", "--no-daemon")
	n.AwaitRuns("hook", "2")
	second := n.Start("cfn-hup", "--no-daemon")
	n.Eventually("the wait", func() bool { return strings.Contains(n.Read("log/cfn-hup.log"), "Waiting for another pass") })
	n.Write("go", "")
	assert.Zero(t, first.Exit()+second.Exit())
	assert.Len(t, n.Runs("hook"), 1)
}

func TestSignalledPassLeavesNoHookBehindToRunTwice(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		n := armed(t, "test -e pid || { setsid sleep 600 & echo $! > pid; wait; }")
		first := n.Start("cfn-hup", "--no-daemon")
		pid := n.AwaitPID("pid")
		first.Stop(signal)
		assert.Equal(t, signal == syscall.SIGKILL, proc.Running(pid))
		assert.Equal(t, "degraded", n.Status().State)
		pass(n)
		assert.False(t, proc.Running(pid))
		assert.Equal(t, []string{"2", "2"}, n.Runs("hook"))
	}
}

func TestConfigurationErrorsReachStderrBeforeDetaching(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	assert.Contains(t, n.Expect(1, "cfn-hup").Stderr, "No hook configurations found")
	n.Hook("hook", ":")
	n.Main("interval=0")
	assert.Contains(t, n.Expect(1, "cfn-hup").Stderr, "cfn-hup.conf:4: [main] interval: Invalid interval")
	pass(n)
	n.Hook("hook", ":", "path=Outputs.X")
	assert.Contains(t, n.Expect(1, "cfn-hup", "--no-daemon").Stderr, `unsupported path "Outputs.X"`)
	assert.Contains(t, n.Read("log/cfn-hup.log"), "unsupported path")
	assert.Contains(t, n.Expect(1, "cfn-hup", "-c", "absent").Stderr, "Could not find configuration")
}

func startDaemon(n *clitest.CloudNode) int {
	n.T.Helper()
	n.Expect(0, "cfn-hup")
	pid := n.AwaitPID("run/cfn-hup.pid")
	stop(n, pid)
	return pid
}

// stop ends a daemon with the test.
func stop(n *clitest.CloudNode, pid int) {
	n.T.Cleanup(func() {
		if proc.Running(pid) {
			_ = syscall.Kill(pid, syscall.SIGTERM)
		}
		n.Eventually("the daemon to end", func() bool { return !proc.Running(pid) })
	})
}

func TestDaemon(t *testing.T) {
	t.Parallel()
	n := armed(t, "umask > umask")
	n.Main("umask=027")
	pid := startDaemon(n)
	assert.Equal(t, fmt.Sprintln(pid), n.Read("run/cfn-hup.pid"))
	cwd, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid))
	assert.Equal(t, "/", cwd)
	n.AwaitRuns("hook", "2")
	assert.Contains(t, n.AwaitSettled().Follower, "the cfn-hup daemon")
	assert.Equal(t, "0027\n", n.Read("umask"))
	assert.Contains(t, n.Expect(1, "cfn-hup").Stderr, fmt.Sprintf("already running (process %d)", pid))

	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	n.Publish("3")
	n.Eventually("the kill", func() bool { return !proc.Running(pid) })
	pid = startDaemon(n)
	n.AwaitRuns("hook", "2", "3")
	n.AwaitSettled()

	require.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
	n.Eventually("the end", func() bool { return !proc.Running(pid) })
	assert.NoFileExists(t, n.Path("run/cfn-hup.pid"))
	assert.Contains(t, n.Read("log/cfn-hup.log"), "Shutting down cfn-hup")
}

func TestDaemonStartedByACommandWaitsForItsInitAndTakesOverFromRun(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Hook("hook", ":")
	n.PublishInit("1", `{"commands": {"a": {"command": "cfn-hup && until [ -e go ]; do sleep 0.02; done"}}}`)
	init := n.Start(n.Tool("cfn-init")...)
	stop(n, n.AwaitPID("run/cfn-hup.pid"))
	service := n.Start("run", "--service", "--interval", "50ms")
	n.Publish("2")
	n.AwaitStatus("the wait", func(s clitest.Status) bool { return strings.Contains(s.Follower, "waiting for cfn-init") })
	n.Eventually("the service to yield", func() bool { return strings.Contains(service.Output(), "Standing by: the cfn-hup daemon") })
	assert.Empty(t, n.Runs("hook"))
	n.Write("go", "")
	assert.Zero(t, init.Exit())
	n.AwaitRuns("hook", "2")
	assert.Contains(t, n.AwaitSettled().Follower, "the cfn-hup daemon")
}

func TestSinglePassIsBoundByTheClustersTimeout(t *testing.T) {
	t.Parallel()
	n := armed(t, "sleep 600")
	n.Write("chef/dna.json", `{"cluster": {"compute_node_bootstrap_timeout": 1}}`)
	assert.Contains(t, n.Expect(1, "cfn-hup", "--no-daemon").Stderr, "timed out after 1s")
}

func TestPassInsideAHookThatLostItsEnvironmentDoesNotWait(t *testing.T) {
	t.Parallel()
	n := armed(t, "env -u HPC_AGENT_PASS cfn-hup --no-daemon")
	pass(n)
	assert.Equal(t, "ok", n.Status().State)
}
