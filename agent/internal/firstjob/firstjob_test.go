package firstjob_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

const (
	follows = "metadata: node.json\nupdates: {configsets: [default]}"
	works   = `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "echo ran >>$NODE/init.runs"}}}}}`
	fails   = `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "echo ran >>$NODE/init.runs; false"}}}}}`
)

func newNode(t *testing.T, settings string) *clitest.Node {
	t.Helper()
	t.Parallel()
	n := clitest.NewNode(t)
	n.Write("opt/.bootstrapped", "aws-parallelcluster-cookbook-3.14.0\n")
	n.Configure("node_id: a\n" + settings)
	return n
}

func TestWhatLetsSlurmdStart(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		settings, document string
		starts, applies    bool
	}{
		"a document that works": {follows, works, true, true},
		"one that fails":        {follows, fails, false, true},
		"one that is malformed": {follows, "{", false, false},
		"on_failure: release":   {"metadata: node.json\nupdates: {configsets: [default], on_failure: release}", fails, true, true},
		"never published":       {follows, "", true, false},
		"no config sets":        {"metadata: node.json", fails, true, false},
		"no settings":           {"", fails, true, false},
		"loop: off":             {follows + "\nloop: off", fails, true, false},
		"a broken config file":  {follows + "\ninit: {signal: Node}", fails, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, test.settings)
			if test.document != "" {
				n.Write("node.json", test.document)
			}
			result := n.Run("run", "--before-slurmd")
			assert.Equal(t, test.starts, result.Code == 0, result.Stderr)
			assert.Equal(t, test.applies, n.Read("init.runs") != "")
		})
	}
}

func TestGateActsOnceForEachInstance(t *testing.T) {
	n := newNode(t, follows)
	n.Expect(0, "run", "--before-slurmd")
	n.Write("node.json", fails)
	n.Expect(0, "run", "--before-slurmd")
	assert.Empty(t, n.Read("init.runs"), "slurmd has been let start, so this is for the loop")

	n.Configure("node_id: clone\n" + follows)
	n.Expect(1, "run", "--before-slurmd")
}

func TestGateKeepsToTheBootstrapTimeout(t *testing.T) {
	n := newNode(t, follows+"\ntimeout: 1s")
	n.Write("node.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "sleep 600"}}}}}`)
	result := n.Run("run", "--before-slurmd")
	assert.NotZero(t, result.Code)
	assert.Contains(t, result.Stderr, "slurmd stays down")
}

func TestOnlyParallelClustersImagesGetTheGate(t *testing.T) {
	n := newNode(t, follows)
	n.Expect(0, "install", "--helpers", "native")
	assert.Contains(t, n.Read("systemd/slurmd.service.d/hpc-agent.conf"), "Requires=hpc-agent-first-job.service\n")
	assert.Contains(t, n.Read("systemd/hpc-agent-first-job.service"), `"--before-slurmd"`)
	n.Expect(0, "uninstall")
	assert.NoDirExists(t, n.Path("systemd/slurmd.service.d"))
	assert.NoFileExists(t, n.Path("systemd/hpc-agent-first-job.service"))

	require.NoError(t, os.Remove(n.Path("opt/.bootstrapped")))
	n.Expect(0, "install", "--helpers", "native")
	assert.NoDirExists(t, n.Path("systemd/slurmd.service.d"))
	n.Write("node.json", fails)
	n.Expect(0, "run", "--before-slurmd")
	assert.Empty(t, n.Read("init.runs"))
}
