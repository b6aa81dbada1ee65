package model

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/testkit/faketimer"
)

// chef leaves its evidence in its log, unless it is quiet, and in the node's item in DynamoDB.
const chef = `#!/bin/sh
cd $NODE
say() { [ -e quiet ] || echo "$1" >>log/chef-client.log; }
echo half >cluster; touch cluster.tried
. ./fate || { say "FATAL: cannot mount /fsx"; exit 1; }
sed 's/.*"cluster_config_version": "\([^"]*\)".*/\1/' chef/dna.json >cluster
cp cluster item; date -u '+%F %T UTC' >item.time
say "INFO: Cinc Client Run complete in 1 seconds"
`

const itemTimeLayout = "2006-01-02 15:04:05 MST"

type cluster struct {
	timer   faketimer.Node
	trigger string
}

func (n *node) installTimer() {
	settings, _, err := config.Load(config.Options{File: n.Path("config.yaml")})
	require.NoError(n.T, err)
	n.timer = faketimer.Node{Paths: settings.Paths, Release: "3.16", Type: "ComputeFleet", ClusterName: "demo", Controls: n.Dir}
	require.NoError(n.T, n.timer.Boot(faketimer.Launched))
	require.NoError(n.T, os.Chmod(n.Write("run-chef", chef), 0o755))
	n.Write("item", faketimer.Launched)
	n.dateItem(time.Now().Add(-time.Hour))
	table := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if n.Read("denied") != "" {
			http.Error(w, `{"__type": "AccessDeniedException", "message": "not authorized"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprintf(w, `{"Item": {"Data": {"M": {"cluster_config_version": {"S": %q}, "lastUpdateTime": {"S": %q}}}}}`, n.has("item"), n.has("item.time"))
	}))
	n.T.Cleanup(table.Close)
	n.Setenv("AWS_ENDPOINT_URL_DYNAMODB=" + table.URL)
}

func (n *node) itemTime() time.Time {
	at, err := time.Parse(itemTimeLayout, n.has("item.time"))
	require.NoError(n.T, err)
	return at
}

func (n *node) dateItem(at time.Time) { n.Write("item.time", at.UTC().Format(itemTimeLayout)) }

// ageItem stands for the time between two updates, which here could fall within one second.
func (n *node) ageItem() {
	if time.Since(n.itemTime()).Abs() < time.Minute {
		n.dateItem(time.Now().Add(-time.Hour))
	}
}

func (n *node) setEvidence(log, table bool) {
	n.note("Chef logs: %t; DynamoDB answers: %t", log, table)
	for name, there := range map[string]bool{"quiet": log, "denied": table} {
		n.Write(name, "set")
		if there {
			require.NoError(n.T, os.Remove(n.Path(name)))
		}
	}
}

// tick has the timer's loop make one round.
func (n *node) tick(fate string) (tried []string) {
	return n.update(fate, "run", "--timer", "--interval", "1h")
}

func (n *node) updateCluster(version, fate string) {
	n.note("trigger %s", version)
	due := n.has("cluster") != "half" && n.has("item") != version && n.trigger != version && !n.pauses.possible && !n.full
	n.trigger = version
	require.NoError(n.T, n.timer.Update(version))
	tried := n.tick(fate)
	if due {
		require.Contains(n.T, tried, "cluster", "only a pause may hold ParallelCluster's update, after:\n%s", n.story())
	}
}

func (n *node) otherVersion() string {
	if n.has("item") == "v1" {
		return "v2"
	}
	return "v1"
}

// failAndRollBack has Chef fail, and perhaps fail again on the way back to the version that the item still has.
func (n *node) failAndRollBack() {
	n.setEvidence(pick(n, true, false), pick(n, true, false))
	n.updateCluster(n.otherVersion(), "false")
	n.check()
	n.updateCluster(n.has("item"), pick(n, "false", "false", "true"))
}
