package ehpc

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// passwords lists the values of a template's password properties, as they are written.
func passwords(t *template.Template) []*jsondoc.Value {
	var found []*jsondoc.Value
	template.Walk(t.Root.Get("Resources"), fault.Place{}, func(v *jsondoc.Value, _ fault.Place) {
		for _, field := range v.Fields {
			if strings.HasSuffix(strings.ToLower(field.Key), "password") && !field.Value.Is(jsondoc.Bool) {
				found = append(found, field.Value)
			}
		}
	})
	return found
}

// sources follows a template's passwords back to the texts and the parameters that they are made of.
type sources struct {
	template          *template.Template
	texts, parameters []string
	// selectors are the uses of parameters that only pick a password from a mapping or a list.
	selectors []string
	locals    map[string]bool
}

func sourcesOf(t *template.Template) *sources {
	s := &sources{template: t, locals: map[string]bool{}}
	for _, password := range passwords(t) {
		s.texts = append(s.texts, template.Text(t.Resolve(password)))
		s.follow(password)
	}
	return s
}

func (s *sources) follow(v *jsondoc.Value) {
	for _, reference := range s.template.References(v, fault.Place{}) {
		if s.template.Root.Get("Parameters", reference.Name) != nil {
			s.parameters = append(s.parameters, reference.Name)
		} else if local := s.template.Root.Get("Locals", reference.Name, "Value"); local != nil && !s.locals[reference.Name] {
			s.locals[reference.Name] = true
			s.follow(local)
		}
	}
	s.collect(v)
}

// collect takes every text below v, except those that only name or arrange something.
func (s *sources) collect(v *jsondoc.Value) {
	name, argument := template.Function(v)
	items := template.Items(argument)
	if name == "Fn::FindInMap" {
		s.selectBy(argument)
	} else if name == "Fn::Select" && len(items) > 0 {
		s.selectBy(items[0])
	}
	switch {
	case name == "Ref" || name == "Fn::GetAtt":
	case name == "Fn::FindInMap" && len(items) == 3:
		for _, entry := range s.lookUp(s.lookUp(s.lookUp([]*jsondoc.Value{s.template.Root.Get("Mappings")}, items[0]), items[1]), items[2]) {
			s.collect(entry)
		}
	case (name == "Fn::If" || name == "Fn::Join" || name == "Fn::Select") && len(items) > 0:
		s.collect(jsondoc.NewList(items[1:]...))
	default:
		s.texts = append(s.texts, template.Text(v))
		for _, item := range template.Items(v) {
			s.collect(item)
		}
		for _, field := range v.Members() {
			s.collect(field.Value)
		}
	}
}

func (s *sources) selectBy(v *jsondoc.Value) {
	for _, reference := range s.template.References(v, fault.Place{}) {
		s.selectors = append(s.selectors, reference.Name)
	}
}

// lookUp lists the members of tables that key may name: all of them, unless it is plain text.
func (s *sources) lookUp(tables []*jsondoc.Value, key *jsondoc.Value) []*jsondoc.Value {
	var found []*jsondoc.Value
	for _, table := range tables {
		for _, field := range table.Members() {
			if template.IsFunction(key) || field.Key == template.Text(key) {
				found = append(found, field.Value)
			}
		}
	}
	return found
}

// markSecrets makes every parameter secret that reaches a password, whether it has NoEcho or not.
func markSecrets(t *template.Template) {
	for _, name := range sourcesOf(t).parameters {
		t.Secret[name] = true
	}
}

// hidePasswordParameters gives NoEcho to those that make up a password, or ROS would show them to anyone
// who may read the stack. A selector stays visible, as conditions and other properties may depend on it.
func hidePasswordParameters(t *template.Template) {
	s := sourcesOf(t)
	for _, selector := range s.selectors {
		if i := slices.Index(s.parameters, selector); i >= 0 {
			s.parameters = slices.Delete(s.parameters, i, i+1)
		}
	}
	for _, name := range s.parameters {
		if declared := t.Root.Get("Parameters", name); declared.Is(jsondoc.Map) && !t.NoEcho(name) {
			declared.Set("NoEcho", &jsondoc.Value{Kind: jsondoc.Bool, Text: "true"})
		}
	}
}

// secrets lists the texts in a template, or given to it, that are or make up a password.
func secrets(t *template.Template) []string {
	return slices.DeleteFunc(append(t.Secrets(), sourcesOf(t).texts...), func(text string) bool { return text == "" })
}

// liftPasswords moves a cluster's literal password into a NoEcho parameter, so that the template,
// which anyone who may read the stack can fetch, does not hold it. It returns the parameters' values.
func liftPasswords(t *template.Template, at func(id string) fault.Place) []template.Argument {
	var lifted []template.Argument
	for _, id := range t.Resources(clusterType) {
		password := t.Properties(id).Get("Password")
		if _, literal := password.Scalar(); !literal || unset(password) {
			continue
		}
		parameters := t.Root.Get("Parameters")
		if !parameters.Is(jsondoc.Map) {
			parameters = jsondoc.NewMap()
		}
		name := "Password"
		for parameters.Get(name) != nil || t.Root.Get("Resources", name) != nil {
			name = "Cluster" + name
		}
		t.Root.Set("Parameters", parameters.Set(name, jsondoc.NewMap().Set("Type", jsondoc.NewString("String")).Set("NoEcho", &jsondoc.Value{Kind: jsondoc.Bool, Text: "true"})))
		t.Properties(id).Set("Password", template.Call("Ref", jsondoc.NewString(name)))
		t.Secret[name] = true
		lifted = append(lifted, template.Argument{Name: name, Value: jsondoc.NewString(cmp.Or(password.Bare, password.Text)), At: at(id)})
	}
	return lifted
}

// shown is a template fit to print.
func shown(t *template.Template) *jsondoc.Value {
	root, hidden := template.Clone(t.Root), secrets(t)
	names := slices.Concat(template.Keys(root.Get("Parameters")), template.Keys(root.Get("Resources")))
	template.Walk(root, fault.Place{}, func(v *jsondoc.Value, _ fault.Place) {
		for _, text := range hidden {
			const shortestPassword = 8 // anything shorter is only hidden where it stands alone
			if v.Text == text && !v.Is(jsondoc.Bool) && !slices.Contains(names, text) {
				v.Kind, v.Text = jsondoc.String, secret.Masked
			} else if len(text) >= shortestPassword && !slices.Contains(names, v.Text) {
				v.Text = strings.ReplaceAll(v.Text, text, secret.Masked)
			}
		}
	})
	return root
}
