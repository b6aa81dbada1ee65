package timer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/clustertable"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// Acknowledged is what Chef last wrote into this node's item in DynamoDB. The head node goes by that.
func (t *Timer) Acknowledged(ctx context.Context) (none clustertable.Applied, _ error) {
	n := t.node
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if n.Settings.Image.Cluster == "" {
		return none, fmt.Errorf("%s names no cluster", n.Settings.Paths.DNA())
	}
	id, err := n.IMDS.Briefly().InstanceID(ctx)
	if err != nil {
		return none, err
	}
	region, err := n.Network(n.Settings.Region).FindRegion(ctx, n.IMDS)
	if err != nil {
		return none, err
	}
	loaded, err := n.Network(region).Config(ctx, n.IMDS)
	if err != nil {
		return none, err
	}
	// Every node of the cluster asks within the same minute, so throttling is outwaited.
	policy := retry.Policy{Attempts: 3, Each: 10 * time.Second, Patience: 45 * time.Second, Unit: time.Second}
	table := clustertable.New(loaded, policy, n.Settings.Image.Cluster)
	item, err := table.Applied(ctx, id)
	switch {
	case err != nil:
		return none, err
	case item == nil || item.Version == "":
		return none, errors.New("DynamoDB has no item CLUSTER_CONFIG." + id)
	}
	return *item, nil
}
