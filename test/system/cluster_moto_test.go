//go:build system

package system

import (
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// moto cannot run a custom resource without a real Lambda function, so a condition switches it off.
const clusterMotoTemplate = `
Description: PADDING
Parameters:
  Note: {Type: String}
Conditions:
  Never: !Equals [a, b]
Resources:
  Provider:
    Type: AWS::CloudFormation::Stack
    Properties: {TemplateURL: "https://site.s3.us-east-1.amazonaws.com/provider.json"}
  Setting:
    Type: AWS::SSM::Parameter
    Properties: {Name: note, Type: String, Value: !Ref Note}
  Cluster:
    Type: Custom::PclusterCluster
    Condition: Never
    Properties: {ServiceToken: unused, ClusterName: inner, ClusterConfiguration: {}}
Outputs:
  Note: {Value: !Ref Note}
`

const clusterMotoStandIn = `{"Resources": {"Topic": {"Type": "AWS::SNS::Topic"}}, "Outputs": {"HeadNodePrivateIP": {"Value": "10.0.0.4"}}}`

func clusterStartMoto(t *testing.T, node *clitest.Node) aws.Config {
	program := hostProgram(t, "moto_server")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().String()
	require.NoError(t, listener.Close())
	node.Setenv("AWS_ENDPOINT_URL=http://"+address, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=testsecret", "AWS_REGION=us-east-1")
	_, port, _ := net.SplitHostPort(address)
	server := exec.CommandContext(t.Context(), program, "-H", "127.0.0.1", "-p", port)
	server.Env = node.Env
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	node.Eventually("moto", func() bool {
		connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		return err == nil && connection.Close() == nil
	})
	return aws.Config{Region: "us-east-1", BaseEndpoint: new("http://" + address), Credentials: credentials.NewStaticCredentialsProvider("test", "testsecret", "")}
}

func TestClusterAgainstMoto(t *testing.T) {
	node := clitest.NewNode(t)
	config := clusterStartMoto(t, node)
	_, err := awsenv.S3(config).CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("site")})
	require.NoError(t, err)
	_, err = awsenv.S3(config).PutObject(t.Context(), &s3.PutObjectInput{Bucket: new("site"), Key: new("provider.json"), Body: strings.NewReader(clusterMotoStandIn)})
	require.NoError(t, err)
	_, err = cloudformation.NewFromConfig(config).CreateStack(t.Context(), &cloudformation.CreateStackInput{
		StackName: new("old"), TemplateBody: new(clusterMotoStandIn), Tags: []types.Tag{{Key: new("parallelcluster:version"), Value: new("3.11.1")}},
	})
	require.NoError(t, err)
	run := func(code int, line string) clitest.Result {
		return node.Expect(code, strings.Fields("cluster --poll-interval 50ms "+line)...)
	}
	output := func(name, key string) string {
		var described struct{ Outputs map[string]string }
		run(0, "describe --json "+name).Decode(t, &described)
		require.Contains(t, described.Outputs, key)
		return described.Outputs[key]
	}

	assert.Equal(t, "10.0.0.4", output("old", "HeadNodePrivateIP"))
	assert.Contains(t, run(1, "delete old --yes").Stderr, "read-only")
	assert.Contains(t, run(1, "create old --file "+filepath.Join(clitest.Top(t), "agent/internal/cluster/testdata/slurm.yaml")).Stderr, "old already exists")

	for name, padding := range map[string]int{"inline": 1, "uploaded": 60_000} {
		node.Write("stack.yaml", strings.Replace(clusterMotoTemplate, "Description: PADDING", "Metadata: {Padding: "+strings.Repeat("x", padding)+"}", 1))
		file := name + " --file stack.yaml --bucket site --timeout 1m"
		run(0, "create "+file+" --param Note=first")
		assert.Equal(t, "first", output(name, "Note"))
		assert.Contains(t, run(1, "create "+file+" --param Note=first").Stderr, "already exists")
		assert.Regexp(t, `(?s)`+name+` +CREATE_COMPLETE +- +hpc-agent`, run(0, "list").Stdout)
		assert.Equal(t, "No changes.\n", run(0, "update "+file).Stdout)
		assert.Contains(t, run(0, "update "+file+" --param Note=second").Stdout, `+  "Note": "second"`)
		assert.Equal(t, "second", output(name, "Note"))
		run(0, "delete "+name+" --yes --timeout 1m")
		run(1, "describe "+name)
	}
	assert.Regexp(t, `old +CREATE_COMPLETE +3.11.1 +pcluster`, run(0, "list").Stdout)
}
