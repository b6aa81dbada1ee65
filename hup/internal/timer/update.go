package timer

import (
	"context"
	"fmt"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/cloud/clustertable"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// update is one run of ParallelCluster's action. That exits 0 even if Chef fails, so success needs other evidence.
type update struct {
	*Timer
	version string
	stored  state.Checkpoint
	attempt state.Attempt
	// open is the attempt before this one, if any.
	open *state.Attempt
	chef chefLog
}

func (u *update) due(open *state.Attempt, last state.Pass) *feed.Due {
	u.attempt = state.Attempt{Target: state.TriggerTarget()}
	due := &feed.Due{Done: u.done, Commit: u.commit, Continues: open != nil && open.Input == u.version}
	due.Change = change.Change{
		Attempt: &u.attempt, Class: gate.Urgent, Ready: func(ctx context.Context) state.Wait { return u.Ready(ctx, last) },
		Begin: u.begin, Apply: u.apply, Check: u.check, Explain: u.explain,
	}
	if open != nil {
		u.open = new(*open)
	}
	if due.Continues {
		u.attempt.Move, u.attempt.Error, u.attempt.Settled = open.Move, open.Error, open.Settled
	} else {
		// After a failed update, the item may still have the version that a rollback returns to.
		u.attempt.Input, u.attempt.Anywhere = u.version, open != nil
	}
	return due
}

// done spares a run. A node that booted after an update has that version already, and a run's evidence may come late.
func (u *update) done(ctx context.Context) bool {
	if u.open != nil {
		if !u.open.Unseen || u.open.Input != u.version {
			return false
		}
		item, err := u.Acknowledged(ctx)
		return err == nil && u.fresh(item, *u.open)
	}
	claimed := u.stored.Version == u.version
	if u.version == "" {
		return claimed // the cluster has had no update, so there is no item to compare with
	}
	item, err := u.Acknowledged(ctx)
	if item.Version == u.version {
		u.node.Logs.Hup.Infof("This node has acknowledged version %s already", u.version)
	}
	return item.Version == u.version || err != nil && claimed
}

// begin blanks a checkpoint that claims the version, as ParallelCluster's script does after a failure.
func (u *update) begin(s *state.State) {
	if u.stored.Version == u.version && !u.stored.Known {
		u.setCheckpoint(s, "")
	}
	s.Checkpoint.Known = true
}

func (u *update) commit(s *state.State) { u.setCheckpoint(s, u.version) }

func (u *update) setCheckpoint(s *state.State, version string) {
	s.Checkpoint = state.Checkpoint{Version: version, Known: true, Replaces: statefile.Stamp(u.node.Files.Checkpoint)}
}

func (u *update) apply(ctx context.Context) error {
	u.node.Logs.Hup.Infof("Running action for %s", state.ClusterUpdate)
	u.node.Logs.Hup.Infof("Applying version %s", u.attempt.Version)
	u.chef, u.attempt.Unseen = markChefLog(u.node.Settings.Paths), false
	return u.run(ctx, "exec "+shellquote.Join(u.Action), u.attempt.ID)
}

// check takes the item's word, as the head node does. Chef's log decides where the item is unreadable or may be old.
func (u *update) check(ctx context.Context) error {
	ending := u.chef.ending()
	if u.version == "" && ending != chefFailed {
		return nil
	}
	item, err := u.Acknowledged(ctx)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil && item.Version != u.version:
		return fmt.Errorf("%w: DynamoDB has version %s for this node, not %s", change.ErrUnconfirmed, item.Version, u.version)
	case ending == chefComplete || err == nil && u.written(item, u.attempt):
		return nil
	case ending == chefFailed:
		return fmt.Errorf("%w: Chef has failed", change.ErrUnconfirmed)
	case err != nil:
		u.attempt.Unseen = true
		return fmt.Errorf("%w: Chef's log does not say that it finished, and this node's item cannot be read: %w", change.ErrUnconfirmed, err)
	case !u.fresh(item, u.attempt):
		return fmt.Errorf("%w: this node's item in DynamoDB is from before the update", change.ErrUnconfirmed)
	}
	return nil
}

// fresh reports whether an item can only have come from this attempt's runs.
func (u *update) fresh(item clustertable.Applied, a state.Attempt) bool {
	return item.Version == u.version && (!a.Anywhere || u.written(item, a))
}

// written compares two readings of this node's own clock. Chef writes whole seconds. An item that is later
// than the run can have lasted is from before the clock was set back.
func (u *update) written(item clustertable.Applied, a state.Attempt) bool {
	at, err := time.Parse("2006-01-02 15:04:05 MST", item.Updated)
	duringRun := !at.Before(a.Started.Truncate(time.Second)) && !at.After(a.Started.Add(u.node.Settings.Timeout))
	return err == nil && duringRun && !at.After(time.Now())
}

func (u *update) explain(_ context.Context, failure error) error {
	lines, output := u.chef.since()
	if lines == "" {
		return failure
	}
	return fault.WithPrivate(failure, fault.Private{Text: "\n" + u.chef.path + " ends:\n" + lines, Output: output})
}
