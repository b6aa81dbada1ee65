//go:build system

package release

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/released"
)

const module = "github.com/hpc-agent/hpc-agent"

// scratch holds what is built once for all tests. It lies beside their temporary folders, so that nodes
// can take hard links to the binaries.
var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp(os.Getenv("GOTMPDIR"), "hpc-agent-release-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

// artifacts has a *sync.Once for each file in scratch.
var artifacts sync.Map

// artifact is a file in scratch, made by the first test that asks for it.
func artifact(t *testing.T, name string, create func(path string)) string {
	t.Helper()
	path := filepath.Join(scratch, name)
	once, _ := artifacts.LoadOrStore(name, new(sync.Once))
	once.(*sync.Once).Do(func() { create(path) })
	require.FileExists(t, path, "another test failed to make it")
	return path
}

// copyOf uses cp. Written by this process, a program could be open in a child that is just starting, and
// then not run (ETXTBSY).
func copyOf(t *testing.T, name, binary string) string {
	t.Helper()
	return artifact(t, name, func(path string) { clitest.Tool(t, scratch, "cp", binary, path) })
}

// oldBinary is a release's hpc-agent.
func oldBinary(t *testing.T, release released.Release) string {
	t.Helper()
	return copyOf(t, string(release), release.Binary(t))
}

// newBinary is the checkout's hpc-agent.
func newBinary(t *testing.T) string {
	t.Helper()
	return copyOf(t, "new", filepath.Join(clitest.Bin(t), "hpc-agent"))
}

// forEachRelease runs a test of what a release has stored.
func forEachRelease(t *testing.T, test func(*testing.T, released.Release)) {
	t.Parallel()
	for _, release := range released.All() {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			test(t, release)
		})
	}
}

// assertKept allows additions only.
func assertKept(t *testing.T, old, current map[string]string) {
	t.Helper()
	for name, was := range old {
		if is, found := current[name]; !found {
			t.Errorf("%s (%s) is gone", name, was)
		} else {
			assert.Equal(t, was, is, "%s has changed", name)
		}
	}
}
