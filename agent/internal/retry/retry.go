// Package retry does failed, parked and waiting work again now, or dismisses failures if asked to.
package retry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/bootstrap"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/move"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Options change what a retry does.
type Options struct {
	// Force goes ahead in spite of jobs and pauses.
	Force bool
	// Dismiss forgets every failure but a hook's, without trying the work again. Nothing else forgets one.
	Dismiss bool
	// Repair applies updates.configsets again, over whatever has drifted.
	Repair bool
}

// Item is one piece of work, and what became of it.
type Item struct {
	Work string `json:"work"`
	// Outcome is ok, failed, waiting or dismissed.
	Outcome string `json:"outcome"`
	Reason  string `json:"reason,omitempty"`
}

type retry struct {
	Options
	node  *node.Node
	items []Item
	// obstacles say, by the work's name, why it cannot be redone.
	obstacles map[string]string
}

const (
	// DismissAdvice ends the reason for a failure that no retry can clear.
	DismissAdvice = "to forget this failure, check the node and run `hpc-agent retry --dismiss`"
	initUnknown   = "no record says whether it has run; `hpc-agent once` runs it"
	loopDied      = "it died; start it again if the node is to follow updates"
)

// Run goes in the order of a boot. An init that failed in a hook comes last, as the hook may mend it.
func Run(ctx context.Context, n *node.Node, options Options) ([]Item, error) {
	r := &retry{Options: options, node: n, items: []Item{}, obstacles: map[string]string{}}
	if change.InHook(ctx, n) {
		return nil, fault.Inputf("a hook cannot call retry, which would wait for that hook to end")
	}
	n.Settings.TrustedMetadata = "" // nobody named a document for this command, so its writers are checked
	defer status.ReportOnce(ctx, n, nil)
	if r.Dismiss {
		err := n.Store.Update(ctx, r.dismiss)
		return r.items, err
	}
	if r.Repair && (len(n.Settings.Updates.ConfigSets) == 0 || !n.Settings.CatchesUp()) {
		return nil, fault.Inputf("--repair applies updates.configsets of a document again, and this node has none; run `hpc-agent once`")
	}
	if err := n.Store.Update(ctx, r.askForRepair); err != nil {
		return r.items, err
	}
	r.redoAll(ctx, func(_ *state.State, a state.Attempt) bool { return a.Hook == "" })
	r.redoHooks(ctx)
	r.redoAll(ctx, func(s *state.State, a state.Attempt) bool { return a.Hook != "" && !inOpenHook(s, a) })
	r.recheck(ctx)
	r.listWhatStays(ctx)
	r.listDrift(ctx)
	return r.items, context.Cause(ctx)
}

// recheck looks whether a node that was ill before its last update has been mended.
func (r *retry) recheck(ctx context.Context) {
	s, _ := r.node.Store.Load(ctx)
	if len(s.LastUpdate.Ill) == 0 {
		return
	}
	if err := move.Recheck(ctx, r.node, s); err != nil {
		r.add("checks", state.Failed, err)
	} else {
		r.add("checks", state.OK, nil)
	}
}

// askForRepair leaves its request on record, so that the loop sees to it if it has to wait.
func (r *retry) askForRepair(s *state.State) {
	if r.Repair {
		s.Repair, s.Inits = true, s.Sequence
	}
}

// listDrift names what a repair has not reached.
func (r *retry) listDrift(ctx context.Context) {
	s, _ := r.node.Store.Load(ctx)
	if !r.Repair || s.Repair || s.Any(state.Attempt.Followed) {
		return
	}
	if left := r.node.NoteDrift(ctx, s); len(left) > 0 {
		r.add("drift", state.Failed, "no config of updates.configsets writes "+strings.Join(left, ", ")+"; `hpc-agent once` applies the others")
	}
}

func isFailure(a state.Attempt) bool { return !a.Running() && !a.Followed() }

// inOpenHook reports whether a failure is a part of a hook that is yet to succeed.
func inOpenHook(s *state.State, a state.Attempt) bool {
	results := s.Results(state.Target{Kind: state.Hook, Source: a.Hook}.Feed(), time.Now())
	return slices.ContainsFunc(results, func(hook state.Result) bool { return hook.Source == a.Hook && hook.Unfinished })
}

func (r *retry) add(work, outcome string, reason any) {
	item := Item{Work: work, Outcome: outcome}
	if reason != nil {
		item.Reason = r.node.Masker.Mask(r.node.Store.Outputs.Reveal(fmt.Sprint(reason)))
	}
	r.items = append(r.items, item)
}

func (r *retry) dismiss(s *state.State) {
	if s.Stages.Init == state.Unknown {
		s.Stages, s.SetUp = state.Stages{Init: state.Dismissed, Signalled: true}, true
		r.add("init", state.Dismissed, initUnknown)
	}
	for _, a := range slices.Clone(s.Attempts) {
		if isFailure(a) && !inOpenHook(s, a) {
			s.Dismiss(a, time.Now())
			r.add(a.String(), state.Dismissed, a.Error)
		}
	}
	for _, feed := range append(state.HookFeeds(), state.TriggerFeed) {
		for _, hook := range s.Results(feed, time.Now()) {
			if hook.Error != "" && hook.State != state.Running {
				r.add(hook.String(), state.Waiting, "only its success ends this failure; run `hpc-agent retry`")
			}
		}
	}
	for _, loop := range s.Loops {
		if loop.Dead {
			r.add("loop "+string(loop.Role), state.Dismissed, loopDied)
		}
	}
	s.Loops = slices.DeleteFunc(s.Loops, func(loop state.Loop) bool { return loop.Dead })
}

// listWhatStays reports the failures that could not be redone, unless other work has mended them since.
func (r *retry) listWhatStays(ctx context.Context) {
	s, _ := r.node.Store.Load(ctx)
	keep := func(work, reason string) { r.add(work, state.Failed, reason+"\n"+DismissAdvice) }
	for _, a := range s.Attempts {
		if obstacle, found := r.obstacles[a.String()]; found && isFailure(a) {
			keep(a.String(), obstacle)
		}
	}
	if s.Stages.Init == state.Unknown {
		keep("init", initUnknown)
	}
	replaced := slices.ContainsFunc(s.Loops, func(loop state.Loop) bool { return !loop.Dead && loop.Watches() })
	for _, loop := range s.Loops {
		if loop.Dead && !replaced {
			keep("loop "+string(loop.Role), loopDied)
		}
	}
}

// redoAll looks at the state afresh each time, since one success may mend several failures.
func (r *retry) redoAll(ctx context.Context, wanted func(*state.State, state.Attempt) bool) {
	var tried []string
	for ctx.Err() == nil {
		s, _ := r.node.Store.Load(ctx)
		failures := slices.DeleteFunc(slices.Clone(s.Attempts), func(a state.Attempt) bool {
			return !isFailure(a) || !wanted(&s, a) || slices.Contains(tried, a.String())
		})
		if len(failures) == 0 {
			return
		}
		order := []state.Kind{state.Install, state.Init, state.Signal, state.UserData, state.Lost}
		first := slices.MinFunc(failures, func(a, b state.Attempt) int { return slices.Index(order, a.Kind) - slices.Index(order, b.Kind) })
		tried = append(tried, first.String())
		r.redo(ctx, s, first)
	}
}

func (r *retry) redo(ctx context.Context, s state.State, failed state.Attempt) {
	work, n := failed.String(), *r.node
	call, obstacle := way(ctx, &n, s, failed)
	if obstacle != "" {
		r.obstacles[work] = obstacle
		return
	}
	engine, class := change.NewEngine(&n), gate.Asked
	engine.Gate.Force = r.Force
	if failed.Kind == state.Init {
		// It is treated as a hook would be, unless the node has never been set up.
		class = gate.ClassOf(failed.Hook)
		if !s.SetUp {
			class = gate.FirstBoot
		}
		defer engine.Gate.Close(ctx)
	}
	if wait := admit(ctx, engine, class); wait.For != "" {
		r.add(work, state.Waiting, wait.Reason)
		return
	}
	var err error
	if call == nil {
		err = bootstrap.Redo(ctx, &n, failed.Kind)
	} else {
		limited, cancel := fault.WithTimeout(ctx, n.Settings.Timeout)
		defer cancel()
		again := call.Attempt(&n)
		again.Hook = failed.Hook
		err = call.Run(limited, engine, &again, class).Failure
	}
	// What the metadata no longer has, or never had, can be neither redone nor mended.
	s, _ = n.Store.Load(ctx)
	left := s.Attempt(func(a state.Attempt) bool { return isFailure(a) && a.String() == work })
	switch {
	case left != nil && (left.Misnamed || err == nil):
		r.obstacles[work] = cmp.Or(err, cfninit.ErrNoInit).Error()
	case err != nil:
		r.add(work, state.Failed, err)
	default:
		r.add(work, state.OK, nil)
	}
}

// admit does not keep the pass lock, as a command may call cfn-hup. The running attempt keeps the loop away.
func admit(ctx context.Context, engine *change.Engine, class gate.Class) state.Wait {
	n := engine.Node
	if class == gate.Asked {
		return state.Wait{}
	}
	release, err := n.Files.PassLock(state.HooksFeed).Wait(ctx, func() { n.Logs.Hup.Info("Waiting for a pass to end") })
	if err != nil {
		return state.Wait{For: state.ForFile, Reason: err.Error()}
	}
	defer release()
	return engine.Gate.Admit(ctx, class)
}

// way points n at what a failure called. It returns the call that redoes it, nil for a stage, or why nothing can.
func way(ctx context.Context, n *node.Node, s state.State, failed state.Attempt) (_ *cfninit.Call, obstacle string) {
	configured := failed.Stage && bootstrap.Stages{}.AsksForInit(n.Settings)
	misnamed := failed.Misnamed || failed.Refused && failed.Version == ""
	switch {
	case failed.Kind == state.Install, failed.Kind == state.Signal && failed.Stage && n.Settings.Init.Signal != "":
		return nil, ""
	case failed.Kind == state.Signal && failed.Redo != nil:
		reachAsBefore(n, failed)
		n.Settings.Init.Signal = failed.Resource
		return nil, ""
	case failed.Kind == state.Signal:
		return nil, failed.Error + "\nif the stack still waits, send SUCCESS with `cfn-signal`"
	case failed.Kind != state.Init:
		return nil, failed.Error
	case configured && failed.Source == "":
		return nil, "" // an imported failure may say no more than that
	case configured && misnamed && !failed.Named && !s.SetUp:
		return nil, "" // a wrong name in the config file may have been mended since
	case failed.Redo == nil:
		return nil, "its keys, parameters or input were not stored; run the same command again"
	}
	call := cfninit.Again(n, failed)
	if failed.Redo.Operand {
		// A refusal here leaves the first error on record.
		if _, err := call.ReadFile(ctx, n); err != nil {
			return nil, fmt.Sprintf("%v\nmend that, or check the file and run the same command again", err)
		}
	}
	if !failed.Stage {
		return &call, ""
	}
	reachAsBefore(n, failed)
	n.Settings.Init.Resource, n.Settings.Init.ConfigSets = failed.Resource, failed.ConfigSets
	return nil, ""
}

// reachAsBefore points a stage at the stack that the attempt called.
func reachAsBefore(n *node.Node, a state.Attempt) {
	init := &n.Settings.Init
	n.Settings.Region, init.Stack, init.Role, init.URL = cmp.Or(a.Redo.Region, n.Settings.Region), a.Redo.Stack, a.Redo.Role, a.Redo.URL
}

func (r *retry) redoHooks(ctx context.Context) {
	n, hooks := r.node, hup.ForNode(r.node)
	hooks.Force = r.Force
	before, _ := n.Store.Load(ctx)
	if timer := hooks.Timer(); timer.Unknown == "" && before.FollowsTrigger() {
		summary, err := hooks.PassTrigger(ctx, timer)
		r.addPass(before, summary, err)
	}
	config, report := hooks.Load(n.Settings.Paths.Cfn, hup.Needs{})
	passed := slices.ContainsFunc(state.HookFeeds(), func(feed state.Feed) bool { return before.Passes[feed].Sequence > 0 })
	switch err := report.Err(); {
	case config.NoHookFiles:
		hooks.Forget(ctx)
	case err != nil:
		r.add("hooks", state.Failed, hooks.Refuse(ctx, err))
	case passed || r.Repair: // a first pass would be no retry
		summary, err := hooks.Pass(ctx, config)
		r.addPass(before, summary, err)
	}
}

func (r *retry) addPass(before state.State, summary hup.Summary, err error) {
	if err := cmp.Or(err, summary.Error); err != nil {
		r.add("hooks", state.Failed, err)
	}
	for _, hook := range summary.Results {
		same := func(watch state.Watch) bool { return watch.Source == hook.Source && watch.LastRun.Equal(hook.LastRun) }
		ran := !hook.LastRun.IsZero() && !slices.ContainsFunc(before.Passes[hook.Feed()].Watches, same)
		switch {
		case hook.State == state.Waiting && summary.Wait.For != "":
			r.add(hook.String(), state.Waiting, summary.Wait.Reason)
		case hook.Error != "":
			r.add(hook.String(), state.Failed, hook.Error)
		case ran:
			r.add(hook.String(), state.OK, nil)
		}
	}
}
