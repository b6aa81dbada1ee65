//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hpc-agent/hpc-agent/agent"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/slurmtest"
)

// idleFleet is a Slurm cluster whose agents follow one document, by default. A release writes its
// name to /etc/release, and then to /var/applied unless /run/broken exists. It pauses while /run/slow does.
type idleFleet struct {
	*machine
	*slurmtest.Cluster
	agents map[*slurmtest.Node]*exec.Cmd
}

// onIdleFleet runs body once each node has release 1. More is further keys of `updates`.
func onIdleFleet(t *testing.T, nodes int, more string, body func(idleFleet)) {
	t.Helper()
	onIdleFleetWith(t, slurmtest.Options{Nodes: nodes}, more, body)
}

const fleetSettings = "metadata: /srv/metadata.json\nfleet: {reports: /srv/reports}\n"

func onIdleFleetWith(t *testing.T, options slurmtest.Options, more string, body func(idleFleet)) {
	t.Helper()
	onSlurmWith(t, options, func(m *machine, c *slurmtest.Cluster) {
		f := idleFleet{m, c, map[*slurmtest.Node]*exec.Cmd{}}
		m.configure(fleetSettings)
		f.publish("1")
		for _, n := range c.Nodes {
			f.configureNode(n, n.Name, more)
			f.startAgent(n, "")
		}
		for _, n := range c.Nodes {
			m.await("the first boot", func() bool { status := f.statusOf(n); return status.State == "ok" && len(status.Hooks) > 0 })
		}
		f.awaitApplied("1")
		body(f)
		m.NotContains(m.read(slurmtest.Home+"/slurmctld.log"), "DRAIN")
	})
}

func (f idleFleet) configureNode(n *slurmtest.Node, instance, more string) {
	n.Write("/etc/hpc-agent/config.yaml", fmt.Sprintf("%snode_id: %s\ninterval: %s\nupdates: {configsets: [default], %s}\n",
		fleetSettings, instance, machineTick, more))
}

func (f idleFleet) publish(release string) {
	f.write("/srv/metadata.json", 0o644, fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {
		"files": {"/etc/release": {"content": "%s\n"}},
		"commands": {"note": {"command": "while [ -e /run/slow ]; do sleep 0.1; done; [ ! -e /run/broken ] && echo %[1]s >>/var/applied"}}}}}`, release))
}

func (f idleFleet) startAgent(n *slurmtest.Node, environment string) {
	f.agents[n] = n.Start("agent", environment+" exec /usr/bin/hpc-agent run --skip install")
}

func (f idleFleet) killAgent(n *slurmtest.Node) {
	f.NoError(f.agents[n].Process.Kill())
	_ = f.agents[n].Wait()
}

func (f idleFleet) statusOf(n *slurmtest.Node) (status agent.Status) {
	f.Helper()
	output := n.Sh("hpc-agent status --json || true")
	f.NoError(json.Unmarshal([]byte(output), &status), output)
	return status
}

// awaitWaiting returns once every node gives this reason.
func (f idleFleet) awaitWaiting(reason string) {
	f.Helper()
	for _, n := range f.Nodes {
		f.await(n.Name+" to wait because "+reason, func() bool { return strings.Contains(f.statusOf(n).Waiting, reason) })
	}
}

// awaitApplied returns once every node has applied exactly these releases, and has released its hold.
func (f idleFleet) awaitApplied(releases ...string) {
	f.Helper()
	for _, n := range f.Nodes {
		f.await(n.Name+" to apply "+fmt.Sprint(releases), func() bool { return len(strings.Fields(n.Read("/var/applied"))) >= len(releases) })
		f.await(n.Name+" to release its hold", func() bool { return !slices.Contains(f.Reservations(), "hpc-agent-"+n.Name) })
		f.Equal(releases, strings.Fields(n.Read("/var/applied")), n.Name)
	}
}

// expectUnchanged gives every loop several rounds in which to go wrong.
func (f idleFleet) expectUnchanged(release string) {
	f.Helper()
	for _, n := range f.Nodes {
		(&clitest.Node{T: f.T, Dir: n.Path("/var")}).AwaitTicks(8)
		f.Equal(release+"\n", n.Read("/etc/release"), n.Name)
	}
}

// occupy starts a job on every node, with a step on each, that lasts until end is called.
func (f idleFleet) occupy() (job string, end func()) {
	f.Helper()
	job = f.Submit(fmt.Sprint("--nodes=", len(f.Nodes)), `srun bash -c 'touch /run/in-$SLURM_JOB_ID; until [ -e /srv/end-$SLURM_JOB_ID ]; do sleep 0.2; done'`)
	for _, n := range f.Nodes {
		f.await("job "+job+" to have a step on "+n.Name, func() bool { return f.exists(n.Path("/run/in-" + job)) })
	}
	return job, func() { f.write("/srv/end-"+job, 0o644, "") }
}

// queueWitness submits a job for every node. seen waits for it, and returns the release that it found on each.
func (f idleFleet) queueWitness(options string) (job string, seen func() []string) {
	job = f.Submit(fmt.Sprint(options, " --nodes=", len(f.Nodes)), "srun cat /etc/release >/srv/seen-$SLURM_JOB_ID")
	return job, func() []string {
		f.AwaitState(job, "COMPLETED")
		return f.lines("/srv/seen-" + job)
	}
}

// expectKeptOff gives the scheduler time in which to start a job that it should not.
func (f idleFleet) expectKeptOff(job string) {
	f.Helper()
	time.Sleep(2 * time.Second) // it runs once a second, and nothing marks a round in which it starts no job
	f.Equal("PENDING", f.State(job))
}

func TestSlurmBatchJobKeepsItsNodesUnchanged(t *testing.T) {
	onIdleFleet(t, 4, "", func(f idleFleet) {
		// Each node learns its Slurm name in another way, and c4 has Slurm where ParallelCluster keeps it.
		f.Nodes[1].Sh("hostname renamed")
		f.Nodes[2].Sh("hostname renamed; mkdir -p /etc/parallelcluster/slurm_plugin; echo c3 >/etc/parallelcluster/slurm_plugin/slurm_nodename")
		f.sh(`mkdir -p /opt/slurm/bin /srv/bin; ln -s $(command -v scontrol squeue) /opt/slurm/bin; ln -s /usr/bin/sleep /srv/bin`)
		f.killAgent(f.Nodes[3])
		f.startAgent(f.Nodes[3], "PATH=/srv/bin")

		// Until it calls srun, the job leaves no sign on three of its nodes.
		job := f.Submit("--nodes=4", `until [ -e /srv/go-on ]; do sleep 0.2; done; srun cat /etc/release >/srv/seen`)
		f.AwaitState(job, "RUNNING")
		_, next := f.queueWitness("")
		f.publish("2")
		f.awaitWaiting("job " + job + " has this node")
		f.Equal([]string{"hpc-agent-c1", "hpc-agent-c2", "hpc-agent-c3", "hpc-agent-c4"}, f.Reservations())
		f.publish("3")
		f.expectUnchanged("1")
		f.await("every report to say deferred", func() bool {
			var fleet fleetStatus
			f.NoError(json.Unmarshal([]byte(f.sh("hpc-agent fleet status --json")), &fleet))
			return fleet.Behind == 4 && !slices.ContainsFunc(fleet.Nodes, func(n struct{ ID, State, Detail, Applied, Error string }) bool {
				return n.Detail != "deferred"
			})
		})
		f.Equal("ok", f.statusOf(f.Nodes[0]).State, "waiting is not failing")

		f.write("/srv/go-on", 0o644, "")
		f.Equal([]string{"3", "3", "3", "3"}, next())
		f.Equal([]string{"1", "1", "1", "1"}, f.lines("/srv/seen"))
		f.awaitApplied("1", "3")
	})
}

func TestSlurmBareAllocationKeepsItsNodeUnchanged(t *testing.T) {
	onIdleFleet(t, 1, "", func(f idleFleet) {
		f.write("/usr/local/bin/squeue", 0o755, "#!/bin/sh\necho \"$*\" >>/srv/asked\nexec /usr/bin/squeue \"$@\"\n")
		f.sh("ln -s /usr/bin/scontrol /usr/local/bin/")
		job := f.sh(`salloc --no-shell 2>&1 | sed -n 's/.*Granted job allocation //p'`)
		f.publish("2")
		f.awaitWaiting("job " + job + " has")
		f.Empty(f.Nodes[0].Sh("find /var/spool/slurmd -type s"), "only the controller knows of it")
		f.await("a question about the job", func() bool { return strings.Contains(f.read("/srv/asked"), "--jobs="+job) })
		f.expectUnchanged("1")

		// A suspended job leaves its node idle in Slurm's eyes, but is still there.
		f.Sh("scontrol suspend " + job)
		f.expectUnchanged("1")
		f.LessOrEqual(strings.Count(f.read("/srv/asked"), "--jobs="), 2, "one after the pass, and perhaps one at a renewal")

		// Only slurmd's folder can tell of its end before the next renewal.
		f.Sh("scancel " + job)
		f.awaitApplied("1", "2")
	})
}

func TestSlurmBusyQueueCannotStarveAnUpdate(t *testing.T) {
	onIdleFleet(t, 2, "", func(f idleFleet) {
		f.Submit("--array=1-500", `first=$(</etc/release); sleep 1; echo $first $(</etc/release) >>/srv/seen`)
		f.awaitText("/srv/seen", "1 1")
		f.publish("2")
		f.awaitApplied("1", "2")
		f.awaitText("/srv/seen", "2 2")
		f.NotEmpty(f.Sh("squeue --noheader --states=PENDING"), "the queue was never empty")
		f.NotContains(f.lines("/srv/seen"), "1 2")
	})
}

func TestSlurmOtherReservationIsLeftAlone(t *testing.T) {
	onIdleFleet(t, 1, "", func(f idleFleet) {
		_, end := f.occupy()
		f.Sh("scontrol create reservation ReservationName=course Nodes=c1 Users=root StartTime=now Duration=600 Flags=IGNORE_JOBS")
		before := f.Sh("scontrol show reservation course")
		next, seen := f.queueWitness("--reservation=course --time=1")
		f.Nodes[0].Write("/run/slow", "")
		f.publish("2")
		f.awaitWaiting("has this node")
		end()
		f.awaitText(f.Nodes[0].Path("/etc/release"), "2")
		f.expectKeptOff(next)
		f.Nodes[0].Sh("rm /run/slow")
		f.Equal([]string{"2"}, seen())
		f.awaitApplied("1", "2")
		f.Equal(before, f.Sh("scontrol show reservation course"))
	})
}

func TestSlurmWithdrawnChangeIsNeverApplied(t *testing.T) {
	onIdleFleet(t, 1, "", func(f idleFleet) {
		job, end := f.occupy()
		f.publish("2")
		f.awaitWaiting("job " + job + " has")
		f.publish("1")
		f.awaitApplied("1")
		f.Equal("RUNNING", f.State(job))
		f.Empty(f.statusOf(f.Nodes[0]).Waiting)
		_, seen := f.queueWitness("")
		end()
		f.Equal([]string{"1"}, seen())
		f.awaitApplied("1")
	})
}

func TestSlurmNodeThatHasTakenAnUpdateBackIsReleased(t *testing.T) {
	onIdleFleet(t, 1, "", func(f idleFleet) {
		n := f.Nodes[0]
		job, end := f.occupy()
		_, seen := f.queueWitness("")
		f.write("/srv/metadata.json", 0o644, `{"AWS::CloudFormation::Init": {"config": {
			"files": {"/etc/release": {"content": "bad"}}, "commands": {"note": {"command": "touch /run/tried; false"}}}}}`)
		f.awaitWaiting("job " + job + " has")
		end()
		f.Equal([]string{"1"}, seen())
		f.FileExists(n.Path("/run/tried"))
		f.await("the version to be parked", func() bool { return f.statusOf(n).Hooks[0].State == "parked" })
		f.await("the hold to be released", func() bool { return len(f.Reservations()) == 0 })
	})
}

// breakBothWays has release 2 fail, and then the way back to release 1.
func (f idleFleet) breakBothWays(n *slurmtest.Node) {
	n.Write("/run/broken", "")
	f.publish("2")
	f.await("the version to be parked", func() bool { return f.statusOf(n).Hooks[0].State == "parked" })
}

func TestSlurmFailedUpdateReleasesItsNodeIfAsked(t *testing.T) {
	onIdleFleet(t, 1, "on_failure: release", func(f idleFleet) {
		f.breakBothWays(f.Nodes[0])
		f.AwaitState(f.Submit("", ":"), "COMPLETED")
	})
}

func TestSlurmFailedUpdateHoldsItsNode(t *testing.T) {
	onIdleFleet(t, 1, "", func(f idleFleet) {
		n := f.Nodes[0]
		f.breakBothWays(n)
		job, seen := f.queueWitness("")
		f.expectKeptOff(job)
		f.Contains(f.statusOf(n).Hold, "hpc-agent retry")
		n.Sh("rm /run/broken; hpc-agent retry")
		f.Equal([]string{"2"}, seen())
		f.awaitApplied("1", "2")
	})
}

func TestSlurmKilledAgentPicksItsHoldUpAgain(t *testing.T) {
	onIdleFleet(t, 1, "", func(f idleFleet) {
		n := f.Nodes[0]
		job, end := f.occupy()
		next, seen := f.queueWitness("")
		f.publish("2")
		f.awaitWaiting("job " + job + " has")
		f.killAgent(n)
		f.Regexp(`Duration=00:1\d:\d\d .*Flags=OVERLAP,IGNORE_JOBS,SPEC_NODES `, f.Sh("scontrol --oneliner show reservation hpc-agent-c1"))

		// It is as if the reservation had expired before the agent came back.
		f.Sh("scontrol delete ReservationName=hpc-agent-c1")
		f.startAgent(n, "")
		f.await("the hold to be taken again", func() bool { return len(f.Reservations()) == 1 })

		// Then the update itself is killed half-way.
		n.Write("/run/slow", "")
		end()
		f.awaitText(n.Path("/etc/release"), "2")
		f.killAgent(n)
		f.sh("kill -KILL $(jq '.data.attempts[0].process.pid' " + n.Path("/var/lib/hpc-agent/state.json") + ")")
		f.startAgent(n, "")
		f.expectKeptOff(next)
		n.Sh("rm /run/slow")
		f.Equal([]string{"2"}, seen())
		f.Regexp(`(?s)was cut off.*The update succeeded.*Released`, n.Read("/var/log/cfn-hup.log"))
		f.Empty(f.Reservations())
	})
}

func TestSlurmStoppedControllerMakesAnUpdateWait(t *testing.T) {
	onIdleFleet(t, 1, "", func(f idleFleet) {
		n := f.Nodes[0]
		f.Contains(n.Sh("hpc-agent doctor || true"), "the controller knows this node as c1")
		f.StopController()
		f.publish("2")
		f.awaitWaiting("the controller does not answer")
		f.Contains(n.Sh("hpc-agent doctor && echo passed || true"), "the controller does not answer")
		f.Equal("1\n", n.Read("/etc/release"))
		f.Zero(f.statusOf(n).Hooks[0].Failures)

		// It stops again before the hold can be released.
		n.Write("/run/slow", "")
		f.StartController()
		f.awaitText(n.Path("/etc/release"), "2")
		f.StopController()
		n.Sh("rm /run/slow")
		f.awaitText(n.Path("/var/log/cfn-hup.log"), "annot release reservation")
		f.StartController()
		f.awaitApplied("1", "2")
	})
}
