// Package cfnapi makes a node's calls to CloudFormation in the very shape that the Python tools use,
// the only one in which AWS is known to accept the instance identity.
package cfnapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Policy is how hard a call tries. Patience is long because whole clusters boot, and are throttled, at once.
func Policy(log *zap.SugaredLogger) retry.Policy {
	return retry.Policy{Attempts: 5, Each: 10 * time.Second, Patience: 10 * time.Minute, Unit: time.Second, Log: log}
}

// Endpoint is override with a final slash, or else the region's endpoint.
func Endpoint(region, override string) (string, error) {
	if override == "" {
		return awsenv.RegionalCloudFormation(region)
	}
	if !isWebURL(override) {
		return "", fault.Inputf("%q is not an endpoint; write it like https://cloudformation.eu-west-1.amazonaws.com", secret.URL(override))
	}
	return strings.TrimSuffix(override, "/") + "/", nil
}

func isWebURL(text string) bool {
	parsed, err := url.Parse(text)
	return err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
}

// Client calls one endpoint. Signalling a wait condition needs neither Endpoint nor Signer.
type Client struct {
	Endpoint string
	Signer   awsenv.Signer
	HTTP     *http.Client
	Policy   retry.Policy
	// Wire, if set, hears of every reply, or with Quiet only of errors.
	Wire  *zap.SugaredLogger
	Quiet bool
}

// Error is a refusal by the API.
type Error struct {
	Type, Code, Message string
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

func refused(err error) error { return retry.Final(refusedError{err}) }

// IsRefused reports whether the service itself said no, as opposed to being out of reach or overloaded.
func IsRefused(err error) bool {
	_, is := errors.AsType[refusedError](err)
	return is
}

// Resource is one resource of a stack.
type Resource struct {
	// Metadata is JSON text, or "" if there is none.
	Metadata   string
	Status     string
	PhysicalID string
	Updated    time.Time
}

// Describe calls DescribeStackResource.
func (c *Client) Describe(ctx context.Context, stack, resource string) (Resource, error) {
	var found Resource
	query := url.Values{"StackName": {stack}, "LogicalResourceId": {resource}}
	err := c.call(ctx, "DescribeStackResource", query, func(body []byte) error {
		var reply struct {
			DescribeStackResourceResponse struct {
				DescribeStackResourceResult struct {
					StackResourceDetail *struct {
						Metadata, ResourceStatus, PhysicalResourceID string
						LastUpdatedTimestamp                         float64
					}
				}
			}
		}
		err := json.Unmarshal(body, &reply)
		detail := reply.DescribeStackResourceResponse.DescribeStackResourceResult.StackResourceDetail
		if err != nil || detail == nil {
			// Taking this for an empty resource would fire post.remove.
			return fmt.Errorf("the reply is not CloudFormation's: %.80q", body)
		}
		found = Resource{Metadata: detail.Metadata, Status: detail.ResourceStatus, PhysicalID: detail.PhysicalResourceID}
		if detail.LastUpdatedTimestamp != 0 {
			seconds, fraction := math.Modf(detail.LastUpdatedTimestamp)
			found.Updated = time.Unix(int64(seconds), int64(math.RoundToEven(fraction*1e6))*1e3).UTC()
		}
		return nil
	})
	return found, err
}

func (c *Client) call(ctx context.Context, action string, query url.Values, decode func([]byte) error) error {
	query.Set("Action", action)
	query.Set("Version", "2010-05-15")
	query.Set("ContentType", "JSON")
	address := c.Endpoint + "?" + strings.ReplaceAll(query.Encode(), "+", "%20")
	err := c.Policy.Do(ctx, action+" at "+c.Endpoint, func(attempt context.Context) error {
		request, err := http.NewRequestWithContext(attempt, http.MethodGet, address, nil)
		if err != nil {
			return retry.Final(err)
		}
		request.Header.Set("Accept", "application/json")
		if err := c.Signer.Sign(attempt, request); err != nil {
			return err
		}
		status, body, err := c.send(request)
		switch {
		case err != nil:
			return err
		case status == http.StatusOK:
			return decode(body)
		}
		return c.refusal(attempt, action, status, body)
	})
	if err != nil {
		return fmt.Errorf("%w (%s at %s)", err, action, c.Endpoint)
	}
	return nil
}

func (c *Client) send(request *http.Request) (status int, body []byte, err error) {
	response, err := c.HTTP.Do(request)
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err // it would quote the whole URL
		}
		return 0, nil, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, textfile.MaxSize)); err != nil {
		return 0, nil, fmt.Errorf("the reply was cut short: %w", err)
	}
	failed := response.StatusCode >= http.StatusMultipleChoices
	if c.Wire != nil && (failed || !c.Quiet) {
		target := *request.URL
		target.RawQuery = ""
		c.Wire.Debugf("Response: %d %s [headers: %v]", response.StatusCode, target.Redacted(), response.Header)
		if failed {
			c.Wire.Debugf("Response error: %.2000q", body)
		}
	}
	return response.StatusCode, body, nil
}

func (c *Client) refusal(ctx context.Context, action string, status int, body []byte) error {
	var reply struct{ Error *Error }
	var err error
	if json.Unmarshal(body, &reply) == nil && reply.Error != nil {
		err = reply.Error
	} else {
		reply.Error, err = new(Error), fmt.Errorf("HTTP %d: %.80q", status, body)
	}
	if code := reply.Error.Code; code == "AccessDenied" || code != "" && status == http.StatusForbidden {
		err = fmt.Errorf("%w; %s", err, c.Signer.Denied(ctx, code, "cloudformation:"+action))
	}
	switch reply.Error.Code {
	case "Throttling", "RequestLimitExceeded":
		return retry.Throttled(err)
	case "InvalidAccessKeyId", "InvalidClientTokenId":
		c.Signer.Forget()
		return retry.Throttled(err) // keys made by the same stack take a while to be known everywhere
	case "ExpiredToken", "ExpiredTokenException":
		c.Signer.Forget()
		return err
	case "AccessDenied":
		if signer, ok := c.Signer.(interface{ FallBack(context.Context) bool }); ok && signer.FallBack(ctx) {
			return err
		}
	}
	switch {
	case status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests:
		return retry.Throttled(err)
	case reply.Error.Type == "Sender":
		if status == http.StatusForbidden {
			c.Signer.Forget() // the instance may have been given another role
		}
		return refused(err)
	}
	return err
}
