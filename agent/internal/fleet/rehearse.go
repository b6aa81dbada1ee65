package fleet

import (
	"context"
	"maps"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// Rehearsal is what a publish would do.
type Rehearsal struct {
	Publication
	// Older is nil if nothing usable is published.
	Older, Newer *metadata.Document `json:"-"`
	// Kinds are those of the live nodes that would run something. They are not known without reports.
	Kinds []KindChange `json:"kinds"`
	// Waves are the numbers of those nodes that each wave would reach. There are none if it would go to all at once.
	Waves []int `json:"waves"`
	Names Names `json:"-"`
}

// KindChange is a kind, and the ids of its nodes.
type KindChange struct {
	Name  string   `json:"name"`
	Nodes []string `json:"nodes"`
}

// Rehearse makes the checks of Begin, or with atOnce those of Publish, and writes nothing.
func (p Publisher) Rehearse(ctx context.Context, staging Staging, atOnce bool) (Rehearsal, error) {
	document, result, err := p.prepare(ctx)
	if err != nil {
		return Rehearsal{}, err
	}
	before, err := p.To.read(ctx)
	if err != nil {
		return Rehearsal{}, err
	}
	r := Rehearsal{Publication: result, Older: before.document, Newer: document, Kinds: []KindChange{}, Waves: []int{}, Names: Names{}}
	var l *look
	switch under := before.rollout(); {
	case atOnce:
	case under != nil && under.Candidate.Version() == document.Version():
		r.Rollout = underWay(under)
	default:
		l, err = p.firstWave(ctx, before, document, staging, &r.Publication)
	}
	if err == nil && l == nil && r.Rollout == nil {
		_, err = p.replacement(ctx, before, document, &r.Publication)
	}
	if err != nil || r.Skipped || before.document == nil || staging.Survey == nil {
		return r, err
	}
	if l != nil {
		r.Waves = append(slices.Clone(l.r.Sizes), r.takeKinds(l))
		return r, nil
	}
	fleet, err := staging.Survey.against(ctx, before.document)
	if err != nil {
		r.warnf("the nodes are not known: %v", err)
		return r, nil
	}
	changing := r.takeKinds(fleet.lookAt(metadata.Rollout{}, newChange(before.document, document), Rules{}))
	if r.Rollout != nil {
		r.Waves = append(slices.Clone(before.rollout().Sizes), changing)
	}
	return r, nil
}

func (r *Rehearsal) takeKinds(l *look) (nodes int) {
	kinds := map[string][]string{}
	for _, n := range l.nodes {
		if n.Live() && l.from.Version() != l.to.Version() && l.alters(n.report.Kind) {
			kinds[n.kind], r.Names[n.ID] = append(kinds[n.kind], n.ID), n.Name()
			nodes++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(kinds)) {
		r.Kinds = append(r.Kinds, KindChange{name, kinds[name]})
	}
	r.Untried = l.untried()
	return nodes
}
