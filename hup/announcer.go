package hup

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// announcer shows a loop's Standing to status, to systemd and in the log, whenever it changes.
type announcer struct {
	store    *state.Store
	log      *zap.SugaredLogger
	notify   func(string)
	listener net.Listener
	overdue  func() bool

	mu    sync.Mutex
	entry state.Loop
}

func newAnnouncer(l *loop) *announcer {
	a := &announcer{
		store: l.Node.Store, log: l.log, notify: l.notify, overdue: l.overdue,
		entry: state.Loop{Role: l.Role, Process: proc.Self(), Wakeable: l.OwnProcess, Interval: l.interval()},
	}
	socket := "@hpc-agent/" + rand.Text()
	if listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", socket); err == nil {
		a.listener, a.entry.Socket = listener, socket
		go a.answer()
	}
	return a
}

// answer reads nothing from the caller, and tells only what anyone may know.
func (a *announcer) answer() {
	for {
		connection, err := a.listener.Accept()
		if err != nil {
			return
		}
		_ = connection.SetDeadline(time.Now().Add(time.Second))
		entry := a.change(func(*state.Loop) {})
		if a.overdue() {
			entry.Stuck = "has stopped polling"
		}
		_ = json.NewEncoder(connection).Encode(entry)
		_ = connection.Close()
	}
}

func (a *announcer) change(edit func(*state.Loop)) state.Loop {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit(&a.entry)
	return a.entry
}

func (a *announcer) polled(input feed.Input) {
	seen := state.Seen{Node: input.Node, Stack: input.Reading.Stack, Resources: input.Resources, At: input.PolledAt}
	if input.ReadError == "" {
		seen.Version, seen.Candidate, seen.Watch = input.Reading.Version, input.Reading.Candidate, input.Reading.Watch
	}
	a.change(func(loop *state.Loop) {
		if input.ReadError != "" && loop.Seen != nil {
			seen.Watch = loop.Seen.Watch
		}
		loop.LastPoll, loop.Seen = time.Now(), &seen
	})
}

// show writes nothing if known has the standing already.
func (a *announcer) show(ctx context.Context, standing state.Standing, known state.State) {
	var before state.Standing
	entry := a.change(func(e *state.Loop) { before, e.Standing = e.Standing, standing })
	if before != standing {
		line := strings.ToUpper(standing.Activity[:1]) + standing.Activity[1:]
		if before.Activity != standing.Activity {
			a.log.Info(line)
		}
		if standing.Error != "" {
			line += "; " + strings.Join(strings.Fields(state.WithoutOutput(standing.Error)), " ")
		}
		a.notify("STATUS=" + line)
	}
	stored := slices.ContainsFunc(known.Loops, func(loop state.Loop) bool { return loop.Process == entry.Process && loop.Standing == standing })
	if stored && before == standing {
		return
	}
	_ = a.store.Note(ctx, func(s *state.State) {
		// A loop that watches has taken the place of those that died.
		s.Loops = slices.DeleteFunc(s.Loops, func(loop state.Loop) bool { return loop.Process == entry.Process || loop.Dead && standing.Watches() })
		s.Loops = append(s.Loops, entry)
	})
}

func (a *announcer) close(ctx context.Context) {
	if a.listener != nil {
		_ = a.listener.Close()
	}
	_ = a.store.Note(ctx, func(s *state.State) {
		s.Loops = slices.DeleteFunc(s.Loops, func(loop state.Loop) bool { return loop.Process == proc.Self() })
	})
}

// show announces how the loop stands, with every problem that it has. An old one must not hide a newer.
func (l *loop) show(ctx context.Context) {
	l.announcer.change(func(loop *state.Loop) { loop.Interval = l.interval() })
	standing := l.standing
	problems := []string{l.trigger.pollError, l.trigger.passError}
	if standing.Watches() {
		problems = append(problems, l.cluster.pollError, l.site.pollError, l.cluster.passError, l.site.passError, l.trial.problem)
	}
	problems = slices.DeleteFunc(append(problems, l.config.problem, l.reloadError), func(text string) bool { return text == "" })
	standing.Error = l.Node.Masker.Mask(strings.Join(slices.Compact(problems), "\n"))
	switch {
	case l.site.running() || l.cluster.running() || l.trigger.running() && !l.trigger.lastPoll.PolledAt.IsZero():
		standing.Following, standing.Activity = true, "applying the metadata"
	case l.timer != nil:
		own := "following " + l.timer.Trigger
		if l.timer.Unknown != "" {
			own = "running " + l.timer.Script + " each minute"
		}
		if standing.Following || l.oldLoop != nil && standing.Activity != "" {
			own += ", and " + standing.Activity
		}
		standing.Following, standing.Activity = true, own
	}
	if standing.Activity != "" { // it is empty if the loop was stopped in its first round
		l.announcer.show(ctx, standing, l.state)
	}
}
