package hooks

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/move"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// addMove makes an action of updates.configsets a move between versions, which is checked and can be undone.
func (a *action) addMove(due *feed.Due, open *state.Attempt) {
	settings := a.node.Settings
	stored, readable := a.values.get(a.hook)
	way := state.Way{From: stored.id, Applied: a.s.Values.UpdateSets, Sets: settings.UpdateSets(a.to), Boot: a.s.Init.SetUpWith, PutOff: a.s.PutOff.Configs}
	good := readable && !a.setUpHasFailed() && due.Class != gate.FirstBoot && !a.onlyReboots
	way.Journal = rand.Text()
	if open != nil && open.Way.Journal != "" && !open.Undo.Done {
		way.Journal = open.Way.Journal
	}
	if open != nil && !due.Continues {
		way.Left = open.Way.Left
	}
	switch {
	case open != nil && stored.id == "" && !open.Undo.Done:
		way.From, way.Applied, good = open.New, way.Sets, false // all that the node has is half of that
	case open != nil && open.Way.From == stored.id && open.Way.Applied != nil:
		way.Applied = open.Way.Applied
	}
	a.attempt.Way, a.attempt.Undo = way, state.Undo{Blamed: a.attempt.Undo.Blamed, Rejected: a.attempt.Undo.Rejected}
	a.attempt.Reboot = state.Reboot{}
	setsUp := due.Class == gate.FirstBoot && open == nil
	// In ParallelCluster's own stack the config sets are Chef's update, which it rolls back itself.
	if setsUp || !settings.CatchesUp() {
		return
	}
	a.move = &move.Move{Node: a.node, Attempt: &a.attempt, Readable: a.readable}
	a.addSteps(&due.Change, good, due.Class != gate.FirstBoot)
	queue := settings.Queue()
	vanished := slices.Contains(way.Applied, queue) && !slices.Contains(way.Sets, queue) // what it leaves is to be named
	if open == nil && good && !vanished && !a.s.Repair && len(state.Without(way.Sets, way.Applied)) == 0 {
		a.addSkip(due, stored.content)
	}
}

// addSkip commits a version without running anything, if the node's own part of it is as before.
func (a *action) addSkip(due *feed.Due, applied *jsondoc.Value) {
	due.Done = func(context.Context) bool {
		if !plan.SameFor(applied, a.to, a.attempt.Way.Sets) {
			return false
		}
		a.log.Infof("Version %s changes none of this node's configs", a.Reading.Version)
		a.skipped = true
		return true
	}
	due.Commit = func(s *state.State) {
		if a.skipped {
			values{a.node, s}.set(a.hook, a.to)
			a.keepConfigs(s, applied)
		} else {
			a.commit(s)
		}
	}
}

// keepConfigs has the selected configs count as applied from the new Metadata too.
func (a *action) keepConfigs(s *state.State, applied *jsondoc.Value) {
	if s.Configs.Digest != state.Digest(applied) {
		return
	}
	var same []string
	for _, name := range s.Configs.Names {
		if jsondoc.Equal(applied.Get(plan.InitKey, name), a.to.Get(plan.InitKey, name)) {
			same = append(same, name)
		}
	}
	s.Configs = state.Configs{Digest: state.Digest(a.to), Names: same}
}

func (a *action) addSteps(c *change.Change, undoes, settles bool) {
	c.After = a.move.End
	c.Check = func(ctx context.Context) error {
		var settle time.Duration
		if settles {
			settle = a.node.Settings.Updates.Settle
		}
		return a.with(ctx, a.to, func(runner proc.Runner) error { return a.move.Check(ctx, runner, settle) })
	}
	a.addReboot(c, !settles)
	if undoes {
		c.Undo = a.undo
	}
}

// undo gives its commands the surroundings of an update to the last good version.
func (a *action) undo(ctx context.Context) error {
	n := a.node
	good, _ := n.Store.Blobs.Get(a.attempt.Way.From)
	a.from, a.to = value{content: a.to}, good
	err := a.with(ctx, good, func(runner proc.Runner) error { return a.move.Undo(ctx, runner) })
	cfninit.RememberUndone(ctx, n, a.attempt.Way, a.move.Good())
	n.WarnIfUnsaved(n.Store.Note(ctx, func(s *state.State) { s.LastUpdate = a.move.Outcome() }))
	return err
}

// with runs commands as a part of the action. A cfn-get-metadata among them gets this Metadata, if the disk can take it.
func (a *action) with(ctx context.Context, shown *jsondoc.Value, run func(proc.Runner) error) error {
	var document []byte
	if a.node.Settings.Metadata != "" && shown != nil {
		document, _ = shown.MarshalJSON()
	}
	exchange, _ := a.node.NewExchange(ctx, a.hook.Target(), "", document)
	defer exchange.Remove()
	return run(within{a.node.Runner, a.command(exchange)})
}

// readable reads the document anew, a few times. A service that asks for patience can be reached.
func (a *action) readable(ctx context.Context) error {
	policy := retry.Policy{Attempts: 3, Fixed: time.Second, Each: 20 * time.Second}
	return policy.Do(ctx, "reading the document", func(ctx context.Context) error {
		source, err := a.node.Source(ctx, a.config.Main.Target(), a.log)
		if err != nil {
			return err
		}
		if stack, ok := source.(*metadata.Stack); ok {
			stack.Client.Policy.Attempts = 1
		}
		if _, err = source.Read(ctx, a.watched.Resource); retry.IsThrottled(err) {
			return nil
		}
		return err
	})
}

// Resume implements feed.Resumer.
func (f Feed) Resume(s state.State, open state.Attempt) feed.Due {
	n := f.Node
	a := &action{review: &review{node: n, name: f.Feed, config: f.Config, s: &s}, hook: Hook{Name: open.Source, Path: open.Resource}, attempt: open}
	a.log = n.Logs.Hup.With("hook", open.Source)
	a.log.Infof("Going on with version %s, which was %s", open.Version, open.Phase)
	a.watched, _ = ParsePath(open.Resource)
	a.from.content, _ = n.Store.Blobs.Get(open.Old)
	a.to, _ = n.Store.Blobs.Get(open.New)
	a.move = &move.Move{Node: n, Attempt: &a.attempt, Readable: a.readable, ResumedAt: open.Phase}
	due := feed.Due{Change: change.Change{Attempt: &a.attempt}, Commit: a.commit}
	a.addSteps(&due.Change, !open.Reboot.Final, true)
	return due
}
