// Package lifecycle follows a node through boots, updates and retries. It sees only what a user sees:
// the commands' output, and their effects on files.
package lifecycle

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

type node struct{ *clitest.CloudNode }

const following = "metadata: node.json\n"

// newNode has version 1 of the document in node.json.
func newNode(t *testing.T, settings string) node {
	t.Parallel()
	n := node{clitest.NewCloudNode(t)}
	n.configure(settings)
	n.Write("node.json", n.document("1"))
	return n
}

func (n node) configure(settings string) { n.Configure("node_id: n1\ninterval: 50ms\n" + settings) }

// document has configs that note their name and version for ran, and fail while a file no-NAME exists.
func (n node) document(version string) string {
	var configs []string
	for _, name := range []string{"base", "common", "driver", "tools"} {
		configs = append(configs, fmt.Sprintf(
			`%q: {"commands": {"a": {"cwd": %q, "command": "echo %[1]s%[3]s >> configs.runs; ! cat no-%[1]s"}}}`, name, n.Dir, version))
	}
	return fmt.Sprintf(`{"version": %q, "AWS::CloudFormation::Init": {"configSets": {"default": ["base", "common"],
		"gpu": ["common", "driver"], "dev": ["driver", "tools"], "shared": ["common"]}, %s}}`, version, strings.Join(configs, ", "))
}

// ran checks every config that has run so far, in order.
func (n node) ran(configs string) {
	n.T.Helper()
	require.Equal(n.T, configs, strings.Join(n.Runs("configs"), " "))
}

func (n node) is(state string) {
	n.T.Helper()
	status := n.Status()
	require.Equal(n.T, state, status.State, status.Error)
}

func (n node) once(code int, more ...string) {
	n.T.Helper()
	n.Expect(code, append([]string{"once", "--skip", "install"}, more...)...)
}

func (n node) pass() {
	n.T.Helper()
	n.Expect(0, "cfn-hup", "--no-daemon")
}

func (n node) loop() *clitest.Process { return n.Start("run", "--skip", "install") }

func (n node) remove(name string) { require.NoError(n.T, os.Remove(n.Path(name))) }
