package awsenv

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// largestReply is twice what BatchGetItem, the most talkative call, may return.
const largestReply = 32 << 20

// API is how the services of one region are called.
type API struct {
	// Config comes from Network.Config.
	Config aws.Config
	// Retry replaces the SDK's retries, which have no limit on an attempt and count throttling as failure.
	Retry retry.Policy
}

// ClientConfig is for making a client whose methods are given to Call.
func (a API) ClientConfig() aws.Config {
	config := a.Config
	config.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
	config.HTTPClient = checkedClient{config.HTTPClient}
	return config
}

// Call calls a method of one of the SDK's clients. It repeats a call that fails on the way, so a call that
// changes something needs a token or a condition.
func Call[Input, Output, Option any](
	ctx context.Context, api API, action string, method func(context.Context, *Input, ...Option) (*Output, error), input *Input,
) (*Output, error) {
	var output *Output
	err := api.Retry.Do(ctx, action, func(ctx context.Context) (err error) {
		output, err = method(ctx, input)
		if err != nil {
			return api.classify(plainError(ctx, err))
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", action, err)
	}
	return output, nil
}

// PreferNamedEndpoint turns FIPS and dual-stack off in the options of a client whose endpoint the user has named.
// The SDK refuses that pair, though the name may be that of a FIPS endpoint in a VPC.
func PreferNamedEndpoint(named *string, fips *aws.FIPSEndpointState, dualStack *aws.DualStackEndpointState) {
	if named != nil {
		*fips, *dualStack = aws.FIPSEndpointStateDisabled, aws.DualStackEndpointStateDisabled
	}
}

// checkedClient refuses a success that is not the service's. The SDK decodes an empty body, or any XML,
// as an empty list, so a proxy's page could pass for "there is none".
type checkedClient struct{ aws.HTTPClient }

func (c checkedClient) Do(request *http.Request) (*http.Response, error) {
	service, action := middleware.GetServiceID(request.Context()), middleware.GetOperationName(request.Context())
	if request.URL.Host == "" {
		return nil, badEndpoint(service)
	}
	response, err := c.HTTPClient.Do(request)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, largestReply))
	response.Body.Close()
	if err != nil {
		return nil, fmt.Errorf("the reply was cut short: %w", err)
	}
	if response.StatusCode < http.StatusMultipleChoices && !answers(request, action, body) {
		return nil, fmt.Errorf("the reply of %s is not %s's", request.URL.Host, service)
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}

func answers(request *http.Request, action string, body []byte) bool {
	if request.Header.Get("X-Amz-Target") != "" {
		return json.Valid(body)
	}
	var root struct{ XMLName xml.Name }
	return xml.Unmarshal(body, &root) == nil && root.XMLName.Local == action+"Response"
}

func badEndpoint(service string) error {
	return retry.Final(fault.Inputf("the endpoint set for %s is not a URL such as https://host", service))
}

// serviceError is a reply that is not a success. Its code is "" if it did not come from the service.
type serviceError struct {
	status        int
	code, message string
}

func (e *serviceError) Error() string {
	if e.code == "" {
		return fmt.Sprintf("HTTP %d %s", e.status, http.StatusText(e.status))
	}
	return e.code + ": " + e.message
}

// plainError takes the cause out of the several layers that the SDK puts around it.
func plainError(ctx context.Context, err error) error {
	if reply := Refusal(err); reply != nil {
		refusal := &serviceError{status: reply.StatusCode}
		// UnknownError is the SDK's word for a body without a code, such as a gateway's.
		if said, ok := errors.AsType[smithy.APIError](err); ok && said.ErrorCode() != "UnknownError" {
			refusal.code, refusal.message = said.ErrorCode(), said.ErrorMessage()
		}
		return refusal
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if sending, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok {
		return sending.Err
	}
	operation, ok := errors.AsType[*smithy.OperationError](err)
	switch {
	case !ok:
		return err
	case strings.Contains(err.Error(), "not a valid URI"), strings.Contains(err.Error(), "Failed to parse uri"):
		return badEndpoint(operation.ServiceID) // the SDK has no type for these
	}
	return operation.Err
}

func (a API) classify(err error) error {
	refusal, ok := errors.AsType[*serviceError](err)
	if !ok {
		return err
	}
	switch refusal.code {
	case "Throttling", "ThrottlingException", "RequestLimitExceeded", "ProvisionedThroughputExceededException":
		return retry.Throttled(err)
	case "ExpiredToken", "ExpiredTokenException", "RequestExpired":
		if cache, ok := a.Config.Credentials.(interface{ Invalidate() }); ok {
			cache.Invalidate()
		}
		return err
	case "RequestTimeout", "RequestTimeoutException":
		return err
	}
	switch {
	case refusal.status == http.StatusTooManyRequests:
		return retry.Throttled(err)
	case refusal.status >= http.StatusInternalServerError && refusal.status != http.StatusNotImplemented:
		return err
	}
	return retry.Final(err)
}

// ErrorCode is the service's code for its refusal of a Call, and "" for any other error.
func ErrorCode(err error) string {
	if refusal, ok := errors.AsType[*serviceError](err); ok {
		return refusal.code
	}
	return ""
}

// IsDenied reports whether a Call failed for want of an IAM permission.
func IsDenied(err error) bool {
	code := ErrorCode(err)
	return code == "AccessDenied" || code == "AccessDeniedException" || code == "UnauthorizedOperation"
}
