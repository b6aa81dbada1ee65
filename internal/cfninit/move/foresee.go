package move

import (
	"context"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/preview"
	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
)

// Foresee says what an update of this node to next would take back and leave. It changes nothing.
// Until updates.configsets has been applied, the node leaves the version that first gives.
func Foresee(ctx context.Context, n *node.Node, next metadata.Snapshot, first func() (metadata.Snapshot, error)) (preview.Move, error) {
	s, err := n.Store.Load(ctx)
	if err != nil {
		return preview.Move{}, err
	}
	var last metadata.Snapshot
	if good := s.LastGood(); good != "" {
		last.Metadata, err = n.Store.Blobs.Get(good)
	} else {
		last, err = first()
	}
	if err != nil {
		return preview.Move{}, err
	}
	own, shared := ownPaths(n), journal.Shared()
	stays := func(path string) string {
		switch path = journal.RealPath(path); {
		case shared(path):
			return "other nodes share it"
		case own.has(path):
			return "the agent needs it"
		}
		return ""
	}
	sets := slices.Concat(n.Settings.UpdateSets(next.Metadata), s.Values.UpdateSets)
	return preview.Previewer{Masker: n.Masker, Stays: stays}.Move(last, next, sets, s.Init.SetUpWith), nil
}
