package bundle_test

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/hpc-agent/hpc-agent/agent/internal/bundle"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

type unpacked struct {
	texts map[string]string
	files map[string]bundle.File
}

// unpack also checks that the manifest lists just what is there.
func unpack(t testing.TB, archive string) unpacked {
	t.Helper()
	plain, err := gzip.NewReader(strings.NewReader(archive))
	require.NoError(t, err)
	u := unpacked{map[string]string{}, map[string]bundle.File{}}
	for entries := tar.NewReader(plain); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		assert.Zero(t, header.Mode&0o077, header.Name)
		if _, name, _ := strings.Cut(header.Name, "/"); name != "" {
			text, err := io.ReadAll(entries)
			require.NoError(t, err)
			u.texts[name] = string(text)
		}
	}
	manifest, err := bundle.ManifestRecord().Decode([]byte(u.texts["manifest.json"]))
	require.NoError(t, err)
	listed := []string{"manifest.json"}
	for _, file := range manifest.Files {
		if u.files[file.Name] = file; file.Problem == "" {
			listed = append(listed, file.Name)
			assert.Len(t, u.texts[file.Name], file.Bytes, file.Name)
		}
	}
	assert.ElementsMatch(t, listed, slices.Collect(maps.Keys(u.texts)))
	return u
}

func take(n *clitest.Node, flags ...string) unpacked {
	n.T.Helper()
	return unpack(n.T, n.Expect(0, append([]string{"bundle", "--output", "-"}, flags...)...).Stdout)
}

func (u unpacked) lacks(t *testing.T, texts ...string) {
	t.Helper()
	for name, content := range u.texts {
		for _, text := range texts {
			assert.NotContains(t, content, text, name)
		}
	}
}

// newNode has a journal of its own, in place of this machine's.
func newNode(t *testing.T) *clitest.Node {
	t.Parallel()
	n := clitest.NewNode(t)
	n.Setenv("PATH=" + n.Path("bin") + ":" + clitest.Bin(t) + ":/usr/bin:/bin")
	require.NoError(t, os.Chmod(n.Write("bin/journalctl", "#!/bin/sh\ncat $NODE/journal\n"), 0o755))
	n.Write("journal", "2026-01-01T00:00:00+0000 node hpc-agent[1]: Following the hooks\n")
	return n
}

const failing = `
AWS::CloudFormation::Authentication: {site: {type: basic, username: me, password: pw9x}}
HpcAgent::Secrets: {Version: 1, Values: [noecho]}
AWS::CloudFormation::Init:
  config:
    files:
      $NODE/site.conf: {content: "licence-server-27000\nsay \"ünïcode\" twice\n"}
      $NODE/cfn/hooks.d/update.conf:
        mode: "000644"
        content: |
          [update]
          triggers=post.update
          path=Resources.Node.Metadata
          action=echo "$CFN_NEW_METADATA" pw9x noecho; exit 3
    commands:
      mount-scratch:
        command: |
          cat $NODE/site.conf
          id -u >&-
          echo no such $(echo device); exit 7
`

func TestABundleTellsWhyANodeFailedWithoutItsMetadata(t *testing.T) {
	n := newNode(t)
	n.Configure("metadata: node.yaml")
	n.Write("node.yaml", failing)
	n.Expect(1, "once", "--skip", "install")
	n.Run("cfn-hup", "--no-daemon")
	n.Write("node.yaml", failing+"Site: the-second-version\n")
	n.Run("cfn-hup", "--no-daemon")
	n.Write("node.yaml", "{}") // the node's own copies must do
	private := []string{"licence-server-27000", "twice", "id -u", "the-second-version", "pw9x", "noecho"}
	onNode := n.Read("log/cfn-init.log") + n.Read("log/cfn-hup.log")
	for _, text := range private {
		require.Contains(t, onNode, text)
	}

	result := n.Expect(0, "bundle", "--with-output")
	assert.Contains(t, result.Stdout, "A command's own output may")
	written, _ := filepath.Glob(n.Path("hpc-agent-*.tar.gz"))
	require.Len(t, written, 1)
	info, err := os.Stat(written[0])
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())

	u := unpack(t, n.Read(filepath.Base(written[0])))
	u.lacks(t, private...)
	for name, text := range map[string]string{
		"manifest.json": "A command's own output may", "versions.json": `"kernel"`, "status.json": `"state": "failed"`,
		"history.json": "hook update", "doctor.json": "exit status 7", "records.json": "state.json",
		"config/config.yaml": "metadata: node.yaml", "config/hooks.d/update.conf": `action=echo "$CFN_NEW_METADATA" **** ****; exit 3`,
		"logs/cfn-init.log": "Command mount-scratch ([metadata]) failed", "logs/cfn-init-cmd.log": "no such device",
		"logs/cfn-hup.log": "Action for update exited with 3", "logs/journal.log": "Following the hooks",
	} {
		assert.Contains(t, u.texts[name], text, name)
	}
}

func TestABundleHoldsNoKnownSecret(t *testing.T) {
	n := newNode(t)
	n.Setenv("https_proxy=me:LEAK%401@127.0.0.1:1", "AWS_SESSION_TOKEN=LEAK-2")
	n.Configure(`init: {signal: "http://127.0.0.1:1/wait?Signature=LEAK3&Expires=1"}
install: {source: "http://me:LEAK4@127.0.0.1:1/a.tar.gz"}
#db_password: LEAK5`)
	require.NoError(t, os.Chmod(n.Write("keys", "AWSAccessKeyId=AKID\nAWSSecretKey=LEAK/6\n"), 0o600))
	n.Write("other-keys", "AWSSecretKey = LEAK7\r\n")
	n.Write(".aws/credentials", "[default]\naws_secret_access_key = LEAK8\n")
	n.Write("cfn/cfn-hup.conf", "[main]\nstack=demo\nurl="+clitest.Nowhere+"\ncredential-file=$NODE/keys\n")
	const hook = "[a]\r\ntriggers=post.update\r\npath=Resources.Node.Metadata\r\n" +
		"action=DB_PASSWORD='LEAK 9' cfn-init -f $NODE/other-keys --secret-key LEAK10 --https-proxy me:LEAK11@127.0.0.1:1\r\n" +
		"  cfn-signal aHR0cHM6Ly9leGFtcGxlLmNvbS93YWl0P1NpZ25hdHVyZT1LEAKabcdefghijklmnop\r\n" +
		"  curl -H 'Authorization: Bearer LEAK12' http://127.0.0.1:1/\r\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(hook, "$NODE", n.Dir))
	require.NoError(t, err)
	n.Write("cfn/hooks.conf", utf16)
	// The Python tools mask nothing.
	n.Write("log/cfn-init.log", "2026-01-01 00:00:00,000 [INFO] saw LEAK@1 LEAK-2 LEAK%2F6 LEAK7 LEAK8 \x1b[2J\n"+
		"2026-01-01 00:00:01,000 [ERROR] Command old (run LEAK\nand LEAK) failed\n")
	n.Write("log/cfn-wire.log", "2026-01-01 00:00:00,000 [DEBUG] Response: 403 https://b.example/k?X=LEAK [headers: {'Set-Cookie': 'LEAK'}]\n"+
		"2026-01-01 00:00:00,000 [DEBUG] Response error: <CanonicalRequest>\nLEAK\n")
	n.Write("journal", "2026-01-01T00:00:00+0000 node hpc-agent[1]: Command old (run LEAK\n      and LEAK) failed\n")

	take(n).lacks(t, "LEAK", "\x1b", "\x00")
	u := take(n, "--with-output")
	u.lacks(t, "LEAK", "\x1b", "\x00")
	assert.Contains(t, u.texts["config/config.yaml"], "http://127.0.0.1:1/wait?****")
	assert.Contains(t, u.texts["config/hooks.conf"], "triggers=post.update\n")
	assert.Contains(t, u.texts["logs/cfn-init.log"], "saw **** **** **** **** ****")
	assert.Contains(t, u.texts["logs/cfn-wire.log"], "Response: 403 https://b.example/k")
}

func TestABundleHasTheLogOfParallelClustersTimerIfThereIsOne(t *testing.T) {
	n := newNode(t)
	const name = "logs/pcluster-check-update.log"
	assert.NotContains(t, take(n).files, name)
	n.Write("log/parallelcluster/pcluster-check-update.log", "Chef failed with DB_PASSWORD=LEAK\n")
	assert.Equal(t, "Chef failed with DB_PASSWORD=****\n", take(n, "--with-output").texts[name])
}

func TestABrokenNodeStillGivesABundle(t *testing.T) {
	n := newNode(t)
	n.Configure("interval: soon\nmetadata: share/node.json")
	n.Hang(n.Write("share/node.json", "{}"))
	n.Write("lib/hpc-agent/state.json", "\x00\x00")
	n.Write("lib/cfn-init/data/metadata.json", `{"a": {"b": ["half-written-value"], "password": "pw9x", "c": "cut of`)
	n.Write("log/cfn-init.log", "saw half-written-value and pw9x\n")
	n.Write("cfn/hooks.d/binary", "\xff\x00")
	require.NoError(t, syscall.Mkfifo(n.Path("log/cfn-hup.log"), 0o644))

	u := take(n, "--with-output", "--timeout", "2s")
	assert.Contains(t, u.texts["status.json"], "state.json was damaged")
	assert.Contains(t, u.texts["status.json"], "is not a duration")
	assert.Equal(t, "saw [metadata] and ****\n", u.texts["logs/cfn-init.log"])
	assert.Contains(t, u.files["doctor.json"].Problem, "timed out")
	assert.Contains(t, u.files["logs/cfn-hup.log"].Problem, "not a regular file")
	assert.Contains(t, u.files["config/hooks.d/binary"].Problem, "not UTF-8")
}

func TestAConfigFileThatCannotBeParsedIsInTheBundle(t *testing.T) {
	n := newNode(t)
	if _, err := os.Stat("/etc/cfn"); err == nil {
		t.Skip("without its paths, the node would be this machine")
	}
	n.Write("config.yaml", "init: {signal: https://example.com/?LEAK\n")
	u := take(n)
	u.lacks(t, "LEAK")
	assert.Contains(t, u.texts["config/config.yaml"], "init: {signal:")
	assert.Contains(t, u.texts["doctor.json"], "correct the config file")
	assert.Contains(t, u.files["status.json"].Problem, "config.yaml")
}

func TestLogsAreLeftOutIfTheMetadataCannotBeRead(t *testing.T) {
	n := newNode(t)
	n.Hang(n.Write("lib/cfn-init/data/metadata.json", `{"a": "licence-server-27000"}`))
	n.Write("log/cfn-init.log", "saw licence-server-27000\n")
	u := take(n, "--timeout", "1s")
	u.lacks(t, "licence")
	assert.Contains(t, u.files["logs/cfn-init.log"].Problem, "what to mask in it is not known")
}

func TestABundleIsBounded(t *testing.T) {
	n := newNode(t)
	n.Write("log/cfn-init.log", strings.Repeat("2026-01-01 00:00:00,000 [INFO] again\n", 100_000)+"the last line\n")
	n.Write("log/cfn-hup.log.1", "before the rotation\n")
	n.Write("log/cfn-hup.log", "after it\n")
	n.Write("cfn/hooks.conf", strings.Repeat("# a comment\n", 10_000))
	for i := range 60 {
		n.Write(fmt.Sprintf("cfn/hooks.d/%02d.conf", i), "# empty\n")
	}
	u := take(n, "--with-output")
	log := u.texts["logs/cfn-init.log"]
	assert.InDelta(t, 1<<20-50, len(log), 50)
	assert.True(t, strings.HasPrefix(log, "2026-") && strings.HasSuffix(log, "the last line\n"))
	assert.True(t, u.files["logs/cfn-init.log"].Cut && u.files["config/hooks.conf"].Cut)
	assert.LessOrEqual(t, u.files["config/hooks.conf"].Bytes, 64<<10)
	assert.Equal(t, "before the rotation\nafter it\n", u.texts["logs/cfn-hup.log"])
	assert.Equal(t, "11 more hook files are left out", u.files["config/hooks.d"].Problem)
}

func TestOutputIsAFileOrAFolderAndNeverALink(t *testing.T) {
	n := newNode(t)
	require.NoError(t, os.Symlink(n.Write("old.tgz", "old"), n.Path("link")))
	assert.Contains(t, n.Expect(2, "bundle", "--output", "link").Stderr, "not a regular file")
	assert.Contains(t, n.Expect(2, "bundle", "--output", "absent/a.tgz").Stderr, "cannot write to absent")
	n.Expect(2, "bundle", "--output", "-", "--json")
	for _, output := range []string{"old.tgz", "bin"} {
		var result struct{ Output string }
		n.Expect(0, "bundle", "--json", "--output", output).Decode(t, &result)
		assert.True(t, strings.HasPrefix(result.Output, output))
		assert.Contains(t, unpack(t, n.Read(result.Output)).texts["status.json"], "not-run")
	}
}

func TestAVersion1ManifestOpens(t *testing.T) {
	t.Parallel()
	file := bundle.ManifestRecord()
	file.Path = clitest.Fixture(t, "v1/bundle-manifest.json")
	manifest, err := file.Load()
	require.NoError(t, err)
	assert.Contains(t, manifest.Notice, "own output")
	assert.Equal(t, bundle.Manifest{
		Created: time.Date(2026, 12, 26, 9, 0, 0, 0, time.UTC), Host: "node7", Agent: "0.1.0", Notice: manifest.Notice,
		Files: []bundle.File{
			{Name: "versions.json", Bytes: 142},
			{Name: "doctor.json", Source: "hpc-agent doctor", Problem: "timed out after 1m0s"},
			{Name: "logs/cfn-init.log", Source: "/var/log/cfn-init.log", Bytes: 1048550, Cut: true},
		},
	}, manifest)
}
