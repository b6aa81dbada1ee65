//go:build system

package system

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// A clusterGateway stands before moto and does what AWS would: it checks rights, throttles, and keeps pages short.
type clusterGateway struct {
	URL string

	mu      sync.Mutex
	allowed []string
	// calls counts requests by their action, such as ec2:DescribeInstances.
	calls map[string]int
	// backends are by service, with "" for all others.
	backends map[string]string
}

func newClusterGateway(t *testing.T, moto string) *clusterGateway {
	g := &clusterGateway{allowed: clusterDocumentedActions(t), calls: map[string]int{}, backends: map[string]string{"": moto}}
	server := httptest.NewServer(g)
	t.Cleanup(server.Close)
	g.URL = server.URL
	return g
}

// clusterDocumentedActions are those that the manual's IAM policy allows.
func clusterDocumentedActions(t *testing.T) (actions []string) {
	page, err := os.ReadFile(filepath.Join(clitest.Top(t), "docs", "clusters.md"))
	require.NoError(t, err)
	_, block, _ := strings.Cut(string(page), "```json\n")
	var policy struct{ Statement []struct{ Action []string } }
	require.NoError(t, json.NewDecoder(strings.NewReader(block)).Decode(&policy))
	for _, statement := range policy.Statement {
		actions = append(actions, statement.Action...)
	}
	return actions
}

// allowOnly replaces the caller's rights while a function runs.
func (g *clusterGateway) allowOnly(actions []string, while func()) {
	swap := func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.allowed, actions = actions, g.allowed
	}
	swap()
	defer swap()
	while()
}

func (g *clusterGateway) deny(action string, while func()) {
	g.allowOnly(slices.DeleteFunc(slices.Clone(g.allowed), func(other string) bool { return other == action }), while)
}

func (g *clusterGateway) route(service, backend string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.backends[service] = backend
}

func (g *clusterGateway) count(action string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.calls[action]
}

func (g *clusterGateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil { // the command was interrupted
		return
	}
	service := strings.Split(r.Header.Get("Authorization"), "/")[3]
	_, name, isJSON := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	form, _ := url.ParseQuery(string(body))
	if !isJSON {
		name = form.Get("Action")
	}
	action := service + ":" + name
	g.mu.Lock()
	g.calls[action]++
	allowed, throttled, backend := slices.Contains(g.allowed, action), g.calls[action]%3 == 1, cmp.Or(g.backends[service], g.backends[""])
	g.mu.Unlock()
	if throttled || !allowed {
		clusterRefuse(w, service, action, throttled)
		return
	}
	switch {
	case action == "ec2:DescribeInstances":
		form.Set("MaxResults", "5")
		body = []byte(form.Encode())
	case service == "logs" && !bytes.Contains(body, []byte(`"limit"`)):
		body = append([]byte(`{"limit": 2,`), body[1:]...)
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	target, _ := url.Parse(backend)
	(&httputil.ReverseProxy{Rewrite: func(request *httputil.ProxyRequest) { request.SetURL(target) }}).ServeHTTP(w, r)
}

// clusterRefuse answers in the words and the protocol of each service.
func clusterRefuse(w http.ResponseWriter, service, action string, throttled bool) {
	const jsonError = `{"__type": %q, "message": %q}`
	reply := map[string]struct{ format, denied, throttled string }{
		"cloudformation": {"<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", "AccessDenied", "Throttling"},
		"ec2":            {"<Response><Errors><Error><Code>%s</Code><Message>%s</Message></Error></Errors></Response>", "UnauthorizedOperation", "RequestLimitExceeded"},
		"dynamodb":       {jsonError, "AccessDeniedException", "ProvisionedThroughputExceededException"},
		"logs":           {jsonError, "AccessDeniedException", "ThrottlingException"},
	}[service]
	w.WriteHeader(http.StatusBadRequest)
	if throttled {
		fmt.Fprintf(w, reply.format, reply.throttled, "Rate exceeded")
	} else {
		fmt.Fprintf(w, reply.format, reply.denied, "not authorized to perform "+action)
	}
}
