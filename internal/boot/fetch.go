package boot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/retry"
)

// fetch reads the metadata to apply. A service waits for a shared document until the timeout:
// its mount or its publisher may come up after us, and a failed init is never repeated.
func (b *bootstrap) fetch(ctx context.Context) (node.Fetched, error) {
	n := b.node
	var reported string
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		fetched, err := n.Fetch(ctx, n.OwnTarget(), n.Settings.Init.Resource)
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
