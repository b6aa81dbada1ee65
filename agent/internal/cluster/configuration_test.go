package cluster_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/stacks"
)

func TestEachSlipHasItsLineAndItsFix(t *testing.T) {
	u := newUser(t)
	original := u.Read("slurm.yaml")
	for _, c := range []struct{ old, new, says string }{
		{"    - Name: main\n", "    - Name: main\n      MaxCount: 3\n", ":15: Scheduling.SlurmQueues[0].MaxCount: does not belong here; move it under Scheduling.SlurmQueues[].ComputeResources[]"},
		{"  Scheduler: slurm\n", "  Scheduler: slurm\n  Region: eu-west-1\n", "move it to the top level"},
		{"MaxCount: 10", "max_count: 10", `:21: Scheduling.SlurmQueues[0].ComputeResources[0].max_count: unknown key; did you mean "MaxCount"`},
		{"MaxCount: 10", "MaxCount: ten", "not a whole number"},
		{"MaxCount: 10", "MaxCount: 0", "must be at least 1"},
		{"alinux2023", "Alinux2023", `did you mean "alinux2023"`},
		{"alinux2023", "centos7", "was removed in release 3.10"},
		{"SubnetIds: [subnet-0123456a]", "SubnetIds: subnet-0123456a", "must be a list"},
		{"SubnetId: subnet-0123456a", "SubnetId: vpc-0123456a", ":6: HeadNode.Networking.SubnetId: \"vpc-0123456a\" is not an id such as subnet-"},
		{"t3.large\n", "t3.large\n  Dcv: {Port: 8443}\n", "Dcv.Enabled: is required"},
		{"t3.large\n", "t3.large\n  Image: {}\n", "Image.CustomAmi: is required"},
		{"{FileSystemId: fs-0123456a}", "{FileSystemId: fs-0123456a, Encrypted: true}", "cannot stand beside FileSystemId"},
		{"StorageType: Ebs", "StorageType: Efs", "is not for the StorageType Efs"},
	} {
		require.Contains(t, original, c.old)
		u.Write("case.yaml", strings.Replace(original, c.old, c.new, 1))
		assertFindings(t, u.validate(2, "-f case.yaml").Errors, c.says)
	}
	u.Write("config", "[global]\r\ncluster_template = demo\r\n")
	u.do(2, "validate demo -f config", "INI file for ParallelCluster 2")
}

func TestTheUnfamiliarIsOnlyAWarningForANewerRelease(t *testing.T) {
	u := newUser(t)
	u.edit("slurm.yaml", "alinux2023", "rhel10", "SharedStorage:", "Telemetry: {Level: high}\nSharedStorage:")
	assertFindings(t, u.validate(0, "-f slurm.yaml --pcluster-version 3.17.0").Warnings, `"rhel10" is not one of`, "Telemetry: unknown key")
	assertFindings(t, u.validate(2, "-f slurm.yaml --pcluster-version 3.14.2").Errors, `"rhel10" is not one of`, "Telemetry: unknown key")
	u.edit("slurm.yaml", "rhel10", "alinux2", "Telemetry", "Monitorin")
	assertFindings(t, u.validate(2, "-f slurm.yaml --pcluster-version 3.17.0").Errors, "was removed in release 3.16", `did you mean "Monitoring"`)
}

func TestWhatParallelClusterAcceptsIsAccepted(t *testing.T) {
	u := newUser(t)
	u.edit("slurm.yaml", "MaxCount: 10", `MaxCount: " 10"`+"\n          Efa: {Enabled: no}",
		"InstanceType: c6i.large", "CapacityReservationTarget: {CapacityReservationId: cr-0123456789abcdef0}")
	u.Write("slurm.yaml", "\ufeff"+strings.ReplaceAll(u.Read("slurm.yaml"), "\n", "\r\n"))
	assert.Empty(t, u.validate(0, "-f slurm.yaml").Warnings)
	u.edit("slurm.yaml", "MinCount: 2", "MinCount: 20")
	u.validate(2, "-f slurm.yaml")
	u.validate(0, "-f slurm.yaml --suppress-validators type:ComputeResourceSizeValidator")
}

func TestWarningsOfWhatTheProviderCannotDo(t *testing.T) {
	u := newUser(t)
	u.edit("slurm.yaml", "t3.large\n", "t3.large\n  Iam: {AdditionalIamPolicies: [{Policy: 'arn:aws:iam::1:policy/lab'}, {Policy: 'arn:aws:iam::1:policy/parallelcluster-lab'}]}\n",
		"SharedStorage:", "CustomS3Bucket: lab\nDevSettings:\n  Timeouts:\n    HeadNodeBootstrapTimeout: '7200'\n    ComputeNodeBootstrapTimeout: 4000\nSharedStorage:")
	assertFindings(t, u.validate(0, "-f slurm.yaml").Warnings, "may not attach arn:aws:iam::1:policy/lab", "may not use lab", "HeadNodeBootstrapTimeout: cannot be honoured", "ComputeNodeBootstrapTimeout: cannot")
	u.edit("slurm.yaml", "MinCount: 2", "MinCount: 0")
	assertFindings(t, u.validate(0, "-f slurm.yaml --iam-policies arn:aws:iam::1:policy/more").Warnings, "HeadNodeBootstrapTimeout")
}

func TestUpdateSaysWhatEachEditTakes(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, createDemo)
	original := u.Read("slurm.yaml")
	strategy := func(name string) []string {
		return []string{"  Scheduler: slurm\n", "  Scheduler: slurm\n  SlurmSettings: {QueueUpdateStrategy: " + name + "}\n"}
	}
	spot, larger := []string{"- Name: main\n", "- Name: main\n      CapacityType: SPOT\n"}, []string{"c6i.large", "c6i.xlarge"}
	for _, c := range []struct {
		edits        []string
		fleet, flags string
		code         int
		says         string
	}{
		{[]string{"t3.large", "t3.xlarge"}, "STOPPED", "--dry-run", 2, `slurm.yaml:4: HeadNode.InstanceType: changes from "t3.large" to "t3.xlarge": ParallelCluster never allows`},
		{[]string{"t3.large", "t3.xlarge"}, "STOPPED", "--dry-run --send-anyway", 0, "never allows"},
		{larger, "RUNNING", "", 2, "needs the compute fleet stopped, and it is RUNNING; give --stop-fleet"},
		{larger, "STOPPING", "", 2, "it is STOPPING"},
		{larger, "STOPPED", "--dry-run", 0, "note: slurm.yaml:19"},
		{larger, "", "--dry-run", 0, "cannot tell whether the compute fleet of demo is stopped"},
		{larger, "", "--stop-fleet --yes", 1, "cannot be read"},
		{larger, "RUNNING", "--stop-fleet", 2, "all compute nodes of demo, with the jobs"},
		{larger, "RUNNING", "--stop-fleet --no-wait", 2, "leave --no-wait out"},
		{append(strategy("TERMINATE"), larger...), "RUNNING", "", 2, "needs the compute fleet stopped"},
		{spot, "RUNNING", "", 2, "QueueUpdateStrategy to DRAIN"},
		{append(strategy("DRAIN"), spot...), "RUNNING", "--dry-run", 0, "DRAIN replaces the nodes of queue main as their jobs finish"},
		{append(strategy("TERMINATE"), spot...), "RUNNING", "", 2, "This will be lost:\n  - the jobs running in queue main"},
		{append(strategy("TERMINATE"), "SharedStorage:\n", "SharedStorage:\n  - {Name: new, MountDir: /new, StorageType: Efs}\n"), "", "", 2, "the jobs running in queue main"},
		{[]string{"[subnet-0123456a]", "[subnet-0123456b]"}, "STOPPED", "", 2, "beside the managed FSx for Lustre scratch"},
	} {
		cloud.Set(stacks.Faults{Fleet: c.fleet})
		u.Write("slurm.yaml", original)
		u.edit("slurm.yaml", c.edits...)
		u.do(c.code, updateDemo+" "+c.flags, c.says)
	}
	assert.Empty(t, cloud.Requests("UpdateStack"))
}

func TestLoginNodesMustBeGoneForSomeEdits(t *testing.T) {
	u, _ := onAWS(t)
	u.Write("slurm.yaml", u.Read("slurm.yaml")+"LoginNodes: {Pools: [{Name: door, InstanceType: m7i.large, Count: 2, Networking: {SubnetIds: [subnet-0123456a]}}]}\n")
	u.do(0, createDemo)
	u.edit("slurm.yaml", "m7i.large", "m7i.xlarge")
	u.do(2, updateDemo, "first set the Count of door to 0")
	u.edit("slurm.yaml", "m7i.xlarge, Count: 2", "m7i.large, Count: 0")
	u.do(0, updateDemo)
	u.edit("slurm.yaml", "m7i.large, Count: 0", "m7i.xlarge, Count: 2")
	u.do(0, updateDemo)
}

func TestScaleReadsTheFleetRatherThanTrustTheFlag(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, createDemo)
	const shrink = "scale demo --queue main --max 9 --dry-run"
	u.do(0, shrink+" --fleet-stopped", "cannot tell whether")
	cloud.Set(stacks.Faults{Fleet: "RUNNING"})
	u.do(2, shrink+" --fleet-stopped", "it is RUNNING")
	cloud.Set(stacks.Faults{Fleet: "STOPPED"})
	u.do(0, shrink)
}

func TestNoRollbackIsLeftOutOfEveryLaterChange(t *testing.T) {
	u, cloud := onAWS(t)
	for _, c := range []struct{ stack, create, change string }{
		{"demo-hpc-agent", createDemo, updateDemo},
		{"other-hpc-agent", "create other -f slurm.yaml", "scale other --queue main --max 20"},
		{"site", createSite, "scale site --queue main --max 20"},
	} {
		u.do(0, c.create+" --no-rollback")
		assert.Contains(t, cloud.Stack(c.stack).Template, `"RollbackOnFailure": false`)
		u.do(0, c.change)
		assert.NotContains(t, cloud.Stack(c.stack).Template, "RollbackOnFailure")
	}
}

// A method looked up by reflection, as text/template does, would make the linker keep all of EC2's operations.
func TestUnusedOperationsOfTheSDKAreNotLinked(t *testing.T) {
	t.Parallel()
	binary, err := os.ReadFile(filepath.Join(clitest.Bin(t), "hpc-agent"))
	require.NoError(t, err)
	assert.True(t, bytes.Contains(binary, []byte("ec2.(*Client).DescribeInstances")))
	assert.False(t, bytes.Contains(binary, []byte("ec2.(*Client).CreateVpc")))
}
