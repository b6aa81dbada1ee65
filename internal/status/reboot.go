package status

import (
	"cmp"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/state"
)

// readReboot tells a node that is rebooting from one that waits to, and from one that may not.
func (j *judge) readReboot() {
	var reboot state.Reboot
	if open := j.s.Attempt(func(a state.Attempt) bool { return a.Phase == state.Rebooting || a.Phase == state.Returning }); open != nil {
		reboot = open.Reboot
	} else if len(j.s.PutOff.Configs) > 0 && !j.s.Any(func(a state.Attempt) bool { return a.Source == state.ConfigSetsHook }) {
		reboot.Configs = j.s.PutOff.Configs
	} else {
		return
	}
	needs := "it needs a reboot, for " + strings.Join(reboot.Configs, ", ")
	switch {
	case !reboot.By.IsZero():
		j.RebootBy, j.Partial, j.Waiting = reboot.By, "it is rebooting for an update", "it is rebooting for an update"
		return
	case reboot.Done && reboot.Boot == "":
		return
	case reboot.Boot == "" && j.s.PutOff.ByLoop && !j.unfollowed:
		needs += ", and reboots when it is first idle"
	case reboot.Boot == "" || j.unfollowed:
		j.NeedsReboot, needs = true, needs+"; reboot it"
	case !reboot.Allowed(j.around.Settings):
		j.NeedsReboot, needs = true, needs+"; reboot it, or set updates.reboot: true"
	case reboot.Wait != "":
		needs += ", and waits: " + reboot.Wait
	}
	j.Partial, j.Waiting, j.Held = needs, cmp.Or(j.Waiting, needs), true
	if !j.NeedsReboot {
		j.Detail = cmp.Or(j.Detail, Deferred)
	}
}
