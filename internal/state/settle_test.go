package state_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/state"
)

type option func(*state.Attempt)

func attempt(target state.Target, options []option) state.Attempt {
	a := state.Attempt{Target: target, Version: "1"}
	for _, edit := range options {
		edit(&a)
	}
	return a
}

func initOf(sets string, options ...option) state.Attempt {
	return attempt(state.Target{Kind: state.Init, Source: "stack", Resource: "Node", ConfigSets: strings.Split(sets, ",")}, options)
}

func signalOf(id string, options ...option) state.Attempt {
	return attempt(state.Target{Kind: state.Signal, Source: "stack", Resource: "Node", SignalID: id}, options)
}

func hookOf(name string) state.Attempt {
	return attempt(state.Target{Kind: state.Hook, Source: name}, nil)
}

func settle(s *state.State, a state.Attempt, failure string) {
	s.Sequence++
	a.Error = failure
	s.Settle(a)
}

func TestWhichSuccessEndsWhichFailure(t *testing.T) {
	t.Parallel()
	stage := func(a *state.Attempt) { a.Stage = true }
	skipped := func(a *state.Attempt) { a.Skipped = true }
	misnamed := func(a *state.Attempt) { a.Misnamed = true }
	unread := func(a *state.Attempt) { a.Version = "" }
	named := func(a *state.Attempt) { a.Named = true }
	inApp := func(a *state.Attempt) { a.Hook = "app" }
	elsewhere := func(a *state.Attempt) { a.Source = "other" }
	withinInit := func(a *state.Attempt) { a.Within = new(initOf("a").Target) }
	resource := func(name string) option { return func(a *state.Attempt) { a.Resource = name } }
	configs := func(names ...string) option { return func(a *state.Attempt) { a.Configs = names } }
	lost := state.Attempt{Target: state.Target{Kind: state.Lost, Source: "app"}}
	const stays, ends = true, false
	for name, c := range map[string]struct {
		failed, done state.Attempt
		stays        bool
	}{
		"the same init":                          {initOf("a"), initOf("a"), ends},
		"more sets":                              {initOf("a"), initOf("b,a"), ends},
		"another set":                            {initOf("a"), initOf("b"), stays},
		"another set with the same configs":      {initOf("a", configs("x")), initOf("b", configs("x", "y")), ends},
		"another set with some of the configs":   {initOf("a", configs("x", "y")), initOf("b", configs("x")), stays},
		"another stack":                          {initOf("a"), initOf("a", elsewhere), stays},
		"another resource":                       {initOf("a"), initOf("a", resource("Other")), stays},
		"bare Metadata":                          {initOf("a"), initOf("a", resource("")), ends},
		"an init with nothing to apply":          {initOf("a"), initOf("a", skipped), stays},
		"nothing to apply, after a failed read":  {initOf("a", unread), initOf("a", skipped), ends},
		"a stage whose document has moved":       {initOf("a", stage), initOf("a", stage, elsewhere), ends},
		"a stage on a document that was named":   {initOf("a", stage), initOf("a", stage, elsewhere, named), stays},
		"a stage whose set's name is mended":     {initOf("typo", stage, misnamed), initOf("a", stage), ends},
		"a stage with another set":               {initOf("a", stage), initOf("b", stage), stays},
		"a signal, after an init":                {initOf("a"), signalOf("x"), stays},
		"the same signal":                        {signalOf("x"), signalOf("x"), ends},
		"another id":                             {signalOf("x"), signalOf("y"), stays},
		"any id, after an unknown one":           {signalOf(""), signalOf("y"), ends},
		"the signal stage under another id":      {signalOf("x", stage), signalOf("y", stage), ends},
		"an init, after a signal":                {signalOf("x"), initOf("a"), stays},
		"the init that had sent the FAILURE":     {signalOf("x", withinInit), initOf("a"), ends},
		"another init than had sent the FAILURE": {signalOf("x", withinInit), initOf("b"), stays},
		"the hook that had sent the FAILURE":     {signalOf("x", inApp), hookOf("app"), ends},
		"another hook than had sent the FAILURE": {signalOf("x", inApp), hookOf("other"), stays},
		"a hook that ignores its init's failure": {initOf("a", inApp), hookOf("app"), stays},
		"a hook that had misnamed a set":         {initOf("typo", inApp, misnamed), hookOf("app"), ends},
		"an init, after a hook":                  {hookOf("app"), initOf("a"), stays},
		"another hook":                           {hookOf("app"), hookOf("other"), stays},
		"the hook whose state was lost":          {lost, hookOf("app"), ends},
		"an init, after a loss":                  {lost, initOf("a"), stays},
	} {
		var s state.State
		settle(&s, c.failed, "broken")
		settle(&s, c.done, "")
		assert.Equal(t, c.stays, len(s.Attempts) > 0, name)
	}
}

func TestSetsAreMendedOneByOne(t *testing.T) {
	t.Parallel()
	var s state.State
	settle(&s, initOf("a,b"), "broken")
	settle(&s, initOf("a"), "")
	require.Len(t, s.Attempts, 1)
	assert.Equal(t, []string{"b"}, s.Attempts[0].ConfigSets)
	settle(&s, initOf("b"), "")
	assert.Empty(t, s.Attempts)
}

func TestAHookDoesNotEndTheFailureThatItSignalsInTheSameRun(t *testing.T) {
	t.Parallel()
	s, hook, now := state.State{Sequence: 1}, hookOf("app"), time.Now()
	s.Begin(&hook, now)
	settle(&s, signalOf("x", func(a *state.Attempt) { a.Hook, a.Started = "app", now.Add(-time.Hour) }), "FAILURE")
	settle(&s, hook, "")
	require.Len(t, s.Attempts, 1)
	assert.Equal(t, state.Signal, s.Attempts[0].Kind)
}

func TestSuccessLeavesTheSameWorkRunningElsewhere(t *testing.T) {
	t.Parallel()
	s, running := state.State{}, initOf("a")
	s.Begin(&running, time.Now())
	settle(&s, initOf("a"), "")
	assert.Equal(t, []state.Attempt{running}, s.Attempts)
}

func TestASetUpThatFailsAgainInAHookIsStillTheSetUp(t *testing.T) {
	t.Parallel()
	var s state.State
	settle(&s, initOf("a", func(a *state.Attempt) { a.Stage = true }), "first")
	settle(&s, initOf("a", func(a *state.Attempt) { a.Hook = "app" }), "second")
	require.Len(t, s.Attempts, 1)
	left := s.Attempts[0]
	assert.Equal(t, []any{"second", "", true}, []any{left.Error, left.Hook, left.Stage})
}

func TestOnlyTheOldestFailuresGiveWayAndNeverAHooks(t *testing.T) {
	t.Parallel()
	var s state.State
	settle(&s, hookOf("app"), "broken")
	for i := range 150 {
		settle(&s, initOf(fmt.Sprint(i)), "broken")
	}
	require.Len(t, s.Attempts, 101)
	assert.Equal(t, state.Hook, s.Attempts[0].Kind)
	assert.Equal(t, []string{"50"}, s.Attempts[1].ConfigSets)
}
