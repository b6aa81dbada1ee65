package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Staging is how a document is to be rolled out.
type Staging struct {
	// Waves are the sizes before the last wave. Canaries, if any, name the nodes of a wave before those.
	Waves    []Size
	Canaries []string
	Rules
	// Unasked says that waves are only the default. A fleet that has no use for them then gets the document at once.
	Unasked bool
	// Survey reads the reports of the nodes that follow the destination.
	Survey *Survey
	// OnParallelCluster says that this machine is a node of one.
	OnParallelCluster bool
}

// Begin checks the document as Publish does, and gives it to the first wave. If it is being rolled out already,
// the Driver takes that rollout over. The Driver is nil if there is no need of one.
func (p Publisher) Begin(ctx context.Context, staging Staging) (*Driver, Publication, error) {
	document, result, err := p.prepare(ctx)
	if err != nil {
		return nil, result, err
	}
	driver := &Driver{Staging: staging, to: p.To, token: rand.Text()}
	if err := untilAlone(func() error { return p.begin(ctx, document, driver, &result) }); err != nil || result.Rollout == nil {
		return nil, result, err
	}
	mayBeItsOwn := staging.OnParallelCluster || document.FromStack() || strings.Contains(strings.ToLower(document.Root.OneLine()), "parallelcluster")
	if mayBeItsOwn && (!staging.Unasked || document.FromStack()) {
		result.warnf("never stage ParallelCluster's own updates: it rolls a cluster back\nif any node is behind after 15 minutes")
	}
	return driver, result, nil
}

func (p Publisher) begin(ctx context.Context, candidate *metadata.Document, driver *Driver, result *Publication) error {
	before, err := p.To.read(ctx)
	if err != nil {
		return err
	}
	var r metadata.Rollout
	if driver.Attached = before.rollout() != nil && before.rollout().Candidate.Version() == candidate.Version(); driver.Attached {
		r = *before.rollout()
	} else {
		l, err := p.firstWave(ctx, before, candidate, driver.Staging, result)
		if err != nil {
			return err
		} else if l == nil {
			return p.store(ctx, candidate, result)
		}
		r = l.r
		p.To.preserve(ctx, before, result, nil)
	}
	r.Driver, r.SoakLast = driver.token, driver.Soak != nil && *driver.Soak > 0
	driver.change = newChange(r.Stable, r.Candidate)
	exclusive, err := p.To.stage(ctx, before, r)
	if err != nil {
		return err
	}
	if !exclusive {
		result.warnf("this storage has no locks or conditional writes, so two commands\nthat write in the same moment can undo each other; run one at a time")
	}
	if result.Changed, result.Rollout = true, underWay(&r); !driver.Attached {
		p.To.record(ctx, before, result, func(h *history) { h.add(candidate, p.entry(RollingOut, candidate, before.document)) })
	}
	return nil
}

// firstWave is nil if the document is to go to every node at once. Result.AtOnce then says why.
func (p Publisher) firstWave(ctx context.Context, before shared, candidate *metadata.Document, staging Staging, result *Publication) (*look, error) {
	result.AtOnce = ""
	switch {
	case len(result.InProgress) > 0 && !staging.Unasked:
		return nil, fmt.Errorf("nothing was published: CloudFormation is still working on %s, so no wave could pass", strings.Join(result.InProgress, ", "))
	case before.document == nil && !staging.Unasked:
		return nil, fmt.Errorf("waves need a stable version to go back to; publish once with --all\n%w", before.unusable)
	case before.document == nil:
		result.AtOnce = "there is no earlier version to go back to"
		return nil, nil
	case before.document.Version() == candidate.Version():
		return nil, nil
	case len(result.InProgress) > 0:
		result.AtOnce = "nodes wait for CloudFormation, so no wave could pass"
		return nil, nil
	case staging.Survey == nil:
		result.AtOnce = "fleet.reports is not set, so no node's word can be had"
		return nil, nil
	}
	if err := p.mayReplace(ctx, before, candidate, result); err != nil {
		return nil, err
	}
	fleet, err := staging.Survey.against(ctx, before.document)
	if err != nil {
		return nil, fmt.Errorf("nothing was published: %w;\n--all publishes without waves, and so without the reports", err)
	}
	r := metadata.Rollout{Stable: before.document, Candidate: candidate, Progress: metadata.Progress{Wave: 1, Since: fleet.now.UTC()}}
	// Until its kinds are known, it must not count as the last wave.
	r.Sizes = []int{1}
	l := fleet.lookAt(r, newChange(r.Stable, candidate), staging.Rules)
	live := fleet.ids(NodeStatus.Live)
	if err := l.checkVictims(); err != nil {
		return nil, err
	}
	switch {
	case len(live) < 2 && len(live)+fleet.unreadable() >= 2 && staging.Unasked:
		return nil, fmt.Errorf("nothing was published: waves need the nodes' reports, and cannot use\n%s, as %s;\n"+
			"see `hpc-agent fleet status`, or publish with --all", some(fleet.Unreadable[0].Nodes), fleet.Unreadable[0].Error)
	case len(live) < 2 && staging.Unasked:
		result.AtOnce = "fewer than two live nodes report that they follow the document"
		if len(live) > 0 {
			l.nameUntried(result)
		}
		return nil, nil
	case len(live) == 0:
		return nil, errors.New("nothing was published: no sound, live node reports that it follows\n" + p.To.location +
			";\nsee `hpc-agent fleet status`, or publish with --all")
	}
	if old := fleet.ids(func(n NodeStatus) bool { return n.Live() && n.report.Kind == nil }); len(old) > 0 {
		return nil, fmt.Errorf("nothing was published: waves need a newer hpc-agent on\n%s;\nupgrade it there, or publish to every node at once with --all", some(fleet.Names().Of(old)))
	}
	canaries, err := fleet.canaries(staging.Canaries)
	if err != nil {
		return nil, err
	}
	l.lay(staging.Waves, canaries)
	l.nameUntried(result)
	return l, checkReadable(l.r)
}

func (l *look) nameUntried(result *Publication) {
	result.Untried = l.untried()
	if len(result.Untried) > 0 {
		result.warnf("untried, as no live node selects it: config set %s", strings.Join(result.Untried, ", "))
	}
}

// lay makes the first wave, which has no node yet unless a person named some.
func (l *look) lay(waves []Size, canaries []string) {
	l.r.Members, l.r.Widened = canaries, l.now.UTC()
	l.findKinds()
	l.r.Sizes = waveSizes(waves, len(canaries), len(l.changing()))
	if l.r.Everyone() {
		l.openToAll()
	}
	l.tryKinds(new(Progress))
	l.call()
}

// changing are the nodes that can take part, and may have something to run.
func (l *look) changing() []*NodeStatus {
	anySound := slices.ContainsFunc(l.nodes, func(n *NodeStatus) bool { return n.unfit() == "" })
	return slices.DeleteFunc(slices.Clone(l.nodes), func(n *NodeStatus) bool {
		mayJoin := n.unfit() == "" || n.unfit() == failedBeforehand && !anySound
		return !mayJoin || n.kind != "" && !l.alters(n.report.Kind)
	})
}

// checkVictims keeps a command that is simply repeated from taking a bad document to one node after another.
func (l *look) checkVictims() error {
	var victims []string
	var reason string
	for _, n := range l.nodes {
		if n.failedOn(l.r.Candidate.Version()) {
			victims, reason = append(victims, n.Name()), n.epitaph()
		}
	}
	if float64(len(victims)) <= l.MaxFailed.of(len(l.nodes)) {
		return nil
	}
	return fmt.Errorf("nothing was published: this very version has failed on %s:\n%s\n"+
		"mend the document; if it is not at fault, allow for that with --max-failed", some(victims), reason)
}

// checkReadable makes sure that nodes can read the rollout, which nests both documents one level deeper. Those outside
// the wave must see no change, as they might if a YAML file that was put in place by hand reads differently as JSON.
func checkReadable(r metadata.Rollout) error {
	text, err := r.Encode()
	var again *metadata.Document
	if err == nil {
		again, err = metadata.ParseDocument(r.Stable.Location, text)
	}
	switch {
	case err != nil:
		return fault.Inputf("nothing was published: nodes could not read a rollout, which holds\nboth documents; give --all\n%w", err)
	case again.Version() != r.Stable.Version():
		return fault.Inputf("%s was not written by `fleet publish`; publish it once with --all", r.Stable.Location)
	}
	return nil
}
