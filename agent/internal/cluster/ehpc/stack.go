package ehpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// The largest pages that the services give.
const (
	pageSize     = 50
	nodePageSize = 100
)

type (
	stack struct {
		ID                     string `json:"StackId"`
		Name                   string `json:"StackName"`
		Status, StatusReason   string
		CreateTime, UpdateTime string
		DeletionProtection     string
		Tags                   []tag
		Parameters             []struct{ ParameterKey, ParameterValue string }
		Outputs                []output
	}
	tag    struct{ Key, Value string }
	output struct {
		OutputKey   string
		OutputValue *jsondoc.Value
	}
)

func (s stack) ours() bool {
	return slices.ContainsFunc(s.Tags, func(t tag) bool { return t.Key == cluster.StackTag })
}

func (s stack) inProgress() bool { return strings.HasSuffix(s.Status, "_IN_PROGRESS") }

func (s stack) parameters() map[string]string {
	values := map[string]string{}
	for _, parameter := range s.Parameters {
		values[parameter.ParameterKey] = parameter.ParameterValue
	}
	return values
}

// A deployment is a stack with its template and parameter values.
type deployment struct {
	stack
	template *template.Template
}

func (p *Provider) stacks(ctx context.Context, filter query) ([]stack, error) {
	if err := p.connect(); err != nil {
		return nil, err
	}
	type reply struct {
		Stacks     []stack
		TotalCount int
	}
	all, err := pages(ctx, p, p.ros, "ListStacks", filter, pageSize, func(r reply) ([]stack, int) { return r.Stacks, r.TotalCount })
	return slices.DeleteFunc(all, func(s stack) bool { return s.Status == "DELETE_COMPLETE" }), err
}

func (p *Provider) getStack(ctx context.Context, id string, outputs bool) (stack, error) {
	q := query{"StackId": id}
	if !outputs {
		q["OutputOption"] = "Disabled"
	}
	var s stack
	err := p.call(ctx, p.ros, "GetStack", q, &s)
	if err == nil && s.Status == "" {
		err = errors.New("GetStack: the reply has no Status")
	}
	return s, err
}

// lookup returns the stack of a name, or nil. From then on the passwords that it reveals are masked.
func (p *Provider) lookup(ctx context.Context, name string) (*deployment, error) {
	if !cluster.IsName(name, "-_", longestStackName) {
		return nil, fault.Inputf("%q is not a stack name: those have a letter, then letters, digits, - and _", name)
	}
	matches, err := p.stacks(ctx, query{"StackName.1": name})
	i := slices.IndexFunc(matches, func(s stack) bool { return s.Name == name })
	if err != nil || i < 0 {
		return nil, err
	}
	d := new(deployment)
	if d.stack, err = p.getStack(ctx, matches[i].ID, true); err != nil {
		return nil, err
	}
	var reply struct{ TemplateBody string }
	// By default ROS returns the processed template, which an unchanged file would differ from.
	if err := p.call(ctx, p.ros, "GetTemplate", query{"StackId": d.ID, "TemplateStage": "Original"}, &reply); err != nil {
		return nil, err
	}
	root, err := jsondoc.Parse([]byte(reply.TemplateBody))
	if err != nil {
		return nil, fmt.Errorf("the template of stack %s: %w", name, err)
	}
	d.template = p.newTemplate("", root, name)
	d.template.Bind(nil, d.parameters(), new(fault.Report))
	p.env.Masker.Add(secrets(d.template)...)
	return d, nil
}

func (p *Provider) find(ctx context.Context, name string) (*deployment, error) {
	d, err := p.lookup(ctx, name)
	if err == nil && d == nil {
		err = fmt.Errorf("there is no stack %s in %s", name, p.region)
	}
	return d, err
}

// findOurs is find for the commands that change something.
func (p *Provider) findOurs(ctx context.Context, name string) (*deployment, error) {
	d, err := p.find(ctx, name)
	if err == nil && !d.ours() {
		err = fmt.Errorf("stack %s was not made by hpc-agent, so it is read-only here; to adopt it, give it the tag %s", name, cluster.StackTag)
	}
	return d, err
}

// physicalID is the E-HPC id of a stack's only cluster. A template need not have it as an output.
func (p *Provider) physicalID(ctx context.Context, d *deployment) (string, error) {
	ids := clusters(d.template)
	if len(ids) != 1 {
		return "", fmt.Errorf("stack %s holds %d clusters, not one", d.Name, len(ids))
	}
	for _, o := range d.Outputs {
		if jsondoc.Equal(d.template.Root.Get("Outputs", o.OutputKey, "Value"), template.GetAtt(ids[0], "ClusterId")) && !unset(o.OutputValue) {
			return o.OutputValue.Text, nil
		}
	}
	var reply struct {
		Resources []struct{ LogicalResourceID, PhysicalResourceID string }
	}
	if err := p.call(ctx, p.ros, "ListStackResources", query{"StackId": d.ID}, &reply); err != nil {
		return "", err
	}
	for _, resource := range reply.Resources {
		if resource.LogicalResourceID == ids[0] && resource.PhysicalResourceID != "" {
			return resource.PhysicalResourceID, nil
		}
	}
	return "", fmt.Errorf("stack %s is %s and has no cluster", d.Name, d.Status)
}

func (p *Provider) summary(s stack) cluster.Cluster {
	created, _ := time.Parse("2006-01-02T15:04:05", strings.TrimSuffix(s.CreateTime, "Z"))
	described := cluster.Cluster{
		Name: s.Name, Provider: cluster.Alibaba, Region: p.region, Status: s.Status, ManagedBy: "ros", Stack: s.Name, StackID: s.ID, Created: created,
	}
	if s.ours() {
		described.ManagedBy = "hpc-agent"
	}
	return described
}

// List implements cluster.Provider.
func (p *Provider) List(ctx context.Context) ([]cluster.Cluster, error) {
	stacks, err := p.stacks(ctx, query{"Tag.1.Key": cluster.StackTag})
	var found []cluster.Cluster
	for _, s := range stacks {
		if s.ours() {
			found = append(found, p.summary(s))
		}
	}
	return found, err
}

// Describe implements cluster.Provider.
func (p *Provider) Describe(ctx context.Context, name string) (cluster.Cluster, error) {
	d, err := p.find(ctx, name)
	if err != nil {
		return cluster.Cluster{}, err
	}
	described := p.summary(d.stack)
	described.Reason, described.Outputs = p.env.Masker.Mask(d.StatusReason), map[string]*jsondoc.Value{}
	for _, o := range d.Outputs {
		described.Outputs[o.OutputKey] = cmp.Or(o.OutputValue, &jsondoc.Value{})
		// The value of a NoEcho parameter is not known here, so it could not be masked.
		for _, reference := range d.template.References(d.template.Root.Get("Outputs", o.OutputKey), fault.Place{}) {
			if d.template.Secret[reference.Name] {
				described.Outputs[o.OutputKey] = jsondoc.NewString(secret.Masked)
			}
		}
	}
	if !strings.HasPrefix(d.Status, "DELETE_") && (!strings.HasPrefix(d.Status, "CREATE_") || d.Status == "CREATE_COMPLETE") {
		if err := p.addLiveState(ctx, d, &described); err != nil {
			p.env.Warnf("showing the stack's outputs only: %v", err)
		}
	}
	for _, value := range described.Outputs {
		template.Walk(value, fault.Place{}, func(v *jsondoc.Value, _ fault.Place) { v.Text = p.env.Masker.Mask(v.Text) })
	}
	return described, nil
}

// addLiveState asks E-HPC, because scaling leaves the stack's outputs behind.
func (p *Provider) addLiveState(ctx context.Context, d *deployment, described *cluster.Cluster) error {
	id, err := p.physicalID(ctx, d)
	if err != nil {
		return err
	}
	info, err := p.clusterInfo(ctx, id)
	if err != nil {
		return err
	}
	nodes, err := p.computeNodes(ctx, id)
	if err != nil {
		return err
	}
	described.ClusterStatus, described.ComputeNodes = info.Status, new(len(nodes))
	for key, value := range map[string]*jsondoc.Value{
		"ClusterId": jsondoc.NewString(id), "Name": jsondoc.NewString(info.Name), "SecurityGroupId": jsondoc.NewString(info.SecurityGroupID), "EcsInfo": info.EcsInfo,
	} {
		if described.Outputs[key].Empty() && !value.Empty() {
			described.Outputs[key] = value
		}
	}
	if compute := described.Outputs["EcsInfo"].Get("Compute"); compute.Is(jsondoc.Map) {
		compute.Set("Count", &jsondoc.Value{Kind: jsondoc.Number, Text: strconv.Itoa(len(nodes))})
	}
	return nil
}
