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
	publish := func() {
		n.Expect(0, "fleet", "publish", "--stack", fakecloud.Stack, "--resource", headResource, "--url", n.Cloud.URL, "--region", fakecloud.Region)
	}
	publish()
	n.Start("run", "--skip", "install")
	n.AwaitSettled()
	n.updateCluster("2")
	publish()
	asked := n.Cloud.Count(fakecloud.CloudFormation)
	n.AwaitRuns("chef", "2")
	n.Expect(0, "fleet", "wait", "--nodes", "1", "--timeout", "1m")

	require.NoError(t, os.Remove(n.Path("published.json")))
	n.AwaitStatus("the outage", func(s clitest.Status) bool { return s.State == "degraded" })
	assert.Equal(t, asked, n.Cloud.Count(fakecloud.CloudFormation))
}
