package watcher

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/record"
)

// announcer shows a loop's Standing to status, to systemd and in the log, whenever it changes.
type announcer struct {
	file     statefile.Record[record.Loop]
	files    record.Files
	log      *zap.SugaredLogger
	notify   func(string)
	listener net.Listener
	overdue  func() bool
	// stamp is that of the record as it was last saved.
	stamp string

	mu    sync.Mutex
	entry record.Loop
}

func newAnnouncer(l *loop) *announcer {
	a := &announcer{
		file: l.Node.Files.Loop(l.Role), files: l.Node.Files, log: l.log, notify: l.notify, overdue: l.overdue,
		entry: record.Loop{Role: l.Role, Process: proc.Self(), Wakeable: l.OwnProcess},
	}
	socket := "@hpc-agent/" + rand.Text()
	if listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", socket); err == nil {
		a.listener, a.entry.Socket = listener, socket
		go a.answer()
	}
	return a
}

// answer reads nothing from the caller, and tells only what the record would.
func (a *announcer) answer() {
	for {
		connection, err := a.listener.Accept()
		if err != nil {
			return
		}
		_ = connection.SetDeadline(time.Now().Add(time.Second))
		entry := a.change(func(*record.Loop) {})
		if a.overdue() {
			entry.Stuck = "has stopped polling"
		}
		_ = json.NewEncoder(connection).Encode(entry)
		_ = connection.Close()
	}
}

func (a *announcer) change(edit func(*record.Loop)) record.Loop {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit(&a.entry)
	return a.entry
}

func (a *announcer) polled(input hook.Input) {
	seen := record.Seen{Node: input.Node, Stack: input.Reading.Stack, Resources: input.Config().Resources(), At: input.PolledAt}
	if input.ReadError == "" {
		seen.Version, seen.Candidate = input.Reading.Version, input.Reading.Candidate
	}
	a.change(func(loop *record.Loop) { loop.LastPoll, loop.Seen = time.Now(), &seen })
}

func (a *announcer) show(standing record.Standing) {
	var before record.Standing
	entry := a.change(func(e *record.Loop) { before, e.Standing = e.Standing, standing })
	if before == standing && a.stamp == statefile.Stamp(a.file.Path) {
		return
	}
	if (standing.Following || standing.NoHook) && !before.Following && !before.NoHook {
		a.files.ForgetDeadLoops()
	}
	if before != standing {
		line := strings.ToUpper(standing.Activity[:1]) + standing.Activity[1:]
		if before.Activity != standing.Activity {
			a.log.Info(line)
		}
		if standing.Error != "" {
			line += "; " + strings.Join(strings.Fields(record.WithoutOutput(standing.Error)), " ")
		}
		a.notify("STATUS=" + line)
	}
	// Of two loops in one role, the record belongs to the one that follows.
	if other, err := a.file.Load(); err == nil && other.Process != entry.Process && other.Process.Alive() && !standing.Following {
		return
	}
	atomicfile.RemoveLeftovers(a.file.Path)
	if a.stamp = ""; a.file.Save(entry) == nil {
		a.stamp = statefile.Stamp(a.file.Path)
	}
}

func (a *announcer) close() {
	if a.listener != nil {
		_ = a.listener.Close()
	}
	if last, err := a.file.Load(); err == nil && last.Process == proc.Self() {
		_, _ = os.Remove(a.file.Spare), os.Remove(a.file.Path)
	}
}

// show announces how the loop stands between two rounds.
func (l *loop) show() {
	standing := l.standing
	if l.timer != nil {
		own := "following " + l.timer.Trigger
		if l.timer.Unknown != "" {
			own = "running " + l.timer.Script + " each minute"
		}
		if standing.Following {
			own += ", and " + standing.Activity
		}
		standing.Following, standing.Activity = true, own
	}
	if standing.Activity != "" { // it is empty if the loop was stopped in its first round
		l.announce(standing)
	}
}

// announce adds every problem that the loop has. An old one must not hide a newer.
func (l *loop) announce(standing record.Standing) {
	problems := []string{l.trigger.pollError, l.trigger.passError}
	if l.standing.Following || l.standing.NoHook {
		problems = append(problems, l.hooks.pollError, l.hooks.passError)
	}
	problems = slices.DeleteFunc(append(problems, l.config.problem, l.reloadError), func(text string) bool { return text == "" })
	standing.Error = l.Node.Masker.Mask(strings.Join(problems, "\n"))
	l.announcer.show(standing)
}
