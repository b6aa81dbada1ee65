package parallelcluster

import (
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/pcconfig"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// customResourceLimit is how many seconds CloudFormation waits for the provider.
const customResourceLimit = 3600

// release is the one that serves a cluster of t, as far as the template tells.
func release(t *template.Template, id string) pcconfig.Release {
	return pcconfig.Release(providerVersion(t, id))
}

// checkConfiguration checks that of a cluster of t, which stands at the given place.
func checkConfiguration(t *template.Template, m member, configuration *jsondoc.Value, at fault.Place, report *fault.Report) {
	checker := pcconfig.Checker{Release: release(t, m.id), Report: report}
	for _, validator := range template.Items(m.properties.Get("SuppressValidators")) {
		checker.Suppressed = append(checker.Suppressed, template.Text(validator))
	}
	if template.HasFunctions(m.properties.Get("SuppressValidators")) { // it may name any
		checker.Suppressed = []string{"ALL"}
	}
	checker.Check(configuration, at)
}

// advise warns of what ParallelCluster accepts but its provider cannot do. What is deployed has been done, so it is passed over.
func advise(t *template.Template, m member, old *wrapper, at fault.Place, report *fault.Report) {
	var deployed *jsondoc.Value
	if old != nil {
		before, _ := findMember(members(old.template), m.id)
		deployed = before.configuration()
	}
	if deployed == nil {
		warnOfTimeouts(m, at, report)
	}
	warnOfKnownFaults(t, m, deployed, at, report)
	if !hasDefaultRole(t, m.id) {
		return
	}
	done := beyondDefaultRole(deployed, fault.Place{})
	for _, need := range beyondDefaultRole(m.configuration(), at) {
		if !slices.ContainsFunc(done, func(f fault.Finding) bool { return f.Message == need.Message }) {
			report.Warnf(need.Place, "the provider's default role may not %s; grant that with --iam-policies or --lambda-role "+
				"(in a template, the provider's AdditionalIamPolicies or CustomLambdaRole)", need.Message)
		}
	}
}

// warnOfTimeouts covers the nodes that a create waits for: the head node, and static compute nodes.
func warnOfTimeouts(m member, at fault.Place, report *fault.Report) {
	names := []string{"HeadNodeBootstrapTimeout"}
	if slices.ContainsFunc(sizes(m), func(size cluster.Queue) bool { return size.Min > 0 }) {
		names = append(names, "ComputeNodeBootstrapTimeout")
	}
	for _, name := range names {
		path := []string{"DevSettings", "Timeouts", name}
		if seconds, _ := pcconfig.Count(m.configuration().Get(path...), 0); seconds > customResourceLimit {
			report.Warnf(template.At(at, m.configuration(), path...), "cannot be honoured in a create: CloudFormation gives the provider one hour for the "+
				"whole cluster, and then rolls back and deletes it; stay well below %d, or move slow steps into a custom AMI", customResourceLimit)
		}
	}
}

// hasDefaultRole reports whether a cluster's provider is known to have no rights but its own.
func hasDefaultRole(t *template.Template, id string) bool {
	parameters := t.Resolve(t.Properties(providerOf(t, id)).Get("Parameters"))
	return providerOf(t, id) != "" && parameters.Get("CustomLambdaRole").Empty() && parameters.Get("AdditionalIamPolicies").Empty()
}

// beyondDefaultRole lists the rights that a configuration needs and that role lacks, each worded to follow "may not".
func beyondDefaultRole(configuration *jsondoc.Value, at fault.Place) []fault.Finding {
	var needs []fault.Finding
	template.Walk(configuration, at, func(v *jsondoc.Value, at fault.Place) {
		if text := template.Text(v); text != "" {
			if right := missingRight(at.Path[strings.LastIndex(at.Path, ".")+1:], text); right != "" {
				needs = append(needs, fault.Finding{Place: at, Message: right})
			}
		}
	})
	return needs
}

func missingRight(key, value string) string {
	ownBucket := func(name string) bool {
		return strings.HasPrefix(name, "parallelcluster-") || strings.HasPrefix(name, "aws-parallelcluster-")
	}
	switch key {
	case "Policy":
		if !attachable(value) {
			return "attach " + value + ", only policies named parallelcluster* and a few of AWS's own"
		}
	case "InstanceRole", "LambdaFunctionsRole":
		if !strings.Contains(value, ":role/parallelcluster/") {
			return "pass " + value + ", only roles with the path /parallelcluster/"
		}
	case "InstanceProfile":
		if !strings.Contains(value, ":instance-profile/parallelcluster/") {
			return "pass the role of " + value + ", unless that has the path /parallelcluster/"
		}
	case "ResourcePrefix":
		if strings.HasPrefix(value, "/") && !strings.HasPrefix(value, "/parallelcluster/") {
			return "create roles under " + value + ", only under /parallelcluster/"
		}
	case "CustomS3Bucket", "ImportPath", "ExportPath", "DataRepositoryPath":
		if !ownBucket(strings.TrimPrefix(value, "s3://")) {
			return "use " + value + ", only buckets named parallelcluster-*"
		}
	case "KmsKeyId":
		return "use the key " + value + ", unless the key's own policy lets it"
	case "AdditionalResources":
		return "create whatever " + value + " holds, beyond the kinds of resource that a cluster has"
	case "Scheduler":
		if value == "awsbatch" {
			return "use AWS Batch"
		}
	}
	return ""
}

func attachable(policy string) bool {
	_, name, _ := strings.Cut(policy, ":policy/")
	if !strings.Contains(policy, ":iam::aws:") {
		return strings.HasPrefix(name, "parallelcluster")
	}
	return slices.Contains(strings.Fields(`CloudWatchAgentServerPolicy AmazonSSMManagedInstanceCore AmazonS3ReadOnlyAccess AWSBatchFullAccess
		EC2InstanceProfileForImageBuilder service-role/AWSBatchServiceRole service-role/AmazonEC2ContainerServiceforEC2Role
		service-role/AmazonECSTaskExecutionRolePolicy service-role/AmazonEC2SpotFleetTaggingRole service-role/AWSLambdaBasicExecutionRole`), name)
}
