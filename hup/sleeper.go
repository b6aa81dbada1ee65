package hup

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
)

const untilWoken = time.Duration(math.MaxInt64)

// wake is why a wait ended.
type wake int

const (
	elapsed wake = iota
	finished
	hungUp
	stopped
)

// sleeper is the only place where the loop waits, and the only one that feeds systemd's watchdog.
// A loop that is stuck anywhere else is therefore restarted.
type sleeper struct {
	ownProcess bool
	watchdog   time.Duration
	hangups    chan os.Signal
	roused     chan struct{}
	// due is when, counted from epoch, the loop should have come back here. timeout is how late it may be.
	epoch        time.Time
	due, timeout atomic.Int64
}

func newSleeper(ownProcess bool) *sleeper {
	s := &sleeper{ownProcess: ownProcess, hangups: make(chan os.Signal, 1), roused: make(chan struct{}, 1), epoch: time.Now()}
	s.setTimeout(time.Minute)
	if ownProcess {
		s.watchdog, _ = daemon.SdWatchdogEnabled(false)
		signal.Notify(s.hangups, syscall.SIGHUP)
	}
	return s
}

func (s *sleeper) close() { signal.Stop(s.hangups) }

func (s *sleeper) notify(message string) {
	if s.ownProcess {
		_, _ = daemon.SdNotify(false, message)
	}
}

func (s *sleeper) setTimeout(timeout time.Duration) { s.timeout.Store(int64(timeout)) }

// expect says that the loop will be busy or asleep for at most this long.
func (s *sleeper) expect(limit time.Duration) {
	s.due.Store(int64(time.Since(s.epoch) + min(limit, untilWoken/2)))
}

// overdue reports whether the loop is stuck outside its waits. Any goroutine may ask.
func (s *sleeper) overdue() bool { return int64(time.Since(s.epoch))-s.due.Load() > s.timeout.Load() }

// rouse ends a sleep early. Any goroutine may call it.
func (s *sleeper) rouse() {
	select {
	case s.roused <- struct{}{}:
	default:
	}
}

// sleep waits between rounds.
func (s *sleeper) sleep(ctx context.Context, limit time.Duration) wake {
	return s.wait(ctx, limit, s.roused, s.hangups)
}

// during runs work under a deadline. If work overruns, the pings stop and systemd restarts the service.
func (s *sleeper) during(ctx context.Context, limit time.Duration, work func(context.Context)) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no result within %s", limit))
	defer cancel()
	s.expect(limit)
	defer s.expect(0)
	if s.watchdog == 0 {
		work(ctx)
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(ctx)
	}()
	s.wait(ctx, limit, done, nil)
	<-done
}

func (s *sleeper) wait(ctx context.Context, limit time.Duration, done <-chan struct{}, hangups <-chan os.Signal) wake {
	start := time.Now()
	s.expect(limit)
	defer s.expect(0)
	for {
		nap := limit - time.Since(start)
		if nap <= 0 {
			return elapsed
		}
		if s.watchdog > 0 {
			s.notify("WATCHDOG=1")
			// Most naps are short enough as they are. A long one is broken when other nodes wake too.
			if nap > s.watchdog/2 {
				nap = min(nap, schedule.Schedule{Interval: s.watchdog / 3}.Next(time.Now()))
			}
		}
		select {
		case <-time.After(nap):
		case <-done:
			return finished
		case <-hangups:
			return hungUp
		case <-ctx.Done():
			return stopped
		}
	}
}
