package fleet_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func TestStatusNamesWhoIsBehindAndGroupsErrors(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.release("1")
		nodes := []*clitest.Node{c.node("a", ""), c.node("b", "[ -e mended ]"), c.node("c/../c", "[ -e mended ]")}
		for _, n := range nodes {
			run(n)
			n.AwaitSettled()
		}
		run(c.node("init-only", ""), "--skip", "hooks")
		c.wait(4)
		published := c.release("2")

		status := c.await("current", "failed", "failed", "behind")
		assert.Equal(t, published.Version, status.Published)
		require.Len(t, status.Errors, 1)
		assert.Equal(t, []string{"b", "c/../c"}, status.Errors[0].Nodes)
		timedOut := c.Expect(124, "fleet", "wait", "--nodes", "3", "--timeout", "2s")
		assert.Contains(t, timedOut.Stderr, "1 of 3 nodes current")
		assert.Regexp(t, "Failed on 2: .*\n +in .*hook update", timedOut.Stdout)
		assert.Contains(t, timedOut.Stdout, "Behind on 1: it has not seen the new version yet\n  init-only")

		nodes[1].Write("mended", "")
		nodes[2].Write("mended", "")
		c.wait(3)
	})
}

func TestAFailedBootstrapIsReportedWithoutSecrets(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Write("share/metadata.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "false http://127.0.0.1/?token=hunter2"}}}}}`)
	run(c.node("a", ""))
	c.node("b", "").Expect(1, "once", "--skip", "install")
	status := c.await("failed", "failed")
	assert.Len(t, status.Errors, 1)
	assert.NotContains(t, c.Read("share/reports/a.json"), "hunter2")
}

func TestAReportIsWithdrawnOnlyWhenTheMachineShutsDown(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.release("1")
		n := c.node("a", "")
		n.Setenv("PATH=" + n.Path("bin") + ":/usr/bin:/bin")
		for _, system := range []string{"degraded", "stopping"} {
			require.NoError(t, os.Chmod(n.Write("bin/systemctl", "#!/bin/sh\necho "+system+"; exit 1\n"), 0o755))
			loop := run(n)
			c.wait(1)
			n.AwaitTicks(3)
			assert.Zero(t, loop.Stop(syscall.SIGTERM))
			assert.Equal(t, system == "stopping", len(c.status().Nodes) == 0)
		}
	})
}

func TestPruningRemovesTheDeadAndTheLivingComeBack(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.release("1")
		run(c.node("alive", ""))
		c.node("dead", "").Expect(0, "once", "--skip", "install")
		c.wait(2)
		assert.Zero(t, c.status("--prune", "1h").Pruned)
		assert.Equal(t, 2, c.status("--prune", "1ns").Pruned)
		assert.Equal(t, "alive", c.await("current").Nodes[0].ID)
	})
}

func TestBrokenReportStorageHoldsUpNoUpdate(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.release("1")
	c.Write("share/reports", "a file in the folder's place")
	n := c.node("a", "")
	run(n)
	n.AwaitSettled()
	c.release("2")
	n.AwaitRuns("update", "2")
	assert.Equal(t, 1, strings.Count(n.Read("log/cfn-hup.log"), "Could not write this node's report"))
	require.NoError(t, os.Remove(c.reports))
	c.wait(1)

	n.Hang(c.reports + "/a.json")
	c.release("3")
	n.AwaitRuns("update", "2", "3")
}

// withoutRefresh puts the next safety_interval beyond any test.
func withoutRefresh(n *clitest.Node) {
	n.Write("config.yaml", strings.ReplaceAll(n.Read("config.yaml"), "safety_interval: 1s", "safety_interval: 8000h"))
}

func TestANodeThatMayOnlyWriteItsReportDoesSoOnce(t *testing.T) {
	t.Parallel()
	c := onS3(t)
	c.release("1")
	c.s3.Refuse(func(r *http.Request) (int, string) {
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/reports/") {
			return http.StatusForbidden, "AccessDenied"
		}
		return 0, ""
	})
	n := c.node("a", "")
	withoutRefresh(n)
	run(n, "--skip", "init")
	n.AwaitSettled()
	n.AwaitTicks(3)
	written := c.s3.Answers("PUT", http.StatusOK)
	assert.Greater(t, written, 1)
	n.AwaitTicks(10)
	assert.Equal(t, written, c.s3.Answers("PUT", http.StatusOK))
}

func TestWithNothingPublishedTheFreshestLookDecides(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Configure("fleet: {reports: share/reports}\n")
	c.Cloud.Put("Other", `{"version": "other"}`)
	pass := map[string]func(){}
	for id, resource := range map[string]string{"a": "Node", "b": "Node", "c": "Other"} {
		n := clitest.NewNode(t)
		n.Setenv(c.Cloud.Env()...)
		n.Configure(fmt.Sprintf("node_id: %s\nfleet: {reports: %q}\n", id, c.reports))
		n.Write("cfn/cfn-hup.conf", c.Read("cfn/cfn-hup.conf"))
		n.Hook("update", "", "path=Resources."+resource+".Metadata.version")
		pass[id] = func() { n.Expect(0, "cfn-hup", "--no-daemon") }
		pass[id]()
	}
	c.await("current", "current", "current")
	c.Publish("2")
	pass["a"]()
	c.await("current", "behind", "current")
	pass["b"]()
	c.Publish("1")
	pass["b"]()
	c.await("behind", "current", "current")
}

func TestReportsAndMetadataMustLiveApart(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	for _, settings := range []string{"metadata: share/m.json\nfleet: {reports: share}", "metadata: s3://b/p/m.json\nfleet: {reports: 's3://b/p/'}"} {
		n.Configure(settings)
		for _, command := range [][]string{{"run"}, {"once"}, {"fleet", "status"}} {
			assert.Contains(t, n.Expect(2, command...).Stderr, "a folder or prefix of their own")
		}
	}
}

func TestStoredFormatsStayReadable(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Configure("node_id: n1\nfleet: {reports: share/reports}\n")
	c.Write("share/reports/i-0123456789abcdef0.json", fixture(t, "v1/report.json"))
	c.Write("lib/hpc-agent/applied.json", fixture(t, "v1/applied.json"))
	c.Expect(0, "once", "--skip", "install")
	nodes := c.await("failed", "current").Nodes
	nodes[0].Reported = time.Time{}
	assert.NotEmpty(t, nodes[1].Agent)
	want, _ := json.Marshal(fleet.NodeStatus{
		ID: "i-0123456789abcdef0", Host: "queue1-dy-c5-1", State: "failed", Applied: "6b1d3c0e9f2a7c44", Error: "hook update: exit status 1",
		Drift: []string{},
	})
	got, _ := json.Marshal(nodes[0])
	assert.JSONEq(t, string(want), string(got))
	assert.Equal(t, "6b1d3c0e9f2a7c44", nodes[1].Applied)
}

func TestReportsArePrintedAsText(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.release("1")
	assert.Empty(t, c.status().Nodes, "no node has made the folder yet")
	c.Write("share/reports/a%1B%5B2J.json", `{"version":1,"data":{"id":"b","host":"\u001b]0;x\u0007","error":"one\nNodes: 9\u001b[31m\u202e`+strings.Repeat("x", 9000)+`"}}`)
	c.Write("share/reports/cut.json", `{"version":1,"da`)
	c.Write("share/reports/newer.json", `{"version":2}`)
	printed := c.Expect(0, "fleet", "status").Stdout
	assert.NotRegexp(t, "[\x1b\a\u202e]|\nNodes: 9", printed)
	assert.Less(t, len(printed), 2000)
	status := c.status()
	assert.Equal(t, "a", status.Nodes[0].ID, "a file speaks for its own name only")
	assert.Len(t, status.Unreadable, 2)
}

func BenchmarkStatusOf10000Reports(b *testing.B) {
	c := onFiles(b)
	c.release("1")
	report := fixture(b, "v1/report.json")
	for i := range 10_000 {
		id := fmt.Sprintf("i-%017x", i)
		c.Write("share/reports/"+id+".json", strings.ReplaceAll(report, "i-0123456789abcdef0", id))
	}
	for b.Loop() {
		require.Contains(b, c.Expect(0, "fleet", "status").Stdout, "10000 failed")
	}
}

func TestStatusSaysWhenItCannotKnowWhatIsPublished(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.release("1")
	c.node("a", "").Expect(0, "once", "--skip", "install")
	assert.Empty(t, c.Expect(0, "fleet", "status").Stderr)
	c.Configure("")
	c.release("2")
	assert.Equal(t, 1, c.status("--reports", c.reports).Behind, "the report names its document")
	require.NoError(t, os.Remove(c.metadata))
	assert.Contains(t, c.Expect(0, "fleet", "status", "--reports", c.reports).Stderr, "give --metadata")
	assert.Contains(t, c.Expect(0, "fleet", "wait", "--nodes", "1", "--reports", c.reports).Stderr, "give --metadata")
}
