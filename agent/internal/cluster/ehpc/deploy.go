package ehpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// request is what CreateStack and UpdateStack have in common. Its token serves every retry.
func (p *Provider) request(t *template.Template) query {
	q := query{"TemplateBody": template.Compact(t.Root), "ClientToken": cluster.NewToken()}
	q["TimeoutInMinutes"] = strconv.Itoa(rosTimeout(p.env.Timeout))
	for i, name := range slices.Sorted(maps.Keys(t.Given)) {
		q[fmt.Sprintf("Parameters.%d.ParameterKey", i+1)] = name
		q[fmt.Sprintf("Parameters.%d.ParameterValue", i+1)] = t.Given[name]
	}
	return q
}

// rosTimeout is a wait in the minutes that ROS takes. Left to itself, it fails a stack after 60.
func rosTimeout(wait time.Duration) int {
	const least, most = 10, 1440
	if wait == 0 {
		return most
	}
	return min(max(int(math.Ceil(wait.Minutes())), least), most)
}

func diff(old, next *template.Template) string {
	return cluster.Diff("template", shown(old), shown(next)) + cluster.Diff("parameters", old.Shown(), next.Shown())
}

// Create implements cluster.Provider.
func (p *Provider) Create(ctx context.Context, in cluster.Input) (cluster.Change, error) {
	t, report := p.prepare(in, nil, true)
	if err := p.env.Accept(report); err != nil {
		return cluster.Change{}, err
	}
	existing, err := p.lookup(ctx, in.Name)
	if err != nil {
		return cluster.Change{}, err
	}
	underWay := func(d *deployment) bool {
		return d != nil && d.ours() && strings.HasPrefix(d.Status, "CREATE_") && diff(d.template, t) == ""
	}
	if underWay(existing) && existing.inProgress() {
		return p.attach(existing, "CREATE_COMPLETE"), nil
	} else if existing != nil {
		return cluster.Change{}, fmt.Errorf("stack %s already exists and is %s. %s", in.Name, existing.Status,
			cmp.Or(p.wayOut(existing.stack), "If it is yours, change it with `hpc-agent cluster update`"))
	}
	start := func(ctx context.Context) (cluster.Operation, error) {
		q := p.request(t)
		q["StackName"], q["Tags.1.Key"], q["Tags.1.Value"] = in.Name, cluster.StackTag, tagValue(in.Name)
		q["DisableRollback"] = strconv.FormatBool(p.env.NoRollback)
		var created stack
		if err := p.call(ctx, p.ros, "CreateStack", q, &created); err != nil {
			// After a lost reply, the stack that is in the way is this one.
			if !uncertain(err) && errorCode(err) != "StackExists" {
				return nil, err
			}
			d, _ := p.lookup(ctx, in.Name)
			if !underWay(d) {
				return nil, err
			}
			created = d.stack
		}
		w, err := p.newWatch(ctx, created.ID, "CREATE_COMPLETE", nil)
		return w.look, err
	}
	return cluster.Change{Steps: []cluster.Step{{Title: "Creating stack " + in.Name + " in " + p.region, Start: start}}}, nil
}

// tagValue is a stack's name if a tag can hold that: at most 128 characters, not starting with aliyun.
func tagValue(name string) string {
	if len(name) > 128 || strings.HasPrefix(strings.ToLower(name), "aliyun") {
		return "true"
	}
	return name
}

// Update implements cluster.Provider.
func (p *Provider) Update(ctx context.Context, in cluster.Input) (cluster.Change, error) {
	p.Render(in) // so that its passwords are masked from the first request on
	old, err := p.findOurs(ctx, in.Name)
	if err != nil {
		return cluster.Change{}, err
	}
	next, report := p.prepare(in, old.parameters(), true)
	if len(report.Errors) == 0 {
		next.WarnOfIdleDefaults(old.template, &report)
		checkFixed(old, next, in.File, &report)
	}
	if err := p.env.Accept(report); err != nil {
		return cluster.Change{}, err
	}
	change := cluster.Change{Diff: diff(old.template, next)}
	switch {
	case old.Status == "ROLLBACK_IN_PROGRESS" || old.Status == "UPDATE_IN_PROGRESS" && change.Diff == "":
		return p.attach(old, "UPDATE_COMPLETE"), nil
	case old.inProgress() || strings.HasPrefix(old.Status, "DELETE_") || strings.HasPrefix(old.Status, "CREATE_") && old.Status != "CREATE_COMPLETE":
		return change, fmt.Errorf("stack %s is %s. %s", old.Name, old.Status, cmp.Or(p.wayOut(old.stack), "Try again when that has ended"))
	case change.Diff == "" && !strings.HasSuffix(old.Status, "_FAILED") && !mayHideChange(old.template, next):
		return change, nil
	}
	for _, id := range old.template.Removed(next) {
		change.Losses = append(change.Losses, old.template.Describe(id))
	}
	change.Steps = []cluster.Step{{Title: "Updating stack " + old.Name, Start: func(ctx context.Context) (cluster.Operation, error) {
		w, err := p.watchNext(ctx, old, "UPDATE_COMPLETE")
		if err != nil {
			return nil, err
		}
		// ReplacementOption is never sent: it would delete the cluster and make a new one.
		q := p.request(next)
		q["StackId"], q["UsePreviousParameters"] = old.ID, "true"
		err = p.call(ctx, p.ros, "UpdateStack", q, new(stack))
		if errorCode(err) == "NotSupported" && change.Diff == "" && !strings.HasSuffix(old.Status, "_FAILED") {
			return nil, nil
		}
		return w.look, err
	}}}
	return change, nil
}

// mayHideChange reports whether a secret differs, or may, which no diff shows.
func mayHideChange(old, next *template.Template) bool {
	for name, value := range next.Given {
		if deployed, known := old.Value(name); next.Secret[name] && (!known || deployed != value) {
			return true
		}
	}
	return !jsondoc.Equal(old.Root, next.Root)
}

// checkFixed refuses what ROS could only do by replacing a cluster.
func checkFixed(old *deployment, next *template.Template, file string, report *fault.Report) {
	for _, id := range clusters(old.template) {
		if !slices.Contains(clusters(next), id) || !old.template.Survives(id, next) {
			report.Errorf(fault.Place{File: file}, "may no longer have the cluster %s, which an update would destroy; keep its logical id, Count and Condition, or use delete", id)
			continue
		}
		keepHiddenValues(old, next, id, report)
		before, after := settings(old.template, id), settings(next, id)
		for _, key := range slices.Compact(slices.Sorted(slices.Values(append(template.Keys(before), template.Keys(after)...)))) {
			at := next.At("Resources", id, "Properties", key)
			if at.File == "" {
				at = fault.Place{File: file, Path: key}
			}
			switch {
			case key == "Name" || key == "Description" || jsondoc.Equal(before.Get(key), after.Get(key)):
			case key == "EcsOrderComputeCount":
				report.Errorf(at, "must stay %s, as the cluster was created; change the number of nodes with `hpc-agent cluster scale %s --provider alibaba --count N`",
					template.Compact(before.Get(key)), old.Name)
			default:
				report.Errorf(at, "cannot change without replacing the whole cluster; only Name and Description can")
			}
		}
	}
}

// keepHiddenValues withholds the NoEcho values of a cluster's fixed properties, as they cannot be compared.
func keepHiddenValues(old *deployment, next *template.Template, id string, report *fault.Report) {
	deployed := old.parameters()
	for _, property := range next.Properties(id).Members() {
		if property.Key == "Name" || property.Key == "Description" {
			continue
		}
		for _, reference := range next.References(property.Value, fault.Place{}) {
			if _, given := next.Given[reference.Name]; given && template.Hidden(deployed[reference.Name]) {
				report.Warnf(fault.Place{Path: property.Key}, "stays as it was: ROS hides it, and an update cannot change it")
				next.Forget(reference.Name)
			}
		}
	}
}

// Delete implements cluster.Provider.
func (p *Provider) Delete(ctx context.Context, name string, keep cluster.Keep) (cluster.Change, error) {
	d, err := p.findOurs(ctx, name)
	switch {
	case err != nil:
		return cluster.Change{}, err
	case d.Status == "DELETE_IN_PROGRESS":
		return p.attach(d, "DELETE_COMPLETE"), nil
	case d.DeletionProtection == "Enabled":
		return cluster.Change{}, fmt.Errorf("stack %s has deletion protection; turn that off first", name)
	}
	q := query{"StackId": d.ID, "RetainAllResources": strconv.FormatBool(keep.Cluster)}
	for i, id := range keep.Resources {
		if all := template.Keys(d.template.Root.Get("Resources")); !slices.Contains(all, id) {
			return cluster.Change{}, fault.Inputf("stack %s has no resource %q%s", name, id, fault.Suggest(id, all))
		}
		q[fmt.Sprintf("RetainResources.%d", i+1)] = id
	}
	start := func(ctx context.Context) (cluster.Operation, error) {
		w, err := p.watchNext(ctx, d, "DELETE_COMPLETE")
		if err != nil {
			return nil, err
		}
		err = p.call(ctx, p.ros, "DeleteStack", q, new(stack))
		if uncertain(err) { // it takes no token, so look instead of sending it again
			now, lookErr := p.getStack(ctx, d.ID, false)
			if errorCode(lookErr) == "StackNotFound" || now.Status == "DELETE_IN_PROGRESS" || now.Status == "DELETE_COMPLETE" {
				err = nil
			}
		}
		return w.look, err
	}
	return cluster.Change{Losses: losses(d, keep), Steps: []cluster.Step{{Title: "Deleting stack " + name, Start: start}}}, nil
}

func losses(d *deployment, keep cluster.Keep) []string {
	var lost []string
	for _, id := range d.template.Removed(nil) {
		switch properties := settings(d.template, id); {
		case keep.Cluster || slices.Contains(keep.Resources, id) || d.Status == "CREATE_ROLLBACK_COMPLETE":
		case !slices.Contains(clusters(d.template), id):
			lost = append(lost, d.template.Describe(id))
		default:
			lost = append(lost, fmt.Sprintf("cluster %s: its nodes, their disks and their jobs", cmp.Or(template.Text(properties.Get("Name")), id)),
				"perhaps the nodes added by scaling; ROS may or may not release them, so check ECS afterwards")
			if properties.Get("VolumeId") == nil {
				lost = append(lost, "perhaps the NAS file system that E-HPC made for it, with its data")
			}
			if slices.Contains(prepaidSpellings(), template.Text(properties.Get("EcsChargeType"))) {
				lost = append(lost, "the use of its prepaid nodes in a cluster; they are not released before they expire")
			}
		}
	}
	return append(lost, "stack "+d.Name)
}

// Recover implements cluster.Provider. ROS has no call that continues a rollback, so it can only give advice.
func (p *Provider) Recover(ctx context.Context, name string) (cluster.Change, error) {
	d, err := p.findOurs(ctx, name)
	if err == nil && p.wayOut(d.stack) != "" {
		err = errors.New("stack " + name + " is " + d.Status + ", and ROS cannot continue a rollback. " + p.wayOut(d.stack))
	}
	return cluster.Change{}, err
}
