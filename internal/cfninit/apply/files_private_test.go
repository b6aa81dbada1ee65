package apply

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

func TestABackupIsNoMoreReadableThanItsFile(t *testing.T) {
	t.Parallel()
	for mode, want := range map[string]uint32{"000600": 0o600, "000640": 0o640, "000644": 0o644, "000755": 0o644} {
		h := newHost(t)
		h.write("d/f", "old", 0o644)
		require.NoError(t, os.Link(h.path("d/f"), h.path("d/other-name")))
		require.NoError(t, h.apply(`files: {$DIR/d/f: {content: new, mode: %q}}`, mode))
		assert.Equal(t, "old", h.read("d/f.bak"))
		assert.Equal(t, want, h.attributes("d/f.bak").Mode, mode)
		assert.EqualValues(t, 0o644, h.attributes("d/other-name").Mode)
	}
}

func TestABackupIsClosedToTheFormerOwnerAndGroup(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	h := newHost(t)
	h.write("d/f", "old", 0o640)
	require.NoError(t, os.Chown(h.path("d/f"), 4242, 4343))
	require.NoError(t, h.apply(`files: {$DIR/d/f: {content: new, owner: "4444", group: "4545"}}`))
	assert.Equal(t, atomicfile.Attributes{UID: 0, GID: os.Getegid(), Mode: 0o600}, h.attributes("d/f.bak"))
}

func TestAPlantedFilePassesOnNeitherOwnerNorWriteAccess(t *testing.T) {
	t.Parallel()
	uid, gid := someoneElse()
	for name, prepare := range map[string]func(h *host) error{
		"sticky folder":  func(h *host) error { return os.Chmod(h.path("d/e"), os.ModeSticky|0o777) },
		"folder above":   func(h *host) error { return os.Chmod(h.path("d"), 0o775) },
		"through a link": func(h *host) error { return replaceByLink(h.path("d/e/f")) },
	} {
		for _, content := range []string{"old", "new"} {
			h := newHost(t)
			h.write("d/e/f", "old", 0o666)
			require.NoError(t, os.Chown(h.path("d/e/f"), uid, gid))
			require.NoError(t, os.Chmod(h.path("d/e/f"), os.ModeSetuid|0o777))
			require.NoError(t, prepare(h))
			require.NoError(t, h.apply(`files: {$DIR/d/e/f: {content: %s}}`, content))
			assert.Equal(t, content, h.read("d/e/f"))
			assert.Equal(t, atomicfile.Attributes{UID: os.Geteuid(), GID: os.Getegid(), Mode: 0o755}, h.attributes("d/e/f"), name)
		}
	}
}

func replaceByLink(path string) error {
	if err := os.Rename(path, path+"-target"); err != nil {
		return err
	}
	return os.Symlink(path+"-target", path)
}

func TestAPlantedFileWithEqualContentIsReplacedButIsNoChange(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.write("d/f", "same", 0o644)
	require.NoError(t, os.Link(h.path("d/f"), h.path("kept-by-another")))
	require.NoError(t, os.Chmod(h.path("d"), os.ModeSticky|0o777))
	require.NoError(t, h.apply(`files: {$DIR/d/f: {content: same, mode: "000600"}}`))
	assert.Empty(t, h.changed())
	assert.Equal(t, []string{"f"}, h.list("d"))
	assert.EqualValues(t, 0o644, h.attributes("kept-by-another").Mode)
	h.write("kept-by-another", "edited", 0o644)
	assert.Equal(t, "same", h.read("d/f"))
}
