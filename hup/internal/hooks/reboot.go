package hooks

import (
	"context"

	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// staysSuspended reports whether an attempt goes on waiting for its reboot. One that has not been asked for
// gives way to a newer value, so that a node which may not reboot misses no update.
func (r *review) staysSuspended(open *state.Attempt, current *jsondoc.Value) bool {
	tried, err := r.node.Store.Blobs.Get(open.New)
	owed := open.Phase == state.Returning && open.Reboot.Allowed(r.node.Settings)
	if !open.Reboot.By.IsZero() || owed || err == nil && transition(tried, current) == "" {
		return true
	}
	reboot := open.Reboot
	open.Reboot = state.Reboot{}
	if open.Phase == state.Returning {
		r.s.PutOffChecks(nil, reboot.Configs, false) // the version that was taken back is still in force
	} else {
		open.Error, open.CutOff = "a newer version came before its reboot", true
	}
	if open.Phase == state.Returning || reboot.Final {
		open.Phase = ""
		return false
	}
	open.Phase = state.Applying // it is taken back first
	return true
}

// owesReboot reports whether this pass is to see to the checks that a set-up has put off. Only a loop's does.
func (r *review) owesReboot(h Hook) bool {
	return h.Name == state.ConfigSetsHook && r.s.PutOff.ByLoop && (r.Backoff.First > 0 || r.Backoff.Daemon)
}

// addReboot lets the change reboot the node. A first boot only puts the checks off.
func (a *action) addReboot(c *change.Change, firstBoot bool) {
	c.Reboot = func(ctx context.Context) (names []string, _ error) {
		err := a.with(ctx, a.to, func(runner proc.Runner) (err error) {
			names, err = a.move.Needing(ctx, runner)
			return err
		})
		if firstBoot {
			a.move.PutOff, names = names, nil
		}
		return names, err
	}
	c.CheckBack = func(ctx context.Context) error {
		good, _ := a.node.Store.Blobs.Get(a.attempt.Way.From)
		return a.with(ctx, good, func(runner proc.Runner) error { return a.move.CheckBack(ctx, runner) })
	}
}
