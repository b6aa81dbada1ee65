package gate_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// waitingNode has the defaults, and an update that waits for a job's step.
func waitingNode(t *testing.T) testNode {
	t.Helper()
	n := settled(t, "")
	n.installSlurm(job7)
	n.startStep("c1_7.0")
	n.Publish("2")
	n.pass()
	require.True(t, n.reserved())
	require.Empty(t, n.Runs("app"))
	return n
}

// shutDown has systemd say that it is on its way to this target.
func (n testNode) shutDown(target string) {
	script := "#!/bin/sh\n[ $1 = list-jobs ] && echo '9 " + target + " start waiting' || echo stopping\n"
	require.NoError(n.T, os.Chmod(n.Write("tools/systemctl", script), 0o755))
}

func TestMachineThatOnlyHasSlurmsCommandsUpdatesAtOnce(t *testing.T) {
	n := settled(t, "")
	n.installSlurm(job7)
	n.remove(nodeName)
	n.Publish("2")
	n.pass()
	assert.Equal(t, []string{"2"}, n.Runs("app"))
	assert.Contains(t, n.Run("doctor").Stdout, "no Slurm compute node")
	assert.Empty(t, n.Read("slurm/calls"))
	assert.Zero(t, n.State().Slurm)
}

func TestComputeNodeStaysOne(t *testing.T) {
	n := waitingNode(t)
	n.remove(nodeName)
	n.pass()
	assert.Empty(t, n.Runs("app"))
}

func TestLeaseIsAllThatAWaitingUpdateRenews(t *testing.T) {
	n := waitingNode(t)
	n.loop("20ms")
	n.awaitRest()
	n.AwaitTicks(40) // a new loop checks the hold that it finds
	n.Eventually("that check", func() bool { return strings.HasSuffix(n.Read("slurm/calls"), "minutes\n") })
	n.AwaitTicks(5)
	n.Write("slurm/calls", "")
	n.EditState(func(s *state.State) { s.Hold.Renewed = time.Now().Add(-6 * time.Minute) })
	n.Eventually("a renewal", func() bool { return time.Since(n.State().Hold.Renewed) < time.Minute })
	n.AwaitTicks(40)
	assert.Equal(t, "scontrol update ReservationName=hpc-agent-c1 EndTime=now+10minutes\n", n.Read("slurm/calls"))
}

func TestOnlyAPowerOffReleasesTheHoldOfALoopThatStops(t *testing.T) {
	t.Parallel()
	for target, kept := range map[string]bool{"poweroff.target": false, "halt.target": false, "reboot.target": true, "multi-user.target": true} {
		t.Run(target, func(t *testing.T) {
			n := waitingNode(t)
			loop := n.loop("1h")
			n.awaitRest()
			n.shutDown(target)
			loop.Stop(syscall.SIGTERM)
			assert.Equal(t, kept, n.reserved())
		})
	}
}

func TestCleanAndUninstallReleaseTheHold(t *testing.T) {
	t.Parallel()
	for command, codeWithoutSlurm := range map[string]int{"clean": 1, "uninstall": 0} {
		t.Run(command, func(t *testing.T) {
			n := waitingNode(t)
			n.Write("slurm/down", "")
			assert.Contains(t, n.Expect(codeWithoutSlurm, command).Stderr, "cannot release reservation hpc-agent-c1")
			n.remove("slurm/down")
			n.Expect(0, command)
			assert.False(t, n.reserved())
		})
	}
}

func TestNewInstanceFreesAnInheritedHoldEvenIfSlurmComesUpLate(t *testing.T) {
	n := newNode(t, "")
	n.installSlurm()
	n.remove(nodeName)
	n.Write("slurm/reservation", "of the instance before")
	n.Write("slurm/down", "")
	n.loop("20ms")
	n.AwaitSettled()
	n.Write(nodeName, "c1")
	n.Eventually("a first try", func() bool { return strings.Contains(n.Read("slurm/calls"), "delete") })
	n.remove("slurm/down")
	n.awaitRelease()
}

func TestNoUpdateStartsUnderAPendingReboot(t *testing.T) {
	n := settled(t, "")
	n.installSlurm()
	n.Write("slurm/state", "IDLE+DRAIN+REBOOT_REQUESTED")
	n.Publish("2")
	n.loop("1h")
	n.awaitWaiting("a reboot pending")
	assert.Empty(t, n.Runs("app"))
	n.Write("slurm/state", "IDLE")
	n.AwaitRuns("app", "2")
}

func TestWhichFailedHooksKeepTheHold(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		updates, action string
		held            bool
	}{
		"a notification":                   {"", "false", false},
		"a notification, if asked":         {"on_failure: hold", "false", true},
		"cfn-init":                         {"", "cfn-init", true},
		"cfn-init, in a hook that exits 0": {"", "cfn-init; true", true},
		"cfn-init, with release":           {"on_failure: release", "cfn-init", false},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "")
			n.configure(test.updates, "metadata: node.json")
			n.Hook("app", "[ -e mended ] && cfn-init || { "+test.action+"; }")
			publish := func(command string) {
				n.Write("node.json", `{"version": "`+command+`", "AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "`+command+`"}}}}}`)
				n.pass()
			}
			n.installSlurm()
			publish(":")
			publish("false")
			assert.Equal(t, test.held, n.reserved())
			assert.Equal(t, test.held, strings.Contains(n.Run("status").Stdout, "to release it"))
			if test.held {
				assert.True(t, strings.HasSuffix(strings.Split(n.Read("slurm/calls"), "show node c1\n")[1], "now+75minutes\n"))
			}
			n.Write("mended", "")
			publish("true")
			assert.False(t, n.reserved())
		})
	}
}

func TestHoldOutlastsALostRecord(t *testing.T) {
	n := newNode(t, "")
	n.configure("configsets: [default]", "metadata: node.json")
	require.NoError(t, os.RemoveAll(n.Path("cfn/hooks.d")))
	n.installSlurm()
	n.Write("node.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "false"}}}}}`)
	n.pass()
	require.True(t, n.reserved())
	n.LoseState()
	n.remove("node.json")
	n.Run("cfn-hup", "--no-daemon")
	assert.True(t, n.reserved())
}

func TestNodeIsReleasedOnlyIfItsWayBackWasSound(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]string{"released": "false", "held": ": >$NODE/ill; false"} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "")
			n.configure("configsets: [default], settle: 1ms", "metadata: node.json")
			require.NoError(t, os.RemoveAll(n.Path("cfn/hooks.d")))
			n.installSlurm()
			for _, command := range []string{":", bad} {
				n.Write("node.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "`+command+`"}},
					"checks": {"well": {"command": "[ ! -e $NODE/ill ]"}}}}}`)
				n.pass()
			}
			assert.Equal(t, "degraded", n.Status().State)
			assert.Equal(t, name == "held", n.reserved())
		})
	}
}

func TestHoldLastsThroughOurReboot(t *testing.T) {
	n := newSerialNode(t, "")
	n.installSlurm()
	n.pass()
	t.Setenv("NODE", n.Dir)
	t.Setenv("PATH", n.Path("tools"))
	settings, _, err := config.Load(config.Options{File: n.Path("config.yaml")})
	require.NoError(t, err)
	own := node.New(settings, node.Logging{NoFiles: true})

	n.Write("slurm/powering-down", "")
	require.ErrorContains(t, gate.Reboot(t.Context(), own), "ignored the request")
	assert.False(t, n.State().Hold.Reboot)
	n.remove("slurm/powering-down")
	require.NoError(t, gate.Reboot(t.Context(), own))
	assert.Contains(t, n.Read("slurm/calls"), "EndTime=now+195minutes\nscontrol reboot c1\n", "ResumeTimeout is two hours")

	n.shutDown("reboot.target")
	gate.ReleaseAtPowerOff(t.Context(), own)
	n.pass()
	assert.True(t, n.reserved())
	n.EditState((*state.State).EndReboot)
	n.pass()
	assert.False(t, n.reserved())
}

// followSetting starts a loop on a compute node, and publishes a setting that needs a reboot.
func (n testNode) followSetting() (loop *clitest.Process) {
	n.configure("configsets: [default]", "metadata: node.json")
	require.NoError(n.T, os.RemoveAll(n.Path("cfn/hooks.d")))
	n.installSlurm()
	n.Write("node.json", `{"AWS::CloudFormation::Init": {"config": {"files": {"$NODE/setting": {"content": "1"}}}}}`)
	loop = n.loop("20ms")
	n.AwaitSettled()
	n.Write("node.json", `{"AWS::CloudFormation::Init": {"config": {"files": {"$NODE/setting": {"content": "2"}}, "reboot": {"unless": "false"}}}}`)
	return loop
}

func (n testNode) awaitRebootRequest() {
	n.Eventually("the request to reboot", func() bool { return strings.Contains(n.Read("slurm/state"), "REBOOT") })
}

func TestRebootThatMustWaitKeepsTheHoldAndAsksForNoJobs(t *testing.T) {
	n := newNode(t, "")
	n.Write("opt/.bootstrapped", "aws-parallelcluster-cookbook-3.14.0\n")
	version := n.Write("opt/shared/cluster-config-version", "v2")
	n.followSetting()
	n.awaitWaiting("ParallelCluster is updating")
	n.Write("slurm/calls", "")
	n.AwaitTicks(5)
	assert.NotContains(t, n.Read("slurm/calls"), "squeue")
	assert.True(t, n.reserved())
	require.NoError(t, os.Chtimes(version, time.Time{}, time.Now().Add(-time.Hour)))
	n.awaitRebootRequest()
}

// ParallelCluster terminates a node that comes back from our reboot with a drain.
func TestPowerOffReleasesEvenTheHoldOfAReboot(t *testing.T) {
	n := newNode(t, "")
	loop := n.followSetting()
	n.awaitRebootRequest()
	n.AwaitTicks(3)
	n.shutDown("poweroff.target")
	loop.Stop(syscall.SIGTERM)
	assert.False(t, n.reserved())
}

func TestHasJobGoesByLiveSteps(t *testing.T) {
	n := newNode(t, "")
	settings := config.Settings{Paths: config.Paths{State: filepath.Join(n.spool, "lib")}}
	assert.False(t, gate.HasJob(settings, state.Slurm{}))
	require.NoError(t, os.MkdirAll(filepath.Join(n.spool, "spool/slurmd"), 0o755))
	step := n.startStep("spool/slurmd/c1_7.0")
	assert.True(t, gate.HasJob(settings, state.Slurm{}))
	step.SetUnlinkOnClose(false)
	require.NoError(t, step.Close())
	assert.False(t, gate.HasJob(settings, state.Slurm{}))
}
