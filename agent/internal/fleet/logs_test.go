package fleet_test

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// publishCommand publishes a document that runs one command.
func (c *cluster) publishCommand(command string, more ...string) clitest.Result {
	c.Write("command.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"build": {"command": "`+command+`"}}}}}`)
	return c.Run(append([]string{"fleet", "publish", "--file", "command.json"}, more...)...)
}

func (c *cluster) follower(id string) *clitest.Process {
	n := clitest.NewNode(c.T)
	n.Configure(c.settings() + "interval: 100ms\nupdates: {configsets: [default]}\nnode_id: " + id + "\n")
	if c.s3 != nil {
		n.Setenv(c.s3.Env()...)
	}
	return run(n)
}

func (c *cluster) report(name string) string {
	if c.s3 != nil {
		return c.s3.Object("reports/" + name)
	}
	return c.Read("share/reports/" + name)
}

func TestAFailedRolloutLeavesItsOutputUntilTheNextFailureOrAPrune(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		require.Zero(t, c.publishCommand("true").Code)
		node := c.follower("a")
		c.wait(1)
		assert.Contains(t, c.Expect(1, "fleet", "logs", "a").Stderr, "has left no output")
		assert.Contains(t, c.Expect(2, "fleet", "logs", "b").Stderr, `no node called "b"`)

		rollout := c.publishCommand("seq 100000 130000; echo the real error; seq 30; echo hunter2; exit 7", "--waves", "1")
		assert.Equal(t, 1, rollout.Code)
		assert.Contains(t, rollout.Stdout, "hunter2")
		c.wait(1)
		host, err := os.Hostname()
		require.NoError(t, err)
		for _, name := range []string{"a", strings.ToUpper(host)} {
			printed := c.Expect(0, "fleet", "logs", name).Stdout
			assert.Contains(t, printed, "\n130000\nthe real error\n1\n")
			assert.Regexp(t, `^1\d{5}\n`, printed[:10], "it begins with a whole line")
			assert.InDelta(t, 64<<10-4, len(printed), 4)
		}
		if c.s3 == nil {
			info, err := os.Stat(c.Path("share/reports/a.output"))
			require.NoError(t, err)
			assert.Equal(t, os.FileMode(0o600), info.Mode())
		}

		require.Zero(t, c.publishCommand("echo hunter3; exit 8").Code)
		c.Eventually("the next failure", func() bool { return strings.Contains(c.Run("fleet", "status").Stdout, "Failed on 1: hunter3") })
		node.Stop(syscall.SIGTERM)
		assert.Contains(t, c.report("a.json"), "config/commands/build: Command build failed: exit status 8")
		assert.NotContains(t, c.report("a.json"), "hunter")
		assert.NotContains(t, c.Expect(0, "fleet", "logs", "a").Stdout, "hunter2")

		c.Expect(0, "fleet", "status", "--prune", "1h")
		assert.Contains(t, c.report("a.output"), "hunter3")
		c.Eventually("the prune", func() bool { c.Expect(0, "fleet", "status", "--prune", "1ms"); return c.report("a.output") == "" })
	})
}

func TestOnS3ANodeOnlyWritesItsOutputAndOthersStillSeeTheStep(t *testing.T) {
	t.Parallel()
	c := onS3(t)
	c.s3.Refuse(func(r *http.Request) (int, string) {
		if strings.HasSuffix(r.URL.Path, ".output") && r.Method != http.MethodPut {
			return http.StatusForbidden, "AccessDenied"
		}
		return 0, ""
	})
	require.Zero(t, c.publishCommand("echo hunter2; exit 7").Code)
	node := c.follower("a")
	assert.Equal(t, "config/commands/build: Command build failed: exit status 7", c.await(fleet.Failed).Nodes[0].Error)
	assert.Contains(t, c.report("a.output"), "hunter2")
	assert.NotContains(t, node.Output(), "Could not write")
	assert.Contains(t, c.Expect(1, "fleet", "logs", "a").Stderr, "the output of a is private")
}

func TestAnOutputThatCannotBeWrittenIsNoFailedReport(t *testing.T) {
	t.Parallel()
	c := onS3(t)
	var refused atomic.Int32
	c.s3.Refuse(func(r *http.Request) (int, string) {
		if strings.HasSuffix(r.URL.Path, ".output") && r.Method == http.MethodPut {
			refused.Add(1)
			return http.StatusForbidden, "AccessDenied"
		}
		return 0, ""
	})
	c.release("1")
	n := c.node("a", "false")
	loop := run(n)
	n.AwaitSettled()
	c.release("2")
	c.await(fleet.Failed)
	c.Eventually("several reports", func() bool { return refused.Load() > 4 })
	logged := loop.Output() + n.Read("log/cfn-hup.log")
	assert.Contains(t, logged, "The report was written, but the failed work's output is left out")
	assert.NotContains(t, logged, "node's report")
}

func TestAStoredOutputOpensWithoutItsReport(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	stored, err := os.ReadFile(clitest.Fixture(t, "v1/report-output.json"))
	require.NoError(t, err)
	c.Write("share/reports/n1.output", string(stored))
	var log fleet.Log
	c.Expect(0, "fleet", "logs", "n1", "--json").Decode(t, &log)
	assert.Equal(t, fleet.Log{
		ID: "n1", At: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Error: "hook update: exit status 1: no such module", Output: "loading\nno such module\n",
	}, log)

	c.Write("share/reports/n1.output", strings.Replace(string(stored), "loading", `\u001b[2Jloading`, 1))
	assert.Equal(t, "loading\nno such module\n", c.Expect(0, "fleet", "logs", "n1").Stdout)

	c.Write("share/reports/n2.output", string(stored))
	for _, id := range []string{"n1", "n2"} {
		c.Write("share/reports/"+id+".json", `{"version": 1, "data": {"host": "c5-1.example", "error": "another failure", "output": "1"}}`)
	}
	assert.Contains(t, c.Expect(2, "fleet", "logs", "c5-1").Stderr, "2 nodes called c5-1")
	assert.Equal(t, "another failure", c.status().Nodes[0].Error, "the output is of an earlier failure")
}

func TestAReportThatOthersCanWriteDoesNotCount(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	require.NoError(t, os.Chmod(c.Write("share/reports/a.json", `{"version": 1, "data": {"id": "a"}}`), 0o664))
	status := c.status()
	assert.Empty(t, status.Nodes)
	assert.Equal(t, []fleet.ErrorGroup{{Error: "others than its owner can write it", Nodes: []string{"a.json"}}}, status.Unreadable)
}
