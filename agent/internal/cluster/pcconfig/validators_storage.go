package pcconfig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

func (n node) validateStorage() {
	all := n.get("SharedStorage")
	all.validateDistinctNames()
	all.validateMountDirs()
	all.validateStorageCounts()
	var subnets, ids []string
	for _, queue := range n.queues() {
		subnets = append(subnets, queue.subnets()...)
	}
	subnets = slices.Compact(slices.Sorted(slices.Values(subnets)))
	for _, storage := range all.certainItems() {
		storage.get("Name").validateStorageName()
		settings, id := storage.settings(), storage.existingID()
		if id.certain() && slices.Contains(ids, id.text()) {
			id.validatorf("DuplicateNameValidator", "%q is mounted twice; remove one", id.text())
		}
		ids = append(ids, id.text())
		switch kind := storage.get("StorageType").text(); {
		case kind == "Ebs":
			settings.validateEbs()
		case kind == "Efs":
			settings.validateEfs()
		case kind == "FsxLustre" && id.absent():
			settings.validateLustre()
			if len(subnets) > 1 {
				storage.validatorf("ManagedFsxMultiAzValidator", "cannot be created for queues in %d subnets; use one subnet, or an existing file system", len(subnets))
			}
		}
	}
}

func (n node) settings() node { return n.get(n.get("StorageType").text() + "Settings") }

// existingID is absent for storage that the cluster creates.
func (n node) existingID() node {
	for _, name := range []string{"VolumeId", "FileCacheId"} {
		if id := n.settings().get(name); id.given() {
			return id
		}
	}
	return n.settings().get("FileSystemId")
}

// storageFamily is what ParallelCluster counts an item of SharedStorage as, or "" if that is unknown.
func storageFamily(storage node) string {
	switch kind, raid := storage.get("StorageType").text(), storage.settings().get("Raid"); {
	case kind == "Efs":
		return "EFS"
	case kind == "Ebs" && raid.certain():
		return "RAID"
	case kind == "Ebs" && raid.absent():
		return "EBS"
	case kind == "FileCache" || strings.HasPrefix(kind, "Fsx"):
		return "FSx"
	}
	return ""
}

func (n node) validateStorageCounts() {
	most := map[string]int{"EBS": 5, "RAID": 1, "new EFS": 1, "new FSx": 1, "existing EFS": 20, "existing FSx": 20}
	counts := map[string]int{}
	for _, storage := range n.certainItems() {
		family := storageFamily(storage)
		switch id := storage.existingID(); {
		case family != "EFS" && family != "FSx":
		case id.absent():
			family = "new " + family
		case id.certain():
			family = "existing " + family
		}
		counts[family]++
		if limit, limited := most[family]; limited && counts[family] == limit+1 {
			storage.limitf("NumberOfStorageValidator", "is one too many: a cluster may have %d of the kind %q", limit, family)
		}
	}
}

func (n node) validateStorageName() {
	if n.text() == "default" || !n.matches(`[\pL\pN_+=.:@/-]{0,30}$`, n.text()) {
		n.validatorf("SharedStorageNameValidator", `%q is refused; use up to 30 letters, digits and _+=.:@/-, and not "default"`, n.text())
	}
}

func (n node) validateMountDirs() {
	reserved := strings.Fields(`bin boot dev etc lib lib64 media mnt opt proc root run sbin srv sys tmp usr var
		opt/intel opt/slurm opt/parallelcluster opt/parallelcluster/shared opt/parallelcluster/shared_login_nodes`)
	if n.Release.Before("3.8") {
		reserved = append(reserved, "home")
	}
	var earlier []string
	for _, storage := range n.certainItems() {
		dir := storage.get("MountDir")
		path := strings.TrimPrefix(dir.text(), "/")
		if path == "" {
			continue
		}
		nested := slices.IndexFunc(earlier, func(other string) bool {
			return strings.HasPrefix(path, other+"/") || strings.HasPrefix(other, path+"/")
		})
		switch {
		case slices.Contains(reserved, path):
			dir.validatorf("SharedStorageMountDirValidator", "/%s is reserved; choose another directory", path)
		case path == "home" && storage.get("StorageType").text() == "FileCache":
			dir.validatorf("SharedFileCacheNotHomeValidator", "a FileCache cannot be /home; choose another directory")
		case slices.Contains(earlier, path):
			dir.validatorf("DuplicateMountDirValidator", "/%s is used twice; choose another directory", path)
		case nested >= 0 && !n.suppresses("OverlappingMountDirValidator"):
			// ParallelCluster means to refuse this, but 3.14.2 hands the validator the storage's names, so such clusters exist.
			dir.warnf("/%s and /%s lie one inside the other, so one can hide the other; choose another directory (OverlappingMountDirValidator)", path, earlier[nested])
		}
		earlier = append(earlier, path)
	}
}

// volumeLimits are those of a type of EBS volume. Sizes are in GiB.
type volumeLimits struct{ leastSize, mostSize, leastIops, mostIops, iopsPerGiB int }

func limitsOf(volumeType string) (volumeLimits, bool) {
	const tebibyte = 1024
	limits, known := map[string]volumeLimits{
		"standard": {leastSize: 1, mostSize: tebibyte},
		"gp2":      {leastSize: 1, mostSize: 16 * tebibyte},
		"st1":      {leastSize: 500, mostSize: 16 * tebibyte},
		"sc1":      {leastSize: 500, mostSize: 16 * tebibyte},
		"gp3":      {1, 16 * tebibyte, 3000, 16_000, 500},
		"io1":      {4, 16 * tebibyte, 100, 64_000, 50},
		"io2":      {4, 64 * tebibyte, 100, 256_000, 1000},
	}[volumeType]
	return limits, known
}

// validateVolume takes a defaultSize of 0 for a root volume, whose size is by default that of its image.
func (n node) validateVolume(defaultSize int) {
	kind := n.get("VolumeType").word("gp3")
	limits, known := limitsOf(kind)
	if !known {
		return
	}
	within := func(key, validator string, value, least, most int) bool {
		if value < least {
			n.get(key).validatorf(validator, "is %d, but must be at least %d for %s", value, least, kind)
		} else if value > most {
			n.get(key).limitf(validator, "is %d, but must be at most %d for %s", value, most, kind)
		}
		return value >= least && value <= most
	}
	size, sized := n.get("Size").number(defaultSize)
	sized = sized && size != 0 && within("Size", "EbsVolumeTypeSizeValidator", size, limits.leastSize, limits.mostSize)

	const iopsValidator = "EbsVolumeIopsValidator"
	iops, iopsKnown := n.get("Iops").number(limits.leastIops)
	switch {
	case !iopsKnown || iops == 0:
	case limits.mostIops == 0:
		n.get("Iops").validatorf(iopsValidator, "cannot be set for %s; remove it", kind)
	case !within("Iops", iopsValidator, iops, limits.leastIops, limits.mostIops):
	case sized && iops > size*limits.iopsPerGiB:
		n.get("Iops").validatorf(iopsValidator, "is %d, but %s allows %d for each GiB; raise the Size", iops, kind, limits.iopsPerGiB)
	}

	const leastThroughput, mostThroughput, iopsPerMiB = 125, 1000, 4
	throughput, throughputKnown := n.get("Throughput").number(leastThroughput)
	switch {
	case kind != "gp3" || !throughputKnown:
	case !within("Throughput", "EbsVolumeThroughputValidator", throughput, leastThroughput, mostThroughput):
	case iopsKnown && iops >= limits.leastIops && throughput*iopsPerMiB > iops:
		n.get("Throughput").validatorf("EbsVolumeThroughputIopsValidator", "%d needs an Iops of at least %d", throughput, throughput*iopsPerMiB)
	}
}

func (n node) validateEbs() {
	const defaultSize = 40
	n.validateVolume(defaultSize)
	if n.get("KmsKeyId").certain() && n.get("Encrypted").is(false) {
		n.get("KmsKeyId").validatorf("KmsKeyIdEncryptedValidator", "needs Encrypted: true")
	}
}

func (n node) validateEfs() {
	if n.get("KmsKeyId").certain() && n.get("Encrypted").off() {
		n.get("KmsKeyId").validatorf("KmsKeyIdEncryptedValidator", "needs Encrypted: true")
	}
	plain := n.get("EncryptionInTransit").off()
	if n.get("IamAuthorization").is(true) && plain {
		n.get("IamAuthorization").validatorf("EfsMountOptionsValidator", "needs EncryptionInTransit: true")
	}
	if point := n.get("AccessPointId"); point.certain() && (plain || n.get("FileSystemId").absent()) {
		point.validatorf("EfsAccessPointOptionsValidator", "needs a FileSystemId and EncryptionInTransit: true")
	}
}

// validateLustre is for a file system that the cluster creates.
func (n node) validateLustre() {
	n.validateLustreLinks()
	deployment := n.get("DeploymentType").word("SCRATCH_2")
	if !n.get("BackupId").absent() { // the backup settles the type
		deployment = ""
	}
	n.validateLustreBackups(deployment)
	if deployment != "" {
		n.validateLustreThroughput(deployment)
		n.validateLustreCapacity(deployment)
	}
}

func (n node) validateLustreLinks() {
	const mostAssociations = 8
	for _, name := range []string{"ExportPath", "ImportedFileChunkSize", "AutoImportPolicy"} {
		if n.get(name).certain() && n.get("ImportPath").absent() {
			n.get(name).validatorf("FsxS3Validator", "needs an ImportPath")
		}
	}
	associations, paths := n.get("DataRepositoryAssociations"), []node{n.get("ImportPath"), n.get("ExportPath")}
	if count := len(associations.certainItems()); count > 0 && slices.ContainsFunc(paths, node.certain) {
		associations.validatorf("FsxDraValidator", "cannot stand beside ImportPath or ExportPath; keep one of the two ways")
	} else if count > mostAssociations {
		associations.limitf("FsxDraValidator", "has %d items, but may have at most %d", count, mostAssociations)
	}
	for _, association := range associations.certainItems() {
		association.get("Name").validateStorageName()
		paths = append(paths, association.get("DataRepositoryPath"))
	}
	for _, path := range paths {
		if path.certain() && !n.matches(`(?i)s3:`, path.text()) {
			path.validatorf("S3BucketUriValidator", "must begin with s3://")
		}
	}
}

func (n node) validateLustreBackups(deployment string) {
	const validator = "FsxBackupOptionsValidator"
	retention := n.get("AutomaticBackupRetentionDays")
	switch days, known := retention.number(0); {
	case !known:
	case days == 0:
		for _, name := range []string{"DailyAutomaticBackupStartTime", "CopyTagsToBackups"} {
			if n.get(name).certain() {
				n.get(name).validatorf(validator, "needs an AutomaticBackupRetentionDays above 0")
			}
		}
	case strings.HasPrefix(deployment, "SCRATCH"):
		retention.validatorf(validator, "needs a DeploymentType of PERSISTENT_1 or PERSISTENT_2")
	case n.get("ImportPath").certain():
		retention.validatorf(validator, "cannot stand beside ImportPath, as a file system that is linked to S3 has no backups")
	}
}

func (n node) validateLustreThroughput(deployment string) {
	const persistence, disks = "FsxPersistentOptionsValidator", "FsxStorageTypeOptionsValidator"
	disk, throughput := n.get("StorageType").word("SSD"), n.get("PerUnitStorageThroughput")
	if cache := n.get("DriveCacheType"); cache.certain() && disk == "SSD" {
		cache.validatorf(disks, "needs StorageType: HDD")
	}
	if disk == "HDD" && deployment != "PERSISTENT_1" {
		n.get("StorageType").validatorf(disks, "HDD needs DeploymentType: PERSISTENT_1")
	}
	if strings.HasPrefix(deployment, "SCRATCH") {
		for _, key := range []node{n.get("KmsKeyId"), throughput} {
			if key.certain() {
				key.validatorf(persistence, "needs a DeploymentType of PERSISTENT_1 or PERSISTENT_2")
			}
		}
		return
	}
	allowed := map[string][]int{"PERSISTENT_1 HDD": {12, 40}, "PERSISTENT_1 SSD": {50, 100, 200}, "PERSISTENT_2 SSD": {125, 250, 500, 1000}}[deployment+" "+disk]
	switch amount, known := throughput.number(0); {
	case !known || allowed == nil || slices.Contains(allowed, amount):
	case amount == 0:
		throughput.validatorf(persistence, "is required with %s; add it with one of %v", deployment, allowed)
	default:
		throughput.validatorf(disks, "is %d, but with %s and %s must be one of %v", amount, deployment, disk, allowed)
	}
}

func (n node) validateLustreCapacity(deployment string) {
	const validator = "FsxStorageCapacityValidator"
	step, small := 2400, []int{1200}
	throughput, _ := n.get("PerUnitStorageThroughput").number(0)
	switch disk := n.get("StorageType").word("SSD"); {
	case deployment == "SCRATCH_1":
		step, small = 3600, []int{1200, 2400}
	case disk != "SSD":
		step, small = cmp.Or(map[int]int{12: 6000, 40: 1800}[throughput], 1), nil
	}
	capacity := n.get("StorageCapacity")
	switch size, known := capacity.number(0); {
	case !known:
	case size == 0:
		capacity.validatorf(validator, "is required for a new file system; add it, or give a FileSystemId")
	case size%step != 0 && !slices.Contains(small, size):
		var others strings.Builder
		for _, other := range small {
			fmt.Fprintf(&others, "%d or ", other)
		}
		capacity.validatorf(validator, "is %d, but with %s must be %sa multiple of %d", size, deployment, &others, step)
	}
}
