package parallelcluster

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/pcconfig"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// losses names what goes when old gives way to next, or with a nil next, when its stack is deleted.
func losses(old, next *template.Template) []string {
	var lost []string
	deployed := members(old)
	for _, id := range old.Removed(next) {
		m, isMember := findMember(deployed, id)
		doubt := ""
		if next != nil {
			if maybe, _ := next.Exists(id); maybe {
				doubt = ", if its Condition turns out false, which only CloudFormation can tell"
			}
		}
		switch {
		case !isMember:
			lost = append(lost, old.Describe(id)+doubt)
		case !m.retained():
			lost = append(lost, fmt.Sprintf("cluster %s: all its nodes, their jobs, and the head node's disk with /home%s", cmp.Or(m.name, m.id), doubt))
			lost = append(lost, lostStorage(m, member{})...)
		}
	}
	if next == nil {
		return lost
	}
	for _, after := range members(next) {
		if before, existed := findMember(deployed, after.id); existed {
			lost = slices.Concat(lost, lostStorage(before, after), lostNodes(before, after))
		}
	}
	return lost
}

// lostStorage names the file systems that ParallelCluster made for before and deletes on the way to after.
func lostStorage(before, after member) []string {
	var lost []string
	all := before.configuration().Get("SharedStorage")
	if template.IsFunction(all) && !jsondoc.Equal(all, after.configuration().Get("SharedStorage")) {
		return []string{"whatever shared storage cluster " + before.name + " manages, with its data"}
	}
	for _, storage := range template.Items(all) {
		name, kind := template.Text(storage.Get("Name")), template.Text(storage.Get("StorageType"))
		settings := storage.Get(kind + "Settings")
		policy := template.Text(settings.Get("DeletionPolicy"))
		stays := slices.ContainsFunc(template.Items(after.configuration().Get("SharedStorage")), func(other *jsondoc.Value) bool {
			return jsondoc.Equal(other.Get("Name"), storage.Get("Name")) && jsondoc.Equal(other.Get("StorageType"), storage.Get("StorageType"))
		})
		if pcconfig.External(storage) || stays || policy == "Retain" {
			continue
		}
		fate := "with its data"
		if policy == "Snapshot" {
			fate = "of which a snapshot is kept"
		}
		lost = append(lost, fmt.Sprintf("%s storage %s at %s, %s", kind, name, template.Text(storage.Get("MountDir")), fate))
	}
	return lost
}

// lostNodes counts static and dynamic nodes apart, as Slurm names them apart: one never becomes the other.
func lostNodes(before, after member) []string {
	var lost []string
	next := sizes(after)
	for _, from := range sizes(before) {
		to, _ := findSize(next, from)
		static, dynamic := max(from.Min-to.Min, 0), max(from.Max-from.Min-(to.Max-to.Min), 0)
		if static+dynamic > 0 {
			lost = append(lost, fmt.Sprintf("%d static and %d dynamic nodes of %s/%s, with any jobs on them", static, dynamic, from.Queue, from.ComputeResource))
		}
	}
	return lost
}

// startedNodes names the static nodes that an update adds, which are billed whether they have jobs or not.
func startedNodes(old, next *template.Template) []string {
	var notes []string
	for _, m := range members(next) {
		deployed := sizesOf(old, m.id)
		for _, to := range sizes(m) {
			if from, _ := findSize(deployed, to); to.Min > from.Min { // a new compute resource starts from none
				notes = append(notes, fmt.Sprintf("this starts %d more static nodes of %s/%s, which run until MinCount is lowered", to.Min-from.Min, to.Queue, to.ComputeResource))
			}
		}
	}
	return notes
}

// sizes lists a cluster's compute resources whose counts are known.
func sizes(m member) []cluster.Queue {
	var all []cluster.Queue
	for _, queue := range template.Items(m.configuration().Get("Scheduling", "SlurmQueues")) {
		for _, compute := range template.Items(queue.Get("ComputeResources")) {
			least, leastKnown := pcconfig.Count(compute.Get("MinCount"), pcconfig.DefaultMinCount)
			most, mostKnown := pcconfig.Count(compute.Get("MaxCount"), pcconfig.DefaultMaxCount)
			if leastKnown && mostKnown {
				all = append(all, cluster.Queue{
					Cluster: m.name, Queue: template.Text(queue.Get("Name")), ComputeResource: template.Text(compute.Get("Name")), Min: least, Max: most,
				})
			}
		}
	}
	return all
}

func findSize(all []cluster.Queue, like cluster.Queue) (cluster.Queue, bool) {
	for _, size := range all {
		if size.Queue == like.Queue && size.ComputeResource == like.ComputeResource {
			return size, true
		}
	}
	return cluster.Queue{}, false
}
