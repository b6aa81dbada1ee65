package plan

import (
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// noTemplate knows no values, but can still tell which ones a function needs.
func noTemplate() *template.Template { return template.New(template.CloudFormation, "", nil) }

// function names the CloudFormation function that the value is, if it is one.
func (i item) function() string {
	name, _ := template.Function(i.value)
	return name
}

// unresolved records the value if it is a function.
func (i item) unresolved() bool {
	name := i.function()
	if name != "" {
		i.recordFunction(name, i.value)
	}
	return name != ""
}

func (i item) recordFunction(name string, call *jsondoc.Value) {
	needs := i.d.template.Needs(call)
	message := "unresolved CloudFormation function " + name
	if len(needs.Values) > 0 {
		message += ": needs " + strings.Join(needs.Values, ", ")
	}
	if len(needs.Undeclared) > 0 {
		message += "; the template does not declare " + strings.Join(needs.Undeclared, ", ")
		if name == "Fn::Sub" {
			message += " (for the shell's variable write ${!" + needs.Undeclared[0] + "})"
		}
	}
	for _, failure := range needs.Faults {
		i.warnf(wouldFail+"%s", failure)
	}
	for _, value := range needs.Values {
		noteFirstUse(i.d.missing, value, i.at)
	}
	finding := fault.Finding{Place: i.at, Message: message}
	i.d.plan.Unresolved = append(i.d.plan.Unresolved, finding)
	if len(needs.Values) == 0 || len(needs.Undeclared) > 0 {
		finding.Message = strings.Join(append([]string{message}, needs.Faults...), ": ")
		i.d.stuck = append(i.d.stuck, finding)
	}
}

func noteFirstUse(uses map[string]fault.Place, name string, at fault.Place) {
	if first, used := uses[name]; !used || at.Line < first.Line {
		uses[name] = at
	}
}

// isMacro recognises Fn::Transform and Fn::ForEach, which stand among other keys and add to them.
func (i item) isMacro(field jsondoc.Field) bool {
	return !i.d.resolved && strings.HasPrefix(field.Key, "Fn::")
}

// recordMacro records the field if it is a macro.
func (i item) recordMacro(field jsondoc.Field) bool {
	if i.isMacro(field) {
		i.d.hidden = true
		i.member(field).recordFunction(field.Key, template.Call(field.Key, field.Value))
	}
	return i.isMacro(field)
}

// partial reports whether a map may have members that cannot be seen, so that a missing one is no fault.
func (i item) partial() bool {
	return !i.d.resolved && i.function() != "" || slices.ContainsFunc(i.value.Members(), i.isMacro)
}

// unresolvedMap is unresolved for a place where a map can stand, and so may just have a key called Ref.
func (i item) unresolvedMap() bool {
	if name := i.function(); name != "" && i.d.verbatim {
		i.warnf("%s is taken as an ordinary key: only CloudFormation resolves functions", name)
	}
	return !i.d.resolved && i.unresolved()
}

// holdsFunctions records the functions anywhere in free-form data.
func (i item) holdsFunctions() bool {
	if i.d.resolved && !i.d.verbatim {
		return false
	} else if i.unresolvedMap() {
		return true
	}
	found := false
	if i.value.Is(jsondoc.List) {
		for _, element := range i.elements() {
			found = element.holdsFunctions() || found
		}
	}
	for _, field := range i.value.Members() {
		found = field.Key == "Fn::Transform" && i.recordMacro(field) || i.member(field).holdsFunctions() || found
	}
	return found
}

// sketch is free-form data, with placeholders if it holds functions.
func (i item) sketch() *jsondoc.Value {
	if i.holdsFunctions() {
		return i.d.template.Sketch(i.value)
	}
	return i.value
}
