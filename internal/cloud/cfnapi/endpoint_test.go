package cfnapi_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// The proxy notes the host and connects to nothing.
func TestTheToolsAskTheFIPSOrDualStackHost(t *testing.T) {
	for setting, host := range map[string]string{
		"AWS_USE_FIPS_ENDPOINT=":          "cloudformation.us-east-2.amazonaws.com:443",
		"AWS_USE_FIPS_ENDPOINT=true":      "cloudformation-fips.us-east-2.amazonaws.com:443",
		"AWS_USE_DUALSTACK_ENDPOINT=true": "cloudformation.us-east-2.api.aws:443",
	} {
		t.Run(setting, func(t *testing.T) {
			var asked atomic.Value
			proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				asked.Store(r.Host)
				w.WriteHeader(http.StatusBadGateway)
			}))
			t.Cleanup(proxy.Close)
			node := clitest.NewNode(t)
			node.Setenv(setting)
			node.Start("cfn-get-metadata", "--stack", "s", "--resource", "r", "--region", "us-east-2",
				"--access-key", "K", "--secret-key", "secret", "--https-proxy", proxy.URL)
			node.Eventually("a request", func() bool { return asked.Load() != nil })
			assert.Equal(t, host, asked.Load())
		})
	}
}
