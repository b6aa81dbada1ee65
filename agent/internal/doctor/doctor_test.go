package doctor_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/doctor"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func healthy(t *testing.T) *clitest.CloudNode {
	t.Helper()
	n := clitest.NewCloudNode(t)
	n.Hook("hook", ":")
	n.Expect(0, "install", "--helpers", "native")
	return n
}

func examine(n *clitest.CloudNode, code int) []doctor.Check {
	n.T.Helper()
	var result struct{ Checks []doctor.Check }
	n.Expect(code, "doctor", "--json").Decode(n.T, &result)
	return result.Checks
}

func endpoint(n *clitest.CloudNode, url string) {
	n.Write("cfn/cfn-hup.conf", "[main]\nstack=demo\nurl="+url+"\n")
}

func initTool(n *clitest.CloudNode) string {
	found, _ := filepath.Glob(n.Path("opt/pyenv/versions/*/envs/*/bin/cfn-init"))
	require.Len(n.T, found, 1)
	return found[0]
}

func TestHealthyNodePassesEveryCheckAndIsLeftAlone(t *testing.T) {
	t.Parallel()
	n := healthy(t)
	before := n.Stamp(".")
	var names []string
	for _, check := range examine(n, 0) {
		if check.State != doctor.Skipped {
			assert.Equal(t, doctor.OK, check.State, check)
			names = append(names, check.Name)
		}
	}
	assert.Equal(t, []string{
		"config", "hooks", "install", "disk", "logs", "imds", "role", "proxy", "ca", "endpoint", "clock", "permission", "resource:hook", "updates",
	}, names)
	assert.Equal(t, before, n.Stamp("."))
}

func TestEachCheckFailsAloneAndForItsOwnReason(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		check, detail, fix string
		breakIt            func(n *clitest.CloudNode)
	}{
		{"config", `did you mean "region"`, "config file", func(n *clitest.CloudNode) { n.Configure("regoin: x") }},
		{"hooks", `did you mean "post.update"`, "correct the files", func(n *clitest.CloudNode) { n.Hook("hook", ":", "triggers=Post.Update") }},
		{"install", "cfn-init: no such file", "--helpers native", func(n *clitest.CloudNode) { require.NoError(t, os.Remove(initTool(n))) }},
		{"install", "No module named imp", "--helpers native", func(n *clitest.CloudNode) {
			tool := initTool(n)
			require.NoError(t, os.Remove(tool))
			require.NoError(t, os.Symlink(n.Write("broken", "#!/bin/sh\necho No module named imp; exit 1\n"), tool))
			require.NoError(t, os.Chmod(n.Path("broken"), 0o755))
		}},
		{"disk", "not a directory", "writable file system", func(n *clitest.CloudNode) {
			require.NoError(t, os.RemoveAll(n.Path("log")))
			n.Write("log", "")
		}},
		{"imds", "HTTP 403", "metadata endpoint", func(n *clitest.CloudNode) { n.Cloud.Outage(fakecloud.IMDS, fakecloud.Deny) }},
		{"role", `"node-role" is configured, but the instance has role "new"`, "role=new", func(n *clitest.CloudNode) { n.Cloud.SetRole("new") }},
		{"proxy", "cannot reach the proxy 127.0.0.1:1", "no_proxy", func(n *clitest.CloudNode) { endpoint(n, "https://cloudformation.invalid") }},
		{"ca", "holds no PEM certificate", "PEM file", func(n *clitest.CloudNode) { n.Write("cfn/ca-override.pem", "x") }},
		{"ca", "is not trusted", "ca-override.pem", func(n *clitest.CloudNode) {
			secure := fakecloud.NewTLS()
			n.T.Cleanup(secure.Close)
			endpoint(n, secure.URL)
		}},
		{"endpoint", "connection refused", "VPC endpoint", func(n *clitest.CloudNode) { endpoint(n, clitest.Nowhere) }},
		{"clock", "differs from the endpoint's by 1h", "chrony", func(n *clitest.CloudNode) {
			late := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Date", time.Now().Add(-90*time.Minute).UTC().Format(http.TimeFormat))
			}))
			n.T.Cleanup(late.Close)
			endpoint(n, late.URL)
		}},
		{"permission", "AccessDenied", "cloudformation:DescribeStackResource", func(n *clitest.CloudNode) {
			n.Cloud.Outage(fakecloud.CloudFormation, fakecloud.Deny)
		}},
		{"resource:lost", "Resource ContainerInstances does not exist", "logical id", func(n *clitest.CloudNode) {
			n.Hook("lost", ":", "path=Resources.ContainerInstances.Metadata")
		}},
		{"init", "Resource Nope does not exist", "init.resource", func(n *clitest.CloudNode) { n.Configure("init: {stack: demo, resource: Nope}") }},
		{"metadata", "absent.json", "fleet publish", func(n *clitest.CloudNode) { n.Configure("metadata: absent.json") }},
	} {
		t.Run(c.check, func(t *testing.T) {
			t.Parallel()
			n := healthy(t)
			c.breakIt(n)
			var failures []doctor.Check
			for _, check := range examine(n, 1) {
				if check.State == doctor.Failed {
					failures = append(failures, check)
				}
			}
			require.Len(t, failures, 1)
			assert.Equal(t, c.check, failures[0].Name)
			assert.Contains(t, failures[0].Detail, c.detail)
			assert.Contains(t, failures[0].Fix, c.fix)
			assert.Contains(t, n.Expect(1, "doctor").Stdout, "fix: "+failures[0].Fix)
		})
	}
}
