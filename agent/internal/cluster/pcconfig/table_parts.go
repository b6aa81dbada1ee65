package pcconfig

// These rows and formats stand in several places of the table.

func id(prefix string) format {
	return format{prefix + `-([0-9a-z]{8}|[0-9a-z]{17})$`, "an id such as " + prefix + "-0123456789abcdef0, with 8 or 17 characters after the hyphen"}
}

func longID(prefix string) format {
	return format{prefix + `-[0-9a-z]{17}$`, "an id such as " + prefix + "-0123456789abcdef0, with 17 characters after the hyphen"}
}

func arn(resource string) format {
	return format{`arn:.*:` + resource + `/`, "an ARN such as arn:aws:iam::123456789012:" + resource + "/name"}
}

func directory() format {
	return format{`/?[^/.\\][^/\\]*(/[^/.\\][^/]*)*$`, "a directory such as /shared, with no final slash and no part that begins with a dot"}
}

func name() key { return scalar("Name", text, never).required() }

func onOff(name string, change policy) key {
	return mapOf(name, change, scalar("Enabled", boolean, change))
}

func customAmi(change policy) key { return scalar("CustomAmi", text, change).like(id("ami")) }

func image(change policy) key { return mapOf("Image", change, customAmi(change).required()) }

func deletionPolicy() key { return scalar("DeletionPolicy", text, always).oneOf("Delete", "Retain") }

func healthChecks() key { return mapOf("HealthChecks", always, onOff("Gpu", always)) }

func capacityType() key {
	return scalar("CapacityType", text, replacing).oneOf("ONDEMAND", "SPOT").or(span{added: "3.8"}, "CAPACITY_BLOCK")
}

func capacityReservation() key {
	const one, group = "CapacityReservationId", "CapacityReservationResourceGroupArn"
	return mapOf("CapacityReservationTarget", replacing, scalar(one, text, replacing), scalar(group, text, replacing)).
		where(atMostOne(one, group), atLeastOne(one, group))
}

func tags(change policy) key {
	return mapsOf("Tags", "Key", change, scalar("Key", text, change).required().atMost(128), scalar("Value", text, change).required().atMost(256))
}

func volumeType() key {
	return scalar("VolumeType", text, never).oneOf("gp2", "gp3", "io1", "io2", "sc1", "st1", "standard")
}

func rootVolume(change policy) []key {
	return []key{scalar("Size", integer, change), scalar("Iops", integer, change), scalar("Throughput", integer, change), scalar("Encrypted", boolean, change)}
}

func ephemeralVolume(change policy) key {
	return mapOf("EphemeralVolume", change, scalar("MountDir", text, change).like(directory()))
}

func networking(change, groups policy, keys ...key) key {
	keys = append(keys, securityGroups("SecurityGroups", groups), securityGroups("AdditionalSecurityGroups", groups))
	return mapOf("Networking", change, keys...).required().where(atMostOne("SecurityGroups", "AdditionalSecurityGroups"))
}

func securityGroups(name string, change policy) key {
	return listOf(name, change, key{pattern: id("sg")})
}

func subnets(change policy) key {
	return listOf("SubnetIds", change, key{pattern: id("subnet")}).required()
}

func proxy(change, address policy) key {
	return mapOf("Proxy", change, scalar("HttpProxyAddress", text, address))
}

func placementGroup() key {
	return mapOf("PlacementGroup", placing, scalar("Enabled", boolean, placing), scalar("Id", text, placing), scalar("Name", text, placing))
}

func allowedIps(change policy) key {
	const octet = `(25[0-5]|(2[0-4]|1\d|[1-9])?\d)`
	return scalar("AllowedIps", text, change).
		like(format{`(` + octet + `\.){3}` + octet + `/([12]?\d|3[0-2])$|pl-[a-zA-Z0-9]`, "one range such as 203.0.113.0/24, or the id of a prefix list"})
}

func dcv() key {
	return mapOf("Dcv", never, scalar("Enabled", boolean, never).required(), scalar("Port", integer, never), allowedIps(always))
}

func iam(change, profile policy, keys ...key) key {
	return mapOf("Iam", change, append(keys,
		scalar("InstanceRole", text, change).like(arn("role")),
		scalar("InstanceProfile", text, profile).like(arn("instance-profile")),
		mapsOf("AdditionalIamPolicies", "Policy", change, scalar("Policy", text, always).required().like(arn("policy"))),
	)...).where(atMostOne("InstanceRole", "InstanceProfile", "AdditionalIamPolicies"), atMostOne("InstanceRole", "S3Access"), atMostOne("InstanceProfile", "S3Access"))
}

func s3Access() key {
	return mapsOf("S3Access", "BucketName", always,
		scalar("BucketName", text, always).required().like(format{`[*a-z0-9.-]+$`, "a bucket's bare name, without s3:// or a path"}),
		scalar("KeyName", text, always),
		scalar("EnableWriteAccess", boolean, always),
	)
}

func customAction(name string, change policy) key {
	return key{name: name, kind: action, change: change, keys: []key{scalar("Script", text, change).required(), listOf("Args", change, key{})}}
}

// bootActions are those of the head node and of login nodes.
func bootActions() key {
	return mapOf("CustomActions", byContent, customAction("OnNodeStart", never), customAction("OnNodeConfigured", never), customAction("OnNodeUpdated", always))
}
