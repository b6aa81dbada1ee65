package status_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// documentNode keeps a document applied, whose one command is given.
func documentNode(t *testing.T, command string) *clitest.Node {
	t.Parallel()
	n := clitest.NewNode(t)
	n.Configure("metadata: document.json\nnode_id: n1\ninterval: 50ms\nupdates: {configsets: [default]}\nfleet: {reports: reports}\n")
	n.Write("cfn/cfn-hup.conf", "[main]\nstack=demo\n")
	publishCommand(n, command)
	return n
}

func publishCommand(n *clitest.Node, command string) {
	n.Write("document.json", fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"cwd": "$NODE", "command": %q}}}}}`, command))
}

func TestAClockThatIsSetBackLeavesNoNodeBehind(t *testing.T) {
	n := documentNode(t, "true")
	n.Expect(0, "once", "--skip", "install")
	first := n.Status().AppliedVersion
	n.StepClock(-2 * time.Hour)

	publishCommand(n, "touch two")
	n.Expect(0, "cfn-hup", "--no-daemon")
	assert.NotContains(t, []string{"", first}, n.Status().AppliedVersion)
	var fleet struct{ Nodes []struct{ State string } }
	n.Run("fleet", "status", "--json").Decode(t, &fleet)
	assert.Equal(t, []struct{ State string }{{"current"}}, fleet.Nodes)
}

func TestAFailedFirstBootNamesNoAppliedVersion(t *testing.T) {
	n := documentNode(t, "false")
	n.Start("run", "--skip", "install")
	n.AwaitStatus("a pass after the failure", func(s clitest.Status) bool { return s.State == "failed" && len(s.Hooks) > 0 })
	n.AwaitTicks(3)
	assert.Empty(t, n.Status().AppliedVersion)
	assert.NotRegexp(t, `hpc_agent_applied_info\{[^}]*version="\w`, n.Run("status", "--prometheus").Stdout)
}

func TestSuccessUnderAnotherIDClearsNoFailure(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.PublishInit("1", `{"commands": {"a": {"command": "true"}}}`)
	n.Expect(0, n.Tool("cfn-init")...)
	n.Expect(0, n.Tool("cfn-signal", "--success", "false", "--id", "database")...)
	n.Expect(0, n.Tool("cfn-signal", "--success", "true", "--id", "scratch")...)
	assert.Equal(t, "failed", n.Status().State)

	n.Expect(0, n.Tool("cfn-signal", "--success", "true", "--id", "database")...)
	assert.Equal(t, "ok", n.Status().State)
}

func TestPauseEndsTheCommandOfAKilledUpdate(t *testing.T) {
	n := documentNode(t, "true")
	n.Expect(0, "once", "--skip", "install")
	publishCommand(n, "echo $$ >orphan; exec sleep 600")
	pass := n.Start("cfn-hup", "--no-daemon")
	orphan := fmt.Sprintf("/proc/%d/exe", n.AwaitPID("orphan"))
	pass.Stop(syscall.SIGKILL)
	_, err := os.Readlink(orphan)
	require.NoError(t, err, "the command outlives its pass")

	n.Expect(0, "pause", "--timeout", "50s")
	_, err = os.Readlink(orphan)
	assert.Error(t, err)
}

func TestAFileOf20GBCrashesNothingUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	for pattern, wanted := range map[string]string{
		"*/hpc-agent/state*.json": "degraded", "lib/hpc-agent/history.jsonl": "ok", "lib/hpc-agent/values/*": "ok", "lib/cfn-hup/data/metadata_db.json": "ok",
	} {
		t.Run(pattern, func(t *testing.T) {
			n := documentNode(t, "true")
			n.Expect(0, "once", "--skip", "install")
			paths, _ := filepath.Glob(n.Path(pattern))
			require.NotEmpty(t, paths)
			for _, path := range paths {
				require.NoError(t, os.Truncate(path, 20<<30))
			}
			for _, args := range []string{"status", "history", "plan --check", "cfn-hup --no-daemon"} {
				capped := exec.CommandContext(t.Context(), "sh", "-c", "ulimit -d 1000000; exec hpc-agent "+args)
				capped.Env = n.Env
				output, _ := capped.CombinedOutput()
				assert.NotContains(t, string(output), "goroutine ", args)
				assert.Contains(t, []int{0, 1, 2}, capped.ProcessState.ExitCode(), "%s: %s", args, output)
			}
			assert.Equal(t, wanted, n.Status().State)
		})
	}
}

func TestALoopThatStopsDuringStatusHasNotDied(t *testing.T) {
	n := documentNode(t, "true")
	loop := n.Start("run", "--skip", "install")
	n.AwaitSettled()
	loop.Stop(syscall.SIGKILL)

	// Status is held up in opening a document that names the loop, which meanwhile takes its name out.
	document := n.Store().Files.Document
	n.EditState(func(s *state.State) { s.Stages.Signalled = !s.Stages.Signalled })
	named, err := os.ReadFile(document)
	require.NoError(t, err)
	n.EditState(func(s *state.State) { s.Loops = nil })
	require.NoError(t, os.Remove(n.Store().Files.RunCopy))
	require.NoError(t, os.Rename(document, document+".stopped"))
	require.NoError(t, os.WriteFile(document, named, 0o644))
	require.Contains(t, n.Status().Error, "died")
	resume := n.Hang(document)
	status := n.Start("status")
	heldUp := regexp.MustCompile(fmt.Sprintf(`BREAKER +\w+ +%d `, status.Process.Pid))
	n.Eventually("status to open the document", func() bool {
		locks, _ := os.ReadFile("/proc/locks")
		return heldUp.Match(locks)
	})
	require.NoError(t, os.Rename(document+".stopped", document))
	resume()
	assert.Zero(t, status.Exit(), status.Output())
}
