package clitest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

// CloudNode is an instance of the fake cloud's stack. Its resource is called Node, and is at version 1.
type CloudNode struct {
	*Node
	Cloud *fakecloud.Cloud
}

// NewCloudNode writes a cfn-hup.conf that signs with the instance's role, but no hooks.
func NewCloudNode(t testing.TB) *CloudNode {
	t.Helper()
	cloud := fakecloud.New()
	t.Cleanup(cloud.Close)
	n := &CloudNode{NewNode(t), cloud}
	n.Setenv(cloud.Env()...)
	n.Main("role=" + fakecloud.Role)
	n.Publish("1")
	return n
}

// Main writes cfn-hup.conf with these further lines.
func (n *CloudNode) Main(lines ...string) {
	n.Write("cfn/cfn-hup.conf", "[main]\nstack="+fakecloud.Stack+"\nurl="+n.Cloud.URL+"\n"+strings.Join(lines, "\n")+"\n")
}

// Publish sets the resource's Metadata to {"version": version}.
func (n *CloudNode) Publish(version string) {
	n.Cloud.Put("Node", fmt.Sprintf(`{"version": %q}`, version))
}

// PublishInit gives the resource a version and an Init key with one config. $NODE stands for Dir.
func (n *CloudNode) PublishInit(version, config string) {
	config = strings.ReplaceAll(config, "$NODE", n.Dir)
	n.Cloud.Put("Node", fmt.Sprintf(`{"version": %q, "AWS::CloudFormation::Init": {"config": %s}}`, version, config))
}

// Tool is the command line of a cfn-* tool that is aimed at the resource.
func (n *CloudNode) Tool(name string, more ...string) []string {
	return append([]string{name, "--stack", fakecloud.Stack, "--resource", "Node", "--url", n.Cloud.URL}, more...)
}

// Polls waits until CloudFormation has been asked this many more times.
func (n *CloudNode) Polls(count int) {
	n.T.Helper()
	wanted := n.Cloud.Count(fakecloud.CloudFormation) + count
	n.Eventually("more polls", func() bool { return n.Cloud.Count(fakecloud.CloudFormation) >= wanted })
}

// Hook adds a post.update hook on the key `version`, unless the extra lines say otherwise. It notes the
// new value for Runs, and then runs script in Dir.
func (n *Node) Hook(name, script string, extra ...string) {
	n.Write(name+".sh", "cd $NODE\necho \"$CFN_NEW_METADATA\" >> "+name+".runs\n"+script+"\n")
	n.Write("cfn/hooks.d/"+name+".conf", "[DEFAULT]\ntriggers=post.update\npath=Resources.Node.Metadata.version\n["+name+"]\n"+
		"action=sh $NODE/"+name+".sh\n"+strings.Join(extra, "\n")+"\n")
}

// Runs are the values that a Hook was started with.
func (n *Node) Runs(hook string) []string {
	text := n.Read(hook + ".runs")
	if text == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}

// AwaitRuns waits until Runs are exactly these.
func (n *Node) AwaitRuns(hook string, values ...string) {
	n.T.Helper()
	n.Eventually(fmt.Sprint("runs ", values), func() bool { return len(n.Runs(hook)) >= len(values) })
	require.Equal(n.T, values, n.Runs(hook))
}

// AwaitPID waits until a file names a process.
func (n *Node) AwaitPID(file string) (pid int) {
	n.T.Helper()
	n.Eventually(file, func() bool { pid, _ = strconv.Atoi(strings.TrimSpace(n.Read(file))); return pid != 0 })
	return pid
}

// Status is the fields of `status --json` that tests look at.
type Status struct {
	State, Error, Follower string
	AppliedVersion         string `json:"applied_version"`
	LastPoll               string `json:"last_poll"`
	CurrentStep            string `json:"current_step"`
	Steps                  []struct {
		Name, Error, Output string
		Seconds             float64
	}
	Hooks []struct {
		Name, State, Error string
		Failures           int
		NextRetry          string `json:"next_retry"`
	}
}

// Status also checks that only the state "ok" exits 0.
func (n *Node) Status() (status Status) {
	n.T.Helper()
	result := n.Run("status", "--json")
	result.Decode(n.T, &status)
	require.Equal(n.T, status.State == "ok", result.Code == 0, "exit code %d in state %s", result.Code, status.State)
	return status
}

// AwaitStatus waits for a status that satisfies wanted.
func (n *Node) AwaitStatus(what string, wanted func(Status) bool) (status Status) {
	n.T.Helper()
	n.Eventually(what, func() bool { status = n.Status(); return wanted(status) })
	return status
}

// AwaitSettled waits until a pass has left every hook current.
func (n *Node) AwaitSettled() Status {
	n.T.Helper()
	return n.AwaitStatus("the hooks to settle", func(s Status) bool {
		for _, hook := range s.Hooks {
			if hook.State != "current" {
				return false
			}
		}
		return s.State == "ok" && len(s.Hooks) > 0 && !strings.Contains(s.Follower, "applying")
	})
}

// Store is the node's, taken for its own whatever id it has.
func (n *Node) Store() *state.Store {
	own := node.New(config.Settings{Paths: config.Paths{State: n.Path("lib"), Run: n.Path("run"), Scripts: n.Path("opt/scripts")}}, node.Logging{NoFiles: true})
	own.KnownAs(statefile.NodeID{})
	return own.Store
}

// State is zero if it cannot be read.
func (n *Node) State() state.State {
	s, _ := n.Store().Load(n.T.Context())
	return s
}

// EditState is for what no command can bring about, such as the passing of time.
func (n *Node) EditState(edit func(*state.State)) {
	n.T.Helper()
	require.NoError(n.T, n.Store().Update(n.T.Context(), edit))
}

// LoseState deletes both copies of the document.
func (n *Node) LoseState() {
	n.T.Helper()
	files := n.Store().Files
	require.NoError(n.T, errors.Join(os.Remove(files.RunCopy), os.Remove(files.Document)))
}

// Loops are the node's, as they answer now.
func (n *Node) Loops() []state.Loop { return status.Ask(n.T.Context(), n.State().Loops) }

// AwaitTicks waits until the node's loops have made this many more rounds.
func (n *Node) AwaitTicks(count int) {
	n.T.Helper()
	ticks := func() (sum int) {
		for _, loop := range n.Loops() {
			sum += loop.Ticks
		}
		return sum
	}
	wanted := ticks() + count
	n.Eventually("more ticks", func() bool { return ticks() >= wanted })
}

// Stamp changes whenever anything in the named folders is written.
func (n *Node) Stamp(dirs ...string) string {
	var paths []string
	for _, dir := range dirs {
		_ = filepath.WalkDir(n.Path(dir), func(path string, _ fs.DirEntry, _ error) error {
			paths = append(paths, path)
			return nil
		})
	}
	slices.Sort(paths)
	return statefile.Stamp(paths...)
}
