//go:build bench

package fleet_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/testkit/throttle"
)

// Here the publisher, its driver, the rollout file and the judging of reports are the product's own. The bucket
// and the nodes are models. A node's update takes applyTime, and each of the publisher's requests requestTime.
const (
	applyTime   = 30 * time.Second
	requestTime = 20 * time.Millisecond
	// S3 lists so many keys at a time, and a scan has so many requests in flight.
	listPage, inFlight = 1000, 16
	simulatedLocation  = "s3://fleet/metadata.json"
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
	if o.key == simulatedLocation {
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

type modelNode struct {
	*modelBucket
	report status.Report
	// reached counts the nodes that have begun the candidate.
	reached *atomic.Int64
}

func (n *modelNode) store() {
	text, _ := json.Marshal(map[string]any{"version": 1, "data": n.report})
	name := n.report.ID + status.ReportSuffix
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reports[name], n.unread[name] = sharedstore.Entry{Name: name, Modified: time.Now(), Text: text}, true
}

func (n *modelNode) send(ctx context.Context) {
	if n.request(ctx, &n.writes) == nil {
		n.store()
	}
}

func (n *modelNode) run(ctx context.Context, candidate string, bad bool) {
	refresh := time.Duration(n.report.Refresh) * time.Second
	for ticks := (schedule.Schedule{Interval: interval}); retry.Sleep(ctx, ticks.Next(time.Now())) == nil; {
		due := time.Duration(time.Now().UnixNano())%refresh < interval
		if n.request(ctx, &n.reads) != nil {
			continue
		}
		n.mu.Lock()
		document := n.document
		n.mu.Unlock()
		wanted := document.For(func() string { return n.report.ID }).Version()
		if wanted != n.report.Seen {
			n.apply(ctx, wanted, wanted == candidate, bad && wanted == candidate)
		} else if due {
			n.send(ctx)
		}
	}
}

// apply reports as a pass does when it begins and when it ends.
func (n *modelNode) apply(ctx context.Context, version string, candidate, fails bool) {
	if candidate {
		n.reached.Add(1)
	}
	n.report.Seen, n.report.Detail, n.report.Partial = version, status.Applying, "hook update is running"
	n.send(ctx)
	time.Sleep(applyTime)
	if n.report.Detail, n.report.Partial, n.report.Error = "", "", ""; fails {
		n.report.Error = "exit status 1"
	} else {
		n.report.Applied = version
	}
	n.send(ctx)
}

type simulatedRollout struct {
	outcome                                string
	took                                   time.Duration
	reached, requests, throttled, byDriver int
}

func simulateRollout(t *testing.T, nodes int, bad bool, soak time.Duration) (s simulatedRollout) {
	synctest.Test(t, func(t *testing.T) {
		b := &modelBucket{objects: map[string]sharedstore.Content{}, reports: map[string]sharedstore.Entry{}, unread: map[string]bool{}}
		// It begins just after a tick, the worst moment.
		began := time.Now().Add(interval + 5*time.Second)
		b.reads.Rate, b.writes.Rate, b.reads.Counted, b.writes.Counted = throttle.S3ReadRate, throttle.S3WriteRate, began, began
		to, _ := fleet.NewDestination(simulatedLocation, func(key string) (sharedstore.Object, error) { return modelObject{modelBucket: b, key: key}, nil })
		publisher := func(release string) fleet.Publisher {
			document, err := metadata.ParseDocument("", []byte(releaseText(release)))
			require.NoError(t, err)
			return fleet.Publisher{From: document, To: to}
		}
		stable, err := publisher("1").Publish(t.Context())
		require.NoError(t, err)

		ctx, stop := context.WithTimeout(t.Context(), time.Hour)
		var all sync.WaitGroup
		defer all.Wait()
		defer stop()
		var reached atomic.Int64
		candidate := versionOf(t, "2")
		for i := range nodes {
			n := &modelNode{modelBucket: b, reached: &reached, report: status.Report{
				ID: fmt.Sprintf("i-%017x", i), Document: simulatedLocation, Applied: stable.Version, Seen: stable.Version,
				Agent: "model", Refresh: config.Defaults().Fleet.SafetyInterval.Seconds(),
			}}
			n.store()
			all.Go(func() { n.run(ctx, candidate, bad) })
		}

		time.Sleep(time.Until(began))
		b.byPublisher.Store(0)
		waves, _ := fleet.ParseWaves([]string{"1", "10%", "50%"})
		survey := &fleet.Survey{Reports: []sharedstore.Folder{modelReports{modelBucket: b}}, Published: simulatedLocation}
		driver, result, err := publisher("2").Begin(ctx, fleet.Staging{Waves: waves, Soak: soak, Survey: survey})
		require.NoError(t, err)
		require.NoError(t, driver.Drive(ctx, &result, func(fleet.Progress) {}, func(err error) { t.Log(err) }))
		s = simulatedRollout{outcome: result.Rollout.Outcome, took: time.Since(began).Round(time.Second), byDriver: int(b.byPublisher.Load())}
		for _, kind := range []*throttle.Service{&b.reads, &b.writes} {
			kind.Lock()
			s.requests, s.throttled = s.requests+kind.Calls, s.throttled+kind.Throttles
			kind.Unlock()
		}
		time.Sleep(3 * interval) // for any node that is yet to begin it
		s.reached = int(reached.Load())
	})
	return s
}

func TestSimulationOfRollouts(t *testing.T) {
	const nodes = 10_000
	fmt.Printf("Simulation of --waves 1,10%%,50%% on %d nodes. An update takes a node %s.\n", nodes, applyTime)
	fmt.Println("| Document | Soak | Outcome | Nodes reached | Command ends after | S3 requests | Throttled | By the publisher |")
	for _, c := range []struct {
		document string
		soak     time.Duration
		outcome  string
		reached  int
	}{{"bad", 0, fleet.Failed, 1}, {"good", 0, fleet.Published, nodes}, {"good", time.Minute, fleet.Published, nodes}} {
		s := simulateRollout(t, nodes, c.document == "bad", c.soak)
		fmt.Printf("| %s | %s | %s | %d | %s | %d | %d | %d |\n", c.document, c.soak, s.outcome, s.reached, s.took, s.requests, s.throttled, s.byDriver)
		assert.Equal(t, c.outcome, s.outcome)
		assert.Equal(t, c.reached, s.reached)
	}
}

const interval = time.Minute
