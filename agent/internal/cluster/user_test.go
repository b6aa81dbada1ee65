package cluster_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/alibaba"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/stacks"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

const password = "Sw0rd+fish/9&"

// A user has the files of testdata at hand, and no credentials.
type user struct {
	*clitest.Node
	flags []string
}

func newUser(t *testing.T) *user {
	t.Parallel()
	u := &user{Node: clitest.NewNode(t), flags: []string{"--poll-interval", "1ms"}}
	u.Setenv("HPC_AGENT_ROS_ENDPOINT="+clitest.Nowhere, "HPC_AGENT_EHPC_ENDPOINT="+clitest.Nowhere)
	files, err := filepath.Glob("testdata/*")
	require.NoError(t, err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		u.Write(filepath.Base(file), string(content))
	}
	return u
}

func onAWS(t *testing.T) (*user, *stacks.Server) {
	u, cloud := newUser(t), stacks.New(t)
	u.Setenv("AWS_ENDPOINT_URL="+cloud.URL, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=testsecret", "AWS_REGION=us-east-1")
	return u, cloud
}

func onAlibaba(t *testing.T) (*user, *alibaba.Server) {
	u, cloud := newUser(t), alibaba.New(t)
	u.Setenv("HPC_AGENT_EHPC_ENDPOINT="+cloud.URL, "ALIBABA_CLOUD_REGION_ID=cn-hangzhou",
		"ALIBABA_CLOUD_ACCESS_KEY_ID="+alibaba.KeyID, "ALIBABA_CLOUD_ACCESS_KEY_SECRET="+alibaba.KeySecret)
	u.flags = append(u.flags, "--provider", "alibaba", "--ros-endpoint", cloud.URL)
	return u, cloud
}

func (u *user) args(line string) []string {
	return append(append([]string{"cluster"}, u.flags...), strings.Fields(line)...)
}

// do runs a cluster command, which must say all of texts and never a password.
func (u *user) do(code int, line string, texts ...string) clitest.Result {
	u.T.Helper()
	result := u.Expect(code, u.args(line)...)
	for _, text := range texts {
		assert.Contains(u.T, result.Stdout+result.Stderr, text, line)
	}
	assert.NotContains(u.T, result.Stdout+result.Stderr, "Sw0rd", line)
	return result
}

// edit replaces pairs of old and new text in a file.
func (u *user) edit(name string, pairs ...string) {
	u.T.Helper()
	for i := 0; i < len(pairs); i += 2 {
		require.Contains(u.T, u.Read(name), pairs[i])
	}
	u.Write(name, strings.NewReplacer(pairs...).Replace(u.Read(name)))
}

func (u *user) describe(name string) (described cluster.Cluster) {
	u.T.Helper()
	u.do(0, "describe --json "+name).Decode(u.T, &described)
	return described
}

func (u *user) list() []cluster.Cluster {
	var result struct{ Clusters []cluster.Cluster }
	u.do(0, "list --json").Decode(u.T, &result)
	return result.Clusters
}

// interrupt presses Ctrl-C once a command has said text.
func (u *user) interrupt(line, text string) {
	u.T.Helper()
	process := u.Start(u.args(line)...)
	u.Eventually(text, func() bool { return strings.Contains(process.Output(), text) })
	assert.Equal(u.T, 1, process.Stop(os.Interrupt))
	assert.Contains(u.T, process.Output(), "Run the same command to re-attach")
}

// reattach runs a command again, and calls release once it has found the operation.
func (u *user) reattach(line string, release func()) {
	u.T.Helper()
	process := u.Start(u.args(line)...)
	u.Eventually("re-attaching", func() bool { return strings.Contains(process.Output(), "Re-attaching") })
	release()
	assert.Equal(u.T, 0, process.Exit(), process.Output())
}

func parse(t testing.TB, text string) *jsondoc.Value {
	t.Helper()
	value, err := jsondoc.Parse([]byte(text))
	require.NoError(t, err)
	return value
}

// answerLate leaves a command's question open during meanwhile, and then says yes.
func (u *user) answerLate(code int, line string, meanwhile func()) (said string) {
	u.T.Helper()
	command := u.Command(u.args(line)...)
	answers, err := command.StdinPipe()
	require.NoError(u.T, err)
	output, err := os.Create(u.Path("asked"))
	require.NoError(u.T, err)
	defer output.Close()
	command.Stdout, command.Stderr = output, output
	require.NoError(u.T, command.Start())
	u.Eventually("the question", func() bool { return strings.Contains(u.Read("asked"), "Go on?") })
	meanwhile()
	_, err = answers.Write([]byte("y\n"))
	require.NoError(u.T, err)
	_ = command.Wait() // the exit code tells
	assert.Equal(u.T, code, command.ProcessState.ExitCode(), u.Read("asked"))
	return u.Read("asked")
}
