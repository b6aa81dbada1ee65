//go:build bench

package fleet_test

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/testkit/throttle"
)

// Here the publisher, its driver, the rollout file and the judging of reports are the product's own. The bucket
// and the nodes are models. A node's update takes applyTime, and each of the publisher's requests requestTime.
const (
	applyTime   = 30 * time.Second
	requestTime = 20 * time.Millisecond
	// S3 lists so many keys at a time, and a scan has so many requests in flight.
	listPage, inFlight = 1000, 16
)

type modelBucket struct {
	reads, writes throttle.Service
	// byPublisher counts its requests, which the services count too.
	byPublisher atomic.Int64

	mu      sync.Mutex
	objects map[string]sharedstore.Content
	// document is the shared copy, parsed once for all the nodes.
	document *metadata.Document
	reports  map[string]sharedstore.Entry
	unread   map[string]bool
}

func (b *modelBucket) request(ctx context.Context, kind *throttle.Service) error {
	return sharedstore.Policy().Do(ctx, "", kind.Admit)
}

func (b *modelBucket) publisherRequest(ctx context.Context, kind *throttle.Service) error {
	time.Sleep(requestTime)
	return sharedstore.Policy().Do(ctx, "", func(ctx context.Context) error {
		b.byPublisher.Add(1)
		return kind.Admit(ctx)
	})
}

type modelObject struct {
	sharedstore.Object
	*modelBucket
	key string
}

func (o modelObject) Get(ctx context.Context, tag string) (sharedstore.Content, error) {
	if err := o.publisherRequest(ctx, &o.reads); err != nil {
		return sharedstore.Content{}, fmt.Errorf("%w: %w", sharedstore.ErrUnreachable, err)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	content, found := o.objects[o.key]
	if !found {
		return content, fs.ErrNotExist
	} else if tag == content.Tag {
		return sharedstore.Content{}, sharedstore.ErrUnchanged
	}
	return content, nil
}

func (o modelObject) Put(ctx context.Context, text []byte) (err error) {
	if err := o.publisherRequest(ctx, &o.writes); err != nil {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.objects[o.key] = sharedstore.Content{Text: text, Tag: metadata.Digest(string(text)), Modified: time.Now()}
	if o.key == modelLocation {
		o.document, err = metadata.ParseDocument(o.key, text)
	}
	return err
}

// Swap meets no other writer here.
func (o modelObject) Swap(ctx context.Context, _ sharedstore.Content, text []byte) (bool, error) {
	return true, o.Put(ctx, text)
}

type modelReports struct {
	sharedstore.Folder
	*modelBucket
}

// Scan lists every report, and fetches those that have changed, as the real one does.
func (r modelReports) Scan(ctx context.Context, _ string) (entries []sharedstore.Entry, _ error) {
	r.mu.Lock()
	for _, entry := range r.reports {
		entries = append(entries, entry)
	}
	changed := len(r.unread)
	clear(r.unread)
	r.mu.Unlock()
	for range (len(entries) + listPage - 1) / listPage {
		if err := r.publisherRequest(ctx, &r.reads); err != nil {
			return nil, err
		}
	}
	var all sync.WaitGroup
	for first := range inFlight {
		all.Go(func() {
			for i := first; i < changed; i += inFlight {
				_ = r.publisherRequest(ctx, &r.reads)
			}
		})
	}
	all.Wait()
	return entries, nil
}

func (modelReports) Now() time.Time { return time.Now() }

// simulatedNode runs a modelNode on the virtual clock.
type simulatedNode struct {
	modelNode
	*modelBucket
	// jobEnds is when its job does. If there are more, the next starts at once, unless an update is waiting.
	jobEnds time.Time
	nextJob func() time.Duration
}

func (n *simulatedNode) store(name string, text []byte) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reports[name], n.unread[name] = sharedstore.Entry{Name: name, Modified: time.Now(), Text: text}, true
	return true
}

func (n *simulatedNode) run(ctx context.Context, begin func(version string) (fails bool)) {
	send := func() {
		n.send(time.Now(), n.report(), func(name string, text []byte) bool { return n.request(ctx, &n.writes) == nil && n.store(name, text) })
	}
	for ticks := (schedule.Schedule{Interval: modelInterval}); ; {
		pause := ticks.Next(time.Now())
		if n.held {
			pause = min(pause, time.Until(n.jobEnds))
		}
		if retry.Sleep(ctx, pause) != nil {
			return
		}
		if n.busy = time.Now().Before(n.jobEnds); !n.busy && !n.held && n.nextJob != nil {
			n.busy, n.jobEnds = true, time.Now().Add(n.nextJob())
		}
		var document *metadata.Document
		if n.request(ctx, &n.reads) == nil {
			n.mu.Lock()
			document = n.document
			n.mu.Unlock()
		}
		if n.poll(time.Now(), document) {
			fails := begin(n.applying)
			send()
			time.Sleep(applyTime)
			n.finish(fails)
		}
		send()
	}
}

const simulatedNodes, simulatedKinds = 10_000, 20

type scenario struct {
	name string
	// job is the mean length of the jobs that nine nodes in ten run, one after another.
	job time.Duration
	// bad says that the document fails on one kind, and idle that none is published.
	bad, idle bool
}

type simulatedRollout struct {
	outcome                                     string
	took                                        time.Duration
	reached, reads, writes, throttled, byDriver int
}

func (c scenario) startNodes(ctx context.Context, all *sync.WaitGroup, b *modelBucket, candidate string, reached *atomic.Int64) {
	for i := range simulatedNodes {
		kind := i % simulatedKinds
		n := &simulatedNode{modelBucket: b, modelNode: modelNode{
			id: fmt.Sprintf("i-%017x", i), sets: []string{fmt.Sprint("k", kind)}, changes: true, applied: b.document.Version(),
		}}
		if random := rand.New(rand.NewPCG(uint64(i), 0)); i/simulatedKinds%10 != 0 {
			n.nextJob = func() time.Duration { return time.Duration(random.ExpFloat64() * float64(c.job)) }
			n.busy, n.jobEnds = true, time.Now().Add(n.nextJob())
		}
		n.poll(time.Now(), b.document)
		n.send(time.Now(), n.report(), n.store)
		all.Go(func() {
			n.run(ctx, func(version string) bool {
				fails := c.bad && version == candidate && kind == 7
				if fails || !c.bad && version == candidate {
					reached.Add(1)
				}
				return fails
			})
		})
	}
}

func (c scenario) simulate(t *testing.T) (s simulatedRollout) {
	synctest.Test(t, func(t *testing.T) {
		b := &modelBucket{objects: map[string]sharedstore.Content{}, reports: map[string]sharedstore.Entry{}, unread: map[string]bool{}}
		// It begins just after a tick, the worst moment.
		began := time.Now().Add(modelInterval + 5*time.Second)
		b.reads.Rate, b.writes.Rate, b.reads.Counted, b.writes.Counted = throttle.S3ReadRate, throttle.S3WriteRate, began, began
		to, _ := fleet.NewDestination(modelLocation, func(key string) (sharedstore.Object, error) { return modelObject{modelBucket: b, key: key}, nil })
		stable, candidate := modelDocument(t, make([]int, simulatedKinds)), modelDocument(t, slices.Repeat([]int{1}, simulatedKinds))
		_, err := fleet.Publisher{From: stable, To: to}.Publish(t.Context())
		require.NoError(t, err)

		ctx, stop := context.WithTimeout(t.Context(), 2*time.Hour)
		var all sync.WaitGroup
		defer all.Wait()
		defer stop()
		var reached atomic.Int64
		c.startNodes(ctx, &all, b, candidate.Version(), &reached)

		time.Sleep(time.Until(began))
		b.byPublisher.Store(0)
		if c.idle {
			time.Sleep(idleTime)
		} else {
			waves, _ := fleet.ParseWaves([]string{"1", "10%", "50%"})
			survey := &fleet.Survey{Reports: []sharedstore.Folder{modelReports{modelBucket: b}}, Published: modelLocation}
			driver, result, err := fleet.Publisher{From: candidate, To: to}.Begin(ctx, fleet.Staging{Waves: waves, Survey: survey})
			require.NoError(t, err)
			require.NoError(t, driver.Drive(ctx, &result, func(fleet.Progress) {}, func(err error) { t.Log(err) }))
			s.outcome = result.Rollout.Outcome
		}
		s.took, s.byDriver, s.reached = time.Since(began).Round(time.Second), int(b.byPublisher.Load()), int(reached.Load())
		for service, calls := range map[*throttle.Service]*int{&b.reads: &s.reads, &b.writes: &s.writes} {
			service.Lock()
			*calls, s.throttled = service.Calls, s.throttled+service.Throttles
			service.Unlock()
		}
		if c.bad {
			time.Sleep(3 * modelInterval) // for any node that is yet to begin it
			s.reached = int(reached.Load())
		}
	})
	return s
}

// idleTime is two periods of the reports' refresh. Every other is the same.
const idleTime = 20 * time.Minute

func TestSimulationOfRollouts(t *testing.T) {
	const week, month = 7 * 24 * time.Hour, 30 * 24 * time.Hour
	fmt.Printf("Simulation of a plain publish to %d nodes of %d kinds, 90%% of them busy. An update takes a node %s.\n", simulatedNodes, simulatedKinds, applyTime)
	fmt.Println("| Document and jobs | Outcome | Nodes reached | Command ends after | S3 requests | Throttled | By the publisher |")
	for _, c := range []scenario{{name: "good, a week", job: week}, {name: "good, an hour", job: time.Hour}, {name: "bad for one kind, an hour", job: time.Hour, bad: true}} {
		s := c.simulate(t)
		fmt.Printf("| %s | %s | %d | %s | %d | %d | %d |\n", c.name, s.outcome, s.reached, s.took, s.reads+s.writes, s.throttled, s.byDriver)
		if c.bad {
			assert.Equal(t, fleet.Failed, s.outcome)
			assert.Equal(t, 1, s.reached)
		} else {
			assert.Equal(t, fleet.Published, s.outcome)
			assert.LessOrEqual(t, s.took, 30*time.Minute)
		}
	}
	s, periods := scenario{job: week, idle: true}.simulate(t), int(month/idleTime)
	fmt.Printf("30 idle days, scaled up from %s: %d reads and %d writes, of which %d are throttled.\n", idleTime, s.reads*periods, s.writes*periods, s.throttled*periods)
}
