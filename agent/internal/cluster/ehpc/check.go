package ehpc

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

func unset(v *jsondoc.Value) bool { return v.Is(jsondoc.Null) || v.Is(jsondoc.String) && v.Text == "" }

// checkCluster checks a cluster's resolved properties. It returns them in their proper types, less the unset ones.
func checkCluster(properties *jsondoc.Value, at fault.Place, report *fault.Report) *jsondoc.Value {
	clean := clusterSchema().check(properties, at, report)
	place := func(key string) fault.Place { return template.At(at, properties, key) }
	text := func(key string) string { return template.Text(clean.Get(key)) }
	has := func(key string) bool { return !unset(properties.Get(key)) }
	need := func(key string, needed bool, why string) {
		if needed && !has(key) {
			report.Errorf(place(key), "is required %s", why)
		}
	}
	if name := text("Name"); name != "" && !validName(name) {
		report.Errorf(place("Name"), "%q must start with a letter or a Chinese character, and hold only those, digits, - and _", name)
	}
	if password := text("Password"); password != "" {
		checkPassword(password, place("Password"), report)
	}
	if text("Password") != "" && text("KeyPairName") != "" {
		report.Warnf(place("KeyPairName"), "is ignored when Password is set; give only one of them")
	}
	need("Password", !has("KeyPairName"), "unless KeyPairName is set")
	need("ImageId", slices.Contains([]string{"self", "others", "marketplace"}, text("ImageOwnerAlias")), "when ImageOwnerAlias is "+text("ImageOwnerAlias"))
	need("VolumeMountpoint", text("VolumeId") != "", "when VolumeId is set")
	need("Period", slices.Contains(prepaidSpellings(), text("EcsChargeType")), "for a prepaid cluster")
	if price := text("ComputeSpotPriceLimit"); price != "" {
		if _, err := strconv.ParseFloat(price, 64); err != nil {
			report.Warnf(place("ComputeSpotPriceLimit"), "%q is not a price such as 0.5", price)
		}
	}
	for _, item := range template.Items(clean.Get("RamNodeTypes")) {
		known := nodeTypes(text("DeployMode"))
		if item.Is(jsondoc.String) && known != nil && !slices.Contains(known, item.Text) && !template.IsFunction(clean.Get("DeployMode")) {
			report.Warnf(place("RamNodeTypes"), "%q is not one of this DeployMode's %s", item.Text, strings.Join(known, ", "))
		}
	}
	return clean
}

func validName(name string) bool {
	for i, r := range name {
		letter := r < utf8.RuneSelf && unicode.IsLetter(r) || unicode.Is(unicode.Han, r)
		if !letter && (i == 0 || !strings.ContainsRune("0123456789-_", r)) {
			return false
		}
	}
	return true
}

// checkPassword says nothing that would give a part of the password away.
func checkPassword(password string, at fault.Place, report *fault.Report) {
	const special = "()`~!@#$%^&*-+=|{}[]:;'<>,.?/"
	classes := []string{"ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz", "0123456789", special}
	used := 0
	for _, class := range classes {
		if strings.ContainsAny(password, class) {
			used++
		}
	}
	if used < 3 {
		report.Errorf(at, "needs three of these: upper case, lower case, digits, special characters")
	}
	if strings.Trim(password, strings.Join(classes, "")) != "" {
		report.Warnf(at, "has a character that E-HPC may refuse; the special ones that it allows are %s", special)
	}
}

func (s schema) check(v *jsondoc.Value, at fault.Place, report *fault.Report) *jsondoc.Value {
	clean, names := jsondoc.NewMap(), slices.Sorted(maps.Keys(s))
	for _, field := range v.Members() {
		at := at.Key(field.Key, field.Line)
		p, known := s[field.Key]
		switch {
		case unset(field.Value):
		case !known:
			report.Warnf(at, "is not a known property%s", fault.Suggest(field.Key, names))
			clean.Set(field.Key, field.Value)
		default:
			clean.Set(field.Key, p.check(field.Value, at, report))
		}
	}
	for _, name := range names {
		if s[name].required && unset(v.Get(name)) {
			report.Errorf(template.At(at, v, name), "is required")
		}
	}
	return clean
}

func (p property) check(v *jsondoc.Value, at fault.Place, report *fault.Report) *jsondoc.Value {
	if function, _ := template.Function(v); function != "" {
		if function != "Ref" { // a parameter without a value has its own message, and a resource's id needs none
			report.Warnf(at, "not checked: only ROS can work this function out")
		}
		return v
	}
	typed := p.convert(v)
	if typed == nil {
		wanted := map[jsondoc.Kind]string{jsondoc.String: "text in quotes", jsondoc.Number: "a whole number", jsondoc.Bool: "true or false", jsondoc.List: "a list"}
		report.Errorf(at, "must be %s, not %s", wanted[p.kind], v.Kind)
		return v
	}
	complain := report.Warnf
	if p.enforced {
		complain = report.Errorf
	}
	if p.values != nil && !slices.Contains(p.values, typed.Text) {
		complain(at, "%q is not one of %s", typed.Text, strings.Join(p.values, ", "))
	}
	if problem := p.outOfBounds(typed); problem != "" {
		complain(at, "%s", problem)
	}
	for i, item := range typed.Items {
		switch at := template.Index(at, i, item); {
		case p.fields == nil || template.IsFunction(item):
			typed.Items[i] = property{kind: jsondoc.String}.check(item, at, report)
		case item.Is(jsondoc.Map):
			typed.Items[i] = p.fields.check(item, at, report)
		default:
			report.Errorf(at, "must be a map with %s, not %s", strings.Join(slices.Sorted(maps.Keys(p.fields)), ", "), item.Kind)
		}
	}
	return typed
}

// convert forgives quotes around a number or a Boolean, and their absence around digits. It returns nil for a wrong type.
func (p property) convert(v *jsondoc.Value) *jsondoc.Value {
	typed := &jsondoc.Value{Kind: p.kind, Line: v.Line}
	var ok bool
	switch p.kind {
	case jsondoc.Number:
		var number int
		number, ok = template.Integer(v)
		typed.Text = strconv.Itoa(number)
	case jsondoc.Bool:
		var value bool
		value, ok = template.Boolean(v.Text)
		typed.Text = strconv.FormatBool(value)
	case jsondoc.List:
		typed.Items, ok = slices.Clone(v.Items), v.Is(jsondoc.List)
	default:
		typed.Text, ok = cmp.Or(v.Bare, v.Text), v.Is(jsondoc.String) || v.Is(jsondoc.Number)
	}
	if !ok {
		return nil
	}
	return typed
}

func (p property) outOfBounds(v *jsondoc.Value) string {
	size, _ := template.Integer(v)
	rule := fmt.Sprintf("must be from %d to %d, not %d", p.least, p.most, size)
	switch {
	case v.Is(jsondoc.String):
		size, rule = utf8.RuneCountInString(v.Text), fmt.Sprintf("must have %d to %d characters", p.least, p.most)
	case v.Is(jsondoc.List):
		size, rule = len(v.Items), fmt.Sprintf("may have at most %d items, not %d", p.most, len(v.Items))
	case p.least == p.most:
		rule = fmt.Sprintf("must be %d, not %d", p.most, size)
	}
	if p.most == 0 || size >= p.least && size <= p.most {
		return ""
	}
	return rule
}
