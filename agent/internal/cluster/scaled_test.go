package cluster_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/stacks"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

func (u *user) assertCounts(name string, least, most int) {
	u.T.Helper()
	queue := u.describe(name).Queues[0]
	assert.Equal(u.T, [2]int{least, most}, [2]int{queue.Min, queue.Max})
}

func TestUpdateKeepsScaledCountsUntilTheFileChangesThem(t *testing.T) {
	u, cloud := onAWS(t)
	cloud.Set(stacks.Faults{Fleet: "RUNNING"})
	u.do(0, createDemo)
	u.do(0, "scale demo --queue main --min 1 --max 30 --yes")
	u.do(0, "scale demo --queue main --min 0 --max 40 --yes")
	u.do(0, updateDemo, "No changes.", "keeping the MinCount of main/small at 0", "the file still has 2")
	u.edit("slurm.yaml", "t3.large\n", "t3.large\n  Ssh: {AllowedIps: 10.0.0.0/8}\n")
	assert.NotContains(t, u.do(0, updateDemo, "UPDATE_COMPLETE").Stderr, "--stop-fleet")
	u.assertCounts("demo", 0, 40)

	u.edit("slurm.yaml", "MaxCount: 10", "MaxCount: 50")
	u.do(0, updateDemo, "its MaxCount of main/small, 50, replaces the 40", "keeping the MinCount")
	u.assertCounts("demo", 0, 50)

	// Once the file has caught up, its old count is a new wish.
	u.edit("slurm.yaml", "MinCount: 2", "MinCount: 0")
	u.do(0, updateDemo)
	u.edit("slurm.yaml", "MinCount: 0", "MinCount: 2", "MaxCount: 50", "MaxCount: 52")
	u.do(0, updateDemo, "starts 2 more static nodes of main/small")
	u.assertCounts("demo", 2, 52)
	assert.NotContains(t, cloud.Stack("demo-hpc-agent").Template, "Metadata")

	u.edit("slurm.yaml", "MaxCount: 52", "MaxCount: 20")
	u.do(2, updateDemo, "if the file is out of date, copy the deployed count")
}

func TestUpdateNamesTheStaticNodesOfANewQueue(t *testing.T) {
	u, _ := onAWS(t)
	u.do(0, createDemo)
	u.edit("slurm.yaml", "SharedStorage:", `    - Name: gpu
      Networking: {SubnetIds: [subnet-0123456a]}
      ComputeResources: [{Name: big, InstanceType: p5.48xlarge, MinCount: 8}, {Name: spare, InstanceType: g5.xlarge}]
SharedStorage:`)
	result := u.do(0, updateDemo+" --dry-run", "starts 8 more static nodes of gpu/big")
	assert.Equal(t, 1, strings.Count(result.Stdout+result.Stderr, "static nodes"))
}

func TestAScaledCountThatNoLongerFitsGivesWay(t *testing.T) {
	u, cloud := onAWS(t)
	cloud.Set(stacks.Faults{Fleet: "STOPPED"})
	u.do(0, createDemo)
	u.do(0, "scale demo --queue main --max 4 --yes")
	u.edit("slurm.yaml", "MinCount: 2", "MinCount: 6")
	u.do(0, updateDemo+" --yes", "replaces the 4 that scale set")
	u.assertCounts("demo", 6, 10)
}

func TestAStaleParameterFileDoesNotUndoScale(t *testing.T) {
	u, _ := onAWS(t)
	u.Write("params.yaml", "Nodes: 12\n")
	u.do(0, createSite+" --params params.yaml")
	u.do(0, "scale site --queue main --max 30")
	u.do(0, "update site -f template.yaml --param Secret=Sw0rdfish")
	u.do(0, "update site -f template.yaml --params params.yaml", "keeping the MaxCount of main/small at 30", "No changes.")
	u.do(0, "update site -f template.yaml --param Nodes=31", "replaces the 30")
	u.assertCounts("site", 0, 31)
}

func TestScaleRecordOfVersion1(t *testing.T) {
	u, cloud := onAWS(t)
	deployed := parse(t, strings.Replace(u.do(0, "render demo -f slurm.yaml --region us-east-1").Stdout, `"MinCount": 2`, `"MinCount": 0`, 1))
	deployed.Get("Resources", "PclusterCluster").Set("Metadata", parse(t, u.Read("scaled-1.json")))
	cloud.Add("demo-hpc-agent", template.Compact(deployed))
	u.do(0, updateDemo, "keeping the MinCount of main/small at 0", "No changes.")

	cloud.Add("later-hpc-agent", strings.NewReplacer(`"Version":1`, `"Version":2`, "demo", "later").Replace(template.Compact(deployed)))
	u.do(1, "update later -f slurm.yaml", "is not of version 1")
}
