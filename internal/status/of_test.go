package status_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

// facts are the arguments of status.Of.
type facts struct {
	state.State
	status.Surroundings
}

// finding is the part of a Status that the table names. Error and Partial need only be contained.
type finding struct{ State, Applied, Detail, Error, Partial string }

func TestOf(t *testing.T) {
	t.Parallel()
	now, process := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC), proc.ID{PID: 7}
	app, cluster := state.Target{Kind: state.Hook, Source: "app"}, state.Target{Kind: state.Hook, Source: state.ClusterUpdate}
	inits, trigger := state.Target{Kind: state.Init}, state.TriggerTarget()
	type given []func(*facts)
	setUp := func(f *facts) {
		f.SetUp, f.Init = true, state.Applied{Sequence: 1, Version: "1", At: now.Add(time.Hour)}
	}
	passed := func(target state.Target, version string) func(*facts) {
		return func(f *facts) {
			f.Sequence += 10
			f.EditPass(target.Feed(), now, func(pass *state.Pass) {
				pass.Watches, pass.Inits = []state.Watch{{Target: target}}, 1
				pass.Applied = state.Applied{Sequence: f.Sequence, Version: version, At: now}
			})
		}
	}
	pass := func(edit func(*state.Pass)) func(*facts) {
		return func(f *facts) { f.EditPass(state.HooksFeed, now, edit) }
	}
	waits := func(what string) func(*facts) {
		return pass(func(pass *state.Pass) { pass.Wait = state.Wait{For: what, Reason: "why"} })
	}
	open := func(a state.Attempt) func(*facts) { return func(f *facts) { f.Attempts = append(f.Attempts, a) } }
	failed := func(target state.Target) func(*facts) {
		return open(state.Attempt{Target: target, Error: "broken", Move: state.Move{Failures: 1}})
	}
	loop := func(l state.Loop) func(*facts) { return func(f *facts) { f.Loops = append(f.Loops, l) } }
	paused := func(left time.Duration) func(*facts) {
		return func(f *facts) { f.Pauses = []state.Pause{{Until: now.Add(left)}} }
	}
	following, hooked := state.Standing{Following: true}, passed(app, "2")
	byHand := func(f *facts) {
		f.Settings.Metadata, f.Init = "doc", state.Applied{Sequence: 20, Version: "3", Document: "doc"}
	}
	unreadable := pass(func(pass *state.Pass) { pass.Error = "unreadable" })
	for name, c := range map[string]struct {
		given
		finding
	}{
		"nothing":             {nil, finding{State: "not-run"}},
		"an init":             {given{setUp}, finding{State: "ok", Applied: "1"}},
		"a part of an init":   {given{setUp, func(f *facts) { f.Init.InPart = true }}, finding{State: "ok"}},
		"a skipped init":      {given{hooked, func(f *facts) { f.Stages.SkippedInit = true }}, finding{State: "not-run", Applied: "2"}},
		"a running init":      {given{open(state.Attempt{Target: inits, Process: process})}, finding{"running", "", "applying", "", "init is running"}},
		"a failed init":       {given{failed(inits)}, finding{State: "failed", Error: "broken"}},
		"optional work":       {given{setUp, open(state.Attempt{Target: inits, Error: "broken", Optional: true})}, finding{"degraded", "1", "", "broken", ""}},
		"a boot cut off":      {given{setUp, open(state.Attempt{Target: inits, CutOff: true})}, finding{"not-run", "1", "", "", "shutdown"}},
		"a lost record":       {given{func(f *facts) { f.Stages.Init = state.Unknown }}, finding{State: "degraded", Error: "was lost"}},
		"an unreadable state": {given{func(f *facts) { f.Problems = []string{"denied"} }}, finding{State: "degraded", Error: "denied"}},
		"user data goes on": {
			given{setUp, func(f *facts) { f.ParallelCluster, f.CloudInit = true, true }}, finding{"running", "1", "applying", "", "user data"},
		},

		"a pass, dated before its init": {given{setUp, hooked}, finding{State: "ok", Applied: "2"}},
		"an init after the pass":        {given{hooked, byHand}, finding{"ok", "2", "", "", "outside an update"}},
		"a running hook":                {given{hooked, open(state.Attempt{Target: app, Process: process})}, finding{"ok", "2", "applying", "", "hook app is running"}},
		"a failed hook":                 {given{hooked, failed(app)}, finding{"degraded", "2", "", "hook app: broken", "has not finished"}},
		"a failed init in a hook":       {given{hooked, open(state.Attempt{Target: inits, Hook: "app", Error: "broken"})}, finding{"degraded", "2", "", "the last update failed", ""}},
		"a failed hook, since removed":  {given{setUp, failed(app)}, finding{State: "ok", Applied: "1"}},
		"one feed ahead of the other":   {given{hooked, passed(cluster, "3")}, finding{"ok", "2", "", "", "only some hooks have applied version 3"}},
		"both feeds":                    {given{hooked, passed(cluster, "2")}, finding{State: "ok", Applied: "2"}},
		"the trigger alone":             {given{passed(trigger, "v1")}, finding{State: "ok", Applied: "v1"}},
		"the trigger beside hooks":      {given{hooked, passed(trigger, "v1")}, finding{State: "ok", Applied: "2"}},
		"a failed trigger":              {given{hooked, passed(trigger, "v1"), failed(trigger)}, finding{"degraded", "2", "", "broken", "has not finished"}},

		"a wait for jobs":  {given{hooked, waits(state.ForJobs)}, finding{State: "ok", Applied: "2", Detail: "deferred"}},
		"a wait for Slurm": {given{hooked, waits(state.ForScheduler)}, finding{"degraded", "2", "deferred", "waiting: why", ""}},
		"a pause":          {given{hooked, paused(time.Second)}, finding{State: "ok", Applied: "2", Detail: "paused"}},
		"an expired pause": {given{hooked, paused(0)}, finding{State: "ok", Applied: "2"}},

		"a pass that could not read": {given{hooked, unreadable}, finding{"degraded", "2", "", "unreadable", ""}},
		"a loop that has read since": {given{hooked, unreadable, loop(state.Loop{Process: process, Standing: following})}, finding{State: "ok", Applied: "2"}},
		"a dead loop":                {given{hooked, loop(state.Loop{Dead: true})}, finding{"degraded", "2", "", "died", ""}},
		"a dead loop's successor":    {given{hooked, loop(state.Loop{Dead: true}), loop(state.Loop{Standing: following})}, finding{State: "ok", Applied: "2"}},
		"a stuck loop":               {given{hooked, loop(state.Loop{Standing: following, Stuck: "hangs"})}, finding{"degraded", "2", "", "updates are missed", ""}},
		"a change without a hook": {
			given{setUp, loop(state.Loop{Standing: state.Standing{NoHook: true}, Seen: &state.Seen{Version: "2"}})},
			finding{"degraded", "1", "no-hook", "nothing applies it", ""},
		},
	} {
		var f facts
		for _, edit := range c.given {
			edit(&f)
		}
		got := status.Of(f.State, f.Surroundings, now)
		assert.Equal(t, []string{c.State, c.Applied, c.Detail}, []string{got.State, got.Applied, got.Detail}, name)
		for _, text := range [][2]string{{c.Error, got.Error}, {c.Partial, got.Partial}} {
			assert.Contains(t, text[1], text[0], name)
			assert.Equal(t, text[0] == "", text[1] == "", "%s: %s", name, text[1])
		}
	}
}

func TestOfPutsConditionsFirstAndThenTheNewestFailureWhateverTheClock(t *testing.T) {
	t.Parallel()
	now, inits := time.Now(), state.Target{Kind: state.Init}
	s := state.State{Attempts: []state.Attempt{
		{Target: inits, Error: "older", Settled: 1, Ended: now.Add(time.Hour)}, {Target: inits, Error: "newer", Settled: 2, Ended: now},
	}}
	assert.Equal(t, "present\nnewer\nolder", status.Of(s, status.Surroundings{Problems: []string{"present"}}, now).Error)
}
