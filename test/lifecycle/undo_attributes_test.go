package lifecycle

import (
	"encoding/hex"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func TestARollbackTakesAModeBackUnlessSomeoneHasSetAnother(t *testing.T) {
	t.Parallel()
	n := bootedOn(t, randomVersion{})
	require.NoError(t, os.Chmod(n.Path("tree/site.conf"), 0o640))
	version := func(attributes string) string {
		return fmt.Sprintf(`"files": {"$NODE/tree/site.conf": {"content": "1"%[1]s}, "$NODE/tree/new": {"content": "1"%[1]s},
			"$NODE/tree/edited": {"content": "1"%[1]s}}`, attributes)
	}
	n.moveTo(version(""))
	before := withoutBackups(n.tree())
	n.moveTo(version(`, "mode": "000666"`))
	require.Equal(t, "-rw-rw-rw- 1", n.tree()["site.conf"])
	require.NoError(t, os.Chmod(n.Path("tree/edited"), 0o600))

	require.Equal(t, "ok", n.moveTo(version("")).State)
	before["edited"] = "-rw------- 1"
	assert.Equal(t, before, withoutBackups(n.tree()))
	assert.Equal(t, "-rw-r----- 1", n.tree()["site.conf"])
}

func TestARollbackTakesAnOwnerBack(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	n := bootedOn(t, randomVersion{})
	owners := func() [2]uint32 {
		var stat unix.Stat_t
		require.NoError(t, unix.Stat(n.Path("tree/key"), &stat))
		return [2]uint32{stat.Uid, stat.Gid}
	}
	n.moveTo(`"files": {"$NODE/tree/key": {"content": "1", "owner": "4321", "group": "4322"}}`)
	require.Equal(t, [2]uint32{4321, 4322}, owners())
	n.moveTo(files("key", "1"))
	assert.Equal(t, [2]uint32{0, 0}, owners())
}

func TestAnOriginalComesBackWithItsExtendedAttributes(t *testing.T) {
	t.Parallel()
	n := bootedOn(t, randomVersion{})
	path := n.Path("tree/site.conf")
	if err := unix.Setxattr(path, "user.origin", []byte("image"), 0); err != nil {
		t.Skipf("the temporary folder has no extended attributes: %v", err)
	}
	assertBack := func() {
		t.Helper()
		value := make([]byte, len("image"))
		_, err := unix.Getxattr(path, "user.origin", value)
		require.NoError(t, err)
		assert.Equal(t, "image", string(value))
	}
	require.True(t, n.moveTo(files("site.conf", "1"), failing).Undone)
	assertBack()
	n.moveTo(files("site.conf", "2"))
	n.moveTo(files("other", "1"))
	assertBack()
}

func TestAFolderThatAFailedUpdatePutInALinksPlaceLeavesNoTrace(t *testing.T) {
	t.Parallel()
	n := bootedOn(t, randomVersion{files: []string{`"$NODE/tree/d": {"content": "1"}`}})
	n.moveTo(`"files": {"$NODE/tree/d": {"content": "elsewhere", "mode": "120777"}}`)
	before := n.tree()
	require.True(t, n.moveTo(files("d/b", "1"), failing).Undone)
	assert.Equal(t, before, n.tree())
}

func TestADroppedModeReturnsToThatOfTheBoot(t *testing.T) {
	t.Parallel()
	n := node{&clitest.CloudNode{Node: clitest.NewNode(t)}}
	n.configure(following + "init: {configsets: [boot]}\nupdates: {configsets: [up], settle: 0}\n")
	require.NoError(t, os.Mkdir(n.Path("cfn"), 0o755))
	publish := func(mode string) {
		n.publishInit(`"configSets": {"boot": ["a"], "up": ["b"]}, "a": {"files": {"$NODE/tree/key": {"content": "boot", "mode": "000600"}}},
			"b": {"files": {"$NODE/tree/key": {"content": "up"` + mode + `}}}`)
	}
	publish("")
	n.once(0)
	publish(`, "mode": "000666"`)
	n.passed()
	publish("")
	assert.Contains(t, n.Run("plan").Stdout, "An update to this version takes back")
	n.passed()
	assert.Equal(t, "-rw------- up", n.tree()["key"])
}

func TestADroppedModeOpensNoFileThatAnotherInitMadePrivate(t *testing.T) {
	t.Parallel()
	n := bootedOn(t, randomVersion{})
	private := func(mode string) string {
		return `"files": {"$NODE/tree/key": {"content": "1", "mode": "` + mode + `"}}`
	}
	n.Expect(0, "cfn-init", n.Write("other.json", `{"AWS::CloudFormation::Init": {"config": {`+private("000600")+`}}}`))
	n.moveTo(private("000400"))
	n.moveTo(files("key", "1"))
	assert.Equal(t, "-r-------- 1", n.tree()["key"])
}

func TestAnOriginalGainsNoACLFromItsFolder(t *testing.T) {
	t.Parallel()
	n := bootedOn(t, randomVersion{})
	// The kernel's form of u::rwx, u:4321:r, g::rx, m::rx, o::rx.
	acl, err := hex.DecodeString("02000000" + "01000700ffffffff" + "02000400e1100000" + "04000500ffffffff" + "10000500ffffffff" + "20000500ffffffff")
	require.NoError(t, err)
	if err := unix.Setxattr(n.Path("tree"), "system.posix_acl_default", acl, 0); err != nil {
		t.Skipf("the temporary folder has no ACLs: %v", err)
	}
	n.moveTo(files("site.conf", "1"))
	n.moveTo(files("other", "1"))
	require.Equal(t, pristine, n.Read("tree/site.conf"))
	_, err = unix.Getxattr(n.Path("tree/site.conf"), "system.posix_acl_access", nil)
	assert.ErrorIs(t, err, unix.ENODATA)
}
