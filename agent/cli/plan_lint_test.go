package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func templateWithFile(head, entry string) string {
	return head + `
Parameters:
  Site: {Type: String, Default: lab}
  Admins: {Type: CommaDelimitedList}
  Account: {Type: String, Default: 0012}
  Pin: {Type: String, Default: 0765, NoEcho: true}
Mappings: {Sites: {lab: {Queue: main, Id: 017}}}
Conditions: {Never: !Equals [a, b]}
Resources: {Node: {Type: AWS::EC2::Instance, Metadata: {"AWS::CloudFormation::Init": {config: {files: {$NODE/f: {mode: "000600", ` + entry + `}}}}}}}`
}

func TestPlanFindsWhatCloudFormationRefuses(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	for content, cause := range map[string]string{
		`!Sub "${CPU}"`:                                     `does not declare "CPU" (for the shell's variable write ${!CPU})`,
		`!If [Never, !Ref Sight, x]`:                        `did you mean "Site"`,
		`!Ref "AWS::Regoin"`:                                `did you mean "AWS::Region"`,
		`!If [Nevr, x, x]`:                                  `there is no condition "Nevr"`,
		`!If [Never, x]`:                                    "write Fn::If as",
		`!GetAtt Site.Arn`:                                  "is a parameter",
		`!Sub "${Share.Arn}"`:                               `no resource "Share"`,
		`!Sub "${Admins}"`:                                  "Admins gives a list",
		`!Join [" ", !Split [",", !Ref Admins]]`:            "Admins gives a list, but Fn::Split needs text",
		`!Join [" ", !Ref Site]`:                            "Site gives text, but Fn::Join needs a list",
		`!Join [!Ref Site, [a]]`:                            "must be written out",
		`!Select [2, [a, b]]`:                               "no item 2",
		`!FindInMap [Sites, lab, Queu]`:                     `Mappings.Sites.lab has no "Queu"`,
		`!FindInMap [Sites, lab, Other, {DefaultValue: x}]`: "needs Transform: AWS::LanguageExtensions",
	} {
		output := runPlan(n, 2, n.Write("t.yaml", templateWithFile("", "content: "+content)))
		assert.Contains(t, strings.Join(output.Errors, "\n"), cause)
		assert.Empty(t, output.Warnings, content)
	}
	runPlan(n, 0, "--strict", n.Write("t.yaml", templateWithFile("Transform: MyMacro", "content: !Ref AddedByIt")))
}

func TestPlanWarnsOfWhatCloudFormationReadsOtherwise(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	for content, warning := range map[string]string{
		`"site=${Site}"`:                    "${Site} stays as it is",
		`!Join ["", ["${AWS::Region}"]]`:    "${AWS::Region} stays as it is",
		`!Ref Account`:                      "unquoted 0012 as 10",
		`!Ref Pin`:                          "Pin.Default: CloudFormation reads an unquoted number",
		`!FindInMap [Sites, !Ref Site, Id]`: "unquoted 017 as 15",
		`010`:                               "unquoted 010 as 8",
		`!Join [",", !GetAZs ""]`:           "may refuse Fn::GetAZs",
		`"cd ${HOME}"`:                      "",
		`"010"`:                             "",
		`!FindInMap [Sites, lab, Queue]`:    "",
	} {
		output := runPlan(n, 2*min(len(warning), 1), "--strict", n.Write("t.yaml", templateWithFile("", "content: "+content)))
		assert.Empty(t, output.Errors, content)
		assert.Contains(t, strings.Join(output.Warnings, "\n"), warning)
	}
}

func TestEscapesAndDefaultsResolveAsCfnLintReadsThem(t *testing.T) {
	t.Parallel()
	n := templateNode(t, templateWithFile("Transform: AWS::LanguageExtensions",
		`content: !Sub "${!DIR:-${Site}} ${!A} ${!}", owner: !FindInMap [Sites, lab, Owner, {DefaultValue: !Ref "AWS::NoValue"}]`))
	runPlan(n, 0, "t.yaml", "--strict")
	applyTemplate(n, 0)
	assert.Equal(t, "${DIR:-lab} ${A} ${}", n.Read("f"))
}
