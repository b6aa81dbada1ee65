package hup_test

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

const held = "until [ -e go ]; do sleep 0.02; done"

func run(n *clitest.Node, more ...string) *clitest.Process {
	return n.Start(append([]string{"run", "--skip", "install", "--interval", "30ms"}, more...)...)
}

// following is a node whose loop has recorded version 1.
func following(t *testing.T, script string, more ...string) (*clitest.CloudNode, *clitest.Process) {
	t.Helper()
	n := clitest.NewCloudNode(t)
	n.Hook("hook", script)
	loop := run(n.Node, more...)
	n.AwaitSettled()
	return n, loop
}

func awaitOutput(n *clitest.Node, p *clitest.Process, text string) {
	n.T.Helper()
	n.Eventually(text, func() bool { return strings.Contains(p.Output(), text) })
}

// childFaults grows whenever the process has waited for a child.
func childFaults(t *testing.T, pid int) string {
	t.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	require.NoError(t, err)
	return strings.Fields(string(stat))[10]
}

func TestIdleTickStartsNoProcessAndWritesNothing(t *testing.T) {
	t.Parallel()
	n, loop := following(t, ":")
	n.Publish("2")
	n.AwaitRuns("hook", "2")
	first := n.AwaitSettled()
	n.Polls(2)
	files, children, asked := n.Stamp("lib", "log", "run"), childFaults(t, loop.Process.Pid), n.Cloud.Count(fakecloud.IMDS)
	n.Polls(30)
	assert.Equal(t, asked, n.Cloud.Count(fakecloud.IMDS))
	assert.NotEqual(t, first.LastPoll, n.Status().LastPoll)
	assert.Equal(t, files, n.Stamp("lib", "log", "run"))
	assert.Equal(t, children, childFaults(t, loop.Process.Pid))
	assert.Zero(t, loop.Stop(syscall.SIGTERM))
	assert.Equal(t, []string{"2"}, n.Runs("hook"))
}

func TestRunWaitsForHooksAndKeepsTheLastGoodOnes(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	require.NoError(t, os.RemoveAll(n.Path("cfn")))
	loop := run(n.Node)
	awaitOutput(n.Node, loop, "Waiting for something to follow")
	assert.Zero(t, n.Cloud.Count(fakecloud.CloudFormation)+n.Cloud.Count(fakecloud.IMDS))
	n.Main()
	n.Hook("hook", ":")
	n.AwaitSettled()

	n.Write("cfn/hooks.d/hook.conf", "[hook]\ntriggers post.update\n")
	status := n.AwaitStatus("the report", func(s clitest.Status) bool { return s.State == "degraded" })
	assert.Contains(t, status.Error, "hook.conf:2: expected key=value")
	n.Publish("2")
	n.AwaitRuns("hook", "2")

	n.Hook("hook", ":")
	n.Hook("added", ":", "triggers=post.add")
	n.AwaitRuns("added", "2")
	n.AwaitSettled()
}

func TestSoundHooksAreFollowedBesideABrokenOne(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Hook("bad", ":", "path=Nonsense")
	n.Hook("good", ":", "triggers=post.add")
	run(n.Node)
	n.AwaitRuns("good", "1")
	assert.Contains(t, n.Status().Error, "unsupported path")
}

func TestFailingHookBacksOffParksAndStartsAfresh(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Configure("max_retries: 3\n")
	n.Hook("broken", `test "$CFN_NEW_METADATA" = 3`)
	n.Hook("sound", ":")
	run(n.Node)
	n.AwaitSettled()
	n.Publish("2")
	status := n.AwaitStatus("parking", func(s clitest.Status) bool { return s.Hooks[0].State == "parked" })
	assert.Equal(t, "degraded", status.State)
	assert.Equal(t, 4, status.Hooks[0].Failures)
	n.Polls(20)
	assert.Equal(t, []string{"2", "2", "2", "2"}, n.Runs("broken"))
	assert.Equal(t, []string{"2"}, n.Runs("sound"))
	n.Publish("3")
	assert.Zero(t, n.AwaitSettled().Hooks[0].Failures)
}

func TestRetriesGrowFurtherApart(t *testing.T) {
	t.Parallel()
	n, _ := following(t, "false")
	n.Publish("2")
	status := n.AwaitStatus("a retry", func(s clitest.Status) bool { return s.Hooks[0].State == "failing" })
	assert.NotEmpty(t, status.Hooks[0].NextRetry)
	n.Polls(50)
	assert.Less(t, len(n.Runs("hook")), 15)
}

func TestTimeoutEndsAHungHooksTreeAndSparesTheOthers(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Hook("a-hung", "(setsid sleep 600 >/dev/null 2>&1 & echo $! > orphan); sleep 600")
	n.Hook("b-sound", ":")
	n.Expect(0, "cfn-hup", "--no-daemon")
	n.Publish("2")
	run(n.Node, "--timeout", "2s")
	orphan := n.AwaitPID("orphan")
	n.AwaitRuns("b-sound", "2")
	assert.False(t, proc.Running(orphan))
	assert.Contains(t, n.Status().Hooks[0].Error, "timed out after 2s")
}

func TestHookOutlivesTheLoopAndRunsOnce(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		n, loop := following(t, held+"; echo still here; sleep 600 & echo $! > daemon")
		n.Publish("2")
		n.AwaitRuns("hook", "2")
		loop.Stop(signal)
		loop = run(n.Node)
		awaitOutput(n.Node, loop, "Waiting for another pass to end")
		n.Write("go", "")
		n.AwaitSettled()
		n.Polls(3)
		loop.Stop(signal)
		assert.Equal(t, []string{"2"}, n.Runs("hook"))
		assert.True(t, proc.Running(n.AwaitPID("daemon")))
	}
}

func TestSecondRunWaitsAndTakesOver(t *testing.T) {
	t.Parallel()
	n, first := following(t, ":")
	second := run(n.Node)
	awaitOutput(n.Node, second, "Standing by: another hpc-agent run")
	assert.Contains(t, n.Status().Follower, strconv.Itoa(first.Process.Pid))
	first.Stop(syscall.SIGKILL)
	n.Publish("2")
	n.AwaitRuns("hook", "2")
	assert.Contains(t, n.AwaitSettled().Follower, strconv.Itoa(second.Process.Pid))
	second.Stop(syscall.SIGKILL)
	assert.Contains(t, n.Status().Error, "died")
}

func TestWhoStandsBy(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ config, file, flag, says string }{
		{"", "opt/.bootstrapped", "--service", "Standing by: on ParallelCluster"},
		{"", "opt/.bootstrapped", "--verbose", "Following"},
		{"", "", "--service", "Following"},
		{"", "run/cfn-hup.pid", "--service", "Following"}, // its id has gone to another program
		{"", "run/cloud-init/status.json", "--service", "Standing by: cloud-init"},
		{"timeout: 1", "run/cloud-init/status.json", "--service", "Following"},
		{"", "", "--skip=hooks", "Standing by: the hooks stage"},
		{"loop: off", "", "--service", "Standing by: loop is off"},
		{"loop: off", "", "--verbose", "Standing by: loop is off"},
		{"loop: service", "opt/.bootstrapped", "--verbose", "Standing by: the systemd service"},
		{"loop: service", "opt/.bootstrapped", "--service", "Following"},
		{"loop: service", "run/cloud-init/status.json", "--service", "Standing by: cloud-init"},
		{"loop: service", "run/cloud-init/result.json", "--service", "Following"},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			n := clitest.NewCloudNode(t)
			n.Hook("hook", ":")
			n.Configure(c.config)
			if c.file != "" {
				n.Write(c.file, fmt.Sprintln(os.Getpid()))
			}
			awaitOutput(n.Node, run(n.Node, c.flag), c.says)
			assert.Equal(t, c.says == "Following", n.Cloud.Count(fakecloud.CloudFormation) > 0)
		})
	}
}

func TestOutageIsShownAndOutlasted(t *testing.T) {
	t.Parallel()
	n, _ := following(t, ":")
	n.Cloud.Outage(fakecloud.CloudFormation, fakecloud.Deny)
	n.Publish("2")
	status := n.AwaitStatus("the outage", func(s clitest.Status) bool { return s.State == "degraded" })
	assert.Contains(t, status.Error, n.Cloud.URL)
	n.Cloud.Fail(fakecloud.IMDS, fakecloud.ServerError, fakecloud.Throttle)
	n.Cloud.Fail(fakecloud.CloudFormation, fakecloud.ExpireKeys)
	n.Cloud.Outage(fakecloud.CloudFormation, 0)
	n.AwaitRuns("hook", "2")
	n.AwaitSettled()
}

func TestHookGetsTheVeryDocumentThatThePassSaw(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	n.Write("metadata.yaml", "version: one")
	n.Hook("hook", held+"; cfn-get-metadata -s any -r Any -k version >> fetched")
	run(n, "--metadata", "metadata.yaml")
	n.AwaitSettled()
	n.Write("metadata.yaml", "version: two")
	n.AwaitRuns("hook", "two")
	n.Write("metadata.yaml", "version: three")
	n.Write("go", "")
	n.AwaitRuns("hook", "two", "three")
	n.AwaitSettled()
	assert.Equal(t, "two\nthree\n", n.Read("fetched"))
}

func TestSystemdIsToldButHooksInheritNothing(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	socket := "@" + strconv.Itoa(os.Getpid()) + t.Name()
	systemd, err := new(net.ListenConfig).ListenPacket(t.Context(), "unixgram", socket)
	require.NoError(t, err)
	defer systemd.Close()
	messages := make(chan string, 10_000)
	go func() {
		for buffer := make([]byte, 4096); ; {
			size, _, err := systemd.ReadFrom(buffer)
			if err != nil {
				return
			}
			messages <- string(buffer[:size])
		}
	}()
	n.Setenv("NOTIFY_SOCKET="+socket, "WATCHDOG_USEC=300000", "GOMAXPROCS=1", "GOGC=off")
	n.Hook("hook", "env > env; cat /proc/self/timerslack_ns > slack; ls -l /proc/$$/fd/ > fds; "+held, "triggers=post.add")
	run(n.Node, "--service")
	assert.Equal(t, "READY=1", <-messages)
	n.Eventually("STATUS", func() bool { return <-messages == "STATUS=Applying the metadata" })
	for range 5 {
		assert.Equal(t, "WATCHDOG=1", <-messages, "a long hook is no stuck loop")
	}
	n.Write("go", "")
	n.AwaitSettled()
	assert.NotRegexp(t, "NOTIFY_SOCKET|WATCHDOG|GOMAXPROCS|GOGC", n.Read("env"))
	assert.NotContains(t, n.Read("fds"), ".lock")
	assert.Equal(t, "50000\n", n.Read("slack"))
}

func TestHangupReloadsAndABrokenFileChangesNothing(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Hook("hook", ":")
	n.Configure("loop: off")
	loop := run(n.Node, "--interval", "1h")
	awaitOutput(n.Node, loop, "Standing by")
	n.Configure("")
	require.NoError(t, loop.Process.Signal(syscall.SIGHUP))
	n.AwaitSettled()

	n.Configure("loop: sometimes")
	n.Publish("2")
	require.NoError(t, loop.Process.Signal(syscall.SIGHUP))
	n.AwaitRuns("hook", "2")
	assert.Contains(t, n.Status().Error, `"sometimes" is not one of`)
}

func TestCleanResetsAStoppedNode(t *testing.T) {
	t.Parallel()
	n, loop := following(t, ":")
	n.Expect(0, n.Tool("cfn-init")...)
	n.Write("lib/hpc-agent/install.json", "kept")
	n.Write("log/other.log", "kept")
	assert.Contains(t, n.Expect(1, "clean").Stderr, "stop it first")
	loop.Stop(syscall.SIGTERM)
	n.Expect(0, "clean")
	assert.Equal(t, "not-run", n.Status().State)
	assert.NoDirExists(t, n.Path("lib/cfn-hup"))
	assert.NoDirExists(t, n.Path("lib/hpc-agent/seeds"))
	assert.FileExists(t, n.Path("log/cfn-hup.log"))
	n.Expect(0, "clean", "--logs")
	assert.NoFileExists(t, n.Path("log/cfn-hup.log"))
	assert.Equal(t, "keptkept", n.Read("lib/hpc-agent/install.json")+n.Read("log/other.log"))
}

func TestHookThatCanNoLongerFireIsABrokenEdit(t *testing.T) {
	t.Parallel()
	n, loop := following(t, ":")
	n.Hook("hook", ":", "triggers=post-update")
	n.AwaitStatus("the report", func(s clitest.Status) bool { return strings.Contains(s.Error, `did you mean "post.update"`) })
	n.Publish("2")
	n.AwaitRuns("hook", "2")
	loop.Stop(syscall.SIGTERM)

	// With no good configuration to fall back on, the update waits for the mended hook.
	n.Hook("other", ":", "triggers=post.add")
	n.Publish("3")
	run(n.Node)
	n.AwaitRuns("other", "3")
	n.Hook("hook", ":")
	n.AwaitRuns("hook", "2", "3")
}

func TestRunnerNoticesThatItIsToFollowAgain(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Hook("hook", ":", "triggers=post.add")
	n.Configure("loop: service")
	awaitOutput(n.Node, run(n.Node), "Standing by")
	n.Configure("loop: auto")
	n.AwaitRuns("hook", "1")
}

func TestServiceStandsByForTheRecipesOwnRunner(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Hook("hook", ":", "triggers=post.add")
	n.Configure("loop: service")
	n.Write("opt/.bootstrapped", "")
	n.Write("opt/scripts/cfn-hup-runner.sh", "while true; do timeout 1800 cfn-hup --no-daemon; sleep 60; done")
	awaitOutput(n.Node, run(n.Node, "--service"), "Standing by: the recipe's own runner")
	n.Expect(0, "install", "--helpers", "native")
	n.AwaitRuns("hook", "1")
}

func TestHookThatKillsItsPassIsParkedAndStarvesNobody(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Configure("max_retries: 1")
	n.Write("cfn/hooks.conf", "[killer]\ntriggers=post.add\npath=Resources.Node.Metadata\naction=kill -9 $PPID; sleep 600\n")
	n.Hook("sound", ":", "triggers=post.add")
	run(n.Node)
	n.AwaitRuns("sound", "1")
	n.AwaitStatus("parking", func(s clitest.Status) bool {
		return s.Hooks[0].State == "parked" && strings.Contains(s.Error, "its pass was killed")
	})
}

func TestLoopStartedByAHookOutlivesThatPass(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	n.Write("metadata.json", `{"version": "1"}`)
	n.Hook("starter", "hpc-agent run --skip install,init --interval 30ms >loop.out 2>&1 & until grep -q Waiting loop.out; do sleep 0.02; done", "triggers=post.add")
	n.Hook("hook", ":")
	n.Expect(0, "once", "--skip", "install", "--metadata", "metadata.json")
	n.Write("metadata.json", `{"version": "2"}`)
	n.AwaitRuns("hook", "2")
}
