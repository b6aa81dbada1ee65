//go:build system

package system

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/hpc-agent/hpc-agent/internal/testkit/slurmtest"
)

// publishSetting needs a reboot, after which boot copies /etc/release to /run/kernel.
func (f idleFleet) publishSetting(release string) {
	f.write("/srv/metadata.json", 0o644, fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {
		"files": {"/etc/release": {"content": "%s\n"}}, "reboot": {"unless": "grep -qx %[1]s /run/kernel"}}}}`, release))
}

func (f idleFleet) reboot(n *slurmtest.Node, boot string) {
	f.Helper()
	n.Reboot()
	f.Contains(f.Reservations(), "hpc-agent-"+n.Name, "the hold lasts through the reboot")
	n.Sh(boot)
	f.startAgent(n, "")
}

func TestAnUpdateRebootsBetweenTwoJobs(t *testing.T) {
	onIdleFleet(t, 1, "settle: 0", func(f idleFleet) {
		n := f.Nodes[0]
		_, end := f.occupy()
		f.publishSetting("2")
		f.awaitWaiting("job")
		next := f.Submit("", "cp /run/kernel /srv/seen")
		f.False(n.RebootAsked())
		end()
		f.await("the fleet to see the reboot", func() bool {
			return strings.Contains(f.sh("hpc-agent fleet status --json"), `"detail": "rebooting"`)
		})
		f.reboot(n, "cp /etc/release /run/kernel")
		f.AwaitState(next, "COMPLETED")
		f.Equal("2\n", f.read("/srv/seen"))
		f.sh("hpc-agent fleet wait --nodes 1 --timeout 60")
	})
}

func TestARebootThatDoesNotHelpEndsAfterTheSecond(t *testing.T) {
	onIdleFleet(t, 1, "settle: 0", func(f idleFleet) {
		n := f.Nodes[0]
		f.publishSetting("2")
		f.await("the first reboot", n.RebootAsked)
		witness, seen := f.queueWitness("")
		f.reboot(n, ":")
		f.await("the second reboot", n.RebootAsked)
		f.Equal("PENDING", f.State(witness))
		f.reboot(n, ":")
		f.Equal([]string{"1"}, seen())
		status := f.statusOf(n)
		f.Equal([]any{"parked", true}, []any{status.Hooks[0].State, status.Undone})
		// expectUnchanged looks from outside, where a rebooted node's loop seems dead.
		for range 8 {
			last := f.statusOf(n).LastPoll
			f.await("a poll", func() bool { return f.statusOf(n).LastPoll.After(last) })
		}
		f.Equal("1\n", n.Read("/etc/release"))
		f.NotContains(n.State(), "REBOOT")
	})
}

func TestAnothersDrainSurvivesOurReboot(t *testing.T) {
	onSlurm(t, 1, func(m *machine, c *slurmtest.Cluster) {
		f, n := idleFleet{m, c, map[*slurmtest.Node]*exec.Cmd{}}, c.Nodes[0]
		f.publish("1")
		n.Write("/etc/hpc-agent/config.yaml", fmt.Sprintf("metadata: /srv/metadata.json\nnode_id: c1\ninterval: %s\nupdates: {configsets: [default]}\n", machineTick))
		f.startAgent(n, "")
		m.await("the first boot", func() bool { status := f.statusOf(n); return status.State == "ok" && len(status.Hooks) > 0 })
		c.Sh("scontrol update NodeName=c1 State=DRAIN Reason=condemned")
		f.publishSetting("2")
		f.reboot(n, "cp /etc/release /run/kernel")
		m.await("the hold to end", func() bool { return len(c.Reservations()) == 0 })
		m.Equal("current", f.statusOf(n).Hooks[0].State)
		m.Contains(n.State(), "DRAIN")
		m.Contains(c.Sh("scontrol show node c1"), "condemned")
	})
}
