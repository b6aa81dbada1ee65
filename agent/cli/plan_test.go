package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

type planOutput struct {
	Configs, Errors, Warnings, Unresolved, Missing []string
	Steps                                          []struct {
		Name, Summary, Diff, When string
		Changed                   bool
		Differences               []string
	}
	Hooks []map[string]any
}

func runPlan(n *clitest.Node, code int, args ...string) (output planOutput) {
	n.T.Helper()
	n.Expect(code, append([]string{"plan", "--json"}, args...)...).Decode(n.T, &output)
	return output
}

func TestPlanShowsEverySectionAndChangesNothing(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	short, err := os.MkdirTemp("/tmp", "") //nolint:usetesting // with the test's name in their paths, lines would be folded
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(short) })
	n.Dir = short
	require.NoError(t, os.Chmod(n.Write("app.conf", "port=1\nhost=a\n"), 0o644))
	n.Write("doc.yaml", `
AWS::CloudFormation::Authentication: {web: {type: basic, username: me, password: hunter2}}
AWS::CloudFormation::Init:
  config:
    packages: {yum: {munge: [], slurm: "23.11"}}
    groups: {app: {gid: 50}}
    users: {app: {groups: [app]}}
    sources: {$NODE/app: "http://127.0.0.1:1/app.tgz?Signature=hush"}
    files:
      $NODE/app.conf: {content: "port=2\nhost=a\n", mode: "000664"}
      $NODE/link: {content: app.conf, mode: "120777"}
    commands:
      start: {command: "touch $NODE/ran hunter2", test: "touch $NODE/tested", env: {TOKEN: hush}}
    services: {systemd: {app: {enabled: true, files: [$NODE/app.conf]}}}
`)
	before, _ := filepath.Glob(n.Path("*"))
	result := n.Expect(0, "plan", "--metadata", "doc.yaml", "--strict")
	assert.Equal(t, `Configs: config

config/packages/yum
    install if missing: munge, slurm 23.11
config/groups/app
    create if missing; gid 50
config/users/app
    create or update; groups app
config/sources/NODE/app
    unpack http://127.0.0.1:1/app.tgz?****
config/files/NODE/app.conf
    replace; mode 0664 (was 0644)
    --- /NODE/app.conf
    +++ /NODE/app.conf
    @@ -1,2 +1,2 @@
    -port=1
    +port=2
     host=a
config/files/NODE/link
    link to app.conf
config/commands/start
    run touch /NODE/ran ****
    (with only TOKEN; if this succeeds: touch /NODE/tested)
config/services/systemd/app
    enable; restart after a change to /NODE/app.conf

Could not be taken back, after a failed update or a rollback:
    config/packages/yum: packages stay: munge, slurm 23.11
    config/groups/app: a group stays
    config/users/app: a user stays
    config/commands/start: it has no undo
`, strings.ReplaceAll(result.Stdout, n.Dir, "/NODE"))
	after, _ := filepath.Glob(n.Path("*"))
	assert.Equal(t, before, after)
	assert.Equal(t, "port=1\nhost=a\n", n.Read("app.conf"))
}

func TestPlanDiffs(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	require.NoError(t, os.Chmod(n.Write("a-was-private", "hush"), 0o600))
	require.NoError(t, os.Symlink("a-was-private", n.Path("b-leads-there")))
	n.Write("c-same", "x")
	require.NoError(t, os.Chmod(filepath.Dir(n.Write("h-closed/old", "hush")), 0o700))
	require.NoError(t, os.Symlink("h-closed/old", n.Path("i-leads-there")))
	n.Write("doc.yaml", `
AWS::CloudFormation::Init:
  configSets: {default: [one, two]}
  one:
    files:
      $NODE/a-was-private: {content: hush2, mode: "000644"}
      $NODE/b-leads-there: {content: hush2}
      $NODE/c-same: {content: x}
      $NODE/d-private: {content: hush, mode: "000640"}
      $NODE/e-binary: {content: /w==, encoding: base64, mode: "000644"}
      $NODE/f-mode-unknown: {content: hush, mode: !Ref Mode}
      $NODE/g-twice: {content: "1\n", mode: "000644"}
      $NODE/h-closed/old: {content: hush2}
      $NODE/h-closed/deep/new: {content: hush}
      $NODE/i-leads-there: {content: hush2}
  two: {files: {$NODE/d-private: {content: hush2}, $NODE/g-twice: {content: "2\n"}}}
`)
	var diffs []string
	steps := runPlan(n, 0, "--metadata", "doc.yaml").Steps
	for _, step := range steps {
		if _, hunk, shown := strings.Cut(step.Diff, "@@\n"); shown {
			diffs = append(diffs, hunk)
		}
	}
	assert.Equal(t, []string{"+1\n", "-1\n+2\n"}, diffs)
	assert.Contains(t, steps[0].Summary, "others cannot read it")
	assert.Equal(t, "keep the content", steps[2].Summary)
}

func TestPlanGivesAllFindingsWithTheirPlaces(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	path := n.Write("template.yaml", `Resources:
  Bucket: {Type: AWS::S3::Bucket}
  Node:
    Metadata:
      AWS::CloudFormation::Init:
        configSets: {default: [sloppy], bad: [bad], functions: [functions]}
        sloppy: {files: {$NODE/a: {content: x, mode: 000644}}}
        bad:
          files: {a: {content: x}}
          commands: {a: {comand: x}}
        functions: {commands: {a: {command: !Sub "touch $NODE/${Name}"}}}
Parameters: {Name: {Type: String}}
`)
	const init = "Resources.Node.Metadata.AWS::CloudFormation::Init."
	output := runPlan(n, 2, "--metadata", path, "--configsets", "bad")
	assert.Equal(t, []string{
		path + ":9: " + init + "bad.files.a: the path must be absolute",
		path + ":10: " + init + `bad.commands.a: needs the key "command"`,
	}, output.Errors)
	assert.Equal(t, []string{path + ":10: " + init + `bad.commands.a.comand: unknown key, ignored; did you mean "command"?`}, output.Warnings)

	assert.Regexp(t, `template.yaml:7:(?s:.*)as\s+decimal\s+"420"`, n.Expect(0, "plan", "--metadata", path).Stderr)
	assert.Len(t, runPlan(n, 2, "--metadata", path, "--strict").Warnings, 1)

	output = runPlan(n, 0, "--metadata", path, "--resource", "Node", "--configsets", "functions", "--strict")
	assert.Equal(t, []string{path + ":11: " + init + "functions.commands.a.command: unresolved CloudFormation function Fn::Sub: needs Name"}, output.Unresolved)
	assert.Contains(t, output.Steps[0].Summary, "/<unresolved Name>")
	assert.Contains(t, n.Expect(1, "cfn-init", "-c", "functions", path).Stderr, "unresolved CloudFormation function")

	assert.Contains(t, runPlan(n, 2, "--metadata", n.Write("cut.json", "{\n\"a\":")).Errors[0], "cut.json: line 2")
	n.Expect(2, "plan", "--stack", "demo")
}

func TestPlanListsHooksWithoutADocument(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	assert.JSONEq(t, `{"configs": [], "steps": [], "hooks": [], "unresolved": [], "errors": [], "warnings": [],
		"irreversible": [], "removed": [], "left": []}`, n.Expect(0, "plan", "--json").Stdout)
	n.Write("cfn/cfn-hup.conf", "[main]\nstack=demo\n")
	n.Write("cfn/hooks.d/a.conf", "[reload]\ntriggers=post.update\npath=Resources.Node.Metadata\naction=date +%s\nrunas=root\n")
	assert.Equal(t, []map[string]any{{
		"name": "reload", "triggers": []any{"post.update"}, "path": "Resources.Node.Metadata", "action": "date +%s", "runas": "root",
	}}, runPlan(n, 0).Hooks)
	n.Write("cfn/hooks.d/b.conf", "[bad]\ntriggers=post.update\npath=Nowhere\naction=true\n")
	assert.Contains(t, runPlan(n, 2).Errors[0], "b.conf:3")
}

// These documents run their authors' scripts: they are only ever planned.
func TestPlanOfRealDocuments(t *testing.T) {
	t.Parallel()
	dir := clitest.Shared(t, "inputs/init")
	table, err := os.ReadFile(filepath.Join(dir, "expected.tsv"))
	require.NoError(t, err)
	n := clitest.NewNode(t)
	rows := strings.Split(strings.TrimSpace(string(table)), "\n")[1:]
	require.NotEmpty(t, rows)
	for _, row := range rows {
		cells := strings.Split(row, "\t")
		want, failure := cells[2], ""
		if want == "!NoSuchConfigSetError" {
			failure = "no config set is named"
		} else if cells[0] == "troposphere-relative-path.json" {
			failure = "must be absolute"
		}
		if strings.HasPrefix(want, "!") {
			want = ""
		}
		output := runPlan(n, 2*min(len(failure), 1), "--metadata", filepath.Join(dir, cells[0]), "--configsets", cells[1])
		assert.Equal(t, want, strings.Join(output.Configs, ","), row)
		assert.Contains(t, strings.Join(output.Errors, "\n"), failure, row)
	}
}

func TestRealDocumentsFitTheScreenAndRaiseNoFalseAlarm(t *testing.T) {
	t.Parallel()
	documents, err := filepath.Glob(filepath.Join(clitest.Shared(t, "inputs/init"), "*.json"))
	require.NoError(t, err)
	require.NotEmpty(t, documents)
	n := clitest.NewNode(t)
	for _, document := range documents {
		result := n.Run("plan", document, "--show-private")
		for line := range strings.Lines(result.Stdout + result.Stderr) {
			assert.LessOrEqual(t, utf8.RuneCountInString(strings.TrimSuffix(line, "\n")), 80, "%s: %s", document, line)
		}
		said := strings.Join(strings.Fields(result.Stderr), " ")
		assert.NotRegexp(t, "never applied|CRLF|does not define|syntax error|too late|no earlier step", said, document)
		assert.Equal(t, filepath.Base(document) == "genomics-cromwell.json", strings.Contains(said, "dynamic reference"), document)
	}
}
