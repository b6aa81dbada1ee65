// Package slurmtest runs a real Slurm cluster on loopback. It needs root, and works only inside test/sandbox,
// with which everything that it starts ends.
package slurmtest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// Home holds the daemons' logs, the jobs' output and each node's folders. All of /srv is the nodes' share.
	Home = "/srv/slurm"
	conf = "/etc/slurm/slurm.conf"
	// patience only ends a test that has failed.
	patience = 90 * time.Second
)

// Programs are what a cluster needs of the host.
func Programs() []string {
	return []string{"slurmctld", "slurmd", "scontrol", "munged", "nsenter"}
}

// Options are all optional.
type Options struct {
	// Nodes is how many run slurmd, named c1, c2 and so on. The default is four.
	Nodes int
	// Cloud turns power saving on, and makes them cloud nodes. They are up at the start.
	Cloud bool
	// Conf is more lines for slurm.conf.
	Conf string
}

// Cluster is a controller, which runs beside the test, and its nodes. Each node takes one job at a time.
type Cluster struct {
	Nodes      []*Node
	t          testing.TB
	controller *exec.Cmd
}

// Start returns once every node is idle.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	require.DirExists(t, "/run/sandbox", "a cluster rewrites /etc, and must be started under test/sandbox")
	write(t, "/usr/local/bin/systemctl", 0o755, systemctl)
	c := StartController(t, options)
	for _, n := range c.Nodes {
		if options.Cloud {
			c.Sh("scontrol update State=POWER_UP NodeName=" + n.Name)
			n.Launch()
		} else {
			n.boot()
		}
	}
	c.Await("every node to be idle", func() bool {
		return c.Sh(`sinfo --noheader --partition=all --Node --format=%T | grep -cx idle || true`) == fmt.Sprint(len(c.Nodes))
	})
	return c
}

// StartController starts no node. It is for a disposable machine with systemd, where the test starts slurmd as a unit.
func StartController(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	t.Cleanup(c.explainFailure)
	require.NoError(t, os.MkdirAll(Home+"/state", 0o755))
	for number := 1; number <= cmp.Or(options.Nodes, 4); number++ {
		c.Nodes = append(c.Nodes, &Node{Name: fmt.Sprint("c", number), Host: fmt.Sprint("ip-10-0-0-", number), cluster: c, named: number%2 == 0})
	}
	c.configure(options)

	write(t, Home+"/munge.key", 0o400, rand.Text()+rand.Text())
	c.Sh("munged --force --key-file=munge.key --socket=" + Home + "/munge.socket --pid-file=munge.pid --log-file=munge.log --seed-file=munge.seed")
	c.StartController()
	return c
}

func (c *Cluster) configure(options Options) {
	head, err := os.Hostname()
	require.NoError(c.t, err)
	head, _, _ = strings.Cut(head, ".")
	hosts := "127.0.0.1 localhost " + head
	lines := []string{
		"ClusterName=test", "SlurmctldHost=" + head + "(127.0.0.1)", "SlurmUser=root", "AuthInfo=socket=" + Home + "/munge.socket",
		"StateSaveLocation=" + Home + "/state", "SlurmctldPidFile=" + Home + "/slurmctld.pid", "SlurmdSpoolDir=/var/spool/slurmd",
		// The sandbox has no cgroups of its own, no mail and no MPI.
		"ProctrackType=proctrack/linuxproc", "TaskPlugin=task/none", "MailProg=/bin/true", "MpiDefault=none",
		"SelectType=select/linear", "SlurmdParameters=config_overrides", "ReturnToService=2",
		// A test is not to spend its time waiting for the scheduler, or for a controller that it has stopped.
		"SchedulerParameters=sched_interval=1,batch_sched_delay=0", "MessageTimeout=5",
		"RebootProgram=" + Home + "/reboot", "ResumeTimeout=600",
	}
	write(c.t, Home+"/reboot", 0o755, "#!/bin/sh\n: >"+rebootAsked+"\n")
	kind := "UNKNOWN"
	if options.Cloud {
		// A test plays the cloud, and goes by the nodes' states.
		kind = "CLOUD"
		lines = append(lines, "ResumeProgram=/bin/true", "SuspendProgram=/bin/true", "SuspendTime=3600", "SuspendTimeout=2",
			"SlurmctldParameters=idle_on_node_suspend,power_save_interval=1,power_save_min_interval=1", "PrivateData=cloud")
	}
	for i, n := range c.Nodes {
		hosts += " " + n.Host
		lines = append(lines, fmt.Sprintf("NodeName=%s NodeHostname=%s NodeAddr=127.0.0.1 Port=%d State=%s", n.Name, n.Host, 7001+i, kind))
	}
	lines = append(lines, fmt.Sprintf("PartitionName=all Nodes=c[1-%d] Default=YES", len(c.Nodes)), options.Conf)
	write(c.t, conf, 0o644, strings.Join(lines, "\n")+"\n")
	write(c.t, "/etc/slurm/cgroup.conf", 0o644, "CgroupPlugin=cgroup/v1\n")
	write(c.t, "/etc/hosts", 0o644, hosts+"\n")
	// Slurm resolves with AI_ADDRCONFIG, for which 127.0.0.1 does not count as having IPv4.
	c.Sh("ip address replace 127.0.0.2/8 dev lo")
}

// StartController returns once slurmctld answers. It remembers jobs and reservations from before a stop.
func (c *Cluster) StartController() {
	c.t.Helper()
	c.controller = c.background(shell("exec slurmctld -D"), "slurmctld")
	c.Await("the controller to answer", func() bool { return shell("scontrol show partition").Run() == nil })
}

// StopController returns once slurmctld has saved its state and exited.
func (c *Cluster) StopController() {
	c.t.Helper()
	require.NoError(c.t, c.controller.Process.Signal(syscall.SIGTERM))
	_ = c.controller.Wait()
}

// ControllerPID is for measuring it.
func (c *Cluster) ControllerPID() int { return c.controller.Process.Pid }

// Sh runs a bash script beside the controller. It must succeed, and its output is returned trimmed.
func (c *Cluster) Sh(script string) string {
	c.t.Helper()
	return succeed(c.t, shell(script))
}

// Submit queues a bash script as a batch job, with options for sbatch, and returns its id.
func (c *Cluster) Submit(options, script string) string {
	c.t.Helper()
	cmd := shell("sbatch --parsable --output=" + Home + "/job-%j.log " + options)
	cmd.Stdin = strings.NewReader("#!/bin/bash\n" + script + "\n")
	return succeed(c.t, cmd)
}

// State is a job's, such as PENDING, RUNNING or COMPLETED.
func (c *Cluster) State(job string) string {
	c.t.Helper()
	return c.Sh("squeue --noheader --states=all --format=%T --jobs=" + job)
}

// AwaitState waits for a job to be in this State.
func (c *Cluster) AwaitState(job, state string) {
	c.t.Helper()
	c.Await("job "+job+" to be "+state, func() bool { return c.State(job) == state })
}

// Reservations lists their names, in order.
func (c *Cluster) Reservations() []string {
	c.t.Helper()
	return strings.Fields(c.Sh(`scontrol --oneliner show reservation | sed -n 's/^ReservationName=\([^ ]*\).*/\1/p' | sort`))
}

// Await waits for a condition.
func (c *Cluster) Await(what string, condition func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (c *Cluster) explainFailure() {
	if c.t.Failed() {
		report, _ := shell("set +e; squeue; sinfo; scontrol show reservation; tail -n 20 c*.log slurmctld.log | cut -c-250").CombinedOutput()
		c.t.Logf("%s", report)
	}
}

func (c *Cluster) background(cmd *exec.Cmd, name string) *exec.Cmd {
	c.t.Helper()
	log, err := os.OpenFile(filepath.Join(Home, name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	require.NoError(c.t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(c.t, cmd.Start())
	return cmd
}

// shell prepares a script, to be run through a command such as nsenter if one is given.
func shell(script string, through ...string) *exec.Cmd {
	through = append(through, "bash", "-euo", "pipefail", "-c", script)
	cmd := exec.Command(through[0], through[1:]...) //nolint:noctx // it ends with the sandbox
	cmd.Dir = Home
	return cmd
}

func succeed(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var complaints strings.Builder
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd.Args[len(cmd.Args)-1], output, &complaints)
	return strings.TrimSpace(string(output))
}

func write(t testing.TB, path string, mode os.FileMode, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path+"~", []byte(content), mode))
	require.NoError(t, os.Rename(path+"~", path))
}
