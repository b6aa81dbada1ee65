package parallelcluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"

	"github.com/hpc-agent/hpc-agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/cluster/template"
	"github.com/hpc-agent/hpc-agent/internal/fault"
	"github.com/hpc-agent/hpc-agent/internal/tree"
)

// capabilities are what the provider stack needs: it makes roles, and uses the SAM transform.
func capabilities() []types.Capability {
	return []types.Capability{types.CapabilityCapabilityIam, types.CapabilityCapabilityNamedIam, types.CapabilityCapabilityAutoExpand}
}

// begin refuses a faulty file before it looks for credentials, and then looks the input's stack up.
func (p *Provider) begin(ctx context.Context, in cluster.Input, update bool) (*types.Stack, error) {
	// An update's parameters may come from the deployed stack, so a template's faults are not yet certain.
	if _, report := p.Render(in); len(report.Errors) > 0 && (!update || !in.IsTemplate() || !cluster.IsName(in.Name, "-", longestStackName)) {
		return nil, p.env.Accept(report)
	}
	if err := p.connect(ctx, configuredRegion(in)); err != nil {
		return nil, err
	}
	return p.stack(ctx, stackName(in))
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
	if err := p.guard(ctx, t, nil); err != nil {
		return cluster.Change{}, err
	}
	source, err := p.sourceOf(t)
	start := func(ctx context.Context) (cluster.Operation, error) { return p.create(ctx, stackName(in), t, source) }
	return cluster.Change{Steps: []cluster.Step{{Title: "Creating stack " + stackName(in) + " in " + p.config.Region, Start: start}}}, err
}

func (p *Provider) resumeCreate(ctx context.Context, stack *types.Stack, t *template.Template) (cluster.Change, error) {
	w, err := p.open(ctx, stack)
	if err != nil {
		return cluster.Change{}, fmt.Errorf("stack %s already exists: %w", aws.ToString(stack.StackName), err)
	}
	name, status := w.name(), w.StackStatus
	if status != types.StackStatusCreateInProgress && status != types.StackStatusRollbackInProgress {
		return cluster.Change{}, fmt.Errorf("stack %s already exists and is %s. %s", name, status,
			cmp.Or(p.wayOut(w.handle(), status), "If it is yours, change it with `hpc-agent cluster update`"))
	}
	if diff(w.template, t) != "" {
		return cluster.Change{}, fmt.Errorf("stack %s already exists: it is being created from another template or other parameters", name)
	}
	return p.attach(w, types.StackStatusCreateComplete), nil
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
		stack, err := p.stack(ctx, m.name)
		if err != nil {
			return fmt.Errorf("refusing to go on, as it cannot be checked whether a cluster %s exists: %w", m.name, err)
		}
		if stack != nil && (!maybe || tag(stack, cluster.StackTag) != old.name()) {
			return fmt.Errorf("a cluster or stack %s already exists in %s, and a failed attempt to create it again would delete it; choose another name",
				m.name, p.config.Region)
		}
	}
	return nil
}

func (p *Provider) create(ctx context.Context, name string, t *template.Template, source source) (cluster.Operation, error) {
	input := &cloudformation.CreateStackInput{
		StackName: &name, Parameters: parameters(t, nil), Capabilities: capabilities(), ClientRequestToken: new(cluster.NewToken()),
		Tags: []types.Tag{{Key: new(cluster.StackTag), Value: &name}}, DisableRollback: &p.env.NoRollback,
	}
	var err error
	if input.TemplateBody, input.TemplateURL, err = p.send(ctx, source); err != nil {
		return nil, err
	}
	watch := p.newWatch(name, types.StackStatusCreateComplete, clusterNames(t))
	output, err := call(ctx, p, "CreateStack", p.client.CreateStack, input)
	if err == nil {
		watch.id = aws.ToString(output.StackId)
		return watch.look, nil
	}
	// After a lost reply, the stack that is in the way is this one.
	if stack, _ := p.stack(ctx, name); stack != nil {
		if watch.id = aws.ToString(stack.StackId); watch.accepted(ctx, *input.ClientRequestToken, err) || p.holds(ctx, watch.id, t) {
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
func parameters(t *template.Template, deployed map[string]string) []types.Parameter {
	var list []types.Parameter
	for _, name := range template.Keys(t.Root.Get("Parameters")) {
		if value, given := t.Given[name]; given {
			list = append(list, types.Parameter{ParameterKey: &name, ParameterValue: &value})
		} else if _, kept := deployed[name]; kept {
			list = append(list, types.Parameter{ParameterKey: &name, UsePreviousValue: new(true)})
		}
	}
	return list
}

func diff(old, next *template.Template) string {
	return cluster.Diff("template", old.Root, next.Root) + cluster.Diff("parameters", old.Shown(), next.Shown())
}

// Update implements cluster.Provider.
func (p *Provider) Update(ctx context.Context, in cluster.Input) (cluster.Change, error) {
	stack, err := p.begin(ctx, in, true)
	if err != nil {
		return cluster.Change{}, err
	}
	if stack == nil || isCluster(stack) {
		return cluster.Change{}, p.notUpdatable(ctx, in)
	}
	old, err := p.open(ctx, stack)
	if err != nil {
		return cluster.Change{}, err
	}
	if len(old.template.Resources(clusterType)) == 0 {
		return cluster.Change{}, fmt.Errorf("stack %s holds no ParallelCluster cluster", old.name())
	}
	if !in.IsTemplate() && !rendered(old.template) {
		return cluster.Change{}, fmt.Errorf("stack %s was not made from a cluster configuration; update it with its template", old.name())
	}
	next, report := p.prepare(in, p.config.Region, old, deploying)
	checkFixed(old.template, next, &report)
	next.WarnOfIdleDefaults(old.template, &report)
	if err := p.env.Accept(report); err != nil {
		return cluster.Change{}, err
	}
	for _, refusal := range refusedResizes(old.template, next) {
		p.env.Warnf("%s, so this update fails unless the compute fleet is stopped or QueueUpdateStrategy is TERMINATE", refusal)
	}
	return p.change(ctx, old, next)
}

// rendered reports whether t has the shape that wrap gives.
func rendered(t *template.Template) bool {
	return t.Properties(clusterID).Is(tree.Map) && t.Root.Get("Parameters") == nil &&
		!slices.ContainsFunc(template.Keys(t.Root.Get("Resources")), func(id string) bool { return id != clusterID && id != providerID })
}

func (p *Provider) notUpdatable(ctx context.Context, in cluster.Input) error {
	w, err := p.findOurs(ctx, in.Name)
	if err != nil {
		return err
	}
	return fmt.Errorf("%s belongs to stack %s; update that with the kind of file that it was created from", in.Name, w.name())
}

// checkFixed reports changes that the provider refuses only after a slow round through CloudFormation.
func checkFixed(old, next *template.Template, report *fault.Report) {
	deployed := members(old)
	for _, m := range members(next) {
		before, existed := findMember(deployed, m.id)
		if !existed {
			continue
		}
		at := next.At("Resources", m.id, "Properties")
		if before.name != m.name && m.name != "" {
			report.Errorf(template.At(at, m.properties, "ClusterName"), "a cluster cannot be renamed, and this one is %q", before.name)
		}
		if !tree.Equal(before.properties.Get("ServiceToken"), m.properties.Get("ServiceToken")) {
			report.Errorf(template.At(at, m.properties, "ServiceToken"), "a cluster cannot move to another provider")
		} else if from, to := providerVersion(old, m.id), providerVersion(next, m.id); from != "" && to != "" && from != to {
			report.Errorf(next.At("Resources", providerOf(next, m.id), "Properties", "TemplateURL"),
				"is release %s, but only the release that created a cluster can update it (%s)", to, from)
		}
	}
}

// change plans the way from a deployed stack to next.
func (p *Provider) change(ctx context.Context, old *wrapper, next *template.Template) (cluster.Change, error) {
	change := cluster.Change{Diff: diff(old.template, next)}
	switch old.StackStatus {
	case types.StackStatusUpdateRollbackInProgress, types.StackStatusUpdateRollbackCompleteCleanupInProgress:
		return p.attach(old, types.StackStatusUpdateComplete), nil
	case types.StackStatusUpdateInProgress, types.StackStatusUpdateCompleteCleanupInProgress:
		if change.Diff == "" {
			return p.attach(old, types.StackStatusUpdateComplete), nil
		}
	default:
	}
	if err := p.ready(old); err != nil {
		return change, err
	}
	if change.Diff == "" && !mayHideChange(next) {
		return change, nil
	}
	if err := p.guard(ctx, next, old); err != nil {
		return change, err
	}
	if err := p.checkOwned(ctx, old, old.template, next); err != nil {
		return change, err
	}
	change.Losses = losses(old.template, next)
	// Sending a template back would spoil characters outside ASCII, which GetTemplate turns into "?".
	// With a transform, only a template that is sent is expanded again.
	keep := cluster.Diff("", old.template.Root, next.Root) == "" && next.Root.Get("Transform") == nil
	var from *source
	if !keep {
		s, err := p.sourceOf(next)
		if err != nil {
			return change, err
		}
		from = &s
	}
	start := func(ctx context.Context) (cluster.Operation, error) {
		// The question may have been open for a while.
		if err := cmp.Or(p.checkUnchanged(ctx, old, old.template), p.guard(ctx, next, old), p.checkOwned(ctx, old, old.template, next)); err != nil {
			return nil, err
		}
		return p.update(ctx, old, next, from)
	}
	change.Steps = []cluster.Step{{Title: "Updating stack " + old.name(), Start: start}}
	return change, nil
}

// checkUnchanged refuses to act on a plan that was made for a stack holding t, once it holds something else.
func (p *Provider) checkUnchanged(ctx context.Context, w *wrapper, t *template.Template) error {
	now, err := p.reopen(ctx, aws.ToString(w.StackId))
	if err == nil && diff(now.template, t) != "" {
		err = fmt.Errorf("stack %s has changed since it was read, so nothing was done; run the same command again", w.name())
	}
	return err
}

// mayHideChange reports whether only CloudFormation can tell that an equal template changes nothing.
func mayHideChange(t *template.Template) bool {
	return slices.ContainsFunc(t.Root.Get("Parameters").Members(), func(parameter tree.Field) bool {
		_, given := t.Given[parameter.Key]
		return given && t.Secret[parameter.Key] || strings.HasPrefix(template.Text(parameter.Value.Get("Type")), "AWS::SSM::")
	})
}

// ready refuses a stack that cannot be updated now.
func (p *Provider) ready(w *wrapper) error {
	switch w.StackStatus {
	case types.StackStatusCreateComplete, types.StackStatusUpdateComplete, types.StackStatusUpdateRollbackComplete,
		types.StackStatusUpdateFailed, types.StackStatusImportComplete, types.StackStatusImportRollbackComplete:
		return nil
	default:
		return fmt.Errorf("stack %s is %s. %s", w.name(), w.StackStatus, cmp.Or(p.wayOut(w.handle(), w.StackStatus), "Try again when that has ended"))
	}
}

// update sends next. A nil source keeps the deployed template.
func (p *Provider) update(ctx context.Context, old *wrapper, next *template.Template, from *source) (cluster.Operation, error) {
	// Tags are left out, which keeps them.
	input := &cloudformation.UpdateStackInput{
		StackName: old.StackId, Parameters: parameters(next, old.parameters()), Capabilities: capabilities(), ClientRequestToken: new(cluster.NewToken()),
	}
	var err error
	if from == nil {
		input.UsePreviousTemplate = new(true)
	} else if input.TemplateBody, input.TemplateURL, err = p.send(ctx, *from); err != nil {
		return nil, err
	}
	operation, err := p.start(ctx, old, types.StackStatusUpdateComplete, clusterNames(next), *input.ClientRequestToken, func() error {
		_, err := call(ctx, p, "UpdateStack", p.client.UpdateStack, input)
		if errorCode(err) == "ValidationError" && diff(old.template, next) != "" && p.holds(ctx, *old.StackId, next) {
			return nil // a retry met the update that the first attempt began
		}
		return err
	})
	if refusedWith(err, "No updates are to be performed") {
		return nil, nil
	}
	return operation, err
}
