package pcconfig

import "strings"

// ParallelCluster's defaults for a compute resource.
const (
	DefaultMinCount = 0
	DefaultMaxCount = 10
)

// table describes a whole configuration. It is built on demand, so that it costs a node's commands nothing.
func table(r Release) key {
	return mapOf("", never,
		scalar("Region", text, never),
		mapOf("Image", never,
			scalar("Os", text, never).required().oneOf("rhel8").
				or(span{added: "3.10"}, "alinux2023").or(span{added: "3.7"}, "ubuntu2204").or(span{added: "3.13"}, "ubuntu2404").
				or(span{added: "3.8"}, "rocky8").or(span{added: "3.9"}, "rhel9", "rocky9").
				or(span{removed: "3.7"}, "ubuntu1804").or(span{removed: "3.10"}, "centos7").
				or(span{removed: "3.14"}, "ubuntu2004").or(span{removed: "3.16"}, "alinux2"),
			customAmi(never),
		).required(),
		headNode().required(),
		scheduling().required(),
		loginNodes().since("3.7"),
		sharedStorage(),
		mapOf("Iam", byContent,
			mapOf("Roles", always, scalar("LambdaFunctionsRole", text, always)),
			scalar("PermissionsBoundary", text, always).like(arn("policy")),
			scalar("ResourcePrefix", text, never),
		),
		mapOf("Imds", never, scalar("ImdsSupport", text, never).oneOf("v1.0", "v2.0")),
		monitoring(),
		tags(changed(r, "3.15", never, always)).where(distinctTags),
		directoryService(),
		mapOf("AdditionalPackages", never, mapOf("IntelSoftware", never, scalar("IntelHpcPlatform", boolean, never))),
		scalar("CustomS3Bucket", text, never),
		scalar("AdditionalResources", text, always),
		mapOf("DeploymentSettings", never,
			mapOf("LambdaFunctionsVpcConfig", never,
				securityGroups("SecurityGroupIds", never).required().between(1, 5),
				subnets(never).between(1, 16),
			),
			scalar("DisableSudoAccessForDefaultUser", boolean, allStopped).since("3.9"),
			scalar("DefaultUserHome", text, never).oneOf("Shared", "Local").since("3.9"),
		),
		devSettings(r),
	).where(nothingSlurmOnlyWithBatch)
}

// changed is a policy that a release replaced. For an unknown release, the table cannot tell.
func changed(r, in Release, before, after policy) policy {
	switch {
	case r.Before(in):
		return before
	case r.from(in):
		return after
	}
	return unknown
}

func headNode() key {
	return mapOf("HeadNode", always,
		scalar("InstanceType", text, never).required(),
		scalar("DisableSimultaneousMultithreading", boolean, never),
		networking(never, always,
			scalar("SubnetId", text, never).required().like(id("subnet")),
			scalar("ElasticIp", anything, never),
			proxy(never, never),
		),
		mapOf("Ssh", always, scalar("KeyName", text, never), allowedIps(always)),
		mapOf("LocalStorage", always,
			mapOf("RootVolume", always, append(rootVolume(never), volumeType(), scalar("DeleteOnTermination", boolean, never))...),
			ephemeralVolume(never),
		),
		scalar("SharedStorageType", text, never).oneOf("Ebs", "Efs").since("3.8"),
		mapOf("SharedStorageEfsSettings", never, scalar("Encrypted", boolean, never)).since("3.12"),
		dcv(),
		bootActions(),
		iam(always, never, s3Access()),
		mapOf("Imds", never, scalar("Secured", boolean, never)),
		image(never),
	)
}

func scheduling() key {
	return mapOf("Scheduling", never,
		scalar("Scheduler", text, never).required().oneOf("slurm").or(span{removed: "3.16"}, "awsbatch"),
		scalar("ScalingStrategy", text, always).oneOf("all-or-nothing", "greedy-all-or-nothing", "best-effort").since("3.8"),
		slurmSettings(),
		slurmQueues(),
		mapOf("AwsBatchSettings", stopped).until("3.16"),
		mapsOf("AwsBatchQueues", "Name", stopped,
			name(), capacityType(),
			networking(stopped, always, subnets(moving).between(1, 1), scalar("AssignPublicIp", boolean, never)),
			mapsOf("ComputeResources", "Name", stopped,
				name(),
				listOf("InstanceTypes", stopped, key{}).required(),
				scalar("MinvCpus", integer, always).atLeast(0),
				scalar("DesiredvCpus", integer, always).atLeast(0),
				scalar("MaxvCpus", integer, always).atLeast(1),
				scalar("SpotBidPercentage", integer, always).between(1, 100),
			).required().between(1, 1),
		).between(1, 1).until("3.16"),
	).where(fitsScheduler)
}

func slurmSettings() key {
	return mapOf("SlurmSettings", byContent,
		scalar("ScaledownIdletime", integer, stopped).atLeast(-1),
		scalar("QueueUpdateStrategy", text, always).oneOf("COMPUTE_FLEET_STOP", "DRAIN", "TERMINATE"),
		scalar("EnableMemoryBasedScheduling", boolean, stopped),
		listOf("CustomSlurmSettings", always, key{kind: freeMap}),
		scalar("CustomSlurmSettingsIncludeFile", text, always),
		scalar("MungeKeySecretArn", text, allStopped).since("3.8"),
		mapOf("Dns", never,
			scalar("DisableManagedDns", boolean, never),
			scalar("HostedZoneId", text, never),
			scalar("UseEc2Hostnames", boolean, never),
		),
		mapOf("Database", stopped,
			scalar("Uri", text, stopped).required(),
			scalar("UserName", text, stopped).required(),
			scalar("PasswordSecretArn", text, stopped).required().like(format{`arn:.*:secret`, "the ARN of a secret"}),
			scalar("DatabaseName", text, always).atMost(64).like(format{`[0-9a-z_]+$`, "made of lower-case letters, digits and underscores"}).since("3.8"),
		),
		mapOf("ExternalSlurmdbd", always, scalar("Host", text, always).required(), scalar("Port", integer, always)).since("3.10"),
	)
}

func slurmQueues() key {
	return mapsOf("SlurmQueues", "Name", resizing,
		name(), capacityType(),
		scalar("AllocationStrategy", text, replacing).oneOf("lowest-price", "capacity-optimized").
			or(span{added: "3.10"}, "price-capacity-optimized").or(span{added: "3.14"}, "prioritized", "capacity-optimized-prioritized"),
		capacityReservation(),
		networking(replacing, always,
			subnets(moving).atLeast(1),
			scalar("AssignPublicIp", boolean, never),
			placementGroup(),
			proxy(replacing, replacing),
		),
		mapOf("ComputeSettings", replacing, mapOf("LocalStorage", replacing,
			mapOf("RootVolume", replacing, append(rootVolume(replacing), scalar("VolumeType", text, replacing))...),
			ephemeralVolume(replacing),
		)),
		mapOf("CustomActions", replacing, customAction("OnNodeStart", replacing), customAction("OnNodeConfigured", replacing)),
		iam(always, stopped, s3Access()),
		image(replacing),
		healthChecks(),
		scalar("CustomSlurmSettings", freeMap, always),
		scalar("JobExclusiveAllocation", boolean, always).since("3.7"),
		tags(replacing).where(distinctTags),
		computeResources().required(),
	)
}

func computeResources() key {
	const highestPriority = 1<<32 - 1
	return mapsOf("ComputeResources", "Name", resizing,
		name(),
		scalar("InstanceType", text, stopped),
		mapsOf("Instances", "InstanceType", stoppedToRemove, scalar("InstanceType", text, stopped).required()).where(distinct("InstanceType")),
		scalar("MinCount", integer, resizing).atLeast(0),
		scalar("MaxCount", integer, resizing).atLeast(1),
		scalar("SpotPrice", decimal, replacing).atLeast(0),
		scalar("DisableSimultaneousMultithreading", boolean, stopped),
		scalar("SchedulableMemory", integer, replacing),
		scalar("StaticNodePriority", integer, always).between(1, highestPriority).since("3.7"),
		scalar("DynamicNodePriority", integer, always).between(1, highestPriority).since("3.7"),
		mapOf("Efa", replacing, scalar("Enabled", boolean, replacing), scalar("GdrSupport", boolean, replacing)),
		capacityReservation(),
		mapOf("Networking", placing, placementGroup()),
		healthChecks(),
		scalar("CustomSlurmSettings", freeMap, always),
		tags(replacing).where(distinctTags),
		mapOf("LaunchTemplateOverrides", replacing, scalar("LaunchTemplateId", text, replacing), scalar("Version", text, replacing)).since("3.15"),
	).where(each(namesInstances))
}

func loginNodes() key {
	return mapOf("LoginNodes", noLogin, mapsOf("Pools", "Name", noLoginToRemove,
		name(),
		scalar("InstanceType", text, noPool).required(),
		scalar("Count", integer, always).required().atLeast(0),
		scalar("GracetimePeriod", integer, always).between(3, 120),
		image(noPool),
		networking(noPool, noPool, subnets(noPool).between(1, 1), proxy(noPool, always)),
		mapOf("Ssh", noPool, scalar("KeyName", text, noPool).until("3.15"), allowedIps(noPool).since("3.11")),
		dcv().since("3.11"),
		bootActions().since("3.11"),
		iam(noPool, noPool),
	).required())
}

func sharedStorage() key {
	existing := func(name, idKey string, pattern format) key {
		return mapOf(name, never, scalar(idKey, text, never).required().like(pattern))
	}
	volume := format{`fsvol-[0-9a-f]{17}$`, "an id such as fsvol-0123456789abcdef0"}
	return mapsOf("SharedStorage", "Name", mounting,
		name(),
		scalar("MountDir", text, mounting).required().like(directory()),
		scalar("StorageType", text, never).required().oneOf("Ebs", "Efs", "FsxLustre", "FsxOpenZfs", "FsxOntap").or(span{added: "3.7"}, "FileCache"),
		mapOf("EbsSettings", byContent,
			volumeType(),
			scalar("Size", integer, never),
			scalar("Iops", integer, always),
			scalar("Throughput", integer, always),
			scalar("Encrypted", boolean, never),
			scalar("KmsKeyId", text, never),
			scalar("SnapshotId", text, never).like(id("snap")),
			scalar("VolumeId", text, never).like(id("vol")),
			mapOf("Raid", never, scalar("Type", integer, never).required().between(0, 1), scalar("NumberOfVolumes", integer, never).between(2, 5)),
			deletionPolicy().oneOf("Snapshot"),
		),
		mapOf("EfsSettings", byContent,
			scalar("Encrypted", boolean, never),
			scalar("KmsKeyId", text, never),
			scalar("PerformanceMode", text, never).oneOf("generalPurpose", "maxIO"),
			scalar("ThroughputMode", text, always).oneOf("bursting", "provisioned"),
			scalar("ProvisionedThroughput", integer, always).between(1, 1024),
			scalar("FileSystemId", text, never).like(id("fs")),
			scalar("AccessPointId", text, never).like(longID("fsap")).since("3.11"),
			scalar("EncryptionInTransit", boolean, never),
			scalar("IamAuthorization", boolean, never),
			deletionPolicy(),
		).where(onlyBeside("FileSystemId", "AccessPointId", "EncryptionInTransit", "IamAuthorization"), throughputFitsMode),
		lustreSettings(),
		existing("FsxOpenZfsSettings", "VolumeId", volume),
		existing("FsxOntapSettings", "VolumeId", volume),
		existing("FileCacheSettings", "FileCacheId", format{`fc-[0-9a-f]{8,18}$`, "an id such as fc-0123456789abcdef0"}).since("3.7"),
	).where(each(fitsStorageType))
}

func lustreSettings() key {
	const timeOfDay, largestChunk = `([01]\d|2[0-3]):[0-5]\d$`, 512_000
	events := func(name string) key { return listOf(name, always, key{}.oneOf("NEW", "CHANGED", "DELETED")).atMost(3) }
	return mapOf("FsxLustreSettings", byContent,
		scalar("StorageCapacity", integer, never),
		scalar("DeploymentType", text, never).oneOf("SCRATCH_1", "SCRATCH_2", "PERSISTENT_1", "PERSISTENT_2"),
		scalar("StorageType", text, never).oneOf("SSD", "HDD"),
		scalar("PerUnitStorageThroughput", integer, never),
		scalar("DriveCacheType", text, never).oneOf("READ"),
		scalar("DataCompressionType", text, always).oneOf("LZ4"),
		scalar("KmsKeyId", text, never),
		scalar("ImportPath", text, never),
		scalar("ExportPath", text, never),
		scalar("ImportedFileChunkSize", integer, never).between(1, largestChunk),
		scalar("AutoImportPolicy", text, never).oneOf("NEW", "NEW_CHANGED", "NEW_CHANGED_DELETED"),
		scalar("WeeklyMaintenanceStartTime", text, always).like(format{`[1-7]:` + timeOfDay, `a day and a time such as "7:03:00"`}),
		scalar("DailyAutomaticBackupStartTime", text, always).like(format{timeOfDay, `a time such as "03:00"`}),
		scalar("AutomaticBackupRetentionDays", integer, always).between(0, 35),
		scalar("CopyTagsToBackups", boolean, never),
		scalar("BackupId", text, never).like(format{`backup-[0-9a-f]{8,}$`, "an id such as backup-0123456789abcdef0"}),
		scalar("FileSystemId", text, never).like(longID("fs")),
		deletionPolicy(),
		mapsOf("DataRepositoryAssociations", "Name", always,
			name(),
			scalar("DataRepositoryPath", text, never).required(),
			scalar("FileSystemPath", text, never).required().atMost(4096).like(format{`[^\x00\x{85}\x{2028}\x{2029}\r\n]+$`, "a path on one line"}),
			scalar("BatchImportMetaDataOnCreate", boolean, never),
			scalar("ImportedFileChunkSize", integer, always).between(1, largestChunk),
			events("AutoImportPolicy"), events("AutoExportPolicy"),
		).since("3.8"),
	).where(onlyBeside("FileSystemId"),
		notBeside("BackupId", "DeploymentType", "PerUnitStorageThroughput", "StorageCapacity", "ImportPath", "ExportPath", "ImportedFileChunkSize", "KmsKeyId"))
}

func monitoring() key {
	return mapOf("Monitoring", byContent,
		scalar("DetailedMonitoring", boolean, stopped),
		mapOf("Logs", never,
			mapOf("CloudWatch", never,
				scalar("Enabled", boolean, never),
				scalar("RetentionInDays", integer, always).or(span{added: "3.9"}, "0").
					oneOf(strings.Fields("1 3 5 7 14 30 60 90 120 150 180 365 400 545 731 1827 3653")...),
				deletionPolicy(),
			),
			onOff("Rotation", never),
		),
		mapOf("Dashboards", always, onOff("CloudWatch", always)),
		onOff("Alarms", always).since("3.8"),
	)
}

func directoryService() key {
	return mapOf("DirectoryService", allStopped,
		scalar("DomainName", text, allStopped).required(),
		scalar("DomainAddr", text, allStopped).required(),
		scalar("DomainReadOnlyUser", text, allStopped).required(),
		scalar("PasswordSecretArn", text, allStopped).required().
			like(format{`arn:.*:(secretsmanager:.*:.*:secret:|ssm:.*:.*:parameter/)`, "the ARN of a secret or of an SSM parameter"}),
		scalar("LdapTlsCaCert", text, allStopped),
		scalar("LdapTlsReqCert", text, allStopped).oneOf("never", "allow", "try", "demand", "hard"),
		scalar("LdapAccessFilter", text, allStopped),
		scalar("GenerateSshKeysForUsers", boolean, allStopped),
		scalar("AdditionalSssdConfigs", freeMap, allStopped),
	)
}

func devSettings(r Release) key {
	return mapOf("DevSettings", always,
		mapOf("Cookbook", changed(r, "3.15", never, byContent),
			scalar("ChefCookbook", text, never),
			scalar("ExtraChefAttributes", text, changed(r, "3.15", never, unknown)),
		).where(attributesAreJSON),
		scalar("NodePackage", text, never),
		scalar("AwsBatchCliPackage", text, never).until("3.16"),
		scalar("ClusterTemplate", text, always),
		scalar("InstanceTypesData", text, always),
		mapOf("AmiSearchFilters", never, tags(never), scalar("Owner", text, never)),
		mapOf("Timeouts", always,
			scalar("HeadNodeBootstrapTimeout", integer, never).atLeast(1),
			scalar("ComputeNodeBootstrapTimeout", integer, always).atLeast(1),
		),
		scalar("ComputeStartupTimeMetricEnabled", boolean, always).since("3.7"),
		scalar("EfaInterfaceType", text, unknown).since("3.15"),
	)
}
