package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Staging is how a document is to be rolled out.
type Staging struct {
	// Waves are the sizes before the last wave. Canaries, if any, name the nodes of a wave before those.
	Waves    []Size
	Canaries []string
	// MaxFailed is how many nodes may fail. A share is of the nodes in the waves so far.
	MaxFailed Size
	// Soak is how long a wave is watched once it could pass.
	Soak time.Duration
	// Survey reads the reports of the nodes that follow the destination.
	Survey *Survey
	// OnParallelCluster says that this machine is a node of one.
	OnParallelCluster bool
}

// Begin checks the document as Publish does, and gives it to the first wave. If it is being rolled out already,
// the Driver takes that rollout over. The Driver is nil if the document is the stable one.
func (p Publisher) Begin(ctx context.Context, staging Staging) (*Driver, Publication, error) {
	document, result, err := p.prepare(ctx)
	if err != nil {
		return nil, result, err
	}
	if len(result.InProgress) > 0 {
		return nil, result, fmt.Errorf("nothing was published: CloudFormation is still working on %s, so no wave could pass", strings.Join(result.InProgress, ", "))
	}
	if staging.OnParallelCluster || document.FromStack() || strings.Contains(strings.ToLower(document.Root.OneLine()), "parallelcluster") {
		result.warnf("never stage ParallelCluster's own updates: it rolls a cluster back\nif any node is behind after 15 minutes")
	}
	driver := &Driver{Staging: staging, to: p.To, token: rand.Text(), began: map[string]bool{}}
	if err := untilAlone(func() error { return p.begin(ctx, document, driver, &result) }); err != nil || result.Rollout == nil {
		return nil, result, err
	}
	return driver, result, nil
}

func (p Publisher) begin(ctx context.Context, candidate *metadata.Document, driver *Driver, result *Publication) error {
	before, err := p.To.read(ctx)
	switch {
	case err != nil:
		return err
	case before.document == nil:
		return fmt.Errorf("waves need a stable version to go back to; publish once without them\n%w", before.unusable)
	case before.document.Version() == candidate.Version():
		return p.store(ctx, candidate, result, false)
	}
	var r metadata.Rollout
	if driver.Attached = before.rollout() != nil && before.rollout().Candidate.Version() == candidate.Version(); driver.Attached {
		r = *before.rollout()
	} else if r, err = p.firstWave(ctx, before, candidate, driver.Staging, result); err != nil {
		return err
	}
	r.Driver = driver.token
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

func (p Publisher) firstWave(ctx context.Context, before shared, candidate *metadata.Document, staging Staging, result *Publication) (r metadata.Rollout, _ error) {
	if err := p.mayReplace(ctx, before, candidate, result); err != nil {
		return r, err
	}
	fleet, err := staging.Survey.against(ctx, before.document)
	if err != nil {
		return r, err
	}
	nodes := len(fleet.ids(isFit))
	if nodes == 0 {
		return r, errors.New("nothing was published: no sound, live node reports that it follows\n" + p.To.location +
			";\nsee `hpc-agent fleet status`, or publish without waves")
	}
	canaries, err := fleet.canaries(staging.Canaries)
	if err != nil {
		return r, err
	}
	r = metadata.Rollout{Stable: before.document, Candidate: candidate}
	r.Sizes = waveSizes(staging.Waves, len(canaries), nodes)
	if r = fleet.nextWave(r); len(canaries) > 0 {
		r.Members = canaries
	}
	return r, checkStable(r)
}

// checkStable makes sure that the nodes outside the wave see no change, as they might if a YAML file that was
// put in place by hand reads differently as JSON.
func checkStable(r metadata.Rollout) error {
	text, err := r.Stable.Encode()
	if err != nil {
		return err
	}
	if again, err := metadata.ParseDocument(r.Stable.Location, text); err != nil || again.Version() != r.Stable.Version() {
		return fault.Inputf("%s was not written by `fleet publish`; publish it once without waves", r.Stable.Location)
	}
	return nil
}
