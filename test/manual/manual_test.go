// Package manual checks the README and docs against the binary.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/cli"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/manualtest"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(clitest.Top(t), name))
	require.NoError(t, err)
	return string(text)
}

// The pages on fleets and clusters are run by those packages' tests, which have their fakes, and the first fleet by test/system.
func TestCommandsShownWork(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"docs/parallelcluster.md", "docs/operating.md", "docs/configuration.md", "docs/compatibility.md", "docs/monitoring.md"} {
		n := clitest.NewCloudNode(t)
		n.Configure("install: {helpers: native}")
		n.Write("node.yaml", "AWS::CloudFormation::Init: {config: {commands: {a: {command: 'true'}}}}")
		n.Write("template.yaml", "Resources: {HeadNode: {Type: AWS::EC2::Instance, Metadata: {"+n.Read("node.yaml")+"}}}")
		n.Expect(0, "once", "--metadata", "node.yaml")
		lines := regexp.MustCompile(`(?m)^hpc-agent ([a-z]+(?: [-\w.]+)*)$`).FindAllStringSubmatch(read(t, page), -1)
		require.NotEmpty(t, lines, page)
		for _, line := range lines {
			n.Expect(0, strings.Fields(line[1])...)
		}
	}
}

func TestTheFirstFleetsQueueSettingsAreValid(t *testing.T) {
	t.Parallel()
	cluster := `Region: us-east-1
Image: {Os: alinux2023}
HeadNode: {InstanceType: c5.large, Networking: {SubnetId: subnet-12345678}}
Scheduling:
  Scheduler: slurm
  SlurmQueues:
    - Name: queue1
      ComputeResources: [{Name: c5, InstanceType: c5.large}]
      Networking: {SubnetIds: [subnet-12345678]}
`
	for line := range strings.Lines(manualtest.Page(read(t, "docs/adopting.md")).Example(t, "4. Bring the nodes in")) {
		cluster += "      " + line
	}
	n := clitest.NewNode(t)
	n.Expect(0, "cluster", "validate", "demo", "--file", n.Write("cluster.yaml", cluster))
}

func TestEveryCommandAndSettingIsListed(t *testing.T) {
	t.Parallel()
	page := read(t, "docs/configuration.md")
	for _, command := range cli.Commands().Commands() {
		assert.Contains(t, page, "`"+command.Name()+"`")
	}
	every, err := jsondoc.Parse([]byte(read(t, "testdata/v1/config.yaml")))
	require.NoError(t, err)
	for _, key := range every.Fields {
		if !key.Value.Is(jsondoc.Map) {
			assert.Contains(t, page, "`"+key.Key+"`")
		}
		for _, inner := range key.Value.Fields {
			assert.Contains(t, page, "`"+key.Key+"."+inner.Key+"`")
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	top := clitest.Top(t)
	pages, _ := filepath.Glob(top + "/docs/*.md")
	for _, page := range append(pages, top+"/README.md", top+"/CHANGELOG.md") {
		page, _ = filepath.Rel(top, page)
		if page != "README.md" {
			assert.Contains(t, read(t, "README.md"), "("+page+")")
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(filepath.Join(top, target))
			if assert.NoError(t, err, page) && link[2] != "" {
				assert.Contains(t, strings.ReplaceAll(strings.ToLower(read(t, target)), " ", "-"), "#-"+link[2]+"\n", page)
			}
		}
	}
}
