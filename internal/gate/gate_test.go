package gate_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func TestWithWhenNowNobodyIsAsked(t *testing.T) {
	n := settled(t, "when: now")
	n.installSlurm(job7)
	n.Publish("2")
	n.pass()
	assert.Equal(t, []string{"2"}, n.Runs("app"))
	assert.Empty(t, n.Read("slurm/calls"))
}

func TestEveryWayIntoAPassWaits(t *testing.T) {
	t.Parallel()
	for name, way := range map[string]func(testNode){
		"cfn-hup --no-daemon": testNode.pass,
		"once":                func(n testNode) { n.Expect(0, "once", "--skip", "install") },
		"retry":               func(n testNode) { n.Expect(0, "retry") },
		"run":                 func(n testNode) { n.loop("1h") },
		"run --service":       func(n testNode) { n.Start("run", "--service") },
		"cfn-hup daemon": func(n testNode) {
			n.Expect(0, "cfn-hup")
			daemon := n.AwaitPID("run/cfn-hup.pid")
			n.T.Cleanup(func() {
				_ = syscall.Kill(daemon, syscall.SIGKILL)
				n.Eventually("the daemon to end", func() bool { return !proc.Running(daemon) })
			})
		},
	} {
		for cause, reason := range map[string]string{"job": "job 7 has this node", "pause": "paused: benchmark"} {
			t.Run(name+"/"+cause, func(t *testing.T) {
				n := settled(t, "when: idle")
				n.installSlurm(job7)
				if cause == "pause" {
					n.Expect(0, "pause", "--reason", "benchmark")
				}
				n.Publish("2")
				way(n)
				n.Eventually("the pass to wait", func() bool { return n.State().Passes[state.HooksFeed].Wait.Reason == reason })
				assert.Empty(t, n.Runs("app"))
				assert.Equal(t, cause == "job", n.reserved(), "a pause keeps no job off")
				assert.Equal(t, reason, n.waiting())
			})
		}
	}
}

func TestGoAPIWaits(t *testing.T) {
	n := newSerialNode(t, "")
	n.configure("when: idle", "metadata: node.json")
	n.Write("node.json", `{"version": "1"}`)
	n.pass()
	n.installSlurm(job7)
	n.Write("node.json", `{"version": "2"}`)
	t.Setenv("PATH", n.Path("tools"))
	options := hup.Options{ConfigFile: n.Path("config.yaml")}
	results, err := hup.Pass(t.Context(), options)
	require.NoError(t, err)
	assert.Equal(t, []hup.Result{{Name: "app"}}, results)
	assert.Equal(t, "job 7 has this node", n.waiting())

	n.setJobs()
	results, err = hup.Pass(t.Context(), options)
	require.NoError(t, err)
	assert.Equal(t, []hup.Result{{Name: "app", Current: true}}, results)
	assert.False(t, n.reserved())
}

func TestHoldIsTakenBeforeAskingAndKeptUntilTheEnd(t *testing.T) {
	n := settled(t, "when: idle")
	n.installSlurm()
	n.Hook("app", "echo action >>slurm/calls")
	n.Publish("2")
	n.pass()
	assert.Regexp(t, `(?s)scontrol create reservation ReservationName=hpc-agent-c1 Nodes=c1 Users=root StartTime=now Duration=10 `+
		`Flags=IGNORE_JOBS,OVERLAP\nsqueue [^\n]*\nscontrol show node c1\nscontrol update \S+ EndTime=now\+75minutes\naction\nscontrol delete ReservationName=hpc-agent-c1\n$`, n.Read("slurm/calls"))
}

func TestWaitingIsNotFailing(t *testing.T) {
	n := settled(t, "when: idle")
	n.configure("when: idle", "max_retries: 1")
	var jobs []string
	for task := range 12 {
		jobs = append(jobs, fmt.Sprintf("7_%d %d RUNNING c1", task, 8+task))
	}
	n.installSlurm(jobs...)
	n.Publish("2")
	n.pass()
	n.pass()
	status := n.Status()
	assert.Equal(t, "ok", status.State)
	assert.Zero(t, status.Hooks[0].Failures)
	assert.Equal(t, "jobs 7_0, 7_1, 7_2, 7_3, 7_4, 7_5, 7_6, 7_7, 7_8, 7_9 and 2 more have this node", n.waiting())
	report := n.report()
	assert.Equal(t, []string{"deferred", n.waiting(), ""}, []string{report.Detail, report.Waiting, report.Error})

	n.Expect(0, "retry", "--force")
	assert.Equal(t, []string{"2"}, n.Runs("app"))
	assert.False(t, n.reserved())
	assert.Empty(t, n.waiting()+n.report().Detail)
}

// With an interval of an hour, only the step's end can have woken the loop.
func TestRunningStepIsWaitedForInSilence(t *testing.T) {
	for _, interval := range []string{"20ms", "1h"} {
		t.Run(interval, func(t *testing.T) {
			n := settled(t, "when: idle")
			n.installSlurm(job7)
			// A step that was killed leaves its socket.
			killed := n.startStep("c1_3.0")
			killed.SetUnlinkOnClose(false)
			require.NoError(t, killed.Close())
			step := n.startStep("c1_7.0")
			n.Publish("2")
			n.loop(interval)
			n.awaitWaiting("job 7")
			n.awaitRest()
			calls, written := n.Read("slurm/calls"), n.Stamp("lib", "log")
			if interval != "1h" {
				n.AwaitTicks(60)
			}
			assert.Equal(t, calls, n.Read("slurm/calls"))
			assert.Equal(t, written, n.Stamp("lib", "log"))

			n.Publish("3")
			n.setJobs()
			require.NoError(t, step.Close())
			n.AwaitRuns("app", "3")
			n.awaitRelease()
		})
	}
}

func TestJobWithoutAStepIsAskedAfterAlone(t *testing.T) {
	n := settled(t, "when: idle")
	n.installSlurm(job7)
	n.Publish("2")
	n.loop("1h")
	n.Eventually("two questions", func() bool { return strings.Count(n.Read("slurm/calls"), "--jobs=7") >= 2 })
	assert.Equal(t, 1, strings.Count(n.Read("slurm/calls"), "--nodelist"), "only a pass has the whole queue sent")

	// Someone deletes the hold, and another job gets in.
	n.remove("slurm/reservation")
	n.setJobs("8 8 RUNNING c1")
	n.awaitWaiting("job 8")
	assert.True(t, n.reserved())
	n.setJobs()
	n.AwaitRuns("app", "2")
}

func TestJobWithoutAStepIsWaitedForInSilenceBesideSlurmd(t *testing.T) {
	t.Parallel()
	questions := func(n testNode) int { return strings.Count(n.Read("slurm/calls"), "--jobs=7") }
	for name, end := range map[string]func(testNode){
		"slurmd shows its end": func(n testNode) {
			n.setJobs("7 7 COMPLETING c[1-4]")
			require.NoError(n.T, os.WriteFile(n.spool+"/cred_state.new", nil, 0o600))
			require.NoError(n.T, os.Remove(n.spool+"/cred_state.new"))
			n.Eventually("questions during the epilog", func() bool { return questions(n) >= 3 })
			n.setJobs()
		},
		"the renewal finds it gone": func(n testNode) {
			n.setJobs()
			n.EditState(func(s *state.State) { s.Hold.Renewed = time.Now().Add(-6 * time.Minute) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := settled(t, "")
			n.installSlurm(job7)
			n.EditState(func(s *state.State) { s.Slurm.Started = true })
			n.Publish("2")
			n.loop("20ms")
			n.Eventually("a question", func() bool { return questions(n) > 0 })
			n.AwaitTicks(80)
			assert.Equal(t, 1, questions(n))
			end(n)
			n.AwaitRuns("app", "2")
		})
	}
}

func TestSlurmThatCannotBeAskedMakesAnUpdateWait(t *testing.T) {
	t.Parallel()
	for reason, fault := range map[string]struct{ cause, mend func(testNode) }{
		"there is no scontrol on PATH": {func(n testNode) { n.Write(nodeName, "c1") }, func(n testNode) { n.installSlurm() }},
		"the controller does not answer": {
			func(n testNode) { n.installSlurm(); n.Write("slurm/down", "") }, func(n testNode) { n.remove("slurm/down") },
		},
		"the cluster has no node called login": {
			func(n testNode) { n.installSlurm(); n.Write(nodeName, "login") },
			func(n testNode) { n.Write(nodeName, "\ufeffc1\r\n") },
		},
	} {
		t.Run(reason, func(t *testing.T) {
			n := settled(t, "when: idle")
			fault.cause(n)
			n.Publish("2")
			n.loop("1h")
			n.awaitWaiting(reason)
			n.awaitRest()
			assert.Equal(t, "degraded", n.Status().State)
			assert.Equal(t, "deferred", n.report().Detail)
			assert.Empty(t, n.report().Error, "the node is behind, and has not failed")
			assert.Contains(t, strings.Join(strings.Fields(n.Expect(1, "doctor").Stdout), " "), reason)
			assert.Empty(t, n.Runs("app"))

			fault.mend(n)
			n.AwaitRuns("app", "2")
			n.awaitRelease()
			n.AwaitSettled()
		})
	}
}

func TestControllerThatHangsDoesNotTimeThePassOut(t *testing.T) {
	n := settled(t, "when: idle")
	n.configure("when: idle", "timeout: 4s")
	n.installSlurm()
	n.Write("slurm/hangs", "")
	n.Publish("2")
	n.pass()
	assert.Contains(t, n.waiting(), "the controller does not answer")
}

func TestParallelClustersOwnUpdateWaitsOnlyForAPause(t *testing.T) {
	n := newNode(t, "when: idle, on_failure: hold")
	n.Hook("parallelcluster-update", ":")
	n.pass()
	n.installSlurm(job7)
	n.Publish("2")
	n.pass()
	assert.Equal(t, []string{"2"}, n.Runs("parallelcluster-update"))
	assert.Empty(t, n.Runs("app"))

	n.Expect(0, "pause")
	n.Publish("3")
	n.pass()
	assert.Equal(t, []string{"2"}, n.Runs("parallelcluster-update"))
	assert.Contains(t, n.Read("log/cfn-hup.log"), "rolls back after 15 minutes")
}

func TestFirstBootIsNotDeferred(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(testNode){
		"no scontrol":        func(n testNode) { n.Write(nodeName, "c1") },
		"no controller":      func(n testNode) { n.installSlurm(); n.Write("slurm/down", "") },
		"launched for a job": func(n testNode) { n.installSlurm("7 7 CONFIGURING c1") },
		"its first try had failed": func(n testNode) {
			n.Write(nodeName, "c1")
			n.Write("broken", "")
			n.Run("cfn-hup", "--no-daemon")
			n.remove("broken")
			n.remove("app.runs")
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "when: idle")
			n.Hook("app", "[ ! -e broken ]", "triggers=post.add,post.update")
			prepare(n)
			n.Expect(0, "once", "--skip", "install")
			assert.Equal(t, []string{"1"}, n.Runs("app"))
			assert.False(t, n.reserved())

			n.Publish("2")
			n.pass()
			assert.Equal(t, []string{"1"}, n.Runs("app"), "the next change is an update")
		})
	}
}

func TestInitStageDoesNotWaitButHooksAddedBeneathAJobDo(t *testing.T) {
	n := newNode(t, "when: idle")
	n.Hook("app", ":", "triggers=post.add")
	n.PublishInit("1", `{"files": {"$NODE/made": {"content": "yes"}}}`)
	n.installSlurm(job7)
	n.Expect(0, "once", "--skip", "install", "--stack", "demo", "--resource", "Node", "--url", n.Cloud.URL)
	assert.Equal(t, "yes", n.Read("made"))
	for range 2 {
		assert.Empty(t, n.Runs("app"))
		n.Write("slurm/down", "") // the job does not go away with the controller
		n.pass()
	}
	assert.Empty(t, n.Runs("app"))
}

func TestFailedUpdateIsHeldEvenWhileNoMetadataCanBeRead(t *testing.T) {
	n := newNode(t, "")
	n.configure("when: idle, on_failure: hold", "metadata: node.json\nmax_retries: 1")
	n.Write("node.json", `{"version": "1"}`)
	n.pass()
	n.installSlurm()
	n.Write("broken", "")
	n.Write("node.json", `{"version": "2"}`)
	n.loop("20ms")
	n.AwaitStatus("the hook to be parked", func(s clitest.Status) bool { return s.Hooks[0].State == "parked" })
	n.awaitRest()
	assert.True(t, n.reserved())

	n.remove("node.json")
	n.remove("slurm/reservation")
	n.EditState(func(s *state.State) { s.Hold.Renewed = time.Now().Add(-31 * time.Minute) })
	n.Eventually("the hold to be renewed", n.reserved)

	n.remove("broken")
	n.Write("node.json", `{"version": "3"}`)
	n.AwaitRuns("app", "2", "2", "3")
	n.awaitRelease()
}

func TestWaitEndsWithItsCause(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		change func(testNode)
		runs   []string
	}{
		"when: now":      {func(n testNode) { n.configure("when: now", "") }, []string{"2"}},
		"withdrawn":      {func(n testNode) { n.Publish("1") }, nil},
		"hook removed":   {func(n testNode) { require.NoError(n.T, os.RemoveAll(n.Path("cfn"))) }, nil},
		"paused":         {func(n testNode) { n.Expect(0, "pause") }, nil},
		"damaged record": {func(n testNode) { n.LoseState(); n.setJobs() }, []string{"2"}},
	} {
		t.Run(name, func(t *testing.T) {
			n := settled(t, "when: idle")
			n.installSlurm(job7)
			n.startStep("c1_7.0")
			n.Publish("2")
			loop := n.loop("1h")
			n.awaitWaiting("job 7")
			n.awaitRest()
			test.change(n)
			require.NoError(t, loop.Process.Signal(syscall.SIGHUP))
			n.awaitRelease()
			assert.Equal(t, test.runs, n.Runs("app"))
		})
	}
}

func TestStoredHoldIsReleased(t *testing.T) {
	n := settled(t, "when: idle")
	n.installSlurm()
	n.Write("slurm/reservation", "made by an earlier release")
	stored, err := os.ReadFile(clitest.Fixture(t, "v1/hold.json"))
	require.NoError(t, err)
	n.Write("lib/hpc-agent/hold.json", string(stored))
	held := n.State().Hold
	assert.Equal(t, []string{"4711", "queue1-st-c-[1-4]", "/var/spool/slurmd"}, []string{held.Job, held.JobNodes, n.State().Slurm.Spool})
	assert.Equal(t, 75*time.Minute, held.Expires.Sub(held.Renewed))
	n.pass()
	assert.Equal(t, "scontrol delete ReservationName=hpc-agent-queue1-st-c-1\n", n.Read("slurm/calls"))
	n.awaitRelease()
}

func TestRetryOfAFailedInitWaitsToo(t *testing.T) {
	n := newNode(t, "when: idle")
	n.PublishInit("1", `{"commands": {"a": {"command": "[ ! -e $NODE/broken ] && echo ran >>$NODE/init.runs"}}}`)
	n.Expect(0, "once", "--skip", "install", "--stack", "demo", "--resource", "Node", "--url", n.Cloud.URL)
	n.installSlurm(job7)
	n.Write("broken", "")
	n.Expect(1, n.Tool("cfn-init")...)
	n.remove("broken")
	assert.Contains(t, n.Expect(0, "retry").Stdout, "job 7 has this node")
	assert.Len(t, n.Runs("init"), 1)
	assert.False(t, n.reserved(), "no loop would redo it, so no job is kept off for it")
	n.Expect(0, "retry", "--force")
	assert.Len(t, n.Runs("init"), 2)
	assert.False(t, n.reserved())
}
