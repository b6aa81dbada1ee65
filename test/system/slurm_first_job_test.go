//go:build system

package system

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hpc-agent/hpc-agent/internal/testkit/slurmtest"
)

// slurmdUnit is ordered as ParallelCluster's is. Its limit on a start stands for systemd's 90 s.
const slurmdUnit = `[Unit]
After=munge.service network-online.target remote-fs.target

[Service]
Type=simple
ExecStart=/usr/sbin/slurmd -D -b -N c1
ExecReload=/bin/kill -HUP $MAINPID
KillMode=process
TimeoutStartSec=1s
`

// launchedNode is a ParallelCluster compute node that Chef has configured. Slurm has launched it for a job,
// which begins as soon as slurmd does.
type launchedNode struct {
	*machine
	*slurmtest.Cluster
	job string
}

func onLaunchedNode(t *testing.T, updates string, body func(launchedNode)) {
	t.Helper()
	given := []guestFile{givenLibraries}
	for _, program := range []string{"slurmctld", "slurmd", "slurmstepd", "munged", "scontrol", "squeue", "sinfo", "sbatch"} {
		given = append(given, func(t *testing.T) (string, string) { return "slurm/" + program, hostProgram(t, program) })
	}
	guest{systemd: true, given: given}.run(t, func(m *machine) {
		// The small system has no Slurm, and borrows the host's.
		m.sh(`cd ` + givenDir + `; cp slurm/* /usr/sbin/; mkdir -p /var/spool/slurmd
			cd lib; for folder in *-linux-gnu; do ln -s $PWD/$folder/* /usr/lib/$folder/ 2>/dev/null || true; done`)
		m.copyAgent()
		m.write("/opt/parallelcluster/.bootstrapped", 0o644, "aws-parallelcluster-cookbook-3.14.0\n")
		m.write("/etc/systemd/system/slurmd.service", 0o644, slurmdUnit)
		m.sh("hpc-agent install --helpers native")
		m.configure("metadata: /srv/metadata.json\nnode_id: a\nupdates: {configsets: [default], " + updates + "}")
		m.write("/etc/parallelcluster/slurm_plugin/slurm_nodename", 0o644, "c1")
		n := launchedNode{machine: m, Cluster: slurmtest.StartController(t, slurmtest.Options{Nodes: 1, Cloud: true})}
		n.job = n.Submit("", "{ cat /etc/release || echo nothing; } >/srv/seen")
		n.AwaitState(n.job, "CONFIGURING")
		body(n)
	})
}

// givenLibraries skips the test on a host whose programs would not run in the guest.
func givenLibraries(t *testing.T) (name, path string) {
	if release, _ := os.ReadFile("/etc/debian_version"); !strings.HasPrefix(string(release), "12.") {
		t.Skip("needs a host with Debian 12, as test/rootfs has")
	}
	return "lib", "/usr/lib"
}

// publish makes a document that runs this command, and writes /etc/release two seconds later.
func (n launchedNode) publish(command string) {
	n.write("/srv/metadata.json", 0o644, fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {"commands": {
		"a": {"command": "echo ran >>/var/ran; %s"}, "b": {"command": "sleep 2; echo applied >/etc/release"}}}}}`, command))
}

// seen is what the job found.
func (n launchedNode) seen() []string {
	n.await("the job to run", func() bool {
		return n.read("/srv/seen") != ""
	})
	return n.lines("/srv/seen")
}

func TestSlurmFirstJobFindsTheDocumentApplied(t *testing.T) {
	for name, command := range map[string]string{
		"plain": "true", "restart": "systemctl restart slurmd", "stop and start": "systemctl stop slurmd; systemctl start slurmd",
	} {
		t.Run(name, func(t *testing.T) {
			onLaunchedNode(t, "", func(n launchedNode) {
				n.publish(command)
				n.Sh("scontrol create reservation ReservationName=hpc-agent-c1 Nodes=c1 Users=root StartTime=now+1hour Duration=75 Flags=IGNORE_JOBS")
				n.sh("systemctl start slurmd")
				n.Equal([]string{"applied"}, n.seen())
				n.Empty(n.Reservations(), "an inherited hold is freed")
				n.Equal("ok", n.status().State)

				// The gate has done its part for this instance.
				n.publish("false")
				n.sh("systemctl restart slurmd; hpc-agent uninstall; systemctl restart slurmd")
				n.Equal([]string{"ran"}, n.lines("/var/ran"))
				n.NotContains(n.sh("systemctl cat slurmd"), "hpc-agent")
			})
		})
	}
}

func TestSlurmFailingDocumentKeepsSlurmdDown(t *testing.T) {
	onLaunchedNode(t, "", func(n launchedNode) {
		n.publish("false")
		n.False(n.succeeds("systemctl start slurmd"), "Chef fails, and so does the bootstrap")
		n.False(n.succeeds("pgrep -x slurmd"))
		n.Empty(n.Reservations(), "the name is free for the next instance")

		// Once the start has been let through to the stand-in, it can no longer fail.
		n.publish("systemctl restart slurmd; false")
		n.sh("systemctl start slurmd")
		n.await("the gate to fail", func() bool { return n.succeeds("systemctl is-failed hpc-agent-first-job") })
		n.False(n.succeeds("systemctl is-active slurmd || pgrep -x slurmd"))
		n.Equal("CONFIGURING", n.State(n.job))

		n.publish("true")
		n.sh("systemctl start slurmd")
		n.Equal([]string{"applied"}, n.seen())
	})
}
