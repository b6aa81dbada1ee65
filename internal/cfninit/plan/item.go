package plan

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// item is a value with its place. Its readers report what is wrong and return something harmless.
type item struct {
	d     *document
	key   string
	value *jsondoc.Value
	at    fault.Place
}

func (i item) errorf(format string, args ...any) { i.d.report.Errorf(i.at, format, args...) }
func (i item) warnf(format string, args ...any)  { i.d.report.Warnf(i.at, format, args...) }

func (i item) present() bool { return i.value != nil }

// blank is what Python takes for false.
func (i item) blank() bool {
	return i.value.Empty() || i.value.Is(jsondoc.Bool) && i.value.Text == "false" || i.value.Is(jsondoc.Number) && i.value.Text == "0"
}

func (i item) member(field jsondoc.Field) item {
	return item{i.d, field.Key, field.Value, i.at.Key(field.Key, field.Line)}
}

func (i item) get(key string) item {
	for _, field := range i.value.Members() {
		if field.Key == key {
			return i.member(field)
		}
	}
	return item{d: i.d, key: key, at: i.at}
}

// elements are a list's items; any other value stands for a list of itself.
func (i item) elements() []item {
	if !i.value.Is(jsondoc.List) {
		return []item{i}
	}
	all := make([]item, len(i.value.Items))
	for n, value := range i.value.Items {
		at := i.at
		at.Path, at.Line = at.Path+"["+strconv.Itoa(n)+"]", max(at.Line, value.Line)
		all[n] = item{i.d, i.key, value, at}
	}
	return all
}

// isMap accepts a blank as an empty map.
func (i item) isMap() bool {
	if i.unresolvedMap() {
		i.d.hidden = true
		return false
	}
	if !i.blank() && !i.value.Is(jsondoc.Map) {
		i.errorNotMap("")
		return false
	}
	return true
}

// errorNotMap prefers to any advice the sign of text that was pasted from a web page.
func (i item) errorNotMap(advice string) {
	if text, _ := i.value.Scalar(); strings.Contains(text, ":\u00a0") {
		advice = "; it " + jsondoc.NoBreakSpace
	}
	i.errorf("must be a map, not %s%s", cmp.Or(i.value, &jsondoc.Value{}).Kind, advice)
}

// entries are the members of a map of names, in document order.
func (i item) entries() []item {
	if !i.isMap() {
		return nil
	}
	all := make([]item, 0, len(i.value.Members()))
	for _, field := range i.value.Members() {
		if !i.recordMacro(field) {
			all = append(all, i.member(field))
		}
	}
	return all
}

// sorted is entries in code point order, which for UTF-8 is byte order.
func (i item) sorted() []item {
	all := i.entries()
	slices.SortFunc(all, func(a, b item) int { return strings.Compare(a.key, b.key) })
	return all
}

// hasKeys reports whether the value is a map, and warns of keys other than the known ones.
func (i item) hasKeys(known ...string) bool {
	if !i.isMap() {
		return false
	}
	for _, field := range i.value.Members() {
		if !i.recordMacro(field) && !slices.Contains(known, field.Key) {
			i.member(field).warnf("unknown key, ignored%s", fault.Suggest(field.Key, known))
		}
	}
	return true
}

// text reads any scalar, since CloudFormation delivers each as a string. Null is "".
func (i item) text() string {
	if i.unresolved() {
		return i.d.template.Sketch(i.value).Text
	}
	text, ok := i.value.Scalar()
	if !ok && !i.value.Is(jsondoc.Null) {
		i.errorf("must be a string, not %s", i.value.Kind)
	}
	if strings.Contains(text, "\x00") {
		i.errorf("holds a NUL character, which no name or command can")
	}
	return text
}

// optional is text for a value that may be left blank in any way.
func (i item) optional() string {
	if i.value.Empty() {
		return ""
	}
	return i.text()
}

// texts reads one string or a list of them.
func (i item) texts() []string {
	if i.value.Empty() {
		return nil
	}
	var all []string
	for _, element := range i.elements() {
		all = append(all, element.text())
	}
	return all
}

// flag is false for anything but the few spellings of true.
func (i item) flag() bool {
	if i.unresolved() || i.blank() {
		return false
	}
	text, _ := i.value.Scalar()
	if i.value.Is(jsondoc.Number) {
		text = strings.TrimSuffix(jsondoc.PythonNumber(text), ".0")
	}
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "y", "1":
		return true
	case "false", "no", "n", "0", "off":
	default:
		i.warnf(`%s counts as false; write "true" or "false"`, i.value.OneLine())
	}
	return false
}

// optionalFlag is nil for a key that is not there.
func (i item) optionalFlag() *bool {
	if !i.present() || i.unresolved() {
		return nil
	}
	return new(i.flag())
}
