//go:build system

package system

import (
	"context"
	_ "embed"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// tableAddress is where a guest finds moto. testdata/acknowledge has it too.
const tableAddress = "127.0.0.1:8000"

//go:embed testdata/acknowledge
var acknowledgeStandIn string

// givenTable starts one moto on the host for all of a test's guests. They have no network, so it listens on a socket.
func givenTable(t *testing.T) guestFile {
	if *inGuest {
		return nil
	}
	node := clitest.NewNode(t)
	server := exec.CommandContext(t.Context(), hostProgram(t, "moto_server"), "-H", "unix://"+node.Path("socket"))
	server.Env = node.Env
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	node.Eventually("moto", func() bool { _, err := os.Stat(node.Path("socket")); return err == nil })
	return func(*testing.T) (name, path string) { return "moto", node.Path("socket") }
}

// serveTable relays to moto, and counts the agent's requests. Those may only read, and with the node's role.
func (m *machine) serveTable() (reads *atomic.Int64) {
	reads = new(atomic.Int64)
	relay := &httputil.ReverseProxy{
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", givenDir+"/moto")
		}},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: tableAddress})
			if signer := r.In.Header.Get("Authorization"); !strings.Contains(signer, "Credential=CHEF/") {
				reads.Add(1)
				assert.Contains(m.T, signer, "Credential=ROLEKEY1/")
				assert.Equal(m.T, "DynamoDB_20120810.GetItem", r.In.Header.Get("X-Amz-Target"))
			}
		},
	}
	go http.Serve(m.listen(tableAddress), relay) //nolint:errcheck // it ends with the guest
	return reads
}

// createTable also names its endpoint, in the way of the AWS CLI.
func (m *machine) createTable(cluster string) {
	m.write("/root/.aws/config", 0o600, "[default]\nservices = local\n[services local]\ndynamodb =\n  endpoint_url = http://"+tableAddress+"\n")
	m.NoError(createClusterTable(m.Context(), aws.Config{
		Region: "us-east-1", BaseEndpoint: new("http://" + tableAddress), HTTPClient: http.DefaultClient,
		Credentials: credentials.NewStaticCredentialsProvider("CHEF", "secret", ""),
	}, cluster))
}

func createClusterTable(ctx context.Context, config aws.Config, cluster string) error {
	_, err := dynamodb.NewFromConfig(config).CreateTable(ctx, &dynamodb.CreateTableInput{
		TableName: new("parallelcluster-" + cluster), BillingMode: types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: new("Id"), KeyType: types.KeyTypeHash}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: new("Id"), AttributeType: types.ScalarAttributeTypeS}},
	})
	return err
}
