package firstjob_test

import (
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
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

// newS3Node follows a document in an empty bucket.
func newS3Node(t *testing.T, more string) (*clitest.Node, *fakecloud.S3) {
	t.Helper()
	n := newNode(t, "region: us-east-1\nmetadata: s3://fleet/node.json\n"+more)
	s3 := fakecloud.NewS3("us-east-1")
	t.Cleanup(s3.Close)
	n.Setenv(s3.Env()...)
	return n, s3
}

func TestOnlyS3sWordThatThereIsNoDocumentLetsSlurmdStart(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		updates, refusal string
		code             int
		says             string
	}{
		"never published":      {"", "", 0, "no document has been published"},
		"denied":               {"", "AccessDenied", 1, "s3:ListBucket"},
		"a wrong clock":        {"", "RequestTimeTooSkewed", 1, "set this node's clock"},
		"denied, with release": {"on_failure: release", "AccessDenied", 0, "on_failure is release"},
	} {
		t.Run(name, func(t *testing.T) {
			n, s3 := newS3Node(t, "updates: {configsets: [default], "+test.updates+"}")
			if test.refusal != "" {
				s3.Refuse(func(*http.Request) (int, string) { return http.StatusForbidden, test.refusal })
			}
			n.Expect(test.code, "run", "--before-slurmd")
			assert.Contains(t, n.Read("log/cfn-hup.log"), test.says)
		})
	}
}

func TestAMissingFileOfTheCredentialsIsNoMissingDocument(t *testing.T) {
	n, _ := newS3Node(t, "updates: {configsets: [default]}")
	n.Setenv("AWS_CA_BUNDLE=" + n.Path("absent.pem"))
	assert.Contains(t, n.Expect(2, "run", "--before-slurmd").Stderr, "absent.pem")
}

func TestAPublishedStackLetsSlurmdStartOnlyIfItLacksTheResource(t *testing.T) {
	t.Parallel()
	for resource, code := range map[string]int{"Node": 1, "Later": 0} {
		t.Run(resource, func(t *testing.T) {
			n, s3 := newS3Node(t, "updates: {configsets: [default]}\ninit: {resource: "+resource+"}")
			stack := `{"HpcAgent::Published": 1, "Resources": {"Node": {"Metadata": ` + works + `}}}`
			n.Expect(0, "fleet", "publish", "--all", "--file", n.Write("stack.json", stack))
			reads := 0
			s3.Refuse(func(*http.Request) (int, string) {
				reads++
				if reads == 1 {
					return 0, ""
				}
				return http.StatusForbidden, "AccessDenied"
			})
			n.Expect(code, "run", "--before-slurmd")
			assert.Empty(t, n.Read("init.runs"))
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
