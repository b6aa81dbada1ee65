package mustache

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// Nested sections multiply, so a short template could run or grow without end.
const (
	// MaxSize bounds what a template renders to.
	MaxSize  = 64 << 20
	maxSteps = 20_000_000
)

// Render fills template from context. Unknown names and partials are empty.
func Render(template string, context *jsondoc.Value) (string, error) {
	text, _, err := RenderChecked(template, context)
	return text, err
}

// RenderChecked also lists the variables that were asked for and never found. A section on a missing
// name is the usual way to make a part optional, so those do not count.
func RenderChecked(template string, context *jsondoc.Value) (text string, undefined []string, err error) {
	nodes, err := parse(template)
	if err != nil {
		return "", nil, err
	}
	r := renderer{
		scopes: []*jsondoc.Value{context}, escaper: newEscaper(),
		indexes: map[*jsondoc.Value]map[string]*jsondoc.Value{}, found: map[string]bool{},
	}
	if err := r.render(nodes); err != nil {
		return "", nil, err
	}
	for name, found := range r.found {
		if !found {
			undefined = append(undefined, name)
		}
	}
	slices.Sort(undefined)
	return r.out.String(), undefined, nil
}

// Escape is text as {{name}} writes it.
func Escape(text string) string { return newEscaper().Replace(text) }

func newEscaper() *strings.Replacer {
	return strings.NewReplacer("&", "&amp;", `"`, "&quot;", "<", "&lt;", ">", "&gt;")
}

type renderer struct {
	// scopes has the innermost last.
	scopes  []*jsondoc.Value
	escaper *strings.Replacer
	indexes map[*jsondoc.Value]map[string]*jsondoc.Value
	// found has each variable so far, and whether any scope had it.
	found map[string]bool
	out   strings.Builder
	steps int
}

func (r *renderer) render(nodes []node) error {
	for _, n := range nodes {
		var err error
		switch n.kind {
		case literal:
			r.out.WriteString(n.text)
		case raw:
			r.out.WriteString(pythonText(r.variable(n.text)))
		case escaped:
			_, _ = r.escaper.WriteString(&r.out, pythonText(r.escapedVariable(n.text)))
		case section:
			err = r.section(n)
		case inverted:
			if !truthy(r.lookUp(n.text)) {
				err = r.within(&jsondoc.Value{Kind: jsondoc.Bool, Text: "true"}, n.children)
			}
		}
		if err == nil {
			err = r.spend()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *renderer) spend() error {
	if r.steps++; r.steps > maxSteps {
		return fmt.Errorf("the template takes more than the limit of %d steps", maxSteps)
	}
	if r.out.Len() > MaxSize {
		return fmt.Errorf("the template renders to more than the limit of %d MiB", MaxSize>>20)
	}
	return nil
}

func (r *renderer) section(n node) error {
	value := r.lookUp(n.text)
	if !value.Is(jsondoc.List) {
		return r.within(value, n.children)
	}
	for _, item := range value.Items {
		if err := r.within(item, n.children); err != nil {
			return err
		}
	}
	return nil
}

// within renders nothing for a false value, even one that is an item of a list.
func (r *renderer) within(scope *jsondoc.Value, nodes []node) error {
	if err := r.spend(); err != nil || !truthy(scope) {
		return err
	}
	r.scopes = append(r.scopes, scope)
	defer func() { r.scopes = r.scopes[:len(r.scopes)-1] }()
	return r.render(nodes)
}

func (r *renderer) variable(name string) *jsondoc.Value {
	value, found := r.find(name)
	r.found[name] = r.found[name] || found
	return value
}

// escapedVariable lets {{.}} see through the true that an inverted or boolean section puts on top.
func (r *renderer) escapedVariable(name string) *jsondoc.Value {
	value := r.variable(name)
	if name == "." && value.Is(jsondoc.Bool) && truthy(value) && len(r.scopes) > 1 {
		return r.scopes[len(r.scopes)-2]
	}
	return value
}

func (r *renderer) lookUp(name string) *jsondoc.Value {
	value, _ := r.find(name)
	return value
}

// find takes the innermost scope that has the whole dotted name.
func (r *renderer) find(name string) (value *jsondoc.Value, found bool) {
	if name == "." {
		return r.scopes[len(r.scopes)-1], true
	}
	for _, value := range slices.Backward(r.scopes) {
		for key := range strings.SplitSeq(name, ".") {
			r.steps++
			if value = r.child(value, key); value == nil {
				break
			}
		}
		if value != nil && !value.Empty() {
			return value, true
		} else if value != nil {
			return jsondoc.NewString(""), true
		}
	}
	return jsondoc.NewString(""), false
}

func (r *renderer) child(parent *jsondoc.Value, key string) *jsondoc.Value {
	switch {
	case parent.Is(jsondoc.Map):
		return r.member(parent, key)
	case parent.Is(jsondoc.List):
		item, _ := indexed(parent.Items, key)
		return item
	case parent.Is(jsondoc.String) && strings.ContainsAny(key, "0123456789"):
		r.steps += len(parent.Text) / 16
		if letter, found := indexed([]rune(parent.Text), key); found {
			return jsondoc.NewString(string(letter))
		}
	}
	return nil
}

// member keeps rendering linear where a large context meets a long template.
func (r *renderer) member(parent *jsondoc.Value, key string) *jsondoc.Value {
	const small = 16
	if len(parent.Fields) <= small {
		return parent.Get(key)
	}
	if r.indexes[parent] == nil {
		r.indexes[parent] = make(map[string]*jsondoc.Value, len(parent.Fields))
		for _, field := range parent.Fields {
			r.indexes[parent][field.Key] = field.Value
		}
	}
	return r.indexes[parent][key]
}

// indexed counts a negative index from the end.
func indexed[T any](items []T, key string) (item T, found bool) {
	i, err := strconv.Atoi(strings.TrimFunc(key, isSpace))
	if i < 0 {
		i += len(items)
	}
	if err != nil || i < 0 || i >= len(items) {
		return item, false
	}
	return items[i], true
}
