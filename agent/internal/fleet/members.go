package fleet

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

const failedBeforehand = "failed beforehand"

// unfit says why a node's word on a candidate would prove nothing. It is "" for one that can join a wave.
func (n NodeStatus) unfit() string {
	switch {
	case !n.Live():
		return n.Detail
	case n.State == Failed:
		return failedBeforehand
	case n.Detail == status.NoHook:
		return "nothing applies changes"
	case n.report.Interval == 0:
		return "no loop follows the document"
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
		if node.Document != location && node.report.Seen != document.Version() && node.report.Seen != newest(document) {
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

// readiness orders the nodes that could be given the candidate.
type readiness int

const (
	idle readiness = iota
	busy
	// unsettled is paused, or not yet on the stable version.
	unsettled
	// broken has failed on something else. It is a canary only if its kind has no other, as the candidate may be the cure.
	broken
	mute
)

type spare struct {
	*NodeStatus
	class  readiness
	called bool
	rank   string
}

// spares are the nodes of a kind that could be given the candidate, the best first.
func (l *look) spares(kind string) (spares []spare) {
	for _, n := range l.nodes {
		if n.kind != kind || n.Applied == "" || l.r.Includes(n.ID) || l.r.IsCanary(n.ID) || n.failedOn(l.r.Candidate.Version()) {
			continue
		}
		s := spare{NodeStatus: n, called: l.isCalled(n), rank: l.rank(n.ID)}
		switch unfit := n.unfit(); {
		case unfit != "" && unfit != failedBeforehand:
			continue
		case l.isMute(n):
			s.class = mute
		case unfit != "":
			s.class = broken
		case n.Applied != l.r.Stable.Version() || n.report.Held || n.report.Partial != "" || n.Detail == status.Paused:
			s.class = unsettled
		case n.report.Busy:
			s.class = busy
		}
		spares = append(spares, s)
	}
	uncalled := map[bool]int{false: 1}
	slices.SortFunc(spares, func(a, b spare) int {
		if a.class != b.class || a.called != b.called {
			return cmp.Or(cmp.Compare(a.class, b.class), uncalled[a.called]-uncalled[b.called])
		}
		return cmp.Compare(a.rank, b.rank)
	})
	return spares
}

func (l *look) enlist(n *NodeStatus) {
	if n.unfit() == failedBeforehand && !l.r.Includes(n.ID) && n.report.Tried != l.r.Candidate.Version() {
		l.r.LeftOut = withID(l.r.LeftOut, n.ID)
	}
	l.r.Members, l.r.Widened = withID(l.r.Members, n.ID), l.now.UTC()
}

// withID adds to a list that is in order.
func withID(ids []string, id string) []string {
	if i, found := slices.BinarySearch(ids, id); !found {
		return slices.Insert(ids, i, id)
	}
	return ids
}

func (l *look) kindNodes() (total int) {
	for _, kind := range l.r.Kinds {
		total += kind.Nodes
	}
	return total
}

// quota is a kind's share of the waves so far.
func (l *look) quota(kind metadata.Kind) int {
	if l.r.Last() {
		return len(l.nodes)
	}
	return max(1, l.r.Sizes[l.r.Wave-1]*kind.Nodes/max(1, l.kindNodes()))
}

// fill gives the candidate to more nodes of a kind, until so many that have it take part, or none is left.
func (l *look) fill(kind metadata.Kind, size int) {
	for _, id := range l.r.Members {
		if n := l.byID[id]; n != nil && n.kind == kind.Name && !slices.Contains([]verdict{left, vanished}, l.find(id).verdict) {
			size--
		}
	}
	if size <= 0 {
		return
	}
	for _, s := range l.spares(kind.Name) {
		if size > 0 && s.class < broken {
			l.enlist(s.NodeStatus)
			size--
		}
	}
}

// replaceLeavers keeps a small wave at its size. A large one has proof enough, and in a fleet that is always
// scaling down it would never pass if it waited for each newcomer.
func (l *look) replaceLeavers(findings []finding) {
	if l.r.Last() || !slices.ContainsFunc(findings, func(f finding) bool { return f.verdict == left }) {
		return
	}
	for _, kind := range l.r.Kinds {
		if kind.Passed {
			l.fill(kind, min(l.quota(kind), enoughProof))
		}
	}
}
