// Package released builds hpc-agent's releases from git history, for tests of upgrades.
package released

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// A Release is a commit that users have run.
type Release string

// The releases. A program written to Latest's manual must keep working, and what any of them stored must open.
const (
	First  Release = "601cd46"
	Latest Release = "e8a4c51"
)

// All lists the releases, oldest first.
func All() []Release { return []Release{First, Latest} }

// File is the text of a file in the release's tree.
func (r Release) File(t testing.TB, path string) string {
	t.Helper()
	r.require(t)
	return clitest.Tool(t, clitest.Top(t), "git", "show", string(r)+":"+path)
}

// Binary is the path of the release's hpc-agent. It is built once, and kept in the checkout's build folder.
func (r Release) Binary(t testing.TB) string {
	t.Helper()
	r.require(t)
	top := clitest.Top(t)
	dir := filepath.Join(top, "build", "released", string(r))
	require.NoError(t, os.MkdirAll(dir, 0o755))
	lock := flock.New(filepath.Join(dir, ".lock"))
	require.NoError(t, lock.Lock())
	defer lock.Close()
	binary := filepath.Join(dir, "hpc-agent")
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	source := t.TempDir()
	clitest.Tool(t, top, "git", "archive", "--output", filepath.Join(source, "tree.tar"), string(r))
	clitest.Tool(t, source, "tar", "-xf", "tree.tar")
	clitest.Tool(t, source, "go", "build", "-ldflags=-s -w", "-o", binary+".partial", "./cmd/hpc-agent")
	require.NoError(t, os.Rename(binary+".partial", binary))
	return binary
}

// require skips the test in a shallow clone or a source archive, which only CI may not use.
func (r Release) require(t testing.TB) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "git", "-C", clitest.Top(t), "cat-file", "-e", string(r)+"^{commit}").CombinedOutput()
	if err == nil {
		return
	}
	missing := fmt.Sprintf("needs commit %s in git history; try `git fetch --unshallow` (%v %s)", r, err, bytes.TrimSpace(output))
	if os.Getenv("CI") == "true" {
		t.Fatal(missing)
	}
	t.Skip(missing)
}
