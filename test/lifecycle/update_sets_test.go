package lifecycle

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func keeping(sets string) string { return following + "updates: {configsets: [" + sets + "]}\n" }

// fromStack has the node read its resource from CloudFormation.
func fromStack(n node, sets string) {
	n.configure("region: us-east-1\ninit: {stack: " + fakecloud.Stack + ", resource: Node, url: " + n.Cloud.URL + "}\nupdates: {configsets: [" + sets + "]}\n")
}

func (n node) becomeParallelCluster() { n.Write("opt/.bootstrapped", "") }

func TestANewNodeAppliesItsUpdateSetsAfterInitWithNoConfigTwice(t *testing.T) {
	boots := map[string]func(n node){
		"once":     func(n node) { n.once(0) },
		"run":      func(n node) { loop := n.loop(); n.AwaitSettled(); n.AwaitTicks(2); loop.Stop(syscall.SIGTERM) },
		"cfn-init": func(n node) { n.Expect(0, "cfn-init"); n.pass() },
	}
	for sets, configs := range map[string]string{
		"gpu": "base1 common1 driver1", "default, gpu, dev": "base1 common1 driver1 tools1", "default": "base1 common1", "shared": "base1 common1",
	} {
		for name, boot := range boots {
			t.Run(name+" "+sets, func(t *testing.T) {
				n := newNode(t, keeping(sets))
				boot(n)
				n.pass()
				n.ran(configs)
				n.is("ok")
				assert.NotEmpty(t, n.Status().AppliedVersion)
			})
		}
	}
}

func TestANewNodeOfAStackAppliesItsUpdateSetsAndThenEachUpdateInFull(t *testing.T) {
	n := newNode(t, "")
	fromStack(n, "gpu")
	n.Cloud.Put("Node", n.document("1"))
	n.once(0)
	n.ran("base1 common1 driver1")
	n.Cloud.Put("Node", n.document("2"))
	n.pass()
	n.ran("base1 common1 driver1 common2 driver2")
}

func TestANewNodeIsNotCurrentBeforeItsUpdateSets(t *testing.T) {
	n := newNode(t, keeping("gpu")+"fleet: {reports: reports}")
	n.Expect(0, "once", "--skip", "install,hooks")
	n.Expect(1, "fleet", "status", "--check")
	n.Expect(0, "pause")
	n.pass()
	n.ran("base1 common1")
	n.Expect(1, "fleet", "status", "--check")
	n.Expect(0, "resume")
	n.pass()
	n.ran("base1 common1 driver1")
	n.Expect(0, "fleet", "status", "--check")
}

func TestAnUpdateBeforeTheFirstPassLeavesNoConfigOut(t *testing.T) {
	n := newNode(t, keeping("gpu"))
	n.Expect(0, "cfn-init")
	n.Write("node.json", n.document("2"))
	n.pass()
	n.ran("base1 common1 common2 driver2")
}

func TestEveryInitBeforeTheFirstPassCounts(t *testing.T) {
	n := newNode(t, keeping("gpu, dev"))
	n.Expect(0, "cfn-init")
	n.Expect(0, "cfn-init", "-c", "dev")
	n.pass()
	n.ran("base1 common1 driver1 tools1")
}

func TestUpdateSetsWaitForAFailedInit(t *testing.T) {
	for name, c := range map[string]struct {
		command []string
		configs string
	}{
		"retry":   {[]string{"retry"}, "base1 base1 common1 driver1"},
		"dismiss": {[]string{"retry", "--dismiss"}, "base1 common1 driver1"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, keeping("gpu"))
			n.Write("no-base", "")
			n.loop()
			n.AwaitStatus("the failure", func(s clitest.Status) bool { return s.State == "failed" })
			n.AwaitTicks(3)
			n.ran("base1")
			n.remove("no-base")
			n.Expect(0, c.command...)
			n.AwaitSettled()
			n.ran(c.configs)
		})
	}
}

func TestUpdateSetsDoNotRepeatAFailedInit(t *testing.T) {
	n := newNode(t, keeping("default"))
	n.Write("no-base", "")
	n.once(1)
	n.pass()
	n.Expect(0, "retry", "--dismiss")
	n.pass()
	n.ran("base1")
}

func TestAFailedUpdateSetIsShownAndRetriedWithoutInitsConfigs(t *testing.T) {
	n := newNode(t, keeping("gpu"))
	n.Write("no-driver", "")
	n.once(1)
	n.is("degraded")
	n.remove("no-driver")
	n.Expect(0, "retry")
	n.ran("base1 common1 driver1 driver1")
	n.is("ok")
}

func TestAMistypedUpdateSetIsShownAndLetsInitRun(t *testing.T) {
	n := newNode(t, keeping("gup"))
	n.once(1)
	n.ran("base1 common1")
	assert.Contains(t, n.Status().Error, `no config set is named "gup"`)
}

func TestARunningNodeAppliesWhatTheSettingGains(t *testing.T) {
	for name, before := range map[string]string{"changed": keeping("default"), "new": following} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, before)
			n.Hook("other", "")
			loop := n.loop()
			n.AwaitSettled()
			n.configure(keeping("gpu"))
			require.NoError(t, loop.Process.Signal(syscall.SIGHUP))
			n.AwaitRuns("configs", "base1", "common1", "driver1")
			n.AwaitSettled()
			n.AwaitTicks(2)
			n.ran("base1 common1 driver1")
			assert.Empty(t, n.Runs("other"))
		})
	}
}

func TestASetThatReturnsIsAppliedOnlyIfItMissedAnUpdate(t *testing.T) {
	n := newNode(t, keeping("default, dev"))
	n.once(0)
	for _, sets := range []string{"dev, default", "default", "default, dev", "default"} {
		n.configure(keeping(sets))
		n.pass()
	}
	n.ran("base1 common1 driver1 tools1")
	n.Write("node.json", n.document("2"))
	n.pass()
	n.configure(keeping("default, dev"))
	n.pass()
	n.ran("base1 common1 driver1 tools1 base2 common2 driver2 tools2")
}

func TestAConfigThatHasSinceFailedIsNotLeftOut(t *testing.T) {
	n := newNode(t, keeping("default"))
	n.once(0)
	n.Write("no-common", "")
	n.Expect(1, "cfn-init", "-c", "shared")
	n.remove("no-common")
	n.configure(keeping("gpu"))
	n.pass()
	n.ran("base1 common1 common1 common1 driver1")
}

func TestACfnInitInAnUpdateSetLeavesNothingOut(t *testing.T) {
	n := newNode(t, keeping("gpu"))
	n.Write("node.json", strings.Replace(n.document("1"), "! cat no-driver", "cfn-init -c shared", 1))
	n.once(0)
	n.ran("base1 common1 driver1 common1")
}

func TestACloneAppliesItsUpdateSetsAfresh(t *testing.T) {
	n := newNode(t, keeping("gpu"))
	n.once(0)
	n.Write("config.yaml", strings.Replace(n.Read("config.yaml"), "node_id: n1", "node_id: n2", 1))
	n.once(0)
	n.ran("base1 common1 driver1 base1 common1 driver1")
}

// The state is what release e8a4c51 left after `once`, with updates.configsets at [gpu].
func TestAnUpgradedNodeCountsAsHavingAppliedItsUpdateSets(t *testing.T) {
	n := newNode(t, keeping("gpu"))
	n.Write("node.json", read(t, "testdata/upgraded/node.json"))
	require.NoError(t, os.CopyFS(n.Path("lib"), os.DirFS("testdata/upgraded/lib")))
	n.loop()
	n.AwaitTicks(3)
	n.AwaitSettled()
	n.ran("")
	n.configure(keeping("gpu, dev"))
	n.pass()
	assert.Contains(t, n.Runs("configs"), "tools1")
}

// The state is what release e8a4c51 left after `cfn-init`, before any pass.
func TestANodeUpgradedBeforeItsFirstPassDoesNotRepeatInit(t *testing.T) {
	n := newNode(t, keeping("default"))
	n.Write("node.json", read(t, "testdata/upgraded/node.json"))
	require.NoError(t, os.CopyFS(n.Path("lib"), os.DirFS("testdata/upgraded/lib-after-init")))
	n.pass()
	n.ran("")
	n.is("ok")
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func TestOnParallelClusterTheStacksUpdateSetsWaitForAnUpdate(t *testing.T) {
	for name, c := range map[string]struct {
		init    func(n node)
		configs string
	}{
		"native": {func(n node) { n.Expect(0, n.Tool("cfn-init")...) }, "base1 common1 "},
		"Python": {func(n node) { n.Write(savedMetadata, n.document("1")) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "")
			n.becomeParallelCluster()
			fromStack(n, "gpu")
			n.Cloud.Put("Node", n.document("1"))
			c.init(n)
			n.pass()
			fromStack(n, "dev")
			n.pass()
			n.ran(strings.TrimSpace(c.configs))
			n.Cloud.Put("Node", n.document("2"))
			n.pass()
			n.ran(c.configs + "driver2 tools2")
		})
	}
}

func TestOnParallelClusterADocumentsUpdateSetsAreAppliedAtBoot(t *testing.T) {
	n := newNode(t, keeping("gpu"))
	n.becomeParallelCluster()
	n.Expect(0, "cfn-init")
	n.pass()
	n.ran("base1 common1 driver1")
}
