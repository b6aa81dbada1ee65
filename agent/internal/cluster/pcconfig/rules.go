package pcconfig

import (
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// A rule checks what holds between the keys of a section, or between the items of a list.
type rule func(node)

// each applies rules for a section to the items of a list.
func each(rules ...rule) rule {
	return func(n node) {
		for _, item := range n.items() {
			for _, rule := range rules {
				if item.value.Is(jsondoc.Map) && !item.opaque() {
					rule(item)
				}
			}
		}
	}
}

// certain reports whether a value is given, and is not a function, which could come to nothing.
func (n node) certain() bool { return n.given() && !n.opaque() }

func atMostOne(names ...string) rule {
	return func(n node) {
		given := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !n.get(name).certain() })
		if len(given) > 1 {
			n.get(given[1]).errorf("cannot stand beside %s; keep one of them", given[0])
		}
	}
}

func atLeastOne(names ...string) rule {
	return func(n node) {
		if !slices.ContainsFunc(names, func(name string) bool { return n.get(name).given() }) {
			n.errorf("needs %s", strings.Join(names, " or "))
		}
	}
}

// onlyBeside allows nothing but the others beside the id of something that exists already.
func onlyBeside(id string, others ...string) rule {
	return func(n node) {
		refused := slices.DeleteFunc(template.Keys(n.value), func(name string) bool { return name == id || slices.Contains(others, name) })
		notBeside(id, refused...)(n)
	}
}

func notBeside(id string, others ...string) rule {
	return func(n node) {
		for _, name := range others {
			if n.get(id).certain() && !n.get(name).opaque() {
				n.get(name).errorf("cannot stand beside %s, which settles it already; remove it", id)
			}
		}
	}
}

// repeats lists the values of a key that an earlier item of a list has too.
func (n node) repeats(name string) []node {
	var found []node
	seen := map[string]bool{}
	for _, item := range n.items() {
		value := item.get(name)
		if value.text() != "" && seen[value.text()] {
			found = append(found, value)
		}
		seen[value.text()] = true
	}
	return found
}

func distinct(name string) rule {
	return func(n node) {
		for _, value := range n.repeats(name) {
			value.errorf("%q is used twice; remove one", value.text())
		}
	}
}

func distinctTags(n node) {
	distinct("Key")(n)
	for _, tag := range n.items() {
		if key := tag.get("Key"); strings.HasPrefix(key.text(), "parallelcluster:") && key.text() != "parallelcluster:custom_resource" {
			key.errorf("the prefix parallelcluster: is reserved; choose another key")
		}
	}
}

func namesInstances(n node) {
	atMostOne("InstanceType", "Instances")(n)
	reservation := n.get("CapacityReservationTarget")
	reserved := !n.Release.Before("3.8") && (reservation.get("CapacityReservationId").given() || template.IsFunction(reservation.value))
	if !reserved && !n.get("InstanceType").given() && !n.get("Instances").given() {
		n.errorf("needs InstanceType or Instances, or from release 3.8 a CapacityReservationTarget with a CapacityReservationId")
	}
}

func fitsScheduler(n node) {
	own, other := "Slurm", "AwsBatch"
	switch n.get("Scheduler").text() {
	case "slurm":
	case "awsbatch":
		own, other = other, own
	default:
		return
	}
	if queues := n.get(own + "Queues"); !queues.given() {
		queues.errorf("is required; add at least one queue")
	}
	for _, name := range []string{other + "Settings", other + "Queues"} {
		if stray := n.get(name); !stray.opaque() {
			stray.errorf("is not for the scheduler %s; remove it", n.get("Scheduler").text())
		}
	}
}

func nothingSlurmOnlyWithBatch(n node) {
	if n.get("Scheduling", "Scheduler").text() != "awsbatch" {
		return
	}
	refused := []node{n.get("DirectoryService"), n.get("HeadNode", "CustomActions", "OnNodeUpdated"), n.get("LoginNodes")}
	intel := n.get("AdditionalPackages", "IntelSoftware", "IntelHpcPlatform")
	if on, _ := parseBoolean(intel.text()); on {
		refused = append(refused, intel)
	}
	for _, stray := range refused {
		if stray.certain() {
			stray.errorf("is not for the scheduler awsbatch; remove it")
		}
	}
}

func fitsStorageType(n node) {
	if dir := n.get("MountDir"); strings.TrimPrefix(dir.text(), "/") == "NONE" {
		dir.errorf("NONE is reserved; choose another directory")
	}
	kinds, kind := []string{"Ebs", "Efs", "FsxLustre", "FsxOpenZfs", "FsxOntap", "FileCache"}, n.get("StorageType").text()
	if !slices.Contains(kinds, kind) {
		return
	}
	for _, other := range kinds {
		if settings := n.get(other + "Settings"); other != kind && settings.certain() {
			settings.errorf("is not for the StorageType %s, which takes %[1]sSettings", kind)
		}
	}
	if settings := n.get(kind + "Settings"); settings.value == nil && slices.Contains(kinds[3:], kind) {
		settings.errorf("is required, as ParallelCluster only mounts storage of this type; add it with the storage's id")
	}
}

func throughputFitsMode(n node) {
	mode, amount := n.get("ThroughputMode"), n.get("ProvisionedThroughput")
	switch provisioned := mode.text() == "provisioned"; {
	case provisioned && amount.value == nil:
		amount.errorf("is required with ThroughputMode: provisioned")
	case !provisioned && amount.certain() && !template.IsFunction(mode.value):
		amount.errorf("needs ThroughputMode: provisioned")
	}
}

func attributesAreJSON(n node) {
	if attributes := n.get("ExtraChefAttributes"); attributes.text() != "" {
		if _, err := jsondoc.ParseJSON([]byte(attributes.text())); err != nil {
			attributes.errorf("must be JSON, in a quoted or | block; within it: %v", err)
		}
	}
}
