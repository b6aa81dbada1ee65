package cluster_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

type findings struct{ Errors, Warnings []string }

func (u *user) validate(code int, flags string) (found findings) {
	u.T.Helper()
	u.do(code, "validate demo --json "+flags).Decode(u.T, &found)
	return found
}

func assertFindings(t *testing.T, found []string, expected ...string) {
	t.Helper()
	require.Len(t, found, len(expected), strings.Join(found, "\n"))
	for i, text := range expected {
		assert.Contains(t, found[i], text)
	}
}

func TestPublicFilesRenderIntact(t *testing.T) {
	u := newUser(t)
	files, err := filepath.Glob(clitest.Shared(t, "inputs/clusters") + "/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	ros := clitest.Shared(t, "inputs/alibaba")
	for _, file := range append(files, ros+"/example.json", ros+"/example.yaml", ros+"/params.json") {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		original, flags := parse(t, string(text)), "-f "+file
		if strings.Contains(file, "/example.") {
			flags += " --params " + ros + "/params.json"
			original.Get("Parameters", "Password").Set("NoEcho", parse(t, "true"))
		}
		// These two are tests of ParallelCluster's schema, and its validators refuse them.
		if count := map[string]int{"config-awsbatch-simple.yaml": 2, "config-slurm-full.yaml": 9}[filepath.Base(file)]; count > 0 {
			assert.Len(t, u.validate(2, flags).Errors, count, file)
			flags += " --suppress-validators ALL"
		}
		warnings := slices.DeleteFunc(u.validate(0, flags).Warnings, func(warning string) bool {
			return strings.Contains(warning, "default role may not") || strings.Contains(warning, ": release 3.") ||
				strings.Contains(warning, "Ssh.KeyName: was removed in release 3.15")
		})
		rendered := parse(t, u.do(0, "render demo "+flags).Stdout)
		switch name := filepath.Base(file); {
		case strings.HasPrefix(name, "config-"):
			rendered = rendered.Get("Resources", "PclusterCluster", "Properties", "ClusterConfiguration")
		case strings.HasPrefix(name, "template-"):
			assert.Equal(t, len(warnings), strings.Count(strings.Join(warnings, "\n"), "has no value"))
			warnings = nil
			template.Walk(original, fault.Place{}, func(v *jsondoc.Value, _ fault.Place) {
				if dotted := v.Get("Fn::GetAtt"); dotted.Is(jsondoc.String) {
					v.Set("Fn::GetAtt", template.List(strings.SplitN(dotted.Text, ".", 2)))
				}
			})
		case name == "params.json":
			rendered = rendered.Get("Resources", "Cluster", "Properties")
			for _, key := range template.Keys(original) {
				if original.Get(key).Empty() {
					original.Delete(key)
				}
			}
			original.Set("Password", parse(t, `{"Ref": "Password"}`))
		}
		assert.Empty(t, warnings, file)
		assert.Equal(t, template.Indented(original), template.Indented(rendered), file)
	}
}

func TestProviderURLOfEachPartition(t *testing.T) {
	u := newUser(t)
	for region, domain := range map[string]string{
		"eu-west-1": "amazonaws.com", "cn-northwest-1": "amazonaws.com.cn", "us-gov-west-1": "amazonaws.com",
		"us-iso-east-1": "c2s.ic.gov", "us-isob-east-1": "sc2s.sgov.gov", "eusc-de-east-1": "amazonaws.eu",
	} {
		u.do(0, "render demo -f slurm.yaml --region "+region,
			`"https://`+region+"-aws-parallelcluster.s3."+region+"."+domain+`/parallelcluster/3.16.2/templates/custom_resource/cluster.yaml"`)
	}
	u.do(0, "render demo -f slurm.yaml --lambda-role arn:aws:iam::1:role/r --validation-failure-level WARNING", "${AWS::URLSuffix}",
		`"CustomLambdaRole": "arn:aws:iam::1:role/r"`, `"ValidationFailureLevel": "WARNING"`, "LogGroupArn", "LambdaLayerArn", `"${HOME}"`)
	u.do(2, "render demo -f slurm.yaml --lambda-role {{resolve:ssm:x}} --deletion-policy keep", "--lambda-role", "--deletion-policy")
	u.do(2, "render demo -f template.yaml --deletion-policy Retain", "is a template")
	u.do(2, "render demo -f slurm.yaml --provider alibaba", "is for aws")
	u.do(2, "render my_cluster -f slurm.yaml", "not a cluster name")
}

func TestAllFaultsOfAConfiguration(t *testing.T) {
	u := newUser(t)
	u.edit("slurm.yaml", "  Os: alinux2023", "  os: alinux2023", "t3.large", "", "s3://site/setup.sh", `"{{resolve:ssm:x}}"`,
		"c6i.large", "!Ref Size", "MinCount: 2", "MinCount: 20", "Name: kept", "Name: site", "SharedStorage:", "Monitorng: {}\nMonitorng: {}\nSharedStorage:")
	found := u.validate(2, "-f slurm.yaml")
	assertFindings(t, found.Errors, "slurm.yaml:1: Image.Os: is required", `slurm.yaml:2: Image.os: ParallelCluster's keys are case-sensitive; did you mean "Os"`,
		"slurm.yaml:4: HeadNode.InstanceType: has no value", "slurm.yaml:9: HeadNode.CustomActions.OnNodeConfigured.Script: CloudFormation would replace",
		"slurm.yaml:19: Scheduling.SlurmQueues[0].ComputeResources[0].InstanceType: CloudFormation would evaluate", "slurm.yaml:20: ",
		`slurm.yaml:23: Monitorng: unknown key; did you mean "Monitoring"`, `slurm.yaml:27: SharedStorage[2].Name: "site" is used twice`)
	assertFindings(t, found.Warnings, "replaces the same key on line 22")
	assert.Empty(t, u.do(2, "render demo -f slurm.yaml").Stdout)
}

func TestAllFaultsOfATemplate(t *testing.T) {
	u := newUser(t)
	u.edit("template.yaml", "SubnetId: !Ref Subnet", "SubnetId: !Ref Subnett", "      ClusterName:", "      ServiceTimeout: 60\n      ClusterName:",
		"  Provider:\n", "  Provider:\n    DependsOn: Cluster\n")
	u.Write("params.json", "{\n\"Nodes\": 500,\n\"Nmae\": \"x\"}")
	found := u.validate(2, "-f template.yaml --params params.json")
	assertFindings(t, found.Errors, "params.json:2: Nodes", `params.json:3: Nmae: the template has no such parameter; did you mean "Name"`,
		"template.yaml:9: Resources.Provider: depends on itself", "template.yaml:18: Resources.Cluster.Properties.ServiceTimeout", `template.yaml:22: `)
	assertFindings(t, found.Warnings, "template.yaml:6: Parameters.Subnet: has no value", "release 3.14.0 cannot create")
}

func TestParameterFilesInEveryForm(t *testing.T) {
	u, cloud := onAWS(t)
	u.edit("template.yaml", "!Ref Subnet", "subnet-0123456a") // which leaves the parameter free to be any text
	for name, content := range map[string]string{
		"map":      "\ufeffSubnet: NO\r\nNodes: ' 20'\r\n",
		"cli":      "[\n\t{\"ParameterKey\": \"Subnet\", \"ParameterValue\": \"NO\"},\n\t{\"ParameterKey\": \"Nodes\", \"ParameterValue\": \"20\"}\n]",
		"pairs":    `["Subnet=NO", "Nodes=20"]`,
		"pipeline": `{"Parameters": {"Subnet": "NO", "Nodes": 20.0}}`,
	} {
		u.Write("params", content)
		u.do(0, "create "+name+" -f template.yaml --params params --no-wait --param Name=c"+name)
		assert.Subset(t, cloud.Stack(name).Parameters, map[string]string{"Subnet": "NO", "Nodes": "20"}, name)
	}
}

func TestEHPCPropertyRules(t *testing.T) {
	u := newUser(t)
	original := u.Read("ehpc.yaml")
	for _, c := range []struct{ set, errors, warnings string }{
		{set: `{Name: 集群-1, EcsOrderComputeCount: "0", HaEnable: "True", ComputeSpotPriceLimit: 0.5, ImageId: "", Period: null}`},
		{set: `{Password: "", KeyPairName: mine}`},
		{set: `{Name: 1st, Description: x, OsTag: ""}`, errors: "Name|Description|OsTag: is required"},
		{set: `{EcsOrderComputeCount: 100, EcsOrderLoginCount: 2, Period: 1.5}`, errors: "from 0 to 99|must be 1,|whole number"},
		{set: `{AutoRenew: maybe, ZoneId: [a], Application: x}`, errors: "true or false|text in quotes|must be a list"},
		{set: `{ImageOwnerAlias: self, EcsChargeType: PRE, VolumeId: v}`, errors: "ImageId: is required|Period: is required|VolumeMountpoint: is required"},
		{set: `{PeriodUnit: Day, RamNodeTypes: [login, login, login, login, login]}`, errors: "not one of|at most 4"},
		{set: `{Application: [{}], AdditionalVolumes: [{VolumeId: v, VolumeMountpoint: m}]}`, errors: "Tag: is required|LocalDirectory: is required"},
		{set: `{Password: ""}`, errors: "unless KeyPairName"},
		{set: `{Password: Sw0rd}`, errors: "8 to 30 characters"},
		{set: `{Password: alllowercase1}`, errors: "three of these"},
		{set: `{Password: Sw0rd_fish, KeyPairName: mine}`, warnings: "may refuse|is ignored"},
		{set: `{SchedulerType: lsf, SystemDiskSize: 20, ZoneID: z, RamNodeTypes: [manager]}`, warnings: `not one of|from 40 to 500|did you mean "ZoneId"|DeployMode`},
	} {
		properties := parse(t, original)
		for _, field := range parse(t, "--- "+c.set).Members() {
			properties.Set(field.Key, field.Value)
		}
		u.Write("case.json", template.Indented(properties))
		found := u.validate(2*min(len(c.errors), 1), "-f case.json")
		for expected, lines := range map[*string][]string{&c.errors: found.Errors, &c.warnings: found.Warnings} {
			texts := strings.FieldsFunc(*expected, func(r rune) bool { return r == '|' })
			assert.Len(t, lines, len(texts), c.set)
			for _, text := range texts {
				assert.Contains(t, strings.Join(lines, "\n"), text, c.set)
			}
		}
	}
}

func TestPasswordsAreNeverRendered(t *testing.T) {
	u := newUser(t)
	original := u.Read("ros.yaml")
	for _, c := range []struct {
		code     int
		old, new string
	}{
		{0, "!Ref Login", password}, {0, "MinLength: 8", "Default: " + password}, {0, "!Ref Login", `!Join ["", [Sw0rdfish, "+1"]]`},
		{2, "MinLength: 8", "MaxLength: 8, Default: " + password}, {2, "!Ref Login", "*Sw0rdfish"}, {2, "!Ref Login", "!Sw0rdfish"},
	} {
		u.Write("ros.yaml", strings.Replace(original, c.old, c.new, 1))
		u.do(c.code, "render demo -f ros.yaml")
	}
	u.edit("ehpc.yaml", password, "!Sw0rdfish")
	u.do(2, "render demo -f ehpc.yaml", "put text in quotes")
}

func TestPastedTextIsNamed(t *testing.T) {
	u := newUser(t)
	configuration := u.Read("slurm.yaml")
	for text, cause := range map[string]string{
		"```yaml\n" + configuration + "```\n":                               "line 1 is a Markdown fence",
		strings.Replace(configuration, "  Os:", "\tOs:", 1):                 "line 2 is indented with a tab",
		strings.Replace(configuration, "Os: ", "Os:\u00a0", 1):              "line 2 has a no-break space",
		"// mine\n{\n\"Image\": {}\n}":                                      "line 1 is a // comment",
		strings.Replace(u.Read("template.yaml"), "2010-09-09", "9/9/10", 1): "must be 2010-09-09",
	} {
		u.Write("pasted", text)
		u.do(2, "validate demo -f pasted", cause)
	}
}

func TestPasswordsAreHiddenWhereverTheyComeFrom(t *testing.T) {
	u := newUser(t)
	original := u.Read("ros.yaml")
	for _, c := range []struct{ password, parameter, section string }{
		{password: "!Ref Local", section: "Locals: {Local: {Value: Sw0rdfish+1}}"},
		{password: "!Ref Local", parameter: "{Type: String, Default: Sw0rdfish+1}", section: "Locals: {Local: {Value: !Ref Login}, Loop: {Value: !Ref Loop}}"},
		{password: "!FindInMap [Sites, !Ref ALIYUN::Region, Key]", section: "Mappings: {Sites: {cn-beijing: {Key: Sw0rdfish+1, Image: visible}}}"},
		{password: `!Sub ["${a}+1", {a: Sw0rdfish}]`},
		{password: `!Replace [{x: Sw0rdfish}, x+1]`},
		{password: "!Select [admin, !Ref Login]", parameter: "{Type: Json, Default: {admin: Sw0rdfish+1}}"},
		{password: "!Ref Login", parameter: "{Type: String, AllowedValues: [Sw0rdfish+1]}"},
	} {
		u.Write("ros.yaml", strings.Replace(original, "!Ref Login", c.password, 1)+c.section)
		if c.parameter != "" {
			u.edit("ros.yaml", "{Type: String, MinLength: 8}", c.parameter)
		}
		rendered := u.do(0, "render demo -f ros.yaml").Stdout
		assert.Equal(t, strings.Contains(c.section, "visible"), strings.Contains(rendered, "visible"))
	}
}

func TestFaultsThatTheServiceWouldFindLater(t *testing.T) {
	u := newUser(t)
	for _, c := range []struct{ file, old, new, flags, says string }{
		{"ehpc.yaml", "a+b", "{{resolve:oos:x}}", "", "ehpc.yaml:13: PostInstallScript[0].Args"},
		{"ros.yaml", "Default: 2", "Default: 2, MinValue: 3", "--param Nodes=4 --param Login=" + password, "Parameters.Nodes.Default"},
		{"ros.yaml", "!Ref Note", "!If [Missing, aa, bb]", "", `no condition "Missing"`},
		{"template.yaml", "t3.large", "!If [Missing, a, b]", "", `no condition "Missing"`},
		{"slurm.yaml", "InstanceType: c6i.large", "SpotPrice: 1", "", "InstanceType or Instances"},
		{"slurm.yaml", "SubnetIds: [subnet-0123456a]", "SubnetId: subnet-0123456a", "", "SubnetIds: is required"},
	} {
		u.Write("case/"+c.file, u.Read(c.file))
		u.edit("case/"+c.file, c.old, c.new)
		u.do(2, "validate demo -f case/"+c.file+" "+c.flags, c.says)
	}
}
