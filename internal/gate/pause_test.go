package gate_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// With an interval of an hour, only resume can have woken the loop.
func TestPauseOutlastsARestartAndResumeAppliesTheNewest(t *testing.T) {
	n := settled(t, "")
	assert.Equal(t, "Updates are paused: acceptance run.\n", n.Expect(0, "pause", "--reason", "acceptance run").Stdout)
	assert.Equal(t, []string{"paused", "paused: acceptance run"}, []string{n.report().Detail, n.report().Waiting})
	for _, version := range []string{"2", "3"} {
		n.Publish(version)
		loop := n.loop("1h")
		n.awaitRest()
		assert.Contains(t, n.Expect(0, "status").Stdout, "Waiting:   paused: acceptance run")
		assert.Empty(t, n.Runs("app"))
		loop.Stop(syscall.SIGKILL)
	}
	assert.True(t, n.report().Held)

	n.loop("1h")
	n.awaitRest()
	assert.Equal(t, "Updates are not paused.\n", n.Expect(0, "resume").Stdout)
	n.AwaitRuns("app", "3")
	n.AwaitSettled()
	n.Eventually("the report to follow", func() bool { return n.report().Detail+n.report().Waiting == "" })
}

func TestPauseEndsByItself(t *testing.T) {
	n := settled(t, "")
	n.Expect(0, "pause")
	n.Publish("2")
	n.loop("1h")
	n.awaitRest()
	assert.Regexp(t, `paused until 20\d\d-.* UTC`, n.Expect(0, "pause", "--for", "2").Stdout)
	n.AwaitRuns("app", "2")
	assert.Empty(t, n.waiting())
}

func TestForceAppliesOneUpdateAndLeavesThePause(t *testing.T) {
	n := settled(t, "")
	n.Expect(0, "pause")
	n.Publish("2")
	assert.Contains(t, n.Expect(0, "retry").Stdout, "waiting")
	assert.Empty(t, n.Runs("app"))
	n.Expect(0, "retry", "--force")
	n.Publish("3")
	n.pass()
	assert.Equal(t, []string{"2"}, n.Runs("app"))
	assert.Equal(t, "paused", n.waiting())
}

func TestPauseWaitsForARunningUpdate(t *testing.T) {
	n := settled(t, "")
	n.Write("slow", "")
	n.Publish("2")
	n.Start("cfn-hup", "--no-daemon")
	n.AwaitRuns("app", "2")
	assert.Contains(t, n.Expect(124, "pause", "--timeout", "1s").Stderr, "updates are paused, but one is still running")
	assert.Equal(t, "paused", n.waiting())

	pause := n.Start("pause")
	n.Eventually("pause to wait", func() bool { return strings.Contains(pause.Output(), "Waiting for the running update") })
	n.remove("slow")
	assert.Zero(t, pause.Exit())
	assert.Equal(t, "current", n.Status().Hooks[0].State)
}

func TestHookCanPauseLaterHooks(t *testing.T) {
	n := newNode(t, "")
	n.Hook("app", "hpc-agent pause")
	n.Hook("later", ":")
	n.pass()
	n.Publish("2")
	n.pass()
	assert.Equal(t, []string{"2"}, n.Runs("app"))
	assert.Empty(t, n.Runs("later"))
}

func TestPausesAtOnceAreAllKept(t *testing.T) {
	n := settled(t, "")
	var prologs []*clitest.Process
	for job := range 6 {
		prologs = append(prologs, n.Start("pause", "--id", fmt.Sprint("job", job)))
	}
	for _, prolog := range prologs {
		require.Zero(t, prolog.Exit(), prolog.Output())
	}
	var left struct{ Pauses []struct{ ID string } }
	n.Expect(0, "resume", "--id", "job3", "--json").Decode(t, &left)
	assert.Len(t, left.Pauses, 5)
	assert.NotContains(t, n.waiting(), "job3")
	assert.JSONEq(t, `{"pauses": []}`, n.Expect(0, "resume", "--json").Stdout)
}

func TestBadPausesAreRefused(t *testing.T) {
	n := settled(t, "")
	for _, args := range [][]string{{"pause", "--for", "soon"}, {"pause", "--for", "0"}, {"pause", "--id", ""}, {"resume", "--id", ""}} {
		assert.Contains(t, n.Expect(2, args...).Stderr, args[1])
	}
	assert.Empty(t, n.waiting())
	assert.NotContains(t, n.Expect(0, "pause", "--reason", "\x1b[2Jred").Stdout+n.Expect(0, "status").Stdout, "\x1b")
}

func TestDamagedRecordIsTakenForAPause(t *testing.T) {
	n := settled(t, "")
	n.Expect(0, "pause", "--id", "job")
	n.LoseState()
	n.Publish("2")
	n.pass()
	n.Run("retry")
	n.Expect(0, "retry", "--dismiss")
	assert.Empty(t, n.Runs("app"))
	assert.Contains(t, n.waiting(), "hpc-agent resume")
	n.Expect(0, "resume")
	n.pass()
	assert.Equal(t, []string{"2"}, n.Runs("app"))
}

func TestStoredPausesHoldButNotInAClone(t *testing.T) {
	n := settled(t, "")
	stored, err := os.ReadFile(clitest.Fixture(t, "v1/pauses.json"))
	require.NoError(t, err)
	n.Write("lib/hpc-agent/pauses.json", string(stored))
	assert.Equal(t, "paused: acceptance run; paused for 4712.pbs until 2999-01-01 00:00:00 UTC", n.waiting(), "the third has expired")
	n.Configure("node_id: b")
	assert.Empty(t, n.waiting())
}

func manual(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(clitest.Top(t), "docs/jobs.md"))
	require.NoError(t, err)
	return string(page)
}

func TestManualsCommandsWork(t *testing.T) {
	n := settled(t, "")
	commands := regexp.MustCompile(`(?m)^hpc-agent [^$\n]*$`).FindAllString(manual(t), -1)
	require.NotEmpty(t, commands)
	for _, line := range commands {
		command := exec.CommandContext(t.Context(), "sh", "-c", line)
		command.Env = n.Env
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s\n%s", line, output)
	}
}

func TestManualsPrologAndEpilog(t *testing.T) {
	n := settled(t, "")
	scripts := regexp.MustCompile("(?s)```sh\n(#!/bin/sh\n.*?)```").FindAllStringSubmatch(manual(t), -1)
	require.Len(t, scripts, 2)
	run := func(which int, job string, env ...string) {
		t.Helper()
		script := exec.CommandContext(t.Context(), "/bin/sh", "-c", scripts[which][1], "script", job)
		script.Env = slices.Concat(n.Env, env)
		output, err := script.CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Empty(t, string(output), "it would land in the job's output")
	}
	const prolog, epilog = 0, 1
	run(prolog, "1.pbs")
	run(prolog, "2.pbs")
	n.Publish("2")
	n.loop("1h")
	n.awaitRest()
	run(epilog, "1.pbs")
	n.pass()
	assert.Empty(t, n.Runs("app"))
	assert.Contains(t, n.waiting(), "paused for 2.pbs")
	run(epilog, "2.pbs")
	n.AwaitRuns("app", "2")

	for _, which := range []int{prolog, epilog} {
		run(which, "")
		run(which, "3.pbs", "HPC_AGENT_CONFIG="+n.Write("broken.yaml", "{"))
		// A node may lack the agent. This stands for that even where the machine has one.
		require.NoError(t, os.Chmod(n.Write("absent/hpc-agent", "#!/bin/sh\nexit 127\n"), 0o755))
		run(which, "3.pbs", "PATH="+n.Path("absent"))
	}
}
