package fleet

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// enoughProof is the most nodes that a wave needs proved.
const enoughProof = 10

// Tally is how the nodes in the waves so far stand.
type Tally struct {
	// Sound counts those that have neither failed nor left, and Current those of them that have the candidate.
	Sound, Current int
	// Held are deferred or paused.
	Held []string
	// Errors groups those that have failed, of which there are Failed.
	Failed int
	Errors []ErrorGroup
	// LeftOut groups the nodes that are not counted, by the reason.
	LeftOut []ErrorGroup
}

// findings has one for each node that has been given the candidate, and for each that it has failed before.
func (l *look) findings() (all []finding) {
	for _, n := range l.nodes {
		switch {
		case l.r.Includes(n.ID) || l.r.IsCanary(n.ID):
			all = append(all, l.find(n.ID))
		case n.failedOn(l.r.Candidate.Version()):
			all = append(all, finding{*n, failed, n.epitaph()})
		case n.unfit() != "":
			all = append(all, finding{*n, left, n.unfit()})
		}
	}
	for _, id := range l.r.Members {
		if l.byID[id] == nil {
			all = append(all, l.find(id))
		}
	}
	l.blameVanished(all)
	return all
}

func (n *NodeStatus) epitaph() string {
	if n.Error == "" {
		return "it was last heard of on this version"
	}
	return n.Error
}

// blameVanished takes a canary that has vanished for failed. Others have only left, unless they are over a tenth.
func (l *look) blameVanished(all []finding) {
	reached, lost := 0, 0
	for _, f := range all {
		if f.verdict != left {
			reached++
		}
		if f.verdict == vanished && !l.r.IsCanary(f.ID) {
			lost++
		}
	}
	// A wave that has since scaled down is as large as it was.
	reached = max(reached, len(l.r.Members))
	if l.r.Last() {
		reached = max(reached, l.kindNodes())
	}
	tooMany := lost > int(math.Ceil(float64(reached)/10))
	for i, f := range all {
		if f.verdict == vanished && (tooMany || l.r.IsCanary(f.ID)) {
			all[i].verdict = failed
		} else if f.verdict == vanished {
			all[i].verdict = left
		}
	}
}

func count(findings []finding) Tally {
	t, leftOut := Tally{Held: []string{}}, map[string][]string{}
	var failures Status
	for _, f := range findings {
		switch f.verdict {
		case failed:
			f.Error = f.reason
			failures.Nodes = append(failures.Nodes, f.NodeStatus)
			continue
		case left:
			leftOut[f.reason] = append(leftOut[f.reason], f.ID)
			continue
		case ill:
			leftOut["it was ill beforehand"] = append(leftOut["it was ill beforehand"], f.ID)
			continue
		case deferred:
			t.Held = append(t.Held, f.ID)
		case soaking, proved, spared:
			t.Current++
		default:
		}
		t.Sound++
	}
	delete(leftOut, "")
	t.Failed, t.Errors, t.LeftOut = len(failures.Nodes), failures.Reasons(func(NodeStatus) bool { return true }), groups(leftOut)
	return t
}

// obstacle says what keeps these nodes from passing, or is "". SoakLeft is set if only time does.
func (l *look) obstacle(findings []finding) (_ string, soakLeft time.Duration) {
	names, proof, unproved := map[verdict][]string{}, 0, 0
	for _, f := range findings {
		if f.verdict == proved && l.alters(f.report.Kind) {
			proof++
		}
	}
	for _, f := range findings {
		// In a large, busy fleet some node has always just come to its turn.
		if late := f.report.Waited && f.verdict > deferred && proof >= enoughProof; late || !f.verdict.pending() {
			continue
		}
		if f.verdict == deferred && l.alters(f.report.Kind) {
			unproved++
		}
		if f.verdict == soaking {
			soakLeft = max(soakLeft, l.soakLeft(&f.NodeStatus)-l.now.Sub(f.Reported), time.Second)
		}
		names[f.verdict] = append(names[f.verdict], f.Name())
	}
	for _, reason := range []struct {
		verdict verdict
		text    string
	}{{unheard, "not heard from"}, {applying, "applying"}, {rebooting, "rebooting"}, {notBegun, "not begun"}} {
		if len(names[reason.verdict]) > 0 {
			return reason.text + ": " + some(names[reason.verdict]), 0
		}
	}
	switch {
	case soakLeft > 0:
		return "soaking", soakLeft
	case proof < min(unproved, enoughProof):
		return "deferred or paused: " + some(names[deferred]), 0
	}
	return "", 0
}

func having(findings []finding, picked func(finding) bool) []finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f finding) bool { return !picked(f) })
}

// some names the first few.
func some(names []string) string {
	const shown = 2
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", names[0], len(names)-1)
	}
	return strings.Join(names, ", ")
}
