package fleet_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func TestRollbackGoesFurtherBackEachTime(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		assert.Empty(t, c.entries())
		s := newScripted(c, 1)
		s.Setenv("SUDO_USER=admin")
		publisher, _ := s.roll("--waves=1")
		s.fail("n0")
		require.Equal(t, 1, publisher.Exit())
		s.Expect(0, s.publishing("3", "-m", "third\x1b[2J")...)
		s.Cloud.PutResource("Node", fakecloud.Resource{Status: "UPDATE_IN_PROGRESS"})
		s.Expect(1, s.fromStack("Node")...)
		s.Expect(0, s.publishing("4")...)
		assert.Regexp(t, versionOf(t, "3")+"  published    admin\n    third\\^\\[", s.Expect(0, "fleet", "history").Stdout)

		for _, release := range []string{"3", "1"} {
			s.Expect(0, "fleet", "rollback")
			assert.JSONEq(t, releaseText(release), s.sharedText())
		}
		assert.Regexp(t, `^.{0,30}no version from before \w+;\n.{0,80}\n$`, s.Expect(1, "fleet", "rollback").Stderr)
		assert.Equal(t, []string{"published", "rolled-back", "rolled-back", "in-progress", "rolled-back", "failed", "published"}, s.outcomes())

		s.Expect(0, "fleet", "rollback", strings.ToUpper(s.candidate[:6]))
		assert.JSONEq(t, releaseText("2"), s.sharedText())
		assert.Contains(t, s.Expect(2, "fleet", "rollback", "xyz").Stderr, "no version")
		s.Expect(2, "fleet", "rollback", "")
	})
}

func TestTheHistoryIsPrivateBoundedAndTrusted(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	var entries []string
	for number := 50; number > 0; number-- {
		entries = append(entries, fmt.Sprintf(`{"number": %d, "version": "%016x", "outcome": "published"}`, number, number))
		require.NoError(t, os.Chmod(c.Write(fmt.Sprintf("share/metadata.json.history/%02d.json", number%50), "{}"), 0o600))
	}
	c.Write("share/metadata.json.history/index.json", `{"version": 1, "data": {"entries": [`+strings.Join(entries, ",")+`]}}`)
	c.Expect(0, c.publishing("1")...)
	assert.Contains(t, c.Expect(1, "fleet", "rollback").Stderr, "holds another version")
	c.Expect(0, c.publishing("2")...)
	assert.Len(t, c.entries(), 50)
	files, _ := filepath.Glob(c.metadata + ".history/*.json")
	assert.Len(t, files, 51)

	require.NoError(t, os.Chmod(c.metadata+".history/01.json", 0o666))
	assert.Contains(t, c.Expect(1, "fleet", "rollback").Stderr, "untrusted")

	require.NoError(t, os.RemoveAll(c.metadata+".history"))
	require.NoError(t, os.Chmod(c.metadata, 0o644))
	c.Expect(0, c.publishing("3")...)
	files, _ = filepath.Glob(c.metadata + ".history/*.json")
	require.Len(t, files, 3, "the index, the new document, and the one that was found in place")
	for _, file := range files {
		info, err := os.Stat(file)
		require.NoError(t, err)
		assert.EqualValues(t, 0o600, info.Mode())
	}
	c.Expect(0, "fleet", "rollback")
	assert.JSONEq(t, releaseText("2"), c.sharedText())
}

func TestTheStoredHistoryIsRead(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	require.NoError(t, os.CopyFS(c.metadata+".history", os.DirFS(clitest.Fixture(t, "v1/fleet-history"))))
	require.NoError(t, exec.CommandContext(t.Context(), "chmod", "-R", "go-w", c.Path("share")).Run())
	assert.Equal(t, "New MPI", c.entries()[0].Message)
	c.Expect(0, "fleet", "rollback") // though the shared copy itself is lost
	assert.JSONEq(t, releaseText("1"), c.sharedText())

	c.Write("share/metadata.json.history/index.json", "{")
	assert.Contains(t, c.Expect(0, c.publishing("3")...).Stderr, "remove it to start a new history")
}

func TestPublishingNeedsNoNewPermission(t *testing.T) {
	t.Parallel()
	deny := func(c *cluster, denied func(r *http.Request, key string) bool) {
		c.s3.Refuse(func(r *http.Request) (int, string) {
			if denied(r, strings.TrimPrefix(r.URL.Path, "/fleet/")) {
				return http.StatusForbidden, "AccessDenied"
			}
			return 0, ""
		})
	}
	c := onS3(t)
	deny(c, func(_ *http.Request, key string) bool { return key != "metadata/demo.json" })
	assert.Contains(t, c.Expect(0, c.publishing("1")...).Stderr, "warning: the history was not kept")

	// Without s3:ListBucket, S3 answers 403 for a missing key.
	stored := map[string]bool{}
	deny(c, func(r *http.Request, key string) bool {
		stored[key] = stored[key] || r.Method == http.MethodPut
		return r.Method == http.MethodDelete || key != "metadata/demo.json" && !stored[key]
	})
	assert.Empty(t, c.Expect(0, c.publishing("2")...).Stderr)

	deny(c, func(r *http.Request, _ string) bool { return r.Method != http.MethodPut })
	assert.Contains(t, c.Expect(1, c.publishing("3")...).Stderr, "may\nhold a rollout")
	assert.Contains(t, c.Expect(0, c.publishing("3", "--force")...).Stderr, "the history was not kept")
	assert.JSONEq(t, releaseText("3"), c.sharedText())
	c.s3.Refuse(nil)
	assert.Len(t, c.entries(), 3, "an index that cannot be read is not overwritten")
}

func TestDiffKeepsSecretsAndRollbackNamesWhatStays(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	const template = `
Parameters: {Key: {Type: String, NoEcho: true}}
Resources:
  Node:
    Metadata:
      release: @N@
      AWS::CloudFormation::Authentication: {a: {type: basic, username: u, password: pass-HIDDEN-@N@}}
      AWS::CloudFormation::Init:
        configSets: {default: [config, later]}
        unused: {files: {/etc/x: {content: HIDDEN-@N@, mode: "000600"}}}
        later: {files: {/etc/hpc-private: {content: HIDDEN-again-@N@}}}
        config:
          files:
            /etc/hpc-public: {content: "same\nslots = @N@\n"}
            /etc/hpc-private: {content: HIDDEN-@N@, mode: "000600", owner: user@N@}
            /etc/hpc-keyed: {content: !Sub "key ${Key} @N@\n", mode: "000644"}
            /etc/hpc-encoded: {content: @ENCODED@, encoding: base64, mode: "000644"}
            /etc/hpc-only-@N@: {source: "https://example.com/f?X-Amz-Signature=HIDDEN@N@"}
          commands:
            a: {command: !Sub "login ${Key} @N@", env: {TOKEN: HIDDEN-@N@}}
`
	var versions []string
	for _, n := range []string{"1", "2"} {
		encoded := base64.StdEncoding.EncodeToString([]byte("pass-HIDDEN-" + n + " decoded " + n))
		file := c.Write("node.yaml", strings.NewReplacer("@N@", n, "@ENCODED@", encoded).Replace(template))
		var result fleet.Publication
		c.Expect(0, "fleet", "publish", "--json", "--file", file, "--param", "Key=key-HIDDEN-"+n).Decode(t, &result)
		versions = append(versions, result.Version)
	}
	diff := c.Expect(0, "fleet", "diff").Stdout
	for _, shown := range []string{"-slots = 1\n    +slots = 2", "Node: release", "+user2", "+login **** 2", "+**** decoded 2", "env/TOKEN", "--show-private"} {
		assert.Contains(t, diff, shown)
	}
	assert.NotContains(t, diff+c.Expect(0, "fleet", "diff", "--json").Stdout, "HIDDEN")
	assert.Equal(t, diff, c.Expect(0, "fleet", "diff", versions[0]).Stdout)
	assert.Contains(t, c.Expect(0, "fleet", "diff", versions[1], versions[0], "--show-private").Stdout, "+HIDDEN-1")
	assert.Contains(t, c.Expect(0, "fleet", "diff", versions[1]).Stdout, "No difference")

	assert.Regexp(t, "take them back:\n  /etc/hpc-only-2\n", c.Expect(0, "fleet", "rollback").Stderr)
}

func TestAMessageKeepsNoKnownSecret(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 1)
	file := s.Write("node.yaml", `
Parameters: {Key: {Type: String, NoEcho: true}, Unused: {Type: String, NoEcho: true, Default: HIDDEN-unused}}
Resources:
  Node:
    Metadata:
      key: !Ref Key
      AWS::CloudFormation::Authentication: {a: {type: basic, username: u, password: HIDDEN-password}}
`)
	publish := []string{"fleet", "publish", "--file", file}
	s.Expect(0, append(publish, "--param=Key=HIDDEN-1", "-m", "HIDDEN-1 HIDDEN-password HIDDEN-unused")...)
	publisher := s.Start(append(publish, "--param=Key=HIDDEN-2", "--waves=1", "-m", "from HIDDEN-1 to HIDDEN-2")...)
	s.awaitOutput(publisher, "Wave 1 of")
	s.Expect(0, "fleet", "abort")
	s.Expect(0, "fleet", "rollback", "-m", "HIDDEN-1 has leaked")

	var messages []string
	for _, entry := range s.entries() {
		messages = append(messages, entry.Message)
	}
	assert.Equal(t, []string{"**** has leaked", "from **** to ****", "**** **** ****", ""}, messages)
}
