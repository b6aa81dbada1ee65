//go:build system

package system

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/testkit/faketimer"
)

const (
	timerService = "pcluster-check-update.service"
	timerUnit    = "pcluster-check-update.timer"
	// firstBootID has the id of the boot that a reboot is to end.
	firstBootID = "/srv/first-boot"
	bootIDFile  = "/proc/sys/kernel/random/boot_id"
)

// timerNode is a node whose updates come through ParallelCluster's timer.
type timerNode struct {
	*machine
	timer faketimer.Node
	reads *atomic.Int64
	// checked counts the Chef runs that have been accounted for.
	checked int
}

func givenFUSE(t *testing.T) (name, path string) {
	if _, err := os.Stat("/dev/fuse"); err != nil {
		hostLacks(t, "/dev/fuse")
	}
	return "fuse", "/dev/fuse"
}

func TestTheUpdateTimerIsTakenOver(t *testing.T) {
	t.Parallel()
	booted := guest{systemd: true, reboots: true, given: []guestFile{givenDEB, givenFUSE, givenTable(t)}}
	for name, node := range map[string]faketimer.Node{
		"compute-3.15": {Release: "3.15", Type: "ComputeFleet"},
		"compute-3.16": {Release: "3.16", Type: "ComputeFleet"},
		"login-3.16":   {Release: "3.16", Type: "LoginNode"},
	} {
		node.Paths, node.ClusterName, node.Controls = config.Defaults().Paths, strings.ReplaceAll(name, ".", ""), "/srv"
		t.Run(name, func(t *testing.T) {
			booted.run(t, func(m *machine) {
				n := &timerNode{machine: m, timer: node, reads: m.serveTable()}
				if !n.exists(firstBootID) {
					n.bootAfterAnEarlierUpdate()
					n.updateThroughAnUpgrade()
					n.healASilentFailure()
					n.goDownInMidUpdate(name == "compute-3.16")
					return
				}
				n.finishAfterTheReboot()
				n.rollBack()
				n.outlastAHungShare()
				n.swapBackAndForth()
			})
		})
	}
}

func (n *timerNode) hold()       { n.write("/srv/hold", 0o644, "") }
func (n *timerNode) letGo()      { n.NoError(os.Remove("/srv/hold")) }
func (n *timerNode) pid() string { return n.property(timerService, "MainPID") }

// expectChef waits for these further runs of Chef, and checks that there has been no other.
func (n *timerNode) expectChef(versions ...string) {
	n.Helper()
	n.await(fmt.Sprint("Chef to run for ", versions), func() bool { return len(n.timer.ChefRuns()) >= n.checked+len(versions) })
	n.Equal(strings.Join(versions, " "), strings.Join(n.timer.ChefRuns()[n.checked:], " "))
	n.checked += len(versions)
}

// expectSettled waits for our loop to reach version, and then for several ticks in which Chef could wrongly run.
func (n *timerNode) expectSettled(version string) {
	n.Helper()
	n.await("version "+version, func() bool {
		status := n.status()
		return status.State == "ok" && status.AppliedVersion == version && status.Hooks[0].State == "current" &&
			strings.HasPrefix(status.Follower, timerService+" (process "+n.pid()+"): following")
	})
	for range 3 {
		last := n.status().LastPoll
		n.await("a tick", func() bool { return n.status().LastPoll.After(last) })
	}
	n.Equal(version+"\n", n.read(n.timer.Checkpoint()))
	n.expectChef()
}

// awaitScript waits until the timer's own script has found nothing to do.
func (n *timerNode) awaitScript() {
	n.Helper()
	count := func() int { return strings.Count(n.read(n.timer.Log()), "script: is up to date") }
	before := count()
	n.await("the timer's own script", func() bool { return count() > before })
	n.expectChef()
}

func (n *timerNode) bootAfterAnEarlierUpdate() {
	n.installDEB("fleet: {reports: auto}")
	n.sh("hpc-agent install --helpers native; systemctl daemon-reload")
	n.Equal("not-found", n.property(timerService, "LoadState"), "without the unit, as on a head node, the drop-in does nothing")

	n.createTable(n.timer.ClusterName)
	n.NoError(n.timer.Update("v1"))
	n.NoError(n.timer.Boot("v1"))
	n.write("/srv/acknowledge", 0o755, acknowledgeStandIn)
	n.sh("/srv/acknowledge v1; systemctl daemon-reload; systemctl start hpc-agent; systemd-analyze verify " + timerService)
	n.Equal("inactive", n.property(timerService, "ActiveState"), "only the timer starts the loop")
	n.sh("systemctl enable --now " + timerUnit)
	n.expectSettled("v1")
	n.EqualValues(1, n.reads.Load())

	// The timer would have fired again by now.
	pid, log := n.pid(), n.read(n.timer.Log())
	time.Sleep(4 * time.Second)
	n.Equal([]string{pid, log}, []string{n.pid(), n.read(n.timer.Log())})
	n.Regexp(`^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} \[.*\n)+$`, log)

	n.sh("kill -KILL " + pid)
	n.expectSettled("v1")
	n.NotEqual(pid, n.pid())
}

func (n *timerNode) updateThroughAnUpgrade() {
	n.sh("hpc-agent install") // the first one found no sign of ParallelCluster, and left slurmd's units out
	n.hold()
	n.NoError(n.timer.Update("v2"))
	n.expectChef("v2")
	pid := n.pid()
	n.sh("sed -i -e /^PartOf=/d -e 's/ munge.service$//' /etc/systemd/system/" + timerService + ".d/hpc-agent.conf; systemctl daemon-reload") // as earlier releases wrote it
	n.sh("dpkg -i " + givenDir + "/first.deb")
	n.Equal(timerUnit, n.property(timerService, "PartOf"))
	n.Contains(n.sh("hpc-agent install --dry-run --json"), `"changed": false`)
	n.NotEqual(pid, n.pid())
	n.Equal("v1\n", n.read(n.timer.Checkpoint()))
	n.letGo()
	n.expectSettled("v2")
	n.Contains(n.read(n.timer.Log()), "action: begins")
	n.sh("hpc-agent fleet status --check")
}

// failOnce leaves the second try at version held.
func (n *timerNode) failOnce(version string) {
	n.Helper()
	n.write("/srv/chef-fails", 0o644, "once")
	n.NoError(n.timer.Update(version))
	n.expectChef(version, version)
}

func (n *timerNode) healASilentFailure() {
	n.failOnce("v3")
	n.Equal("v2\n", n.read(n.timer.Checkpoint()))
	for _, command := range []string{"status", "history", "fleet status"} {
		_, output := n.try("hpc-agent " + command)
		n.Regexp(`(?s)DynamoDB has version v2.*FATAL: cannot mount /fsx`, output, command)
	}
	n.letGo()
	n.expectSettled("v3")
}

func (n *timerNode) goDownInMidUpdate(powerCut bool) {
	n.hold()
	n.NoError(n.timer.Update("v4"))
	n.expectChef("v4")
	n.write(firstBootID, 0o644, n.read(bootIDFile))
	if powerCut {
		// Without that mode the loop would be stopped in good order along with the timer.
		n.sh("systemctl stop --job-mode=ignore-dependencies " + timerUnit + "; systemctl kill --signal=KILL " + timerService + "; systemctl kill --signal=KILL 'hpc-agent-worker-*'")
	}
}

func (n *timerNode) finishAfterTheReboot() {
	n.NotEqual(n.read(firstBootID), n.read(bootIDFile))
	n.expectChef("v2", "v3", "v3", "v4", "v4")
	n.Equal("v3\n", n.read(n.timer.Checkpoint()))
	n.letGo()
	n.expectSettled("v4")
}

// In a rollback the node's item has the wanted version all along. Only the open attempt says that there is work.
func (n *timerNode) rollBack() {
	n.failOnce("v5")
	n.NoError(os.Remove(n.timer.DNA()))
	n.NoError(n.timer.SetTrigger("v4"))
	n.write("/srv/chef-fails", 0o644, "")
	n.letGo()
	n.await("the wait for the DNA file", func() bool { _, said := n.try("hpc-agent status"); return strings.Contains(said, "has not shared") })
	n.NoError(os.Remove("/srv/chef-fails"))
	n.NoError(n.timer.ShareDNA("v4"))
	n.expectChef("v4")
	n.expectSettled("v4")
}

// A FUSE mount that nobody serves blocks every call, as a hard NFS mount does without its server.
func (n *timerNode) outlastAHungShare() {
	head, share, pid := n.timer, n.timer.Paths.Cluster("shared"), n.pid()
	head.Paths.Scripts = "/mnt/scripts"
	n.sh("mount --bind --make-private /opt/parallelcluster /mnt")
	server, err := os.OpenFile(givenDir+"/fuse", os.O_RDWR, 0)
	n.NoError(err)
	n.NoError(unix.Mount("share", share, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40755,user_id=0,group_id=0", server.Fd())))
	n.NoError(head.Update("v6"))

	n.await("status to name the share", func() bool { return strings.Contains(n.status().Error, "is blocked") })
	last := n.status().LastPoll
	n.await("the loop to go on", func() bool { return n.status().LastPoll.After(last) })
	n.Equal("degraded", n.status().State)
	n.expectChef()

	n.NoError(unix.Unmount(share, unix.MNT_DETACH))
	n.NoError(server.Close())
	n.expectChef("v6")
	n.expectSettled("v6")
	n.Equal(pid, n.pid())
}

// Each swap falls in the middle of an update.
func (n *timerNode) swapBackAndForth() {
	n.hold()
	n.NoError(n.timer.Update("v7"))
	n.expectChef("v7")
	uninstall := n.start("hpc-agent uninstall")
	n.awaitText(uninstall.output, "Waiting for the running update")
	n.letGo()
	uninstall.succeed()
	n.awaitScript()
	n.Equal([]string{"oneshot", ""}, []string{n.property(timerService, "Type"), n.property(timerService, "DropInPaths")})

	n.hold()
	n.NoError(n.timer.Update("v8"))
	n.expectChef("v8")
	n.sh("hpc-agent install --helpers native")
	n.letGo()
	n.expectSettled("v8")
	n.Contains(n.sh("hpc-agent install --json"), `"changed": false`)

	n.sh("dpkg -r hpc-agent")
	n.awaitScript()
}
