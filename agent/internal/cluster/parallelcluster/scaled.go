package parallelcluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// The record is in the Metadata of the cluster's resource. CloudFormation would not store a change to
// the template's own Metadata alone, and the provider copies the stack's tags into the cluster.
const (
	scaledKey     = "hpc-agent:scaled"
	scaledVersion = 1
)

// A scaledRecord lists the counts of a cluster that scale has set.
type scaledRecord struct {
	Version int
	Counts  []scaledCount
}

type scaledCount struct {
	Queue, ComputeResource string
	// Bound is Min or Max.
	Bound string
	// File is the count that the user's file had, by which an update tells a stale count from a new one.
	File int
}

// in finds the count in a cluster's sizes.
func (c scaledCount) in(all []cluster.Queue) (int, bool) {
	size, found := findSize(all, cluster.Queue{Queue: c.Queue, ComputeResource: c.ComputeResource})
	if c.Bound == "Min" {
		return size.Min, found
	}
	return size.Max, found
}

// as is the size that sets the count.
func (c scaledCount) as(count int) cluster.Size {
	size := cluster.Size{Queue: c.Queue, ComputeResource: c.ComputeResource, Max: &count}
	if c.Bound == "Min" {
		size.Min, size.Max = &count, nil
	}
	return size
}

func readScaled(t *template.Template, id string) ([]scaledCount, error) {
	stored := t.Root.Get("Resources", id, "Metadata", scaledKey)
	if stored == nil {
		return nil, nil
	}
	var record scaledRecord
	if err := json.Unmarshal([]byte(template.Compact(stored)), &record); err != nil || record.Version != scaledVersion {
		return nil, fmt.Errorf("the Metadata %s of %s in the deployed template is not of version %d; use the hpc-agent that wrote it", scaledKey, id, scaledVersion)
	}
	return record.Counts, nil
}

func writeScaled(t *template.Template, id string, counts []scaledCount) error {
	resource := t.Root.Get("Resources", id)
	metadata := cmp.Or(resource.Get("Metadata"), jsondoc.NewMap())
	if len(counts) == 0 {
		if metadata.Get(scaledKey) != nil {
			metadata.Delete(scaledKey)
			setUnlessEmpty(resource, "Metadata", metadata)
		}
		return nil
	}
	text, err := json.Marshal(scaledRecord{scaledVersion, counts})
	if err != nil {
		return err
	}
	stored, err := jsondoc.ParseJSON(text)
	resource.Set("Metadata", metadata.Set(scaledKey, stored))
	return err
}

func sizesOf(t *template.Template, id string) []cluster.Queue {
	m, _ := findMember(members(t), id)
	return sizes(m)
}

// recordScaled notes in next every count that differs from the file's, also one that shares the scaled one's parameter.
func recordScaled(old, next *template.Template) error {
	for _, m := range members(next) {
		recorded, err := readScaled(old, m.id)
		if err != nil {
			return err
		}
		var counts []scaledCount
		after := sizes(m)
		for _, size := range sizesOf(old, m.id) {
			for _, count := range []scaledCount{{size.Queue, size.ComputeResource, "Min", size.Min}, {size.Queue, size.ComputeResource, "Max", size.Max}} {
				if i := slices.IndexFunc(recorded, count.isOf); i >= 0 {
					count = recorded[i]
				}
				if now, known := count.in(after); known && now != count.File {
					counts = append(counts, count)
				}
			}
		}
		if err := writeScaled(next, m.id, counts); err != nil {
			return err
		}
	}
	return nil
}

func (c scaledCount) isOf(other scaledCount) bool {
	return c.Queue == other.Queue && c.ComputeResource == other.ComputeResource && c.Bound == other.Bound
}

// A keeper carries the counts that scale set into the template of an update.
type keeper struct {
	old  *wrapper
	next *template.Template
	// arguments are the user's, followed by those that keep counts.
	arguments []template.Argument
	notes     []string
}

// keepScaled edits next, and says what became of each count.
func keepScaled(old *wrapper, next *template.Template, arguments []template.Argument) (notes []string, err error) {
	k := keeper{old: old, next: next, arguments: slices.Clone(arguments)}
	for _, m := range members(next) {
		if err := k.keep(m); err != nil {
			return nil, err
		}
	}
	if len(k.arguments) > len(arguments) {
		var report fault.Report
		next.Bind(k.arguments, old.Values(), &report)
		err = report.Err()
	}
	return k.notes, err
}

func (k *keeper) keep(m member) error {
	recorded, err := readScaled(k.old.template, m.id)
	if err != nil {
		return err
	}
	var kept []scaledCount
	deployed, wanted := sizesOf(k.old.template, m.id), sizes(m)
	for _, count := range recorded {
		scaled, _ := count.in(deployed)
		file, exists := count.in(wanted)
		if !exists {
			continue
		}
		name := fmt.Sprintf("%sCount of %s/%s", count.Bound, count.Queue, count.ComputeResource)
		if file != scaled && (file != count.File || !fits(count, recorded, deployed, wanted)) {
			k.notes = append(k.notes, fmt.Sprintf("the file's counts have changed, so its %s, %d, replaces the %d that scale set", name, file, scaled))
			continue
		}
		arguments, err := resize(k.next, m.id, count.as(scaled))
		if err != nil {
			return fault.Inputf("scale set the %s to %d, which cannot be kept: %v", name, scaled, err)
		}
		if file != scaled {
			k.arguments = append(k.arguments, arguments...)
			k.notes = append(k.notes, fmt.Sprintf("keeping the %s at %d, as scale set it; the file still has %d, and `hpc-agent cluster scale` can go back to that", name, scaled, file))
		}
		// A parameter that is left out keeps its value, and says nothing about the user's parameter file.
		leftOut := slices.ContainsFunc(arguments, func(a template.Argument) bool { _, given := k.next.Given[a.Name]; return !given })
		if file != scaled || leftOut {
			kept = append(kept, count)
		}
	}
	return writeScaled(k.next, m.id, kept)
}

// fits reports whether keeping a compute resource's scaled counts leaves its MinCount within its MaxCount.
func fits(of scaledCount, recorded []scaledCount, deployed, wanted []cluster.Queue) bool {
	outcome := func(bound string) int {
		of.Bound = bound
		count, _ := of.in(wanted)
		if i := slices.IndexFunc(recorded, of.isOf); i >= 0 && recorded[i].File == count {
			count, _ = of.in(deployed)
		}
		return count
	}
	return outcome("Min") <= outcome("Max")
}
