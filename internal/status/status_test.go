package status_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

// document has the config sets default and other. Each notes its run, and fails while a file no-SET exists.
func document(version string) string {
	config := func(set string) string {
		return fmt.Sprintf(`{"commands": {"a": {"cwd": "$NODE", "command": "echo %s >> %s.runs; ! cat no-%[2]s"}}}`, version, set)
	}
	return fmt.Sprintf(`{"version": %q, "AWS::CloudFormation::Init": {"configSets": {"default": ["a"], "other": ["b"]}, "a": %s, "b": %s}}`,
		version, config("default"), config("other"))
}

func newNode(t *testing.T, settings string) *clitest.CloudNode {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Configure("metadata: node.json\nnode_id: n1\ninterval: 50ms\n" + settings)
	n.Write("node.json", document("1"))
	return n
}

func run(n *clitest.CloudNode) *clitest.Process { return n.Start("run", "--skip", "install") }

func requireState(n *clitest.CloudNode, state, cause string) {
	n.T.Helper()
	status := n.Status()
	require.Equal(n.T, state, status.State, status.Error)
	require.Contains(n.T, status.Error, cause)
}

func awaitError(n *clitest.CloudNode, cause string) {
	n.T.Helper()
	n.AwaitStatus(cause, func(s clitest.Status) bool { return strings.Contains(s.Error, cause) })
}

func remove(n *clitest.CloudNode, name string) { require.NoError(n.T, os.Remove(n.Path(name))) }

func TestAFailureLastsUntilThatSameWorkSucceedsByAnyCommand(t *testing.T) {
	n := newNode(t, "")
	n.Write("no-default", "the first cause")
	n.Expect(1, "once", "--skip", "install")
	n.Expect(0, "once", "--skip", "install,init")
	n.Expect(0, "cfn-init", "-c", "other")
	requireState(n, "failed", "the first cause")

	n.Write("no-other", "the second cause")
	n.Expect(1, "cfn-init", "-c", "other")
	assert.Regexp(t, "(?s)second cause.*first cause", n.Status().Error)

	remove(n, "no-default")
	n.Hook("update", "cfn-init", "triggers=post.add")
	n.Expect(0, "cfn-hup", "--no-daemon")
	requireState(n, "failed", "second cause")
	assert.NotContains(t, n.Status().Error, "first cause")

	n.Expect(1, "retry")
	remove(n, "no-other")
	assert.Regexp(t, "^ok +init other", n.Expect(0, "retry").Stdout)
	requireState(n, "ok", "")
}

func TestAFailureThatAnUpdateSignalsLastsUntilAnUpdateSignalsNone(t *testing.T) {
	n := newNode(t, "")
	n.Hook("update", "cfn-signal --success=$(cat outcome) --reason 'Chef failed' "+n.Cloud.URL+"/handle$CFN_NEW_METADATA")
	n.Expect(0, "once", "--skip", "install")
	update := func(version, outcome string) {
		n.Write("outcome", outcome)
		n.Write("node.json", document(version))
		n.Expect(0, "cfn-hup", "--no-daemon")
	}
	update("2", "false")
	n.Expect(0, "cfn-hup", "--no-daemon")
	requireState(n, "degraded", "Chef failed")
	update("3", "true")
	requireState(n, "ok", "")
}

func TestFailedUserDataOutlastsARebootUntilItIsDismissed(t *testing.T) {
	n := newNode(t, "")
	n.Expect(0, "once", "--skip", "install")
	n.Write("run/cloud-init/result.json", `{"v1": {"errors": ["scripts_user: 1 failures"]}}`)
	requireState(n, "failed", "scripts_user")
	loop := run(n)
	n.AwaitTicks(2)
	loop.Stop(syscall.SIGTERM)
	n.Write("run/cloud-init/result.json", `{"v1": {"errors": []}}`)
	requireState(n, "failed", "scripts_user")
	assert.Regexp(t, "^dismissed +user-data", n.Expect(0, "retry", "--dismiss").Stdout)
	requireState(n, "ok", "")
}

func TestAFrozenLoopIsNotOK(t *testing.T) {
	n := newNode(t, "updates: {configsets: [default]}")
	loop := run(n)
	n.AwaitSettled()
	require.NoError(t, loop.Process.Signal(syscall.SIGSTOP))
	awaitError(n, "frozen")
	assert.Contains(t, n.Expect(1, "doctor").Stdout, "frozen")
	require.NoError(t, loop.Process.Signal(syscall.SIGCONT))
	n.AwaitSettled()
	loop.Stop(syscall.SIGKILL)
	requireState(n, "degraded", "died")
	assert.Contains(t, n.Expect(1, "doctor").Stdout, "died")
}

func TestLostRecordsAreToldAndNeverRepeatInit(t *testing.T) {
	for name, text := range map[string]string{"damaged": `{"version":1,"da`, "deleted": "", "later": `{"version":99}`} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "loop: off")
			n.Expect(0, "once", "--skip", "install")
			const document = "lib/hpc-agent/state.json"
			n.LoseState()
			if text != "" {
				n.Write(document, text)
			}
			loop := run(n)
			n.Eventually("the loop", func() bool { return strings.Contains(loop.Output(), "Cannot tell whether init has run") })
			requireState(n, "degraded", "state.json")
			assert.Equal(t, []string{"1"}, n.Runs("default"))
			if n.Run("retry", "--dismiss"); name != "later" {
				requireState(n, "ok", "")
				return
			}
			n.Run("once", "--skip", "install")
			assert.Equal(t, text, n.Read(document))
		})
	}
}

func TestAChangeThatNothingAppliesIsFlaggedUntilConfigSetsAreNamed(t *testing.T) {
	n := newNode(t, "")
	loop := run(n)
	n.AwaitStatus("the bootstrap", func(s clitest.Status) bool { return s.State == "ok" })
	assert.Contains(t, n.Expect(1, "doctor").Stdout, "updates.configsets")
	n.Write("node.json", document("2"))
	awaitError(n, "nothing applies it")

	n.Write("config.yaml", n.Read("config.yaml")+"updates: {configsets: [other]}\n")
	require.NoError(t, loop.Process.Signal(syscall.SIGHUP))
	n.AwaitRuns("other", "2")
	n.AwaitSettled()
	assert.Equal(t, []string{"1"}, n.Runs("default"))
}

func TestRetryRunsAParkedHookAndHistoryListsEveryRun(t *testing.T) {
	n := newNode(t, "max_retries: 1\nupdates: {configsets: [other]}")
	run(n)
	first := n.AwaitSettled().AppliedVersion
	n.Write("no-other", "it cannot")
	n.Write("node.json", document("2"))
	n.AwaitStatus("a parked hook", func(s clitest.Status) bool { return s.Hooks[0].State == "parked" })
	assert.Contains(t, n.Expect(1, "doctor").Stdout, "/commands/a (exit status 1)")
	remove(n, "no-other")
	n.Expect(0, "retry")
	second := n.AwaitSettled().AppliedVersion

	type entry struct{ Work, Version, Outcome string }
	var history struct{ Entries []entry }
	n.Expect(0, "history", "--json").Decode(t, &history)
	const hook = "hook updates.configsets"
	assert.Equal(t, []entry{{hook, second, "ok"}, {hook, second, "undone"}, {hook, second, "failed"}, {hook, second, "undone"}, {hook, second, "failed"},
		{hook, first, "ok"}, {"init default of " + n.Path("node.json"), first, "ok"}},
		slices.DeleteFunc(history.Entries, func(e entry) bool { return strings.HasPrefix(e.Work, "init other") }))
	assert.Contains(t, n.Read("log/cfn-hup.log"), "Applying version "+second)
}

func TestHistoryIsBounded(t *testing.T) {
	n := newNode(t, "")
	old := strings.Repeat(`{"version":1,"data":{"work":"old","outcome":"ok"}}`+"\n", 3000)
	n.Expect(0, "cfn-init")
	for range 3 {
		n.Write("lib/hpc-agent/history.jsonl", old)
		n.Expect(0, "cfn-init")
	}
	var history struct{ Entries []struct{ Work string } }
	n.Expect(0, "history", "--json").Decode(t, &history)
	assert.Len(t, history.Entries, 3001)
}

func TestACommandThatAShutdownKillsFirstIsNoFailure(t *testing.T) {
	n := newNode(t, "")
	n.Write("node.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"cwd": "$NODE",
		"command": "[ -e pid ] || { echo $PPID > worker; echo $$ > pid; exec sleep 600; }"}}}}}`)
	require.NoError(t, os.Chmod(n.Write("bin/systemctl", "#!/bin/sh\necho stopping; exit 1\n"), 0o755))
	n.Setenv("PATH=" + n.Path("bin") + ":/usr/bin:/bin")
	n.Start("run", "--skip", "install", "--signal", n.Cloud.URL+"/handle")
	require.NoError(t, syscall.Kill(n.AwaitPID("pid"), syscall.SIGTERM))
	n.AwaitStatus("the bootstrap to be redone", func(s clitest.Status) bool { return s.State == "ok" })
	signals := n.Cloud.Requests(fakecloud.WaitCondition)
	require.Len(t, signals, 1)
	assert.Contains(t, string(signals[0].Body), "SUCCESS")
}

func TestTheRunnerOutlivesABrokenConfigFile(t *testing.T) {
	n := newNode(t, "updates: {configsets: [default]}\n")
	good := n.Read("config.yaml")
	n.Write("config.yaml", good+"max_retries: many\n")
	runner := n.Start("run", "--skip", "install", "--default-timeout", "60")
	n.Eventually("a complaint", func() bool { return strings.Contains(runner.Output(), "config file is broken") })
	n.Write("config.yaml", good)
	n.AwaitSettled()
	assert.False(t, runner.Ended())
}

func TestWaitingInsideTheBootstrapDoesNotWaitForItself(t *testing.T) {
	n := newNode(t, "")
	n.Write("node.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "hpc-agent status --wait 2> $NODE/said; true"}}}}}`)
	n.Expect(0, "once", "--skip", "install", "--timeout", "60s")
	assert.Contains(t, n.Read("said"), "Not waiting")
}

func TestVersion1BacklogAndHistoryOpenWhole(t *testing.T) {
	n := newNode(t, "")
	for _, name := range []string{"backlog.json", "history.jsonl"} {
		text, err := os.ReadFile(clitest.Fixture(t, "v1/"+name))
		require.NoError(t, err)
		n.Write("lib/hpc-agent/"+name, string(text))
	}
	status := n.Status()
	assert.Equal(t, []string{"failed", "signalled FAILURE to demo Node: no reason was given\nb/commands/a: exit status 1", "6b1d3c0e9f2a7c44"},
		[]string{status.State, status.Error, status.AppliedVersion})
	assert.Regexp(t, `(?s)6b1d3c0e9f2a7c44  failed +1.5s  init other of demo Node\n.* in b/commands/a.* ok +0.2s  hook update`, n.Expect(0, "history").Stdout)
}
