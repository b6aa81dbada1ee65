//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

const mutationSeed = 1

// documentedFault matches what cfn-lint passes inside Init, although the reference of each function rules it out:
// a key that a mapping lacks, an index past the end of a list, a missing transform, and some lists and texts in each other's place.
var documentedFault = regexp.MustCompile(`Mappings\S* has no |Fn::Select has no item |Fn::Length needs Transform|` +
	`AWS::NotificationARNs gives a list|(Fn::FindInMap|AWS::Region) gives text|gives a list, but Fn::Sub needs text; `)

// specimen is a template that both tools judge, by the Init key of one resource.
type specimen struct {
	file, resource, sets string
	// change describes a mutation, and origin is the specimen that it was made from.
	change string
	origin *specimen
	// theirs are cfn-lint's errors about a function inside Init, others its other errors, and ours all that fails plan --strict.
	theirs, others, ours []string
}

func TestPlanAgreesWithCfnLint(t *testing.T) {
	t.Parallel()
	compareWithCfnLint(t, []string{filepath.Join(clitest.Top(t), "test/system/testdata/functions.yaml")}, 150)
}

// The templates run their authors' scripts: they are only ever planned.
func TestPlanAgreesWithCfnLintOnRealTemplates(t *testing.T) {
	t.Parallel()
	folder := os.Getenv("TEMPLATES")
	if folder == "" {
		t.Skip("needs TEMPLATES, a folder of YAML templates that have an Init key")
	}
	files, err := filepath.Glob(folder + "/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	compareWithCfnLint(t, files, 3)
}

// compareWithCfnLint has both tools judge each Init key of the files, and that many mutants of each.
func compareWithCfnLint(t *testing.T, files []string, mutants int) {
	lint, node := hostProgram(t, "cfn-lint"), clitest.NewNode(t)
	random := rand.New(rand.NewPCG(mutationSeed, 0))
	var specimens []*specimen
	for _, file := range files {
		specimens = append(specimens, specimensOf(t, node, file, mutants, random)...)
	}
	runCfnLint(t, lint, node, specimens)

	counts := map[string]int{}
	for _, s := range specimens {
		var result struct{ Errors, Warnings []string }
		node.Run("plan", s.file, "--json", "--strict", "--region=us-east-1", "--resource", s.resource, "--configsets", s.sets).Decode(t, &result)
		for _, finding := range slices.Concat(result.Errors, result.Warnings) {
			_, withoutLine, _ := strings.Cut(finding, ": ")
			s.ours = append(s.ours, withoutLine)
		}
		if s.origin == nil {
			counts["unchanged"]++
			assert.Empty(t, s.theirs, s.file)
			assert.Empty(t, result.Errors, s.file)
			continue
		}
		counts[s.judge(t)]++
	}
	t.Logf("%d templates: %v", len(files), counts)
	assert.Positive(t, counts["refused by both"])
	assert.Positive(t, counts["passed by both"])
}

// judge goes by the findings that the mutation adds.
func (s *specimen) judge(t *testing.T) string {
	added := func(all, before []string) []string {
		return slices.DeleteFunc(slices.Clone(all), func(finding string) bool { return slices.Contains(before, finding) })
	}
	theirs, others, ours := s.theirs, added(s.others, s.origin.others), added(s.ours, s.origin.ours)
	switch {
	case len(theirs) > 0 && len(ours) > 0:
		return "refused by both"
	case len(theirs) > 0:
		t.Errorf("%s, %s: only cfn-lint finds %q", filepath.Base(s.file), s.change, theirs)
		return "missed"
	case len(ours) == 0:
		return "passed by both"
	case len(slices.DeleteFunc(slices.Clone(ours), s.isDocumented)) == 0:
		return "refused by plan and the docs"
	case len(others) > 0:
		return "refused by both, by cfn-lint for something else"
	}
	t.Errorf("%s, %s: only plan finds %q", filepath.Base(s.file), s.change, ours)
	return "refused wrongly"
}

// isDocumented also accepts the parameter that the mutation removed, which cfn-lint overlooks in some calls of Fn::Sub.
func (s *specimen) isDocumented(finding string) bool {
	name, removed := strings.CutSuffix(s.change, " is not declared")
	return documentedFault.MatchString(finding) || removed && strings.Contains(finding, fmt.Sprintf("does not declare %q", name))
}

func runCfnLint(t *testing.T, program string, node *clitest.Node, specimens []*specimen) {
	// The rules for resources' properties take most of the time.
	args := []string{"--format=json", "--non-zero-exit-code=none", "--regions=us-east-1", "--ignore-checks", "W", "E3002", "E3003", "--template"}
	for _, s := range specimens {
		args = append(args, s.file)
	}
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = node.Env
	output, err := cmd.Output()
	require.NoError(t, err, "%s", output)
	var matches []struct {
		Filename, Message string
		Rule              struct{ ID string }
		Location          struct{ Path []any }
	}
	require.NoError(t, json.Unmarshal(output, &matches))
	for _, match := range matches {
		path, finding := match.Location.Path, match.Rule.ID+" "+match.Message
		for _, s := range specimens {
			inInit := len(path) > 3 && path[1] == s.resource && path[3] == plan.InitKey
			switch {
			case s.file != match.Filename:
			case inInit && strings.HasPrefix(match.Rule.ID, "E1"):
				s.theirs = append(s.theirs, finding)
			default:
				s.others = append(s.others, finding)
			}
		}
	}
}

// specimensOf gives each resource with an Init key as it is, then without what has no bearing on it, and then the mutants of that.
func specimensOf(t *testing.T, node *clitest.Node, file string, mutants int, random *rand.Rand) (all []*specimen) {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	root, err := jsondoc.Parse(text)
	require.NoError(t, err, file)
	for _, resource := range root.Get("Resources").Members() {
		init := resource.Value.Get("Metadata", plan.InitKey)
		if init == nil {
			continue
		}
		sets := strings.Join(template.Keys(init.Get("configSets")), ",")
		write := func(document *jsondoc.Value) *specimen {
			path := node.Path(fmt.Sprintf("%s.%d.json", filepath.Base(file), len(all)))
			require.NoError(t, os.WriteFile(path, []byte(template.Indented(document)), 0o600))
			return &specimen{file: path, resource: resource.Key, sets: sets}
		}
		all = append(all, &specimen{file: file, resource: resource.Key, sets: sets})
		reduced := reduce(root, resource.Key)
		origin := write(reduced)
		all = append(all, origin)
		for range mutants {
			document := template.Clone(reduced)
			if change := mutate(document, resource.Key, random); change != "" {
				mutant := write(document)
				mutant.change, mutant.origin = change, origin
				all = append(all, mutant)
			}
		}
	}
	return all
}

// reduce keeps the declarations and one resource's Metadata, and adds the names that mutations use.
func reduce(root *jsondoc.Value, id string) *jsondoc.Value {
	reduced := fragment(`{Parameters: {SomeText: {Type: String, Default: a}, SomeList: {Type: CommaDelimitedList, Default: "a,b"},
		UnknownText: {Type: String}, UnknownList: {Type: "List<AWS::EC2::Subnet::Id>"}},
		Mappings: {SomeMap: {a: {text: x, list: [x, z]}}}, Conditions: {SomeCondition: !Equals [!Ref UnknownText, a]}, Resources: {}}`)
	for _, section := range []string{"Parameters", "Mappings", "Conditions"} {
		reduced.Get(section).Fields = append(reduced.Get(section).Fields, template.Clone(root.Get(section)).Members()...)
	}
	for _, resource := range root.Get("Resources").Members() {
		kept := jsondoc.NewMap().Set("Type", resource.Value.Get("Type"))
		if resource.Key == id {
			kept.Set("Metadata", resource.Value.Get("Metadata"))
		}
		reduced.Get("Resources").Set(resource.Key, kept)
	}
	return reduced
}

func fragment(yaml string) *jsondoc.Value {
	value, err := jsondoc.ParseYAML([]byte(yaml))
	if err != nil {
		panic(err)
	}
	return value
}

// mutate changes one call inside Init, or a parameter that Init uses, and says how. It is "" if Init has no call.
func mutate(root *jsondoc.Value, id string, random *rand.Rand) string {
	init := root.Get("Resources", id, "Metadata", plan.InitKey)
	var calls []*jsondoc.Value
	var paths []string
	template.Walk(init, fault.Place{}, func(v *jsondoc.Value, at fault.Place) {
		if template.IsFunction(v) && !strings.HasPrefix(at.Path, "configSets") {
			calls, paths = append(calls, v), append(paths, at.Path)
		}
	})
	if len(calls) == 0 {
		return ""
	}
	used := slices.DeleteFunc(template.New(template.CloudFormation, "", root).References(init, fault.Place{}),
		func(r template.Reference) bool { return root.Get("Parameters", r.Name) == nil })
	if len(used) > 0 && random.IntN(6) == 0 {
		return mutateParameter(root.Get("Parameters"), used[random.IntN(len(used))].Name, random)
	}
	n := random.IntN(len(calls))
	call := calls[n]
	name, argument := template.Function(call)
	switch choice := random.IntN(8); {
	case choice == 0 && len(argument.Items) > 0:
		argument.Items = argument.Items[:len(argument.Items)-1]
		return paths[n] + " lacks its last argument"
	case choice == 1 && name == "Fn::Sub" && argument.Is(jsondoc.String):
		*call = *argument
		return paths[n] + " lacks its Fn::Sub"
	case choice == 2 && name == "Fn::Sub" && argument.Is(jsondoc.String):
		added := "\n# " + oneOf(random, "${HOME}", "${!HOME}", "${!A:-${SomeText}}", "${!A:-${B}}", "${SomeList}", "${SomeText.Arn}", "${AWS::Regoin}", "${ SomeText }", "$HOME")
		argument.Text += added
		return fmt.Sprintf("%s ends in %q", paths[n], added)
	case name == "Fn::If" || name == "Ref" && template.Text(argument) == "AWS::NoValue":
		argument.Items, argument.Kind = append(argument.Items, jsondoc.NewString("x")), jsondoc.List // it may stand for a map
		return paths[n] + " has one more argument"
	}
	expression := fmt.Sprintf(`{"Fn::Join": ["", [%s]]}`, randomCall(random, random.IntN(2)))
	*call = *fragment(expression)
	return paths[n] + " is " + expression
}

func mutateParameter(parameters *jsondoc.Value, name string, random *rand.Rand) string {
	declaration := oneOf(random, "", "{Type: CommaDelimitedList}", "{Type: String}", `{Type: "AWS::SSM::Parameter::Value<String>"}`, `{Type: "List<Number>"}`)
	if declaration == "" {
		parameters.Delete(name)
		return name + " is not declared"
	}
	parameters.Set(name, fragment(declaration))
	return name + " is " + declaration
}

// randomCall nests functions, both rightly and wrongly.
func randomCall(random *rand.Rand, depth int) string {
	if depth == 0 {
		return oneOf(random, "a", "{Ref: SomeText}", "{Ref: UnknownText}", "{Ref: SomeList}", "{Ref: UnknownList}", "{Ref: Undeclared}",
			`{Ref: "AWS::Region"}`, `{Ref: "AWS::NotificationARNs"}`, `{"Fn::GetAtt": Undeclared.Arn}`, `{"Fn::GetAtt": SomeText.Arn}`, `{"Fn::GetAZs": ""}`,
			`{"Fn::FindInMap": [SomeMap, a, text]}`, `{"Fn::FindInMap": [SomeMap, a, none]}`, `{"Fn::FindInMap": [NoMap, a, text]}`,
			`{"Fn::Sub": "${SomeText}"}`, `{"Fn::Split": [",", "a,b"]}`, `{"Fn::Join": ["", [a]]}`, `{"Fn::ImportValue": a}`, `{"Fn::Length": [a]}`)
	}
	return fmt.Sprintf(oneOf(random, `{"Fn::Base64": %s}`, `{"Fn::Join": [",", %s]}`, `{"Fn::Join": [%s, [a, b]]}`, `{"Fn::Select": [0, %s]}`,
		`{"Fn::Select": [1, [%s]]}`, `{"Fn::Select": [0, [%s]]}`, `{"Fn::Select": [0, {"Fn::Split": [",", %s]}]}`, `{"Fn::Sub": ["${V}", {V: %s}]}`,
		`{"Fn::If": [SomeCondition, a, %s]}`, `{"Fn::If": [NoCondition, a, %s]}`, `{"Fn::ImportValue": %s}`, `{"Fn::FindInMap": [SomeMap, %s, text]}`,
	), randomCall(random, depth-1))
}

func oneOf(random *rand.Rand, choices ...string) string { return choices[random.IntN(len(choices))] }
