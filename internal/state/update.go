package state

import "time"

// Phase is how far an attempt that can be undone has come.
type Phase string

// The phases.
const (
	Applying Phase = "applying"
	// Rebooting brings the version into force, and Returning the last good one after an undo.
	Rebooting Phase = "rebooting"
	Returning Phase = "returning"
	Checking  Phase = "checking"
	Undoing   Phase = "undoing"
)

// Way is all that an update of updates.configsets needs to go on, or to go back, without a poll.
type Way struct {
	// From is the Metadata of the version that the node leaves, and Applied are the config sets that it had of that.
	From    BlobID   `json:"from,omitempty"`
	Applied []string `json:"applied,omitempty"`
	// Sets are the config sets to apply, and Boot those that set the node up.
	Sets []string `json:"sets,omitempty"`
	Boot []string `json:"boot,omitempty"`
	// Journal names the update there. An attempt shares it with one before that is still half applied.
	Journal string `json:"journal,omitempty"`
	// Failing are the checks that failed before the update, and Slurmd says that slurmd ran then.
	Failing []string `json:"failing,omitempty"`
	Slurmd  bool     `json:"slurmd,omitempty"`
	// PutOff are the configs whose checks a set-up has put off.
	PutOff []string `json:"put_off,omitempty"`
	// Left names what it, or the failures before it, could not take back.
	Left []string `json:"left,omitempty"`
}

// Undo is how a failed attempt was taken back.
type Undo struct {
	Started time.Time `json:"started,omitzero"`
	// Done says that it has been taken back, and Sound that the last good version's commands and checks then passed.
	Done  bool `json:"done,omitempty"`
	Sound bool `json:"sound,omitempty"`
	// Rejected means that a check failed, which parks the version at once. CutOffFromSource says that this
	// was the reading of the document, which may be no fault of the version.
	Rejected         bool `json:"rejected,omitempty"`
	CutOffFromSource bool `json:"cut_off_from_source,omitempty"`
	// Blamed counts the failures at the same input that were the version's fault.
	Blamed int `json:"blamed,omitempty"`
	// Resumed counts the processes that have taken this undo up again.
	Resumed int `json:"resumed,omitempty"`
}

// LastUpdate is what the last update of updates.configsets has to say, whether it was applied or undone.
type LastUpdate struct {
	// Ill are the checks that failed both before and after it.
	Ill []string `json:"ill,omitempty"`
	// Left names what could not be taken back.
	Left []string `json:"left,omitempty"`
}

// Unfinished is the attempt that was cut off in a phase, or nil.
func (s *State) Unfinished() *Attempt {
	return s.Attempt(func(a Attempt) bool { return a.Phase != "" && !a.Running() && !a.AwaitsReboot() })
}

// Advance records how far a running attempt has come. The history hears of its failure as its undo begins.
func (s *State) Advance(a Attempt) {
	open := s.Open(a.Target)
	if open == nil {
		s.Attempts = append(s.Attempts, a)
		return
	}
	if a.Phase == Undoing && open.Phase != Undoing && open.Ended.IsZero() {
		failed := a
		failed.Phase = ""
		s.ended = append(s.ended, failed.entry())
	}
	*open = a
}

// LastGood is the Metadata that updates.configsets has last applied. Values.UpdateSets are its config sets.
func (s *State) LastGood() BlobID {
	for _, watch := range s.Passes[HooksFeed].Watches {
		if watch.Source == ConfigSetsHook {
			return s.Values.ByKey[watch.Key()]
		}
	}
	return ""
}
