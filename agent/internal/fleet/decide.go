package fleet

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// Progress is one look at a rollout.
type Progress struct {
	Rollout
	Tally
	// Waiting is what keeps the wave from passing, or "" if it has passed. SoakLeft is set if only time does.
	Waiting  string
	SoakLeft time.Duration
	// Blocked says, for each kind that has no node to try the candidate just now, what it waits for.
	Blocked []string
	// Names has the name to show for each node's id.
	Names Names
}

// decision is what is to become of a rollout. Next is nil if the file stays as it is, or the outcome ends it.
type decision struct {
	Progress
	outcome string
	next    *metadata.Rollout
}

// lookAt copies the rollout, so that a decision changes nothing until it is written.
func (s *Status) lookAt(r metadata.Rollout, c *change, rules Rules) *look {
	r.Progress = cloned(r.Progress)
	l := &look{Rules: rules, change: c, r: r, now: s.now, byID: make(map[string]*NodeStatus, len(s.Nodes))}
	for i := range s.Nodes {
		// A node that has moved to another folder has two reports, of which the newer comes first.
		if n := &s.Nodes[i]; n.follows && l.byID[n.ID] == nil {
			l.nodes, l.byID[n.ID] = append(l.nodes, n), n
			l.longestInterval = max(l.longestInterval, seconds(n.report.Interval))
			if n.report.Watched {
				l.witnesses = append(l.witnesses, n)
			}
		}
	}
	return l
}

// decide is a rollout's whole policy.
func (l *look) decide() decision {
	before := cloned(l.r.Progress)
	findings := l.findings()
	d := decision{Progress: Progress{Rollout: describe(&l.r), Tally: count(findings)}, outcome: RollingOut}
	if float64(d.Failed) > l.MaxFailed.of(d.Failed+d.Sound) || l.exhausted(findings) {
		d.Waiting, d.outcome = "stopped", Failed
		return d
	}
	wasEveryone := l.r.Everyone()
	l.findKinds()
	trying := l.tryKinds(&d.Progress)
	if !wasEveryone && l.r.Everyone() {
		l.openToAll()
	}
	l.replaceLeavers(findings)
	l.call()

	sameNodes := wasEveryone == l.r.Everyone() && slices.Equal(before.Members, l.r.Members)
	d.Waiting, d.SoakLeft = l.waveObstacle(findings, trying, d.Blocked)
	switch {
	case !sameNodes:
		d.Waiting, d.SoakLeft = cmp.Or(d.Waiting, "choosing nodes"), 0
	case d.Waiting != "":
	case l.r.Last():
		d.outcome = Published
		return d
	default:
		l.nextWave()
	}
	if !reflect.DeepEqual(before, l.r.Progress) {
		d.next = &l.r
	}
	return d
}

func cloned(p metadata.Progress) metadata.Progress {
	p.Members, p.LeftOut, p.Kinds, p.Called = slices.Clone(p.Members), slices.Clone(p.LeftOut), slices.Clone(p.Kinds), maps.Clone(p.Called)
	for i := range p.Kinds {
		p.Kinds[i].Canaries = slices.Clone(p.Kinds[i].Canaries)
	}
	return p
}

// waveObstacle lets a kind that is blocked hold up nothing but the end. Trying are the kinds that have a canary at work,
// or soon will. The first wave waits for those.
func (l *look) waveObstacle(findings []finding, trying, blocked []string) (string, time.Duration) {
	isCanary := func(f finding) bool { return l.r.IsCanary(f.ID) }
	anyPassed := slices.ContainsFunc(l.r.Kinds, func(k metadata.Kind) bool { return k.Passed })
	waitsForKinds := l.r.Last() || !anyPassed
	counted := having(findings, func(f finding) bool {
		return !isCanary(f) || f.verdict != deferred && (l.r.Wave == 1 || waitsForKinds)
	})
	text, soakLeft := l.obstacle(counted)
	switch unknown := l.unknownKinds(); {
	case text != "":
		return text, soakLeft
	case len(trying) > 0 && (l.r.Wave == 1 || waitsForKinds):
		return "choosing a canary for " + some(trying), 0
	case len(blocked) > 0 && waitsForKinds:
		return blocked[0], 0
	case len(l.r.Kinds) == 0 && len(unknown) > 0 && !l.r.Last():
		return "yet to say what it follows: " + some(unknown), 0
	}
	return "", 0
}

// nextWave must not be called at the last.
func (l *look) nextWave() {
	l.r.Wave, l.r.Since = l.r.Wave+1, l.now.UTC()
	if l.r.Everyone() {
		l.openToAll()
		return
	}
	for _, kind := range l.r.Kinds {
		if kind.Passed {
			l.fill(kind, l.quota(kind))
		}
	}
}

// openToAll gives every node the candidate. Those whose failure would say nothing of it are noted.
func (l *look) openToAll() {
	for _, n := range l.nodes {
		if _, member := slices.BinarySearch(l.r.Members, n.ID); !member && n.unfit() != "" && !n.failedOn(l.r.Candidate.Version()) {
			l.r.LeftOut = withID(l.r.LeftOut, n.ID)
		}
	}
	l.r.Members, l.r.Widened = nil, l.now.UTC()
}
