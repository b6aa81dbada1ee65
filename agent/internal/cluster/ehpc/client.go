package ehpc

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	openapi "github.com/alibabacloud-go/darabonba-openapi/v2/client"
	"github.com/alibabacloud-go/darabonba-openapi/v2/utils"
	"github.com/alibabacloud-go/tea/dara"
	"github.com/aliyun/credentials-go/credentials/providers"

	"github.com/hpc-agent/hpc-agent/internal/version"
)

const largestReply = 16 << 20

// send makes one signed request, and returns the body of a reply that is a success.
func (s service) send(ctx context.Context, action string, q query, keys *providers.Credentials) ([]byte, error) {
	client, err := openapi.NewClient(&utils.Config{
		AccessKeyId: &keys.AccessKeyId, AccessKeySecret: &keys.AccessKeySecret, SecurityToken: &keys.SecurityToken,
		Endpoint: &s.host, UserAgent: new("hpc-agent/" + version.String()), HttpClient: transport{},
		// The host is final: no variable of the environment rewrites its domain.
		EndpointSuffix: new("aliyuncs.com"),
		// transport chooses the proxy. The library would add the proxy's password to the headers that the service gets.
		NoProxy: &s.host,
	})
	if err != nil {
		return nil, err
	}
	client.DisableSDKError = new(true) // or transport's errors would be flattened into text
	request := &utils.OpenApiRequest{Query: map[string]*string{}}
	for key, value := range q {
		if key == "TemplateBody" {
			request.Body = map[string]any{key: value}
		} else {
			request.Query[key] = &value
		}
	}
	result, err := client.DoRequestWithCtx(ctx, &utils.Params{
		Action: &action, Version: &s.version, Protocol: &s.scheme, Method: &s.method, Pathname: new("/"),
		Style: new("RPC"), AuthType: new("AK"), ReqBodyType: new("formData"), BodyType: new("binary"),
	}, request, &dara.RuntimeOptions{})
	if err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("%s: %w", s.host, context.Cause(ctx))
	}
	if err != nil {
		return nil, err
	}
	body, ok := result["body"].(io.Reader)
	if !ok {
		return nil, fmt.Errorf("the reply of %s has no body", s.host)
	}
	return io.ReadAll(body)
}

// transport replaces the library's HTTP client, which follows redirects and quotes the URL, with its
// passwords, in errors.
type transport struct{}

// Call returns an *apiError for a reply that is not a success. The library loses the status of one that is not JSON.
func (transport) Call(request *http.Request, _ *http.Transport) (*http.Response, error) {
	// A reused connection that drops would send a GET again, and E-HPC adds and releases nodes by GET.
	response, err := (&http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", request.Host, err)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, largestReply))
	response.Body.Close()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", request.Host, err)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		failure := &apiError{status: response.StatusCode}
		_ = json.Unmarshal(body, failure) // a gateway answers in HTML
		if milliseconds, err := strconv.Atoi(response.Header.Get("X-Acs-Retry-After")); err == nil {
			failure.retryAfter = min(time.Duration(milliseconds)*time.Millisecond, 30*time.Second)
		}
		return nil, failure
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, nil
}
