package sharedstore

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const stranger = 4242

// layout makes top/outer/inner/file, all trusted.
func layout(t *testing.T) (top string) {
	top = t.TempDir()
	require.NoError(t, os.Chmod(top, 0o755))
	require.NoError(t, os.MkdirAll(top+"/outer/inner", 0o755))
	require.NoError(t, os.WriteFile(top+"/outer/inner/file", []byte("text"), 0o644))
	return top
}

func readTrusted(path, tag string) (Content, error) { return (&file{path: path}).readTrusted(tag) }

func TestOnlyWhatNobodyElseCouldChangeIsRead(t *testing.T) {
	t.Parallel()
	const plain = "outer/inner/file"
	cases := []struct {
		name, read string
		links      map[string]string
		modes      map[string]uint32
		foreign    string
		refusal    string
	}{
		{name: "plain", read: plain},
		{name: "sticky ancestor", read: plain, modes: map[string]uint32{"outer": 0o1777}},
		{name: "own links", read: "a/b", links: map[string]string{"a": "outer/../outer", "outer/b": "$TOP/" + plain}},
		{name: "own link in a sticky ancestor", read: "outer/a/file", links: map[string]string{"outer/a": "inner"}, modes: map[string]uint32{"outer": 0o1777}},
		{name: "group-writable file", read: plain, modes: map[string]uint32{plain: 0o664}, refusal: "file is writable by other users (mode 0664)"},
		{name: "world-writable file", read: plain, modes: map[string]uint32{plain: 0o646}, refusal: "chmod go-w"},
		{name: "unmounted share", read: plain, modes: map[string]uint32{"outer/inner": 0o1777}, refusal: "(mode 1777); mount the share"},
		{name: "empty unmounted share", read: "outer/inner/none", modes: map[string]uint32{"outer/inner": 0o1777}, refusal: "mount the share"},
		{name: "open ancestor", read: plain, modes: map[string]uint32{"outer": 0o777}, refusal: "outer is writable"},
		{name: "group-writable ancestor", read: plain, modes: map[string]uint32{"outer": 0o775}, refusal: "outer is writable"},
		{name: "link into an open folder", read: "a", links: map[string]string{"a": plain}, modes: map[string]uint32{"outer/inner": 0o1777}, refusal: "mode 1777"},
		{name: "link in an unmounted share", read: "outer/a", links: map[string]string{"outer/a": "inner/file"}, modes: map[string]uint32{"outer": 0o1777}, refusal: "mode 1777"},
		{name: "foreign file", read: plain, foreign: plain, refusal: "file is owned by user 4242"},
		{name: "foreign folder in a sticky one", read: plain, modes: map[string]uint32{"outer": 0o1777}, foreign: "outer/inner", refusal: "inner is owned by user 4242"},
		{name: "foreign link", read: "a/file", links: map[string]string{"a": "outer/inner"}, foreign: "a", refusal: "a is owned by user 4242"},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			top := layout(t)
			for name, target := range c.links {
				require.NoError(t, os.Symlink(strings.ReplaceAll(target, "$TOP", top), filepath.Join(top, name)))
			}
			for name, mode := range c.modes {
				require.NoError(t, unix.Chmod(filepath.Join(top, name), mode))
			}
			if c.foreign != "" && os.Lchown(filepath.Join(top, c.foreign), stranger, -1) != nil {
				t.Skip("only root can give a file away")
			}
			content, err := readTrusted(filepath.Join(top, c.read), "")
			if c.refusal == "" {
				require.NoError(t, err)
				assert.Equal(t, "text", string(content.Text))
				return
			}
			require.ErrorIs(t, err, ErrUntrusted)
			assert.ErrorContains(t, err, c.refusal)
		})
	}
}

func TestOddFilesAreErrorsAndLeakNothing(t *testing.T) {
	top := layout(t)
	require.NoError(t, unix.Mkfifo(top+"/pipe", 0o600))
	require.NoError(t, os.Symlink("loop", top+"/loop"))
	require.NoError(t, os.Symlink("/", top+"/root"))
	before, _ := os.ReadDir("/proc/self/fd")
	for name, said := range map[string]string{
		"pipe": "not a regular file", "outer": "not a regular file", "root": "not a regular file", "loop": "too many levels",
		"none/file": "no such file", "outer/inner/file/more": "not a directory",
	} {
		_, err := readTrusted(filepath.Join(top, name), "")
		assert.ErrorContains(t, err, said, name)
		assert.ErrorContains(t, err, filepath.Join(top, name))
	}
	after, _ := os.ReadDir("/proc/self/fd")
	assert.Len(t, after, len(before))
}

func TestAnUnchangedFileIsNotReadAgainButStillJudged(t *testing.T) {
	t.Parallel()
	top := layout(t)
	path := top + "/outer/inner/file"
	var content Content
	require.Eventually(t, func() bool { content, _ = readTrusted(path, ""); return content.Tag != "" }, time.Minute, 100*time.Millisecond)
	_, err := readTrusted(path, content.Tag)
	require.ErrorIs(t, err, ErrUnchanged)

	require.NoError(t, os.Chmod(top+"/outer", 0o777))
	_, err = readTrusted(path, content.Tag)
	require.ErrorIs(t, err, ErrUntrusted)
	require.NoError(t, os.Chmod(top+"/outer", 0o755))

	require.NoError(t, os.WriteFile(path, []byte("next"), 0o644))
	require.NoError(t, os.Chtimes(path, content.Modified, content.Modified))
	content, err = readTrusted(path, content.Tag)
	require.NoError(t, err)
	assert.Equal(t, "next", string(content.Text))
}

func TestAHungMountCostsOneCall(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g, mount := new(newGuard(Access{})).within(fileTime), make(chan struct{})
		var calls atomic.Int32
		read := func() (int32, error) {
			return guarded(context.Background(), g, "/share", func() (int32, error) {
				call := calls.Add(1)
				<-mount
				return call, nil
			})
		}
		start := time.Now()
		for range 100 {
			_, err := read()
			require.ErrorIs(t, err, ErrBlocked)
		}
		assert.Equal(t, fileTime, time.Since(start), "only the first read waits")
		assert.EqualValues(t, 1, calls.Load())

		close(mount)
		synctest.Wait()
		call, err := read()
		require.NoError(t, err)
		assert.EqualValues(t, 2, call, "the late result is not used")
	})
}

func TestAFolderIsWrittenAndReadWithoutFollowingLinks(t *testing.T) {
	t.Parallel()
	top := layout(t)
	folder, _ := OpenFolder(top+"/outer/reports", Access{})
	require.NoError(t, folder.Put(t.Context(), "a.json", []byte("a")))
	for _, name := range []string{"link.json", "replaced.json"} {
		require.NoError(t, os.Symlink(top+"/outer/inner/file", top+"/outer/reports/"+name))
	}
	require.NoError(t, unix.Mkfifo(top+"/outer/reports/pipe.json", 0o600))
	require.NoError(t, folder.Put(t.Context(), "replaced.json", []byte("b")))
	require.NoError(t, folder.Put(t.Context(), "big.json", make([]byte, MaxEntry+1)))

	entries, err := folder.Scan(t.Context(), ".json")
	require.NoError(t, err)
	found := map[string]string{}
	for _, entry := range entries {
		if found[entry.Name] = string(entry.Text); entry.Err != nil {
			found[entry.Name] = entry.Err.Error()
		}
	}
	assert.Equal(t, map[string]string{
		"a.json": "a", "replaced.json": "b", "link.json": "it is a link", "pipe.json": "it is not a regular file",
		"big.json": "larger than the limit of 40 KiB",
	}, found)
	target, _ := os.ReadFile(top + "/outer/inner/file")
	assert.Equal(t, "text", string(target))

	require.NoError(t, folder.Remove(t.Context(), "a.json", "a.json"))
	_, err = folder.Get(t.Context(), "a.json")
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestAnotherUsersLinkDoesNotRedirectAWrite(t *testing.T) {
	t.Parallel()
	top := layout(t)
	require.NoError(t, os.Symlink("outer", top+"/reports"))
	if os.Lchown(top+"/reports", stranger, -1) != nil {
		t.Skip("only root can give a link away")
	}
	folder, _ := OpenFolder(top+"/reports", Access{})
	assert.ErrorIs(t, folder.Put(t.Context(), "a.json", nil), ErrUntrusted)
	assert.NoFileExists(t, top+"/outer/a.json")
}

func TestContains(t *testing.T) {
	t.Parallel()
	for pair, want := range map[[2]string]bool{
		{"/s", "/s/m.json"}: true, {"/s/", "/s/a/m.json"}: true, {"/", "/m.json"}: true, {"/s/m", "/s/m"}: true,
		{"/s/reports", "/s/m.json"}: false, {"/s", "/s2/m.json"}: false, {"/b", "s3://b/m.json"}: false,
		{"s3://b", "s3://b/a/m.json"}: true, {"S3://b/a/", "s3://b/a/m.json"}: true,
		{"s3://b/a", "s3://b/a.json"}: false, {"s3://b/a", "s3://c/a/m.json"}: false,
	} {
		assert.Equal(t, want, Contains(pair[0], pair[1]), "%q", pair)
	}
}
