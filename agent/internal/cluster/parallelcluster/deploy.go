package parallelcluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/cloudformation"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/pcconfig"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// capabilities are what the provider stack needs: it makes roles, and uses the SAM transform.
func capabilities() []string {
	return []string{"CAPABILITY_IAM", "CAPABILITY_NAMED_IAM", "CAPABILITY_AUTO_EXPAND"}
}

// begin refuses a faulty file before it looks for credentials, and then looks the input's stack up.
func (p *Provider) begin(ctx context.Context, in cluster.Input, update bool) (*cloudformation.Stack, error) {
	// An update's parameters and release come from the deployed stack, so its faults are not yet certain.
	if _, report := p.Render(in); len(report.Errors) > 0 && (!update || !p.mayBeRight(in)) {
		return nil, p.env.Accept(report)
	}
	if err := p.connect(ctx, configuredRegion(in)); err != nil {
		return nil, err
	}
	return p.stacks.Stack(ctx, stackName(in))
}

// mayBeRight reports whether an input could be valid for some deployed cluster.
func (p *Provider) mayBeRight(in cluster.Input) bool {
	if in.IsTemplate() {
		return cluster.IsName(in.Name, "-", longestStackName)
	}
	var report fault.Report
	checkClusterName(in.Name, in.Document, "", fault.Place{}, &report)
	checkRegion(in.Document, fault.Place{}, "", offline, &report)
	checkNulls(in.Document, fault.Place{}, &report)
	pcconfig.Checker{Suppressed: []string{"ALL"}, Report: &report}.Check(in.Document, fault.Place{})
	return len(report.Errors) == 0
}

// Create implements cluster.Provider.
func (p *Provider) Create(ctx context.Context, in cluster.Input) (cluster.Change, error) {
	existing, err := p.begin(ctx, in, false)
	if err != nil {
		return cluster.Change{}, err
	}
	t, report := p.prepare(in, p.config.Region, nil, deploying)
	if err := p.env.Accept(report); err != nil {
		return cluster.Change{}, err
	}
	if existing != nil {
		return p.resumeCreate(ctx, existing, t)
	}
	if p.env.NoRollback {
		for _, id := range t.Resources(clusterType) {
			t.Properties(id).Set(rollbackProperty, &jsondoc.Value{Kind: jsondoc.Bool, Text: "false"})
		}
	}
	if err := p.guard(ctx, t, nil); err != nil {
		return cluster.Change{}, err
	}
	source, err := p.sourceOf(t)
	start := func(ctx context.Context) (cluster.Operation, error) { return p.create(ctx, stackName(in), t, source) }
	return cluster.Change{Steps: []cluster.Step{{Title: "Creating stack " + stackName(in) + " in " + p.config.Region, Start: start}}}, err
}

func (p *Provider) resumeCreate(ctx context.Context, stack *cloudformation.Stack, t *template.Template) (cluster.Change, error) {
	w, err := p.open(ctx, stack)
	if err != nil {
		return cluster.Change{}, fmt.Errorf("stack %s already exists: %w", stack.StackName, err)
	}
	name, status := w.name(), w.StackStatus
	if status != cloudformation.CreateInProgress && status != cloudformation.RollbackInProgress {
		return cluster.Change{}, fmt.Errorf("stack %s already exists and is %s. %s", name, status,
			cmp.Or(p.wayOut(w.handle(), status), "If it is yours, change it with `hpc-agent cluster update`"))
	}
	if diff(w.template, t) != "" && diff(p.edited(w, nil, new(fault.Report), func(*template.Template) {}), t) != "" {
		return cluster.Change{}, fmt.Errorf("stack %s already exists: it is being created from another template or other parameters", name)
	}
	return p.attach(w, cloudformation.CreateComplete), nil
}

// guard refuses a cluster that next would add under a name that is, or may be, taken. The provider would
// fail to create it, and the rollback would then delete the existing cluster by that name.
func (p *Provider) guard(ctx context.Context, next *template.Template, old *wrapper) error {
	for _, m := range members(next) {
		var maybe, certain bool
		if old != nil && slices.Contains(old.template.Resources(clusterType), m.id) {
			maybe, certain = old.template.Exists(m.id)
		}
		if maybe && certain {
			continue
		}
		stack, err := p.stacks.Stack(ctx, m.name)
		if err != nil {
			return fmt.Errorf("refusing to go on, as it cannot be checked whether a cluster %s exists: %w", m.name, err)
		}
		if stack != nil && (!maybe || stack.Tag(cluster.StackTag) != old.name()) {
			return fmt.Errorf("a cluster or stack %s already exists in %s, and a failed attempt to create it again would delete it; choose another name",
				m.name, p.config.Region)
		}
	}
	return nil
}

func (p *Provider) create(ctx context.Context, name string, t *template.Template, source source) (cluster.Operation, error) {
	input := cloudformation.Deployment{Stack: name, Parameters: parameters(t, nil), Capabilities: capabilities(), Token: cluster.NewToken()}
	var err error
	if input.Body, input.URL, err = p.send(ctx, source); err != nil {
		return nil, err
	}
	watch := p.newWatch(name, cloudformation.CreateComplete, clusterNames(t))
	if watch.id, err = p.stacks.Create(ctx, input, cloudformation.Tag{Key: cluster.StackTag, Value: name}, p.env.NoRollback); err == nil {
		return watch.look, nil
	}
	// After a lost reply, the stack that is in the way is this one.
	if stack, _ := p.stacks.Stack(ctx, name); stack != nil {
		if watch.id = stack.StackID; watch.accepted(ctx, input.Token, err) || p.holds(ctx, watch.id, t) {
			return watch.look, nil
		}
	}
	return nil, err
}

// holds reports whether a stack is on its way to t, or there.
func (p *Provider) holds(ctx context.Context, id string, t *template.Template) bool {
	w, err := p.reopen(ctx, id)
	return err == nil && diff(w.template, t) == ""
}

// parameters are the given values. The others keep what is deployed, or take their default.
func parameters(t *template.Template, deployed map[string]string) []cloudformation.Parameter {
	var list []cloudformation.Parameter
	for _, name := range template.Keys(t.Root.Get("Parameters")) {
		if value, given := t.Given[name]; given {
			list = append(list, cloudformation.Parameter{ParameterKey: name, ParameterValue: value})
		} else if _, kept := deployed[name]; kept {
			list = append(list, cloudformation.Parameter{ParameterKey: name, UsePreviousValue: true})
		}
	}
	return list
}

func diff(old, next *template.Template) string {
	return cluster.Diff("template", old.Root, next.Root) + cluster.Diff("parameters", old.Shown(), next.Shown())
}
