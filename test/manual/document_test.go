package manual

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/manualtest"
)

const otherConfig = "commands: {other: {command: 'true'}}\n"

// follower follows examples of the document's page, with their paths moved into its folder.
// test/system runs those that need root.
type follower struct {
	*clitest.Node
	page manualtest.Page
}

func newFollower(t *testing.T) follower {
	t.Parallel()
	n := follower{clitest.NewNode(t), manualtest.Page(read(t, "docs/document.md"))}
	n.Configure("metadata: published.json\nnode_id: n1\ninterval: 50ms\nupdates: {configsets: [default, $queue], settle: 0, reboot: true}")
	for _, folder := range []string{"cfn", "root/etc", "root/srv"} {
		require.NoError(t, os.MkdirAll(n.Path(folder), 0o755))
	}
	n.publish(otherConfig)
	n.Expect(0, "once", "--skip", "install")
	return n
}

func (n follower) example(heading string) string { return n.page.Example(n.T, heading) }

func (n follower) publish(sections string) {
	n.T.Helper()
	moved := strings.NewReplacer(manualtest.Share, "$NODE/share", "/etc/", "$NODE/root/etc/", "/opt/", "$NODE/root/opt/",
		"/srv/", "$NODE/root/srv/", "/run/", "$NODE/root/run/", "/proc/", "$NODE/root/proc/")
	n.Write("node.yaml", moved.Replace(manualtest.Document(sections)))
	n.Expect(0, "fleet", "publish", "--file", "node.yaml")
}

func (n follower) update(sections, state string) {
	n.T.Helper()
	n.publish(sections)
	n.Run("cfn-hup", "--no-daemon")
	status := n.Status()
	require.Equal(n.T, state, status.State, status.Error)
}

func (n follower) mode(name string) os.FileMode {
	info, err := os.Stat(n.Path(name))
	require.NoError(n.T, err)
	return info.Mode() &^ os.ModeDir
}

func (n follower) standIn(program, script string) {
	require.NoError(n.T, os.Chmod(n.Write("bin/"+program, "#!/bin/sh\n"+script+"\n"), 0o755))
	n.Setenv("PATH=" + n.Path("bin") + ":" + clitest.Bin(n.T) + ":/usr/bin:/bin")
}

// tarball has one file, and is returned with its digest.
func tarball(t *testing.T, member string) (content, digest string) {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	require.NoError(t, archive.WriteHeader(&tar.Header{Name: member, Mode: 0o644, Uid: os.Getuid(), Gid: os.Getgid()}))
	require.NoError(t, archive.Close())
	require.NoError(t, zipped.Close())
	return packed.String(), fmt.Sprintf("%x", sha256.Sum256(packed.Bytes()))
}

func TestEveryExampleOfTheDocumentPlansWithoutAWarning(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	examples := manualtest.Page(read(t, "docs/document.md")).Blocks("yaml")
	require.NotEmpty(t, examples)
	for _, example := range examples {
		n.Write("node.yaml", manualtest.Document(strings.ReplaceAll(example, "HEX", strings.Repeat("0", 64))))
		n.Expect(0, "plan", "node.yaml", "--strict")
	}
}

func TestExamplesOfSetsAndFiles(t *testing.T) {
	n := newFollower(t)
	n.update(n.example("Configs and config sets"), "ok")
	assert.Equal(t, "Welcome\n", n.Read("root/etc/motd"))
	n.update(n.example("files"), "ok")
	assert.Equal(t, "slots=64\n", n.Read("root/etc/site.link"))
	assert.NoFileExists(t, n.Path("root/etc/motd"))
}

func TestExampleOfSources(t *testing.T) {
	n := newFollower(t)
	archive, _ := tarball(t, "tool")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, archive) }))
	defer server.Close()
	n.update(strings.Replace(n.example("sources"), "https://example.com", server.URL, 1), "ok")
	assert.FileExists(t, n.Path("root/opt/tools/tool"))
}

func TestExamplesOfCommandsAndChecks(t *testing.T) {
	n := newFollower(t)
	n.update(n.example("checks"), "degraded")
	n.update(n.example("commands")+n.example("checks"), "ok")
	assert.Equal(t, os.ModeSticky|0o777, n.mode("root/srv/scratch"))
	n.update(n.example("commands"), "ok")
}

func TestExampleOfUndo(t *testing.T) {
	n := newFollower(t)
	n.update(n.example("undo"), "ok")
	assert.DirExists(t, n.Path("root/srv/cache"))
	n.update(otherConfig, "ok")
	assert.NoDirExists(t, n.Path("root/srv/cache"))
}

// rebootFor publishes sections that need a reboot, and plays it.
func (n follower) rebootFor(sections string, boot func()) {
	n.standIn("systemctl", `[ $1 != reboot ] || echo asked >>$NODE/reboot.runs`)
	before := n.Status().AppliedVersion
	n.publish(sections)
	loop := n.Start("run", "--skip", "install")
	n.AwaitRuns("reboot", "asked")
	n.AwaitTicks(1)
	loop.Stop(syscall.SIGTERM)
	boot()
	n.EndBoot()
	loop = n.Start("run", "--skip", "install")
	n.AwaitStatus("the new version", func(s clitest.Status) bool { return s.State == "ok" && s.AppliedVersion != before })
	loop.Stop(syscall.SIGTERM)
}

func TestExampleOfReboot(t *testing.T) {
	n := newFollower(t)
	required := n.Write("root/run/reboot-required", "")
	n.rebootFor(n.example("reboot"), func() { require.NoError(t, os.Remove(required)) })
	assert.Len(t, n.Runs("reboot"), 1)
}

func TestRecipeForAKernelSetting(t *testing.T) {
	n := newFollower(t)
	n.standIn("grubby", `case $2 in --args=*) echo "${2#--args=}" ;; esac >$NODE/arguments`)
	n.rebootFor(n.example("A kernel setting with a reboot"), func() { n.Write("root/proc/cmdline", "ro "+n.Read("arguments")) })
	assert.Equal(t, "hugepages=1024\n", n.Read("arguments"))
	n.update(otherConfig, "ok")
	assert.Empty(t, n.Read("arguments"))
}

func TestRecipeForOneQueue(t *testing.T) {
	for _, queue := range []string{"gpu", "cpu"} {
		t.Run(queue, func(t *testing.T) {
			n := newFollower(t)
			n.Write("chef/dna.json", `{"cluster": {"region": "us-east-1", "node_type": "ComputeFleet", "scheduler_queue_name": "`+queue+`"}}`)
			n.update(n.example("A setting for one queue"), "ok")
			assert.FileExists(t, n.Path("root/etc/profile.d/site.sh"))
			assert.Equal(t, queue == "gpu", n.Read("root/etc/profile.d/cuda.sh") != "")
		})
	}
}

func TestRecipeForATarball(t *testing.T) {
	n := newFollower(t)
	recipe := n.example("A tarball with a digest")
	first, firstDigest := tarball(t, "old")
	second, secondDigest := tarball(t, "new")
	n.Write("share/tools-1.0.tgz", first)
	n.Write("share/tools-2.0.tgz", second)
	n.update(strings.Replace(recipe, "HEX", secondDigest, 1), "degraded")
	assert.NoDirExists(t, n.Path("root/opt/tools"))
	n.update(strings.Replace(recipe, "HEX", firstDigest, 1), "ok")
	assert.FileExists(t, n.Path("root/opt/tools/old"))
	n.update(strings.NewReplacer("HEX", secondDigest, "tools-1.0", "tools-2.0").Replace(recipe), "ok")
	assert.FileExists(t, n.Path("root/opt/tools/new"))
	assert.NoFileExists(t, n.Path("root/opt/tools/old"))
}

func TestRecipeForASecret(t *testing.T) {
	n := newFollower(t)
	require.NoError(t, os.Chmod(n.Write("share/licence-1.key", "hunter2"), 0o600))
	n.update(n.example("A secret"), "ok")
	assert.Equal(t, "hunter2", n.Read("root/etc/licence.key"))
	assert.Equal(t, os.FileMode(0o400), n.mode("root/etc/licence.key"))
	assert.NotContains(t, n.Read("published.json"), "hunter2")
}
