package gate_test

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// fakeSlurm is scontrol and squeue, with the real ones' words. test/system runs the real ones.
const fakeSlurm = `#!/bin/sh
cd $NODE/slurm
echo "${0##*/} $*" >>calls
fail() { echo "$1" >&2; exit 1; }
[ -e hangs ] && exec sleep 600
[ -e down ] && fail "error: Unable to contact slurm controller (connect failure)"
case "${0##*/} $*" in
"scontrol show config") echo "ResumeTimeout           = 7200 sec"; echo "SlurmdSpoolDir          = $(cat spool)" ;;
"scontrol show node c1") echo "NodeName=c1"; echo "   State=$(cat state) ThreadsPerCore=1" ;;
"scontrol reboot c1") [ -e powering-down ] || echo IDLE+RESERVED+REBOOT_REQUESTED >state ;;
"scontrol create"*" Nodes=c1 "*) echo "$3" >reservation ;;
"scontrol update"*) [ -e reservation ] || fail "Requested reservation is invalid" ;;
"scontrol delete"*) rm reservation || fail "Requested reservation is invalid" ;;
squeue*" --nodelist=c1 "* | squeue*" --jobs="*) cat jobs ;;
*) fail "Invalid node name specified" ;;
esac
`

// testNode has a hook called app, which has seen version 1 if the node was made by settled.
type testNode struct {
	*clitest.CloudNode
	spool string
}

// newNode has no Slurm, whatever the machine has.
func newNode(t *testing.T, updates string) testNode {
	t.Helper()
	t.Parallel()
	return newSerialNode(t, updates)
}

func newSerialNode(t *testing.T, updates string) testNode {
	t.Helper()
	// A socket's path must be short.
	spool, err := os.MkdirTemp("", "spool") //nolint:usetesting // t.TempDir has the test's name in it
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(spool) })
	n := testNode{clitest.NewCloudNode(t), spool}
	require.NoError(t, os.Mkdir(n.Path("tools"), 0o755))
	for _, tool := range []string{"sh", "cat", "rm", "sleep"} {
		path, err := exec.LookPath(tool)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, n.Path("tools/"+tool)))
	}
	n.Setenv("PATH=" + clitest.Bin(t) + ":" + n.Path("tools"))
	n.configure(updates, "")
	n.Hook("app", "while [ -e slow ]; do sleep 0.02; done; [ ! -e broken ]")
	return n
}

func settled(t *testing.T, updates string) testNode {
	t.Helper()
	n := newNode(t, updates)
	n.pass()
	return n
}

func (n testNode) configure(updates, more string) {
	n.Configure("node_id: a\nfleet: {reports: reports}\nupdates: {" + updates + "}\n" + more)
}

// installSlurm makes this a compute node, with the commands off PATH, in this node's /opt/slurm. The jobs are lines of squeue's.
func (n testNode) installSlurm(jobs ...string) {
	n.Write(nodeName, "c1\n")
	n.Write("slurm/state", "IDLE")
	n.Write("slurm/spool", n.spool)
	n.setJobs(jobs...)
	for _, program := range []string{"squeue", "scontrol"} {
		require.NoError(n.T, os.Chmod(n.Write("slurm/bin/fake", fakeSlurm), 0o755))
		require.NoError(n.T, os.Symlink("fake", n.Path("slurm/bin/"+program)))
	}
}

const (
	job7     = "7 7 RUNNING c[1-4]"
	nodeName = "etc/slurm_plugin/slurm_nodename"
)

func (n testNode) setJobs(jobs ...string) { n.Write("slurm/jobs", strings.Join(jobs, "\n")) }

// startStep makes the socket that a job step has.
func (n testNode) startStep(name string) *net.UnixListener {
	step, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(n.spool, name)})
	require.NoError(n.T, err)
	n.T.Cleanup(func() { _ = step.Close() })
	return step
}

func (n testNode) remove(name string) { require.NoError(n.T, os.Remove(n.Path(name))) }

func (n testNode) reserved() bool { return n.Read("slurm/reservation") != "" }

func (n testNode) awaitRelease() {
	n.Eventually("the hold to be released", func() bool { return !n.reserved() && n.State().Hold == nil })
}

func (n testNode) pass() { n.Expect(0, "cfn-hup", "--no-daemon") }

func (n testNode) loop(interval string) *clitest.Process {
	return n.Start("run", "--skip", "install", "--interval", interval)
}

func (n testNode) waiting() string {
	var shown struct{ Waiting string }
	n.Run("status", "--json").Decode(n.T, &shown)
	return shown.Waiting
}

func (n testNode) awaitWaiting(reason string) {
	n.T.Helper()
	n.Eventually("a wait because "+reason, func() bool { return strings.Contains(n.waiting(), reason) })
}

// awaitRest waits until a loop has made a round and is between passes.
func (n testNode) awaitRest() {
	n.AwaitStatus("the loop to rest", func(s clitest.Status) bool { return strings.Contains(s.Follower, "): following ") })
}

func (n testNode) report() status.Report {
	var stored struct{ Data status.Report }
	require.NoError(n.T, json.Unmarshal([]byte(n.Read("reports/a.json")), &stored))
	return stored.Data
}
