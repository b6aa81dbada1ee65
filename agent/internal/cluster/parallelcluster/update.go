package parallelcluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/cloudformation"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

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
	var notes []string
	if len(report.Errors) == 0 {
		if notes, err = keepScaled(old, next, in.Arguments); err != nil {
			return cluster.Change{}, err
		}
	}
	checkFixed(old.template, next, &report)
	next.WarnOfIdleDefaults(old.template, &report)
	if err := p.env.Accept(report); err != nil {
		return cluster.Change{}, err
	}
	var asked terms
	if !in.IsTemplate() {
		asked.file = in.File
	}
	change, err := p.change(ctx, old, next, asked)
	change.Notes = append(notes, change.Notes...)
	if old.StackStatus.InProgress() && mayHideChange(next) { // the update under way may not be this one
		change.Then = func(ctx context.Context) (cluster.Change, error) { return p.Update(ctx, in) }
	}
	return change, err
}

// rendered reports whether t has the shape that wrap gives.
func rendered(t *template.Template) bool {
	return t.Properties(clusterID).Is(jsondoc.Map) && t.Root.Get("Parameters") == nil &&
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
		if !jsondoc.Equal(before.properties.Get("ServiceToken"), m.properties.Get("ServiceToken")) {
			report.Errorf(template.At(at, m.properties, "ServiceToken"), "a cluster cannot move to another provider")
		} else if from, to := providerVersion(old, m.id), providerVersion(next, m.id); from != "" && to != "" && from != to {
			report.Errorf(next.At("Resources", providerOf(next, m.id), "Properties", "TemplateURL"),
				"is release %s, but only the release that created a cluster can update it (%s)", to, from)
		}
	}
}

// change plans the way from a deployed stack to next.
func (p *Provider) change(ctx context.Context, old *wrapper, next *template.Template, asked terms) (cluster.Change, error) {
	change := cluster.Change{Diff: diff(old.template, next)}
	switch old.StackStatus {
	case cloudformation.UpdateRollbackInProgress, cloudformation.UpdateRollbackCompleteCleanupInProgress:
		return p.attach(old, cloudformation.UpdateComplete), nil
	case cloudformation.UpdateInProgress, cloudformation.UpdateCompleteCleanupInProgress:
		if change.Diff == "" {
			change = p.attach(old, cloudformation.UpdateComplete)
			if p.options.StopFleet {
				change.Notes = []string{"this run has not stopped the compute fleet, so it does not start it; afterwards run: hpc-agent cluster start " + old.handle()}
			}
			return change, nil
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
	if !asked.scaling {
		change.Notes = startedNodes(old.template, next)
	}
	toStop, err := p.foresee(ctx, old.template, next, asked, &change)
	if err != nil {
		return change, err
	}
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
	// The question may have been open for a while.
	check := func(ctx context.Context) error {
		return cmp.Or(p.checkUnchanged(ctx, old, old.template), p.guard(ctx, next, old), p.checkOwned(ctx, old, old.template, next))
	}
	start := func(ctx context.Context) (cluster.Operation, error) {
		if err := check(ctx); err != nil {
			return nil, err
		}
		return p.update(ctx, old, next, from)
	}
	change.Steps = []cluster.Step{{Title: "Updating stack " + old.name(), Start: start}}
	for _, f := range toStop {
		f.stopAround(ctx, &change, old, check)
	}
	return change, nil
}

// checkUnchanged refuses to act on a plan that was made for a stack holding t, once it holds something else.
func (p *Provider) checkUnchanged(ctx context.Context, w *wrapper, t *template.Template) error {
	now, err := p.reopen(ctx, w.StackID)
	if err == nil && diff(now.template, t) != "" {
		err = fmt.Errorf("stack %s has changed since it was read, so nothing was done; run the same command again", w.name())
	}
	return err
}

// mayHideChange reports whether only CloudFormation can tell that an equal template changes nothing.
func mayHideChange(t *template.Template) bool {
	return slices.ContainsFunc(t.Root.Get("Parameters").Members(), func(parameter jsondoc.Field) bool {
		_, given := t.Given[parameter.Key]
		return given && t.Secret[parameter.Key] || strings.HasPrefix(template.Text(parameter.Value.Get("Type")), "AWS::SSM::")
	})
}

// ready refuses a stack that cannot be updated now.
func (p *Provider) ready(w *wrapper) error {
	switch w.StackStatus {
	case cloudformation.CreateComplete, cloudformation.UpdateComplete, cloudformation.UpdateRollbackComplete,
		cloudformation.UpdateFailed, cloudformation.ImportComplete, cloudformation.ImportRollbackComplete:
		return nil
	default:
		return fmt.Errorf("stack %s is %s. %s", w.name(), w.StackStatus, cmp.Or(p.wayOut(w.handle(), w.StackStatus), "Try again when that has ended"))
	}
}

// update sends next. A nil source keeps the deployed template.
func (p *Provider) update(ctx context.Context, old *wrapper, next *template.Template, from *source) (cluster.Operation, error) {
	input := cloudformation.Deployment{Stack: old.StackID, Parameters: parameters(next, old.Values()), Capabilities: capabilities(), Token: cluster.NewToken()}
	if from != nil {
		var err error
		if input.Body, input.URL, err = p.send(ctx, *from); err != nil {
			return nil, err
		}
	}
	operation, err := p.start(ctx, old, cloudformation.UpdateComplete, clusterNames(next), input.Token, func() error {
		err := p.stacks.Update(ctx, input)
		if awsenv.ErrorCode(err) == "ValidationError" && diff(old.template, next) != "" && p.holds(ctx, old.StackID, next) {
			return nil // a retry met the update that the first attempt began
		}
		return err
	})
	if cloudformation.RefusedWith(err, "No updates are to be performed") {
		return nil, nil
	}
	return operation, err
}
