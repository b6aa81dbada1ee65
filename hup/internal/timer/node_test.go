package timer_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
	"github.com/hpc-agent/hpc-agent/internal/testkit/faketimer"
)

const (
	checkpoint = "opt/scripts/update_checkpoint"
	hupLog     = "log/cfn-hup.log"
	timerLog   = "log/parallelcluster/pcluster-check-update.log"
	dropIn     = "systemd/pcluster-check-update.service.d/hpc-agent.conf"
	// item has the version that DynamoDB holds for the node. The next three steer the table and Chef.
	item      = "item"
	denied    = "denied"
	chefFails = "chef-fails"
	hold      = "hold"
	// quietChef keeps Chef from logging its success, and itemTime has the item's lastUpdateTime.
	quietChef       = "quiet-chef"
	itemTime        = "item-time"
	postupdateFails = "postupdate-fails"
)

// timerNode is a 3.16 compute node that has booted. Its loop has not started.
type timerNode struct {
	*clitest.CloudNode
	*require.Assertions
	timer faketimer.Node
	reads atomic.Int64
}

func newTimerNode(t *testing.T) *timerNode {
	t.Parallel()
	n := &timerNode{CloudNode: clitest.NewCloudNode(t), Assertions: require.New(t)}
	n.NoError(os.RemoveAll(n.Path("cfn")))
	n.configure("")
	settings, _, err := config.Load(config.Options{File: n.Path("config.yaml")})
	n.NoError(err)
	n.timer = faketimer.Node{Paths: settings.Paths, Release: "3.16", Type: "ComputeFleet", ClusterName: "demo", Controls: n.Dir}
	n.NoError(n.timer.Boot(faketimer.Launched))
	n.script("acknowledge", `echo -n "$1" >item.new && mv item.new item`)
	n.Write(item, faketimer.Launched)
	table := httptest.NewServer(http.HandlerFunc(n.serveTable))
	t.Cleanup(table.Close)
	n.Setenv("AWS_ENDPOINT_URL_DYNAMODB=" + table.URL)
	return n
}

func (n *timerNode) serveTable(w http.ResponseWriter, r *http.Request) {
	n.reads.Add(1)
	body, _ := io.ReadAll(r.Body)
	assert.Equal(n.T, "DynamoDB_20120810.GetItem", r.Header.Get("X-Amz-Target"))
	assert.Contains(n.T, r.Header.Get("Authorization"), "Credential=ROLEKEY1/")
	assert.JSONEq(n.T, `{"TableName": "parallelcluster-demo", "ConsistentRead": true, "Key": {"Id": {"S": "CLUSTER_CONFIG.`+fakecloud.InstanceID+`"}}}`, string(body))
	switch version := n.Read(item); {
	case n.Read(denied) != "":
		http.Error(w, `{"__type": "AccessDeniedException", "message": "not authorized"}`, http.StatusBadRequest)
	case version == "":
		fmt.Fprint(w, `{}`)
	default:
		fmt.Fprintf(w, `{"Item": {"Data": {"M": {"cluster_config_version": {"S": %q}, "lastUpdateTime": {"S": %q}}}}}`, version, n.Read(itemTime))
	}
}

func (n *timerNode) configure(yaml string) { n.Configure("interval: 20ms\nnode_id: one\n" + yaml) }

func (n *timerNode) script(name, body string) {
	n.NoError(os.Chmod(n.Write(name, "#!/bin/sh\n"+body+"\n"), 0o755))
}

// edit replaces text in one of the stand-ins.
func (n *timerNode) edit(path, from, to string) {
	text, err := os.ReadFile(path)
	n.NoError(err)
	n.Contains(string(text), from)
	n.NoError(os.WriteFile(path, []byte(strings.ReplaceAll(string(text), from, to)), 0))
}

func (n *timerNode) set(control string)    { n.Write(control, "set") }
func (n *timerNode) unset(control string)  { n.NoError(os.Remove(n.Path(control))) }
func (n *timerNode) update(version string) { n.NoError(n.timer.Update(version)) }

func (n *timerNode) start() *clitest.Process { return n.Start("run", "--timer") }

// follow starts the loop, and waits for its first pass.
func (n *timerNode) follow() *clitest.Process {
	loop := n.start()
	n.AwaitSettled()
	return loop
}

// expectApplied waits for version, and checks that Chef has run for exactly these, and does not run again.
func (n *timerNode) expectApplied(version string, runs ...string) {
	n.T.Helper()
	n.AwaitStatus("version "+version, func(s clitest.Status) bool {
		return s.State == "ok" && s.AppliedVersion == version && s.Hooks[0].State == "current" && len(n.timer.ChefRuns()) >= len(runs)
	})
	n.AwaitTicks(3)
	n.Equal(version+"\n", n.Read(checkpoint))
	n.Equal(strings.Join(runs, " "), strings.Join(n.timer.ChefRuns(), " "))
}

func (n *timerNode) awaitHook(state string) clitest.Status {
	n.T.Helper()
	return n.AwaitStatus("the update to be "+state, func(s clitest.Status) bool { return len(s.Hooks) > 0 && s.Hooks[0].State == state })
}

func (n *timerNode) awaitError(text string) clitest.Status {
	n.T.Helper()
	return n.AwaitStatus(text, func(s clitest.Status) bool { return strings.Contains(s.Error, text) })
}

func (n *timerNode) awaitText(file, text string) {
	n.T.Helper()
	n.Node.Eventually(text, func() bool { return strings.Contains(n.Read(file), text) })
}

// doctor is the state and detail of the timer's check.
func (n *timerNode) doctor() string {
	var result struct {
		Checks []struct{ Name, State, Detail string }
	}
	n.Run("doctor", "--json").Decode(n.T, &result)
	for _, check := range result.Checks {
		if check.Name == "timer" {
			return check.State + ": " + check.Detail
		}
	}
	return ""
}
