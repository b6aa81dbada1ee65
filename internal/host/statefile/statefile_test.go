package statefile_test

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

func TestARecordIsSavedWithItsFolder(t *testing.T) {
	t.Parallel()
	file := statefile.Record[[]string]{Path: t.TempDir() + "/new/folder/r.json", Version: 1}
	_, err := file.Load()
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, file.Save([]string{"a"}))
	loaded, err := file.Load()
	require.NoError(t, err)
	assert.Equal(t, []string{"a"}, loaded)
	info, err := os.Stat(file.Path)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o644), info.Mode())
}

func TestAnUnreadableRecordSaysWhy(t *testing.T) {
	t.Parallel()
	for text, kind := range map[string]error{
		"": statefile.ErrDamaged, "null": statefile.ErrDamaged, `{"version":1}`: statefile.ErrDamaged,
		`{"data":1}`: statefile.ErrDamaged, `{"version":1,"data":"x"}`: statefile.ErrDamaged,
		`{"version":2,"data":"x"}`: statefile.ErrNewer,
	} {
		_, err := statefile.Record[int]{Path: "r.json", Version: 1}.Decode([]byte(text))
		assert.ErrorIs(t, err, kind, text)
		assert.ErrorContains(t, err, "r.json")
	}
}

func TestAHugeFileIsDamagedAndNotRead(t *testing.T) {
	t.Parallel()
	path := t.TempDir() + "/r.json"
	require.NoError(t, os.WriteFile(path, nil, 0o644))
	require.NoError(t, os.Truncate(path, 20<<30))
	_, err := statefile.Record[int]{Path: path, Version: 1}.Load()
	require.ErrorIs(t, err, statefile.ErrDamaged)
	assert.ErrorContains(t, err, "64 MiB")
}

func TestAFailedWriteKeepsItsTextAndLeavesNothing(t *testing.T) {
	t.Parallel()
	path := t.TempDir() + "/taken"
	require.NoError(t, os.MkdirAll(path+"/by a folder", 0o755))
	first, second := statefile.WriteFile(path, nil, 0o644), statefile.WriteFile(path, nil, 0o644)
	require.ErrorContains(t, first, path)
	assert.EqualError(t, second, first.Error())
	entries, _ := os.ReadDir(filepath.Dir(path))
	assert.Len(t, entries, 1)
}

func TestALockExcludesUntilItIsReleased(t *testing.T) {
	t.Parallel()
	lock := statefile.Lock(t.TempDir() + "/new/a.lock")
	held, err := lock.Try()
	require.NoError(t, err)
	_, err = lock.Try()
	require.ErrorIs(t, err, statefile.ErrBusy)

	ended, cancel := context.WithCancel(t.Context())
	_, err = lock.Wait(ended, cancel)
	require.ErrorIs(t, err, context.Canceled)
	release, err := lock.Wait(t.Context(), held)
	require.NoError(t, err)
	release()
}

func TestAStampNoticesAReplacementWithTheSameContent(t *testing.T) {
	t.Parallel()
	path := t.TempDir() + "/r"
	missing := statefile.Stamp(path)
	require.NoError(t, statefile.WriteFile(path, []byte("x"), 0o644))
	written := statefile.Stamp(path)
	assert.NotEqual(t, missing, written)
	assert.Equal(t, written, statefile.Stamp(path))
	require.NoError(t, statefile.WriteFile(path, []byte("x"), 0o644))
	assert.NotEqual(t, written, statefile.Stamp(path))
}

func TestOnlyIDsOfOneKindCanDiffer(t *testing.T) {
	t.Parallel()
	id := statefile.NodeID{Kind: "instance", Value: "i-1"}
	assert.True(t, id.Differs(statefile.NodeID{Kind: "instance", Value: "i-2"}))
	assert.False(t, id.Differs(statefile.NodeID{Kind: "machine", Value: "m"}))
	assert.False(t, id.Differs(statefile.NodeID{}))
}
