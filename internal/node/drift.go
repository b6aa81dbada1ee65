package node

import (
	"context"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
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
	all = n.stillInDocument(all, known)
	var named []string
	for _, managed := range all[:min(len(all), mostDrifted)] {
		named = append(named, n.Masker.Mask(managed.Path))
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

// stillInDocument drops the paths that the node's version no longer has. The journal remembers those that no
// update took back, but nothing would ever write them again.
func (n *Node) stillInDocument(paths []journal.Managed, s state.State) []journal.Managed {
	if len(paths) == 0 {
		return nil
	}
	version := s.LastGood()
	if version == "" && s.LastInit.Digest == s.Configs.Digest { // or the last init had another document
		version = s.LastInit.Metadata
	}
	metadata, _ := n.Store.Blobs.Get(version)
	if metadata == nil {
		return paths
	}
	keys := map[string]bool{}
	for _, config := range metadata.Get(plan.InitKey).Members() {
		for _, section := range []plan.Section{plan.Sources, plan.Files} {
			for _, entry := range config.Value.Get(string(section)).Members() {
				keys[entry.Key] = true
			}
		}
	}
	return slices.DeleteFunc(paths, func(m journal.Managed) bool {
		return !slices.ContainsFunc(m.Claims, func(c journal.Claim) bool { return keys[c.Key] })
	})
}
