package cluster_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const loginPool = "LoginNodes:\n  Pools: [{Name: login, Count: 1, InstanceType: t3.small, Networking: {SubnetIds: [subnet-0123456a]}}]\n"

func TestANewClusterGetsTheNewestReleaseThatCanRunIt(t *testing.T) {
	u, cloud := onAWS(t)
	u.do(0, "render demo -f slurm.yaml", "/3.16.2/")
	u.do(0, createDemo+" --pcluster-version 3.15.1")
	u.Write("slurm.yaml", u.Read("slurm.yaml")+loginPool)
	u.do(0, updateDemo+" --send-anyway", "issue 7491")
	assert.Contains(t, cloud.Stack("demo-hpc-agent").Template, "/3.15.1/")
	u.edit("slurm.yaml", "alinux2023", "alinux2")
	u.do(0, "render demo -f slurm.yaml", "/3.15.1/", "slurm.yaml:2: Image.Os: release 3.16 dropped alinux2")
	u.do(2, "render demo -f slurm.yaml --pcluster-version 3.16.2", "was removed in release 3.16")
}

func TestKnownFaultsOfEachRelease(t *testing.T) {
	u, _ := onAWS(t)
	u.Write("login.yaml", u.Read("slurm.yaml")+loginPool)
	u.Write("key.yaml", strings.Replace(u.Read("login.yaml"), "Count: 1,", "Count: 1, Ssh: {KeyName: other},", 1))
	u.Write("quiet.yaml", u.Read("slurm.yaml")+"Monitoring: {Alarms: {Enabled: false}}\n")
	for flags, issues := range map[string][]string{
		"login.yaml --pcluster-version 3.16.0": nil,
		"login.yaml --pcluster-version 3.15.1": {"7491"},
		"login.yaml --pcluster-version 3.14.2": {"7331", "7491"},
		"quiet.yaml --pcluster-version 3.14.2": nil,
		"quiet.yaml --pcluster-version 3.11.0": {"7287", "6459"},

		"key.yaml --pcluster-version 3.13.2 --lambda-role arn:aws:iam::123456789012:role/own": {"7287", "6811"},
	} {
		assertFindings(t, u.validate(0, "-f "+flags).Warnings, issues...)
	}
	u.edit("slurm.yaml", "alinux2023", "rhel8")
	u.do(0, createDemo+" --pcluster-version 3.9.0")
	assert.NotContains(t, u.do(0, updateDemo).Stderr, "warning")
	u.edit("slurm.yaml", "  - {Name: site,", "#")
	u.do(0, updateDemo+" --dry-run", "DELETE THE FILES")
}

func TestExternalAccountingLimitsTheName(t *testing.T) {
	u := newUser(t)
	u.edit("slurm.yaml", "slurm\n", "slurm\n  SlurmSettings: {ExternalSlurmdbd: {Host: db}, MungeKeySecretArn: 'arn:aws:secretsmanager:us-east-1:1:secret:k'}\n")
	validate := "validate -f slurm.yaml " + strings.Repeat("a", 40)
	assert.Empty(t, u.do(0, validate).Stderr)
	u.do(2, validate+"a", "at most 40")
	u.do(0, validate+"a --pcluster-version 3.15.1", "may be too long")
}

func TestABadRegionHasItsLine(t *testing.T) {
	u, _ := onAWS(t)
	u.Write("slurm.yaml", "Region: US East\n"+u.Read("slurm.yaml"))
	assertFindings(t, u.validate(2, "-f slurm.yaml").Errors, "slurm.yaml:1: Region:")
	u.do(2, updateDemo, "slurm.yaml:1: Region:")
	u.edit("template.yaml", "        Image:", "        Region: US East\n        Image:")
	assertFindings(t, u.validate(2, "-f template.yaml").Errors, "template.yaml:19: ")
}
