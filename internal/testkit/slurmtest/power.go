package slurmtest

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// rebootAsked is what Slurm's RebootProgram leaves on a node.
const rebootAsked = "/run/reboot-asked"

// systemctl tells of a shutdown as the real one does. A node has no systemd.
const systemctl = `#!/bin/sh
[ -e /run/shutdown ] || exec /usr/bin/systemctl "$@"
case "$1" in
list-jobs) echo "1 $(cat /run/shutdown).target start waiting" ;;
is-system-running) echo stopping; exit 1 ;;
*) exit 1 ;;
esac
`

// State is the node's in Slurm, with its flags, such as IDLE+RESERVED.
func (n *Node) State() string {
	n.cluster.t.Helper()
	return n.cluster.Sh("scontrol show node " + n.Name + ` | sed -n 's/^ *State=\([^ ]*\).*/\1/p'`)
}

// AwaitState waits for the State to have this part.
func (n *Node) AwaitState(part string) {
	n.cluster.t.Helper()
	n.cluster.Await(n.Name+" to be "+part, func() bool { return strings.Contains(n.State(), part) })
}

// RebootAsked reports whether Slurm has run its RebootProgram on the node in this boot.
func (n *Node) RebootAsked() bool { return n.has(rebootAsked) }

// Reboot waits until RebootAsked, and plays the reboot: every process ends, /run is emptied, the boot id changes,
// and slurmd starts again. The test restarts whatever else it had started.
func (n *Node) Reboot() {
	n.cluster.t.Helper()
	n.cluster.Await("Slurm to reboot "+n.Name, n.RebootAsked)
	n.shutDown("reboot")
	// Slurm works the boot's time out in whole seconds, and goes on waiting if that falls before its request.
	time.Sleep(2 * time.Second)
	n.powerOn(true)
}

// PowerOff ends every process as an orderly shutdown does. Slurm is not told.
func (n *Node) PowerOff() {
	n.cluster.t.Helper()
	n.shutDown("poweroff")
}

// Kill ends every process without warning, as when an instance is lost. Slurm is not told.
func (n *Node) Kill() {
	n.cluster.t.Helper()
	inside := n.processes()
	n.cluster.Await(n.Name+"'s processes to die", func() bool { return signal(inside(), syscall.SIGKILL) == 0 })
	_ = n.holder.Process.Kill()
	_ = n.holder.Wait()
}

// Launch waits for Slurm to power a cloud node up, and boots a new instance under its name.
func (n *Node) Launch() {
	n.cluster.t.Helper()
	n.AwaitState("POWERING_UP")
	n.boot()
}

// Replace boots a new instance under the name of one that has ended, as ParallelCluster does for a static node.
func (n *Node) Replace() {
	n.cluster.t.Helper()
	n.boot()
}

func (n *Node) shutDown(target string) {
	n.cluster.t.Helper()
	n.Write("/run/shutdown", target)
	inside := n.processes()
	signal(inside(), syscall.SIGTERM)
	n.cluster.Await(n.Name+"'s agent to stop", func() bool {
		for _, pid := range inside() {
			if program, _ := os.Readlink(fmt.Sprint("/proc/", pid, "/exe")); filepath.Base(program) == "hpc-agent" {
				return false
			}
		}
		return true
	})
	n.Kill()
}

// processes returns a function that lists those in the node's namespace, but for its holder.
func (n *Node) processes() func() []int {
	holder := n.holder.Process.Pid
	own, _ := os.Readlink(fmt.Sprint("/proc/", holder, "/ns/uts"))
	return func() (pids []int) {
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			pid, _ := strconv.Atoi(entry.Name())
			if theirs, err := os.Readlink(fmt.Sprint("/proc/", pid, "/ns/uts")); err == nil && theirs == own && pid != holder {
				pids = append(pids, pid)
			}
		}
		return pids
	}
}

func signal(pids []int, signal syscall.Signal) (count int) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal)
	}
	return len(pids)
}
