//go:build system

package system

import (
	"testing"

	"github.com/hpc-agent/hpc-agent/internal/testkit/slurmtest"
)

// onSlurm runs body on the head node of a real cluster of so many nodes, each of which has hpc-agent on its PATH.
func onSlurm(t *testing.T, nodes int, body func(*machine, *slurmtest.Cluster)) {
	t.Helper()
	onSlurmWith(t, slurmtest.Options{Nodes: nodes}, body)
}

func onSlurmWith(t *testing.T, options slurmtest.Options, body func(*machine, *slurmtest.Cluster)) {
	t.Helper()
	guest{programs: append(slurmtest.Programs(), "jq")}.run(t, func(m *machine) {
		m.sh("install " + givenDir + "/hpc-agent /usr/bin/")
		body(m, slurmtest.Start(t, options))
	})
}

// The other tests on Slurm prove nothing unless its nodes are apart.
func TestSlurmNodesHaveFilesOfTheirOwn(t *testing.T) {
	onSlurm(t, 4, func(m *machine, c *slurmtest.Cluster) {
		job := c.Submit("--nodes=4", `srun bash -c 'echo $SLURMD_NODENAME $(hostname) | tee /etc/seen /var/seen /run/seen'`)
		c.AwaitState(job, "COMPLETED")
		for _, n := range c.Nodes {
			for _, path := range []string{"/etc/seen", "/var/seen", "/run/seen"} {
				m.Equal(n.Name+" "+n.Host+"\n", n.Read(path))
				m.Equal(n.Name+" "+n.Host, n.Sh("cat "+path))
				m.NoFileExists(path)
			}
		}
	})
}

// Nor do those of reboots, unless Slurm and the node both take a played one for real.
func TestSlurmNodeReboots(t *testing.T) {
	onSlurm(t, 1, func(m *machine, c *slurmtest.Cluster) {
		const bootID = "cat /proc/sys/kernel/random/boot_id"
		n := c.Nodes[0]
		before := n.Sh("touch /var/kept /run/lost; " + bootID)
		c.Sh("scontrol reboot c1")
		m.Contains(n.State(), "REBOOT")
		n.Reboot()
		c.AwaitState(c.Submit("", "[ -e /var/kept ] && [ ! -e /run/lost ]"), "COMPLETED")
		m.NotEqual(before, n.Sh(bootID))
		m.NotContains(n.State(), "REBOOT")
	})
}
