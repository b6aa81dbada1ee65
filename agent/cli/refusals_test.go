package cli_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

const marksRun = `commands: {mark: {command: touch $NODE/ran}}`

func withPassword(sections string) string {
	return `Parameters: {Site: {Type: String, Default: test}, Password: {Type: String, NoEcho: true}}
Resources: {Node: {Metadata: {"AWS::CloudFormation::Init": {config: {` + sections + `}}}}}`
}

// assertRefused has once and fleet publish give the cause and do nothing, and plan tell of it.
func assertRefused(t *testing.T, n *clitest.Node, cause string, args ...string) {
	t.Helper()
	planned := n.Expect(2, append([]string{"plan", "t.yaml", "--strict"}, args...)...)
	for _, result := range []clitest.Result{planned, applyTemplate(n, 2, args...), publishTemplate(n, 2, args...)} {
		assert.Contains(t, strings.Join(strings.Fields(result.Stderr), " "), cause)
		assert.NotContains(t, result.Stdout+result.Stderr, "hunter2")
	}
	assert.NoFileExists(t, n.Path("ran"))
	assert.NoFileExists(t, n.Path("published.json"))
}

func TestWhatWouldBeLostIsRefusedExceptByCfnInit(t *testing.T) {
	t.Parallel()
	const init, file = "AWS::CloudFormation::Init: ", `{$NODE/f: {content: x}}`
	for document, cause := range map[string]string{
		init + `{config: {file: ` + file + `, ` + marksRun + `}}`:                               `did you mean "files"`,
		init + `{config: {command: "true"}}`:                                                    `did you mean "commands"`,
		init + `{Config: {` + marksRun + `}}`:                                                   "never runs",
		init + `{config: {` + marksRun + `}, files: ` + file + `}`:                              "never runs",
		init + `{config: {files: {$NODE/f: {content: "{{resolve:ssm:p}}"}}, ` + marksRun + `}}`: "dynamic reference",
		init + `{config: {` + marksRun + "}}\nfiles: " + file:                                   "never applied",
		init + "\n config:\n  files: " + file + "\n  files: {}\n  " + marksRun:                  "replaces the same key on line 3; merge the two",
		`config: {` + marksRun + `}`:                                                            "never applied",
		`AWS::Cloudformation:Init: {config: {` + marksRun + `}}`:                                "did you mean",
		init + "{config: {files: {$NODE/f: {content: hunter2}}}}\n" + basicAuthentication:       "has no mode",
	} {
		n := templateNode(t, document)
		assertRefused(t, n, cause)
		n.Run("retry")
		assert.NoFileExists(t, n.Path("ran"), "after a retry")
		assert.NoFileExists(t, n.Path("f"), "after a retry")
		n.Run("cfn-init", "t.yaml")
		assert.Contains(t, n.Read("log/cfn-init.log"), "refuse this", document)
		assert.NotContains(t, n.Read("log/cfn-init.log"), "BUILD FAILED", document)
	}
}

const basicAuthentication = "AWS::CloudFormation::Authentication: {site: {type: basic, username: me, password: hunter2}}"

func TestCommentsAndUnselectedConfigsAreNotRefused(t *testing.T) {
	t.Parallel()
	n := templateNode(t, `AWS::CloudFormation::Init: {configSets: {default: [a], other: [b]}, b: {file: {/x: {}}},
  a: {comment: mine, checks: {up: {command: "true"}}, `+marksRun+`}}`)
	applyTemplate(n, 0)
	assert.FileExists(t, n.Path("ran"))
	assert.NotRegexp(t, "comment|checks", publishTemplate(n, 2).Stderr)
}

func TestAFileWithASecretNeedsAMode(t *testing.T) {
	t.Parallel()
	for _, body := range []string{
		`content: !Sub "p=${Password}"`, `content: {p: !Ref Password}`, `content: "{{p}}", context: {p: !Ref Password}`,
		`content: {Fn::Base64: !Sub "p=${Password}"}, encoding: base64`, `source: "http://127.0.0.1:1/t", context: {p: !Ref Password}`,
	} {
		n := templateNode(t, withPassword(`files: {$NODE/f: {`+body+`}}, `+marksRun))
		assertRefused(t, n, "holds a secret and has no mode", `--param=Password=hunter2"&`)
		assert.NoFileExists(t, n.Path("f"))
		n.Write("t.yaml", withPassword(`files: {$NODE/f: {mode: "000600", `+body+`}, $NODE/plain: {content: !Ref Site}}`))
		publishTemplate(n, 0, `--param=Password=hunter2"&`)
	}
}

func TestParameterFilesWithoutRealValuesAreRefused(t *testing.T) {
	t.Parallel()
	template := withPassword(`files: {$NODE/f: {content: !Sub "${Site} ${Password}", mode: "000600"}}, ` + marksRun)
	for parameters, cause := range map[string]string{
		"": "is empty or null", "null\r\n": "is empty or null", "Site:\n": "has no value",
		`[{"ParameterKey": "Site", "UsePreviousValue": true}]`:     "says UsePreviousValue",
		`[{"ParameterKey": "Password", "ParameterValue": "****"}]`: "asterisks",
	} {
		n := templateNode(t, template)
		assertRefused(t, n, cause, "--params", n.Write("p.json", parameters))
	}
	n := templateNode(t, template)
	n.Write("p.json", `[{"ParameterKey": "Site", "ParameterValue": "**", "UsePreviousValue": false}, {"ParameterKey": "Password", "UsePreviousValue": true}]`)
	applyTemplate(n, 0, "--params", "p.json", "--param", "Password=hunter2")
	assert.Equal(t, "** hunter2", n.Read("f"))
}

func TestAFileWithoutInitIsForHooksAlone(t *testing.T) {
	t.Parallel()
	const forHooks = "Site: lab\nusers: {ann: {shell: zsh}}"
	n := templateNode(t, forHooks)
	assert.Contains(t, applyTemplate(n, 2).Stderr, "has no AWS::CloudFormation::Init")
	assert.Contains(t, strings.Join(runPlan(n, 0, "t.yaml").Warnings, "\n"), "has no AWS::CloudFormation::Init")
	n.Hook("site", "true")
	applyTemplate(n, 0)
	publishTemplate(n, 0)

	n.Write("t.yaml", "AWS::CloudFormation::Init: {config: {"+marksRun+"}}")
	publishTemplate(n, 0)
	n.Write("t.yaml", forHooks)
	assert.Contains(t, publishTemplate(n, 2).Stderr, "--replace")
	assert.Contains(t, n.Read("published.json"), "mark")
	publishTemplate(n, 0, "--replace")

	n.Configure("metadata: " + n.Path("published.json") + "\nupdates: {configsets: [default]}")
	n.Write("t.yaml", "Site: other")
	for _, result := range []clitest.Result{applyTemplate(n, 2), publishTemplate(n, 2, "--replace")} {
		assert.Contains(t, result.Stderr, "updates.configsets")
	}
}

func TestASecretIsNotPublishedIntoAReadableCopy(t *testing.T) {
	t.Parallel()
	const plain = "AWS::CloudFormation::Init: {config: {}}\n"
	for _, document := range []string{
		strings.Replace(withPassword(`commands: {a: {command: !Sub "login ${Password}"}}`), "NoEcho", "Default: hunter2, NoEcho", 1),
		strings.Replace(withPassword(marksRun), "NoEcho", "Default: hunter2, NoEcho", 1),
		plain + basicAuthentication,
		`AWS::CloudFormation::Init: {config: {sources: {/a: "https://me:hunter2@127.0.0.1:1/a.tgz"}}}`,
	} {
		n := templateNode(t, plain)
		publishTemplate(n, 0)
		published, slot := n.Path("published.json"), n.Write("published.json.history/02.json", "{}")
		require.NoError(t, os.Chmod(slot, 0o644))
		n.Write("t.yaml", document)
		for _, mode := range []os.FileMode{0o644, 0o666} {
			require.NoError(t, os.Chmod(published, mode))
			assert.Contains(t, publishTemplate(n, 2).Stderr, "chmod o-r")
		}
		require.NoError(t, os.Chmod(published, 0o644))
		assert.Contains(t, publishTemplate(n, 2, "--waves", "1", "--reports", n.Path("reports")).Stderr, "chmod o-r")
		assert.NotContains(t, n.Read("published.json"), "hunter2")

		require.NoError(t, os.Chmod(published, 0o640))
		publishTemplate(n, 0, "--replace")
		assert.Contains(t, n.Read("published.json.history/02.json"), "hunter2")
		for path, want := range map[string]os.FileMode{published: 0o640, slot: 0o600} {
			info, err := os.Stat(path)
			require.NoError(t, err)
			assert.Equal(t, want, info.Mode())
		}

		n.Write("t.yaml", plain)
		publishTemplate(n, 0)
		require.NoError(t, os.Chmod(published, 0o644))
		assert.Contains(t, n.Expect(2, "fleet", "rollback", "--to", published).Stderr, "chmod o-r")
		assert.NotContains(t, n.Read("published.json"), "hunter2")
	}
}

func TestAHookPublishesNothingThatOthersCanWrite(t *testing.T) {
	t.Parallel()
	n := templateNode(t, withPassword(`commands: {a: {command: !Sub "echo ${Site}"}}`))
	n.Write("open/t.yaml", n.Read("t.yaml"))
	n.Write("open/p.yaml", "Site: lab")
	require.NoError(t, os.Chmod(n.Path("open"), 0o777))
	publish := "hpc-agent fleet publish --to $NODE/%[1]s.json %[2]s 2>$NODE/%[1]s.err\n"
	n.Write("publish.sh", fmt.Sprintf(publish, "document", "--file $NODE/open/t.yaml")+
		fmt.Sprintf(publish, "parameters", "--file $NODE/t.yaml --params $NODE/open/p.yaml")+
		"echo 'Site: piped' | "+fmt.Sprintf(publish, "trusted", "--file $NODE/t.yaml --params /dev/stdin"))
	n.Write("cfn/hooks.d/publish.conf", "[publish]\ntriggers=post.add, post.update\npath=Resources.Node.Metadata\naction=sh $NODE/publish.sh\n")
	for _, version := range []string{"1", "2"} {
		n.Expect(0, "once", "--skip", "install,init", "--metadata", n.Write("head.json", `{"version": `+version+`}`))
	}
	for _, refused := range []string{"document", "parameters"} {
		assert.Contains(t, n.Read(refused+".err"), "writable by other users")
		assert.NoFileExists(t, n.Path(refused+".json"))
	}
	assert.Contains(t, n.Read("trusted.json"), "echo piped")
	n.Expect(0, "fleet", "publish", "--file", "open/t.yaml", "--params", "open/p.yaml", "--to", n.Path("by-hand.json"))
}
