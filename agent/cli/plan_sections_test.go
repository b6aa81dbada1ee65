package cli_test

import (
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/preview"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func initOf(configs string) string { return "AWS::CloudFormation::Init: {" + configs + "}" }

func unfolded(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestChecksRunOnceAfterTheLastConfig(t *testing.T) {
	t.Parallel()
	n := templateNode(t, initOf(`configSets: {default: [a, b, a]},
  a: {commands: {c: {command: echo a >>$NODE/order}}, checks: {c: {command: "echo check $WORD >>order", cwd: $NODE, env: {WORD: one}}}},
  b: {commands: {c: {command: echo b >>$NODE/order}}}`))
	n.Expect(0, "cfn-init", "t.yaml")
	assert.Equal(t, "a\nb\na\ncheck one\n", n.Read("order"))
}

func TestAFailedCheckFailsTheInitAndStaysPrivate(t *testing.T) {
	t.Parallel()
	n := templateNode(t, initOf(`config: {checks: {a: {command: "echo hush; exit 3"}, b: {command: sleep 600, timeout: 50ms}, c: {command: touch $NODE/ran}}}`))
	said := applyTemplate(n, 1).Stderr
	assert.Contains(t, said, "hush\nin config/checks/a (exit status 3)")
	assert.Contains(t, said, "it did not end within 50ms\nin config/checks/b")
	assert.FileExists(t, n.Path("ran"))
	recorded := fmt.Sprintf("%+v", n.State())
	assert.Contains(t, recorded, "config/checks/a")
	assert.NotContains(t, recorded, "hush")
}

func TestAFaultInOurSectionsIsRefusedExceptByCfnInit(t *testing.T) {
	t.Parallel()
	for section, cause := range map[string]string{
		`checks: [a]`:                                    "write it like {NAME: {command: COMMAND}}",
		`checks: {a: "false"}`:                           "write it like {command: COMMAND}",
		`checks: {a: {cwd: /}}`:                          `needs the key "command"`,
		`checks: {a: {command: " "}}`:                    "would always succeed",
		`checks: {a: {command: "false", timeout: soon}}`: "such as 30s",
		`check: {a: {command: "false"}}`:                 `did you mean "checks"`,
		`undo: {mrak: "true"}`:                           `did you mean "mark"`,
		`undo: {mark: {command: "true"}}`:                "must be the command itself",
		`undo: {mark: ""}`:                               "needs a command",
		"reboot: \"unless:\u00a0true\"":                  "no-break space",
		`reboot: true`:                                   "write it like {unless: COMMAND}",
		`reboot: {if: "true"}`:                           `needs the key "unless"`,
	} {
		n := templateNode(t, initOf("config: {"+section+", "+marksRun+"}"))
		assertRefused(t, n, cause)
		n.Expect(0, "cfn-init", "t.yaml")
		assert.FileExists(t, n.Path("ran"), section)
	}
}

func TestNothingLandsWithoutItsDigest(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	n.Write("member", "text")
	clitest.Tool(t, n.Dir, "tar", "czf", "a.tgz", "member")
	archive := n.Read("a.tgz")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/labelled" {
			w.Header().Set("Content-Encoding", "gzip") // as Apache does for .tgz
		}
		if r.URL.Path == "/compressed" {
			w.Header().Set("Content-Encoding", "gzip")
			compressor := gzip.NewWriter(w)
			_, _ = compressor.Write([]byte(archive))
			_ = compressor.Close()
			return
		}
		sum := sha256.Sum256([]byte(archive))
		if r.URL.Path == "/s3" {
			w.Header().Set("X-Amz-Checksum-Sha256", base64.StdEncoding.EncodeToString(sum[:]))
		}
		_, _ = w.Write([]byte(archive))
	}))
	t.Cleanup(server.Close)
	right, wrong := fmt.Sprintf("%X", sha256.Sum256([]byte(archive))), strings.Repeat("0", 64)
	for i, source := range []string{"$NODE/a.tgz", server.URL + "/s3", server.URL + "/labelled", server.URL + "/compressed"} {
		for section, entry := range map[string]string{"sources": `"%s#sha256=%s"`, "files": `{source: "%s#sha256=%s"}`} {
			target := fmt.Sprint(section, i)
			apply := func(code int, digest string) string {
				n.Write("t.yaml", initOf(fmt.Sprintf("config: {%s: {$NODE/%s: "+entry+"}}", section, target, source, digest)))
				return applyTemplate(n, code).Stderr
			}
			assert.Contains(t, apply(2, "abc"), "64 hex digits")
			if i < 2 { // a plain server is asked again, with pauses
				assert.Contains(t, apply(1, wrong), "not the expected "+wrong)
			}
			assert.NoFileExists(t, n.Path(target))
			assert.NoDirExists(t, n.Path(target))
			apply(0, right)
			n.Expect(0, "plan", "--check")
		}
		assert.Equal(t, "text", n.Read(fmt.Sprintf("sources%d/member", i)))
		assert.Equal(t, archive, n.Read(fmt.Sprint("files", i)))
	}
	n = templateNode(t, initOf(`config: {sources: {$NODE/d: "$NODE/a.tgz#sha512=00"}}`))
	assertRefused(t, n, "never verified")
}

func TestAFileIsCopiedInItsTurn(t *testing.T) {
	t.Parallel()
	n := templateNode(t, initOf(`config: {files: {$NODE/a: {source: $NODE/key}, $NODE/b: {content: "new {{x}}"},
  $NODE/c: {source: $NODE/b, context: {x: text}}}}`))
	assert.Contains(t, applyTemplate(n, 1).Stderr, "no such file")
	n.Write("b", "old")
	require.NoError(t, os.Chmod(n.Write("key", "private"), 0o640))
	applyTemplate(n, 0)
	assert.Equal(t, "new text", n.Read("c"))
	info, err := os.Stat(n.Path("a"))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode())
}

func TestPlanSaysWhatAnUpdateTakesBack(t *testing.T) {
	t.Parallel()
	n := templateNode(t, initOf(`configSets: {default: [a], first: [c]}, c: {}, a: {
  files: {$NODE/gone: {content: x}, $NODE/moved: {content: x}, $NODE/boot: {content: x}, $NODE/cfn/own: {content: x}},
  commands: {undone: {command: echo 1}, lasting: {command: echo 2}, renamed: {command: echo 3}, mended: {command: echo 4}},
  undo: {undone: echo back, renamed: "true", mended: "true"}}`))
	applyTemplate(n, 0, "--configsets=first,default")
	n.Write("t.yaml", initOf(`configSets: {default: [b], first: [c]}, c: {files: {$NODE/boot: {content: x}}}, b: {
  files: {$NODE//moved: {content: x}}, commands: {other: {command: echo 3}, mended: {command: echo 5}},
  reboot: {unless: "true"}, checks: {up: {command: "true", env: {TOKEN: hush}}}}`))
	var move preview.Move
	n.Expect(0, "plan", "t.yaml", "--json").Decode(t, &move)
	assert.Empty(t, move.Removed, "only updates.configsets takes anything back")
	assert.Equal(t, []string{"b/commands/mended", "b/commands/other"}, preview.Names(move.Irreversible))

	n.Configure("metadata: t.yaml\nupdates: {configsets: [default]}")
	move = preview.Move{}
	n.Expect(0, "plan", "--json").Decode(t, &move)
	assert.Equal(t, []string{n.Path("gone"), "a/commands/undone"}, preview.Names(move.Removed))
	assert.Equal(t, []string{n.Path("cfn/own"), "a/commands/lasting"}, preview.Names(move.Left))
	assert.Equal(t, []string{"b/commands/mended"}, preview.Names(move.Irreversible))
	shown := unfolded(n.Expect(0, "plan").Stdout)
	assert.Contains(t, shown, "a/commands/undone: run echo back")
	assert.Contains(t, shown, "b/reboot/unless reboot, unless this succeeds: true b/checks/up run true (with only TOKEN; must succeed within 30s)")
}

func TestRollbackTellsWhatIsTakenBackFromWhatStays(t *testing.T) {
	t.Parallel()
	n := templateNode(t, initOf(`configSets: {default: [a]}, a: {files: {/both: {content: one}}}`))
	publishTemplate(n, 0)
	n.Write("t.yaml", initOf(`configSets: {default: [a], gpu: [b]}, b: {files: {/of-a-set: {content: x}}},
  a: {files: {/both: {content: two}, /added: {content: x}}, packages: {yum: {munge: []}}}`))
	publishTemplate(n, 0)
	var result struct {
		TakenBack  []string `json:"taken_back"`
		LeftBehind []string `json:"left_behind"`
	}
	n.Expect(0, "fleet", "rollback", "--to", n.Path("published.json"), "--json").Decode(t, &result)
	assert.Equal(t, []string{"/added"}, result.TakenBack)
	assert.Equal(t, []string{"/of-a-set", "a/packages/yum"}, result.LeftBehind)
}

func TestPlanPointsFromARebootToItsSection(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	for command, warned := range map[string]bool{
		`"test -e /done || sudo /sbin/reboot"`: true, `[shutdown, -r, now]`: true, `"(sleep 5; systemctl --no-block reboot) &"`: true,
		`"echo reboot"`: false, `"shutdown -c"`: false, `"systemctl enable reboot-notifier"`: false,
	} {
		output := runPlan(n, 0, n.Write("t.yaml", initOf("config: {commands: {a: {command: "+command+"}}}")))
		assert.Equal(t, warned, strings.Contains(strings.Join(output.Warnings, ""), "reboot: {unless: COMMAND}"), command)
	}
}

func TestNoDriftThroughALinkedFolder(t *testing.T) {
	t.Parallel()
	n := templateNode(t, initOf(`configSets: {default: [a, b]}, a: {files: {$NODE/link/f: {content: a}}}, b: {files: {$NODE/real/f: {content: b}}}`))
	n.Write("real/other", "")
	require.NoError(t, os.Symlink("real", n.Path("link")))
	applyTemplate(n, 0)
	n.Expect(0, "plan", "--check")
	n.Write("real/f", "a")
	n.Expect(1, "plan", "--check")
}
