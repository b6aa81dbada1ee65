package fleet_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

// In this model the publishers, the rollout file and the judging of reports are the product's own. The storage, the nodes
// and the clock are models.
//
// It leaves out what no publisher could tell from a bad document: a canary that dies of something else, or a node that
// does just as it is chosen for one; more than one loss among the others; and a node that Slurm powers down while it cannot
// report that.
const (
	modelStep = modelInterval / 2
	// Until calm, things go wrong. By modelEnd every rollout must have ended.
	calm, modelEnd = 25 * time.Minute, 3 * time.Hour
)

type harm int

const (
	harmless harm = iota
	failsAStep
	stopsAService
	killsAtOnce
	killsSoonAfter
)

type outage int

const (
	noOutage outage = iota
	nodesCannotReport
	reportsAreDown
	allIsDown
)

type worldNode struct {
	modelNode
	kind                    int
	jobEnds, doneAt, harmAt time.Time
}

type worldPublisher struct {
	driver *fleet.Driver
	result fleet.Publication
}

// world is one history.
type world struct {
	t *testing.T
	*rand.Rand
	began, now time.Time
	// blind has every node claim all config sets, so that the publisher sees one kind.
	blind bool

	stable, candidate *metadata.Document
	changed           []bool
	harm              harm
	badKind           int

	objects     map[string]sharedstore.Content
	document    *metadata.Document
	reports     map[string]sharedstore.Entry
	outage      outage
	outageEnds  time.Time
	nodes       []*worldNode
	born        int
	publishers  []*worldPublisher
	interrupted func()

	// harmed has the nodes that began a document which is bad for them, and were not powered down before it told.
	harmed map[string]bool
	lost   bool
	last   fleet.Progress
	events map[string]int
}

func (w *world) chance(percent float64) bool { return w.Float64()*100 < percent }

func (w *world) within(longest time.Duration) time.Time {
	return w.now.Add(time.Duration(w.Int64N(int64(longest))))
}

type worldObject struct {
	sharedstore.Object
	*world
	key string
}

func (o worldObject) Get(_ context.Context, tag string) (sharedstore.Content, error) {
	switch content, found := o.objects[o.key]; {
	case o.outage == allIsDown:
		return sharedstore.Content{}, sharedstore.ErrUnreachable
	case !found:
		return content, fs.ErrNotExist
	case tag == content.Tag:
		return sharedstore.Content{}, sharedstore.ErrUnchanged
	default:
		return content, nil
	}
}

func (o worldObject) Put(_ context.Context, text []byte) (err error) {
	o.events["writes"]++
	o.objects[o.key] = sharedstore.Content{Text: text, Tag: strconv.Itoa(o.events["writes"]), Modified: o.now}
	if o.key == modelLocation {
		o.document, err = metadata.ParseDocument(o.key, text)
	}
	return err
}

func (o worldObject) Swap(ctx context.Context, old sharedstore.Content, text []byte) (bool, error) {
	if !bytes.Equal(o.objects[o.key].Text, old.Text) {
		o.events["conflicts"]++
		return true, sharedstore.ErrConflict
	}
	return true, o.Put(ctx, text)
}

type worldReports struct {
	sharedstore.Folder
	*world
}

func (r worldReports) Now() time.Time { return r.now }

func (r worldReports) Scan(context.Context, string) ([]sharedstore.Entry, error) {
	if r.outage >= reportsAreDown {
		return nil, sharedstore.ErrUnreachable
	}
	if interrupt := r.interrupted; interrupt != nil {
		r.interrupted = nil
		interrupt()
	}
	return slices.Collect(maps.Values(r.reports)), nil
}

func (w *world) putReport(name string, text []byte) bool {
	if w.outage == noOutage {
		w.reports[name] = sharedstore.Entry{Name: name, Modified: w.now, Text: text}
	}
	return w.outage == noOutage
}

func (w *world) publisher(document *metadata.Document) fleet.Publisher {
	to, _ := fleet.NewDestination(modelLocation, func(key string) (sharedstore.Object, error) { return worldObject{world: w, key: key}, nil })
	return fleet.Publisher{From: document, To: to}
}

// publish is `fleet publish` with no flag but the waves, which a fleet of one node needs.
func (w *world) publish() {
	waves, _ := fleet.ParseWaves([]string{"1", "10%", "50%"})
	survey := &fleet.Survey{Reports: []sharedstore.Folder{worldReports{world: w}}, Published: modelLocation}
	driver, result, err := w.publisher(w.candidate).Begin(w.t.Context(), fleet.Staging{Waves: waves, Survey: survey})
	if !errors.Is(err, sharedstore.ErrUnreachable) {
		require.NoError(w.t, err)
		w.publishers = append(w.publishers, &worldPublisher{driver, result})
	}
}

func (w *world) join(kind int) *worldNode {
	w.born++
	n := &worldNode{kind: kind, modelNode: modelNode{
		id: fmt.Sprint("n", w.born), sets: []string{fmt.Sprint("k", kind)}, changes: w.changed[kind], skew: time.Duration(w.IntN(1200)-600) * time.Second,
	}}
	if w.blind {
		n.sets = []string{"k0", "k1", "k2", "k3"}
	}
	// Its boot applies its side of the document.
	n.applied = w.document.For(func() string { return n.id }).Version()
	if n.applied == w.candidate.Version() && w.isBadFor(n) {
		w.harmed[n.id] = true
	}
	n.poll(w.now, w.document)
	w.nodes = append(w.nodes, n)
	return n
}

func (w *world) isBadFor(n *worldNode) bool { return w.harm != harmless && n.kind == w.badKind }

func newWorld(t *testing.T, seed uint64, blind bool) *world {
	w := &world{
		t: t, Rand: rand.New(rand.NewPCG(seed, 0)), blind: blind, began: time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC),
		objects: map[string]sharedstore.Content{}, reports: map[string]sharedstore.Entry{}, harmed: map[string]bool{}, events: map[string]int{},
	}
	w.now, w.changed = w.began, make([]bool, 1+w.IntN(4))
	w.badKind = w.IntN(len(w.changed))
	if w.chance(60) {
		w.harm = harm(1 + w.IntN(4))
	}
	releases := make([]int, len(w.changed))
	w.stable = modelDocument(t, releases)
	for kind := range w.changed {
		if w.changed[kind] = kind == w.badKind || w.chance(60); w.changed[kind] {
			releases[kind] = 1 + int(seed)
		}
	}
	w.candidate = modelDocument(t, releases)
	_, err := w.publisher(w.stable).Publish(t.Context())
	require.NoError(t, err)
	busy := w.Float64() * 100
	for kind := range w.changed {
		for i := range 1 + w.IntN(7) {
			n := w.join(kind)
			if w.chance(busy) {
				w.startJob(n)
			}
			n.send(w.now, n.report(), w.putReport)
			if i > 0 && w.chance(8) { // it has just died, and is not yet silent
				w.remove(n)
			}
		}
	}
	return w
}

func (w *world) startJob(n *worldNode) {
	n.busy, n.jobEnds = true, w.within(6*time.Minute)
	if w.chance(20) {
		n.jobEnds = w.within(2 * calm)
	}
}

func (w *world) remove(n *worldNode) {
	w.nodes = slices.DeleteFunc(w.nodes, func(other *worldNode) bool { return other == n })
}

func (w *world) runNode(n *worldNode, tick bool) {
	wasHeld := n.held
	if n.busy && !w.now.Before(n.jobEnds) {
		n.busy = false
	}
	if n.applying != "" && !w.now.Before(n.doneAt) {
		w.finish(n)
	}
	if !n.harmAt.IsZero() && !w.now.Before(n.harmAt) {
		if w.harm != stopsAService {
			w.remove(n)
			return
		}
		n.fault = "service has stopped"
	}
	document := w.document
	if w.outage == allIsDown {
		document = nil
	}
	if n.applying == "" && (tick || wasHeld && !n.busy) && n.poll(w.now, document) {
		n.doneAt = w.within(2 * time.Minute)
		if n.applying == w.candidate.Version() && w.isBadFor(n) {
			w.harmed[n.id] = true
			if w.harm == killsAtOnce {
				n.harmAt = w.now
			}
		}
	}
	// Half of those that die at once get no word out.
	if !n.harmAt.Equal(w.now) || w.harm != killsAtOnce || w.chance(50) {
		n.send(w.now, n.report(), w.putReport)
	}
}

func (w *world) finish(n *worldNode) {
	bad := n.applying == w.candidate.Version() && w.isBadFor(n)
	n.finish(bad && w.harm == failsAStep)
	if bad && (w.harm == stopsAService || w.harm == killsSoonAfter) {
		n.harmAt = w.within(2 * modelInterval)
	}
}

func (w *world) disturbNode(n *worldNode) {
	r := w.document.Rollout
	_, called := r.Called[n.id]
	switch free := !n.busy && !n.held && n.applying == ""; {
	case free && w.chance(8):
		w.startJob(n)
	case free && w.outage == noOutage && w.chance(0.7):
		w.events["scale-downs"]++
		report := n.report()
		if report.Error != "" || n.reading.Watch.Called || n.reading.Candidate {
			report.Detail, report.PoweredDown = status.Gone, true
			n.send(w.now, report, w.putReport)
		} else {
			delete(w.reports, n.id+status.ReportSuffix)
		}
		if report.Error == "" {
			delete(w.harmed, n.id)
		}
		w.remove(n)
	case !w.lost && !r.IsCanary(n.id) && !called && !n.reading.Watch.Called && w.chance(0.3):
		w.events["deaths"]++
		w.lost = true
		w.remove(n)
	}
}

func (w *world) disturb() {
	for _, n := range slices.Clone(w.nodes) {
		w.disturbNode(n)
	}
	switch {
	case w.outage == noOutage && w.chance(10):
		w.events["joins"]++
		w.join(w.IntN(len(w.changed)))
	case w.outage == noOutage && w.chance(2):
		w.events["outages"]++
		w.outage, w.outageEnds = outage(1+w.IntN(3)), w.within(8*time.Minute)
	case len(w.publishers) > 0 && w.chance(3):
		w.events["killed publishers"]++
		w.publishers = nil
	case w.chance(4):
		w.interrupted = w.publish // between another's read and its write
	}
}

// run returns once the rollout has ended, or should long have.
func (w *world) run() {
	w.publish()
	for step := 1; w.document.Rollout != nil && w.now.Sub(w.began) < modelEnd; step++ {
		w.now = w.now.Add(modelStep)
		if !w.now.Before(w.outageEnds) {
			w.outage = noOutage
		}
		if w.now.Sub(w.began) < calm {
			w.disturb()
		}
		// Jobs bring a node back for a kind that has none.
		for kind := range w.changed {
			if w.outage == noOutage && !slices.ContainsFunc(w.nodes, func(n *worldNode) bool { return n.kind == kind }) && w.chance(20) {
				w.join(kind)
			}
		}
		for _, n := range slices.Clone(w.nodes) {
			w.runNode(n, step%2 == 0)
		}
		w.runPublishers()
	}
}

func (w *world) runPublishers() {
	if len(w.publishers) == 0 && w.chance(25) {
		w.publish()
	}
	for _, p := range slices.Clone(w.publishers) {
		err := p.driver.Step(w.t.Context(), &p.result, func(progress fleet.Progress) { w.last = progress })
		if errors.Is(err, fleet.ErrTakenOver) {
			w.publishers = slices.DeleteFunc(w.publishers, func(other *worldPublisher) bool { return other == p })
		}
	}
}

// broken is the promise that this history has broken, or "".
func (w *world) broken() string {
	switch stable := w.document.Version() == w.candidate.Version(); {
	case len(w.harmed) > 1:
		return "a bad document reached more than one node of its kind"
	case w.document.Rollout != nil:
		return "the rollout did not end"
	case stable && w.harm != harmless:
		return "a bad document became stable"
	case !stable && w.harm == harmless:
		return "a good document was sent back"
	}
	return ""
}

func TestModelOfRollouts(t *testing.T) {
	t.Parallel()
	events := map[string]int{}
	for seed := range uint64(1000) {
		w := newWorld(t, seed, false)
		w.run()
		require.Empty(t, w.broken(), "seed %d, harm %d to k%d, after %s: %v\n%+v\n%s",
			seed, w.harm, w.badKind, w.now.Sub(w.began), w.harmed, w.last, w.objects[modelLocation].Text)
		for name, count := range w.events {
			events[name] += count
		}
	}
	t.Log(events)
	for _, name := range []string{"joins", "scale-downs", "deaths", "outages", "killed publishers", "conflicts"} {
		assert.Greater(t, events[name], 50, name)
	}
}

func TestModelOfRolloutsFailsWithoutKinds(t *testing.T) {
	t.Parallel()
	broken := map[string]int{}
	for seed := range uint64(100) {
		w := newWorld(t, seed, true)
		w.run()
		broken[w.broken()]++
	}
	t.Log(broken)
	assert.Positive(t, broken["a bad document reached more than one node of its kind"])
}
