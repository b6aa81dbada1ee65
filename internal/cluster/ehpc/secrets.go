package ehpc

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cluster/template"
	"github.com/hpc-agent/hpc-agent/internal/fault"
	"github.com/hpc-agent/hpc-agent/internal/secret"
	"github.com/hpc-agent/hpc-agent/internal/tree"
)

// passwords lists the values of a template's password properties, as they are written.
func passwords(t *template.Template) []*tree.Value {
	var found []*tree.Value
	template.Walk(t.Root.Get("Resources"), fault.Place{}, func(v *tree.Value, _ fault.Place) {
		for _, field := range v.Fields {
			if strings.HasSuffix(strings.ToLower(field.Key), "password") && !field.Value.Is(tree.Bool) {
				found = append(found, field.Value)
			}
		}
	})
	return found
}

// markSecrets makes every parameter secret that reaches a password, whether it has NoEcho or not.
func markSecrets(t *template.Template) {
	for _, password := range passwords(t) {
		for _, reference := range t.References(password, fault.Place{}) {
			if t.Root.Get("Parameters", reference.Name) != nil {
				t.Secret[reference.Name] = true
			}
		}
	}
}

// secrets lists the texts in a template, or given to it, that are or make up a password.
func secrets(t *template.Template) []string {
	found := t.Secrets()
	var literals func(v *tree.Value)
	literals = func(v *tree.Value) {
		found = append(found, template.Text(t.Resolve(v)))
		switch name, argument := template.Function(v); name {
		case "Fn::If", "Fn::Join", "Fn::Select": // the first item is a name, a separator or an index
			for i, item := range template.Items(argument) {
				if i > 0 {
					literals(item)
				}
			}
		case "Fn::Sub", "Fn::Base64":
			literals(argument)
		}
		for _, item := range template.Items(v) {
			literals(item)
		}
	}
	for _, password := range passwords(t) {
		literals(password)
	}
	return slices.DeleteFunc(found, func(text string) bool { return text == "" })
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
		if !parameters.Is(tree.Map) {
			parameters = tree.NewMap()
		}
		name := "Password"
		for parameters.Get(name) != nil || t.Root.Get("Resources", name) != nil {
			name = "Cluster" + name
		}
		t.Root.Set("Parameters", parameters.Set(name, tree.NewMap().Set("Type", tree.NewString("String")).Set("NoEcho", &tree.Value{Kind: tree.Bool, Text: "true"})))
		t.Properties(id).Set("Password", template.Call("Ref", tree.NewString(name)))
		t.Secret[name] = true
		lifted = append(lifted, template.Argument{Name: name, Value: tree.NewString(cmp.Or(password.Bare, password.Text)), At: at(id)})
	}
	return lifted
}

// shown is a template fit to print.
func shown(t *template.Template) *tree.Value {
	root, hidden := template.Clone(t.Root), secrets(t)
	names := slices.Concat(template.Keys(root.Get("Parameters")), template.Keys(root.Get("Resources")))
	template.Walk(root, fault.Place{}, func(v *tree.Value, _ fault.Place) {
		for _, text := range hidden {
			const shortestPassword = 8 // anything shorter is only hidden where it stands alone
			if v.Text == text && !v.Is(tree.Bool) && !slices.Contains(names, text) {
				v.Kind, v.Text = tree.String, secret.Masked
			} else if len(text) >= shortestPassword && !slices.Contains(names, v.Text) {
				v.Text = strings.ReplaceAll(v.Text, text, secret.Masked)
			}
		}
	})
	return root
}
