//go:build system

package system

import (
	"testing"

	"github.com/hpc-agent/hpc-agent/internal/testkit/slurmtest"
)

func onCloudNode(t *testing.T, body func(idleFleet, *slurmtest.Node)) {
	t.Helper()
	onIdleFleetWith(t, slurmtest.Options{Nodes: 1, Cloud: true}, "", func(f idleFleet) { body(f, f.Nodes[0]) })
}

// beginSlowUpdate returns once the node is in the middle of release 2.
func (f idleFleet) beginSlowUpdate(n *slurmtest.Node) {
	n.Write("/run/slow", "")
	f.publish("2")
	f.awaitText(n.Path("/etc/release"), "2")
	f.Regexp(`Duration=01:1\d:`, f.Sh("scontrol show reservation hpc-agent-c1"), "the hold outlasts the pass")
}

func TestSlurmReplacementFreesTheHoldThatItInherits(t *testing.T) {
	onCloudNode(t, func(f idleFleet, n *slurmtest.Node) {
		f.beginSlowUpdate(n)
		n.Kill()
		job, seen := f.queueWitness("")
		n.Replace()
		f.expectKeptOff(job)
		f.configureNode(n, "replacement", "")
		f.startAgent(n, "")
		f.Equal([]string{"2"}, seen())
		f.awaitApplied("2")
	})
}

func TestSlurmPowerDownInMidUpdateFreesTheName(t *testing.T) {
	onCloudNode(t, func(f idleFleet, n *slurmtest.Node) {
		f.beginSlowUpdate(n)
		f.Sh("scontrol update NodeName=c1 State=POWER_DOWN_FORCE")
		n.AwaitState("POWERING_DOWN")
		n.PowerOff()
		f.Empty(f.Reservations())

		// Slurm would launch nothing for a reserved name.
		job := f.Submit("", ":")
		n.Launch()
		f.AwaitState(job, "COMPLETED")
	})
}

func TestSlurmUpdateWaitsForAPendingReboot(t *testing.T) {
	onIdleFleet(t, 1, "", func(f idleFleet) {
		n := f.Nodes[0]
		job, end := f.occupy()
		_, seen := f.queueWitness("")
		f.publish("2")
		f.awaitWaiting("job " + job + " has")
		f.Sh("scontrol reboot c1")
		end()
		f.awaitWaiting("a reboot pending")
		f.Equal("1\n", n.Read("/etc/release"))
		n.Reboot()
		f.Equal([]string{"hpc-agent-c1"}, f.Reservations(), "a reboot is no power-off")
		f.startAgent(n, "")
		f.Equal([]string{"2"}, seen())
		f.awaitApplied("1", "2")
	})
}

// The controller's machine has Slurm's commands, and sees the nodes' slurmd among its processes.
func TestSlurmHeadNodeUpdatesAtOnce(t *testing.T) {
	onIdleFleet(t, 1, "", func(f idleFleet) {
		f.occupy()
		f.configure("metadata: /srv/metadata.json\nnode_id: head\nupdates: {configsets: [default]}")
		f.start("exec hpc-agent run --skip install")
		f.awaitText("/var/applied", "1")
		f.publish("2")
		f.awaitText("/var/applied", "2")
		f.awaitWaiting("has this node")
		f.Equal([]string{"hpc-agent-c1"}, f.Reservations())
	})
}
