package pcconfig

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// Checker holds configurations against the table.
type Checker struct {
	Release Release
	// Suppressed are the validators that ParallelCluster is told to skip: ALL, or type:Name.
	Suppressed []string
	Report     *fault.Report
}

// Check reports every slip in a configuration that stands at the given place. It passes over nulls,
// which CloudFormation refuses first, and functions, which only CloudFormation can work out.
func (c Checker) Check(configuration *jsondoc.Value, at fault.Place) {
	root := table(c.Release)
	top := node{checker: &checker{c, root, map[string]*regexp.Regexp{}}}.child(configuration, at)
	top.check(root, "")
	top.validate()
}

type checker struct {
	Checker
	root     key
	compiled map[string]*regexp.Regexp
}

// A node is a value of the configuration, with its place. The value is nil if it is missing.
type node struct {
	*checker
	value *jsondoc.Value
	at    fault.Place
	// unknown is set for a function and all below it, which only CloudFormation can work out.
	unknown bool
}

func (n node) child(value *jsondoc.Value, at fault.Place) node {
	return node{n.checker, value, at, n.unknown || template.IsFunction(value) || value.Get("Fn::Transform") != nil}
}

func (n node) get(keys ...string) node {
	for _, key := range keys {
		n = n.child(n.value.Get(key), template.At(n.at, n.value, key))
	}
	return n
}

func (n node) items() []node {
	var all []node
	for i, item := range template.Items(n.value) {
		all = append(all, n.child(item, template.Index(n.at, i, item)))
	}
	return all
}

func (n node) text() string { return template.Text(n.value) }

// given reports whether there is a value that is not empty.
func (n node) given() bool { return !n.value.Empty() }

func (n node) opaque() bool { return n.value.Is(jsondoc.Null) || template.IsFunction(n.value) }

func (n node) errorf(format string, args ...any) { n.Report.Errorf(n.at, format, args...) }

func (n node) warnf(format string, args ...any) { n.Report.Warnf(n.at, format, args...) }

// check holds n against its row. path is the row's place in the table.
func (n node) check(k key, path string) {
	if n.opaque() || !n.hasShape(k) {
		return
	}
	switch k.kind {
	case section:
		n.checkKeys(k, path)
	case action:
		n.checkAction(k, path)
	case sections, list:
		item := cmp.Or(k.item, &key{kind: section, keys: k.keys})
		for _, member := range n.items() {
			member.check(*item, path)
		}
		if count := int64(len(n.value.Items)); !k.bounds(count) {
			n.errorf("has %d items, but must have %s", count, k.describeBounds())
		}
	case freeMap, anything:
	default:
		n.checkScalar(k)
	}
	for _, rule := range k.rules {
		rule(n)
	}
}

func (n node) hasShape(k key) bool {
	_, isScalar := n.value.Scalar()
	switch k.kind {
	case anything:
		return true
	case section, action, freeMap:
		if n.value.Is(jsondoc.Map) {
			return true
		}
		fix := "write NAME: VALUE pairs under it"
		switch {
		case k.kind == action && len(n.value.Items) > 1:
			fix = "to run several scripts, put the list under Sequence"
		case len(n.value.Items) > 1:
			fix = "remove the dashes, and give each key once"
		case n.value.Is(jsondoc.List):
			fix = "remove the dash"
		case len(k.keys) > 0:
			fix = "indent its keys, such as " + k.keys[0].name + ", under it"
		}
		n.errorf("must be a map, not %s; %s", n.value.Kind, fix)
	case sections, list:
		if n.value.Is(jsondoc.List) {
			return true
		}
		n.errorf("must be a list, not %s; start each item with a dash", n.value.Kind)
	default:
		if isScalar {
			return true
		}
		n.errorf("must be a single value, not %s; write it after the colon, without a dash or brackets", n.value.Kind)
	}
	return false
}

func (n node) checkKeys(k key, path string) {
	for _, name := range template.Keys(n.value) {
		switch child, known := k.child(name); {
		case name == "Fn::Transform":
			return // a macro may supply anything
		case !known:
			n.unknownKey(name, k, path)
		case !child.has(n.Release) && n.Release.beyondTable(): // known from release notes alone
			n.get(name).warnf("%s; remove it", child.whyNot(n.Release))
		case !child.has(n.Release):
			n.get(name).errorf("%s; remove it", child.whyNot(n.Release))
		default:
			n.get(name).check(child, child.within(path))
		}
	}
	for _, child := range k.keys {
		if child.isRequired && n.value.Get(child.name) == nil {
			n.get(child.name).errorf("is required; add it%s", n.example(child))
		}
	}
}

func (n node) example(k key) string {
	switch {
	case len(k.choices) > 0:
		return " with one of " + strings.Join(k.allowed(n.Release), ", ")
	case k.pattern.description != "":
		return " with " + k.pattern.description
	}
	return ""
}

func (n node) checkAction(k key, path string) {
	script, sequence := key{kind: section, keys: k.keys}, n.get("Sequence")
	switch {
	case sequence.value == nil && len(template.Items(n.value.Get("Script"))) > 1:
		n.get("Script").errorf("takes one script; to run several, write Sequence with an item for each, such as - Script: s3://bucket/first.sh")
	case sequence.value == nil:
		script.keys = append(slices.Clone(k.keys), key{name: "Sequence"}) // so that a misspelling of it is recognised
		n.checkKeys(script, path)
	case n.value.Get("Script") != nil:
		sequence.errorf("cannot stand beside Script; make that script an item of the Sequence")
	default:
		sequence.check(key{kind: sections, keys: k.keys}, path)
		for _, name := range template.Keys(n.value) {
			if name != "Sequence" {
				n.get(name).warnf("is ignored beside Sequence; move it into one of the items")
			}
		}
	}
}

func (n node) checkScalar(k key) {
	value := n.text()
	switch k.kind {
	case boolean:
		if _, ok := parseBoolean(value); !ok {
			n.errorf("%q is not true or false", value)
		}
		return
	case decimal:
		if number, err := strconv.ParseFloat(strings.TrimSpace(value), 64); err != nil || math.IsNaN(number) || math.IsInf(number, 0) || number < float64(*k.least) {
			n.errorf("%q is not a number of %s", value, k.describeBounds())
		}
		return
	case integer:
		number, ok := parseInteger(value)
		if !ok {
			n.errorf("%q is not a whole number; write only digits, without a unit", value)
			return
		} else if !k.bounds(number) {
			n.errorf("is %d, but must be %s", number, k.describeBounds())
		}
		value = strconv.FormatInt(number, 10)
	default:
		if length := int64(utf8.RuneCountInString(value)); !k.bounds(length) {
			n.errorf("has %d characters, but must have %s", length, k.describeBounds())
		}
	}
	if len(k.choices) > 0 {
		n.checkChoice(k, value)
	}
	if k.pattern.expression != "" && !n.matches(k.pattern.expression, value) {
		n.errorf("%q is not %s", value, k.pattern.description)
	}
}

// matches lets a final line break pass, as Python's $ does.
func (c *checker) matches(expression, value string) bool {
	if c.compiled[expression] == nil {
		c.compiled[expression] = regexp.MustCompile("^(?:" + expression + ")")
	}
	return c.compiled[expression].MatchString(strings.TrimSuffix(value, "\n"))
}

func (n node) checkChoice(k key, value string) {
	allowed := k.allowed(n.Release)
	i := slices.IndexFunc(k.choices, func(c choice) bool { return c.value == value })
	switch like := resembling(value, allowed); {
	case slices.Contains(allowed, value):
	case i >= 0:
		n.errorf("%q %s; use one of %s", value, k.choices[i].whyNot(n.Release), strings.Join(allowed, ", "))
	case like != "" && !successor(value, allowed):
		n.errorf("%q is not one of %s; did you mean %q?", value, strings.Join(allowed, ", "), like)
	default:
		n.unfamiliar(fmt.Sprintf("%q is not one of %s", value, strings.Join(allowed, ", ")), "")
	}
}

func (k key) allowed(r Release) []string {
	var values []string
	for _, c := range k.choices {
		if c.has(r) {
			values = append(values, c.value)
		}
	}
	return values
}

func (k key) bounds(number int64) bool {
	return (k.least == nil || number >= *k.least) && (k.most == nil || number <= *k.most)
}

func (k key) describeBounds() string {
	switch {
	case k.most == nil:
		return fmt.Sprint("at least ", *k.least)
	case k.least == nil:
		return fmt.Sprint("at most ", *k.most)
	case *k.least == *k.most:
		return fmt.Sprint("exactly ", *k.least)
	}
	return fmt.Sprintf("from %d to %d", *k.least, *k.most)
}

// parseInteger reads what Python's int does, which takes 1_000 but not 1.0.
func parseInteger(value string) (int64, bool) {
	value = strings.TrimSpace(value)
	if slices.Contains(strings.Split(value, "_"), "") {
		return 0, false
	}
	number, err := strconv.ParseInt(strings.ReplaceAll(value, "_", ""), 10, 64)
	return number, err == nil
}

func parseBoolean(word string) (value, ok bool) {
	value = slices.Contains(strings.Fields("true True TRUE t T yes Yes YES y Y on On ON 1"), word)
	return value, value || slices.Contains(strings.Fields("false False FALSE f F no No NO n N off Off OFF 0"), word)
}

// Count reads a whole number, such as a MaxCount, as ParallelCluster does, and reports whether that is known.
func Count(v *jsondoc.Value, fallback int) (int, bool) {
	if v == nil {
		return fallback, true
	}
	number, ok := parseInteger(template.Text(v))
	return int(number), ok
}
