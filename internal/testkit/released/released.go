// Package released builds hpc-agent's releases from git history, for tests of upgrades.
package released

import (
	"bytes"
	"context"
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
	binary, err := r.Build(t.Context(), clitest.Top(t))
	require.NoError(t, err)
	return binary
}

// Build is Binary outside a test. Top is the checkout.
func (r Release) Build(ctx context.Context, top string) (binary string, err error) {
	dir := filepath.Join(top, "build", "released", string(r))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, ".lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	binary = filepath.Join(dir, "hpc-agent")
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	source, err := os.MkdirTemp("", "released-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(source)
	for _, args := range [][]string{
		{"git", "-C", top, "archive", "--output", filepath.Join(source, "tree.tar"), string(r)},
		{"tar", "-xf", "tree.tar"},
		{"go", "build", "-ldflags=-s -w", "-o", binary + ".partial", "./cmd/hpc-agent"},
	} {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false", "GOWORK=off")
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("%q: %w\n%s", args, err, output)
		}
	}
	return binary, os.Rename(binary+".partial", binary)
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
