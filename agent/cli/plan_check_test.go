package cli_test

import (
	"archive/tar"
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// drift maps the last part of each changed step's name to its differences.
func drift(n *clitest.Node, code int, args ...string) map[string]string {
	n.T.Helper()
	changed := map[string]string{}
	for _, step := range runPlan(n, code, append(args, "--check")...).Steps {
		if step.Changed {
			changed[filepath.Base(step.Name)] = strings.Join(step.Differences, " ")
		}
	}
	return changed
}

func appArchive(t *testing.T) string {
	t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range []string{"tool", "app.conf", "late"} {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: 3, Uid: os.Getuid(), Gid: os.Getgid()}))
		_, err := w.Write([]byte("tar"))
		require.NoError(t, err)
	}
	require.NoError(t, w.WriteHeader(&tar.Header{Name: "current", Typeflag: tar.TypeSymlink, Linkname: "tool"}))
	require.NoError(t, w.Close())
	return archive.String()
}

func TestCheckFindsEachKindOfDriftAndApplyingMendsIt(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	n.Write("www/app.tar", appArchive(t))
	n.Write("www/page", "hello {{name}}")
	server := httptest.NewServer(http.FileServer(http.Dir(n.Path("www"))))
	defer server.Close()
	n.Write("t.yaml", strings.ReplaceAll(`AWS::CloudFormation::Init:
  configSets: {default: [draft, final]}
  draft: {files: {$NODE/text: {content: draft, mode: "000640"}, $NODE/app/late: {content: draft}}}
  final:
    sources: {$NODE/app: URL/app.tar}
    files:
      $NODE/text: {content: final}
      $NODE/link: {content: text, mode: "120777"}
      $NODE/page: {source: URL/page, context: {name: you}}
      $NODE/app/app.conf: {content: mine}
    commands: {count: {command: echo >> $NODE/runs}}
`, "URL", server.URL))
	assert.Len(t, drift(n, 1, "t.yaml"), 6)
	assert.NoFileExists(t, n.Path("runs"))
	applyTemplate(n, 0)
	assert.Empty(t, drift(n, 0, "t.yaml"))

	edit := func(path string) error { return os.WriteFile(path, []byte("new"), 0o600) }
	chmod := func(path string) error { return os.Chmod(path, 0o604) } //nolint:gosec // any other mode
	relink := func(path string) error { _ = os.Remove(path); return os.Symlink("runs", path) }
	for _, c := range []struct {
		path             string
		change           func(string) error
		step, difference string
	}{
		{"text", edit, "text", "content"}, {"text", chmod, "text", "mode"}, {"text", os.Remove, "text", "missing"},
		{"link", relink, "link", "link"}, {"page", edit, "page", "content"}, {"app/app.conf", edit, "app.conf", "content"},
		{"app/tool", edit, "app", "content"}, {"app/tool", chmod, "app", "mode"}, {"app/tool", relink, "app", "type"},
		{"app/late", os.Remove, "app", "missing"}, {"app/current", relink, "app", "link"}, {"page", relink, "page", "type"},
	} {
		require.NoError(t, c.change(n.Path(c.path)))
		runs := n.Read("runs")
		assert.Equal(t, map[string]string{c.step: c.difference}, drift(n, 1), c.path)
		assert.Equal(t, runs, n.Read("runs"))
		applyTemplate(n, 0)
		assert.Empty(t, drift(n, 0), c.path)
	}

	server.Close()
	assert.Len(t, runPlan(n, 2, "--check").Errors, 3, "what cannot be fetched is not passed")
}

func TestCheckComparesOwners(t *testing.T) {
	t.Parallel()
	n := templateNode(t, `AWS::CloudFormation::Init: {config: {files: {$NODE/a: {content: x, owner: "64123", group: "64123"}}}}`)
	n.Write("a", "x")
	assert.Equal(t, map[string]string{"a": "owner group"}, drift(n, 1, "t.yaml"))
}

func TestCheckFollowsWhatWasLastApplied(t *testing.T) {
	t.Parallel()
	n := templateNode(t, `AWS::CloudFormation::Init:
  configSets: {default: [unused], setup: [one], update: [two]}
  unused: {files: {$NODE/unused: {content: x}}}
  one: {files: {$NODE/one: {content: !Ref Value}}}
  two: {files: {$NODE/two: {content: !Ref Value}}}
`)
	assert.Contains(t, runPlan(n, 2, "--check").Errors[0], "applied nothing yet")
	applyTemplate(n, 0, "--configsets", "setup", "--param", "Value=1")
	applyTemplate(n, 0, "--configsets", "update", "--param", "Value=1")
	assert.Equal(t, []string{"one", "two"}, runPlan(n, 0, "--check").Configs)
	assert.Contains(t, runPlan(n, 2, "--check", "t.yaml", "--configsets", "setup").Errors[1], "give --param NAME=VALUE for: Value")

	applyTemplate(n, 0, "--configsets", "update", "--param", "Value=2")
	n.Expect(1, "cfn-init", n.Write("refused.json", `{"AWS::CloudFormation::Init": {"config": {"files": {"relative": {"content": "x"}}}}}`))
	assert.Equal(t, []string{"two"}, runPlan(n, 0, "--check").Configs)
	info, err := os.Stat(n.Path("lib/hpc-agent/values/" + string(n.State().LastInit.Metadata)))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())

	// The Python cfn-init leaves only this file.
	n.Write("lib/cfn-init/data/metadata.json", `{"AWS::CloudFormation::Init": {"config": {"files": {"$NODE/python": {"content": "x"}}}}}`)
	assert.Equal(t, map[string]string{"python": "missing"}, drift(n, 1))
}

func TestCheckReadsTheStoredFormat(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	stored, err := os.ReadFile(clitest.Fixture(t, "v1/last-init.json"))
	require.NoError(t, err)
	n.Write("lib/hpc-agent/last-init.json", string(stored))
	assert.Equal(t, map[string]string{"site.conf": "missing"}, drift(n, 1))
	n.Write("lib/hpc-agent/last-init.json", string(stored[:20]))
	assert.Contains(t, runPlan(n, 2, "--check").Errors[0], "cannot be read")
}

func TestCheckOutlivesAFolderLinkThatVanishesMeanwhile(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	n.Write("release/app.conf", "mine")
	require.NoError(t, os.Symlink("release", n.Path("current")))
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { _ = os.Remove(n.Path("current")) }))
	defer server.Close()
	n.Write("a-page", "")
	n.Write("t.yaml", `AWS::CloudFormation::Init:
  config:
    files:
      $NODE/a-page: {source: `+server.URL+`/page}
      $NODE/current/app.conf: {content: mine}
`)
	assert.Equal(t, map[string]string{"app.conf": "missing"}, drift(n, 1, "t.yaml"))
}
