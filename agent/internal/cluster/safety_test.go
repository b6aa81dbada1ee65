package cluster_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/alibaba"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/stacks"
)

const secondCluster = "  Second:\n    Type: Custom::PclusterCluster\n    Properties:\n" +
	"      {ServiceToken: !GetAtt Provider.Outputs.ServiceToken, ClusterName: demo, ClusterConfiguration: *configuration}\n"

func TestAWSChecksAgainAfterTheQuestion(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, createSite)
	const shrink = "update site -f template.yaml --param Nodes=5"
	said := u.answerLate(1, shrink, func() { u.do(0, "scale site --queue main --max 50") })
	assert.Contains(t, said, "has changed since")
	assert.Equal(t, "50", cloud.Stack("site").Parameters["Nodes"])

	u.Write("template.yaml", u.Read("template.yaml")+secondCluster)
	assert.Contains(t, u.answerLate(1, shrink, func() { addPcluster(cloud, "demo") }), "demo already exists")
	assert.NotNil(t, cloud.Stack("demo"))
}

func TestAWSDeleteChecksAgainAfterTheQuestion(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, createDemo+" --deletion-policy Retain")
	said := u.answerLate(1, "delete demo", func() { u.do(0, updateDemo+" --deletion-policy Delete") })
	assert.Contains(t, said, "has changed since")
	assert.NotNil(t, cloud.Stack("demo"))
}

func TestAWSRefusesAClusterOfAnotherType(t *testing.T) {
	u := newUser(t)
	original := u.Read("template.yaml")
	for _, kind := range []string{"Custom::Cluster", "AWS::CloudFormation::CustomResource"} {
		u.Write("template.yaml", original+strings.Replace(secondCluster, "Custom::PclusterCluster", kind, 1))
		u.do(2, "validate site -f template.yaml", "Resources.Second.Type", "Custom::PclusterCluster")
	}
}

func TestAWSScaleDoesNotRename(t *testing.T) {
	u, cloud := onAWS(t)
	u.edit("template.yaml", "!Ref Name", "!Sub size${Nodes}")
	u.do(0, createSite)
	addPcluster(cloud, "size20")
	u.do(2, "scale site --queue main --max 20", "cannot be renamed")
	assert.Empty(t, cloud.Requests("UpdateStack"))
}

func TestAWSNameWithOurSuffixIsAnotherCluster(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, "create demo-hpc-agent -f slurm.yaml")
	u.do(1, "scale demo --queue main --max 20", "no cluster or stack demo")
	addPcluster(cloud, "old")
	u.do(0, "create old-hpc-agent -f template.yaml --param Subnet=subnet-0123456a")
	u.do(1, "delete old --yes", "read-only")
	assert.NotNil(t, cloud.Stack("inner"))
}

func TestAWSAsksBeforeAConditionThatMayRemoveACluster(t *testing.T) {
	u, _ := onAWS(t)
	u.do(0, createSite)
	u.edit("template.yaml", "Resources:\n  Provider", "Conditions:\n  Wanted: !Equals [!Ref AWS::AccountId, !Ref Subnet]\nResources:\n  Provider",
		"  Cluster:\n", "  Cluster:\n    Condition: Wanted\n")
	u.do(2, "update site -f template.yaml", "cluster inner: all its nodes", "Condition", "--yes")
	u.do(0, "update site -f template.yaml --yes")
	u.do(0, "scale site --queue main --max 20")
	u.do(2, "update site -f template.yaml --param Subnet=subnet-0123456b --send-anyway", "cluster inner: all its nodes")
}

func TestAWSCannotRetainWhatIsBeingDeleted(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, createDemo)
	cloud.Set(stacks.Faults{Hold: true})
	u.do(0, "delete demo --yes --no-wait")
	cloud.Set(stacks.Faults{})
	u.do(1, "delete demo --yes --retain", "too late")
}

func TestAValueThatBecomesSecretIsNotInTheDiff(t *testing.T) {
	u, _ := onAWS(t)
	u.edit("template.yaml", "NoEcho: true, ", "")
	u.do(0, createSite+" --param Secret=Sw0rdfish")
	u.edit("template.yaml", "Default: first-secret", "NoEcho: true")
	u.do(2, "update site -f template.yaml --dry-run --param Secret=second-secret", `changes from "****" to "****"`)
	u.do(0, "update site -f template.yaml --dry-run --param Secret=second-secret --send-anyway", "parameters (new)")
}

func TestAlibabaUpdateNeverDropsTheCluster(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.do(0, "create demo -f ros.yaml --param Login="+password)
	original := u.Read("ros.yaml") + "Conditions:\n  Wanted: !Equals [!Ref ALIYUN::AccountId, '1']\n"
	for _, attribute := range []string{"Count: 0", "Count: 2", "Condition: Wanted"} {
		u.Write("ros.yaml", strings.Replace(original, "  Hpc:\n", "  Hpc:\n    "+attribute+"\n", 1))
		u.do(2, "update demo -f ros.yaml --yes", "an update would destroy")
	}
	assert.Empty(t, cloud.Requests("UpdateStack"))
}

func TestAlibabaScaleCountsAgainAfterTheQuestion(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.do(0, createEHPC)
	said := u.answerLate(1, "scale demo --count 2", func() {
		cloud.Set(alibaba.Faults{Busy: 2}) // so that other nodes are chosen
		u.do(0, "scale demo --count 2 --yes")
		cloud.Set(alibaba.Faults{})
	})
	assert.Contains(t, said, "now has 2 compute nodes")
	assert.Len(t, cloud.Nodes("demo"), 2)
}

func TestAlibabaTwoRunsDoNotAddTheSameNodes(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.do(0, createEHPC)
	cloud.Set(alibaba.Faults{Hold: true})
	first := u.Start(u.args("scale demo --count 150")...)
	u.Eventually("the first batch", func() bool { return strings.Contains(first.Output(), "Processing") })
	require.NoError(t, first.Process.Signal(syscall.SIGSTOP))
	u.reattach("scale demo --count 150 --no-wait", func() { cloud.Set(alibaba.Faults{}) })
	assert.Equal(t, 1, first.Stop(syscall.SIGCONT))
	assert.Contains(t, first.Output(), "someone else has started")
	assert.Len(t, cloud.Requests("AddNodes"), 2)
}

func TestAlibabaGivesUpOnATaskThatIsNeverListed(t *testing.T) {
	u, cloud := onAlibaba(t)
	u.do(0, createEHPC)
	cloud.Set(alibaba.Faults{HideTasks: true})
	u.do(1, "scale demo --count 6 --timeout 1m", "does not list task")
}

func TestAlibabaUpdateKeepsAnEmptyDefault(t *testing.T) {
	u, _ := onAlibaba(t)
	u.edit("ros.yaml", "Parameters:\n", "Parameters:\n  Disk: {Type: Number, Default: null}\n  Zone: {Type: String, MinLength: 2, Default: null}\n",
		"      OsTag:", "      SystemDiskSize: !Ref Disk\n      ZoneId: !Ref Zone\n      OsTag:")
	u.do(0, "create demo -f ros.yaml --param Login="+password)
	u.do(0, "update demo -f ros.yaml", "No changes.")
	u.do(0, "update demo -f ros.yaml --param Note=Later", "UPDATE_COMPLETE")
}

func TestAWSNewSecretIsNotLostToAnUpdateUnderWay(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, createSite)
	cloud.Set(stacks.Faults{Hold: true})
	u.do(0, "scale site --queue main --max 20 --no-wait")
	u.reattach("update site -f template.yaml --param Secret=second-secret", func() { cloud.Set(stacks.Faults{}) })
	assert.Equal(t, "second-secret", cloud.Stack("site").Parameters["Secret"])
}
