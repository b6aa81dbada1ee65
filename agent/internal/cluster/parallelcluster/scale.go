package parallelcluster

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/pcconfig"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// Scale implements cluster.Provider.
func (p *Provider) Scale(ctx context.Context, name string, size cluster.Size) (cluster.Change, error) {
	switch {
	case size.Count != nil || size.Force:
		return cluster.Change{}, fault.Inputf("--count and --force are for --provider alibaba; on AWS give --queue with --min or --max")
	case size.Queue == "" || size.Min == nil && size.Max == nil:
		return cluster.Change{}, fault.Inputf("give --queue with --min, --max or both")
	case size.Max != nil && *size.Max == 0:
		return cluster.Change{}, fault.Inputf("--max must be at least 1; with --min 0, idle nodes stop by themselves")
	}
	w, err := p.findOurs(ctx, name)
	if err != nil {
		return cluster.Change{}, err
	}
	candidates := focus(members(w.template), name)
	if len(candidates) != 1 {
		return cluster.Change{}, fault.Inputf("stack %s holds %d clusters; name one of them", w.name(), len(candidates))
	}
	next, err := p.resized(w, candidates[0].id, size)
	if err != nil {
		return cluster.Change{}, err
	}
	if next, err = p.recorded(w, next); err != nil {
		return cluster.Change{}, err
	}
	return p.change(ctx, w, next, terms{scaling: true, vouched: size.FleetStopped})
}

// recorded is next with the record of its counts. A change of parameters alone goes without one if
// that would send back a template which is too large, or which GetTemplate may have spoilt.
func (p *Provider) recorded(w *wrapper, next *template.Template) (*template.Template, error) {
	plain := template.Clone(next.Root)
	if err := recordScaled(w.template, next); err != nil {
		return nil, err
	}
	sentOnlyForRecord := jsondoc.Equal(plain, w.template.Root) && !jsondoc.Equal(plain, next.Root)
	if !sentOnlyForRecord {
		return next, nil
	}
	if _, tooLarge := p.sourceOf(next); tooLarge != nil || w.mayBeSpoilt(next) {
		p.env.Warnf("copy the new counts into your parameter file, or the next update with it puts the old ones back")
		next.Root = plain
	}
	return next, nil
}

// resized is the deployed template with the counts changed, in place or through their parameters.
func (p *Provider) resized(w *wrapper, id string, size cluster.Size) (*template.Template, error) {
	var arguments []template.Argument
	var report fault.Report
	var err error
	next := p.edited(w, nil, new(fault.Report), func(t *template.Template) { arguments, err = resize(t, id, size) })
	if err != nil {
		return nil, fault.Input(err)
	}
	next.Bind(arguments, w.Values(), &report)
	for _, m := range members(next) {
		for _, size := range sizes(m) {
			if size.Min > size.Max {
				report.Errorf(fault.Place{Path: size.Queue + "/" + size.ComputeResource}, "a MinCount of %d is above the MaxCount of %d; give both --min and --max", size.Min, size.Max)
			}
		}
	}
	checkFixed(w.template, next, &report) // a count's parameter may have other uses
	if err := report.Err(); err != nil {
		return nil, err
	}
	for _, argument := range arguments {
		if next.Given[argument.Name] != argument.Value.Text {
			return nil, fault.Inputf("MinCount and MaxCount are both the parameter %s, so they cannot differ", argument.Name)
		}
		uses := 0
		for _, reference := range next.References(next.Root.Get("Resources"), fault.Place{}) {
			if reference.Name == argument.Name {
				uses++
			}
		}
		if uses > 1 {
			p.env.Warnf("the parameter %s is used in %d places, and all of them change", argument.Name, uses)
		}
	}
	return next, nil
}

// resize edits t, and returns the new values of the parameters that counts refer to.
func resize(t *template.Template, id string, size cluster.Size) ([]template.Argument, error) {
	scheduling := t.Branch(t.Branch(t.Properties(id).Get("ClusterConfiguration")).Get("Scheduling"))
	queue, err := pick(t, scheduling.Get("SlurmQueues"), "Slurm queue", "--queue", size.Queue)
	if err != nil {
		return nil, err
	}
	compute, err := pick(t, queue.Get("ComputeResources"), "compute resource", "--compute-resource", size.ComputeResource)
	if err != nil {
		return nil, err
	}
	var arguments []template.Argument
	for _, count := range []struct {
		key      string
		wanted   *int
		fallback int
	}{{"MinCount", size.Min, pcconfig.DefaultMinCount}, {"MaxCount", size.Max, pcconfig.DefaultMaxCount}} {
		if count.wanted == nil {
			continue
		}
		value := &jsondoc.Value{Kind: jsondoc.Number, Text: strconv.Itoa(*count.wanted)}
		written := t.Branch(compute.Get(count.key))
		current, known := pcconfig.Count(t.Resolve(written), count.fallback)
		switch function, argument := template.Function(written); {
		case function == "Ref" && known:
			name := template.Text(argument)
			arguments = append(arguments, template.Argument{Name: name, Value: value, At: fault.Place{Path: "parameter " + name}})
		case known && current == *count.wanted:
		case function != "":
			return nil, fmt.Errorf("%s comes from %s; change the template and run update", count.key, template.Compact(written))
		default:
			compute.Set(count.key, value)
		}
	}
	if size.Terminate {
		settings := cmp.Or(t.Branch(scheduling.Get("SlurmSettings")), jsondoc.NewMap())
		if template.IsFunction(settings) {
			return nil, fmt.Errorf("SlurmSettings comes from %s; change the template and run update", template.Compact(settings))
		}
		scheduling.Set("SlurmSettings", settings.Set("QueueUpdateStrategy", jsondoc.NewString(pcconfig.Terminate)))
	}
	return arguments, nil
}

// pick finds the item of a list with the given Name, or its only item.
func pick(t *template.Template, list *jsondoc.Value, what, flag, name string) (*jsondoc.Value, error) {
	var names []string
	var last *jsondoc.Value
	for _, item := range template.Items(t.Branch(list)) {
		if item = t.Branch(item); item == nil {
			continue
		}
		last, names = item, append(names, template.Text(t.Resolve(item.Get("Name"))))
		if name != "" && name == names[len(names)-1] {
			return item, nil
		}
	}
	switch {
	case len(names) == 0:
		return nil, fmt.Errorf("the cluster has no %s to scale", what)
	case name != "":
		return nil, fmt.Errorf("there is no %s %q among %s%s", what, name, strings.Join(names, ", "), fault.Suggest(name, names))
	case len(names) > 1:
		return nil, fmt.Errorf("give %s with one of %s", flag, strings.Join(names, ", "))
	}
	return last, nil
}
