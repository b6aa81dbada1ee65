package feed

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Pass is one pass over a feed.
//
// An attempt is recorded before its action starts, and the value is committed only after the action
// succeeds. So wherever a pass is cut off, the next one knows that there is work left.
type Pass struct {
	Engine *change.Engine
	Feed   Feed
	// Timeout is how long to wait for another pass to end. Zero is until the node's timeout.
	Timeout time.Duration

	Input
	node *node.Node
	last state.Pass
	wait state.Wait
	// watches is how many targets the review found.
	watches int
	// reviewed is set if the review changed the state, and saved once an attempt has taken that to the disk.
	reviewed, saved bool
}

// Run takes the feed's lock, gets the input from read, and does what is due. A failed action is in the state,
// and is no error. An error means that state could not be read or saved, or that ctx ended.
// First it finishes an update that was cut off. Without read, that is all.
func (p *Pass) Run(ctx context.Context, read func(context.Context) (Input, error)) error {
	n, name := p.Engine.Node, p.Feed.Name()
	p.node = n
	ctx, cancel := fault.WithTimeout(ctx, n.Settings.Timeout)
	defer cancel()
	// The import has to take the same lock.
	if err := n.Store.Import(ctx); err != nil {
		return err
	}
	waiting, cancel := fault.WithTimeout(ctx, p.Timeout)
	defer cancel()
	release, err := n.Files.PassLock(name).Wait(waiting, func() { n.Logs.Hup.Info("Waiting for another pass to end") })
	if errors.Is(err, statefile.ErrBusy) {
		return err
	}
	defer p.Engine.Report(ctx)
	if err != nil {
		return Refuse(ctx, n, name, err) // as on a read-only disk
	}
	defer release()
	if err := p.resume(ctx); err != nil || read == nil {
		return err
	}
	p.Input, err = read(ctx)
	if err != nil {
		return err
	}
	if p.Read {
		n.KnownAs(p.Node)
	}
	err = p.visitAll(ctx)
	err = cmp.Or(err, p.end(ctx, err))
	if name == state.HooksFeed {
		p.Engine.Gate.Close(ctx)
	}
	return err
}

// resume needs no poll, as the update may have cut the node off.
func (p *Pass) resume(ctx context.Context) error {
	resumer, resumes := p.Feed.(Resumer)
	if !resumes || p.Feed.Name() != state.HooksFeed {
		return nil
	}
	s, _ := p.node.Store.Load(ctx) // the pass tells of a state that cannot be read
	open := s.Unfinished()
	if open == nil || !p.Engine.Gate.Force && gate.Pausing(s, time.Now()).For != "" {
		return nil
	}
	if err := p.Engine.EndOrphans(ctx); err != nil {
		return err
	}
	p.Engine.Gate.Close(ctx) // takes the hold again, if a power-off has released it
	due := resumer.Resume(s, *open)
	p.Reading.Version, p.Backoff = open.Version, s.Passes[state.HooksFeed].Backoff
	outcome := p.Engine.Resume(ctx, p.watched(due))
	p.log(ctx, *due.Attempt, outcome.Failure)
	p.Engine.Gate.Close(ctx)
	return outcome.Unsaved
}

func (p *Pass) visitAll(ctx context.Context) error {
	if err := p.Engine.EndOrphans(ctx); err != nil {
		return fmt.Errorf("cannot read the hooks' state: %w", err)
	}
	items, err := p.review(ctx)
	if err != nil {
		return err
	}
	for _, item := range items {
		if ctx.Err() != nil {
			break // a hook that began now would fail, and be taken for slow too
		}
		if err := p.visit(ctx, item); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// review records how every target stands, and returns those that are due, in the order in which they are to run.
func (p *Pass) review(ctx context.Context) (due []Item, _ error) {
	store, name := p.node.Store, p.Feed.Name()
	var slow []Item
	err := store.Note(ctx, func(s *state.State) {
		p.last = s.Passes[name]
		before, _ := json.Marshal(s)
		var watches []state.Watch
		for _, item := range p.Feed.Review(p.Input, s) {
			watch, open := p.earlier(item.Target), s.Open(item.Target)
			resting := item.Due != nil && item.Due.Continues && p.resting(*open)
			watch.Behind, watch.Error = item.Unread || item.Due != nil && !resting, item.Error
			watches = append(watches, watch)
			switch {
			case item.Due == nil || resting && !p.looksAgain(*open):
			case open != nil && open.Slow:
				slow = append(slow, item)
			default:
				due = append(due, item)
			}
		}
		// A hook that used up a whole pass goes last, so that it cannot starve the others.
		slices.SortStableFunc(slow, func(a, b Item) int { return cmp.Compare(s.Open(a.Target).Settled, s.Open(b.Target).Settled) })
		due, p.watches = append(due, slow...), len(watches)
		s.EditPass(name, store.Now(), func(pass *state.Pass) {
			pass.Watches, pass.Backoff, pass.Inits, pass.Lost = watches, p.Backoff, s.Inits, false
			pass.Resources = p.Resources
			if p.Read || !p.last.FromDocument() {
				pass.Stack = p.Reading.Stack
			}
			if len(due) > 0 {
				pass.Inputs = ""
			}
		})
		after, _ := json.Marshal(s)
		p.reviewed = !bytes.Equal(before, after)
	})
	return due, err
}

func (p *Pass) earlier(target state.Target) state.Watch {
	watch := state.Watch{Target: target}
	if i := slices.IndexFunc(p.last.Watches, func(w state.Watch) bool { return w.Source == target.Source }); i >= 0 {
		watch.LastRun, watch.Seconds = p.last.Watches[i].LastRun, p.last.Watches[i].Seconds
	}
	return watch
}

// resting reports whether a failure is parked, or is not yet due again.
func (p *Pass) resting(open state.Attempt) bool {
	now := p.node.Store.Now()
	return open.Failures > 0 && (p.Backoff.Parked(open.Move) || p.Backoff.Next(open, now).After(now))
}

// looksAgain reports whether it is time to look once more for evidence that could not be read.
func (p *Pass) looksAgain(open state.Attempt) bool {
	now := p.node.Store.Now()
	return open.Unseen && !p.Backoff.Next(open, now).After(now)
}

func (p *Pass) visit(ctx context.Context, item Item) error {
	store, due, a := p.node.Store, item.Due, item.Due.Attempt
	if due.Done != nil && due.Done(ctx) {
		return store.Update(ctx, func(s *state.State) {
			if open := s.Open(item.Target); open != nil && open.Failures > 0 {
				s.Settle(state.Attempt{Target: item.Target, ID: open.ID, Version: p.Reading.Version, Started: store.Now()})
			}
			s.DropTarget(item.Target)
			due.Commit(s)
			p.editWatch(s, item.Target, func(*state.Watch) {})
		})
	}
	if due.Continues && p.Backoff.Parked(a.Move) {
		return store.Note(ctx, func(s *state.State) {
			if open := s.Open(item.Target); open != nil {
				open.Ended = store.Now()
			}
		})
	}
	outcome := p.Engine.Run(ctx, p.watched(*due))
	if wait := outcome.Wait; wait.For != "" {
		p.wait = cmp.Or(p.wait, wait)
		if wait != p.last.Wait && a.Source == state.ConfigSetsHook {
			p.node.Logs.Hup.Infof("The update waits: %s", wait.Reason)
		} else if wait != p.last.Wait {
			p.node.Logs.Hup.Infof("The action for %s waits: %s", a.Source, wait.Reason)
		}
		return nil
	}
	p.saved = outcome.Unsaved == nil
	if !a.Ended.IsZero() {
		p.log(ctx, *a, outcome.Failure)
	}
	return outcome.Unsaved
}

// watched adds the pass's own part to a change's two writes.
func (p *Pass) watched(due Due) change.Change {
	c, a := due.Change, due.Attempt
	a.Version = p.Reading.Version
	c.Begin = func(s *state.State) {
		due.Begin(s)
		s.EditPass(p.Feed.Name(), a.Started, func(pass *state.Pass) { pass.Wait = p.wait })
		p.editWatch(s, a.Target, func(watch *state.Watch) { watch.LastRun, watch.Seconds = a.Started, 0 })
	}
	c.End = func(s *state.State, failure error) {
		s.EditPass(p.Feed.Name(), a.Ended, func(pass *state.Pass) { pass.Inputs = "" })
		if failure == nil {
			due.Commit(s)
			s.EditPass(p.Feed.Name(), a.Ended, func(pass *state.Pass) { pass.Ran = a.Version })
		}
		p.editWatch(s, a.Target, func(watch *state.Watch) { watch.Seconds = max(0, a.Ended.Sub(a.Started).Seconds()) })
		p.advance(s, failure == nil)
	}
	return c
}

// editWatch is for a target that has had its turn.
func (p *Pass) editWatch(s *state.State, target state.Target, edit func(*state.Watch)) {
	s.EditPass(p.Feed.Name(), p.node.Store.Now(), func(pass *state.Pass) {
		if i := slices.IndexFunc(pass.Watches, func(watch state.Watch) bool { return watch.Is(target) }); i >= 0 {
			pass.Watches[i].Behind = false
			edit(&pass.Watches[i])
		}
	})
}

// advance names the version as applied once every target has it, unless an init has failed on it.
func (p *Pass) advance(s *state.State, acted bool) {
	name, now, version := p.Feed.Name(), p.node.Store.Now(), p.Reading.Version
	behind := slices.ContainsFunc(s.Passes[name].Watches, func(watch state.Watch) bool { return watch.Behind || s.Open(watch.Target) != nil })
	initFailed := s.Any(func(a state.Attempt) bool {
		return a.Kind == state.Init && !a.Running() && (a.Stage || a.Version == version)
	})
	if behind || !p.intact(s) || initFailed && name != state.TriggerFeed {
		return
	}
	s.EditPass(name, now, func(pass *state.Pass) {
		if acted || pass.Applied.Version != version {
			pass.Applied = state.Applied{Sequence: s.Sequence, Version: version, At: now}
		}
	})
}

// intact is false if the state has been lost since the review. The next pass then has to begin anew.
func (p *Pass) intact(s *state.State) bool {
	pass := s.Passes[p.Feed.Name()]
	return !pass.Lost && len(pass.Watches) == p.watches
}

func (p *Pass) log(ctx context.Context, a state.Attempt, failure error) {
	log := p.node.Logs.Hup.With("hook", a.Source)
	if a.Source == state.ConfigSetsHook {
		logUpdate(log, a, failure)
		return
	}
	next := "will retry on next iteration"
	if p.Backoff.MaxRetries > 0 && a.Failures > p.Backoff.MaxRetries {
		next = "it has used up max_retries, and waits for new metadata"
	} else if p.Backoff.Parked(a.Move) {
		next = "it waits for the next update, or for `hpc-agent retry`"
	}
	exit, ran := errors.AsType[*proc.ExitError](failure)
	switch {
	case failure == nil && a.AwaitsReboot():
	case failure == nil:
		log.Infof("Action for %s succeeded", a.Source)
	case a.CutOff:
		log.Warnf("Action for %s was interrupted; will retry on next iteration", a.Source)
	case !ran:
		log.Warnf("Action for %s failed: %v; %s", a.Source, failure, next)
	case ctx.Err() != nil:
		log.Warnf("Action for %s %v and was ended; %s", a.Source, context.Cause(ctx), next)
	default:
		log.Warnf("Action for %s exited with %d; %s", a.Source, exit.Status, next)
	}
	if ran && exit.Tail != "" {
		log.Warnf("Action for %s output: %s", a.Source, exit.Tail)
	}
}

// logUpdate is log for updates.configsets, which Python's cfn-hup has no words for.
func logUpdate(log *zap.SugaredLogger, a state.Attempt, failure error) {
	switch {
	case failure == nil && a.AwaitsReboot():
	case failure == nil:
		log.Info("The update succeeded")
	case a.CutOff:
		log.Warn("The update was interrupted")
	default:
		log.Warnf("The update failed: %s", state.Explain(failure.Error()))
	}
}

// end records how the pass has ended, and exports the values that it has committed.
func (p *Pass) end(ctx context.Context, failure error) error {
	n, name := p.node, p.Feed.Name()
	problem := n.Masker.Mask(p.ReadError)
	if failure != nil && !fault.Stopped(ctx) {
		problem = n.Store.Outputs.Keep(failure, n.Masker)
	}
	write := n.Store.Update
	if p.saved {
		write = n.Store.Note // a later pass can work all of this out again
	}
	var unexported error
	unsaved := write(ctx, func(s *state.State) {
		s.Unsaved = s.Unsaved || p.reviewed && !p.saved
		unexported = p.Feed.Export(s)
		intact := p.intact(s)
		if failure == nil {
			p.advance(s, false)
		}
		s.EditPass(name, n.Store.Now(), func(pass *state.Pass) {
			if p.wait.For != pass.Wait.For {
				pass.WaitSince = n.Store.Now()
			}
			pass.Wait, pass.Inputs = p.wait, ""
			if unexported != nil {
				problem = cmp.Or(problem, unexported.Error())
			} else if failure == nil && intact {
				pass.Inputs = p.digest(n, name)
			}
			pass.Error = fault.Steady(pass.Error, problem)
		})
	})
	return cmp.Or(unsaved, unexported)
}

// Refuse records that no pass could begin, as with a broken hook file. The next pass clears that. It returns cause.
func Refuse(ctx context.Context, n *node.Node, feed state.Feed, cause error) error {
	n.WarnIfUnsaved(n.Store.Update(ctx, func(s *state.State) {
		s.EditPass(feed, n.Store.Now(), func(pass *state.Pass) { pass.Error, pass.Inputs = n.Masker.Mask(cause.Error()), "" })
	}))
	return cause
}

// Forget empties a feed's last pass once no hook is left for it to speak of.
func Forget(ctx context.Context, n *node.Node, feed state.Feed) {
	if n.Store.Import(ctx) != nil {
		return
	}
	release, err := n.Files.PassLock(feed).Try()
	if err != nil {
		return
	}
	defer release()
	n.WarnIfUnsaved(n.Store.Update(ctx, func(s *state.State) {
		s.EditPass(feed, n.Store.Now(), func(pass *state.Pass) { *pass = state.Pass{Applied: pass.Applied} })
	}))
	if feed == state.HooksFeed {
		(&gate.Gate{Node: n}).Close(ctx)
	}
}
