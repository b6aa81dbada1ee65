package fleet

import (
	"context"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// Pair finds two versions to compare, each by the start of its name. For "", the newer is what is published or
// being rolled out, and the older is what an abort or a rollback would return to.
func (d *Destination) Pair(ctx context.Context, from, to string) (older, newer *metadata.Document, _ error) {
	read := d.need
	if to != "" {
		read = d.read
	}
	now, err := read(ctx)
	if err != nil {
		return nil, nil, err
	}
	newer = now.document
	if r := now.rollout(); r != nil && from == "" {
		return r.Stable, r.Candidate, nil // which needs no history
	} else if r != nil {
		newer = r.Candidate
	}
	older, _, err = d.recall(ctx, now, from)
	if err == nil && to != "" {
		newer, _, err = d.recall(ctx, now, to)
	}
	return older, newer, err
}
