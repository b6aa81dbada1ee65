package template

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// The names under which values are given that have none in a template.
const (
	importPrefix = "ImportValue."
	zonesName    = "GetAZs"
	// storedSuffix follows a parameter that names an entry of the parameter store.
	storedSuffix = ".Value"
)

// Supply is Bind for a node that stands in for CloudFormation. Arguments may also give what only a
// stack would know: pseudo parameters, resources' ids and attributes, and imports.
//
// Only the arguments can be at fault. A node needs few of the parameters, so one whose default breaks
// its own constraints is just left without a value.
func (t *Template) Supply(arguments []Argument, report *fault.Report) {
	t.forNode = true
	var declared []Argument
	var others []string
	for i, argument := range arguments {
		if lack := t.lackOfValue(argument); lack != "" {
			outranked := slices.ContainsFunc(arguments[i+1:], func(later Argument) bool { return later.Name == argument.Name })
			if !outranked {
				report.Errorf(argument.At, "%s", lack)
			}
			continue
		}
		if t.Root.Get("Parameters", argument.Name) != nil {
			declared = append(declared, argument)
			continue
		}
		if others == nil {
			others = t.otherNames()
		}
		t.supplyOther(argument, others, report)
	}
	var found fault.Report
	t.Bind(declared, nil, &found)
	for _, finding := range found.Errors {
		if finding.File != t.file {
			report.Errors = append(report.Errors, finding)
		} else if name, isDefault := strings.CutSuffix(strings.TrimPrefix(finding.Path, "Parameters."), ".Default"); isDefault {
			t.Forget(name)
		}
	}
}

// lackOfValue says why an argument only stands for a value, which a stack would know and a node cannot. It is "" for a real one.
func (t *Template) lackOfValue(argument Argument) string {
	switch {
	case argument.Previous:
		return "says UsePreviousValue, but only a stack has previous values; give the value"
	case argument.Value.Is(jsondoc.Null):
		return `has no value; give one, write "" for an empty one, or leave it out to get the default`
	case t.Secret[argument.Name] && Hidden(Text(argument.Value)):
		return "is the asterisks that CloudFormation shows for a NoEcho value; give the real value"
	}
	return ""
}

func (t *Template) supplyOther(argument Argument, names []string, report *fault.Report) {
	name, value := argument.Name, argument.Value
	owner, _, _ := strings.Cut(name, ".")
	if !slices.Contains(names, name) && t.Root.Get("Resources", owner) == nil && !strings.HasPrefix(name, importPrefix) {
		report.Errorf(argument.At, "the template has no such parameter or resource%s",
			fault.Suggest(name, slices.Concat(Keys(t.Root.Get("Parameters")), Keys(t.Root.Get("Resources")), names)))
		return
	}
	if t.online(owner) {
		name = owner
	}
	switch text, scalar := value.Scalar(); {
	case scalar:
		t.values[name] = jsondoc.NewString(cmp.Or(value.Bare, text))
	case value.Is(jsondoc.List) && join(jsondoc.NewString(""), value) != nil:
		t.values[name] = value
	default:
		report.Errorf(argument.At, "must be text or a list of texts; put it in quotes")
	}
}

// otherNames lists what can be given besides the parameters.
func (t *Template) otherNames() []string {
	names := append(t.pseudoNames(), zonesName)
	for _, name := range Keys(t.Root.Get("Parameters")) {
		if t.online(name) {
			names = append(names, name+storedSuffix)
		}
	}
	for _, reference := range t.References(t.Root, fault.Place{}) {
		names = append(names, strings.TrimSuffix(reference.Name+"."+reference.Attribute, "."))
	}
	Walk(t.Root, fault.Place{}, func(v *jsondoc.Value, _ fault.Place) {
		if choice := Items(v.Get("Fn::If")); len(choice) > 0 && t.Root.Get("Conditions", Text(choice[0])) == nil {
			names = append(names, Text(choice[0]))
		}
	})
	return names
}

func (t *Template) pseudoNames() (names []string) {
	for _, pseudo := range []string{"AccountId", "NotificationARNs", "Partition", "Region", "StackId", "StackName", "URLSuffix"} {
		names = append(names, string(t.dialect)+pseudo)
	}
	return names
}

func (t *Template) online(name string) bool {
	return parameter{kind: Text(t.Root.Get("Parameters", name, "Type"))}.online()
}

// Pseudo is a pseudo parameter's value, or "".
func (t *Template) Pseudo(name string) string { return Text(t.values[string(t.dialect)+name]) }
