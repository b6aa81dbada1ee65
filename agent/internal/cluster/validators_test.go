package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/pcconfig"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

func TestEachValidatorRefusesAndCanBeSuppressed(t *testing.T) {
	const (
		head, slurm, queue, resource = "t3.large\n", "Scheduler: slurm\n", "- Name: main\n", "MaxCount: 10\n"
		top, lustre, ebs, efs        = "SharedStorage:\n", "StorageCapacity: 1200", "DeletionPolicy: Retain", "FileSystemId: fs-0123456a"
	)
	under := map[string]string{head: "  ", slurm: "  ", queue: "      ", resource: "          ", top: "  "}
	original := newUser(t).Read("slurm.yaml")
	var tags strings.Builder
	for i := range 41 {
		fmt.Fprintf(&tags, "{Key: k%d, Value: v},", i)
	}
	// The new text goes under a line of those above, and replaces anything else.
	for _, c := range []struct{ old, new, validator string }{
		{"alinux2023", "rocky9", "OsCustomAmiValidator"},
		{"s3://site/setup.sh", "/opt/setup.sh", "AsyncTimedUrlValidator"},
		{queue, "CustomActions: {OnNodeStart: {Sequence: [{Script: 'http://site/a.sh'}]}}", "AsyncTimedUrlValidator"},
		{head, "SharedStorageEfsSettings: {Encrypted: true}", "SharedStorageEfsSettingsValidator"},
		{head, "LocalStorage: {RootVolume: {VolumeType: gp2, Iops: 100}}", "EbsVolumeIopsValidator"},
		{"Image:", "Iam: {ResourcePrefix: a/b}\nImage:", "IamResourcePrefixValidator"},
		{"Image:", "Tags: [" + tags.String() + "]\nImage:", "ComputeResourceTagsValidator"},
		{slurm, "SlurmSettings: {CustomSlurmSettings: [{prolog: /a}, {PartitionName: own, SuspendTime: 1}]}", "CustomSlurmSettingsValidator"},
		{slurm, "SlurmSettings: {CustomSlurmSettings: [{NodeName: a-st-b, CPUs: 1}]}", "CustomSlurmNodeNamesValidator"},
		{slurm, "SlurmSettings: {CustomSlurmSettingsIncludeFile: slurm.conf}", "UrlValidator"},
		{slurm, "SlurmSettings: {CustomSlurmSettingsIncludeFile: 's3://a/b', CustomSlurmSettings: [{A: b}]}", "CustomSlurmSettingsIncludeFileOnlyValidator"},
		{slurm, "SlurmSettings: {ExternalSlurmdbd: {Host: db}}", "ExternalSlurmdbdRequiresCustomMungeKey"},
		{slurm, "SlurmSettings: {MungeKeySecretArn: munge}", "ArnServiceAndResourceValidator"},
		{slurm, "SlurmSettings: {Database: {Uri: 'mysql://db', UserName: a, PasswordSecretArn: 'arn:a:secret'}}", "DatabaseUriValidator"},
		{"Name: main", "Name: Main", "NameValidator"},
		{queue, "CustomSlurmSettings: {OverSubscribe: FORCE}", "CustomSlurmSettingsValidator"},
		{resource, "CustomSlurmSettings: {Gres: 'gpu:1'}", "CustomSlurmSettingsValidator"},
		{resource, "Efa: {Enabled: true}", "EfaPlacementGroupValidator"},
		{resource, "Efa: {GdrSupport: true}", "EfaValidator"},
		{resource, "SchedulableMemory: 0", "SchedulableMemoryValidator"},
		{resource, "Networking: {PlacementGroup: {Enabled: false, Name: a}}", "PlacementGroupNamingValidator"},
		{queue, "CapacityType: CAPACITY_BLOCK\n      CapacityReservationTarget: {CapacityReservationId: cr-1}", "ComputeResourceSizeValidator"},
		{"[subnet-0123456a]", "[subnet-0123456a, subnet-0123456a]", "QueueSubnetsValidator"},
		{"MountDir: /kept", "MountDir: /site", "DuplicateMountDirValidator"},
		{"MountDir: /kept", "MountDir: opt", "SharedStorageMountDirValidator"},
		{"Name: kept", "Name: kept data", "SharedStorageNameValidator"},
		{top, "- {Name: b, MountDir: /b, StorageType: Efs, EfsSettings: {" + efs + "}}", "DuplicateNameValidator"},
		{top, "- {Name: b, MountDir: /b, StorageType: FsxLustre, FsxLustreSettings: {" + lustre + "}}", "NumberOfStorageValidator"},
		{ebs, "VolumeType: st1", "EbsVolumeTypeSizeValidator"},
		{ebs, "Throughput: 100", "EbsVolumeThroughputValidator"},
		{ebs, "Throughput: 1000", "EbsVolumeThroughputIopsValidator"},
		{efs, "KmsKeyId: a", "KmsKeyIdEncryptedValidator"},
		{efs, "IamAuthorization: true", "EfsMountOptionsValidator"},
		{efs, efs + ", AccessPointId: fsap-0123456789abcdef0", "EfsAccessPointOptionsValidator"},
		{lustre, "StorageCapacity: 3600", "FsxStorageCapacityValidator"},
		{lustre, lustre + ", ExportPath: 's3://a'", "FsxS3Validator"},
		{lustre, lustre + ", ImportPath: bucket", "S3BucketUriValidator"},
		{lustre, lustre + ", DeploymentType: PERSISTENT_2", "FsxPersistentOptionsValidator"},
		{lustre, lustre + ", DeploymentType: PERSISTENT_2, PerUnitStorageThroughput: 200", "FsxStorageTypeOptionsValidator"},
		{lustre, lustre + ", AutomaticBackupRetentionDays: 7", "FsxBackupOptionsValidator"},
	} {
		require.Contains(t, original, c.old)
		if indent, adds := under[c.old]; adds {
			c.new = c.old + indent + c.new + "\n"
		}
		check := func(suppressed ...string) []string {
			var report fault.Report
			pcconfig.Checker{Release: "3.14.2", Suppressed: suppressed, Report: &report}.Check(parse(t, strings.Replace(original, c.old, c.new, 1)), fault.Place{})
			return fault.Strings(report.Errors)
		}
		assertFindings(t, check(), "("+c.validator+")")
		assert.Empty(t, check("type:"+c.validator))
	}
}

func TestSeveralZonesRuleOutEFAAndManagedLustre(t *testing.T) {
	u := newUser(t)
	u.edit("slurm.yaml", "SubnetIds: [subnet-0123456a]", "SubnetIds: [subnet-0123456a, subnet-0123456b]\n        PlacementGroup: {Enabled: true}",
		"MaxCount: 10", "Efa: {Enabled: true}")
	assertFindings(t, u.validate(2, "-f slurm.yaml").Errors, "MultiAzPlacementGroup", "SingleInstanceTypeSubnet", "EfaMultiAz", "ManagedFsxMultiAz")
}

func TestValidatorsPassOverWhatOnlyCloudFormationKnows(t *testing.T) {
	u := newUser(t)
	u.edit("template.yaml", "        Tags:", `        SharedStorage:
          - {Name: a, MountDir: /a, StorageType: FsxLustre, FsxLustreSettings: !ImportValue settings}
          - {Name: b, MountDir: !ImportValue b, StorageType: FsxLustre, FsxLustreSettings: {FileSystemId: !ImportValue id}}
          - {Name: c, MountDir: !ImportValue c, StorageType: FsxLustre, FsxLustreSettings: {StorageCapacity: !ImportValue size}}
          - {Name: d, MountDir: /d, StorageType: Ebs, EbsSettings: {VolumeType: st1, Size: !ImportValue size}}
          - {Name: e, MountDir: /e, StorageType: Efs, EfsSettings: {KmsKeyId: key, Encrypted: !ImportValue encrypted}}
        Tags:`)
	u.validate(0, "-f template.yaml")
}

func TestAnUpperLimitIsOnlyAWarningForANewerRelease(t *testing.T) {
	u := newUser(t)
	u.edit("slurm.yaml", "DeletionPolicy: Retain", "Size: 20000")
	assertFindings(t, u.validate(0, "-f slurm.yaml").Warnings, "at most 16384")
	assertFindings(t, u.validate(2, "-f slurm.yaml --pcluster-version 3.14.2").Errors, "at most 16384")
}

func TestValidatorsOfAWSBatch(t *testing.T) {
	u := newUser(t)
	u.Write("batch.yaml", `Image: {Os: rhel9}
HeadNode: {InstanceType: t3.large, Networking: {SubnetId: subnet-0123456a}}
DeploymentSettings: {DisableSudoAccessForDefaultUser: true}
SharedStorage: [{Name: a, MountDir: /home, StorageType: FileCache, FileCacheSettings: {FileCacheId: fc-0123456a}}]
Scheduling:
  Scheduler: awsbatch
  AwsBatchQueues:
    - Name: main
      Networking: {SubnetIds: [subnet-0123456a]}
      ComputeResources: [{Name: any, InstanceTypes: [optimal], MinvCpus: 16}]
`)
	assertFindings(t, u.validate(2, "-f batch.yaml").Errors,
		"SchedulerOs", "HeadNodeImds", "DisableSudoAccess", "FileCacheNotHome", "AwsBatchFsx", "AwsBatchComputeResourceSize")
}

func TestNestedMountsAreWarnedOf(t *testing.T) {
	u := newUser(t)
	u.edit("slurm.yaml", "MountDir: /kept", "MountDir: /site/kept", "MountDir: /scratch", "MountDir: /sites")
	assertFindings(t, u.validate(0, "-f slurm.yaml").Warnings, "/site and /site/kept lie one inside the other")
}

func TestADirectoryWithoutTLSIsWarnedOf(t *testing.T) {
	u := newUser(t)
	original := u.Read("slurm.yaml")
	for settings, warnings := range map[string][]string{
		"DomainAddr: 'ldaps://corp.example.com'": nil,
		"DomainAddr: 'ldap://corp.example.com'":  {"(DomainAddrValidator)"},

		"DomainAddr: 'ldap://corp.example.com', AdditionalSssdConfigs: {ldap_auth_disable_tls_never_use_in_production: True}": nil,
	} {
		u.Write("slurm.yaml", original+"DirectoryService: {DomainName: corp.example.com, DomainReadOnlyUser: reader, "+
			"PasswordSecretArn: 'arn:aws:secretsmanager:us-east-1:1:secret:p', "+settings+"}\n")
		assertFindings(t, u.validate(0, "-f slurm.yaml").Warnings, warnings...)
		assert.Empty(t, u.validate(0, "-f slurm.yaml --suppress-validators type:DomainAddrValidator").Warnings)
	}
}

func TestSeveralScriptsArePointedToSequence(t *testing.T) {
	u := newUser(t)
	original := u.Read("slurm.yaml")
	for _, several := range []string{"OnNodeStart: [{Script: 's3://a/b'}, {Script: 's3://a/c'}]", "OnNodeStart: {Script: ['s3://a/b', 's3://a/c']}"} {
		u.Write("slurm.yaml", strings.Replace(original, "  CustomActions:\n", "  CustomActions:\n    "+several+"\n", 1))
		assertFindings(t, u.validate(2, "-f slurm.yaml").Errors, "Sequence")
	}
}
