package hooks

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// engine compares each hook's stored value with a Reading, and runs the actions that are due.
//
// An attempt is recorded before its action starts, and the value is committed only after the action
// succeeds. So wherever a pass is cut off, the next one knows that there is work left.
type engine struct {
	Files  record.Files
	Track  record.Track
	Runner proc.Runner
	Log    *zap.SugaredLogger
	Masker *secret.Masker
	// Env is added to the environment of actions.
	Env []string
	// Driver is nil for the hooks.
	Driver hook.Driver
	// Admit is asked before each action, and says why it must wait. First marks a post.add on a new node.
	Admit func(_ context.Context, _ hook.Hook, first bool) record.Wait
	// Observe is told when an action starts, and when it has ended.
	Observe func(context.Context, record.HookResult)
	// Forgotten is told of a hook that may have left work undone, and that no pass will run for it.
	Forgotten func(_ context.Context, _ hook.Hook, why string)
	// Flush brings an action's work to the disk.
	Flush func(context.Context) error
	// CatchUp has updates.configsets applied where the node lacks them, though the Metadata has not changed.
	CatchUp bool
	// InitFailed reports whether an init outside the hooks has failed.
	InitFailed func(context.Context) bool

	now   func() time.Time
	write statefile.Writer
}

// pass is one run of an engine.
type pass struct {
	engine
	hook.Input
	store         *store
	last, summary record.Pass
	// actions counts those begun. acted is whether one of them has succeeded.
	actions int
	acted   bool
	// postponed means that the next poll needs a pass even if its input is the same.
	postponed bool
	// digests and document are worked out once, however many hooks need them.
	digests  map[string]string
	document []byte
}

// run makes the pass; the caller holds the pass lock. A failed action is in the summary, and is no error.
// An error means that state could not be read or saved, or that ctx ended.
func (p *pass) run(ctx context.Context) (record.Pass, error) {
	p.begin()
	err := p.visitAll(ctx)
	if err == nil && !p.postponed {
		p.summary.Inputs = p.Digest(p.Track)
	} else if err != nil && !fault.Stopped(ctx) {
		p.summary.Error = fault.Steady(p.last.Error, p.Masker.Mask(err.Error()))
	}
	if err == nil && !slices.ContainsFunc(p.summary.Hooks, func(h record.HookResult) bool { return h.State != record.Current }) {
		if p.acted || p.summary.Applied != p.Reading.Version {
			p.summary.AppliedAt = p.now()
		}
		p.summary.Applied = p.Reading.Version
	}
	p.summary.At = p.last.At
	if p.actions > 0 || !sameSummary(p.summary, p.last) || p.last.At.After(p.now()) || p.Track.Pass.Spared() {
		p.publish()
	}
	return p.summary, err
}

// begin starts the summary from the last one, with every hook waiting.
func (p *pass) begin() {
	if last, err := p.Track.Pass.Load(); err == nil && !last.Node.Differs(p.Node) {
		p.last = last
	}
	p.digests = map[string]string{}
	p.summary = record.Pass{
		Node: cmp.Or(p.Node, p.last.Node), Applied: p.last.Applied, AppliedAt: p.last.AppliedAt,
		Error: fault.Steady(p.last.Error, p.Masker.Mask(p.ReadError)),
		Stack: p.Reading.Stack, Resources: p.Config().Resources(),
	}
	earlier := map[string]record.HookResult{}
	for _, result := range p.last.Hooks {
		earlier[result.Name] = result
	}
	for _, h := range p.Hooks {
		result := earlier[h.Name]
		result.Name, result.State, result.NextRetry = h.Name, record.Waiting, time.Time{}
		p.summary.Hooks = append(p.summary.Hooks, result)
	}
}

func sameSummary(a, b record.Pass) bool {
	var file statefile.Record[record.Pass]
	first, _ := file.Encode(a)
	second, _ := file.Encode(b)
	return string(first) == string(second)
}

func (p *pass) publish() {
	p.summary.At = p.now()
	atomicfile.RemoveLeftovers(p.Track.Pass.Path)
	if err := p.Track.Pass.SaveWith(p.write, p.summary); err != nil && !p.Track.Pass.Spared() {
		p.Log.Warnf("Status will be out of date: %v", err)
	}
}

// stride is how many actions may go by between two writes of a file that has something on every hook.
// Writing those for each action would make a pass quadratic.
func (p *pass) stride() int { return 1 + len(p.Hooks)/16 }

func (p *pass) visitAll(ctx context.Context) (err error) {
	if p.store, err = openStore(p.Track, p.Driver != nil, p.Node, p.write, p.Log); err != nil {
		return fmt.Errorf("cannot read the hooks' state: %w", err)
	}
	for _, unfinished := range p.store.Pending {
		if unfinished != nil {
			unfinished.Error = p.Files.Outputs.MoveOutOfHook(unfinished.Error)
		}
	}
	p.recover(ctx)
	consumed, err := p.adoptBaselines()
	if err != nil {
		return err
	}
	for i, h := range p.Hooks {
		if unfinished := p.store.Pending[h.Key()]; unfinished != nil {
			p.describe(&p.summary.Hooks[i], unfinished)
			p.summary.Hooks[i].State, p.summary.Hooks[i].NextRetry = record.Waiting, time.Time{}
		}
	}
	var interrupted error
	for _, i := range p.order() {
		if interrupted = context.Cause(ctx); interrupted != nil {
			break
		}
		if err := p.visit(ctx, p.Hooks[i], &p.summary.Hooks[i]); err != nil {
			return err
		}
	}
	if err := p.store.save(); err != nil {
		return err
	}
	if interrupted = cmp.Or(interrupted, context.Cause(ctx)); interrupted != nil {
		return interrupted
	}
	for _, file := range consumed {
		if err := file.SaveWith(p.write, baseline{baselineState: baselineState{Node: p.store.Node, Consumed: true}}); err != nil {
			return err
		}
	}
	return nil
}

// order is that of the configuration, except that a hook which used up a whole pass goes last,
// so that it cannot starve the others.
func (p *pass) order() []int {
	var prompt, slow []int
	for i, h := range p.Hooks {
		if unfinished := p.store.Pending[h.Key()]; unfinished != nil && unfinished.TimedOut {
			slow = append(slow, i)
		} else {
			prompt = append(prompt, i)
		}
	}
	slices.SortStableFunc(slow, func(a, b int) int {
		return p.store.Pending[p.Hooks[a].Key()].FailedAt.Compare(p.store.Pending[p.Hooks[b].Key()].FailedAt)
	})
	return append(prompt, slow...)
}

func (p *pass) visit(ctx context.Context, h hook.Hook, result *record.HookResult) error {
	watched, _ := hook.ParsePath(h.Path)
	snapshot, read := p.Reading.Snapshots[watched.Resource]
	if !read {
		return nil
	}
	if snapshot.InProgress() {
		p.Log.Debugf("Skipping hook %s: %s is in status %s", h.Name, watched.Resource, snapshot.Status)
		return nil
	}
	current, err := watched.Value(snapshot)
	if err != nil {
		p.Log.Errorf("Skipping hook %s: %v", h.Name, err)
		result.Error = err.Error()
		return nil
	}
	key := h.Key()
	unfinished := p.store.Pending[key]
	lacking := h.Name == hook.ConfigSets && p.reviewUpdateSets(key, current)
	due, fires := detect(h, p.store.Values.Get(key), current, unfinished)
	if lacking && !fires && p.awaitsInit(ctx) {
		p.postponed = true
		return nil
	} else if lacking && !fires {
		due, fires = change{hook.PostAdd, current, current}, true
	}
	if lacking {
		h = catchingUp(h, unfinished)
	}
	// ParallelCluster's own script writes the checkpoint first, and keeps it if Chef fails.
	if p.Driver != nil && (unfinished == nil || unfinished.Input == "") && (fires || p.store.foreign) {
		switch applied, known := p.Driver.Applied(ctx, watched.Variable(current)); {
		case known && applied:
			fires = false
		case known && !fires:
			due, fires = change{hook.PostAdd, nil, current}, true
			p.store.Values.Set(key, jsondoc.NewString("")) // as that script does after a failure
		}
	}
	if !fires {
		if unfinished != nil && unfinished.Error != "" && current.Empty() {
			p.Forgotten(ctx, h, "failed, and its value has since been removed: "+unfinished.Error)
		}
		p.Log.Debugf("No change in path %s for hook %s", h.Path, h.Name)
		p.commit(key, current)
		p.describe(result, nil)
		return nil
	}
	if p.digests[watched.Resource] == "" {
		p.digests[watched.Resource] = digest(snapshot.Metadata)
	}
	input := metadata.Digest(h.Action, h.RunAs, digest(current), p.digests[watched.Resource])
	if unfinished != nil && unfinished.Input == input && unfinished.Failures > 0 && p.backingOff(unfinished) {
		p.describe(result, unfinished)
		return nil
	}
	// A first boot may take several passes, as when the stack is still being created. One that has met a job is over.
	first := due.trigger == hook.PostAdd && p.last.Applied == "" && p.last.Wait.For != record.ForJobs && p.last.Wait.For != record.ForScheduler
	if wait := p.Admit(ctx, h, first); wait.For != "" {
		if p.summary.Wait = cmp.Or(p.summary.Wait, wait); wait != p.last.Wait {
			p.Log.Infof("The action for %s waits: %s", h.Name, wait.Reason)
		}
		return nil
	}
	next := action{p, h, watched, snapshot, due, input, result}
	if h.Name == hook.ConfigSets {
		return p.applyUpdateSets(ctx, next)
	}
	return next.run(ctx)
}

func (p *pass) backingOff(failed *attempt) bool {
	return p.parked(failed) || p.Backoff.Next(failed.Failures, failed.FailedAt, p.now()).After(p.now())
}

func (p *pass) parked(failed *attempt) bool {
	return p.Backoff.Parked(failed.Failures) || p.Backoff.First > 0 && failed.Unconfirmed >= hook.MostUnconfirmed
}

func (p *pass) commit(key string, value *jsondoc.Value) {
	if value == nil {
		value = &jsondoc.Value{}
	}
	if stored := p.store.Values.Get(key); stored == nil || !jsondoc.Equal(stored, value) {
		p.store.Values.Set(key, value)
	}
	delete(p.store.Pending, key)
}

func (p *pass) describe(result *record.HookResult, unfinished *attempt) {
	result.State, result.Failures, result.Error, result.NextRetry = record.Current, 0, "", time.Time{}
	if result.Unfinished = unfinished != nil; unfinished == nil {
		return
	}
	result.Failures, result.Error = unfinished.Failures, unfinished.Error
	switch {
	case unfinished.Failures == 0:
		result.State = record.Waiting
	case p.parked(unfinished):
		result.State = record.Parked
	default:
		result.State = record.Failing
		if p.Backoff.First > 0 {
			result.NextRetry = p.Backoff.Next(unfinished.Failures, unfinished.FailedAt, p.now())
		}
	}
}
