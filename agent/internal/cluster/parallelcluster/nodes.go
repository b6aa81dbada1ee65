package parallelcluster

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/pcconfig"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/cloud/clustertable"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// The values of an instance's tag parallelcluster:node-type.
const (
	headNode    = "HeadNode"
	loginNode   = "LoginNode"
	computeNode = "Compute"
)

// Nodes implements cluster.Provider. It makes only calls that a head node's default role allows.
func (p *Provider) Nodes(ctx context.Context, name string) (cluster.Nodes, error) {
	name, stack, err := p.locate(ctx, name)
	if err != nil && !awsenv.IsDenied(err) {
		return cluster.Nodes{}, err
	}
	missing := err == nil && stack == nil
	found := cluster.Nodes{Cluster: name}
	if found.Nodes, err = p.instances(ctx, name, headNode, loginNode, computeNode); err != nil {
		return found, err
	}
	if missing && len(found.Nodes) == 0 {
		return found, p.noSuchCluster(name)
	}
	var ids []string
	for _, node := range found.Nodes {
		if node.Role != headNode {
			ids = append(ids, node.ID)
		}
	}
	var deployed pcconfig.Release
	if stack != nil {
		deployed = pcconfig.Release(stack.Tag(versionTag))
	}
	if len(ids) == 0 || deployed.Before("3.9") { // whose nodes report nothing
		return found, nil
	}
	applied, err := p.table(name).AllApplied(ctx, ids)
	if err != nil {
		p.env.Warnf("cannot tell which configuration the nodes have applied, nor which of them block an update: %v", err)
		return found, nil
	}
	found.ConfigVersion = p.wantedVersion(ctx, name, applied)
	for i := range found.Nodes {
		node := &found.Nodes[i]
		report, reported := applied[node.ID]
		node.ConfigVersion = report.Version
		// From 3.14.1 the head node takes a node without a report for one that is still booting.
		behind := reported && report.Version != found.ConfigVersion || !reported && (deployed == "" || deployed.Before("3.14.1"))
		if node.Blocking = behind && node.Role != headNode && node.State == "running"; node.Blocking {
			found.Blocking = append(found.Blocking, node.ID)
		}
	}
	return found, nil
}

// wantedVersion is the cluster_config_version that the head node waits for. The stack's parameter
// ConfigVersion is not that: it is the version of the file as the user wrote it.
func (p *Provider) wantedVersion(ctx context.Context, name string, applied map[string]clustertable.Applied) string {
	metadata, err := p.briefly().stacks.Metadata(ctx, name, "HeadNodeLaunchTemplate")
	document, _ := jsondoc.ParseJSON([]byte(metadata))
	for _, file := range document.Get("AWS::CloudFormation::Init", "deployConfigFiles", "files").Members() {
		if dna := file.Value.Get("content"); path.Base(file.Key) == "dna.json" {
			if dna.Is(jsondoc.String) {
				dna, _ = jsondoc.ParseJSON([]byte(dna.Text))
			}
			if version := headVersion(dna, name); version != "" {
				return version
			}
		}
	}
	if text, readErr := textfile.Read(p.options.NodeDNA); readErr == nil {
		if dna, _ := jsondoc.ParseJSON(text); headVersion(dna, name) != "" {
			return headVersion(dna, name)
		}
	}
	var newest clustertable.Applied
	for _, report := range applied {
		if cmp.Or(cmp.Compare(report.Updated, newest.Updated), cmp.Compare(report.Version, newest.Version)) > 0 {
			newest = report
		}
	}
	p.env.Warnf("the version that the head node waits for cannot be read (%v), so the one that a node reported last stands in for it",
		cmp.Or(err, errors.New("its Metadata has none")))
	return newest.Version
}

// headVersion is the version in a dna.json, if that is the one of a cluster's head node.
func headVersion(dna *jsondoc.Value, name string) string {
	attribute := func(key string) string { return template.Text(dna.Get("cluster", key)) }
	if cmp.Or(attribute("stack_name"), name) != name || cmp.Or(attribute("node_type"), headNode) != headNode {
		return ""
	}
	return attribute("cluster_config_version")
}

func newEC2Client(api awsenv.API) *ec2.Client {
	return ec2.NewFromConfig(api.ClientConfig(), func(o *ec2.Options) {
		awsenv.PreferNamedEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	})
}

func nodeOf(instance types.Instance) cluster.Node {
	tags := map[string]string{}
	for _, tag := range instance.Tags {
		if key, ours := strings.CutPrefix(aws.ToString(tag.Key), "parallelcluster:"); ours {
			tags[key] = aws.ToString(tag.Value)
		}
	}
	hostname, _, _ := strings.Cut(aws.ToString(instance.PrivateDnsName), ".")
	node := cluster.Node{
		ID: aws.ToString(instance.InstanceId), Role: tags["node-type"], Hostname: hostname,
		Group:        cmp.Or(tags["login-nodes-pool-name"], path.Join(tags["queue-name"], tags["compute-resource-name"])),
		InstanceType: string(instance.InstanceType), Launched: aws.ToTime(instance.LaunchTime),
		PrivateIP: aws.ToString(instance.PrivateIpAddress), PublicIP: aws.ToString(instance.PublicIpAddress),
	}
	if instance.State != nil {
		node.State = string(instance.State.Name)
	}
	return node
}

// instances lists a cluster's that have one of the roles and are not terminated, in the order of the roles.
func (p *Provider) instances(ctx context.Context, name string, roles ...string) ([]cluster.Node, error) {
	input := &ec2.DescribeInstancesInput{MaxResults: new(int32(1000)), Filters: []types.Filter{
		{Name: new("tag:parallelcluster:cluster-name"), Values: []string{name}},
		{Name: new("tag:parallelcluster:node-type"), Values: roles},
		{Name: new("instance-state-name"), Values: []string{"pending", "running", "stopping", "stopped"}},
	}}
	var nodes []cluster.Node
	for more := true; more; {
		page, err := awsenv.Call(ctx, p.api, "DescribeInstances", newEC2Client(p.api).DescribeInstances, input)
		if err != nil {
			return nil, err
		}
		for _, reservation := range page.Reservations {
			for _, instance := range reservation.Instances {
				nodes = append(nodes, nodeOf(instance))
			}
		}
		input.NextToken, more = page.NextToken, aws.ToString(page.NextToken) != ""
	}
	slices.SortFunc(nodes, func(a, b cluster.Node) int {
		return cmp.Or(slices.Index(roles, a.Role)-slices.Index(roles, b.Role), cmp.Compare(a.Group, b.Group), cmp.Compare(a.ID, b.ID))
	})
	// A list that changes between two pages can repeat an instance, and BatchGetItem refuses that.
	return slices.CompactFunc(nodes, func(a, b cluster.Node) bool { return a.ID == b.ID }), nil
}

// addLiveState adds what CloudFormation does not know. Reading it takes further rights, so a failure is only noted.
func (p *Provider) addLiveState(ctx context.Context, described *cluster.Cluster) {
	p = p.briefly()
	status, err := p.table(described.Name).Fleet(ctx)
	if described.Fleet = string(cmp.Or(status, "UNKNOWN")); err != nil && !errors.Is(err, clustertable.ErrNoFleet) {
		described.Unread = append(described.Unread, "the fleet's state: "+p.env.Masker.Mask(err.Error()))
	}
	heads, err := p.instances(ctx, described.Name, headNode)
	if err != nil {
		described.Unread = append(described.Unread, "the head node's address: "+p.env.Masker.Mask(err.Error()))
	} else if len(heads) > 0 {
		described.HeadNode = &heads[0]
	}
}
