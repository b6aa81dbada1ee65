package v1

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// timerKey is the made-up hook under which the trigger was kept.
const timerKey = state.ClusterUpdate + "|Resources.update_trigger.Metadata"

// pass is pass.json or timer-pass.json, which anyone may read.
type pass struct {
	signed
	At        time.Time `json:"at"`
	Applied   string    `json:"applied"`
	AppliedAt time.Time `json:"applied_at"`
	Hooks     []struct {
		Name       string    `json:"name"`
		State      string    `json:"state"`
		Failures   int       `json:"failures"`
		Error      string    `json:"error"`
		LastRun    time.Time `json:"last_run"`
		Seconds    float64   `json:"seconds"`
		NextRetry  time.Time `json:"next_retry"`
		Unfinished bool      `json:"unfinished"`
	} `json:"hooks"`
	Stack     string     `json:"stack"`
	Resources []string   `json:"resources"`
	Error     string     `json:"error"`
	Wait      state.Wait `json:"wait"`
	Process   proc.ID    `json:"process"`
}

// journal is hooks.json or timer.json, which only root may read.
type journal struct {
	signed
	Values  *jsondoc.Value      `json:"values"`
	Pending map[string]*pending `json:"pending"`
}

type pending struct {
	// Base is the digest of the stored value. Once that has moved, someone has finished the work.
	Base        string         `json:"base"`
	Old         *jsondoc.Value `json:"old"`
	New         *jsondoc.Value `json:"new"`
	Lost        bool           `json:"lost"`
	Tag         string         `json:"tag"`
	Input       string         `json:"input"`
	Overtaken   bool           `json:"overtaken"`
	CutOffs     int            `json:"cut_offs"`
	Failures    int            `json:"failures"`
	Unconfirmed int            `json:"unconfirmed"`
	TimedOut    bool           `json:"timed_out"`
	Error       string         `json:"error"`
	FailedAt    time.Time      `json:"failed_at"`
}

// readJournal takes the first sound copy.
func (r *reader) readJournal(name string) (journal, error) {
	stored, err := own[journal](r, name)
	if err == nil && stored.Values.Is(jsondoc.Map) || errors.Is(err, errCloned) {
		return stored, err
	}
	stored, copyErr := own[journal](r, name+".copy")
	if copyErr == nil && stored.Values.Is(jsondoc.Map) {
		return stored, nil
	}
	return journal{}, cmp.Or(err, statefile.ErrDamaged)
}

func (r *reader) readHooks() {
	path := r.Store.Files.HookValues
	last, _ := own[pass](r, "pass")
	stored, err := r.readJournal("hooks")
	text, _ := statefile.ReadFile(path)
	values, _ := jsondoc.ParseJSON(text)
	if !values.Is(jsondoc.Map) || errors.Is(err, errCloned) {
		values = stored.Values
	}
	lost := errors.Is(err, statefile.ErrDamaged) || errors.Is(err, fs.ErrNotExist) && last.Applied != ""
	if err == nil {
		lost = !r.readNotes(values, &stored)
	}
	if err == nil || errors.Is(err, errCloned) {
		r.s.Values = state.Values{ByKey: map[string]state.BlobID{}, Replaces: statefile.Stamp(path)}
		r.s.Drop(func(a state.Attempt) bool { return a.Kind == state.Hook })
		for _, field := range values.Members() {
			r.s.Values.ByKey[field.Key] = r.put(field.Value)
		}
	}
	targets := map[string]state.Target{}
	for _, key := range slices.Sorted(maps.Keys(stored.Pending)) {
		name, watched, _ := strings.Cut(key, "|")
		if open := stored.Pending[key]; open != nil && open.Base == state.Digest(values.Get(key)) {
			targets[name] = state.Target{Kind: state.Hook, Source: name, Resource: watched}
			r.takePending(targets[name], *open, last.Process)
		}
	}
	r.takePass(last, err == nil, func(name string) state.Target {
		if target, open := targets[name]; open {
			return target
		}
		return state.Target{Kind: state.Hook, Source: name}
	})
	if lost {
		r.s.LoseValues()
	}
}

// readNotes takes in what a long pass left when it was cut off, and reports whether all of that was sound.
func (r *reader) readNotes(values *jsondoc.Value, stored *journal) (sound bool) {
	sound = true
	paths, _ := filepath.Glob(r.path("hooks.notes/[^.]*.json"))
	for _, path := range paths {
		note, err := statefile.Record[struct {
			Key     string         `json:"key"`
			Base    string         `json:"base"`
			Value   *jsondoc.Value `json:"value"`
			Attempt *pending       `json:"attempt"`
		}]{Path: path, Version: 1}.Load()
		sound = sound && err == nil
		if err != nil || note.Base != state.Digest(values.Get(note.Key)) {
			continue
		}
		if note.Value != nil {
			values.Set(note.Key, note.Value)
		}
		if stored.Pending == nil {
			stored.Pending = map[string]*pending{}
		}
		stored.Pending[note.Key] = note.Attempt
	}
	return sound
}

func (r *reader) readTimer() {
	last, _ := own[pass](r, "timer-pass")
	stored, err := r.readJournal("timer")
	if err == nil {
		version, _ := stored.Values.Get(timerKey).Scalar()
		r.s.Checkpoint = state.Checkpoint{Version: version, Known: true}
		r.s.Drop(func(a state.Attempt) bool { return a.Kind == state.Trigger })
	}
	if open := stored.Pending[timerKey]; open != nil && open.Input != "" {
		open.Input, _ = open.New.Scalar()
		open.Old, open.New, open.Lost = nil, nil, true
		r.takePending(state.TriggerTarget(), *open, last.Process)
	}
	r.takePass(last, err == nil, func(string) state.Target { return state.TriggerTarget() })
}

func (r *reader) takePending(target state.Target, open pending, worker proc.ID) {
	a := state.Attempt{
		Target: target, ID: open.Tag, Gated: true, Error: r.moveOutOfHook(open.Error), Started: open.FailedAt, Ended: open.FailedAt,
		Move: state.Move{
			Old: r.put(open.Old), New: r.put(open.New), Anywhere: open.Lost, Input: open.Input, Failures: open.Failures,
			Kills: open.CutOffs, Unconfirmed: open.Unconfirmed, Slow: open.TimedOut, Overtaken: open.Overtaken,
		},
	}
	if target.Source == state.ConfigSetsHook {
		a.Input = "" // its digest was of a command line that is gone
	}
	if open.Tag != "" {
		a.Process = cmp.Or(worker, proc.ID{PID: -1})
	}
	r.s.Sequence++
	a.Settled = r.s.Sequence
	r.s.Attempts = append(r.s.Attempts, a)
}

// takePass works the open attempts out from the results, if the journal could not be read.
func (r *reader) takePass(last pass, hasJournal bool, targetOf func(name string) state.Target) {
	s := r.s
	s.Sequence++
	passes := map[state.Feed]*state.Pass{}
	passOf := func(feed state.Feed) *state.Pass {
		if passes[feed] == nil {
			passes[feed] = &state.Pass{Stack: last.Stack, Resources: last.Resources, Wait: last.Wait, WaitSince: last.At, Error: r.moveOut(last.Error)}
		}
		return passes[feed]
	}
	for _, hook := range last.Hooks {
		target := targetOf(hook.Name)
		next := passOf(target.Feed())
		next.Watches = append(next.Watches, state.Watch{Target: target, Behind: hook.State == state.Waiting, LastRun: hook.LastRun, Seconds: hook.Seconds})
		if unfinished := hook.Unfinished || hook.Error != "" || hook.State == state.Running; unfinished && !hasJournal {
			r.takePending(target, pending{Lost: true, Failures: hook.Failures, Error: hook.Error}, last.Process)
		}
		if open := s.Open(target); open != nil {
			open.Started = cmp.Or(hook.LastRun, open.Started)
			if hook.State == state.Running {
				open.Process, open.ID = last.Process, cmp.Or(open.ID, hook.Name)
			}
		}
		if hook.State == state.Parked && target.Kind == state.Hook {
			next.Backoff.MaxRetries = hook.Failures - 1
		}
		if hook.State == state.Parked || !hook.NextRetry.IsZero() {
			next.Backoff.First = 30 * time.Second
		}
	}
	if len(last.Hooks) == 0 && last.Applied+last.Error != "" {
		passOf(targetOf("").Feed())
	}
	for feed, next := range passes {
		next.Applied = state.Applied{Version: last.Applied, At: last.AppliedAt}
		if last.AppliedAt.After(s.Init.At) {
			next.Applied.Sequence = s.Sequence
		}
		if !s.Init.At.After(last.At) {
			next.Inits = s.Inits
		}
		s.EditPass(feed, last.At, func(pass *state.Pass) { *pass = *next })
	}
}
