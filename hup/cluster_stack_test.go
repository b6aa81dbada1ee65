package hup_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

const headResource = "HeadNodeLaunchTemplate"

// headNode has ParallelCluster's hook, and a document as well.
type headNode struct{ *clitest.CloudNode }

func newHeadNode(t *testing.T, settings string) headNode {
	n := headNode{clitest.NewCloudNode(t)}
	n.Configure("interval: 50ms\nnode_id: head\nmetadata: published.json\nfleet: {reports: reports}\n" + settings)
	n.Write("opt/.bootstrapped", "aws-parallelcluster-cookbook-3.16.0\n")
	n.Write("cfn/hooks.d/pcluster-update.conf", "["+state.ClusterUpdate+"]\ntriggers=post.update\n"+
		"path=Resources."+headResource+".Metadata.AWS::CloudFormation::Init\naction="+strings.Join(n.init(), " ")+"\n")
	n.updateCluster("1")
	return n
}

func (n headNode) init() []string {
	return []string{"cfn-init", "--stack", fakecloud.Stack, "--resource", headResource, "--url", n.Cloud.URL, "--role", fakecloud.Role}
}

func (n headNode) noting(file, version string) string {
	return fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {"commands": {"note": {"command": "echo %s >> %s.runs"}}}}}`, version, n.Path(file))
}

func (n headNode) updateCluster(version string) { n.Cloud.Put(headResource, n.noting("chef", version)) }

func (n headNode) publishSite(version string) {
	n.Expect(0, "fleet", "publish", "--file", n.Write("site.json", n.noting("site", version)))
}

func (n headNode) copyStack(stack, resource string) {
	n.Expect(0, "fleet", "publish", "--stack", stack, "--resource", resource, "--url", n.Cloud.URL, "--region", fakecloud.Region)
}

func (n headNode) pass() { n.Run("cfn-hup", "--no-daemon") }

func TestASitesDocumentLeavesTheClustersOwnWorkToCloudFormation(t *testing.T) {
	t.Parallel()
	n := newHeadNode(t, "updates: {configsets: [default], settle: 0}\n")
	n.Expect(0, n.init()...) // as user data does, before anything is published
	require.Equal(t, []string{"1"}, n.Runs("chef"))

	n.publishSite("a")
	n.Start("run", "--skip", "install")
	n.AwaitRuns("site", "a")
	n.updateCluster("2")
	n.AwaitRuns("chef", "1", "2")
	n.publishSite("b")
	n.AwaitRuns("site", "a", "b")
	n.Expect(0, "fleet", "wait", "--nodes", "1", "--timeout", "1m")
	n.updateCluster("3")
	n.AwaitRuns("chef", "1", "2", "3")
	n.AwaitSettled()
	n.Expect(0, "fleet", "wait", "--nodes", "1", "--timeout", "1m")
	assert.Equal(t, []string{"a", "b"}, n.Runs("site"))

	var report struct{ Data status.Report }
	require.NoError(t, json.Unmarshal([]byte(n.Read("reports/head.json")), &report))
	assert.Equal(t, "default", report.Data.Kind.Name(), "a rollout must not wait for the cluster's hook to run")

	n.Write("published.json", "{broken")
	n.updateCluster("4")
	n.AwaitRuns("chef", "1", "2", "3", "4")
}

func TestASinglePassReadsBothTheDocumentAndTheStack(t *testing.T) {
	t.Parallel()
	n := newHeadNode(t, "updates: {configsets: [default], settle: 0}\n")
	n.publishSite("a")
	n.Expect(0, "cfn-hup", "--no-daemon")
	n.updateCluster("2")
	n.publishSite("b")
	n.Expect(0, "cfn-hup", "--no-daemon")
	assert.Equal(t, []string{"2"}, n.Runs("chef"))
	assert.Equal(t, []string{"a", "b"}, n.Runs("site"))

	n.Cloud.Outage(fakecloud.CloudFormation, fakecloud.Deny)
	assert.Contains(t, n.Run("doctor").Stdout, "resource "+headResource+": AccessDenied")
}

func TestACopyOfTheStackSparesCloudFormationEvenInAnOutage(t *testing.T) {
	t.Parallel()
	n := newHeadNode(t, "init: {role: "+fakecloud.Role+"}\n")
	n.copyStack(fakecloud.Stack, headResource)
	n.Start("run", "--skip", "install")
	n.AwaitSettled()
	n.updateCluster("2")
	n.copyStack(fakecloud.Stack, headResource)
	asked := n.Cloud.Count(fakecloud.CloudFormation)
	n.AwaitRuns("chef", "2")
	n.Expect(0, "fleet", "wait", "--nodes", "1", "--timeout", "1m")

	require.NoError(t, os.Remove(n.Path("published.json")))
	n.AwaitStatus("the outage", func(s clitest.Status) bool { return s.State == "degraded" })
	assert.Equal(t, asked, n.Cloud.Count(fakecloud.CloudFormation))
}

func TestALaggingCopyFiresTheHookOnceThroughAnOutage(t *testing.T) {
	t.Parallel()
	n := newHeadNode(t, "init: {role: "+fakecloud.Role+"}\n")
	n.copyStack(fakecloud.Stack, headResource)
	n.pass()
	n.updateCluster("2")
	require.NoError(t, os.Rename(n.Path("published.json"), n.Path("away")))
	n.pass()
	require.NoError(t, os.Rename(n.Path("away"), n.Path("published.json")))
	n.pass()
	n.copyStack(fakecloud.Stack, headResource)
	n.pass()
	assert.Equal(t, []string{"2"}, n.Runs("chef"))
}

func TestACopyOfAnotherStackIsASitesDocument(t *testing.T) {
	t.Parallel()
	n := newHeadNode(t, "init: {role: "+fakecloud.Role+"}\n")
	n.Cloud.PutResource("Site", fakecloud.Resource{Stack: "site", Metadata: n.noting("site", "a")})
	n.copyStack("site", "Site")
	n.Expect(0, n.init()...)
	assert.Equal(t, []string{"1"}, n.Runs("chef"))
}

func TestTheClustersInitAndTheSitesClearOnlyTheirOwnFailures(t *testing.T) {
	t.Parallel()
	n := newHeadNode(t, "")
	site := func(command string, code int) {
		n.Write("published.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "`+command+`"}}}}}`)
		n.Expect(code, "once", "--skip", "install,hooks")
	}
	site("false", 1)
	n.Expect(0, n.init()...)
	assert.Equal(t, "failed", n.Status().State)

	n.Cloud.Put(headResource, strings.Replace(n.noting("chef", "2"), "echo", "false", 1))
	n.Expect(1, n.init()...)
	site("true", 0)
	assert.Equal(t, "failed", n.Status().State)
	n.updateCluster("3")
	n.Expect(0, "retry")
	assert.Contains(t, n.Runs("chef"), "3")
}

func TestTheClustersInitIsNoVersionOfTheSitesDocument(t *testing.T) {
	t.Parallel()
	n := newHeadNode(t, "init: {configsets: [boot]}\nupdates: {configsets: [up], settle: 0}\n")
	cluster := func(content string) {
		n.Cloud.Put(headResource, fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {"files": {%q: {"content": %q}}}}}`, n.Path("dna.json"), content))
	}
	site := func(file string) {
		n.Write("published.json", `{"AWS::CloudFormation::Init": {"configSets": {"boot": ["base"], "up": ["config"]},
			"base": {"files": {"$NODE/f": {"content": "boot"}}}, "config": {"files": {"$NODE/`+file+`": {"content": "up"}}}}}`)
	}
	cluster("1")
	n.Expect(0, n.init()...)
	site("f")
	n.Expect(0, "once", "--skip", "install")
	site("g")
	n.pass()
	assert.Equal(t, "boot", n.Read("f"))
	assert.Equal(t, "1", n.Read("dna.json"), "both have a config of that name")

	n.Write("g", "edited")
	cluster("2")
	n.pass()
	require.Equal(t, "2", n.Read("dna.json"))
	assert.Contains(t, n.Expect(1, "plan", "--check").Stdout, "-edited")
}
