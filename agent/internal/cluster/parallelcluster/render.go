package parallelcluster

import (
	"cmp"
	"reflect"
	"regexp"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// CloudFormation's limits on a template, in bytes.
const (
	inlineLimit = 51_200
	bucketLimit = 1_000_000
)

// Render implements cluster.Provider.
func (p *Provider) Render(in cluster.Input) (*jsondoc.Value, fault.Report) {
	t, report := p.prepare(in, cmp.Or(p.env.Region, configuredRegion(in)), nil, offline)
	return t.Root, report
}

// A purpose decides whether a gap that the user can still fill is a warning or an error.
type purpose bool

const (
	offline   purpose = false
	deploying purpose = true
)

func (p purpose) gap(report *fault.Report) func(fault.Place, string, ...any) {
	if p == deploying {
		return report.Errorf
	}
	return report.Warnf
}

func stackName(in cluster.Input) string {
	if in.IsTemplate() {
		return in.Name
	}
	return in.Name + wrapperSuffix
}

func configuredRegion(in cluster.Input) string { return template.Text(in.Document.Get("Region")) }

// prepare makes and checks the template for an input. For an update, old is what is deployed.
func (p *Provider) prepare(in cluster.Input, region string, old *wrapper, why purpose) (*template.Template, fault.Report) {
	var report fault.Report
	report.Merge(in.Report)
	if err := awsenv.CheckRegion(region); err != nil && region != "" && region != configuredRegion(in) { // checkRegion has the file's
		report.Errorf(fault.Place{}, "%v", err)
	}
	var t *template.Template
	if in.IsTemplate() {
		t = newTemplate(in.File, in.Document, in.Name, region)
		p.checkTemplate(t, in, region, old, why, &report)
	} else {
		t = newTemplate("", p.wrap(in, region, old, &report), stackName(in), region)
		at := fault.Place{File: in.File}
		checkNulls(in.Document, at, &report)
		template.CheckLiteral("CloudFormation", in.Document, at, &report)
		for _, m := range members(t) {
			checkConfiguration(t, m, in.Document, at, &report)
			advise(t, m, old, at, &report)
		}
		checkRegion(in.Document, at, region, why, &report)
		checkClusterName(in.Name, in.Document, release(t, clusterID), fault.Place{}, &report)
		if len(in.Arguments) > 0 {
			report.Errorf(in.Arguments[0].At, "a cluster configuration has no parameters; only a template takes them")
		}
	}
	if size := len(template.Compact(t.Root)); size > bucketLimit {
		report.Errorf(fault.Place{File: in.File}, "the template has %d bytes, above CloudFormation's limit of 1 MB", size)
	}
	return t, report
}

func newTemplate(file string, root *jsondoc.Value, stack, region string) *template.Template {
	t := template.New(template.CloudFormation, file, root)
	t.SetPseudo("StackName", stack)
	if region != "" {
		partition := awsenv.PartitionOf(region)
		t.SetPseudo("Region", region)
		t.SetPseudo("Partition", partition.ID)
		t.SetPseudo("URLSuffix", partition.Domain)
	}
	return t
}

// wrap puts a configuration into a template, which starts from the deployed one's settings.
func (p *Provider) wrap(in cluster.Input, region string, old *wrapper, report *fault.Report) *jsondoc.Value {
	settings := p.options.Settings
	settings.check(report)
	properties, provider := jsondoc.NewMap(), jsondoc.NewMap()
	if old == nil {
		var version string
		if settings.Version != nil {
			version = *settings.Version
		} else if settings.ServiceToken == nil {
			version = defaultVersion(in.Document, fault.Place{File: in.File}, report)
		}
		properties.Set("ServiceToken", template.GetAtt(providerID, "Outputs.ServiceToken"))
		provider.Set("TemplateURL", providerURL(region, version))
	} else {
		properties = template.Clone(old.template.Properties(clusterID))
		properties.Delete(rollbackProperty)
		provider = cmp.Or(template.Clone(old.template.Properties(providerID)), provider)
		if pinned := providerVersion(old.template, clusterID); settings.Version != nil && *settings.Version != pinned {
			report.Errorf(fault.Place{Path: "--pcluster-version"},
				"only the release that created a cluster can update it (%s); leave the flag out", cmp.Or(pinned, "that of its provider"))
		}
	}
	setText(properties, "ServiceToken", settings.ServiceToken)
	properties.Set("ClusterName", jsondoc.NewString(in.Name))
	setText(properties, "DeletionPolicy", settings.DeletionPolicy)
	setText(properties, "ValidationFailureLevel", settings.ValidationFailureLevel)
	if settings.SuppressValidators != nil {
		setUnlessEmpty(properties, "SuppressValidators", template.List(settings.SuppressValidators))
	}
	properties.Set("ClusterConfiguration", in.Document)

	resources, outputs := jsondoc.NewMap(), jsondoc.NewMap()
	output := func(name string, value *jsondoc.Value) { outputs.Set(name, jsondoc.NewMap().Set("Value", value)) }
	output("ServiceToken", properties.Get("ServiceToken"))
	if template.IsFunction(properties.Get("ServiceToken")) {
		settings.applyTo(provider)
		resources.Set(providerID, resource(stackType, provider))
		output("LogGroupArn", template.GetAtt(providerID, "Outputs.LogGroupArn"))
		output("LambdaLayerArn", template.GetAtt(providerID, "Outputs.LambdaLayerArn"))
	} else if settings.Version != nil || settings.LambdaRole != nil || settings.IAMPolicies != nil {
		report.Errorf(fault.Place{Path: "--service-token"}, "an existing provider brings its own release, role and policies; leave those flags out")
	}
	resources.Set(clusterID, resource(clusterType, properties))
	// No public address: a head node may have none, and a failed GetAtt rolls a finished cluster back.
	output("HeadNodeInstanceId", template.GetAtt(clusterID, "headNode.instanceId"))
	output("HeadNodePrivateIp", template.GetAtt(clusterID, "headNode.privateIpAddress"))
	output("ValidationMessages", template.GetAtt(clusterID, "validationMessages"))
	return jsondoc.NewMap().Set("AWSTemplateFormatVersion", jsondoc.NewString(formatVersion)).
		Set("Description", jsondoc.NewString("ParallelCluster cluster "+in.Name+", managed by hpc-agent")).
		Set("Resources", resources).Set("Outputs", outputs)
}

func resource(kind string, properties *jsondoc.Value) *jsondoc.Value {
	return jsondoc.NewMap().Set("Type", jsondoc.NewString(kind)).Set("Properties", properties)
}

func setText(parent *jsondoc.Value, key string, text *string) {
	if text != nil {
		setUnlessEmpty(parent, key, jsondoc.NewString(*text))
	}
}

func setUnlessEmpty(parent *jsondoc.Value, key string, value *jsondoc.Value) {
	if parent.Set(key, value); value.Empty() {
		parent.Delete(key)
	}
}

func providerURL(region, version string) *jsondoc.Value {
	url := "https://${AWS::Region}-aws-parallelcluster.s3.${AWS::Region}.${AWS::URLSuffix}/parallelcluster/" +
		version + "/templates/custom_resource/cluster.yaml"
	if region == "" {
		return template.Call("Fn::Sub", jsondoc.NewString(url))
	}
	return jsondoc.NewString(strings.NewReplacer("${AWS::Region}", region, "${AWS::URLSuffix}", awsenv.PartitionOf(region).Domain).Replace(url))
}

// providerOf is the logical id of the provider stack that serves a cluster, or "" if that is elsewhere.
func providerOf(t *template.Template, id string) string {
	for _, reference := range t.References(t.Properties(id).Get("ServiceToken"), fault.Place{}) {
		if reference.Attribute == "Outputs.ServiceToken" {
			return reference.Name
		}
	}
	return ""
}

// providerVersion is the release in the URL of a cluster's provider, or "".
func providerVersion(t *template.Template, id string) string {
	url, variables := t.Resolve(t.Properties(providerOf(t, id)).Get("TemplateURL")), jsondoc.NewMap()
	if function, argument := template.Function(url); function == "Fn::Sub" { // it stays a call while the region is unknown
		if url = argument; len(template.Items(argument)) == 2 {
			url, variables = argument.Items[0], argument.Items[1]
		}
	}
	before, _, found := strings.Cut(template.Text(url), "/templates/custom_resource/")
	version := before[strings.LastIndex(before, "/")+1:]
	if name, variable := strings.CutPrefix(strings.TrimSuffix(version, "}"), "${"); variable {
		version = template.Text(t.Resolve(cmp.Or(variables.Get(name), template.Call("Ref", jsondoc.NewString(name)))))
	}
	if !found || strings.Contains(version, "${") {
		return ""
	}
	return version
}

// applyTo sets the parameters of a provider stack.
func (s Settings) applyTo(provider *jsondoc.Value) {
	parameters := cmp.Or(provider.Get("Parameters"), jsondoc.NewMap())
	setText(parameters, "CustomLambdaRole", s.LambdaRole)
	if s.IAMPolicies != nil {
		setText(parameters, "AdditionalIamPolicies", new(strings.Join(s.IAMPolicies, ",")))
	}
	setUnlessEmpty(provider, "Parameters", parameters)
}

// Given reports whether any setting is.
func (s Settings) Given() bool { return !reflect.ValueOf(s).IsZero() }

func (s Settings) check(report *fault.Report) {
	const arn = `arn:[a-z-]+:[\w+=,.@:/-]+`
	match := func(flag string, value *string, pattern, example string) {
		if value != nil && !regexp.MustCompile("^(?:"+pattern+")$").MatchString(*value) {
			report.Errorf(fault.Place{Path: flag}, "%q is not like %s", *value, example)
		}
	}
	match("--pcluster-version", s.Version, `3\.\d+\.\d+[a-z0-9]*`, DefaultVersion)
	match("--service-token", s.ServiceToken, arn, "arn:aws:lambda:eu-west-1:123456789012:function:pcluster-cfn-x")
	match("--lambda-role", s.LambdaRole, "|"+arn, "arn:aws:iam::123456789012:role/name")
	match("--deletion-policy", s.DeletionPolicy, "|Delete|Retain", "Delete or Retain")
	match("--validation-failure-level", s.ValidationFailureLevel, "|INFO|WARNING|ERROR", "INFO, WARNING or ERROR")
	for _, policy := range s.IAMPolicies {
		match("--iam-policies", &policy, arn, "arn:aws:iam::aws:policy/name")
	}
	for _, validator := range s.SuppressValidators {
		match("--suppress-validators", &validator, `ALL|type:\w+`, "ALL or type:KeyPairValidator")
	}
	if s.LambdaRole != nil && *s.LambdaRole != "" && len(s.IAMPolicies) > 0 {
		report.Warnf(fault.Place{Path: "--iam-policies"}, "the provider ignores them with --lambda-role; attach them to that role")
	}
}
