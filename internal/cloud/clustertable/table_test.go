package clustertable_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cloud/clustertable"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// expect serves pairs of a request and its reply, in order.
func expect(t *testing.T, pairs ...string) clustertable.Table {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if assert.NotEmpty(t, pairs) {
			assert.JSONEq(t, pairs[0], string(body))
			fmt.Fprint(w, pairs[1])
			pairs = pairs[2:]
		}
	}))
	t.Cleanup(server.Close)
	return clustertable.New(aws.Config{
		Region: "eu-west-1", BaseEndpoint: &server.URL, HTTPClient: server.Client(),
		Credentials: credentials.NewStaticCredentialsProvider("id", "secret", ""),
	}, retry.Policy{Attempts: 2, Unit: time.Microsecond}, "demo")
}

func key(id string) string { return `{"Id": {"S": "CLUSTER_CONFIG.` + id + `"}}` }

func item(id, version string) string {
	return `{"Id": {"S": "CLUSTER_CONFIG.` + id + `"}, "Data": {"M": {"cluster_config_version": {"S": "` + version + `"}, "status": {"S": "DEPLOYED"}}}}`
}

func TestOneNodesItem(t *testing.T) {
	request := `{"TableName": "parallelcluster-demo", "ConsistentRead": true, "Key": ` + key("i-1") + `}`
	table := expect(t, request, `{}`, request, `{"Item": `+item("i-1", "v2")+`}`)
	applied, err := table.Applied(t.Context(), "i-1")
	require.NoError(t, err)
	assert.Nil(t, applied)
	applied, err = table.Applied(t.Context(), "i-1")
	require.NoError(t, err)
	assert.Equal(t, &clustertable.Applied{Version: "v2", Status: "DEPLOYED"}, applied)
}

func TestUnreadKeysAreAskedForAgain(t *testing.T) {
	keys := func(list string) string {
		return `{"parallelcluster-demo": {"ConsistentRead": true, "Keys": [` + list + `]}}`
	}
	table := expect(t,
		`{"RequestItems": `+keys(key("i-1")+","+key("i-2")+","+key("i-3"))+`}`,
		`{"Responses": {"parallelcluster-demo": [`+item("i-1", "v1")+`]}, "UnprocessedKeys": `+keys(key("i-2"))+`}`,
		`{"RequestItems": `+keys(key("i-2"))+`}`,
		`{"Responses": {"parallelcluster-demo": [`+item("i-2", "v2")+`]}}`)
	all, err := table.AllApplied(t.Context(), []string{"i-1", "i-2", "i-3"})
	require.NoError(t, err)
	assert.Equal(t, map[string]clustertable.Applied{"i-1": {Version: "v1", Status: "DEPLOYED"}, "i-2": {Version: "v2", Status: "DEPLOYED"}}, all)
}
