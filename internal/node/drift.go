package node

import (
	"context"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// mostDrifted bounds the paths that the state names.
const mostDrifted = 20

// NoteDrift compares the managed files with how they were left, and returns the first that differ. It starts no
// process, and writes only if that is news to known.
func (n *Node) NoteDrift(ctx context.Context, known state.State) []string {
	all, err := journal.Drifted(n.Files.Journal)
	if err != nil {
		n.Logs.Hup.Debugf("Cannot look for drift: %v", err)
		return known.Drift
	}
	var named []string
	for _, path := range all[:min(len(all), mostDrifted)] {
		named = append(named, n.Masker.Mask(path))
	}
	if len(all) == known.DriftCount && slices.Equal(named, known.Drift) {
		return named
	}
	n.WarnIfUnsaved(n.Store.Note(ctx, func(s *state.State) {
		if !s.Any(state.Attempt.Running) { // or it may be that work's own doing
			s.Drift, s.DriftCount = named, len(all)
		}
	}))
	return named
}
