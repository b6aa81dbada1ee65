package node

import (
	"context"
	"errors"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// clusterUpdateTime is how long ParallelCluster's head waits for its nodes, with a margin. It stops clustermgtd
// meanwhile, and a node that is down then is powered off.
const clusterUpdateTime = 20 * time.Minute

// RebootObstacle says why this is no time for a reboot, if it is not.
func (n *Node) RebootObstacle(ctx context.Context, s state.State) string {
	const updating = "ParallelCluster is updating the cluster"
	switch {
	case n.CloudInitRunning():
		return "cloud-init has not finished"
	case s.Any(func(a state.Attempt) bool { return a.Followed() && a.Source == state.ClusterUpdate }):
		return updating
	case s.Any(state.Attempt.Running):
		return "other work is running"
	case !n.Settings.Paths.IsParallelCluster():
		return ""
	}
	for _, name := range []string{"shared/cluster-config-version", "shared/update_trigger"} {
		file, err := sharedstore.OpenObject(n.Settings.Paths.Cluster(name), n.Access().Access)
		if err != nil {
			continue
		}
		content, err := file.Get(ctx, "")
		if errors.Is(err, sharedstore.ErrBlocked) {
			return "the head node's share does not answer"
		}
		if err == nil && len(content.Text) > 0 && time.Since(content.Modified).Abs() < clusterUpdateTime {
			return updating + ", or began to less than 20 minutes ago"
		}
	}
	return ""
}
