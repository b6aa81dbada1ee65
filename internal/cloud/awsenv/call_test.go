package awsenv_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// A cannedReply without a status never comes.
type cannedReply struct {
	status int
	body   string
}

// countedKeys are KEY0 until they are invalidated, then KEY1.
type countedKeys struct{ invalidated int }

func (k *countedKeys) Retrieve(context.Context) (aws.Credentials, error) {
	return aws.Credentials{AccessKeyID: fmt.Sprint("KEY", k.invalidated), SecretAccessKey: "secret"}, nil
}

func (k *countedKeys) Invalidate() { k.invalidated++ }

// serveReplies gives the replies in turn and then repeats the last. It passes on each request's Authorization.
func serveReplies(t *testing.T, replies ...cannedReply) (awsenv.API, chan string) {
	signatures := make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		next := replies[min(len(signatures), len(replies)-1)]
		signatures <- r.Header.Get("Authorization")
		if next.status == 0 {
			<-r.Context().Done()
			return
		}
		w.WriteHeader(next.status)
		fmt.Fprint(w, next.body)
	}))
	t.Cleanup(server.Close)
	return awsenv.API{
		Config: aws.Config{Region: "eu-west-1", BaseEndpoint: &server.URL, HTTPClient: server.Client(), Credentials: &countedKeys{}, RetryMaxAttempts: 9},
		Retry:  retry.Policy{Attempts: 2, Unit: time.Microsecond},
	}, signatures
}

func listTables(ctx context.Context, api awsenv.API) error {
	_, err := awsenv.Call(ctx, api, "ListTables", dynamodb.NewFromConfig(api.ClientConfig()).ListTables, nil)
	return err
}

func describeStacks(ctx context.Context, api awsenv.API) error {
	_, err := awsenv.Call(ctx, api, "DescribeStacks", cloudformation.NewFromConfig(api.ClientConfig()).DescribeStacks, nil)
	return err
}

func describeInstances(ctx context.Context, api awsenv.API) error {
	_, err := awsenv.Call(ctx, api, "DescribeInstances", ec2.NewFromConfig(api.ClientConfig()).DescribeInstances, nil)
	return err
}

func TestThrottlingUsesUpNoAttempts(t *testing.T) {
	throttled := cannedReply{400, `{"__type": "com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException", "message": "slow down"}`}
	api, signatures := serveReplies(t, throttled, throttled, cannedReply{502, "<html>"}, cannedReply{429, ""}, cannedReply{200, `{}`})
	require.NoError(t, listTables(t.Context(), api))
	assert.Len(t, signatures, 5)
}

func TestExpiredKeysAreFetchedAgain(t *testing.T) {
	api, signatures := serveReplies(t, cannedReply{400, `{"__type": "ExpiredTokenException"}`}, cannedReply{200, `{}`})
	require.NoError(t, listTables(t.Context(), api))
	assert.Contains(t, <-signatures, "Credential=KEY0/")
	assert.Contains(t, <-signatures, "Credential=KEY1/")
}

func TestRefusalsOfEachProtocol(t *testing.T) {
	for _, c := range []struct {
		call       func(context.Context, awsenv.API) error
		body, want string
	}{
		{listTables, `{"__type": "AccessDeniedException", "Message": "not you"}`, "ListTables: AccessDeniedException: not you"},
		{describeStacks, `<ErrorResponse><Error><Code>AccessDenied</Code><Message>not you</Message></Error></ErrorResponse>`, "DescribeStacks: AccessDenied: not you"},
		{describeInstances, `<Response><Errors><Error><Code>UnauthorizedOperation</Code><Message>not you</Message></Error></Errors></Response>`, "DescribeInstances: UnauthorizedOperation: not you"},
	} {
		api, signatures := serveReplies(t, cannedReply{403, c.body})
		err := c.call(t.Context(), api)
		assert.EqualError(t, err, c.want)
		assert.True(t, awsenv.IsDenied(err), c.body)
		assert.Len(t, signatures, 1)
	}
}

func TestAGatewaysReplyIsNotTheServices(t *testing.T) {
	for _, call := range []func(context.Context, awsenv.API) error{listTables, describeStacks, describeInstances} {
		for _, body := range []string{"", "<ListAllMyBucketsResult/>", "<html><body>Sign in</body></html>"} {
			api, _ := serveReplies(t, cannedReply{200, body})
			assert.ErrorContains(t, call(t.Context(), api), "is not ", body)

			api, signatures := serveReplies(t, cannedReply{502, body})
			err := call(t.Context(), api)
			assert.ErrorContains(t, err, ": HTTP 502 Bad Gateway (gave up after 2 attempts)", body)
			assert.Empty(t, awsenv.ErrorCode(err))
			assert.Len(t, signatures, 2, "the SDK adds no attempts of its own")
		}
	}
}

func TestAStalledAttemptIsAbandoned(t *testing.T) {
	api, _ := serveReplies(t, cannedReply{})
	api.Retry.Each = 50 * time.Millisecond
	assert.EqualError(t, listTables(t.Context(), api), "ListTables: no answer within 50ms (gave up after 2 attempts)")
}

func TestAnEndpointThatIsNoURLIsNotRetried(t *testing.T) {
	api, _ := serveReplies(t, cannedReply{200, `{}`})
	for _, endpoint := range []string{"localhost", "localhost:8000", "127.0.0.1:8000", "http://"} {
		api.Config.BaseEndpoint = &endpoint
		assert.EqualError(t, listTables(t.Context(), api), "ListTables: the endpoint set for DynamoDB is not a URL such as https://host", endpoint)
	}
}
