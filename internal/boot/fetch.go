package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/retry"
)

// onlyFollows reports whether a service reads a published stack for its hooks alone. That is so if it
// holds nothing to apply, and on ParallelCluster, whose user data picks the resource and its config sets.
func (b *bootstrap) onlyFollows(ctx context.Context) bool {
	settings := b.node.Settings
	if !b.Resident || settings.Metadata == "" || settings.Init.Resource != "" {
		return false
	}
	document, err := metadata.Open(settings.Metadata, b.node.Access()).Document(ctx)
	if err != nil || !document.FromStack() {
		return false
	}
	_, err = os.Stat(settings.Paths.Cluster(".bootstrapped"))
	return err == nil || len(document.InitResources()) == 0 && len(document.Resources()) > 1
}

// fetch reads the metadata to apply. A service waits for a shared document until the timeout:
// its mount or its publisher may come up after us, and a failed init is never repeated.
func (b *bootstrap) fetch(ctx context.Context) (node.Fetched, error) {
	n := b.node
	var reported string
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		fetched, err := n.Fetch(ctx, n.OwnTarget(), n.Settings.Init.Resource)
		if !errors.Is(err, metadata.ErrUnavailable) && b.onlyFollows(ctx) {
			return fetched, fmt.Errorf("init.resource names no resource of the published stack: %w", node.ErrNoInit)
		}
		if errors.Is(err, node.ErrNoMetadata) && n.Settings.Metadata != "" {
			return fetched, fmt.Errorf("%w: %w", node.ErrNoInit, err)
		}
		if !b.Resident || !errors.Is(err, metadata.ErrUnavailable) {
			return fetched, err
		}
		if err.Error() != reported {
			reported = err.Error()
			n.Logs.Init.Warnf("Waiting for the metadata: %v", err)
			b.recorder.Started("metadata (" + reported + ")")
			fleet.ReportOnce(ctx, n, reported)
		}
		if retry.Sleep(ctx, pause) != nil {
			return fetched, err
		}
	}
}
