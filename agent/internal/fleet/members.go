package fleet

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// unfit says why a node's word on a candidate would prove nothing. It is "" for one that can join a wave.
func (n NodeStatus) unfit() string {
	switch {
	case !n.Live():
		return n.Detail
	case n.State == Failed:
		return "failed beforehand"
	case n.Detail == status.NoHook:
		return "nothing applies changes"
	}
	return ""
}

// ids names the followers of the surveyed document that are picked, in order.
func (s *Status) ids(picked func(NodeStatus) bool) []string {
	var ids []string
	for _, node := range s.Nodes {
		if node.follows && picked(node) {
			ids = append(ids, node.ID)
		}
	}
	return slices.Compact(ids)
}

// dropStrangers is for nodes that name a location which cannot be read from here. That may be another name for the
// document, but only if they have found one of its versions there. A wave would wait for the others in vain.
func (s *Status) dropStrangers(location string, document *metadata.Document) {
	for i, node := range s.Nodes {
		if node.Document != location && node.seen != document.Version() && node.seen != newest(document) {
			s.Nodes[i].follows = false
		}
	}
}

func isFit(n NodeStatus) bool { return n.unfit() == "" }

// isHost takes a host name in full, or without its domain.
func isHost(host, name string) bool {
	short, _, _ := strings.Cut(host, ".")
	return name != "" && (strings.EqualFold(host, name) || strings.EqualFold(short, name))
}

// canaries finds the nodes that a person has named, each by its id or host name.
func (s *Status) canaries(names []string) ([]string, error) {
	var ids []string
	for _, name := range names {
		name = strings.TrimSpace(name)
		named := func(n NodeStatus) bool { return isHost(n.Host, name) }
		if byID := func(n NodeStatus) bool { return n.ID == name }; len(s.ids(byID)) > 0 {
			named = byID
		}
		// A host name outlives its instance, whose report may still be there.
		fit := s.ids(func(n NodeStatus) bool { return named(n) && isFit(n) })
		first := slices.IndexFunc(s.Nodes, func(n NodeStatus) bool { return n.follows && named(n) })
		switch {
		case first < 0:
			return nil, fault.Inputf("--canary: no node called %q follows this document%s", name, fault.Suggest(name, s.ids(isFit)))
		case len(fit) == 0:
			return nil, fault.Inputf("--canary: %s cannot take part: %s", name, s.Nodes[first].unfit())
		case len(fit) > 1:
			return nil, fault.Inputf("--canary: %d nodes are called %s; give an id, such as %s", len(fit), name, fit[0])
		}
		ids = append(ids, fit[0])
	}
	return slices.Compact(slices.Sorted(slices.Values(ids))), nil
}

// enlist adds nodes to the waves until they have size, or none is left. Those that are ready for an update
// come first, in an order that differs with each candidate, so that no node is always the one at risk.
func (s *Status) enlist(r metadata.Rollout, size int) metadata.Rollout {
	type spare struct{ id, rank string }
	var spares []spare
	for _, node := range s.Nodes {
		if !node.follows || !isFit(node) || r.Includes(node.ID) {
			continue
		}
		rank := metadata.Digest(r.Candidate.Version(), node.ID)
		if ready := node.Detail == WaitingForWave || node.State == Current && node.Detail == ""; !ready {
			rank = "~" + rank
		}
		spares = append(spares, spare{node.ID, rank})
	}
	slices.SortFunc(spares, func(a, b spare) int { return cmp.Compare(a.rank, b.rank) })
	members := slices.Clone(r.Members)
	for _, chosen := range spares[:min(len(spares), max(0, size-len(members)))] {
		members = append(members, chosen.id)
	}
	slices.Sort(members)
	r.Members = slices.Compact(members)
	return r
}

// nextWave is the rollout one wave on. It must not be at its last.
func (s *Status) nextWave(r metadata.Rollout) metadata.Rollout {
	earlier := r.Progress
	r.Wave, r.Since = r.Wave+1, time.Now().UTC()
	if !r.Everyone() {
		return s.enlist(r, r.Sizes[r.Wave-1])
	}
	r.Members, r.LeftOut = nil, s.ids(func(n NodeStatus) bool { return !isFit(n) && !earlier.Includes(n.ID) })
	return r
}
