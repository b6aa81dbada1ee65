package state

import (
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

const (
	// MostReboots is how many one version may get: one to bring it into force, and one to take it back.
	MostReboots = 2
	// mostDowns parks work in the middle of which the node keeps going down.
	mostDowns = 2
)

// Reboot is an attempt's part in one.
type Reboot struct {
	// Boot is the id of the boot that has to end. It is "" once the node is back, or was never to go.
	Boot string `json:"boot,omitempty"`
	// Configs are those whose `unless` has failed.
	Configs []string `json:"configs,omitempty"`
	// Compute says that this is a Slurm compute node, which may reboot whatever the settings say.
	Compute bool `json:"compute,omitempty"`
	// By is zero until the reboot has been asked for, and is then when the node is to be back.
	By time.Time `json:"by,omitzero"`
	// Wait says why it has not been asked for yet.
	Wait string `json:"wait,omitempty"`
	// Done says that the node has rebooted with this version. Final says that there is none to go back to.
	Done  bool `json:"done,omitempty"`
	Final bool `json:"final,omitempty"`
}

// Allowed reports whether the node may reboot by itself.
func (r Reboot) Allowed(settings config.Settings) bool { return r.Compute || settings.Updates.Reboot }

// PutOff are the configs of a set-up whose checks wait for a reboot.
type PutOff struct {
	Configs []string `json:"configs,omitempty"`
	// ByLoop says that updates.configsets sees to it. Otherwise it is forgotten when Boot ends.
	ByLoop bool   `json:"by_loop,omitempty"`
	Boot   string `json:"boot,omitempty"`
}

// PutOffChecks records which of the configs that an init has applied need a reboot.
func (s *State) PutOffChecks(applied, needing []string, byLoop bool) {
	left := append(Without(s.PutOff.Configs, applied), needing...)
	switch {
	case len(left) == 0:
		s.PutOff = PutOff{}
	case len(needing) > 0:
		s.PutOff, s.Inits = PutOff{Configs: left, ByLoop: byLoop || s.PutOff.ByLoop, Boot: proc.BootID()}, s.Sequence
	default:
		s.PutOff.Configs = left
	}
}

// AwaitsReboot reports whether the attempt can only go on in another boot.
func (a Attempt) AwaitsReboot() bool { return a.Reboot.Boot != "" }

// Suspend records an attempt that awaits a reboot. It has no outcome yet.
func (s *State) Suspend(a Attempt) {
	a.Process, a.Boot, a.Settled = proc.ID{}, "", s.Sequence
	s.DropTarget(a.Target)
	s.Attempts = append(s.Attempts, a)
}

// CountReboot records that a version has been given one.
func (s *State) CountReboot(version string, now time.Time) {
	const remembered = 16
	s.Reboots = append(s.Reboots[max(0, len(s.Reboots)-remembered):], version)
	s.ended = append(s.ended, Entry{At: now, Work: "reboot", Version: version, Outcome: OK})
}

// RebootsOf counts those of a version since it last succeeded.
func (s *State) RebootsOf(version string) int {
	return len(s.Reboots) - len(Without(s.Reboots, []string{version}))
}

// noticeBoot takes in that the node has gone down since an attempt was suspended or cut off.
func (s *State) noticeBoot(bootID func() string) {
	if s.PutOff.Boot != "" && !s.PutOff.ByLoop && s.PutOff.Boot != bootID() {
		s.PutOff = PutOff{}
	}
	for i := range s.Attempts {
		a := &s.Attempts[i]
		if a.AwaitsReboot() && a.Reboot.Boot != bootID() {
			a.Reboot.Boot, a.Reboot.Done = "", true
		}
		repeats := a.Followed() && a.Source != ClusterUpdate || a.Stage && a.Kind == Init
		if !repeats || a.Running() || a.Boot == "" || a.Boot == bootID() {
			continue
		}
		a.Boot = ""
		a.Downs++
		if a.Downs < mostDowns {
			continue
		}
		a.CutOff, a.Failures = false, max(a.Failures, 1)
		a.Error = "the node went down twice while this ran; if a command reboots it, use the section `reboot` in its place"
		if a.Stage {
			s.Stages.Init = Failed
		}
	}
}
