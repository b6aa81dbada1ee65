package slurmtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// Node has a host name, /etc, /var and /run of its own. It shares the rest, processes and network included.
type Node struct {
	// Name is the node's in Slurm, and differs from Host.
	Name, Host string
	// BeforeSlurmd is a script that each later boot runs first.
	BeforeSlurmd string
	cluster      *Cluster
	// named has slurmd told its name.
	named bool
	// holder is a process that keeps the node's namespaces alive.
	holder *exec.Cmd
}

// boot gives the node a fresh /etc and /var, and starts slurmd.
func (n *Node) boot() {
	n.cluster.t.Helper()
	n.cluster.Sh(fmt.Sprintf("rm -rf %s; mkdir %[1]s; cd %[1]s; cp -a /etc .; mkdir -p var/{lib,log,tmp,spool/slurmd}; ln -s /run var/run", n.Name))
	n.powerOn(false)
}

// powerOn gives the node an empty /run. It starts slurmd in one of the two usual ways: told its name, or left to look
// its host name up. Under a new boot id, a test that reads the node's state from outside takes its processes for dead.
func (n *Node) powerOn(newBootID bool) {
	c := n.cluster
	c.t.Helper()
	c.Sh(fmt.Sprintf("cd %s; rm -rf run; mkdir run; cat /proc/sys/kernel/random/uuid >run/boot_id", n.Name))
	n.holder = c.background(shell(fmt.Sprintf(`cd %s; hostname %s
		for own in etc var run; do mount --bind $own /$own; done
		if %t; then mount --bind /run/boot_id /proc/sys/kernel/random/boot_id; fi
		touch /run/booted; exec sleep infinity`, n.Name, n.Host, newBootID), "unshare", "--mount", "--uts"), n.Name+"-boot")
	c.Await(n.Name+" to boot", func() bool { return n.has("/run/booted") })
	// Slurm waits for a boot time that is later than its request, and -b gives one.
	options := "-b"
	if n.named {
		options += " -N " + n.Name
	}
	if n.BeforeSlurmd != "" {
		n.Sh(n.BeforeSlurmd)
	}
	n.Start("slurmd", "exec slurmd -D "+options)
	// Slurm counts in whole seconds, and takes a reboot that is asked for in the second of a boot for done.
	time.Sleep(2 * time.Second)
}

func (n *Node) has(path string) bool {
	_, err := os.Stat(n.Path(path))
	return err == nil
}

// Path is where the test finds one of the node's own files, in /etc, /var or /run.
func (n *Node) Path(path string) string { return filepath.Join(Home, n.Name, path) }

// Write replaces such a file in one step.
func (n *Node) Write(path, content string) {
	n.cluster.t.Helper()
	write(n.cluster.t, n.Path(path), 0o644, content)
}

// Read is such a file's content, or "" if it is missing.
func (n *Node) Read(path string) string {
	content, _ := os.ReadFile(n.Path(path))
	return string(content)
}

// Command prepares a bash script to run on the node.
func (n *Node) Command(script string) *exec.Cmd {
	return shell(script, "nsenter", "--mount", "--uts", fmt.Sprint("--target=", n.holder.Process.Pid))
}

// Sh runs a Command that must succeed, and returns its output trimmed.
func (n *Node) Sh(script string) string {
	n.cluster.t.Helper()
	return succeed(n.cluster.t, n.Command(script))
}

// Start runs a Command in the background. Its output is shown, under this name, if the test fails.
func (n *Node) Start(name, script string) *exec.Cmd {
	n.cluster.t.Helper()
	return n.cluster.background(n.Command(script), n.Name+"-"+name)
}
