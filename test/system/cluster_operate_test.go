//go:build system

package system

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	cfntypes "github.com/aws/aws-sdk-go-v2/service/cloudformation/types"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	logtypes "github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	dbtypes "github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/stacks"
)

// An operator runs cluster commands through the gateway. Its config reaches moto directly, as the cluster's nodes do.
type operator struct {
	*clitest.Node
	*clusterGateway
	config aws.Config
}

func (o operator) args(line string) []string {
	return strings.Fields("cluster --poll-interval 10ms " + line)
}

func (o operator) do(code int, line string, texts ...string) clitest.Result {
	o.T.Helper()
	result := o.Expect(code, o.args(line)...)
	for _, text := range texts {
		assert.Contains(o.T, result.Stdout+result.Stderr, text, line)
	}
	return result
}

func (o operator) addTable(name string) {
	require.NoError(o.T, createClusterTable(o.T.Context(), o.config, name))
	o.setFleet(name, "RUNNING")
}

type attributes = map[string]dbtypes.AttributeValue

func attribute(text string) dbtypes.AttributeValue {
	return &dbtypes.AttributeValueMemberS{Value: text}
}

func (o operator) put(name, id, key, value string) {
	data := &dbtypes.AttributeValueMemberM{Value: attributes{key: attribute(value), "other": attribute("kept")}}
	_, err := dynamodb.NewFromConfig(o.config).PutItem(o.T.Context(), &dynamodb.PutItemInput{
		TableName: new("parallelcluster-" + name), Item: attributes{"Id": attribute(id), "Data": data},
	})
	require.NoError(o.T, err)
}

func (o operator) setFleet(name, status string) { o.put(name, "COMPUTE_FLEET", "status", status) }

// fleet is the Data of the fleet's item.
func (o operator) fleet(name string) map[string]string {
	reply, err := dynamodb.NewFromConfig(o.config).GetItem(o.T.Context(), &dynamodb.GetItemInput{
		TableName: new("parallelcluster-" + name), Key: attributes{"Id": attribute("COMPUTE_FLEET")},
	})
	require.NoError(o.T, err)
	data := map[string]string{}
	for key, value := range reply.Item["Data"].(*dbtypes.AttributeValueMemberM).Value {
		data[key] = value.(*dbtypes.AttributeValueMemberS).Value
	}
	return data
}

// serve plays the head node: it waits for a request, and for the command to show it, and then carries it out.
func (o operator) serve(command *clitest.Process, name, request, goal string) {
	o.T.Helper()
	o.Eventually(request, func() bool { return strings.Contains(command.Output(), request) })
	data := o.fleet(name)
	assert.Regexp(o.T, `^[-\d]{10} [:\d]{8}\.\d{6}\+00:00$`, data["lastStatusUpdatedTime"])
	assert.Equal(o.T, []string{request, "kept"}, []string{data["status"], data["other"]})
	o.setFleet(name, goal)
}

type launched struct{ ID, PrivateIP string }

func (o operator) launch(name, role string, count int32) (all []launched) {
	tags := []ec2types.Tag{{Key: new("parallelcluster:cluster-name"), Value: &name}, {Key: new("parallelcluster:node-type"), Value: &role}}
	reply, err := ec2.NewFromConfig(o.config).RunInstances(o.T.Context(), &ec2.RunInstancesInput{
		ImageId: new("ami-12c6146b"), InstanceType: "t3.large", MinCount: &count, MaxCount: &count,
		TagSpecifications: []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeInstance, Tags: tags}},
	})
	require.NoError(o.T, err)
	require.Len(o.T, reply.Instances, int(count))
	for _, instance := range reply.Instances {
		all = append(all, launched{*instance.InstanceId, *instance.PrivateIpAddress})
	}
	return all
}

func (o operator) log(group, stream string, lines ...string) {
	o.logAt(time.Now(), group, stream, lines...)
}

func (o operator) logAt(at time.Time, group, stream string, lines ...string) {
	client := cloudwatchlogs.NewFromConfig(o.config)
	created := func(_ any, err error) {
		if _, exists := errors.AsType[*logtypes.ResourceAlreadyExistsException](err); !exists {
			require.NoError(o.T, err)
		}
	}
	created(client.CreateLogGroup(o.T.Context(), &cloudwatchlogs.CreateLogGroupInput{LogGroupName: &group}))
	created(client.CreateLogStream(o.T.Context(), &cloudwatchlogs.CreateLogStreamInput{LogGroupName: &group, LogStreamName: &stream}))
	for _, line := range lines {
		_, err := client.PutLogEvents(o.T.Context(), &cloudwatchlogs.PutLogEventsInput{
			LogGroupName: &group, LogStreamName: &stream, LogEvents: []logtypes.InputLogEvent{{Timestamp: new(at.UnixMilli()), Message: &line}},
		})
		require.NoError(o.T, err)
	}
}

// addPclusterStack makes a cluster's stack as pcluster leaves it.
func (o operator) addPclusterStack(name string, head launched) {
	body := fmt.Sprintf(`{"Parameters": {"ClusterCWLogGroup": {"Type": "String", "Default": %q}}, "Resources": {},
		"Outputs": {"HeadNodeInstanceID": {"Value": %q}, "HeadNodePrivateIP": {"Value": %q}}}`, stacks.LogGroup(name), head.ID, head.PrivateIP)
	_, err := cloudformation.NewFromConfig(o.config).CreateStack(o.T.Context(), &cloudformation.CreateStackInput{
		StackName: &name, TemplateBody: &body, Tags: []cfntypes.Tag{{Key: new("parallelcluster:version"), Value: new("3.12.0")}},
	})
	require.NoError(o.T, err)
}

func TestClusterOperationsAgainstMoto(t *testing.T) {
	config := clusterStartMoto(t, clitest.NewNode(t))
	config.HTTPClient = http.DefaultClient
	for name, test := range map[string]func(*testing.T, operator){
		"stop and start": clusterStopAndStart, "nodes": clusterNodes, "logs": clusterLogs, "update": clusterUpdateWithAStop, "failed create": clusterFailedCreate,
		"logs by Slurm name": clusterLogsBySlurmName, "logs after a failed search": clusterLogsAfterAFailedSearch,
	} {
		t.Run(name, func(t *testing.T) {
			o := operator{clitest.NewNode(t), newClusterGateway(t, *config.BaseEndpoint), config}
			o.Setenv("AWS_ENDPOINT_URL="+o.URL, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=testsecret", "AWS_REGION=us-east-1")
			test(t, o)
		})
	}
}

func clusterStopAndStart(t *testing.T, o operator) {
	o.do(1, "stop fleet --yes", "no cluster or stack fleet")
	o.addPclusterStack("fleet", o.launch("fleet", "HeadNode", 1)[0])
	o.launch("fleet", "Compute", 2)
	o.do(1, "stop fleet --yes", "no record of its fleet")
	assert.Regexp(t, `Compute fleet +UNKNOWN`, o.do(0, "describe fleet").Stdout)
	o.addTable("fleet")
	assert.Regexp(t, `(?s)Compute fleet +RUNNING.*Public address +\d+\.`, o.do(0, "describe fleet").Stdout)
	o.deny("dynamodb:GetItem", func() { o.do(0, "describe fleet", "UNKNOWN", "dynamodb:GetItem", "Public address") })

	o.do(0, "start fleet", "RUNNING already")
	o.do(2, "stop fleet", "all compute nodes of fleet (2 now), with the jobs", "--yes")
	o.do(0, "stop fleet --dry-run", "would stop")
	o.deny("dynamodb:UpdateItem", func() { o.do(1, "stop fleet --yes", "dynamodb:UpdateItem") })
	require.Equal(t, "RUNNING", o.fleet("fleet")["status"])

	o.do(0, "stop fleet --yes --no-wait", "Started.")
	writes := o.count("dynamodb:UpdateItem")
	o.do(124, "stop fleet --timeout 50ms")
	stop := o.Start(o.args("stop fleet")...)
	o.serve(stop, "fleet", "STOP_REQUESTED", "STOPPING")
	o.Eventually("progress", func() bool { return strings.Contains(stop.Output(), "STOPPING") })
	o.setFleet("fleet", "STOPPED")
	require.Equal(t, 0, stop.Exit(), stop.Output())
	assert.Equal(t, writes, o.count("dynamodb:UpdateItem"))

	for _, c := range []struct {
		end  string
		code int
	}{{"PROTECTED", 1}, {"RUNNING", 0}} {
		start := o.Start(o.args("start fleet")...)
		o.serve(start, "fleet", "START_REQUESTED", c.end)
		assert.Equal(t, c.code, start.Exit())
		assert.Contains(t, start.Output(), "is "+c.end)
	}
}

func clusterNodes(t *testing.T, o operator) {
	head := o.launch("big", "HeadNode", 1)[0]
	o.addPclusterStack("big", head)
	o.addTable("big")
	o.launch("big-2", "Compute", 1)
	nodes := o.launch("big", "LoginNode", 1)
	for range 7 { // moto counts reservations to a page
		nodes = append(nodes, o.launch("big", "Compute", 15)...)
	}
	stale, silent := nodes[0].ID, nodes[1].ID
	o.put("big", "CLUSTER_CONFIG."+stale, "cluster_config_version", "old")
	for _, node := range nodes[2:] {
		o.put("big", "CLUSTER_CONFIG."+node.ID, "cluster_config_version", "new")
	}
	o.Write("chef/dna.json", `{"cluster": {"stack_name": "big", "node_type": "HeadNode", "cluster_config_version": "new"}}`)

	headNodeRole := []string{"cloudformation:DescribeStacks", "cloudformation:DescribeStackResource", "ec2:DescribeInstances", "dynamodb:BatchGetItem"}
	var found struct {
		ConfigVersion string `json:"config_version"`
		Blocking      []string
		Nodes         []struct {
			ID, Role      string
			PrivateIP     string `json:"private_ip"`
			ConfigVersion string `json:"config_version"`
		}
	}
	o.allowOnly(headNodeRole, func() { o.do(0, "nodes big --json --region us-east-1").Decode(t, &found) })
	require.Len(t, found.Nodes, 107)
	assert.Equal(t, []string{head.ID, head.PrivateIP, "HeadNode"}, []string{found.Nodes[0].ID, found.Nodes[0].PrivateIP, found.Nodes[0].Role})
	assert.Equal(t, []string{"new", "old"}, []string{found.ConfigVersion, found.Nodes[1].ConfigVersion})
	assert.Equal(t, []string{stale, silent}, found.Blocking)

	o.deny("cloudformation:DescribeStacks", func() { o.do(0, "nodes big", "apply configuration new: "+stale+" "+silent) })
	o.deny("dynamodb:BatchGetItem", func() { o.do(0, "nodes big", stale, "cannot tell which configuration") })
	o.deny("ec2:DescribeInstances", func() { o.do(1, "nodes big", "ec2:DescribeInstances") })
	o.do(1, "nodes bigg", "no cluster or stack bigg")
}

func clusterLogs(t *testing.T, o operator) {
	head, compute, group := o.launch("told", "HeadNode", 1)[0], o.launch("told", "Compute", 1)[0], stacks.LogGroup("told")
	o.addPclusterStack("told", head)
	ofHead := "ip-" + strings.ReplaceAll(head.PrivateIP, ".", "-") + "." + head.ID + "."
	ofCompute := "ip-" + strings.ReplaceAll(compute.PrivateIP, ".", "-")
	o.log(group, ofHead+"chef-client", "one", "two", "three", "four", "five")
	o.log(group, ofHead+"cfn-init", "\x1b[2Jinit")
	o.log(group, ofHead+"slurmctld", "controller")
	o.log(group, ofCompute+"."+compute.ID+".chef-client", "on compute")
	o.log(stacks.LogGroup("told-2"), ofHead+"chef-client", "another cluster's")
	messages := func(flags string) (all []string) {
		var result struct{ Events []struct{ Message string } }
		o.do(0, "logs told --json "+flags).Decode(t, &result)
		for _, event := range result.Events {
			all = append(all, event.Message)
		}
		return all
	}
	chef := []string{"one", "two", "three", "four", "five"}
	assert.Equal(t, chef, messages("--stream chef-client"))
	assert.Len(t, messages(""), 7)
	for _, node := range []string{compute.ID, compute.PrivateIP, ofCompute} {
		assert.Equal(t, []string{"on compute"}, messages("--node "+node))
	}
	assert.NotContains(t, o.do(0, "logs told --stream cfn-init", "[2Jinit").Stdout, "\x1b")
	o.do(1, "logs told --stream chef-clint", `did you mean "chef-client"`)
	o.do(1, "logs told --node i-0", ofCompute)
	o.deny("logs:GetLogEvents", func() { o.do(1, "logs told", "logs:GetLogEvents") })

	follow := o.Start(o.args("logs told --stream clustermgtd --follow")...)
	o.Eventually("the wait", func() bool { return strings.Contains(follow.Output(), "waiting for it") })
	for _, line := range []string{"first line", "second line"} {
		o.log(group, ofHead+"clustermgtd", line)
		o.Eventually(line, func() bool { return strings.Contains(follow.Output(), line) })
	}
	assert.Equal(t, 0, follow.Stop(os.Interrupt))
	assert.Equal(t, 1, strings.Count(follow.Output(), "first line"))

	_, err := cloudformation.NewFromConfig(o.config).DeleteStack(t.Context(), &cloudformation.DeleteStackInput{StackName: new("told")})
	require.NoError(t, err)
	assert.Equal(t, chef, messages("--stream chef-client"))
	o.allowOnly([]string{"logs:DescribeLogGroups", "logs:DescribeLogStreams", "logs:GetLogEvents"}, func() {
		assert.Equal(t, chef, messages("--node head --stream chef-client"))
	})
	o.do(1, "logs never", "there is no log group")
}

// withProvider sends CloudFormation's calls to the fake, as moto cannot run a custom resource.
func (o operator) withProvider() *stacks.Server {
	cloud := stacks.New(o.T)
	o.route("cloudformation", cloud.URL)
	text, err := os.ReadFile(filepath.Join(clitest.Top(o.T), "agent/internal/cluster/testdata/slurm.yaml"))
	require.NoError(o.T, err)
	o.Write("slurm.yaml", string(text))
	return cloud
}

func clusterUpdateWithAStop(t *testing.T, o operator) {
	cloud := o.withProvider()
	o.addTable("demo")
	o.do(0, "create demo -f slurm.yaml")
	nodes := o.launch("demo", "Compute", 2)
	o.put("demo", "CLUSTER_CONFIG."+nodes[0].ID, "cluster_config_version", "old")
	o.do(0, "nodes demo-hpc-agent", "apply configuration "+stacks.ConfigVersion+": "+nodes[0].ID+"\n") // in this release, one without an item is booting

	o.Write("slurm.yaml", strings.Replace(o.Read("slurm.yaml"), "c6i.large", "c6i.xlarge", 1))
	const refusal = `{"message": "Invalid cluster configuration.", "configurationValidationErrors": [` +
		`{"level": "ERROR", "type": "KeyPairValidator", "message": "no such key"}, {"level": "ERROR", "type": "InstanceTypeValidator", "message": "not offered"}]}`
	o.log(stacks.ProviderLogs, "2026/01/01/[$LATEST]1", "START", "[INFO] {'RequestType': 'Update'}", "[INFO]\t"+refusal, `[INFO] {"message": "of another cluster"}`)
	cloud.Set(stacks.Faults{Refusal: "ERROR: (truncated) " + refusal[len(refusal)-60:]})
	for _, c := range []struct {
		code int
		says string
	}{{1, "ERROR KeyPairValidator: no such key\n  ERROR InstanceTypeValidator: not offered"}, {0, "UPDATE_COMPLETE"}} {
		sent := len(cloud.Requests("UpdateStack"))
		update := o.Start(o.args("update demo -f slurm.yaml --stop-fleet --yes")...)
		o.Eventually("the stop", func() bool { return strings.Contains(update.Output(), "STOP_REQUESTED") })
		assert.Len(t, cloud.Requests("UpdateStack"), sent)
		o.serve(update, "demo", "STOP_REQUESTED", "STOPPED")
		o.serve(update, "demo", "START_REQUESTED", "RUNNING")
		assert.Equal(t, c.code, update.Exit())
		assert.Contains(t, update.Output(), c.says)
		assert.Len(t, cloud.Requests("UpdateStack"), sent+1)
	}

	o.setFleet("demo", "STOPPED")
	o.do(0, "scale demo --queue main --max 5 --stop-fleet --yes", "left stopped")
	assert.Equal(t, "STOPPED", o.fleet("demo")["status"])
}

func clusterFailedCreate(_ *testing.T, o operator) {
	cloud := o.withProvider()
	ofHead := "ip-10-0-0-4." + stacks.HeadNode + "."
	o.log(stacks.LogGroup("lost"), ofHead+"bootstrap_error_msg", "Failed to mount FSx. See chef-client.log")
	o.log(stacks.LogGroup("lost"), ofHead+"chef-client", "starting", "mount.lustre: Input/output error")
	cloud.Set(stacks.Faults{Cluster: "WaitCondition received failed message"})
	o.do(1, "create lost -f slurm.yaml", "Failed to mount FSx", "mount.lustre: Input/output error", "hpc-agent cluster logs lost")
	o.do(0, "delete lost --yes")
	o.do(0, "logs lost --stream chef-client", stacks.HeadNode+" chef-client: mount.lustre")

	cloud.Set(stacks.Faults{Cluster: "WaitCondition received failed message"})
	o.deny("logs:GetLogEvents", func() { o.do(1, "create lost -f slurm.yaml", "Root cause", "logs cannot be read", "logs:GetLogEvents") })
}
