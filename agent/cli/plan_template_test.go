package cli_test

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

const siteTemplate = `Parameters:
  Site: {Type: String}
  Gpu: {Type: String, AllowedValues: ["yes", "no"]}
  Slots: {Type: Number, Default: 4}
Mappings: {Sites: {lab: {Server: ntp.lab}}}
Conditions: {HasGpu: !Equals [!Ref Gpu, "yes"]}
Resources:
  Share: {Type: AWS::EFS::FileSystem}
  Node:
    Type: AWS::EC2::Instance
    Metadata:
      AWS::CloudFormation::Init:
        configSets: {default: [base, !If [HasGpu, gpu, !Ref "AWS::NoValue"]]}
        base:
          files:
            $NODE/site:
              content: !Sub
                - "${Site} ${Slots} ${Server} ${AWS::Region} ${AWS::URLSuffix} ${!HOME}\n"
                - Server: !FindInMap [Sites, !Ref Site, Server]
              mode: "000644"
          commands: {note: {command: touch $NODE/ran}}
        gpu:
          files: {$NODE/gpu: {content: !Join [":", [!Ref Share, !GetAtt Share.Arn]], mode: "000644"}}
`

func templateNode(t *testing.T, template string) *clitest.Node {
	t.Helper()
	n := clitest.NewNode(t)
	n.Write("t.yaml", template)
	return n
}

func applyTemplate(n *clitest.Node, code int, args ...string) clitest.Result {
	n.T.Helper()
	return n.Expect(code, append([]string{"once", "--skip", "install", "--metadata", "t.yaml"}, args...)...)
}

func publishTemplate(n *clitest.Node, code int, args ...string) clitest.Result {
	n.T.Helper()
	return n.Expect(code, append([]string{"fleet", "publish", "--file", "t.yaml", "--to", n.Path("published.json")}, args...)...)
}

func TestPlanOnceAndPublishResolveAlike(t *testing.T) {
	t.Parallel()
	n := templateNode(t, siteTemplate)
	n.Write("values.json", "\ufeff[\r\n"+`{"ParameterKey": "Site", "ParameterValue": "lab"}, {"ParameterKey": "Gpu", "ParameterValue": "no"}]`)
	values := []string{"--params", "values.json", "--param", "Gpu=yes", "--param", "Share=fs-1", "--param", "Share.Arn=a,b=c", "--region", "cn-north-1"}
	const site = "lab 4 ntp.lab cn-north-1 amazonaws.com.cn ${HOME}\n"

	output := runPlan(n, 0, append(values, "t.yaml", "--strict")...)
	assert.Equal(t, []string{"base", "gpu"}, output.Configs)
	assert.Empty(t, output.Unresolved)
	assert.Contains(t, output.Steps[0].Diff, "\n+"+site)

	applyTemplate(n, 0, values...)
	assert.Equal(t, site, n.Read("site"))
	assert.Equal(t, "fs-1:a,b=c", n.Read("gpu"))

	require.NoError(t, os.Remove(n.Path("site")))
	publishTemplate(n, 0, values...)
	n.Expect(0, "cfn-init", n.Path("published.json"))
	assert.Equal(t, site, n.Read("site"), "a node needs no parameters for what was published")
}

func TestPlanShowsBothBranchesWithPlaceholders(t *testing.T) {
	t.Parallel()
	n := templateNode(t, siteTemplate)
	output := runPlan(n, 0, "t.yaml", "--strict", "--param", "Site=lab")
	assert.Equal(t, []string{"AWS::Region", "AWS::URLSuffix", "Gpu", "Share", "Share.Arn"}, output.Missing)
	require.Len(t, output.Steps, 3)
	assert.Contains(t, output.Steps[0].Diff, "+lab 4 ntp.lab <unresolved AWS::Region>")
	assert.Contains(t, output.Steps[2].Diff, "+<unresolved Share>:<unresolved Share.Arn>")
	assert.Equal(t, []string{"", "HasGpu"}, []string{output.Steps[0].When, output.Steps[2].When})

	n.Write("t.yaml", strings.Replace(siteTemplate, `]], mode: "000644"`, `]], mode: "999"`, 1))
	assert.Regexp(t, `/gpu.mode: .*octal.*\(if HasGpu\)`, runPlan(n, 2, "t.yaml").Errors[0])
	runPlan(n, 0, "t.yaml", "--param", "Gpu=no")
}

func TestMissingValuesAreAllNamedAndNothingIsDone(t *testing.T) {
	t.Parallel()
	n := templateNode(t, siteTemplate)
	const named = "give --param NAME=VALUE for:\n  AWS::Region (t.yaml:17)\n  AWS::URLSuffix (t.yaml:17)\n  Gpu (t.yaml:13)\n" +
		"  Share (t.yaml:23)\n  Share.Arn (t.yaml:23)\n  Site (t.yaml:17)\n"
	n.Configure("install: {helpers: native}")
	assert.Contains(t, n.Expect(2, "once", "--metadata", "t.yaml").Stderr, named)
	assert.Contains(t, n.Expect(2, "once", "--metadata", "t.yaml", "--param", "site=lab").Stderr, `did you mean "Site"?`)
	assert.Contains(t, publishTemplate(n, 2).Stderr, named)
	for _, name := range []string{"ran", "site", "published.json", "opt", "lib/cfn-init"} {
		_, err := os.Stat(n.Path(name))
		assert.ErrorIs(t, err, os.ErrNotExist, name)
	}
}

func TestFaultyParameters(t *testing.T) {
	t.Parallel()
	n := templateNode(t, siteTemplate)
	for argument, message := range map[string]string{
		"Gpu=maybe": "is not one of yes, no", "Slots=many": "is not a number", "Site": "NAME=VALUE", "Shore.Arn=x": "no such parameter or resource",
	} {
		assert.Contains(t, strings.Join(runPlan(n, 2, "t.yaml", "--param", argument).Errors, "\n"), message)
		assert.Contains(t, applyTemplate(n, 2, "--param", argument).Stderr, message)
		assert.Contains(t, publishTemplate(n, 2, "--param", argument).Stderr, message)
	}
	assert.Contains(t, applyTemplate(n, 2, "--params", "absent.json").Stderr, "absent.json")
	assert.Contains(t, runPlan(n, 2, "t.yaml", "--strict", "--param", "Site=moon").Warnings[0], "Mappings has no Sites.moon.Server")
	for _, command := range [][]string{{"plan"}, {"once"}, {"fleet", "publish", "--to", "x.json"}} {
		assert.Contains(t, n.Expect(2, append(command, "--stack", "demo", "--resource", "Node", "--param", "A=1")...).Stderr, "param")
	}
}

func TestWhatCannotBeSeenIsNoError(t *testing.T) {
	t.Parallel()
	const include = `Fn::Transform: {Name: AWS::Include, Parameters: {Location: "s3://b/k"}}`
	for _, init := range []string{
		`{` + include + `}`,
		`{configSets: {default: [included]}, ` + include + `}`,
		`{config: {files: {` + include + `}}}`,
		`{config: {files: {/a: {mode: "000644", ` + include + `}}}}`,
		`{config: {commands: {a: {command: !Select [0, !Cidr [10.0.0.0/16, 2, 8]]}}}}`,
	} {
		n := templateNode(t, "AWS::CloudFormation::Init: "+init)
		assert.Len(t, runPlan(n, 0, "t.yaml", "--strict").Unresolved, 1, init)
		assert.Contains(t, applyTemplate(n, 2).Stderr, "unresolved CloudFormation function", init)
	}
}

const secretTemplate = `Parameters: {Password: {Type: String, NoEcho: true}}
Resources:
  Node:
    Metadata:
      AWS::CloudFormation::Init:
        config:
          files:
            $NODE/plain: {content: !Sub "user=app\npassword=${Password}\n", mode: "000644"}
            $NODE/encoded: {content: {Fn::Base64: !Sub "app:${Password}"}, mode: "000644"}
            $NODE/rendered: {content: "p={{p}}\n", context: {p: !Ref Password}, mode: "000644"}
          commands: {fail: {command: !Sub "false '${Password}'"}}
`

func TestNoEchoValuesAreSecrets(t *testing.T) {
	t.Parallel()
	for _, password := range []string{"zq9&zq9", "zq9", "zq9-one\nzq9-two"} {
		n := templateNode(t, secretTemplate)
		n.Write("plain", "user=app\npassword=zq9-earlier\n")
		given := "--param=Password=" + password
		var said string
		for _, result := range []clitest.Result{
			n.Expect(0, "plan", "t.yaml", given, "--show-private"), n.Expect(0, "plan", "t.yaml", "--json"),
			applyTemplate(n, 1, given, "-v"), publishTemplate(n, 0, given), n.Expect(1, "cfn-init", "-v", n.Path("published.json")),
			n.Run("status", "--json"), n.Expect(0, "plan", "--check", "--json"),
		} {
			said += result.Stdout + result.Stderr
		}
		assert.Equal(t, "user=app\npassword="+password+"\n", n.Read("plain"))
		said += n.Read("log/cfn-init.log") + n.Read("log/cfn-init-cmd.log")
		assert.NotContains(t, said, "zq9")
		assert.NotContains(t, said, base64.StdEncoding.EncodeToString([]byte("app:"+password)))
	}
}

func TestPublishedSecretsKeepTheirFormat(t *testing.T) {
	t.Parallel()
	n := templateNode(t, `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": {"Fn::Sub": "login ${Password}"}}}}}}`)
	n.Write("t.yaml", `{"Parameters": {"Password": {"Type": "String", "NoEcho": true}}, "Resources": {"Node": {"Metadata": `+n.Read("t.yaml")+`}}}`)
	publishTemplate(n, 0, "--param", "Password=hunter2")
	fixture := clitest.Fixture(t, "v1/published-secrets.json")
	stored, err := os.ReadFile(fixture)
	require.NoError(t, err)
	assert.JSONEq(t, string(stored), n.Read("published.json"))
	assert.Equal(t, "run login ****", runPlan(n, 0, fixture).Steps[0].Summary)
}

func TestPlanFoldsLongLinesWithoutLoss(t *testing.T) {
	t.Parallel()
	script := "echo " + strings.Repeat("word ", 30) + strings.Repeat("x", 200)
	n := templateNode(t, "AWS::CloudFormation::Init: {config: {commands: {a: {command: "+script+"}}}}")
	text := n.Expect(0, "plan", "t.yaml").Stdout
	assert.NotRegexp(t, ".{81}", text)
	assert.Contains(t, strings.ReplaceAll(text, "\n    > ", ""), "run "+script+"\n")
}

func TestTheManualsExampleWorks(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile(filepath.Join(clitest.Top(t), "docs/templates.md"))
	require.NoError(t, err)
	n := clitest.NewNode(t)
	n.Write("node.yaml", strings.Replace(regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(string(page))[1], "/tmp", "$NODE", 1))
	for _, line := range regexp.MustCompile(`(?m)^(?:sudo )?hpc-agent ([^#\n]+)`).FindAllStringSubmatch(string(page), -1) {
		n.Expect(0, strings.Fields(line[1])...)
	}
	assert.Equal(t, "site=lab\n", n.Read("site.conf"))
}
