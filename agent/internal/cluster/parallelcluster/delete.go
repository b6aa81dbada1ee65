package parallelcluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/cloudformation"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// Delete implements cluster.Provider.
func (p *Provider) Delete(ctx context.Context, name string, keep cluster.Keep) (cluster.Change, error) {
	w, err := p.findOurs(ctx, name)
	switch {
	case err != nil:
		return cluster.Change{}, err
	case name != w.name() && name != w.handle():
		return cluster.Change{}, fmt.Errorf("cluster %s is part of stack %s; to delete all of that, name the stack", name, w.name())
	case w.StackStatus == cloudformation.DeleteInProgress:
		if keep.Cluster && slices.ContainsFunc(members(w.template), func(m member) bool { return !m.retained() }) {
			return cluster.Change{}, fmt.Errorf("it is too late for --retain: stack %s is already being deleted, with its cluster", w.name())
		}
		return p.attach(w, cloudformation.DeleteComplete), nil
	case w.EnableTerminationProtection:
		return cluster.Change{}, fmt.Errorf("stack %s has termination protection; turn that off first", w.name())
	case len(keep.Resources) > 0 && w.StackStatus != cloudformation.DeleteFailed:
		return cluster.Change{}, fault.Inputf("--retain-resources is for a stack whose deletion has failed; to keep the cluster, give --retain")
	}
	if err := p.checkProviderUnused(ctx, w); err != nil {
		return cluster.Change{}, err
	}
	change, final := cluster.Change{}, w.template
	var doomed *template.Template
	switch {
	case w.StackStatus == cloudformation.RollbackComplete:
		change.Losses = []string{"stack " + w.name() + ", which holds nothing but the events of its failure"}
	case keep.Cluster:
		// The provider reads the policy from the deployed resource, so it has to be set by an update.
		final = p.edited(w, nil, new(fault.Report), func(t *template.Template) {
			for _, m := range members(t) {
				t.Properties(m.id).Set("DeletionPolicy", jsondoc.NewString("Retain"))
			}
		})
		if change, err = p.change(ctx, w, final, terms{}); err != nil {
			return change, err
		}
		fallthrough
	default:
		doomed = p.without(w, final, keep.Resources)
		if err := p.checkOwned(ctx, w, doomed, nil); err != nil {
			return change, err
		}
		change.Losses = append(losses(doomed, nil), "stack "+w.name())
	}
	change.Steps = append(change.Steps, cluster.Step{Title: "Deleting stack " + w.name(), Start: func(ctx context.Context) (cluster.Operation, error) {
		// The question may have been open for a while.
		if doomed != nil {
			if err := cmp.Or(p.checkUnchanged(ctx, w, final), p.checkOwned(ctx, w, doomed, nil)); err != nil {
				return nil, err
			}
		}
		token := cluster.NewToken()
		return p.start(ctx, w, cloudformation.DeleteComplete, nil, token, func() error { return p.stacks.Delete(ctx, w.StackID, token, keep.Resources) })
	}})
	return change, nil
}

// edited is a copy of a deployed template, changed by edit and given new arguments. It lacks what only a create takes.
func (p *Provider) edited(w *wrapper, arguments []template.Argument, report *fault.Report, edit func(*template.Template)) *template.Template {
	t := newTemplate("", w.template.Root, w.name(), p.config.Region)
	t.Bind(arguments, w.Values(), report)
	for _, id := range t.Resources(clusterType) {
		t.Properties(id).Delete(rollbackProperty)
	}
	edit(t)
	if !jsondoc.Equal(t.Root, w.template.Root) && w.mayBeSpoilt(t) {
		p.env.Warnf(`CloudFormation returns characters outside ASCII as "?"; if the template of %s had any, use update with your own file`, w.name())
	}
	return t
}

// mayBeSpoilt reports whether t, which comes from the stack, may have lost characters. Our own stacks hold only ASCII.
func (w *wrapper) mayBeSpoilt(t *template.Template) bool {
	return w.Tag(cluster.StackTag) == "" && strings.Contains(template.Compact(t.Root), "?")
}

// without is t less the resources that a delete leaves alone.
func (p *Provider) without(w *wrapper, t *template.Template, ids []string) *template.Template {
	root := template.Clone(t.Root)
	for _, id := range ids {
		root.Get("Resources").Delete(id)
	}
	rest := newTemplate("", root, w.name(), p.config.Region)
	rest.Bind(nil, w.Values(), new(fault.Report))
	return rest
}

// checkOwned refuses to remove a cluster that the stack did not make: the provider deletes by name.
// A nil next removes them all.
func (p *Provider) checkOwned(ctx context.Context, w *wrapper, t, next *template.Template) error {
	removed := t.Removed(next)
	for _, m := range members(t) {
		if m.name == "" || m.retained() || !slices.Contains(removed, m.id) {
			continue
		}
		inner, err := p.stacks.Stack(ctx, m.name)
		if err != nil {
			return err
		}
		if inner == nil {
			continue
		}
		owner := inner.Tag(cluster.StackTag)
		if inner.Tag(customResourceTag) == "" || owner != "" && owner != w.name() || inner.CreationTime.Before(w.CreationTime) {
			return fmt.Errorf("cluster %s was not made by stack %s, yet would be deleted with its resource %s; set that resource's DeletionPolicy property "+
				"to Retain first, as delete --retain does, or after a failed delete give --retain-resources %[3]s",
				m.name, w.name(), m.id)
		}
	}
	return nil
}

// checkProviderUnused refuses to delete a provider that other stacks need to delete their clusters.
func (p *Provider) checkProviderUnused(ctx context.Context, w *wrapper) error {
	token := template.Text(outputs(w.Stack)["ServiceToken"])
	if token == "" || !slices.ContainsFunc(members(w.template), func(m member) bool { return providerOf(w.template, m.id) != "" }) {
		return nil
	}
	stacks, err := p.stacks.Stacks(ctx)
	if err != nil {
		p.env.Warnf("cannot tell whether other clusters use the provider of %s: %v", w.name(), err)
		return nil
	}
	for _, stack := range stacks {
		other := &wrapper{Stack: &stack}
		inParameters := slices.ContainsFunc(stack.Parameters, func(p cloudformation.Parameter) bool { return p.ParameterValue == token })
		if other.name() == w.name() || !inParameters && template.Text(outputs(&stack)["ServiceToken"]) != token {
			continue
		}
		if other, err = p.open(ctx, &stack); err != nil {
			return err
		}
		if slices.ContainsFunc(members(other.template), func(m member) bool { return template.Text(m.properties.Get("ServiceToken")) == token }) {
			return fmt.Errorf("stack %s uses the provider in stack %s, and could not be changed or deleted without it; delete %s first",
				other.name(), w.name(), other.handle())
		}
	}
	return nil
}

// Recover implements cluster.Provider.
func (p *Provider) Recover(ctx context.Context, name string) (cluster.Change, error) {
	w, err := p.findOurs(ctx, name)
	if err != nil {
		return cluster.Change{}, err
	}
	const goal = cloudformation.UpdateRollbackComplete
	switch w.StackStatus {
	case cloudformation.UpdateRollbackInProgress, cloudformation.UpdateRollbackCompleteCleanupInProgress:
		return p.attach(w, goal), nil
	case cloudformation.UpdateRollbackFailed:
	default:
		return cluster.Change{}, p.ready(w)
	}
	// Only what failed during the rollback may be skipped, not what failed in the update.
	events, err := p.stacks.Events(ctx, w.StackID, func(e cloudformation.Event) bool {
		return e.OfStack() && e.ResourceStatus == cloudformation.UpdateRollbackInProgress
	})
	var skip []string
	for _, event := range events {
		if id := event.LogicalResourceID; event.ResourceStatus == cloudformation.UpdateFailed && event.ResourceType == clusterType {
			skip = append(skip, id)
		}
	}
	skip = slices.Compact(slices.Sorted(slices.Values(skip)))
	title := "Continuing the rollback of stack " + w.name()
	if len(skip) > 0 {
		title += ", skipping " + strings.Join(skip, ", ")
	}
	return cluster.Change{Steps: []cluster.Step{{Title: title, Start: func(ctx context.Context) (cluster.Operation, error) {
		token := cluster.NewToken()
		return p.start(ctx, w, goal, nil, token, func() error { return p.stacks.ContinueRollback(ctx, w.StackID, token, skip) })
	}}}}, err
}
