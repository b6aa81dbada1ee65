package cluster_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/stacks"
)

// documented is the first code block of a language in the manual's page.
func documented(t *testing.T, language string) string {
	page, err := os.ReadFile(filepath.Join(clitest.Top(t), "docs", "clusters.md"))
	require.NoError(t, err)
	_, rest, found := strings.Cut(string(page), "```"+language+"\n")
	require.True(t, found)
	block, _, _ := strings.Cut(rest, "```")
	return block
}

func TestDocumentedCommandsRunWithinTheDocumentedPolicy(t *testing.T) {
	u, cloud := onAWS(t)
	cloud.Set(stacks.Faults{Fleet: "RUNNING"})
	for line := range strings.Lines(documented(t, "sh")) {
		u.do(0, strings.TrimPrefix(line, "hpc-agent cluster "))
	}
	var policy struct{ Statement []struct{ Action []string } }
	require.NoError(t, json.Unmarshal([]byte(documented(t, "json")), &policy))
	var allowed []string
	for _, statement := range policy.Statement {
		allowed = append(allowed, statement.Action...)
	}
	require.NotEmpty(t, cloud.Requests(""))
	for _, request := range cloud.Requests("") {
		assert.Contains(t, allowed, "cloudformation:"+request.Get("Action"))
	}
}

func TestDocumentedScriptBootstrapsWithoutInstanceMetadata(t *testing.T) {
	u := newUser(t)
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("needs curl")
	}
	binary, err := os.ReadFile(filepath.Join(clitest.Bin(t), "hpc-agent"))
	require.NoError(t, err)
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/hpc-agent" {
			asked.Add(1)
			http.NotFound(w, r)
			return
		}
		_, _ = w.Write(binary)
	}))
	defer server.Close()
	u.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT="+server.URL, "HPC_AGENT_DIR="+u.Path("agent"), "no_proxy=127.0.0.1")
	run := func(digest string) ([]byte, error) {
		script := exec.CommandContext(t.Context(), "bash", u.Write("bootstrap.sh", documented(t, "bash")), server.URL+"/hpc-agent", digest)
		script.Env = u.Env
		return script.CombinedOutput()
	}
	_, err = run(strings.Repeat("0", 64))
	require.Error(t, err)
	assert.NoFileExists(t, u.Path("agent/hpc-agent"))

	output, err := run(fmt.Sprintf("%x", sha256.Sum256(binary)))
	require.NoError(t, err, "%s", output)
	assert.Equal(t, "export SITE=demo\n", u.Read("agent/site.env"))
	assert.Zero(t, asked.Load())
}
