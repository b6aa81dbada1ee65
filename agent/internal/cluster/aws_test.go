package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/stacks"
)

const (
	createDemo = "create demo -f slurm.yaml"
	updateDemo = "update demo -f slurm.yaml"
	createSite = "create site -f template.yaml --param Subnet=subnet-0123456a"
)

func addPcluster(cloud *stacks.Server, name string) {
	cloud.Add(name, "", stacks.Tag{Key: "parallelcluster:version", Value: "3.11.1"})
}

func TestAWSLifeCycle(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, createDemo+" --dry-run", "would create")
	require.Nil(t, cloud.Stack("demo-hpc-agent"))
	u.do(0, createDemo+" --pcluster-version 3.14.2 --suppress-validators ALL --iam-policies arn:aws:iam::aws:policy/A",
		"[  0m0", "CREATE_IN_PROGRESS   PclusterCluster", "main/small: 2 to 10 nodes")
	assert.Equal(t, "demo-hpc-agent", u.describe("demo").Stack)
	u.do(1, createDemo, "already exists")

	u.do(0, updateDemo, "No changes.")
	assert.Empty(t, cloud.Requests("UpdateStack"))
	u.do(2, updateDemo+" --pcluster-version 3.15.1", "3.14.2")
	u.do(2, updateDemo+" --service-token arn:aws:lambda:us-east-1:1:function:x", "another provider")
	u.edit("slurm.yaml", "MaxCount: 10", "MaxCount: 12")
	u.do(0, updateDemo, `-                    "MaxCount": 10`, `+                    "MaxCount": 12`, "UPDATE_COMPLETE")
	for _, kept := range []string{"/3.14.2/", `"ALL"`, "policy/A", `Z\u00fcrich`} {
		assert.Contains(t, cloud.Stack("demo-hpc-agent").Template, kept)
	}

	u.do(2, "delete demo", "--yes")
	u.Stdin = "n\n"
	asked := u.do(1, "delete demo", "cluster demo", "FsxLustre storage scratch at /scratch", "cancelled")
	assert.NotContains(t, asked.Stderr, "/kept")
	assert.NotContains(t, asked.Stderr, "/site")
	assert.Empty(t, cloud.Requests("DeleteStack"))
	u.Stdin = "Yes\r\n"
	u.do(0, "delete demo", "Deleted demo.")
	assert.Nil(t, cloud.Stack("demo"))
	u.do(1, "describe demo", "no cluster or stack demo")
}

func TestAWSNeverDestroysAnExistingCluster(t *testing.T) {
	u, cloud := onAWS(t)
	for _, name := range []string{"demo", "inner", "c-site"} {
		addPcluster(cloud, name)
	}
	u.do(1, createDemo, "demo already exists")
	u.do(1, createSite, "inner already exists")
	u.do(2, createSite+" --param Name=site", "also the stack's name")
	cloud.Set(stacks.Faults{Deny: "hidden"})
	u.do(1, createSite+" --param Name=hidden", "cannot be checked", "AccessDenied")
	original := u.Read("template.yaml")
	u.edit("template.yaml", "!Ref Name", "!Sub c-${AWS::StackName}")
	u.do(1, createSite, "c-site already exists")
	u.edit("template.yaml", "!Sub c-${AWS::StackName}", "!ImportValue name")
	u.do(2, createSite, "template.yaml:17", "cannot be resolved")
	u.Write("slurm.yaml", "Region: eu-west-1\n"+u.Read("slurm.yaml"))
	u.do(2, "create other -f slurm.yaml --region us-east-1", "slurm.yaml:1", "make them agree")
	require.Empty(t, cloud.Requests("CreateStack"))

	u.Write("template.yaml", original)
	u.do(0, createSite+" --param Name=mine")
	u.do(2, "update site -f template.yaml --param Name=inner", "cannot be renamed")
	u.Write("template.yaml", original+"  Second:\n    Type: Custom::PclusterCluster\n    Properties:\n"+
		"      {ServiceToken: !GetAtt Provider.Outputs.ServiceToken, ClusterName: demo, ClusterConfiguration: *configuration}\n")
	u.do(1, "update site -f template.yaml", "demo already exists")
	u.Write("template.yaml", strings.Replace(original, "  Cluster:", "  Moved:", 1))
	u.do(1, "update site -f template.yaml --yes", "mine already exists")
	assert.Empty(t, cloud.Requests("UpdateStack"))
}

func TestAWSDeleteSparesAClusterThatTookTheName(t *testing.T) {
	u, cloud := onAWS(t)
	addPcluster(cloud, "demo")
	cloud.Add("demo-hpc-agent", u.do(0, "render demo -f slurm.yaml").Stdout)
	u.do(1, "delete demo --yes", "was not made by stack")
	u.do(0, "delete demo --yes --retain")
	assert.NotNil(t, cloud.Stack("demo"))
	assert.Nil(t, cloud.Stack("demo-hpc-agent"))
}

func TestAWSListsEveryPageAndLeavesOthersAlone(t *testing.T) {
	u, cloud := onAWS(t)
	assert.JSONEq(t, `{"clusters": []}`, u.do(0, "list --json").Stdout)
	for i := range 7 {
		addPcluster(cloud, fmt.Sprint("old", i))
	}
	cloud.Add("image", "", stacks.Tag{Key: "parallelcluster:version", Value: "3"}, stacks.Tag{Key: "parallelcluster:image_id", Value: "x"})
	cloud.Add("network", `{"Resources": {}}`)
	u.do(0, createSite)
	found := u.list()
	require.Len(t, found, 8)
	assert.Equal(t, []string{"inner", "site", "hpc-agent"}, []string{found[0].Name, found[0].Stack, found[0].ManagedBy})
	old := u.describe("old6")
	assert.Equal(t, []string{"pcluster", "3.11.1"}, []string{old.ManagedBy, old.Version})
	for _, line := range []string{"delete old6 --yes", "scale old6 --queue q --max 9", "update old6 -f slurm.yaml"} {
		u.do(1, line, "read-only")
	}
	u.do(1, "delete network --yes", "holds no ParallelCluster cluster")
	u.do(1, "update network -f template.yaml --param Subnet=subnet-0123456a --param Name=new --yes", "holds no ParallelCluster cluster")
	u.do(1, "delete inner --yes", "name the stack")
}

func TestAWSFailuresHaveARootCauseAndAWayOut(t *testing.T) {
	u, cloud := onAWS(t)
	cloud.Set(stacks.Faults{Cluster: "mount.nfs: timed out"})
	u.do(1, createDemo, "ended as ROLLBACK_COMPLETE", "Root cause: demo/HeadNodeWaitCondition: mount.nfs: timed out", "LogGroup", "cluster delete demo")
	u.do(1, createDemo, "cluster delete demo")
	u.do(0, "delete demo --yes")
	u.do(0, createDemo)

	cloud.Set(stacks.Faults{Cluster: "Update failed"})
	u.do(1, "scale demo --queue main --max 20", "UPDATE_ROLLBACK_FAILED", "Root cause: demo/HeadNodeWaitCondition: Update failed", "cluster recover demo")
	u.do(1, updateDemo, "cluster recover demo")
	u.do(0, "recover demo", "skipping PclusterCluster", "UPDATE_ROLLBACK_COMPLETE")
	u.do(0, "scale demo --queue main --max 20")

	cloud.Set(stacks.Faults{Cluster: "in use", Nested: true})
	u.do(1, "delete demo --yes", "Root cause: demo-Queues/LaunchTemplate: in use", "Which led to: demo/Queues", "--retain-resources")
	u.do(0, "delete demo --yes --retain-resources PclusterCluster")
	assert.NotNil(t, cloud.Stack("demo"))
}

func TestAWSSurvivesThrottlingAndLostReplies(t *testing.T) {
	u, cloud := onAWS(t)
	for _, step := range [][2]string{{"CreateStack", createDemo}, {"UpdateStack", "scale demo --queue main --max 11"}, {"DeleteStack", "delete demo --yes"}} {
		cloud.Set(stacks.Faults{Throttle: 12, LoseReply: step[0]})
		u.do(0, step[1], "Throttling", "_COMPLETE")
		requests := cloud.Requests(step[0])
		require.Len(t, requests, 2)
		assert.Equal(t, requests[0].Get("ClientRequestToken"), requests[1].Get("ClientRequestToken"))
	}
	assert.Empty(t, u.list())
}

func TestAWSReattaches(t *testing.T) {
	u, cloud := onAWS(t)
	for _, step := range [][2]string{{"CreateStack", createDemo}, {"UpdateStack", "scale demo --queue main --max 11"}, {"DeleteStack", "delete demo --yes"}} {
		cloud.Set(stacks.Faults{Hold: true})
		u.interrupt(step[1], "_IN_PROGRESS")
		u.do(1, createDemo+" --deletion-policy Retain", "already exists")
		u.reattach(step[1], func() { cloud.Set(stacks.Faults{}) })
		assert.Len(t, cloud.Requests(step[0]), 1)
	}
	cloud.Set(stacks.Faults{Hold: true})
	u.do(0, createDemo+" --no-wait --no-rollback", "Started.")
	assert.Equal(t, "true", cloud.Requests("CreateStack")[1].Get("DisableRollback"))
	u.do(124, createDemo+" --timeout 50ms", "timed out")
}

func TestAWSResizeTable(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, createDemo)
	const scale = "scale demo --queue main "
	for flags, code := range map[string]int{
		"--max 11": 0, "--min 3 --max 11": 0, "--min 0 --max 11": 0, "--min 4 --max 11": 2, "--max 9": 2, "--min 3": 2, "--min 1": 2,
		"--max 9 --fleet-stopped": 0, "--min 3 --terminate": 0, "--max 0 --terminate": 2, "--max 1 --terminate": 2, "--count 3": 2, "--min -1": 2,
	} {
		u.do(code, scale+flags+" --dry-run")
	}
	u.do(2, "scale demo --queue mian --max 20", `did you mean "main"`)
	u.do(0, scale+"--min 2 --max 10", "No changes.")
	u.do(2, scale+"--max 6 --terminate", "0 static and 4 dynamic nodes of main/small", "--yes")
	require.Empty(t, cloud.Requests("UpdateStack"))
	u.do(0, scale+"--max 6 --terminate --yes", `"QueueUpdateStrategy": "TERMINATE"`)
	u.do(0, scale+"--compute-resource small --min 0 --yes")
	assert.Equal(t, []cluster.Queue{{Cluster: "demo", Queue: "main", ComputeResource: "small", Min: 0, Max: 6}}, u.describe("demo").Queues)
}

func TestAWSTemplateParameters(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(2, "create site -f template.yaml", "template.yaml:6: Parameters.Subnet: has no value")
	u.do(0, createSite+" --param Secret=Sw0rdfish")
	u.do(2, "scale site --queue main --max 101", "MaxValue")
	u.do(0, "scale inner --queue main --max 30", `+  "Nodes": "30"`)
	u.do(0, "update site -f template.yaml", "No changes.")
	u.do(0, "update site -f template.yaml --param Secret=Sw0rdfish", "No changes.")
	assert.Equal(t, map[string]string{"Name": "inner", "Nodes": "30", "Subnet": "subnet-0123456a", "Secret": "Sw0rdfish"}, cloud.Stack("site").Parameters)
	u.do(0, "update site -f template.yaml --param Secret=Sw0rdfish2", "UPDATE_COMPLETE")
	updates := cloud.Requests("UpdateStack")
	assert.Equal(t, "true", updates[len(updates)-1].Get("UsePreviousTemplate"))
	u.do(2, "update site -f template.yaml --param Nodes=5", "unless the compute fleet is stopped", "25 dynamic nodes")
	u.edit("template.yaml", "Default: 10", "Default: 50")
	u.do(0, "update site -f template.yaml --dry-run", "Parameters.Nodes.Default: has changed, but the deployed value stays")
	u.edit("template.yaml", "3.14.0", "3.15.1")
	u.do(2, "update site -f template.yaml", "template.yaml:12", "(3.14.0)")
}

func TestAWSLargeTemplateGoesThroughABucket(t *testing.T) {
	u, cloud := onAWS(t)
	u.Setenv("AWS_USE_FIPS_ENDPOINT=true") // which the named endpoint outranks, for S3 too
	u.edit("slurm.yaml", "${HOME}", strings.Repeat("x", 60_000))
	u.do(2, createDemo, "--bucket")
	u.do(0, createDemo+" --bucket site")
	assert.Contains(t, cloud.Requests("CreateStack")[0].Get("TemplateURL"), "https://site.s3.us-east-1.amazonaws.com/hpc-agent/templates/")
	assert.Greater(t, len(cloud.Stack("demo-hpc-agent").Template), 60_000)
}

func TestAWSSharedProviderGoesLast(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, createDemo)
	u.do(0, "create second -f slurm.yaml --deletion-policy Retain --service-token "+u.describe("demo").Outputs["ServiceToken"].Text)
	assert.NotContains(t, cloud.Stack("second-hpc-agent").Template, "TemplateURL")
	u.do(1, "delete demo --yes", "delete second first")
	assert.NotContains(t, u.do(0, "delete second --yes").Stderr, "/scratch")
	assert.Equal(t, "pcluster", u.describe("second").ManagedBy)
	u.do(0, "delete demo --yes")
}
