package parallelcluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/pcconfig"
	"github.com/hpc-agent/hpc-agent/internal/cloud/clustertable"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// terms say how an update was asked for.
type terms struct {
	// file is a configuration's; a template knows its own.
	file string
	// scaling refuses what needs a stopped fleet if its state cannot be read, unless the user has vouched for it.
	scaling, vouched bool
}

// A forecast holds the edits of one cluster against ParallelCluster's update policy.
type forecast struct {
	*Provider
	terms
	member
	change *cluster.Change
	report *fault.Report

	// fleet is "" if it was not read, or could not be.
	fleet clustertable.FleetStatus
}

// foresee refuses what ParallelCluster would, and adds to change what the update does to nodes.
// It returns the clusters whose fleets have to be stopped first, with their present states.
func (p *Provider) foresee(ctx context.Context, old, next *template.Template, t terms, change *cluster.Change) ([]fleet, error) {
	var report fault.Report
	var toStop []fleet
	for _, after := range members(next) {
		before, existed := findMember(members(old), after.id)
		if !existed {
			continue
		}
		at := fault.Place{File: t.file}
		if t.file == "" && !t.scaling {
			at = next.At("Resources", after.id, "Properties", "ClusterConfiguration")
		}
		edits := pcconfig.Compare(p.deployedRelease(ctx, old, before), before.configuration(), after.configuration(), at)
		f := forecast{Provider: p, terms: t, member: after, change: change, report: &report}
		if err := f.readFleet(ctx, edits); err != nil {
			return nil, err
		}
		for _, edit := range edits {
			f.weigh(edit)
		}
		f.nameReplaced(edits)
		if p.options.StopFleet && len(edits) > 0 {
			toStop = append(toStop, fleet{p, after.name, f.fleet})
		}
	}
	err := p.env.Accept(report)
	if err != nil {
		err = fmt.Errorf("%w\nNothing was changed. To leave the verdict to ParallelCluster, give --send-anyway", err)
	}
	return toStop, err
}

// deployedRelease asks the cluster itself if its provider is in another stack.
func (p *Provider) deployedRelease(ctx context.Context, t *template.Template, m member) pcconfig.Release {
	if known := release(t, m.id); known != "" || m.name == "" {
		return known
	}
	if inner, _ := p.stacks.Stack(ctx, m.name); inner != nil { // without it, whatever differs by release is only warned of
		return pcconfig.Release(inner.Tag(versionTag))
	}
	return ""
}

// readFleet asks only if the answer matters.
func (f *forecast) readFleet(ctx context.Context, edits []pcconfig.Edit) (err error) {
	if f.options.StopFleet && len(edits) > 0 {
		if f.fleet, err = f.table(f.name).Fleet(ctx); err != nil {
			return fmt.Errorf("--stop-fleet: the state of the compute fleet of %s cannot be read: %w", f.name, err)
		}
		return nil
	}
	needed := slices.ContainsFunc(edits, func(e pcconfig.Edit) bool { return e.NeedsStop })
	if needed || slices.ContainsFunc(edits, func(e pcconfig.Edit) bool { return e.Replaces != nil }) {
		if f.fleet, err = f.briefly().table(f.name).Fleet(ctx); err != nil && needed {
			f.env.Warnf("cannot tell whether the compute fleet of %s is stopped: %v", f.name, err)
		}
	}
	return nil
}

func (f *forecast) stopped() bool { return f.fleet == clustertable.Stopped || f.options.StopFleet }

func (f *forecast) weigh(edit pcconfig.Edit) {
	if f.scaling {
		edit.At.Line = 0 // it would be one of the deployed template
	}
	refuse := f.report.Errorf
	if forced, _ := template.Boolean(template.Text(f.properties.Get("ForceUpdate"))); forced || edit.Doubtful || f.options.SendAnyway {
		refuse = f.report.Warnf
	}
	if edit.Unjudged {
		f.report.Warnf(edit.At, "%s; hpc-agent does not know whether this release allows that in an update", edit.What)
	}
	if edit.Never != "" {
		refuse(edit.At, "%s: %s; put it back, or create a new cluster", edit.What, edit.Never)
	}
	if len(edit.Pools) > 0 {
		refuse(edit.At, "%s, which needs the login nodes gone; first set the Count of %s to 0, in an update of its own", edit.What, strings.Join(edit.Pools, " and "))
	}
	switch {
	case !edit.NeedsStop:
	case f.stopped() || f.fleet == "" && f.vouched:
		f.change.Notes = append(f.change.Notes, fmt.Sprintf("%s: %s, which needs the compute fleet stopped", edit.At, edit.What))
	case f.fleet != "":
		refuse(edit.At, "%s, which needs the compute fleet stopped, and it is %s; %s", edit.What, f.fleet, f.waysOn(edit))
	case f.scaling:
		refuse(edit.At, "%s, which ParallelCluster refuses while the compute fleet runs; if it is stopped give --fleet-stopped, or else %s", edit.What, f.waysOn(edit))
	default:
		f.report.Warnf(edit.At, "%s, so this update fails unless the compute fleet is stopped; %s", edit.What, f.waysOn(edit))
	}
}

func (f *forecast) waysOn(edit pcconfig.Edit) string {
	stop := "give --stop-fleet, which ends all jobs"
	if !f.scaling && strings.HasSuffix(edit.At.Path, "Count") { // someone may have set it from another copy of the file
		stop = "if the file is out of date, copy the deployed count into it; otherwise " + stop
	}
	switch {
	case edit.Strategy == "":
		return stop
	case edit.Strategy == pcconfig.Drain:
		return stop + ", or set Scheduling.SlurmSettings.QueueUpdateStrategy to DRAIN, which lets them finish"
	case f.scaling:
		return stop + ", or --terminate, which sets QueueUpdateStrategy to TERMINATE until the next update and ends those on removed nodes"
	}
	return stop + ", or set Scheduling.SlurmSettings.QueueUpdateStrategy to TERMINATE, which ends those on removed nodes"
}

// nameReplaced says which queues get new nodes. That is a loss unless their jobs may finish.
func (f *forecast) nameReplaced(edits []pcconfig.Edit) {
	strategy := f.configuration().Get("Scheduling", "SlurmSettings", "QueueUpdateStrategy")
	drains := template.Text(strategy) == pcconfig.Drain
	if f.stopped() || !drains && template.Text(strategy) != pcconfig.Terminate && !template.IsFunction(strategy) {
		return
	}
	causes := map[string][]string{}
	for _, edit := range edits {
		for _, queue := range edit.Replaces {
			causes[queue] = append(causes[queue], edit.At.Path[strings.LastIndex(edit.At.Path, ".")+1:]+" "+edit.What)
		}
	}
	for _, queue := range slices.Sorted(maps.Keys(causes)) {
		why := strings.Join(causes[queue], "; ")
		if drains {
			f.change.Notes = append(f.change.Notes, fmt.Sprintf("DRAIN replaces the nodes of queue %s as their jobs finish (%s)", queue, why))
		} else {
			f.change.Losses = append(f.change.Losses, fmt.Sprintf("the jobs running in queue %s, whose nodes TERMINATE replaces at once (%s)", queue, why))
		}
	}
}
