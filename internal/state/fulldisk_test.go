package state_test

import (
	"io/fs"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

func TestRefusedWritesLeaveNoBlobs(t *testing.T) {
	t.Parallel()
	store := (&clitest.Node{T: t, Dir: t.TempDir()}).Store()
	put := func(s *state.State) { s.LastInit.Metadata = store.Blobs.Put(jsondoc.NewMap()) }
	require.NoError(t, store.Update(t.Context(), put))
	store.Write = func(string, []byte, fs.FileMode) error { return syscall.ENOSPC }
	require.Error(t, store.Update(t.Context(), put))
	named, _ := store.Blobs.Paths()
	require.Len(t, named, 2, "each copy of the document names one")

	require.Error(t, store.Require(t.Context(), put))
	left, _ := store.Blobs.Paths()
	assert.Equal(t, named, left)
}
