package cluster_test

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/alibaba"
)

const (
	createEHPC = "create demo -f ehpc.yaml"
	updateEHPC = "update demo -f ehpc.yaml"
)

func TestAlibabaLifeCycle(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.do(0, createEHPC, "CREATE_COMPLETE", "ClusterId", "ehpc-demo", "SecurityGroupId", "sg-fake", `"Count":4`)
	created := cloud.Requests("CreateStack")[0]
	assert.Equal(t, password, created.Get("Parameters.1.ParameterValue"))
	assert.NotContains(t, created.Get("TemplateBody"), "Sw0rd")
	assert.JSONEq(t, u.do(0, "render demo -f ehpc.yaml").Stdout, created.Get("TemplateBody"))
	u.do(1, createEHPC, "already exists")

	u.do(0, updateEHPC, "No changes.", "Password: stays as it was")
	u.do(2, updateEHPC+" --param EcsOrderComputeCount=9 --param OsTag=Other", "cluster scale demo", "OsTag: cannot change")
	require.Empty(t, cloud.Requests("UpdateStack"))
	u.do(0, "scale demo --count 6")
	u.edit("ehpc.yaml", "First words", "Second words")
	u.do(0, updateEHPC, `+        "Description": "Second words"`)
	assert.False(t, cloud.Requests("UpdateStack")[0].Has("ReplacementOption"))
	described := u.describe("demo")
	assert.Equal(t, "UPDATE_COMPLETE", described.Status)
	assert.Equal(t, "6", described.Outputs["EcsInfo"].Get("Compute", "Count").Text)

	u.do(2, "delete demo", "cluster demo: its nodes", "NAS", "--yes")
	u.do(0, "delete demo --yes", "Deleted demo.")
	assert.Empty(t, u.list())
}

func TestAlibabaTemplateWithoutNoEchoOrOutputs(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.do(2, "create demo -f ros.yaml", "Parameters.Login: has no value")
	u.do(0, "create demo -f ros.yaml --json --param Login="+password, `"ClusterId": "ehpc-demo"`, `"SecurityGroupId": "sg-fake"`)
	u.do(0, "update demo -f ros.yaml", "No changes.")
	u.do(0, "update demo -f ros.yaml --param Login=Sw0rd-other", "Password: stays as it was")
	cloud.Set(alibaba.Faults{Fail: "cannot use " + password})
	u.do(1, "update demo -f ros.yaml --param Note=Later --param Login="+password, "ended as ROLLBACK_COMPLETE", "Root cause: Hpc: cannot use ****")
	u.do(0, "update demo -f ros.yaml --param Note=Later", "UPDATE_COMPLETE")
	cloud.Set(alibaba.Faults{Fail: "second failure"})
	u.do(1, "update demo -f ros.yaml --param Note=Last", "second failure") // the lingering UPDATE_COMPLETE is not this update's
	u.edit("ros.yaml", "  Hpc:", "  Other:")
	u.do(2, "update demo -f ros.yaml --yes", "an update would destroy")
}

func TestAlibabaScale(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.do(0, createEHPC)
	u.do(0, "scale demo --count 4", "No changes.")
	cloud.Set(alibaba.Faults{AutoScaling: true})
	u.do(0, "scale demo --count 230", "auto scaling is on")
	added := cloud.Requests("AddNodes")
	require.Len(t, added, 3)
	assert.NotEqual(t, added[0].Get("ClientToken"), added[1].Get("ClientToken"))
	for key, value := range map[string]string{"Count": "28", "MinCount": "28", "ImageId": "m-fake", "ImageOwnerAlias": "self", "ComputeSpotStrategy": "SpotAsPriceGo"} {
		assert.Equal(t, value, added[2].Get(key), key)
	}
	assert.Equal(t, 230, *u.describe("demo").ComputeNodes)

	cloud.Set(alibaba.Faults{Busy: 2})
	u.do(2, "scale demo --count 3", "node compute-i-228", "--yes")
	u.do(1, "scale demo --count 1 --yes", "--force")
	require.Empty(t, cloud.Requests("DeleteNodes"))
	u.do(0, "scale demo --count 3 --yes")
	assert.Equal(t, []string{"i-1", "i-229", "i-230"}, cloud.Nodes("demo"))
	assert.Equal(t, "true", cloud.Requests("DeleteNodes")[0].Get("ReleaseInstance"))
	u.do(0, "scale demo --count 0 --yes --force")

	cloud.Set(alibaba.Faults{Fail: "out of stock"})
	u.do(1, "scale demo --count 8", "PartialFail", "out of stock", "now has 4 compute nodes")
	u.do(0, "scale demo --count 8")
	assert.Len(t, cloud.Nodes("demo"), 8)
}

func TestAlibabaSurvivesThrottlingAndLostReplies(t *testing.T) {
	u, cloud := onAlibaba(t)
	for _, step := range []struct {
		action, line string
		sent, nodes  int
	}{
		{"CreateStack", createEHPC, 2, 4}, {"UpdateStack", updateEHPC + " --param Description=Other", 2, 4},
		{"AddNodes", "scale demo --count 7", 2, 7}, {"DeleteNodes", "scale demo --count 5 --yes", 1, 5}, {"DeleteStack", "delete demo --yes", 1, 0},
	} {
		cloud.Set(alibaba.Faults{Throttle: 8, Gateway: 2, LoseReply: step.action})
		u.do(0, step.line, "Throttling.User", "HTTP 502")
		assert.Len(t, cloud.Requests(step.action), step.sent, step.action)
		assert.Len(t, cloud.Nodes("demo"), step.nodes, step.action)
	}
}

func TestAlibabaReattaches(t *testing.T) {
	u, cloud := onAlibaba(t)
	for _, step := range [][3]string{
		{"CreateStack", createEHPC, "_IN_PROGRESS"}, {"AddNodes", "scale demo --count 7", "Processing"}, {"DeleteStack", "delete demo --yes", "_IN_PROGRESS"},
	} {
		cloud.Set(alibaba.Faults{Hold: true})
		u.interrupt(step[1], step[2])
		u.reattach(step[1], func() { cloud.Set(alibaba.Faults{}) })
		assert.Len(t, cloud.Requests(step[0]), 1)
	}
}

func TestAlibabaListsEveryPageAndLeavesOthersAlone(t *testing.T) {
	u, cloud := onAlibaba(t)
	for i := range 120 {
		cloud.Add(fmt.Sprint("demo", i), cluster.StackTag)
	}
	cloud.Add("theirs", "team")
	u.do(0, createEHPC) // the filter matches every demoN too
	assert.Len(t, u.list(), 121)
	assert.Equal(t, "ehpc-demo", u.describe("demo").Outputs["ClusterId"].Text)
	u.do(1, "delete theirs --yes", "read-only")
}

func TestAlibabaErrorsHoldNoSecrets(t *testing.T) {
	u, cloud := onAlibaba(t)
	cloud.Set(alibaba.Faults{Fail: "bad request " + password + " " + url.QueryEscape(password)})
	u.do(1, createEHPC, "CREATE_ROLLBACK_COMPLETE", "Root cause: Cluster: bad request **** ****", "cluster delete demo")
	u.do(1, "recover demo", "cluster delete demo")
	u.do(1, createEHPC+" --ros-endpoint "+clitest.Nowhere, "connection refused")
	u.do(2, createEHPC+" --ros-endpoint http://ros.invalid", "http is for loopback only")
	u.Setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET=wrong")
	u.do(1, "list", "SignatureDoesNotMatch")
	u.Setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET=")
	u.Write(".aliyun/config.json", `{"access_key_secret": "Sw0rdfish",`)
	u.do(1, "list", "no usable Alibaba Cloud credentials")
	for _, flag := range []string{"credential", "dara", "tea"} {
		u.Setenv("DEBUG=x," + flag)
		u.do(2, createEHPC, "DEBUG="+flag)
	}
}

func TestAlibabaSignsATemporaryKeysToken(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.Setenv("ALIBABA_CLOUD_SECURITY_TOKEN=temporary")
	u.do(0, createEHPC)
	assert.Equal(t, "temporary", cloud.Requests("CreateStack")[0].Get("SecurityToken"))
}

func TestROSIsToldTheTimeout(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.do(0, createEHPC)
	assert.Equal(t, "180", cloud.Requests("CreateStack")[0].Get("TimeoutInMinutes"))
	for i, c := range [][2]string{{"90m30s", "91"}, {"1m", "10"}, {"48h", "1440"}} {
		u.do(0, updateEHPC+" --param Description=after"+c[1]+" --timeout "+c[0])
		assert.Equal(t, c[1], cloud.Requests("UpdateStack")[i].Get("TimeoutInMinutes"))
	}
}

func TestAlibabaShrinkSparesPrepaidAndForeignNodes(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.do(0, createEHPC)
	cloud.Set(alibaba.Faults{Prepaid: "i-4", Foreign: "i-3"})
	u.do(1, "scale demo --count 1 --yes --force", "3 nodes must go, but only 2 can")
	u.do(0, "scale demo --count 2 --yes")
	assert.Equal(t, []string{"i-3", "i-4"}, cloud.Nodes("demo"))

	var found cluster.Nodes
	u.do(0, "nodes demo --json").Decode(t, &found)
	require.Len(t, found.Nodes, 2)
	assert.Equal(t, []string{"i-3", "Compute", "compute-i-3"}, []string{found.Nodes[0].ID, found.Nodes[0].Role, found.Nodes[0].Hostname})
	for _, command := range []string{"stop", "start", "logs"} {
		u.do(2, command+" demo", "ParallelCluster")
	}
}
