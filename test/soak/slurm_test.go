//go:build bench

package soak

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/slurmtest"
)

var (
	sandboxed   = flag.String("sandboxed", "", "set by the tests themselves: the agent's path, inside test/sandbox")
	releases    = flag.Int("releases", 20, "how many good updates to make under a busy queue")
	waitMinutes = flag.Int("wait-minutes", 5, "how long to watch an update that waits for a job step")
)

// usualScheduler undoes the test cluster's haste: these are Slurm's defaults.
const usualScheduler = "SchedulerParameters=sched_interval=60,batch_sched_delay=3\nMessageTimeout=10\n"

// site is a real Slurm cluster whose agents follow a shared file.
type site struct {
	*testing.T
	*slurmtest.Cluster
}

// onSlurm runs this same test again in a sandbox, and there runs body.
func onSlurm(t *testing.T, options slurmtest.Options, body func(site)) {
	t.Helper()
	if *sandboxed != "" {
		s := site{t, slurmtest.Start(t, options)}
		s.Sh(fmt.Sprintf("install %q /usr/bin/; mkdir /srv/seen", *sandboxed))
		body(s)
		return
	}
	for _, program := range slurmtest.Programs() {
		if _, err := exec.LookPath(program); err != nil || os.Geteuid() != 0 {
			t.Skipf("needs root and %s; see .ci/run", program)
		}
	}
	self, err := os.Executable()
	require.NoError(t, err)
	again := exec.CommandContext(t.Context(), filepath.Join(clitest.Top(t), "test/sandbox"), self, "-test.v", "-test.run=^"+t.Name()+"$",
		"-sandboxed="+clitest.Bin(t)+"/hpc-agent", fmt.Sprint("-wait-minutes=", *waitMinutes), fmt.Sprint("-releases=", *releases))
	output, err := again.CombinedOutput()
	t.Logf("%s", output)
	require.NoError(t, err)
}

// publish makes a release that leaves /etc/release half written for a while.
func (s site) publish(release int) { s.publishEnding(fmt.Sprintf("echo %d >/etc/release", release)) }

func (s site) publishEnding(command string) {
	s.Sh(fmt.Sprintf(`cat >/srv/next <<'END'
{"AWS::CloudFormation::Init": {"config": {"commands": {"apply": {"command":
  "date +%%s.%%N >/run/began; echo half >/etc/release; sleep 0.2; %s"}}}}}
END
		chmod 644 /srv/next; mv /srv/next /srv/metadata.json`, command))
}

// startAgents returns once every node has release 0.
func (s site) startAgents(when, interval, environment string) (agents []*exec.Cmd) {
	s.publish(0)
	for _, n := range s.Nodes {
		n.Write("/etc/hpc-agent/config.yaml", fmt.Sprintf("metadata: /srv/metadata.json\nfleet: {reports: /srv/reports}\n"+
			"node_id: %s\ninterval: %s\nupdates: {configsets: [default], when: %s}\n", n.Name, interval, when))
		agents = append(agents, n.Start("agent", environment+" exec hpc-agent run --service"))
	}
	for _, n := range s.Nodes {
		s.Await(n.Name+" to follow its hook", func() bool { return strings.Contains(n.Read("/var/lib/hpc-agent/state.json"), `"watches"`) })
	}
	return agents
}

func (s site) awaitRelease(release int) {
	for _, n := range s.Nodes {
		s.Await(fmt.Sprint(n.Name, " to have release ", release), func() bool { return n.Read("/etc/release") == fmt.Sprintln(release) })
	}
}

func (s site) awaitWaiting(nodes ...*slurmtest.Node) {
	for _, n := range nodes {
		s.Await(n.Name+" to wait", func() bool { return strings.Contains(n.Read("/var/lib/hpc-agent/state.json"), "has this node") })
	}
}

// tally is what jobs have seen: a file that changed or was half written, or two releases on two of their nodes.
// Lost are the jobs that did not run to their end.
type tally struct{ jobs, disturbed, mixed, lost int }

// runQueue makes updates while a queue of jobs for one to four nodes is never empty. Each job reads the
// file on all its nodes, sleeps with or without a step, and reads it again.
func (s site) runQueue(updates, jobsEach int, update func(release int)) (seen tally) {
	random := rand.New(rand.NewPCG(1, 1))
	finished := func() []string { files, _ := filepath.Glob("/srv/seen/*.done"); return files }
	submitted := 0
	fill := func() {
		for range 12 - len(strings.Fields(s.Sh("squeue --noheader --format=%A"))) {
			submitted++
			s.Submit(fmt.Sprint("--no-requeue --time=5 --nodes=", 1+random.IntN(4)), fmt.Sprintf(`set -eo pipefail; cd /srv/seen
				look() { srun --label sh -c 'cat /etc/release || echo none' | sort | tr '\n' ' '; echo; }
				{ look; %s sleep %.1f; look; } >$SLURM_JOB_ID; mv $SLURM_JOB_ID{,.done}`,
				[]string{"", "srun"}[random.IntN(2)], 0.3+random.Float64()))
		}
	}
	for release := 1; release <= updates; release++ {
		s.Await("more jobs to end", func() bool { fill(); return len(finished()) >= release*jobsEach })
		update(release)
	}
	s.Await("the queue to empty", func() bool { return s.Sh("squeue --noheader") == "" })
	seen.lost = submitted - len(finished())
	for _, file := range finished() {
		text, err := os.ReadFile(file)
		require.NoError(s, err)
		before, after, _ := strings.Cut(strings.TrimSuffix(string(text), "\n"), "\n")
		found := slices.DeleteFunc(strings.Fields(before), func(word string) bool { return strings.HasSuffix(word, ":") })
		require.NotEmpty(s, found, file)
		if seen.jobs++; before != after || slices.Contains(found, "half") || slices.Contains(found, "none") {
			seen.disturbed++
		} else if len(slices.Compact(found)) > 1 {
			seen.mixed++
		}
	}
	return seen
}

// The nodes are ParallelCluster's, and their settings only name the document. Every third release follows a bad one,
// and during every fourth an instance is lost and replaced.
func TestSlurmNoJobSeesAFileChange(t *testing.T) {
	onSlurm(t, slurmtest.Options{}, func(s site) {
		const boot = `mkdir -p /etc/hpc-agent /opt/parallelcluster; touch /opt/parallelcluster/.bootstrapped
			printf 'metadata: /srv/metadata.json\nupdates: {configsets: [default]}\n' >/etc/hpc-agent/config.yaml`
		startLoop := func(n *slurmtest.Node) { n.Start("agent", "exec hpc-agent run --skip install --interval 1s") }
		s.publish(0)
		for _, n := range s.Nodes {
			n.Sh(boot)
			n.BeforeSlurmd = boot + "\nmkdir -p /etc/parallelcluster/slurm_plugin; echo " + n.Name +
				" >/etc/parallelcluster/slurm_plugin/slurm_nodename; hpc-agent run --before-slurmd"
			startLoop(n)
		}
		s.awaitRelease(0)
		var bad, replaced, inherited int
		seen := s.runQueue(*releases, 10, func(release int) {
			if release%3 == 0 {
				bad++
				s.publishBad(release)
			}
			s.publish(release)
			if n := s.Nodes[replaced%len(s.Nodes)]; release%4 == 0 {
				held := func() bool { return slices.Contains(s.Reservations(), "hpc-agent-"+n.Name) }
				s.Await(n.Name+" to see the release", func() bool { return held() || n.Read("/etc/release") == fmt.Sprintln(release) })
				n.Kill()
				replaced++
				if held() {
					inherited++
				}
				s.Sh("scontrol update State=DOWN Reason=lost NodeName=" + n.Name)
				n.Replace()
				startLoop(n)
			}
			s.awaitRelease(release)
		})
		s.Logf("%d good updates, %d bad ones, and %d replacements of which %d inherited a hold: %+v", *releases, bad, replaced, inherited, seen)
		assert.GreaterOrEqual(s, seen.jobs, *releases*10)
		assert.Zero(s, seen.disturbed)
		assert.LessOrEqual(s, seen.lost, replaced, "a node has one job at a time")
		assert.Empty(s, s.Reservations())
	})
}

// publishBad returns once every node has tried a release that fails half way, and jobs have run since.
func (s site) publishBad(release int) {
	tried := fmt.Sprint("/run/tried-", release)
	s.publishEnding("echo tried >" + tried + "; false")
	for _, n := range s.Nodes {
		s.Await(n.Name+" to try a bad release", func() bool { return n.Read(tried) != "" })
	}
	s.AwaitState(s.Submit(fmt.Sprint("--nodes=", len(s.Nodes)), fmt.Sprintf("srun grep -qx %d /etc/release", release-1)), "COMPLETED")
}

// This shows that the test above could fail.
func TestSlurmJobsSeeChangesWithWhenNow(t *testing.T) {
	onSlurm(t, slurmtest.Options{}, func(s site) {
		s.startAgents("now", "1s", "")
		seen := s.runQueue(*releases, 2, func(release int) {
			s.publish(release)
			s.awaitRelease(release)
		})
		s.Logf("%d updates with `when: now`: %+v", *releases, seen)
		assert.Positive(s, seen.disturbed)
	})
}

func (s site) number(text string) float64 {
	found, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	require.NoError(s, err)
	return found
}

func spread(seconds []float64) string {
	slices.Sort(seconds)
	return fmt.Sprintf("median %.1f s, longest %.1f s, of %d", seconds[len(seconds)/2], slices.Max(seconds), len(seconds))
}

func TestSlurmTimeBetweenJobs(t *testing.T) {
	onSlurm(t, slurmtest.Options{Conf: usualScheduler}, func(s site) {
		const rounds = 11
		// So long an interval leaves the end of a step as the only thing that wakes an agent.
		agents := s.startAgents("idle", "1h", "")
		submit := func() string {
			return s.Submit("--nodes=4", `cd /srv/seen; date +%s.%N >$SLURM_JOB_ID.start
				srun bash -c 'until [ -e $SLURM_JOB_ID.stop ]; do sleep 0.05; done'; date +%s.%N >$SLURM_JOB_ID.end`)
		}
		moment := func(job, event string) float64 {
			var text []byte
			s.Await("job "+job+" to "+event, func() bool { text, _ = os.ReadFile("/srv/seen/" + job + "." + event); return len(text) > 0 })
			return s.number(string(text))
		}
		var without, with, toUpdate []float64
		job := submit()
		moment(job, "start")
		for round := 1; round <= 2*rounds; round++ {
			next, updating := submit(), round%2 == 0
			if updating {
				s.publish(round)
				for _, agent := range agents {
					require.NoError(s, agent.Process.Signal(syscall.SIGHUP))
				}
				s.awaitWaiting(s.Nodes...)
			}
			// The scheduler rests between its runs, and a real job is longer than that.
			time.Sleep(4*time.Second + time.Duration(round)*137*time.Millisecond%time.Second)
			s.Sh("touch /srv/seen/" + job + ".stop")
			end := moment(job, "end")
			gap := moment(next, "start") - end
			if job = next; !updating {
				without = append(without, gap)
				continue
			}
			with = append(with, gap)
			for _, n := range s.Nodes {
				require.Equal(s, fmt.Sprintln(round), n.Read("/etc/release"))
				toUpdate = append(toUpdate, s.number(n.Read("/run/began"))-end)
			}
		}
		s.Logf("from the last step's end to the update's start: %s", spread(toUpdate))
		s.Logf("from a job's end to the next one's start, with an update of 0.2 s between: %s; without: %s", spread(with), spread(without))
		assert.Less(s, slices.Max(toUpdate), 5.0)
	})
}

// stat is the sum of these fields of /proc/PID/stat, numbered as in proc(5).
func (s site) stat(pid int, fields ...int) (sum float64) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	require.NoError(s, err)
	for _, field := range fields {
		sum += s.number(strings.Fields(string(text[strings.LastIndex(string(text), ")"):]))[field-2])
	}
	return sum
}

// Node c1 waits for a step. Node c2 has applied the update, and is there to compare with.
func TestSlurmWaitingForAStepIsQuiet(t *testing.T) {
	onSlurm(t, slurmtest.Options{Nodes: 2}, func(s site) {
		systemd, err := new(net.ListenConfig).ListenPacket(s.Context(), "unixgram", "@soak-notify")
		require.NoError(s, err)
		go func() {
			for message := make([]byte, 4096); ; {
				_, _, _ = systemd.ReadFrom(message)
			}
		}()
		// Slurm's commands are the only programs that the agent finds, and each call is noted.
		s.Sh(`mkdir /srv/bin; for tool in scontrol squeue; do
			printf '#!/bin/sh\necho "%s $*" >>/run/calls; exec %s "$@"\n' $tool $(command -v $tool) >/srv/bin/$tool; done
			chmod +x /srv/bin/*; ln -s $(command -v hpc-agent sleep date) /srv/bin`)
		agents := s.startAgents("idle", "60s", "PATH=/srv/bin NOTIFY_SOCKET=@soak-notify WATCHDOG_USEC=180000000")
		s.AwaitState(s.Submit("--nodelist=c1", "srun sleep infinity"), "RUNNING")
		s.publish(1)
		require.NoError(s, agents[0].Process.Signal(syscall.SIGHUP))
		s.awaitWaiting(s.Nodes[0])

		// The window begins between two ticks, and after the first of them.
		time.Sleep(time.Until(time.Now().Add(90 * time.Second).Truncate(time.Minute).Add(30 * time.Second)))
		// The kind that is not voluntary comes of other work on the machine.
		switches := func() (counts [4]float64) {
			for i := range counts {
				counts[i] = s.number(s.Sh(fmt.Sprintf(`awk '/^%s_ctxt/ {sum += $2} END {print sum}' /proc/%d/task/*/status`,
					[]string{"voluntary", "nonvoluntary"}[i%2], agents[i/2].Process.Pid))) / float64(*waitMinutes)
			}
			return counts
		}
		s.Nodes[0].Write("/run/calls", "")
		before, log := switches(), s.Nodes[0].Read("/var/log/cfn-hup.log")
		time.Sleep(time.Duration(*waitMinutes) * time.Minute)
		after := switches()
		s.Logf("voluntary and other context switches a minute, over %d: %.1f and %.1f while waiting for a step; %.1f and %.1f while idle",
			*waitMinutes, after[0]-before[0], after[1]-before[1], after[2]-before[2], after[3]-before[3])
		const renewal = "scontrol update ReservationName=hpc-agent-c1 EndTime=now+10minutes\n"
		calls := s.Nodes[0].Read("/run/calls")
		assert.Empty(s, strings.ReplaceAll(calls, renewal, ""))
		assert.InDelta(s, float64(*waitMinutes)/5, strings.Count(calls, renewal), 0.99, "it is renewed every five minutes")
		assert.Equal(s, s.Nodes[0].Read("/var/log/cfn-hup.log"), log, "no pass has run")
		assert.Equal(s, "0\n", s.Nodes[0].Read("/etc/release"))
	})
}

// The 1,000 nodes have no slurmd: they are cloud nodes that a job is waiting for. Each has a real agent, with
// folders of its own.
func TestSlurmCostOfAThousandHolds(t *testing.T) {
	const nodes, atOnce = 1000, 50
	conf := usualScheduler + "ResumeProgram=/bin/true\nSuspendProgram=/bin/true\nResumeTimeout=3600\nSuspendTime=3600\nResumeRate=0\n"
	for i := range nodes {
		conf += fmt.Sprintf("NodeName=n%d NodeAddr=127.1.%d.%d State=CLOUD\n", i+1, i/250, 1+i%250)
	}
	conf += fmt.Sprintf("PartitionName=many Nodes=n[1-%d]", nodes)
	onSlurm(t, slurmtest.Options{Nodes: 1, Conf: conf}, func(s site) {
		s.Sh(fmt.Sprintf(`for i in $(seq %d); do
				mkdir -p /srv/n$i/{etc/slurm_plugin,cfn/hooks.d}; cd /srv/n$i; echo n$i >etc/slurm_plugin/slurm_nodename
				printf '%%s\n' 'metadata: /srv/metadata.json' 'updates: {when: idle}' 'paths: {etc: etc, cfn: cfn, state: lib, log: log, run: run}' >config.yaml
				printf '%%s\n' '[app]' triggers=post.update path=Resources.Node.Metadata "action=touch $PWD/applied" >cfn/hooks.d/app.conf
				sbatch --hold --wrap=: >/dev/null
			done`, nodes))
		onEveryNode := func(what, command string) {
			const userTime, systemTime, residentPages = 14, 15, 24
			began, ticks := time.Now(), s.stat(s.ControllerPID(), userTime, systemTime)
			s.Sh(fmt.Sprintf("seq %d | xargs -P %d -I {} %s >/dev/null", nodes, atOnce, command))
			s.Logf("%s: %.2f s of the controller's CPU in %.0f s; it has %.0f MiB", what, (s.stat(s.ControllerPID(), userTime, systemTime)-ticks)/100,
				time.Since(began).Seconds(), s.stat(s.ControllerPID(), residentPages)*float64(os.Getpagesize())/(1<<20))
		}
		const pass = "env HPC_AGENT_CONFIG=/srv/n{}/config.yaml hpc-agent cfn-hup --no-daemon"
		s.publish(0)
		onEveryNode("a pass with nothing to do", pass)
		job := s.Submit(fmt.Sprint("--partition=many --nodes=", nodes), ":")
		s.AwaitState(job, "CONFIGURING")
		s.publish(1)
		onEveryNode("taking the holds, with 1,000 jobs queued", pass)
		require.Len(s, s.Reservations(), nodes)
		onEveryNode("asking after the job once", "squeue --noheader --all --jobs="+job)

		s.Sh("scancel " + job)
		s.AwaitState(job, "CANCELLED")
		onEveryNode("applying and releasing", pass)
		assert.Empty(s, s.Reservations())
		assert.Equal(s, fmt.Sprint(nodes), s.Sh("ls /srv/n*/applied | wc -l"))
	})
}
