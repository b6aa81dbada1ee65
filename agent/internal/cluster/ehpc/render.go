package ehpc

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// ROS's limits, and its only format version.
const (
	largestTemplate  = 524_288
	mostResources    = 200
	mostParameters   = 200
	longestStackName = 255
	formatVersion    = "2015-09-01"
)

// Render implements cluster.Provider.
func (p *Provider) Render(in cluster.Input) (*jsondoc.Value, fault.Report) {
	// With no values at all, it is the template alone that is being checked.
	t, report := p.prepare(in, nil, len(in.Arguments) > 0)
	return shown(t), report
}

// prepare makes and checks the template for an input. For an update, deployed holds the stack's
// parameters. With complete, every parameter must have a value.
func (p *Provider) prepare(in cluster.Input, deployed map[string]string, complete bool) (*template.Template, fault.Report) {
	var report fault.Report
	report.Merge(in.Report)
	if !cluster.IsName(in.Name, "-_", longestStackName) {
		report.Errorf(fault.Place{}, "%q is not a stack name: use a letter, then up to 254 letters, digits, - and _", in.Name)
	}
	var t *template.Template
	var missing []string
	if in.IsTemplate() {
		t = p.newTemplate(in.File, in.Document, in.Name)
		hidePasswordParameters(t)
		lifted := liftPasswords(t, func(id string) fault.Place { return t.At("Resources", id, "Properties", "Password") })
		missing = t.Bind(append(lifted, in.Arguments...), deployed, &report)
		checkTemplate(t, &report)
	} else {
		t = p.newTemplate("", wrap(in, &report), in.Name)
		t.Bind(liftPasswords(t, func(string) fault.Place { return fault.Place{File: in.File} }), nil, &report)
	}
	p.env.Masker.Add(secrets(t)...)
	for _, name := range missing {
		complain := report.Warnf
		if complete {
			complain = report.Errorf
		}
		complain(t.At("Parameters", name), "has no value; give one with --params FILE or --param %s=VALUE", name)
	}
	if size := len(template.Compact(t.Root)); size > largestTemplate {
		report.Errorf(fault.Place{File: in.File}, "the template has %d bytes, above ROS's limit of %d", size, largestTemplate)
	}
	return t, report
}

func (p *Provider) newTemplate(file string, root *jsondoc.Value, stack string) *template.Template {
	t := template.New(template.ROS, file, root)
	t.SetPseudo("StackName", stack)
	t.SetPseudo("Region", cmp.Or(p.env.Region, os.Getenv(RegionVariable)))
	markSecrets(t)
	return t
}

// wrap checks a bare map of properties, to which the arguments add, and makes it a template.
func wrap(in cluster.Input, report *fault.Report) *jsondoc.Value {
	properties, at := template.Clone(in.Document), fault.Place{File: in.File}
	for _, argument := range in.Arguments {
		if !argument.Value.Is(jsondoc.Null) {
			properties.Delete(argument.Name) // and with it the line, which is another file's
			properties.Set(argument.Name, argument.Value)
		}
	}
	template.CheckLiteral("ROS", properties, at, report)
	outputs := jsondoc.NewMap()
	for _, attribute := range attributes() {
		outputs.Set(attribute, jsondoc.NewMap().Set("Value", template.GetAtt(clusterID, attribute)))
	}
	resource := jsondoc.NewMap().Set("Type", jsondoc.NewString(clusterType)).Set("Properties", checkCluster(properties, at, report))
	return jsondoc.NewMap().Set("ROSTemplateFormatVersion", jsondoc.NewString(formatVersion)).
		Set("Resources", jsondoc.NewMap().Set(clusterID, resource)).Set("Outputs", outputs)
}

func checkTemplate(t *template.Template, report *fault.Report) {
	t.Check([]string{"ROSTemplateFormatVersion", "Description", "Metadata", "Rules", "Locals", "Transform", "Workspace"}, report)
	if template.Text(t.Root.Get("ROSTemplateFormatVersion")) != formatVersion {
		report.Errorf(t.At("ROSTemplateFormatVersion"), "must be %s", formatVersion)
	}
	resources := template.Keys(t.Root.Get("Resources"))
	if len(resources) > mostResources {
		report.Errorf(t.At("Resources"), "has %d members, above ROS's limit of %d", len(resources), mostResources)
	}
	if len(t.Given) > mostParameters {
		report.Errorf(t.At("Parameters"), "%d are given, above ROS's limit of %d", len(t.Given), mostParameters)
	}
	for _, id := range resources {
		if strings.Contains(id, "/") {
			report.Errorf(t.At("Resources", id), "a logical id cannot hold a /")
		}
	}
	all := t.Resources(clusterType)
	if len(all) == 0 {
		report.Errorf(t.At("Resources"), "holds no %s (ALIYUN::EHPC::ClusterV2 is not supported)", clusterType)
	}
	for _, id := range clusters(t) {
		at := t.At("Resources", id, "Properties")
		checkCluster(t.Resolve(t.Properties(id)), at, report)
		if _, argument := template.Function(t.Properties(id).Get("Password")); argument != nil && argument.Empty() {
			report.Errorf(template.At(at, t.Properties(id), "Password"), "starts with !, which YAML reads as a function; put it in quotes")
		}
	}
	for _, reference := range t.References(t.Root, t.At()) {
		if reference.Attribute != "" && slices.Contains(all, reference.Name) && !slices.Contains(attributes(), reference.Attribute) {
			report.Errorf(reference.At, "a cluster has no attribute %q, only %s", reference.Attribute, strings.Join(attributes(), ", "))
		}
	}
}

// clusters lists the logical ids of those that no Condition rules out.
func clusters(t *template.Template) []string {
	return slices.DeleteFunc(t.Resources(clusterType), func(id string) bool {
		maybe, _ := t.Exists(id)
		return !maybe
	})
}

// settings are a cluster's properties as far as they can be known, in their proper types.
func settings(t *template.Template, id string) *jsondoc.Value {
	return checkCluster(t.Resolve(t.Properties(id)), fault.Place{}, new(fault.Report))
}
