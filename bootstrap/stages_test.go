package bootstrap_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func command(script string) string {
	return `{"commands": {"01_setup": {"command": "` + script + `"}}}`
}

func line(verb string, more ...string) []string {
	return append([]string{verb, "--stack", "demo", "--resource", "Node"}, more...)
}

func signals(n *clitest.CloudNode) (statuses []string) {
	for _, request := range n.Cloud.Requests(fakecloud.CloudFormation) {
		if request.Query.Get("Action") == "SignalResource" {
			statuses = append(statuses, request.Query.Get("Status"))
		}
	}
	return statuses
}

func stepNames(status clitest.Status) (names []string) {
	for _, step := range status.Steps {
		names = append(names, step.Name)
	}
	return names
}

func TestOnceRunsEveryStage(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Configure("install: {helpers: native}")
	n.Hook("hook", ":", "triggers=post.add")
	n.PublishInit("1", command("sleep 0.3"))
	assert.Equal(t, "not-run", n.Status().State)
	var result struct{ State string }
	n.Expect(0, line("once", "--signal", "Node", "--json")...).Decode(t, &result)
	assert.Equal(t, "ok", result.State)
	assert.Equal(t, []string{"SUCCESS"}, signals(n))
	assert.Equal(t, []string{"1"}, n.Runs("hook"))
	status := n.Status()
	require.Equal(t, []string{"install", "metadata", "config/commands/01_setup", "signal", "hooks"}, stepNames(status))
	assert.GreaterOrEqual(t, status.Steps[2].Seconds, 0.3)
	assert.Regexp(t, `\d+\.\d{3} s +█+ +config/commands/01_setup\n`, n.Expect(0, "status", "--verbose").Stdout)

	n.Expect(0, line("once", "--skip", "hooks")...)
	assert.Equal(t, []string{"metadata", "config/commands/01_setup"}, stepNames(n.Status()))
}

func TestFailureIsSignalledWithItsCause(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Hook("hook", ":", "triggers=post.add")
	n.PublishInit("1", command("echo mount.nfs: timed out; exit 32"))
	result := n.Expect(1, line("once", "--skip", "install", "--signal", n.Cloud.URL+"/handle?Signature=abc")...)
	const cause = `config/commands/01_setup.*exit status 32: mount.nfs: timed out`
	assert.Regexp(t, `hpc-agent: mount.nfs: timed out\nin config/commands/01_setup \(exit status 32\)`, result.Stderr)
	assert.NotContains(t, result.Stderr, "Signature=abc")
	assert.Regexp(t, `"FAILURE".*`+cause, string(n.Cloud.Requests(fakecloud.WaitCondition)[0].Body))
	assert.Empty(t, n.Runs("hook"))
	assert.Contains(t, n.Expect(1, "status").Stdout, "Error:     mount.nfs: timed out\n           in config/commands/01_setup (exit status 32)\n")
}

func TestEveryKindOfFailureIsSignalled(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		config, init string
		flags        []string
		code         int
	}{
		"timeout":        {init: command("sleep 600"), flags: []string{"--skip=install", "--timeout=1"}, code: 124},
		"config file":    {config: "regoin: x", init: "{}", code: 2},
		"document":       {init: `{"files": {"relative": {"content": "x"}}}`, flags: []string{"--skip=install"}, code: 2},
		"failed install": {config: "install: {source: absent.tar.gz, python: /nonexistent}", init: command("touch $NODE/ran"), code: -1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := clitest.NewCloudNode(t)
			n.Configure(c.config)
			n.PublishInit("1", c.init)
			result := n.Run(append(line("once", "--signal", "Node"), c.flags...)...)
			if assert.NotZero(t, result.Code); c.code > 0 {
				assert.Equal(t, c.code, result.Code, result.Stderr)
			}
			assert.Equal(t, []string{"FAILURE"}, signals(n))
			assert.NoFileExists(t, n.Path("ran"))
		})
	}
}

func TestOnceFindsCredentialsOrFallsBackOnTheInstanceIdentity(t *testing.T) {
	t.Parallel()
	for want, arrange := range map[string]func(n *clitest.CloudNode){
		"AWS4-HMAC-SHA256 Credential=ROLEKEY": func(*clitest.CloudNode) {},
		"AWS4-HMAC-SHA256 Credential=MINE": func(n *clitest.CloudNode) {
			n.Setenv("AWS_ACCESS_KEY_ID=MINE", "AWS_SECRET_ACCESS_KEY="+fakecloud.SecretKey)
		},
		"CFN_V1 ": func(n *clitest.CloudNode) { n.Cloud.SetRole("") },
		"CFN_V1":  func(n *clitest.CloudNode) { n.Cloud.Fail(fakecloud.CloudFormation, fakecloud.Deny) },
	} {
		n := clitest.NewCloudNode(t)
		arrange(n)
		n.Expect(0, line("once", "--skip", "install")...)
		seen := n.Cloud.Requests(fakecloud.CloudFormation)
		assert.Contains(t, seen[len(seen)-1].Header.Get("Authorization"), want)
	}
}

func TestLocalTemplateNeedsNoCloud(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Write("template.yaml", `Resources:
  Queue: {Type: AWS::SQS::Queue}
  Node:
    Type: AWS::EC2::Instance
    Metadata:
      version: "7"
      AWS::CloudFormation::Init:
        config: {commands: {a: {command: cfn-get-metadata -r Node -k version > seen}}}
`)
	n.Expect(0, "once", "--skip", "install", "--metadata", "template.yaml")
	assert.Equal(t, "7\n", n.Read("seen"))
	assert.Equal(t, "ok", n.Status().State)
	assert.Zero(t, n.Cloud.Count(fakecloud.IMDS)+n.Cloud.Count(fakecloud.CloudFormation))
	assert.Contains(t, n.Expect(2, "once", "--skip", "install", "--metadata", "template.yaml", "--resource", "Nod").Stderr, `did you mean "Node"?`)
}

func TestWrongUsageExits2(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	for args, complaint := range map[string]string{
		"onse": `did you mean "once"?`, "once --timeout soon": "not a duration", "once --skip instal": "not one of",
		"once --resource R": "needs its stack", "once --stack S": "give --resource", "once --config absent": "absent",
		"once --skip install --metadata absent": "absent", "run --resource R": "needs its stack", "status extra": "extra",
	} {
		assert.Contains(t, n.Expect(2, strings.Fields(args)...).Stderr, complaint)
	}
}

func TestRunDoesInitAndSignalOnceForEachInstance(t *testing.T) {
	t.Parallel()
	for script, outcome := range map[string]string{"true": "SUCCESS", "false": "FAILURE"} {
		n := clitest.NewCloudNode(t)
		n.Hook("hook", ":")
		n.PublishInit("1", command("echo ran >> $NODE/ran; "+script))
		restart := func() {
			loop := n.Start(line("run", "--service", "--signal", "Node")...)
			n.Eventually("the loop", func() bool { return strings.Contains(loop.Output(), "Following") })
			loop.Stop(syscall.SIGTERM)
		}
		restart()
		restart()
		assert.Equal(t, "ran\n", n.Read("ran"))
		assert.Equal(t, []string{outcome}, signals(n))
		assert.Equal(t, script == "false", n.Status().State == "failed")
		assert.NoDirExists(t, n.Path("opt"), "the service installs only if it is asked to")
		n.Cloud.SetInstance("i-clone")
		restart()
		assert.Equal(t, []string{outcome, outcome}, signals(n))
	}
}

func TestUndeliveredSignalIsSentAfterARestart(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.PublishInit("1", command("echo ran >> $NODE/ran"))
	n.Cloud.Fail(fakecloud.WaitCondition, fakecloud.Deny)
	for _, want := range []string{"failed", "ok"} {
		loop := n.Start(line("run", "--service", "--signal", n.Cloud.URL+"/handle")...)
		n.Eventually("the loop", func() bool { return strings.Contains(loop.Output(), "Waiting for something to follow") })
		assert.Equal(t, want, n.Status().State)
		loop.Stop(syscall.SIGTERM)
	}
	assert.Equal(t, "ran\n", n.Read("ran"))
}

func TestRunFollowsUpdatesWhenInstallFails(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Configure("region: us-east-1")
	n.Hook("hook", ":", "triggers=post.add")
	n.Start("run")
	n.AwaitRuns("hook", "1")
	status := n.Status()
	assert.Equal(t, "degraded", status.State)
	assert.Contains(t, status.Error, "install: ")
}

func TestRunWaitsForADocumentThatComesLate(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	loop := n.Start("run", "--service", "--metadata", "late.json")
	n.Eventually("the wait", func() bool { return strings.Contains(loop.Output(), "Waiting for the metadata") })
	n.Eventually("status to name the wait", func() bool {
		return strings.HasPrefix(n.Expect(124, "status", "--wait", "--timeout", "0.1").Stderr, "Waiting for the metadata (")
	})
	n.Write("late.json", `{"AWS::CloudFormation::Init": {"config": `+command("touch $NODE/ran")+`}}`)
	n.Expect(0, "status", "--wait")
	assert.FileExists(t, n.Path("ran"))
}

func TestSharedDocumentCausesNoSecondInitOnParallelCluster(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	n.Configure("metadata: shared.json")
	n.Write("opt/.bootstrapped", "")
	n.Write("shared.json", `{"AWS::CloudFormation::Init": {"config": `+command("touch $NODE/ran")+`}}`)
	n.Hook("hook", ":")
	n.Start("run", "--skip", "install")
	n.AwaitSettled()
	assert.NoFileExists(t, n.Path("ran"))
}

func TestStatusWaitsAndNoticesARunThatDied(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	assert.Contains(t, n.Expect(124, "status", "--wait", "--timeout", "0.1").Stderr, "waiting for the bootstrap to begin")
	assert.NoDirExists(t, n.Path("lib"), "status changes nothing")

	n.PublishInit("1", command("sleep 600"))
	once := n.Start(line("once", "--skip", "install")...)
	waiting := n.Start("status", "--wait")
	status := n.AwaitStatus("the slow step", func(s clitest.Status) bool { return s.CurrentStep == "config/commands/01_setup" })
	assert.Equal(t, "running", status.State)
	once.Stop(syscall.SIGKILL)
	assert.Equal(t, 1, waiting.Exit())
	assert.Contains(t, waiting.Output(), "died before it finished, in step config/commands/01_setup")
}

func TestServiceOutlastsANetworkThatComesLate(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.PublishInit("1", command("echo ran >> $NODE/ran"))
	for i, instance := range []string{"i-first", "i-clone"} {
		n.Cloud.SetInstance(instance)
		n.Cloud.Outage(fakecloud.IMDS, fakecloud.ServerError)
		loop := n.Start(line("run", "--service", "--signal", "Node")...)
		n.Eventually("the wait", func() bool { return strings.Contains(loop.Output(), "Waiting for") })
		n.Cloud.Outage(fakecloud.IMDS, 0)
		n.Eventually("the signal", func() bool { return len(signals(n)) == i+1 })
		n.Expect(0, "status", "--wait")
		loop.Stop(syscall.SIGTERM)
	}
	assert.Equal(t, []string{"SUCCESS", "SUCCESS"}, signals(n))
	assert.Equal(t, "ran\nran\n", n.Read("ran"))
}

func TestInitThatKeepsKillingItsWorkerIsSignalledAsAFailure(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.PublishInit("1", command("kill -9 $PPID"))
	n.Start(line("run", "--service", "--signal", "Node")...)
	n.Eventually("the signal", func() bool { return len(signals(n)) > 0 })
	assert.Equal(t, []string{"FAILURE"}, signals(n))
}

func TestInstallThatNobodyAskedForDoesNotFailTheSignal(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.Start(line("run", "--signal", "Node")...)
	assert.Contains(t, n.Expect(1, "status", "--wait").Stdout, "degraded")
	assert.Equal(t, []string{"SUCCESS"}, signals(n))
}

func TestReloadStartsABootstrapThatWasConfiguredLater(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	loop := n.Start("run", "--service")
	n.Eventually("the loop", func() bool { return strings.Contains(loop.Output(), "Waiting for something to follow") })
	n.Configure("init: {stack: demo, resource: Node, signal: Node}")
	require.NoError(t, loop.Process.Signal(syscall.SIGHUP))
	n.Expect(0, "status", "--wait")
	assert.Equal(t, []string{"SUCCESS"}, signals(n))
}

func TestStatusIsNotOKUntilTheCauseIsGone(t *testing.T) {
	t.Parallel()
	n := clitest.NewCloudNode(t)
	n.PublishInit("1", command("false"))
	n.Expect(1, line("once", "--skip", "install")...)
	n.Expect(0, "once", "--skip", "install")
	assert.Equal(t, "failed", n.Status().State)

	n.PublishInit("2", command("true"))
	n.Hook("hook", ":", "path=Nonsense")
	n.Expect(2, line("once", "--skip", "install")...)
	assert.Equal(t, "degraded", n.Status().State)
	n.Hook("hook", ":")
	n.Expect(0, "cfn-hup", "--no-daemon")
	assert.Equal(t, "ok", n.Status().State)

	n.Write("opt/.bootstrapped", "")
	n.Write("run/cloud-init/status.json", "")
	assert.Equal(t, "running", n.Status().State)
	n.Write("run/cloud-init/result.json", "")
	assert.Equal(t, "ok", n.Status().State)
}
