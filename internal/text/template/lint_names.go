package template

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// This file checks the names that functions use, and the values that are written out.

func (l linter) ref(argument *jsondoc.Value, at fault.Place) shape {
	if name, written := argument.Scalar(); written {
		return l.name(name, at, "")
	}
	if l.extended && IsFunction(argument) {
		l.value(argument, at, slot{shape: textShape, in: "Ref"})
	} else {
		l.report.Errorf(at, "Ref needs the name of a parameter or a resource, written out")
	}
	return anyShape
}

// name checks that a Ref has something to refer to, and returns what it gives.
func (l linter) name(name string, at fault.Place, advice string) shape {
	declared := l.Root.Get("Parameters", name)
	switch kind := Text(declared.Get("Type")); {
	case declared != nil:
		l.useParameter(name)
		if strings.Contains(kind, "List<") || strings.Contains(kind, "CommaDelimitedList") {
			return listShape
		}
	case name == "AWS::NoValue":
		return anyShape
	case name == "AWS::NotificationARNs":
		return listShape
	case !slices.Contains(l.names(), name):
		if suggestion := fault.Suggest(name, l.names()); suggestion != "" {
			advice = suggestion + advice
		}
		l.undeclared(name, at, "the template does not declare %q%s", name, advice)
		return anyShape
	}
	return textShape
}

// names are all that a Ref can refer to.
func (t *Template) names() []string {
	return slices.Concat(Keys(t.Root.Get("Parameters")), Keys(t.Root.Get("Resources")), t.pseudoNames())
}

// undeclared is only a warning for a name that has been given a value, as `once` then has what it needs.
func (l linter) undeclared(name string, at fault.Place, format string, args ...any) {
	switch {
	case l.open:
	case l.values[name] != nil:
		l.report.Warnf(at, "CloudFormation would fail here: "+format, args...)
	default:
		l.report.Errorf(at, format, args...)
	}
}

func (l linter) getAtt(argument *jsondoc.Value, at fault.Place) {
	const name = "Fn::GetAtt"
	if !l.list(name, "RESOURCE.ATTRIBUTE", argument, at, slot{shape: textShape, in: name}, slot{textShape, name, "Ref"}) {
		return
	}
	if resource, written := argument.Items[0].Scalar(); written {
		l.attribute(resource, Text(argument.Items[1]), at, "")
	} else {
		l.needExtensions("a function for a resource's name", at)
	}
}

func (l linter) attribute(resource, attribute string, at fault.Place, advice string) {
	resources := l.Root.Get("Resources")
	if l.Root.Get("Parameters", resource) != nil {
		l.report.Errorf(at, "%s is a parameter, and so has no attributes; use Ref", resource)
	} else if resources.Get(resource) == nil {
		l.undeclared(resource+"."+attribute, at, "the template has no resource %q%s%s", resource, fault.Suggest(resource, Keys(resources)), advice)
	}
}

func (l linter) sub(argument *jsondoc.Value, at fault.Place) {
	const name = "Fn::Sub"
	l.inSub = true
	pattern, variables := subArguments(argument)
	text, written := pattern.Scalar()
	switch {
	case l.extended && IsFunction(pattern):
		l.value(pattern, at, slot{shape: textShape, in: name})
	case !written, variables != nil && (!variables.Is(jsondoc.Map) || IsFunction(variables) && variables.Get("Fn::Transform") == nil):
		l.report.Errorf(at, "write Fn::Sub as TEXT, or as [TEXT, {NAME: VALUE}], with the text written out")
		return
	}
	if variables.Get("Fn::Transform") != nil {
		return
	}
	for _, variable := range variables.Members() {
		l.value(variable.Value, Index(at, 1, variables).Key(variable.Key, variable.Line), slot{textShape, name, textFunctions})
	}
	seen := map[string]bool{}
	scanSub(text, func(string) {}, func(variable string) {
		if variables.Get(variable) == nil && !seen[variable] {
			seen[variable] = true
			l.subVariable(variable, at)
		}
	})
}

func (l linter) subVariable(variable string, at fault.Place) {
	advice := " (for the shell's variable write ${!" + variable + "})"
	if resource, attribute, dotted := l.splitAttribute(variable); dotted {
		l.attribute(resource, attribute, at, advice)
	} else if l.name(variable, at, advice) == listShape {
		l.report.Errorf(at, "%s gives a list, but Fn::Sub needs text; give it as a variable that uses Fn::Join", variable)
	}
}

var bracedName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\$\{([\w:]+)(\.[\w.]+)?\}`)
})

// literal looks at a value that is written out.
func (l linter) literal(v *jsondoc.Value, at fault.Place) {
	if !strings.HasSuffix(at.Path, ".mode") { // which has a warning of its own
		l.leadingZero(v, at, false)
	}
	if l.inSub || !v.Is(jsondoc.String) {
		return
	}
	for _, match := range bracedName().FindAllStringSubmatch(v.Text, -1) {
		if match[2] == "" && slices.Contains(l.names(), match[1]) || l.Root.Get("Resources", match[1]) != nil {
			l.report.Warnf(at, "%s stays as it is, outside Fn::Sub; add !Sub, and write the shell's own variables there as ${!NAME}", match[0])
			return
		}
	}
}

// leadingZero warns of an unquoted number that YAML 1.1 reads as octal.
func (l linter) leadingZero(v *jsondoc.Value, at fault.Place, secret bool) {
	if v == nil || len(v.Bare) < len("00") || v.Bare[0] != '0' {
		return
	}
	number, err := strconv.ParseUint(strings.ReplaceAll(v.Bare, "_", ""), 8, 64)
	if err == nil && secret {
		l.report.Warnf(at, "CloudFormation reads an unquoted number with a leading zero as octal; quote it")
	} else if err == nil {
		l.report.Warnf(at, "read as typed here, but CloudFormation would deliver the unquoted %s as %d; quote it", v.Bare, number)
	}
}

// firstUse reports whether a member of a section has not been looked at yet.
func (l linter) firstUse(section, name string) bool {
	first := !l.used[section+" "+name]
	l.used[section+" "+name] = true
	return first
}

func (l linter) useParameter(name string) {
	if _, given := l.Given[name]; !given && l.firstUse("Parameters", name) {
		l.leadingZero(l.Root.Get("Parameters", name, "Default"), l.At("Parameters", name, "Default"), l.Secret[name])
	}
}

func (l linter) useCondition(name string) {
	if !l.firstUse("Conditions", name) {
		return
	}
	Walk(l.Root.Get("Conditions", name), l.At("Conditions", name), func(v *jsondoc.Value, at fault.Place) {
		l.leadingZero(v, at, false)
		if other, named := v.Get("Condition").Scalar(); named {
			l.useCondition(other)
		} else if function, argument := Function(v); function == "Ref" {
			l.ref(argument, at)
		}
	})
}

// useMapping looks at the values that a Fn::FindInMap can give.
func (l linter) useMapping(keys []*jsondoc.Value) {
	reaches := func(level int, field jsondoc.Field) bool {
		return IsFunction(keys[level]) || Text(keys[level]) == field.Key
	}
	name := Text(keys[0])
	for _, first := range l.Root.Get("Mappings", name).Members() {
		for _, second := range first.Value.Members() {
			if reaches(1, first) && reaches(2, second) && l.firstUse("Mappings", name+" "+first.Key+" "+second.Key) {
				Walk(second.Value, l.At("Mappings", name, first.Key, second.Key), func(v *jsondoc.Value, at fault.Place) { l.leadingZero(v, at, false) })
			}
		}
	}
}
