package template

import (
	"cmp"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// Nested substitutions multiply, so a short template could grow without bound.
const (
	// longestText is the size of the largest template that CloudFormation takes.
	longestText = 1 << 20
	// mostOutput bounds the bytes that functions give in one call of Resolve.
	mostOutput = 64 << 20
)

// Resolve returns a copy of v with every function replaced that can be worked out offline.
// The others stay as calls. What NoValue drops is nil, or left out of its map or list.
func (t *Template) Resolve(v *jsondoc.Value) *jsondoc.Value {
	budget := mostOutput
	return t.resolve(v, &budget)
}

func (t *Template) resolve(v *jsondoc.Value, budget *int) *jsondoc.Value {
	if v = t.Branch(v); v == nil {
		return nil
	}
	resolved := *v
	resolved.Items, resolved.Fields = nil, nil
	for _, item := range v.Items {
		if item = t.resolve(item, budget); item != nil {
			resolved.Items = append(resolved.Items, item)
		}
	}
	name, _ := Function(v)
	for _, field := range v.Fields {
		if name != "" {
			field.Value = t.resolveArgument(name, field.Value, budget)
		} else {
			field.Value = t.resolve(field.Value, budget)
		}
		if field.Value != nil {
			resolved.Fields = append(resolved.Fields, field)
		}
	}
	if name == "" || *budget < 0 {
		return &resolved
	}
	result := Clone(t.call(name, resolved.Get(name)))
	if result == nil {
		return &resolved
	} else if t.isNoValue(result) {
		return nil
	}
	*budget -= t.adopt(result, v.Line)
	return result
}

// resolveArgument keeps a NoValue where leaving it out would shift or hide the other arguments.
func (t *Template) resolveArgument(name string, argument *jsondoc.Value, budget *int) *jsondoc.Value {
	if !argument.Is(jsondoc.List) {
		return cmp.Or(t.resolve(argument, budget), t.noValue())
	}
	list := &jsondoc.Value{Kind: jsondoc.List, Line: argument.Line}
	for _, item := range argument.Items {
		list.Items = append(list.Items, cmp.Or(t.resolve(item, budget), t.noValue()))
	}
	if name == "Fn::Sub" && len(list.Items) == 2 && !IsFunction(argument.Items[1]) {
		for _, variable := range argument.Items[1].Fields {
			if list.Items[1].Get(variable.Key) == nil {
				list.Items[1].Set(variable.Key, jsondoc.NewString(""))
			}
		}
	}
	if name == "Fn::FindInMap" && len(list.Items) == 4 && argument.Items[3].Get("DefaultValue") != nil && list.Items[3].Get("DefaultValue") == nil {
		list.Items[3].Set("DefaultValue", t.noValue())
	}
	return list
}

func (t *Template) isNoValue(v *jsondoc.Value) bool {
	name, argument := Function(v)
	return name == "Ref" && Text(argument) == string(t.dialect)+"NoValue"
}

func (t *Template) noValue() *jsondoc.Value {
	return Call("Ref", jsondoc.NewString(string(t.dialect)+"NoValue"))
}

// adopt moves a value that came from elsewhere to the line that uses it, and returns about its size in memory.
func (t *Template) adopt(v *jsondoc.Value, line int) int {
	const overhead = 100
	size := overhead + len(v.Text)
	v.Line = line
	if _, scalar := v.Scalar(); scalar && t.forNode {
		v.Kind = jsondoc.String // as CloudFormation delivers it
	}
	for _, item := range v.Items {
		size += t.adopt(item, line)
	}
	for i := range v.Fields {
		v.Fields[i].Line = line
		size += t.adopt(v.Fields[i].Value, line)
	}
	return size
}

// Branch follows Fn::If to the very node that applies, so that it can be edited.
func (t *Template) Branch(v *jsondoc.Value) *jsondoc.Value {
	if t.isNoValue(v) {
		return nil
	}
	name, argument := Function(v)
	if choice := Items(argument); name == "Fn::If" && len(choice) == 3 {
		switch t.choose(Text(choice[0])) {
		case yes:
			return t.Branch(choice[1])
		case no:
			return t.Branch(choice[2])
		case unknown:
		}
	}
	return v
}

// call applies a function to its resolved argument. It returns nil if the result is unknown.
func (t *Template) call(name string, argument *jsondoc.Value) *jsondoc.Value {
	if given := t.valueName(name, argument); given != "" {
		return t.values[given]
	}
	items := Items(argument)
	switch {
	case name == "Fn::Sub":
		return t.noteShortSecrets(t.substitute(subArguments(argument)))
	case name == "Fn::FindInMap" && len(items) >= 3:
		return t.findInMap(items)
	case name == "Fn::Join" && len(items) == 2:
		return t.noteShortSecrets(join(items[0], t.asList(items[1])))
	case name == "Fn::Split" && len(items) == 2 && items[0].Is(jsondoc.String) && items[1].Is(jsondoc.String):
		pieces := strings.Split(items[1].Text, items[0].Text)
		t.noteSplit(items[1].Text, items[0].Text)
		return List(pieces)
	case name == "Fn::Select" && len(items) == 2:
		return pick(items[0], Items(t.asList(items[1])))
	case name == "Fn::Base64" && argument.Is(jsondoc.String) && len(argument.Text) <= longestText:
		encoded := base64.StdEncoding.EncodeToString([]byte(argument.Text))
		t.noteEncoded(argument.Text, encoded)
		return jsondoc.NewString(encoded)
	}
	return nil
}

// valueName is the name under which the result of a call can be given, or "" for one that is worked out.
func (t *Template) valueName(function string, argument *jsondoc.Value) string {
	items := Items(argument)
	switch {
	case function == "Ref":
		return Text(argument)
	case function == "Fn::GetAtt" && len(items) == 2 && items[0].Is(jsondoc.String) && items[1].Is(jsondoc.String):
		return items[0].Text + "." + items[1].Text
	case function == "Fn::ImportValue" && argument.Is(jsondoc.String):
		return importPrefix + argument.Text
	case function == "Fn::GetAZs":
		return zonesName
	}
	return ""
}

// asList reads a given attribute as a list. Unlike a parameter, it has no type that would say so.
func (t *Template) asList(v *jsondoc.Value) *jsondoc.Value {
	if t.forNode && v.Is(jsondoc.String) {
		return List(strings.Split(v.Text, ","))
	}
	return v
}

func pick(index *jsondoc.Value, items []*jsondoc.Value) *jsondoc.Value {
	mayVanish := func(item *jsondoc.Value) bool {
		return IsFunction(item) && (item.Get("Fn::If") != nil || len(Items(item.Get("Fn::FindInMap"))) == 4)
	}
	i, err := strconv.Atoi(Text(index))
	if err != nil || i < 0 || i >= len(items) || slices.ContainsFunc(items[:i], mayVanish) {
		return nil
	}
	return items[i]
}

func (t *Template) findInMap(items []*jsondoc.Value) *jsondoc.Value {
	if slices.ContainsFunc(items[:3], IsFunction) {
		return nil
	}
	found := t.Root.Get("Mappings", Text(items[0]), Text(items[1]), Text(items[2]))
	if found == nil && len(items) == 4 && !includes(t.Root.Get("Mappings")) {
		return items[3].Get("DefaultValue")
	}
	return found
}

// List makes a list of strings.
func List(texts []string) *jsondoc.Value {
	list := jsondoc.NewList()
	for _, text := range texts {
		list.Items = append(list.Items, jsondoc.NewString(text))
	}
	return list
}

func join(separator, list *jsondoc.Value) *jsondoc.Value {
	if !separator.Is(jsondoc.String) || !list.Is(jsondoc.List) {
		return nil
	}
	var parts []string
	length := 0
	for _, item := range list.Items {
		part, known := item.Scalar()
		if length += len(part) + len(separator.Text); !known || length > longestText {
			return nil
		}
		parts = append(parts, part)
	}
	return jsondoc.NewString(strings.Join(parts, separator.Text))
}

func subArguments(argument *jsondoc.Value) (pattern, variables *jsondoc.Value) {
	if items := Items(argument); len(items) == 2 {
		return items[0], items[1]
	}
	return argument, nil
}

func (t *Template) substitute(pattern, variables *jsondoc.Value) *jsondoc.Value {
	if !pattern.Is(jsondoc.String) {
		return nil
	}
	return join(jsondoc.NewString(""), jsondoc.NewList(t.subParts(pattern.Text, variables)...))
}

// subParts are the pieces that a Fn::Sub joins. A variable without a value is a Ref.
func (t *Template) subParts(pattern string, variables *jsondoc.Value) (parts []*jsondoc.Value) {
	scanSub(pattern, func(literal string) { parts = append(parts, jsondoc.NewString(literal)) }, func(name string) {
		value := cmp.Or(variables.Get(name), t.values[name])
		if name == string(t.dialect)+"NoValue" {
			value = jsondoc.NewString("")
		}
		parts = append(parts, cmp.Or(value, Call("Ref", jsondoc.NewString(name))))
	})
	return parts
}

// scanSub splits the text of a Fn::Sub into literal pieces and ${variables}.
func scanSub(text string, literal, variable func(string)) {
	for {
		before, rest, opened := strings.Cut(text, "${")
		if escaped, isEscape := strings.CutPrefix(rest, "!"); isEscape {
			literal(before + "${")
			text = escaped // only the opening is escaped: ${!DIR:-${Share}} has a variable
			continue
		}
		name, after, closed := strings.Cut(rest, "}")
		if !opened || !closed {
			literal(text)
			return
		}
		literal(before)
		variable(strings.TrimSpace(name))
		text = after
	}
}
