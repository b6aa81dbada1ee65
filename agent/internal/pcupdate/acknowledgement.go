package pcupdate

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/clustertable"
	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// Acknowledged is the version that Chef last wrote into this node's item in DynamoDB. The head node goes by that.
func (t *Timer) Acknowledged(ctx context.Context) (string, error) {
	n := t.node
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if n.Settings.Image.Cluster == "" {
		return "", fmt.Errorf("%s names no cluster", n.Settings.Paths.DNA())
	}
	id, err := n.IMDS.Briefly().InstanceID(ctx)
	if err != nil {
		return "", err
	}
	region, err := n.Network(n.Settings.Region).FindRegion(ctx, n.IMDS)
	if err != nil {
		return "", err
	}
	loaded, err := n.Network(region).Config(ctx, n.IMDS)
	if err != nil {
		return "", err
	}
	// Every node of the cluster asks within the same minute, so throttling is outwaited.
	policy := retry.Policy{Attempts: 3, Each: 10 * time.Second, Patience: 45 * time.Second, Unit: time.Second}
	table := clustertable.New(loaded, policy, n.Settings.Image.Cluster)
	item, err := table.Applied(ctx, id)
	switch {
	case err != nil:
		return "", err
	case item == nil || item.Version == "":
		return "", errors.New("DynamoDB has no item CLUSTER_CONFIG." + id)
	}
	return item.Version, nil
}

// Applied implements hook.Driver. A node that booted after an update has that version already.
func (t *Timer) Applied(ctx context.Context, version string) (applied, known bool) {
	if version == "" {
		// The cluster has had no update, so there is no item to compare with and no DNA file to wait for.
		untouched := strings.TrimSpace(readText(t.node.Files.Timer.HookValues)) == ""
		return untouched, untouched
	}
	acknowledged, err := t.Acknowledged(ctx)
	if acknowledged == version {
		t.node.Logs.Hup.Infof("This node has acknowledged version %s already", version)
	}
	return acknowledged == version, err == nil
}

func (t *Timer) confirm(ctx context.Context, version string) error {
	if version == "" {
		return nil
	}
	acknowledged, err := t.Acknowledged(ctx)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		t.node.Logs.Hup.Warnf("Going by the action's exit status, as this node's acknowledgement cannot be read: %v", err)
	case acknowledged != version:
		return fmt.Errorf("%w: DynamoDB has version %s for this node, not %s", hook.ErrUnconfirmed, acknowledged, version)
	}
	return nil
}
