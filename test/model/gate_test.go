package model

import (
	"maps"
	"os"
	"slices"
	"time"

	"github.com/stretchr/testify/require"
)

// scheduler is scontrol and squeue for a node called c1.
const scheduler = `#!/bin/sh
cd $NODE/slurm
case "${0##*/} $*" in
"scontrol show node c1") echo "NodeName=c1 State=IDLE" ;;
"scontrol show config") echo "SlurmdSpoolDir = $NODE/slurm" ;;
"scontrol create"*) echo "$3" >reservation ;;
"scontrol update"*) [ -e reservation ] ;;
"scontrol delete"*) rm reservation 2>/dev/null ;;
squeue*) cat jobs ;;
esac || { echo "Requested reservation is invalid" >&2; exit 1; }
`

func (n *node) installSlurm() {
	for _, program := range []string{"scontrol", "squeue"} {
		require.NoError(n.T, os.Chmod(n.Write("slurm/bin/"+program, scheduler), 0o755))
	}
	n.Write("slurm/jobs", "")
	n.Write("etc/slurm_plugin/slurm_nodename", "c1\n")
	n.Setenv("PATH=" + n.Path("slurm/bin") + ":" + n.Env[0][len("PATH="):])
}

func (n *node) reserved() bool { return n.Read("slurm/reservation") != "" }

func (n *node) hasJob() bool { return n.Read("slurm/jobs") != "" }

// setJob starts no job on a reserved node, as Slurm would not.
func (n *node) setJob(running bool) {
	if running && n.reserved() {
		return
	}
	n.note("a job runs: %t", running)
	n.Write("slurm/jobs", map[bool]string{true: "7 7 RUNNING c1\n"}[running])
}

type pauses struct {
	// left is how long each pause that is in force still lasts.
	left map[string]time.Duration
	// possible is set until all are resumed. A clock that is set back revives a pause, and a lost one has no id.
	possible bool
}

func (p *pauses) pass(elapsed time.Duration) {
	for id := range p.left {
		p.left[id] -= elapsed
	}
	maps.DeleteFunc(p.left, func(_ string, left time.Duration) bool { return left <= 0 })
}

func (n *node) pause(id string) {
	if n.full {
		return
	}
	length := pick(n, time.Hour, 1001*time.Hour)
	n.note("pause %s for %s", id, length)
	n.Expect(0, "pause", "--id", id, "--for", length.String())
	if n.pauses.left == nil {
		n.pauses.left = map[string]time.Duration{}
	}
	n.pauses.left[id], n.pauses.possible = length, true
}

// resume ends every pause if id is "".
func (n *node) resume(id string) {
	if n.full {
		return
	}
	n.note("resume %s", id)
	if id == "" {
		n.Expect(0, "resume")
		n.pauses = pauses{}
		return
	}
	n.Expect(0, "resume", "--id", id)
	delete(n.pauses.left, id)
}

// update is work that has to pass the gate.
func (n *node) update(fate string, args ...string) (tried []string) {
	tried = n.work(fate, args...)
	if len(n.pauses.left) > 0 {
		require.Empty(n.T, tried, "an update began during a pause, after:\n%s", n.story())
	}
	if n.hasJob() {
		require.Subset(n.T, []string{"cluster"}, tried, "an update began beneath a job, after:\n%s", n.story())
	}
	require.NoFileExists(n.T, n.Path("unheld"), "an update ran without the hold, after:\n%s", n.story())
	return tried
}

func (n *node) pass(fate string) {
	tried := n.update(fate, "cfn-hup", "--no-daemon")
	if slices.Contains(tried, "default") {
		require.Equal(n.T, fate != "true", n.reserved(), "only an unfinished update keeps the hold, after:\n%s", n.story())
	}
}

// tryTheGate brings updates that are due, perhaps after a mishap. Chance alone seldom puts those in a row.
func (n *node) tryTheGate(fate string) {
	files := n.Store().Files
	pick(n, func() {}, n.reboot, func() { n.spoil(files.RunCopy, files.Document) })()
	n.publish(map[bool]string{true: "2", false: "1"}[n.has("default") == "1"])
	n.pass(fate)
	n.updateCluster(n.otherVersion(), fate)
}
