package parallelcluster

import (
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/pcconfig"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

const (
	longestStackName = 128
	formatVersion    = "2010-09-09"
)

func (p *Provider) checkTemplate(t *template.Template, in cluster.Input, region string, old *wrapper, why purpose, report *fault.Report) {
	if p.options.Given() {
		report.Errorf(t.At(), "is a template, so it sets its provider, validators and deletion policy itself; leave those flags out")
	}
	if !cluster.IsName(in.Name, "-", longestStackName) {
		report.Errorf(fault.Place{}, "%q is not a stack name: use a letter, then up to 127 letters, digits and hyphens", in.Name)
	}
	t.Check([]string{"AWSTemplateFormatVersion", "Description", "Metadata", "Rules", "Transform", "Hooks", "Globals"}, report)
	if version := t.Root.Get("AWSTemplateFormatVersion"); version != nil && template.Text(version) != formatVersion {
		report.Errorf(t.At("AWSTemplateFormatVersion"), "must be %s", formatVersion)
	}
	checkNulls(t.Root, t.At(), report)
	var deployed map[string]string
	if old != nil {
		deployed = old.Values()
	}
	for _, name := range t.Bind(in.Arguments, deployed, report) {
		why.gap(report)(t.At("Parameters", name), "has no value; give one with --params FILE or --param %s=VALUE", name)
	}
	p.env.Masker.Add(t.Secrets()...)

	for _, resource := range t.Root.Get("Resources").Members() {
		if strings.HasPrefix(resource.Key, "Fn::") && (resource.Key == "Fn::Transform" || strings.Contains(template.Compact(resource.Value), clusterType)) {
			report.Errorf(t.At("Resources", resource.Key), "may make clusters whose names cannot be checked beforehand; write the resources out")
		}
		if properties := resource.Value.Get("Properties"); properties.Get("ServiceToken") != nil && properties.Get("ClusterConfiguration") != nil &&
			properties.Get("ClusterName") != nil && template.Text(resource.Value.Get("Type")) != clusterType {
			report.Errorf(t.At("Resources", resource.Key, "Type"), "must be %s, or the cluster's name is not checked against existing ones", clusterType)
		}
	}
	if len(t.Resources(clusterType)) == 0 {
		report.Errorf(t.At("Resources"), "holds no %s", clusterType)
	}
	var names []string
	for _, m := range members(t) {
		at := t.At("Resources", m.id, "Properties")
		checkProperties(m.properties, at, report)
		configuration, configurationAt := m.configuration(), template.At(at, m.properties, "ClusterConfiguration")
		if configuration != nil {
			checkConfiguration(t, m, configuration, configurationAt, report)
			advise(t, m, old, configurationAt, report)
			checkRegion(configuration, configurationAt, region, why, report)
		}
		at = template.At(at, m.properties, "ClusterName")
		switch {
		case m.properties.Get("ClusterName") == nil:
		case template.IsFunction(m.properties.Get("ClusterName")):
			why.gap(report)(at, "cannot be resolved, so an existing cluster of that name could be destroyed; use text, or a Ref or Sub of parameters that have values")
		case m.name == in.Name:
			report.Errorf(at, "%q is also the stack's name, but the cluster becomes a stack of its own; change one of them", m.name)
		case slices.Contains(names, m.name):
			report.Errorf(at, "%q names another cluster of this template too", m.name)
		default:
			checkClusterName(m.name, configuration, release(t, m.id), at, report)
		}
		names = append(names, m.name)
	}
}

// checkProperties checks those of the custom resource, whose provider refuses any that it does not know.
func checkProperties(properties *jsondoc.Value, at fault.Place, report *fault.Report) {
	known := []string{"ServiceToken", "ClusterName", "ClusterConfiguration", "DeletionPolicy", "SuppressValidators", "ValidationFailureLevel"}
	for _, key := range known[:3] {
		if properties.Get(key) == nil {
			report.Errorf(at.Key(key, 0), "is required")
		}
	}
	for _, field := range properties.Members() {
		at := at.Key(field.Key, field.Line)
		switch text, scalar := field.Value.Scalar(); {
		case field.Key == rollbackProperty:
			report.Warnf(at, "is only accepted on create, so an update with this file fails; remove it, and give create --no-rollback")
		case field.Key == "ForceUpdate":
			report.Warnf(at, "is only accepted on update: a create will fail")
		case !slices.Contains(known, field.Key):
			report.Errorf(at, "is not a property of %s%s", clusterType, fault.Suggest(field.Key, known))
		case field.Key == "DeletionPolicy" && scalar && text != "Delete" && text != "Retain":
			report.Errorf(at, "must be Delete or Retain")
		case field.Key == "ValidationFailureLevel" && scalar && !slices.Contains([]string{"INFO", "WARNING", "ERROR"}, text):
			report.Errorf(at, "must be INFO, WARNING or ERROR")
		}
	}
}

func checkClusterName(name string, configuration *jsondoc.Value, r pcconfig.Release, at fault.Place, report *fault.Report) {
	const withAccounting = 40
	longest, why := 60, ""
	settings := configuration.Get("Scheduling", "SlurmSettings")
	switch external := settings.Get("ExternalSlurmdbd") != nil; {
	case settings.Get("Database") != nil, external && r != "" && !r.Before("3.16"):
		longest, why = withAccounting, " with Slurm accounting"
	case external && len(name) > withAccounting:
		report.Warnf(at, "%q may be too long for the names of slurmdbd's tables; release 3.16 allows %d characters with ExternalSlurmdbd", name, withAccounting)
	}
	if !cluster.IsName(name, "-", longest) {
		report.Errorf(at, "%q is not a cluster name: use a letter, then letters, digits and hyphens, at most %d in all%s", name, longest, why)
	}
}

// checkRegion matters because the provider obeys the configuration's Region, where no name was checked.
func checkRegion(configuration *jsondoc.Value, at fault.Place, region string, why purpose, report *fault.Report) {
	value := configuration.Get("Region")
	at = template.At(at, configuration, "Region")
	complain := why.gap(report)
	switch text, literal := value.Scalar(); {
	case literal && awsenv.CheckRegion(text) != nil:
		report.Errorf(at, "%v", awsenv.CheckRegion(text))
	case value == nil || region == "":
	case template.IsFunction(value):
		complain(at, "cannot be resolved; remove it, or use !Ref AWS::Region")
	case template.Text(value) != region:
		complain(at, "is %s, but the stack goes to %s; make them agree", template.Text(value), region)
	}
}

func checkNulls(root *jsondoc.Value, at fault.Place, report *fault.Report) {
	template.Walk(root, at, func(v *jsondoc.Value, at fault.Place) {
		if v.Is(jsondoc.Null) {
			report.Errorf(at, "has no value, which CloudFormation refuses; give one or remove the line")
		}
	})
}

// A member is a cluster of a template.
type member struct {
	id string
	// name is "" if it cannot be resolved.
	name       string
	properties *jsondoc.Value
}

func (m member) configuration() *jsondoc.Value { return m.properties.Get("ClusterConfiguration") }

func (m member) retained() bool { return template.Text(m.properties.Get("DeletionPolicy")) == "Retain" }

// members lists the clusters that no Condition rules out, with their properties resolved.
func members(t *template.Template) []member {
	var found []member
	for _, id := range t.Resources(clusterType) {
		if maybe, _ := t.Exists(id); maybe {
			properties := t.Resolve(t.Properties(id))
			found = append(found, member{id, template.Text(properties.Get("ClusterName")), properties})
		}
	}
	return found
}

func findMember(all []member, id string) (member, bool) {
	if i := slices.IndexFunc(all, func(m member) bool { return m.id == id }); i >= 0 {
		return all[i], true
	}
	return member{}, false
}
