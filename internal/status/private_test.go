package status_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

// publicFiles names the records, reports and metrics that hold text, and that others can read.
func publicFiles(n *clitest.CloudNode, text string) (found []string) {
	for _, top := range []string{"lib", "run", "reports", "node.prom"} {
		_ = filepath.WalkDir(n.Path(top), func(path string, entry fs.DirEntry, _ error) error {
			info, err := os.Stat(path)
			switch {
			case err != nil:
			case info.IsDir() && info.Mode()&0o055 == 0:
				return fs.SkipDir
			case info.Mode()&0o044 != 0:
				if content, _ := os.ReadFile(path); strings.Contains(string(content), text) {
					found = append(found, entry.Name())
				}
			}
			return nil
		})
	}
	return found
}

// asOthersSeeIt is a command's result without the files that only their owner can read.
func asOthersSeeIt(n *clitest.CloudNode, args ...string) string {
	require.NoError(n.T, os.Rename(n.Path("lib/hpc-agent/output"), n.Path("hidden")))
	defer func() { require.NoError(n.T, os.Rename(n.Path("hidden"), n.Path("lib/hpc-agent/output"))) }()
	return n.Run(args...).Stdout
}

const publishes = "fleet: {reports: reports}\nmetrics_file: node.prom\n"

func TestEveryWayThatACommandFailsKeepsItsOutputPrivate(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ command, public string }{
		"exit":            {`{"command": "cat $NODE/password; exit 3"}`, "Command join failed: exit status 3"},
		"missing program": {`{"command": ["hunter2"]}`, "Command join failed: exit status 127"},
		"timeout":         {`{"command": "cat $NODE/password; sleep 600"}`, "Command join failed: timed out after 5s"},
		"test's timeout":  {`{"command": "true", "test": "cat $NODE/password; sleep 600"}`, "test for Command join: timed out after 5s"},
		"defaults":        {`{"command": "true", "defaults": "cat $NODE/password >&2; exit 4"}`, "command join failed: exit status 4"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, publishes)
			n.Write("password", "hunter2\n")
			n.Write("node.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"join": `+c.command+`}}}}`)
			args := []string{"once", "--skip", "install"}
			if strings.Contains(name, "timeout") {
				args = append(args, "--timeout", "5s")
			}
			assert.Contains(t, n.Run(args...).Stderr, "hunter2")
			assert.Empty(t, publicFiles(n, "hunter2"))
			assert.Subset(t, publicFiles(n, c.public), []string{"state.json", "history.jsonl", "n1.json"})
			for _, command := range []string{"status", "history"} {
				assert.Contains(t, n.Run(command, "--json").Stdout, "hunter2")
				assert.Regexp(t, "config/commands/join: .*"+c.public+`"`, asOthersSeeIt(n, command, "--json"))
			}
		})
	}
}

func TestOthersSeeTheStepOfACfnInitThatFailedInAHook(t *testing.T) {
	n := newNode(t, publishes)
	n.Write("no-other", "hunter2")
	n.Hook("update", "echo hunter2; cfn-init -c other", "triggers=post.add")
	assert.Contains(t, n.Expect(1, "once", "--skip", "install").Stderr, "hunter2")
	assert.Empty(t, publicFiles(n, "hunter2"))
	const public = "hook update: exit status 1: b/commands/a: Command a failed: exit status 1"
	assert.Contains(t, n.Read("reports/n1.json"), `"error":"`+public+`"`)
	assert.Contains(t, asOthersSeeIt(n, "status", "--json"), `"`+public+`"`)
	assert.Contains(t, n.Status().Hooks[0].Error, "exit status 1: hunter2")
	assert.Contains(t, n.Expect(1, "retry").Stdout, "hunter2")

	// With its value gone, the hook's failure moves to the backlog.
	n.Write("node.json", `{"other": "1"}`)
	n.Run("cfn-hup", "--no-daemon")
	requireState(n, "degraded", "has since been removed: exit status 1: hunter2")
	assert.Empty(t, publicFiles(n, "hunter2"))
}

func TestTheReasonOfASignalledFailureIsPrivate(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Expect(0, n.Tool("cfn-signal", "--role", fakecloud.Role, "--id", "n1", "--exit-code", "1", "--reason", "hunter2")...)
	requireState(n, "failed", "hunter2")
	assert.Empty(t, publicFiles(n, "hunter2"))

	n.Write("lib/hpc-agent/backlog.json", `{"version": 1, "data": {"jobs": [{"kind": "signal", "error": "signalled FAILURE to old Node: hunter3"}]}}`)
	n.Run(n.Tool("cfn-init", "--role", fakecloud.Role)...)
	requireState(n, "failed", "signalled FAILURE to old Node: hunter3")
	assert.Empty(t, publicFiles(n, "hunter3"), "nor is one that an earlier release stored")
}

func TestOutputMovesOutOfTheRecordsOfAnUpgradedNode(t *testing.T) {
	t.Parallel()
	for name, upgrade := range map[string]func(*clitest.CloudNode){
		"loop": func(n *clitest.CloudNode) { run(n); n.AwaitTicks(1) },
		"pass": func(n *clitest.CloudNode) { n.Expect(0, "cfn-hup", "--no-daemon") },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, publishes)
			require.NoError(t, os.CopyFS(n.Path("lib"), os.DirFS(clitest.Fixture(t, "v1/inline-output"))))
			for _, journal := range []string{"hooks.json", "hooks.copy.json"} {
				require.NoError(t, os.Chmod(n.Path("lib/hpc-agent/"+journal), 0o600))
			}
			// The pause keeps the old failures from being replaced.
			n.Write("lib/hpc-agent/pauses.json", `{"version": 1, "data": {"pauses": [{"at": "2026-01-02T03:04:05Z"}]}}`)
			n.Write("cfn/hooks.conf", "[DEFAULT]\ntriggers=post.add\npath=Resources.Node.Metadata.version\naction=false\n[update]\n[slow]\n")
			require.Len(t, publicFiles(n, "-password"), 5)
			before, history := n.Status(), n.Expect(0, "history").Stdout

			upgrade(n)
			n.Eventually("a report", func() bool { return strings.Contains(n.Read("reports/n1.json"), "exit status 3") })
			assert.Empty(t, publicFiles(n, "-password"))
			assert.Equal(t, before.Steps, n.Status().Steps)
			assert.Equal(t, history, n.Expect(0, "history").Stdout)
			for _, work := range []string{"boot", "init", "hook", "slow"} {
				assert.Contains(t, n.Status().Error, work+"-password")
			}
		})
	}
}

func TestOutputIsKeptOnlyWhileARecordNamesIt(t *testing.T) {
	n := newNode(t, "")
	kept := func() (texts string) {
		paths, _ := filepath.Glob(n.Path("lib/hpc-agent/output/*"))
		for _, path := range paths {
			texts += n.Read("lib/hpc-agent/output/" + filepath.Base(path))
			require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
		}
		return texts
	}
	for _, try := range []string{"first", "second", "third"} {
		n.Write("no-default", try+" early line\n"+strings.Repeat("-\n", 20)+try+" last line")
		n.Expect(1, "cfn-init")
		assert.Contains(t, kept(), try+" early line")
	}
	assert.NotContains(t, kept(), "first early line")
	assert.Contains(t, n.Expect(0, "history").Stdout, "first last line")
}
