//go:build system

package release

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// outsideModule is the folder of an empty module that requires the checkout, and builds offline.
func outsideModule(t *testing.T) string {
	t.Helper()
	top, dir := clitest.Top(t), t.TempDir()
	clitest.Bin(t) // which fills the module cache
	clitest.Tool(t, top, "cp", "go.mod", "go.sum", dir)
	clitest.Tool(t, dir, "go", "mod", "edit", "-module=example.com/outside", "-require="+module+"@v0.0.0", "-replace="+module+"="+top)
	return dir
}

// outsideProgram is testdata/outside, built as a module of its own.
func outsideProgram(t *testing.T) string {
	t.Helper()
	return artifact(t, "outside-program", func(path string) {
		dir := outsideModule(t)
		clitest.Tool(t, ".", "cp", "testdata/outside/main.go", dir)
		clitest.Tool(t, dir, "env", "GOPROXY=off", "go", "build", "-ldflags=-s -w", "-o", path, ".")
	})
}

// outcome is what the outside program prints.
type outcome struct {
	Error   string
	IsInput bool
	Hooks   []struct {
		Current  bool
		Failures int
	}
}

func callFromOutside(t *testing.T, n *node, function, options string) (result outcome) {
	t.Helper()
	n.exec(outsideProgram(t), function, options).Decode(t, &result)
	return result
}

const (
	runner        = "opt/scripts/cfn-hup-runner.sh"
	virtualenvBin = "opt/pyenv/versions/3.12.8/envs/cfn_bootstrap_virtualenv/bin/"
)

func nodeToInstall(t *testing.T) *node {
	n := newNode(t, newBinary(t))
	n.Configure("install: {helpers: native}\nnode_id: a")
	return n
}

func assertInstalled(t *testing.T, n *node, binary string) {
	t.Helper()
	assert.Contains(t, n.Read(runner), binary)
	assert.NotContains(t, n.Read(runner), outsideProgram(t))
	want, err := filepath.EvalSymlinks(binary)
	require.NoError(t, err)
	for _, name := range tools {
		target, err := filepath.EvalSymlinks(n.Path(virtualenvBin + name))
		require.NoError(t, err)
		assert.Equal(t, want, target, name)
	}
}

func TestOnceInstallsTheBinaryOnPath(t *testing.T) {
	t.Parallel()
	n := nodeToInstall(t)
	require.Empty(t, callFromOutside(t, n, "agent.Once", "{}").Error)
	assertInstalled(t, n, n.Path("bin/hpc-agent"))
}

func TestRunInstallsTheBinaryOnPath(t *testing.T) {
	t.Parallel()
	n := nodeToInstall(t)
	n.start(outsideProgram(t), "agent.Run", "{}")
	n.Eventually("the install to end", func() bool { return len(n.status().Steps) > 0 })
	assertInstalled(t, n, n.Path("bin/hpc-agent"))
}

func TestOnceInstallsTheBinaryThatItIsGiven(t *testing.T) {
	t.Parallel()
	n := nodeToInstall(t)
	chosen := filepath.Join(t.TempDir(), "hpc-agent")
	require.NoError(t, os.Link(newBinary(t), chosen))
	require.Empty(t, callFromOutside(t, n, "agent.Once", fmt.Sprintf(`{"Binary": %q}`, chosen)).Error)
	assertInstalled(t, n, chosen)
}

func TestOnceNeedsABinaryOnlyToInstall(t *testing.T) {
	t.Parallel()
	n := nodeToInstall(t)
	n.Setenv("PATH=" + t.TempDir())
	refused := callFromOutside(t, n, "agent.Once", "{}")
	assert.True(t, refused.IsInput, "want agent.ErrInput, got %q", refused.Error)
	assert.NoFileExists(t, n.Path(runner))
	assert.NoFileExists(t, n.Path(virtualenvBin+"cfn-init"))

	assert.Empty(t, callFromOutside(t, n, "agent.Once", `{"Skip": ["install"]}`).Error)
	n.expect(0, "install")
	assert.Empty(t, callFromOutside(t, n, "agent.Once", "{}").Error)
}

// nodeWithWork has a hook that the next pass runs.
func nodeWithWork(t *testing.T, config, script string) *node {
	n := newNode(t, newBinary(t))
	n.Configure("metadata: metadata.json\nnode_id: a\n" + config)
	n.Write("metadata.json", document("1"))
	n.Hook("hook", script, "triggers=post.add,post.update")
	return n
}

func TestPassObeysTheTimeout(t *testing.T) {
	t.Parallel()
	n := nodeWithWork(t, "timeout: 2s", "sleep 15; touch outlasted")
	result := callFromOutside(t, n, "hup.Pass", "{}")
	assert.Equal(t, []string{"1"}, n.Runs("hook"))
	assert.NoFileExists(t, n.Path("outlasted"))
	assert.True(t, result.Error != "" || len(result.Hooks) == 1 && result.Hooks[0].Failures == 1, "the caller is not told: %+v", result)
}

func TestPassWritesTheFleetReport(t *testing.T) {
	t.Parallel()
	n := nodeWithWork(t, "fleet: {reports: reports}", failOnBad)
	for _, step := range []struct{ version, state string }{{"1", "current"}, {"bad", "failed"}} {
		n.Write("metadata.json", document(step.version))
		require.Empty(t, callFromOutside(t, n, "hup.Pass", "{}").Error)
		var status struct{ Nodes []nodeReport }
		n.expect(0, "fleet status --json").Decode(t, &status)
		require.Len(t, status.Nodes, 1)
		assert.Equal(t, step.state, status.Nodes[0].State)
	}
}
