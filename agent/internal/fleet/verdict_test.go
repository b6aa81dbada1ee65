package fleet_test

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
)

func (c *cluster) awaitDetail(id, detail string) (found fleet.NodeStatus) {
	c.T.Helper()
	c.Eventually(id+" to be "+detail, func() bool {
		for _, found = range c.status().Nodes {
			if found.ID == id && found.Detail == detail {
				return true
			}
		}
		return false
	})
	return found
}

func TestAWaitDoesNotEndInTheMiddleOfARollback(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.release("1")
	n := c.node("a", "until [ -e go ]; do sleep 0.05; done")
	run(n)
	n.AwaitSettled()
	c.release("2")
	n.AwaitRuns("update", "2")
	c.release("1")
	assert.Equal(t, "behind", c.awaitDetail("a", "applying").State)
	c.Expect(124, "fleet", "wait", "--nodes", "1", "--timeout", "300ms")
	c.Expect(1, "fleet", "status", "--check")
	n.Write("go", "")
	n.AwaitRuns("update", "2", "1")
	c.wait(1)
}

func TestASilentNodeIsNeverTakenForSound(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.release("1")
	failing := c.node("gone", "echo the last words; false")
	require.NoError(t, os.Chmod(failing.Write("bin/systemctl", "#!/bin/sh\necho stopping; exit 1\n"), 0o755))
	failing.Setenv("PATH=" + failing.Path("bin") + ":/usr/bin:/bin")
	loop := run(failing)
	failing.AwaitSettled()
	c.release("2")
	c.await("failed")
	loop.Stop(syscall.SIGTERM)

	for _, id := range []string{"live", "silent"} {
		n := c.node(id, "")
		withoutRefresh(n)
		n.Expect(0, "once", "--skip", "install")
	}
	longAgo := time.Now().Add(-4 * 8000 * time.Hour)
	require.NoError(t, os.Chtimes(c.reports+"/silent.json", longAgo, longAgo))

	assert.Contains(t, c.awaitDetail("gone", "gone").Error, "the last words")
	c.awaitDetail("silent", "silent")
	assert.Contains(t, c.Expect(1, "fleet", "status", "--check").Stdout, "1 silent, 1 gone")
	assert.Contains(t, c.Expect(124, "fleet", "wait", "--timeout", "2s").Stderr, "some nodes are silent")
	c.wait(1)
	c.Expect(124, "fleet", "wait", "--nodes", "2", "--timeout", "300ms")
	assert.Len(t, c.status("--state", "silent,gone").Nodes, 2)
	assert.Empty(t, c.Expect(0, "fleet", "status", "--state", "failed", "--hostlist").Stdout)
	host, _ := os.Hostname()
	assert.Equal(t, host+"\n", c.Expect(0, "fleet", "status", "--state", "current", "--hostlist").Stdout)
	c.Expect(0, "fleet", "status", "--check", "--prune", "1h")
	c.Expect(0, "fleet", "wait", "--timeout", "60s")
}

func TestALoopRefreshesItsReport(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.release("1")
	n := c.node("a", "")
	run(n)
	n.AwaitSettled()
	for range 2 {
		before := c.await("current").Nodes[0].Reported
		c.Eventually("a refresh", func() bool { return c.status().Nodes[0].Reported.After(before) })
	}
}

func TestNodesAreComparedWithTheirOwnDocumentAndGroupedInSpiteOfTheirNames(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.release("1")
	cpu := c.metadata
	c.metadata = c.Write("share/gpu.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "! cat $HOME/fault"}}}}}`)
	for id, fault := range map[string]string{"gpu-1": "", "gpu-2": "gpu-2 has no driver", "gpu-3": "gpu-3 has no driver"} {
		n := c.node(id, "")
		withoutRefresh(n)
		if fault != "" {
			n.Write("fault", fault)
		}
		n.Run("cfn-init")
	}
	status := c.status("--metadata", cpu)
	assert.Equal(t, []int{1, 0, 2}, []int{status.Current, status.Behind, status.Failed})
	require.Len(t, status.Errors, 1)
	assert.Contains(t, status.Errors[0].Error, "<node> has no driver")
}

func TestAutoPutsReportsInParallelClustersShare(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.release("1")
	c.Write("opt/shared/update_trigger", "")
	c.Configure("metadata: " + c.metadata + "\nnode_id: a\nfleet: {reports: auto}")
	c.Expect(0, "once", "--skip", "install")
	assert.FileExists(t, c.Path("opt/shared/hpc-agent-reports/a.json"))
	c.Expect(0, "fleet", "status", "--check")
}

func TestNeitherThePublisherNorAnUnreadableReportStandsForANode(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	published := c.release("1").Version
	report := func(id, fields string) {
		c.Write("share/reports/"+id+".json", `{"version": 1, "data": {"id": "`+id+`", `+fields+`}}`)
	}
	report("head", `"stack": "demo", "applied": "x", "seen": "x"`)
	report("a", `"document": "`+c.metadata+`", "applied": "`+published+`"`)
	c.Expect(0, "fleet", "status", "--check")
	c.Expect(124, "fleet", "wait", "--nodes", "2", "--timeout", "300ms")
	c.Write("share/reports/later.json", `{"version": 2}`)
	c.Expect(1, "fleet", "status", "--check")

	report("b", `"host": "ip-10-0-0-1.ec2.internal", "error": "access denied for 10.0.0.1"`)
	report("c", `"host": "ip-10-0-0-2", "error": "access denied for 10.0.0.2"`)
	assert.Len(t, c.status().Errors, 1)
}
