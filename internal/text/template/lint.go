package template

import (
	"slices"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

const languageExtensions = "AWS::LanguageExtensions"

// textFunctions are those that cfn-lint allows in most arguments that take text.
const textFunctions = "Base64 FindInMap GetAtt If ImportValue Join Select Sub Ref"

// shape is what a value must be, or what a call is known to give.
type shape string

const (
	anyShape  shape = ""
	textShape shape = "text"
	listShape shape = "a list"
)

// slot is a place for a value.
type slot struct {
	shape shape
	// in is the function whose argument it is, and nested the functions that cfn-lint allows there.
	in, nested string
}

// Lint checks the functions in a part of a CloudFormation template as it is written, in every branch, and whatever
// the values. What CloudFormation refuses is an error. What it may accept, but not as meant, is a warning.
func (t *Template) Lint(v *jsondoc.Value, at fault.Place, report *fault.Report) {
	l := linter{Template: t, report: report, used: map[string]bool{}}
	transforms := t.Root.Get("Transform")
	for _, transform := range append([]*jsondoc.Value{transforms}, Items(transforms)...) {
		switch name := Text(transform); {
		case transform.Is(jsondoc.Null), transform.Is(jsondoc.List):
		case name == languageExtensions:
			l.extended = true
		case strings.HasPrefix(name, "AWS::Serverless"):
			l.open = true
		default:
			return // a macro may give any meaning to anything
		}
	}
	l.open = l.open || t.declaresMore()
	l.value(v, at, slot{})
}

type linter struct {
	*Template
	report *fault.Report
	// extended says that the template has the language extensions, and open that it may declare names that cannot be seen.
	extended, open bool
	// used has the parameters, conditions and mappings that have been looked at.
	used map[string]bool
	// inSub says that the value is an argument of Fn::Sub.
	inSub bool
}

// declaresMore reports whether an include, a loop or a module may add names.
func (t *Template) declaresMore() bool {
	adds := func(field jsondoc.Field) bool {
		return strings.HasPrefix(field.Key, "Fn::") || strings.HasSuffix(Text(field.Value.Get("Type")), "::MODULE")
	}
	return slices.ContainsFunc(slices.Concat(t.Root.Members(), t.Root.Get("Resources").Members(), t.Root.Get("Conditions").Members()), adds)
}

func (l linter) value(v *jsondoc.Value, at fault.Place, want slot) {
	name, argument := Function(v)
	if name != "" {
		l.call(name, argument, at.Key(name, v.Fields[0].Line), want)
		return
	}
	_, scalar := v.Scalar()
	if want.shape == textShape && !scalar || want.shape == listShape && !v.Is(jsondoc.List) {
		l.report.Errorf(at, "%s needs %s here, not %s", want.in, want.shape, v.Kind)
	}
	l.literal(v, at)
	for i, item := range Items(v) {
		l.value(item, Index(at, i, item), want.ofItems())
	}
	for _, field := range v.Members() {
		if field.Key != "Fn::Transform" && !strings.HasPrefix(field.Key, "Fn::ForEach") {
			l.value(field.Value, at.Key(field.Key, field.Line), slot{})
		}
	}
}

// ofItems is the slot of each item of a list that is written out.
func (s slot) ofItems() slot {
	if s.shape == listShape && s.in == "Fn::Join" {
		return slot{textShape, s.in, textFunctions}
	}
	return slot{}
}

func (l linter) call(name string, argument *jsondoc.Value, at fault.Place, want slot) {
	if name == "Fn::Transform" || strings.Count(name, "::") > 1 {
		return // an include, a loop, or the directive of a tool that runs first
	}
	gives := l.arguments(name, argument, at, want)
	switch nested := strings.Fields(want.nested); {
	case gives != anyShape && want.shape != anyShape && gives != want.shape:
		l.report.Errorf(at, "%s gives %s, but %s needs %s here; %s", describeCall(name, argument), gives, want.in, want.shape, conversionTo(want.shape))
	case len(nested) > 0 && !l.extended && !slices.Contains(nested, strings.TrimPrefix(name, "Fn::")):
		l.report.Warnf(at, "CloudFormation may refuse %s in this argument of %s; cfn-lint allows only %s", name, want.in, strings.Join(nested, ", "))
	}
}

func describeCall(name string, argument *jsondoc.Value) string {
	if name == "Ref" {
		return Text(argument)
	}
	return name
}

func conversionTo(wanted shape) string {
	if wanted == textShape {
		return "use Fn::Join or Fn::Select on it"
	}
	return "use Fn::Split on it"
}

// arguments checks a call's arguments, and returns what it gives.
func (l linter) arguments(name string, argument *jsondoc.Value, at fault.Place, want slot) shape {
	text := func(nested string) slot { return slot{textShape, name, nested} }
	switch name {
	case "Ref":
		return l.ref(argument, at)
	case "Fn::GetAtt":
		l.getAtt(argument, at)
	case "Fn::If":
		l.choice(argument, at, want)
	case "Fn::FindInMap":
		return l.lookUp(argument, at)
	case "Fn::Select":
		return l.selection(argument, at)
	case "Fn::Sub":
		l.sub(argument, at)
		return textShape
	case "Fn::Join":
		l.list(name, "[SEPARATOR, LIST]", argument, at, text(""), slot{listShape, name, "Cidr FindInMap GetAtt If Split Ref"})
		l.separator(name, argument, at)
		return textShape
	case "Fn::Split":
		l.list(name, "[SEPARATOR, TEXT]", argument, at, text(""), text(textFunctions))
		l.separator(name, argument, at)
		return listShape
	case "Fn::Base64":
		l.value(argument, at, text(textFunctions))
		return textShape
	case "Fn::ImportValue":
		l.value(argument, at, text("Base64 FindInMap If Join Select Sub Ref"))
		return textShape
	case "Fn::GetAZs":
		if !argument.Is(jsondoc.Null) {
			l.value(argument, at, text("Ref"))
		}
		return listShape
	case "Fn::Cidr":
		part := text("FindInMap GetAtt If ImportValue Select Sub Ref")
		l.list(name, "[BLOCK, COUNT, BITS]", argument, at, []slot{part, part, part}[:min(max(len(Items(argument)), 2), 3)]...)
		return listShape
	case "Fn::Length", "Fn::ToJsonString":
		l.needExtensions(name, at)
		l.value(argument, at, slot{})
		return textShape
	default:
		l.report.Warnf(at, "is not a function that can stand here%s", fault.Suggest(name, []string{
			"Fn::Base64", "Fn::Cidr", "Fn::FindInMap", "Fn::GetAtt", "Fn::GetAZs", "Fn::If", "Fn::ImportValue", "Fn::Join", "Fn::Select", "Fn::Split", "Fn::Sub", "Ref",
		}))
	}
	return anyShape
}

func (l linter) needExtensions(what string, at fault.Place) {
	if !l.extended {
		l.report.Errorf(at, "%s needs Transform: %s at the top of the template", what, languageExtensions)
	}
}

// list checks an argument that has one item for each slot, and reports whether it has.
func (l linter) list(name, form string, argument *jsondoc.Value, at fault.Place, slots ...slot) bool {
	if len(Items(argument)) != len(slots) {
		l.report.Errorf(at, "write %s as %s", name, form)
		return false
	}
	for i, item := range argument.Items {
		l.value(item, Index(at, i, item), slots[i])
	}
	return true
}

func (l linter) separator(name string, argument *jsondoc.Value, at fault.Place) {
	if items := Items(argument); len(items) == 2 && IsFunction(items[0]) && !l.extended {
		l.report.Errorf(at, "the separator of %s must be written out", name)
	}
}

func (l linter) choice(argument *jsondoc.Value, at fault.Place, want slot) {
	want.nested = "" // a branch may hold any function
	if !l.list("Fn::If", "[CONDITION, IF_TRUE, IF_FALSE]", argument, at, slot{}, want, want) {
		return
	}
	name, written := argument.Items[0].Scalar()
	conditions := l.Root.Get("Conditions")
	switch {
	case !written:
		l.report.Errorf(at, "the first item of Fn::If must be the name of a condition; define one under Conditions")
	case conditions.Get(name) == nil:
		l.undeclared(name, at, "there is no condition %q%s", name, fault.Suggest(name, Keys(conditions)))
	default:
		l.useCondition(name)
	}
}

func (l linter) selection(argument *jsondoc.Value, at fault.Place) shape {
	const name = "Fn::Select"
	if !l.list(name, "[INDEX, LIST]", argument, at, slot{textShape, name, "FindInMap Ref"}, slot{listShape, name, "Cidr FindInMap GetAtt GetAZs If Split Ref"}) {
		return anyShape
	}
	list := argument.Items[1]
	if text, written := argument.Items[0].Scalar(); written {
		index, err := strconv.Atoi(text)
		if err != nil || index < 0 {
			l.report.Errorf(at, "the index of Fn::Select must be a whole number, from 0")
		} else if list.Is(jsondoc.List) && index >= len(list.Items) {
			l.report.Errorf(at, "Fn::Select has no item %d in a list of %d", index, len(list.Items))
		}
	}
	if inner, _ := Function(list); inner != "" && inner != "Fn::If" {
		return textShape
	}
	return anyShape
}

func (l linter) lookUp(argument *jsondoc.Value, at fault.Place) shape {
	const name = "Fn::FindInMap"
	key := slot{textShape, name, "FindInMap Ref"}
	slots, items := []slot{key, key, key}, Items(argument)
	hasDefault := len(items) == 4 && items[3].Get("DefaultValue") != nil
	if hasDefault {
		l.needExtensions("DefaultValue", at)
		slots = append(slots, slot{})
	}
	found := l.Root.Get("Mappings")
	if !l.list(name, "[MAP, KEY, SECOND_KEY]", argument, at, slots...) || includes(found) {
		return anyShape
	}
	l.useMapping(items)
	path := "Mappings"
	for i, item := range items[:3] {
		text, written := item.Scalar()
		if !written || hasDefault && i > 0 {
			return anyShape
		}
		if found.Get(text) == nil {
			l.report.Errorf(at, "%s has no %q%s", path, text, fault.Suggest(text, Keys(found)))
			return anyShape
		}
		found, path = found.Get(text), path+"."+text
	}
	if _, scalar := found.Scalar(); scalar {
		return textShape
	} else if found.Is(jsondoc.List) {
		return listShape
	}
	return anyShape
}
