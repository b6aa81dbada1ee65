package pcconfig

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// judge says what a difference takes if there is no QueueUpdateStrategy.
func (c *comparison) judge(change policy, d difference) Edit {
	added := d.item && d.old == nil
	switch change {
	case always:
		return Edit{}
	case never:
		return Edit{Never: "ParallelCluster never allows that in an update"}
	case stopped:
		return Edit{NeedsStop: true}
	case stoppedToRemove:
		return Edit{NeedsStop: !added}
	case replacing:
		edit := d.stopOrDrain()
		edit.Replaces = d.queueNames()
		return edit
	case resizing:
		return c.judgeSize(d)
	case placing:
		if managesPlacementGroup(d.queue.old, d.resource.old) && !managesPlacementGroup(d.queue.next, d.resource.next) {
			return Edit{NeedsStop: true}
		}
		return d.stopOrDrain()
	case moving:
		return c.judgeSubnets(d)
	case mounting:
		return c.judgeStorage(d)
	case noLogin, noLoginToRemove:
		if added {
			return Edit{}
		}
		return Edit{Pools: c.busyPools()}
	case noPool:
		return Edit{Pools: slices.DeleteFunc(c.busyPools(), func(pool string) bool { return pool != nameOf(d.pool.old) })}
	case allStopped:
		return Edit{NeedsStop: true, Pools: c.busyPools()}
	default:
		// Most keys of a queue replace its nodes, and that is the answer which loses no job unasked.
		return Edit{Unjudged: true, Replaces: d.queueNames()}
	}
}

func nameOf(item *jsondoc.Value) string { return template.Text(item.Get("Name")) }

func (d difference) queueNames() []string {
	if d.queue.old == nil {
		return nil
	}
	return []string{nameOf(d.queue.old)}
}

// stopOrDrain knows that a strategy only serves Slurm's queues.
func (d difference) stopOrDrain() Edit {
	if d.queue.old == nil {
		return Edit{NeedsStop: true}
	}
	return Edit{NeedsStop: true, Strategy: Drain}
}

// busyPools names the deployed login pools whose Count is not zero.
func (c *comparison) busyPools() []string {
	var names []string
	for _, pool := range template.Items(c.before.Get("LoginNodes", "Pools")) {
		if count, known := Count(pool.Get("Count"), 0); count > 0 || !known {
			names = append(names, nameOf(pool))
		}
	}
	return names
}

func (c *comparison) judgeSize(d difference) Edit {
	rise := func(name string, fallback int) (int, bool) {
		from, fromKnown := Count(d.resource.old.Get(name), fallback)
		to, toKnown := Count(d.resource.next.Get(name), fallback)
		return to - from, fromKnown && toKnown
	}
	minRise, minKnown := rise("MinCount", DefaultMinCount)
	maxRise, maxKnown := rise("MaxCount", DefaultMaxCount)
	most := d.resource.get("MaxCount")
	switch {
	case d.item && d.old == nil, d.name == "MaxCount" && maxKnown && maxRise >= 0:
		return Edit{}
	case c.release.Before("3.9"):
		return Edit{NeedsStop: true}
	case d.name == "MinCount" && minKnown && maxKnown && !same(most.old, most.next) && maxRise >= minRise:
		return Edit{}
	}
	return Edit{NeedsStop: true, Strategy: Terminate}
}

// managesPlacementGroup reports whether ParallelCluster makes the group that a compute resource is in.
func managesPlacementGroup(queue, resource *jsondoc.Value) bool {
	group := resource.Get("Networking", "PlacementGroup")
	if group.Empty() {
		group = queue.Get("Networking", "PlacementGroup")
	}
	// ParallelCluster tests the text that CloudFormation hands it, so even "false" counts here.
	return !group.Get("Enabled").Empty() && group.Get("Name").Empty() && group.Get("Id").Empty()
}

// External reports whether an item of SharedStorage names storage that exists apart from the cluster.
func External(storage *jsondoc.Value) bool {
	settings := storage.Get(template.Text(storage.Get("StorageType")) + "Settings")
	return cmp.Or(settings.Get("VolumeId"), settings.Get("FileSystemId"), settings.Get("FileCacheId")) != nil
}

func managedLustre(configuration *jsondoc.Value) []string {
	var names []string
	for _, storage := range template.Items(configuration.Get("SharedStorage")) {
		if template.Text(storage.Get("StorageType")) == "FsxLustre" && !External(storage) {
			names = append(names, nameOf(storage))
		}
	}
	return names
}

func (c *comparison) judgeSubnets(d difference) Edit {
	for _, name := range managedLustre(c.before) {
		if slices.Contains(managedLustre(c.after), name) {
			return Edit{Never: "ParallelCluster never allows that beside the managed FSx for Lustre " + name + ", which it would replace"}
		}
	}
	dropped := slices.ContainsFunc(template.Items(d.old), func(subnet *jsondoc.Value) bool {
		return !slices.ContainsFunc(template.Items(d.next), func(other *jsondoc.Value) bool { return same(subnet, other) })
	})
	if !dropped && d.queue.old != nil {
		return Edit{}
	}
	return d.stopOrDrain()
}

func (c *comparison) judgeStorage(d difference) Edit {
	storage := cmp.Or(d.next, d.old)
	switch {
	case template.Text(c.before.Get("Scheduling", "Scheduler")) == "awsbatch":
		return Edit{Never: "ParallelCluster never allows that with the scheduler awsbatch"}
	case strings.TrimPrefix(template.Text(storage.Get("MountDir")), "/") == "home":
		return Edit{Never: "ParallelCluster never allows the storage of /home to change"}
	case d.name == "MountDir" && !c.release.Before("3.9"):
		return Edit{NeedsStop: true, Pools: c.busyPools()}
	case External(storage) && template.Text(storage.Get("StorageType")) != "Ebs" && !c.release.Before("3.9"):
		return Edit{} // running nodes mount it
	}
	edit := Edit{NeedsStop: true, Strategy: Drain, Pools: c.busyPools()}
	for _, queue := range template.Items(c.before.Get("Scheduling", "SlurmQueues")) {
		edit.Replaces = append(edit.Replaces, nameOf(queue))
	}
	return edit
}
