package cli_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func TestConfigsThatWouldNotRunAreNamed(t *testing.T) {
	t.Parallel()
	n := clitest.NewNode(t)
	n.Configure("node_id: a\nmetadata: published.json\nfleet: {reports: reports}\nupdates: {configsets: [default], settle: 0}")
	n.Write("cfn/.keep", "")
	publish := func(sets string) clitest.Result {
		n.Write("t.yaml", "AWS::CloudFormation::Init: {configSets: {"+sets+"}, base: {"+marksRun+"}, cuda: {commands: {a: {command: ecko}}}}")
		return n.Expect(0, "fleet", "publish", "--file", "t.yaml")
	}
	assert.Contains(t, publish("default: [base]").Stderr, "cuda: never runs")
	n.Expect(0, "once", "--skip", "install")

	published := publish("default: [base], gpus: [cuda]")
	assert.NotContains(t, published.Stderr, "never runs")
	assert.Contains(t, published.Stderr, "no live node selects it: config set gpus")
	planned := n.Expect(0, "plan", "t.yaml", "--strict").Stdout
	assert.Contains(t, planned, "Config sets that --configsets would add: gpus\n")
	assert.NotContains(t, planned, "Hook")

	publish("default: [base, cuda]")
	n.Run("cfn-hup", "--no-daemon")
	assert.Regexp(t, `a node has failed, and may yet recover: [^\n]*ecko`, n.Expect(124, "fleet", "wait", "--timeout", "2s").Stderr)
}
