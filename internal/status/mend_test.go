package status_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func TestNeitherAnotherDocumentNorAnEmptyOneMendsAnInit(t *testing.T) {
	n := newNode(t, "")
	n.Write("no-default", "the cause")
	n.Expect(1, "once", "--skip", "install")
	n.Expect(0, "once", "--skip", "install", "--metadata", n.Write("motd.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "true"}}}}}`))
	requireState(n, "failed", "the cause")
	n.Write("node.json", `{"version": "2", "AWS::CloudFormation::Init": {}}`)
	n.Expect(0, "once", "--skip", "install")
	requireState(n, "failed", "the cause")
	assert.Regexp(t, "^dismissed ", n.Expect(0, "retry", "--dismiss").Stdout)
	requireState(n, "ok", "")
}

func TestARefusedInitIsNotMendedByAnotherSet(t *testing.T) {
	n := newNode(t, "")
	n.Write("node.json", strings.Replace(document("1"), `"a": {"commands"`, `"a": {"files": {"$NODE/f": {"content": "x", "mode": "rw"}}, "commands"`, 1))
	n.Expect(2, "once", "--skip", "install")
	n.Expect(0, "once", "--skip", "install", "--configsets", "other")
	requireState(n, "failed", "mode")
}

func TestRetryKeepsAMistypedSetAndTakesUpAMendedSetting(t *testing.T) {
	n := newNode(t, "init: {configsets: [defualt]}")
	n.Expect(2, "once", "--skip", "install")
	n.Expect(1, "cfn-init", "-c", "ohter")
	n.Write("config.yaml", strings.ReplaceAll(n.Read("config.yaml"), "defualt", "default"))
	assert.Regexp(t, "(?s)^ok .*failed +init ohter", n.Expect(1, "retry").Stdout)
	n.Expect(0, "retry", "--dismiss")
	requireState(n, "ok", "")
	assert.Equal(t, []string{"1"}, n.Runs("default"))
}

func TestRetrySendsASignalThatDidNotArrive(t *testing.T) {
	n := newNode(t, "region: us-east-1")
	n.Cloud.Outage(fakecloud.CloudFormation, fakecloud.Deny)
	n.Expect(1, "once", "--skip", "install", "--stack", fakecloud.Stack, "--signal", "Node", "--url", n.Cloud.URL)
	n.Cloud.Outage(fakecloud.CloudFormation, 0)
	assert.Regexp(t, "^ok +signal", n.Expect(0, "retry").Stdout)
	requireState(n, "ok", "")
	assert.Equal(t, []string{"1"}, n.Runs("default"))
}

func TestANodeThatHasAppliedNothingIsNotOK(t *testing.T) {
	n := newNode(t, "")
	n.Hook("update", "")
	n.Expect(0, "retry")
	requireState(n, "not-run", "")
	n.Expect(0, "once", "--skip", "install,init")
	requireState(n, "not-run", "")
}

func TestALoopRestoresAStateFolderThatIsGone(t *testing.T) {
	n := newNode(t, "")
	n.Hook("update", "")
	n.Write("no-default", "")
	run(n)
	awaitError(n, "exit status")
	n.AwaitTicks(2)
	require.NoError(t, os.Rename(n.Path("lib/hpc-agent"), n.Path("lib/away")))
	n.Eventually("the document", func() bool { return strings.Contains(n.Read("lib/hpc-agent/state.json"), "exit status") })
	requireState(n, "failed", "exit status")
}

func TestAFailingHookKeepsItsWorkWhenRenamedAndItsFailureWhenItsValueGoes(t *testing.T) {
	n := newNode(t, "")
	n.Hook("old", "false")
	n.Expect(0, "once", "--skip", "install")
	n.Write("node.json", document("2"))
	n.Expect(0, "cfn-hup", "--no-daemon")
	remove(n, "cfn/hooks.d/old.conf")
	n.Hook("new", "echo still broken; false")
	n.Expect(0, "cfn-hup", "--no-daemon")
	assert.Equal(t, []string{"2"}, n.Runs("new"))
	n.Write("node.json", `{"other": "key"}`)
	n.Expect(0, "cfn-hup", "--no-daemon")
	requireState(n, "degraded", "still broken")
}

func TestARollbackOfWhatCfnInitAppliedByHandIsApplied(t *testing.T) {
	n := newNode(t, "updates: {configsets: [default]}")
	n.Expect(0, "once", "--skip", "install")
	n.Write("node.json", document("2"))
	n.Expect(0, "cfn-init")
	n.Write("node.json", document("1"))
	run(n)
	n.AwaitRuns("default", "1", "2", "1")
	n.AwaitSettled()
}

func TestWithoutAHookOnlyTheSetUpsOwnSetsBringANodeUpToDate(t *testing.T) {
	n := newNode(t, "")
	loop := run(n)
	n.AwaitStatus("the bootstrap", func(s clitest.Status) bool { return s.State == "ok" })
	n.Write("node.json", "{")
	awaitError(n, "node.json")
	n.Write("node.json", document("2"))
	n.Expect(0, "cfn-init", "-c", "other")
	awaitError(n, "nothing applies it")
	n.Expect(0, "cfn-init")
	requireState(n, "ok", "")
	loop.Stop(syscall.SIGKILL)
	requireState(n, "degraded", "died")
	successor := n.Start("run", "--service")
	n.AwaitStatus("a successor", func(s clitest.Status) bool { return s.State == "ok" })
	successor.Stop(syscall.SIGTERM)
	requireState(n, "ok", "")
}

func TestAServiceThatStandsByKeepsTheResultOfUserData(t *testing.T) {
	n := newNode(t, "fleet: {reports: reports}")
	n.Write("opt/.bootstrapped", "")
	n.Write("run/cloud-init/status.json", "{}")
	n.Start("run", "--service")
	n.Expect(0, "cfn-init")
	n.Write("run/cloud-init/result.json", `{"v1": {"errors": ["Chef failed"]}}`)
	n.Eventually("a record and a report", func() bool {
		return strings.Contains(n.Read("lib/hpc-agent/state.json"), "Chef failed") && strings.Contains(n.Read("reports/n1.json"), "Chef failed")
	})
}

func TestAWorkerThatEndsAfterItsLoopLeavesTheNodeGone(t *testing.T) {
	n := newNode(t, "fleet: {reports: reports}")
	n.Hook("update", "until [ -e go ]; do sleep 0.05; done; echo too late; false", "triggers=post.add")
	require.NoError(t, os.Chmod(n.Write("bin/systemctl", "#!/bin/sh\necho stopping; exit 1\n"), 0o755))
	n.Setenv("PATH=" + n.Path("bin") + ":/usr/bin:/bin")
	loop := run(n)
	n.AwaitRuns("update", "1")
	loop.Stop(syscall.SIGTERM)
	n.Write("go", "")
	n.Eventually("the worker's report", func() bool { return strings.Contains(n.Read("reports/n1.json"), "exit status 1") })
	assert.Contains(t, n.Read("reports/n1.json"), `"detail":"gone"`)
}

func TestTheReportKeepsTheNewestFailuresLastLinesAndABrokenConfigFile(t *testing.T) {
	n := newNode(t, "fleet: {reports: reports}\n")
	filler := strings.Repeat(strings.Repeat("x", 90)+"\n", 9)
	n.Write("no-default", filler+"older")
	n.Write("no-other", filler+"the last line")
	n.Expect(1, "cfn-init")
	n.Expect(1, "cfn-init", "-c", "other")
	assert.Contains(t, n.Expect(0, "fleet", "status").Stdout, "the last line")

	n.Start("run", "--service", "--skip", "init")
	n.AwaitTicks(1)
	n.Write("config.yaml", n.Read("config.yaml")+"max_retries: many\n")
	n.Eventually("a report of it", func() bool { return strings.Contains(n.Read("reports/n1.json"), "max_retries") })
}

func TestTheSetUpIsTheFirstInitEvenIfThatFailed(t *testing.T) {
	n := newNode(t, "")
	n.Write("no-default", "")
	n.Expect(1, "cfn-init")
	n.Expect(0, "cfn-init", "-c", "other")
	remove(n, "no-default")
	n.Expect(0, "retry")
	require.NotEmpty(t, n.Status().AppliedVersion)
	n.Write("node.json", document("2"))
	n.Expect(0, "cfn-init", "-c", "other")
	assert.Empty(t, n.Status().AppliedVersion)
}
