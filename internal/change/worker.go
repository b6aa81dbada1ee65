package change

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
)

// WorkerArgument is the hidden command that makes this binary a worker.
const WorkerArgument = "__worker"

var (
	// ErrDied is a worker that gave no reply.
	ErrDied = errors.New("the worker died")
	// ErrStale means that another pass is running, or ran after the poll and may have seen newer metadata.
	ErrStale = errors.New("another pass came first")
)

// Work is what a loop hands to a worker. It travels as JSON. Both ends are the same binary, even during an upgrade.
type Work interface {
	// Name tells the worker which type to decode.
	Name() string
	Do(context.Context, *node.Node) error
}

// Worker does work in a process of its own, which outlives a restart of the loop.
type Worker struct {
	Settings config.Settings
	Secrets  []string
	// Console, Verbose, Stamped and Hup are as in node.Logging.
	Console, Verbose, Stamped, Hup bool
	// Limit is when the worker is killed, if it has not obeyed its own timeout.
	Limit time.Duration
}

type order struct {
	Worker
	Name string
	Work json.RawMessage
}

type reply struct {
	// Error is from Outputs.Keep, as the loop shows it to anyone.
	Error string
	Stale bool
}

// Do waits for the work while ctx lasts. The worker then carries on alone.
func (w Worker) Do(ctx context.Context, work Work) error {
	encoded, err := json.Marshal(work)
	if err != nil {
		return err
	}
	input, err := json.Marshal(order{w, work.Name(), encoded})
	if err != nil {
		return err
	}
	var output bytes.Buffer
	worker := proc.ReExec("hpc-agent", WorkerArgument)
	worker.Env = proc.Without(os.Environ(), "NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
	worker.Stdin, worker.Stdout, worker.Stderr = bytes.NewReader(input), &output, os.Stderr
	if err := worker.Start(); err != nil {
		return fmt.Errorf("cannot start a worker: %w", err)
	}
	done := make(chan error, 1)
	go func() { done <- worker.Wait() }()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(w.Limit):
		_ = worker.Process.Kill()
		return errors.New("the worker outlasted its timeout and was killed")
	case err = <-done:
	}
	var said reply
	if unsaid := json.Unmarshal(output.Bytes(), &said); unsaid != nil {
		return fmt.Errorf("%w: %w", ErrDied, cmp.Or(err, unsaid))
	}
	return said.err()
}

// DoHere is Do for a program that imports us, which cannot start itself as a worker.
func DoHere(ctx context.Context, n *node.Node, work Work) error { return answer(ctx, n, work).err() }

func answer(ctx context.Context, n *node.Node, work Work) reply {
	err := work.Do(ctx, n)
	if err == nil {
		return reply{}
	}
	return reply{Error: n.Store.Outputs.Keep(err, n.Masker), Stale: errors.Is(err, ErrStale)}
}

func (r reply) err() error {
	switch {
	case r.Stale:
		return ErrStale
	case r.Error != "":
		return errors.New(r.Error)
	}
	return nil
}

// Serve is a worker's whole life. Kinds has a pointer to a zero value of each kind of Work.
func Serve(ctx context.Context, input io.Reader, output io.Writer, kinds ...Work) int {
	proc.Rename("hpc-pass") // so that a hook's `pkill cfn-hup` or `pkill hpc-agent` spares it
	// The loop, or whoever reads its output, may be gone before the hook is done.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	var o order
	err := json.NewDecoder(input).Decode(&o)
	kind := slices.IndexFunc(kinds, func(work Work) bool { return work.Name() == o.Name })
	if err != nil || kind < 0 || json.Unmarshal(o.Work, kinds[kind]) != nil {
		fmt.Fprintln(os.Stderr, "the worker got no work")
		return 1
	}
	logging := node.Logging{Verbose: o.Verbose, Stamped: o.Stamped, Hup: o.Hup}
	if o.Console {
		logging.Console = os.Stderr
	}
	n := node.New(o.Settings, logging)
	n.Masker.Restore(o.Secrets)
	n.Metrics.Quiet = true // the loop warns, and only once
	n.InWorker, n.WorksForLoop = true, o.Hup
	if err := enterScope(ctx); err != nil {
		n.Logs.Hup.Warnf("Staying in the service's control group: %v", err)
	}
	_ = json.NewEncoder(output).Encode(answer(ctx, n, kinds[kind])) // the loop may have been restarted meanwhile
	return 0
}
