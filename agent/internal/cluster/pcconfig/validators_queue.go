package pcconfig

import "slices"

func (n node) validateQueues() {
	const mostQueues, mostResources = 50, 50
	queues, resources := n.get("Scheduling", "SlurmQueues"), 0
	queues.validateNames()
	for _, queue := range n.queues() {
		queue.validateQueue()
		for _, resource := range queue.get("ComputeResources").certainItems() {
			resources++
			resource.validateSize(queue)
			resource.validatePlacement(queue)
			resource.validateTagCount(n, queue)
			resource.get("CustomSlurmSettings").validateSlurmKeys("CPUs Gres NodeAddr NodeHostname NodeName State Weight")
		}
	}
	queues.validateCount(len(n.queues()), mostQueues, "queues")
	queues.validateCount(resources, mostResources, "compute resources")
}

func (n node) validateQueue() {
	n.get("ComputeResources").validateNames()
	n.get("ComputeSettings", "LocalStorage", "RootVolume").validateVolume(0)
	n.get("Networking", "PlacementGroup").validateGroupName()
	reserved := "Nodes PartitionName ResumeTimeout State SuspendTime"
	if !n.Release.Before("3.7") {
		reserved += " OverSubscribe"
	}
	n.get("CustomSlurmSettings").validateSlurmKeys(reserved)

	var seen []string
	for _, subnet := range n.get("Networking", "SubnetIds").certainItems() {
		if slices.Contains(seen, subnet.text()) {
			subnet.validatorf("QueueSubnetsValidator", "%q is listed twice; remove one", subnet.text())
		}
		seen = append(seen, subnet.text())
	}
	if slices.ContainsFunc(n.get("ComputeResources").items(), func(resource node) bool { return resource.get("Instances").certain() }) {
		n.validateAllocation()
	}
}

// validateAllocation is for a queue with Instances. Any other ignores its AllocationStrategy.
func (n node) validateAllocation() {
	const validator = "InstancesAllocationStrategyValidator"
	strategy := n.get("AllocationStrategy")
	switch capacity, chosen := n.get("CapacityType").word("ONDEMAND"), strategy.text(); {
	case chosen == "":
	case capacity == "ONDEMAND" && chosen != "lowest-price" && chosen != "prioritized":
		strategy.validatorf(validator, "%s needs CapacityType: SPOT", chosen)
	case capacity == "SPOT" && chosen == "prioritized":
		strategy.validatorf(validator, "prioritized is for ONDEMAND; with SPOT use capacity-optimized-prioritized")
	case capacity == "CAPACITY_BLOCK" && !n.Release.Before("3.14"):
		strategy.validatorf(validator, "is not for a CAPACITY_BLOCK; remove it")
	}
}

func (n node) validateSize(queue node) {
	const validator = "ComputeResourceSizeValidator"
	block := queue.get("CapacityType").text() == "CAPACITY_BLOCK"
	least, leastKnown := n.get("MinCount").number(DefaultMinCount)
	most, mostKnown := n.get("MaxCount").number(DefaultMaxCount)
	switch {
	case !leastKnown || !mostKnown || most < 1:
	case least > most:
		n.get("MinCount").validatorf(validator, "%d is above the MaxCount of %d; raise that too", least, most)
	case block && least != most:
		n.get("MinCount").validatorf(validator, "must equal the MaxCount of %d in a CAPACITY_BLOCK", most)
	}
	target := n.get("CapacityReservationTarget")
	if target.absent() {
		target = queue.get("CapacityReservationTarget")
	}
	if block && target.get("CapacityReservationId").absent() {
		n.validatorf("CapacityTypeValidator", "needs a CapacityReservationTarget with the CapacityReservationId of its CAPACITY_BLOCK")
	}
	if memory, known := n.get("SchedulableMemory").number(1); known && memory < 1 {
		n.get("SchedulableMemory").validatorf("SchedulableMemoryValidator", "must be at least 1")
	}
}

// subnets lists the distinct ones that a queue is sure to have.
func (n node) subnets() []string {
	var ids []string
	for _, subnet := range n.get("Networking", "SubnetIds").certainItems() {
		ids = append(ids, subnet.text())
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}

// validatePlacement takes several subnets for several zones, as ParallelCluster refuses two in one zone.
func (n node) validatePlacement(queue node) {
	group := n.get("Networking", "PlacementGroup")
	group.validateGroupName()
	if group.value == nil && !group.unknown {
		group = queue.get("Networking", "PlacementGroup")
	}
	efa := n.get("Efa", "Enabled")
	if gdr := n.get("Efa", "GdrSupport"); gdr.is(true) && efa.off() && n.get("InstanceType").certain() { // Instances are not checked for it
		gdr.validatorf("EfaValidator", "needs Enabled: true beside it")
	}
	if len(queue.subnets()) <= 1 {
		capacity := queue.get("CapacityType").word("ONDEMAND")
		unsaid := group.get("Enabled").absent() && group.get("Name").absent() && group.get("Id").absent()
		if efa.is(true) && unsaid && (capacity == "ONDEMAND" || capacity == "SPOT") {
			efa.validatorf("EfaPlacementGroupValidator", "needs a choice of placement group; set Networking.PlacementGroup.Enabled to true or false")
		}
		return
	}
	const fix = "keep one of the queue's SubnetIds"
	if efa.is(true) {
		efa.validatorf("EfaMultiAzValidator", "EFA cannot span zones; turn it off, or %s", fix)
	}
	if group.get("Enabled").is(true) || group.get("Name").certain() || group.get("Id").certain() {
		n.validatorf("MultiAzPlacementGroupValidator", "its placement group cannot span zones; remove that, or %s", fix)
	}
	if single := n.get("InstanceType"); single.certain() {
		single.validatorf("SingleInstanceTypeSubnetValidator", "is for one subnet; write Instances: [{InstanceType: %s}], or %s", single.text(), fix)
	}
}

func (n node) validateGroupName() {
	const validator = "PlacementGroupNamingValidator"
	switch name, id := n.get("Name"), n.get("Id"); {
	case name.certain() && id.certain():
		id.validatorf(validator, "cannot stand beside Name; keep one of them")
	case (name.certain() || id.certain()) && n.get("Enabled").is(false):
		n.get("Enabled").validatorf(validator, "cannot be false beside a Name or an Id; remove one of them")
	}
}

func (n node) validateTagCount(cluster, queue node) {
	const most = 40
	keys := map[string]bool{}
	for _, owner := range []node{cluster, queue, n} {
		for _, tag := range owner.get("Tags").certainItems() {
			keys[tag.get("Key").text()] = true
		}
	}
	if len(keys) > most {
		n.limitf("ComputeResourceTagsValidator", "has %d tags with those of its queue and cluster, but may have at most %d", len(keys), most)
	}
}
