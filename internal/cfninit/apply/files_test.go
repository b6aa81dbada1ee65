package apply

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

// someoneElse is an owner that the test may give files to: only root can choose another.
func someoneElse() (uid, gid int) {
	if os.Geteuid() == 0 {
		return 4242, 4343
	}
	return os.Geteuid(), os.Getegid()
}

func TestNewFiles(t *testing.T) {
	t.Parallel()
	h, run := scripted(t)
	uid, gid := someoneElse()
	run.Expect("getent", "passwd", "--", "ldap").Stdout(fmt.Sprintf("ldap:*:%d:1::/:\n", uid))
	require.NoError(t, h.apply(`files: {$DIR/a/b/empty: {content: ""}, $DIR/a/json: {content: {}, mode: 640, owner: ldap},
		$DIR/a/setuid: {content: x, mode: "004750", owner: ldap, group: %d}}`, gid))
	assert.Equal(t, []string{"b", "json", "setuid"}, h.list("a"))
	assert.Equal(t, "{}", h.read("a/json"))
	assert.Equal(t, NewFileMode(), h.attributes("a/b/empty").Mode)
	assert.EqualValues(t, 0o640, h.attributes("a/json").Mode)
	assert.Equal(t, atomicfile.Attributes{UID: uid, GID: gid, Mode: 0o4750}, h.attributes("a/setuid"))
}

func TestReplacingKeepsModeOwnerAndABackup(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	uid, gid := someoneElse()
	h.write("d/f", "old", 0o640)
	h.write("d/f.bak", "older", 0o600)
	require.NoError(t, os.Chown(h.path("d/f"), uid, gid))
	before := h.attributes("d/f")
	require.NoError(t, h.apply(`files: {$DIR/d/f: {content: new}}`))
	assert.Equal(t, []string{"f"}, h.changed())
	assert.Equal(t, []string{"new", "old"}, []string{h.read("d/f"), h.read("d/f.bak")})
	assert.Equal(t, []atomicfile.Attributes{before, before}, []atomicfile.Attributes{h.attributes("d/f"), h.attributes("d/f.bak")})
	assert.Equal(t, []string{"f", "f.bak"}, h.list("d"))
}

func TestEqualContentIsLeftBe(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	long := strings.Repeat("x", 300<<10)
	h.write("d/differs", long+"a", 0o644)
	h.write("d/same", long, 0o644)
	before, _ := os.Stat(h.path("d/same"))
	require.NoError(t, h.apply(`files: {$DIR/d/same: {content: %s, mode: "000600"}, $DIR/d/differs: {content: %[1]sb}}`, long))
	after, _ := os.Stat(h.path("d/same"))
	assert.True(t, os.SameFile(before, after))
	assert.EqualValues(t, 0o600, after.Mode())
	assert.Equal(t, []string{"differs"}, h.changed())
	assert.Equal(t, long+"b", h.read("d/differs"))
	assert.Equal(t, []string{"differs", "differs.bak", "same"}, h.list("d"))
}

func TestLinks(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	uid, gid := someoneElse()
	h.write("d/secret", "kept", 0o600)
	h.write("d/folder/inside", "moved", 0o644)
	require.NoError(t, os.Symlink("d", h.path("alias")))
	require.NoError(t, os.Symlink("secret", h.path("d/was-link")))
	secret := h.attributes("d/secret")
	files := fmt.Sprintf(`files: {$DIR/d/relative: {content: secret, mode: "120777", owner: %d, group: %d},
		$DIR/d/dangling: {content: missing, mode: "120644"}, $DIR/d/folder: {content: ., mode: "120644"},
		$DIR/alias/secret: {content: $DIR/d/secret, mode: "120644"}, $DIR/d/was-link: {content: kept}}`, uid, gid)
	require.NoError(t, h.apply("%s", files))
	assert.Equal(t, []string{"dangling", "folder", "relative", "was-link"}, h.changed())
	assert.Equal(t, secret, h.attributes("d/secret"))
	assert.Equal(t, secret, h.attributes("d/was-link"))
	assert.Equal(t, uid, h.attributes("d/relative").UID)
	assert.Equal(t, []string{"kept", "moved"}, []string{h.read("d/relative"), h.read("d/folder.bak/inside")})
	target, _ := os.Readlink(h.path("d/was-link.bak"))
	assert.Equal(t, "secret", target)

	require.NoError(t, h.apply("%s", files))
	assert.Empty(t, h.changed())
}

func TestFailureLeavesLaterFilesUntouched(t *testing.T) {
	t.Parallel()
	for second, want := range map[string]string{
		`$DIR/d/b: {content: x}`:                 "is a folder",
		`$DIR/d/c: {content: x, owner: nobody2}`: "nobody2 is not a valid user name",
		`$DIR/d/c: {content: x, group: nobody2}`: "nobody2 is not a valid group name",
		`$DIR/d/c/e: {content: x}`:               "not a directory",
	} {
		h := newHost(t)
		h.write("d/b/x", "", 0o644)
		h.write("d/c", "old", 0o644)
		assert.ErrorContains(t, h.apply(`files: {$DIR/d/a: {content: x}, %s, $DIR/d/z: {content: x}}`, second), want)
		assert.Equal(t, []string{"a", "b", "c"}, h.list("d"), second)
		assert.Equal(t, "old", h.read("d/c"))
	}
}

func TestFilesAppearOneByOneAndAnInterruptionLeavesNoDrafts(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	var files string
	var want []string
	for n := range 2 * mostDrafts {
		files += fmt.Sprintf("$DIR/d/%03d: {content: x},", n)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h.Started = func(step string) {
		assert.NoFileExists(t, strings.TrimPrefix(step, "config/files"))
		if len(want) == mostDrafts+3 {
			cancel()
		} else {
			want = append(want, step[len(step)-3:])
		}
	}
	assert.ErrorIs(t, h.applyMetadata(ctx, plan.InitKey+": {config: {files: {"+files+"}}}"), context.Canceled)
	assert.Equal(t, want, h.list("d"))
}

func TestFileNamedLikeABackup(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.write("f", "old", 0o644)
	h.write("f.bak", "wanted", 0o644)
	require.NoError(t, h.apply(`files: {$DIR/f: {content: new}, $DIR/f.bak: {content: wanted}}`))
	assert.Equal(t, "wanted", h.read("f.bak"))
}

func TestABackupNeverBecomesALiveJob(t *testing.T) {
	t.Parallel()
	for path, backup := range map[string]string{
		"cron.d/job": ".job.bak~", "cron.daily/job.sh": ".job.sh.bak~", "sites-enabled/a.conf": ".a.conf.bak~", "any.d/job": ".job.bak~",
		"conf.d/a.conf": "a.conf.bak",
	} {
		h := newHost(t)
		h.write(path, "old", 0o644)
		require.NoError(t, h.apply(`files: {$DIR/%s: {content: new}}`, path))
		assert.ElementsMatch(t, []string{filepath.Base(path), backup}, h.list(filepath.Dir(path)))
		assert.Equal(t, "old", h.read(filepath.Join(filepath.Dir(path), backup)))
		assert.NotContains(t, h.log("cfn-init.log"), "WARNING")
	}
	h := newHost(t)
	h.write("cron.d/job.bak", "left by the Python tools", 0o644)
	require.NoError(t, h.apply(`files: {$DIR/cron.d/job: {content: new}}`))
	assert.Contains(t, h.log("cfn-init.log"), "[WARNING] "+h.path("cron.d/job.bak"))
}
