package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

const (
	// mostCanaries bounds how many nodes of a kind try the candidate and show nothing.
	mostCanaries = 3
	// calledAtOnce is how many nodes are called for each kind, and as witnesses.
	calledAtOnce = 2
)

// findKinds adds the kinds that the candidate changes, as their first nodes appear.
func (l *look) findKinds() {
	if l.r.Everyone() {
		return
	}
	found := map[string]*metadata.Kind{}
	for _, n := range l.nodes {
		failedBoot := n.State == Failed && n.Applied == ""
		if !n.Live() || n.report.Interval == 0 || failedBoot || !l.alters(n.report.Kind) {
			continue
		}
		kind := cmp.Or(found[n.kind], &metadata.Kind{Name: n.kind})
		if _, member := slices.BinarySearch(l.r.Members, n.ID); member {
			kind.Canaries, kind.Named = append(kind.Canaries, n.ID), true
		}
		kind.Nodes++
		found[n.kind] = kind
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if !slices.ContainsFunc(l.r.Kinds, func(k metadata.Kind) bool { return k.Name == name }) {
			l.r.Kinds = append(l.r.Kinds, *found[name])
		}
	}
}

// unknownKinds names the nodes that have only just started, and do not know their own kind yet.
func (l *look) unknownKinds() (names []string) {
	for _, n := range l.nodes {
		if n.unfit() == "" && n.kind == "" {
			names = append(names, n.Name())
		}
	}
	return names
}

// exhausted reports whether a kind's canaries have all failed, within the limit, and no other node is left to try.
func (l *look) exhausted(findings []finding) bool {
	return slices.ContainsFunc(l.r.Kinds, func(kind metadata.Kind) bool {
		own := having(findings, func(f finding) bool { return !kind.Passed && f.verdict != left && slices.Contains(kind.Canaries, f.ID) })
		allFailed := len(own) > 0 && !slices.ContainsFunc(own, func(f finding) bool { return f.verdict != failed })
		return allFailed && len(l.spares(kind.Name)) == 0
	})
}

// tryKinds takes each kind that has not passed one step on. It returns those that are under way, and notes the others in p.
func (l *look) tryKinds(p *Progress) (trying []string) {
	var wanting []*metadata.Kind
	atWork, anyPassed := false, false
	for i := range l.r.Kinds {
		kind := &l.r.Kinds[i]
		if kind.Passed {
			anyPassed = true
			continue
		}
		switch step, reason := l.tryKind(kind); step {
		case kindPassed:
			kind.Passed, anyPassed = true, true
			// A canary that the candidate has cured counts like any other node from now on.
			l.r.LeftOut = slices.DeleteFunc(l.r.LeftOut, func(id string) bool {
				return slices.Contains(kind.Canaries, id) && l.byID[id] != nil && l.byID[id].Error == ""
			})
			l.fill(*kind, l.quota(*kind))
		case kindAtWork:
			trying, atWork = append(trying, kind.Name), true
		case kindWanting:
			trying, wanting = append(trying, kind.Name), append(wanting, kind)
		case kindBlocked:
			p.Blocked = append(p.Blocked, fmt.Sprintf("kind %s %s", kind.Name, reason))
		}
	}
	// The first canary goes alone, so a kind with an idle node goes before one without.
	best := map[string]readiness{}
	for _, kind := range wanting {
		best[kind.Name] = l.spares(kind.Name)[0].class
	}
	slices.SortStableFunc(wanting, func(a, b *metadata.Kind) int { return cmp.Compare(best[a.Name], best[b.Name]) })
	for _, kind := range wanting {
		if atWork && !anyPassed {
			break
		}
		if canary := l.answering(kind.Name); canary != nil {
			kind.Canaries, kind.Named = append(kind.Canaries, canary.ID), false
			l.enlist(canary.NodeStatus)
		}
		atWork = true
	}
	return trying
}

type kindStep int

const (
	kindAtWork kindStep = iota
	kindWanting
	kindBlocked
	kindPassed
)

func (l *look) tryKind(kind *metadata.Kind) (kindStep, string) {
	if l.settleWithdrawal(kind) {
		return kindAtWork, ""
	}
	counts := map[verdict]int{}
	var waiting finding
	for _, id := range kind.Canaries {
		f := l.find(id)
		if f.verdict.pending() && f.verdict != deferred {
			return kindAtWork, ""
		}
		if counts[f.verdict]++; f.verdict == deferred {
			waiting = f
		}
	}
	spares := l.spares(kind.Name)
	switch {
	case counts[proved] > 0 && counts[proved] >= counts[deferred]:
		return kindPassed, ""
	case counts[deferred] > 0:
		next := l.answering(kind.Name)
		if !kind.Named && next != nil && next.class == idle && waiting.report.Tried != l.r.Candidate.Version() {
			l.r.Members = slices.DeleteFunc(l.r.Members, func(id string) bool { return id == waiting.ID })
			return kindAtWork, ""
		}
		return kindBlocked, "waits for " + waiting.Name() + ": " + cmp.Or(waiting.Reason, waiting.Detail)
	case counts[spared] >= mostCanaries || counts[spared] > 0 && len(spares) == 0:
		return kindPassed, ""
	case counts[ill] >= mostCanaries || len(spares) == 0 || spares[0].class == mute:
		return kindBlocked, "has no sound, live node to try it; `hpc-agent fleet promote` goes on without"
	}
	return kindWanting, ""
}

// settleWithdrawal follows a busy canary from which the candidate has been taken back, in favour of an idle node.
// Its job may have ended just then, so no other may begin until it has seen that, and says that it had not begun.
func (l *look) settleWithdrawal(kind *metadata.Kind) (unsettled bool) {
	i := slices.IndexFunc(kind.Canaries, func(id string) bool { return !l.r.Includes(id) })
	if i < 0 {
		return false
	}
	switch n := l.byID[kind.Canaries[i]]; {
	case n == nil:
		l.r.Members = withID(l.r.Members, kind.Canaries[i])
	case n.report.Tried == l.r.Candidate.Version() || !n.Live():
		l.enlist(n)
	case n.report.Seen == l.r.Stable.Version():
		kind.Canaries = slices.Delete(kind.Canaries, i, i+1)
		return false
	}
	return true
}

// answering is the best spare node of a kind, if one as good has just shown that it is alive.
func (l *look) answering(kind string) *spare {
	spares := l.spares(kind)
	for i, s := range spares {
		if s.class != spares[0].class {
			break
		}
		if s.report.Watched && l.now.Sub(s.Reported) <= s.patience()/2 {
			return &spares[i]
		}
	}
	return nil
}

// call asks the likeliest canaries, and some witnesses, to report at each poll. Those that do not answer stay on the
// list, so that they are not chosen again.
func (l *look) call() {
	wanted := map[string]bool{}
	for _, kind := range l.r.Kinds {
		if !kind.Passed && (!kind.Named || len(kind.Canaries) == 0) {
			spares := l.spares(kind.Name)
			for _, s := range spares[:min(len(spares), calledAtOnce)] {
				wanted[s.ID] = true
			}
		}
	}
	for _, id := range l.chooseWitnesses() {
		wanted[id] = true
	}
	called := map[string]time.Time{}
	for id, since := range l.r.Called {
		n := l.byID[id]
		unanswered := n != nil && n.Detail != status.Gone && (n.Detail == Silent || l.isMute(n))
		if wanted[id] || unanswered {
			called[id] = since
		}
	}
	for id := range wanted {
		called[id] = cmp.Or(called[id], l.now.UTC())
	}
	if len(called) > 0 || len(l.r.Called) > 0 {
		l.r.Called = called
	}
}

// chooseWitnesses prefers nodes on the stable version, which the candidate cannot silence.
func (l *look) chooseWitnesses() (ids []string) {
	var best [4][]string
	for _, n := range l.nodes {
		if n.unfit() != "" || n.Applied == "" || l.isMute(n) {
			continue
		}
		rank := 0
		if l.r.Includes(n.ID) {
			rank += 2
		}
		if !l.isCalled(n) {
			rank++
		}
		if len(best[rank]) < calledAtOnce {
			best[rank] = append(best[rank], n.ID)
		}
	}
	ids = slices.Concat(best[:]...)
	return ids[:min(len(ids), calledAtOnce)]
}

func (l *look) isCalled(n *NodeStatus) bool {
	_, called := l.r.Called[n.ID]
	return called
}

// isMute is a node that has been called for long enough, and has not answered.
func (l *look) isMute(n *NodeStatus) bool {
	since, called := l.r.Called[n.ID]
	return called && !n.report.Watched && l.now.Sub(since) > n.patience()
}
