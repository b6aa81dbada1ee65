package watcher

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
	"syscall"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/pcupdate"
	"github.com/hpc-agent/hpc-agent/agent/internal/stages"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
)

// WorkerArgument is the hidden command that makes this binary a worker.
const WorkerArgument = "__worker"

// errDied is a worker that gave no verdict.
var errDied = errors.New("the worker died")

// verdict is what a worker writes on stdout when it is done.
type verdict struct {
	Error     string
	Overtaken bool
}

func (v verdict) err() error {
	switch {
	case v.Overtaken:
		return hook.ErrOvertaken
	case v.Error != "":
		return errors.New(v.Error)
	}
	return nil
}

// job is what a worker reads on stdin. Both ends are the same binary, even during an upgrade.
type job struct {
	Settings         config.Settings
	Verbose, Console bool
	Stamped          bool
	Secrets          []string
	Boot             *stages.Job
	Pass             *hook.Input
	// Timer says that Pass is of ParallelCluster's trigger. Without a Pass, the timer's own script is run.
	Timer bool
	Umask int
}

// work has a job done, and waits for it while ctx lasts.
func (l *loop) work(ctx context.Context, j job) error {
	if !l.OwnProcess {
		l.expect(l.Node.Settings.Timeout + stages.SignalTime)
		defer l.expect(0)
		return j.run(ctx, l.Node)
	}
	j.Settings, j.Secrets = l.Node.Settings, l.Node.Masker.Known()
	j.Verbose, j.Console, j.Stamped = l.Verbose || l.config.Main.Verbose, l.Console, l.Role == record.Timer
	input, err := json.Marshal(j)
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
	done := make(chan struct{})
	go func() {
		defer close(done)
		err = worker.Wait()
	}()
	switch l.awaitWorker(ctx, j, j.Settings.Timeout+stages.SignalTime+time.Minute, done) {
	case stopped:
		return context.Cause(ctx)
	case elapsed:
		_ = worker.Process.Kill()
		return errors.New("the worker outlasted its timeout and was killed")
	default:
	}
	var said verdict
	if unsaid := json.Unmarshal(output.Bytes(), &said); unsaid != nil {
		return fmt.Errorf("%w: %w", errDied, cmp.Or(err, unsaid))
	}
	return said.err()
}

// Work is a worker's whole life. It reads a job from input, and writes its verdict to output.
func Work(ctx context.Context, input io.Reader, output io.Writer) int {
	proc.Rename("hpc-pass") // so that a hook's `pkill cfn-hup` or `pkill hpc-agent` spares it
	// The loop, or whoever reads its output, may be gone before the hook is done.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	var j job
	if err := json.NewDecoder(input).Decode(&j); err != nil {
		fmt.Fprintf(os.Stderr, "the worker got no job: %v\n", err)
		return 1
	}
	logging := node.Logging{Verbose: j.Verbose, Stamped: j.Stamped, Hup: j.Pass != nil}
	if j.Console {
		logging.Console = os.Stderr
	}
	n := node.New(j.Settings, logging)
	n.Masker.Restore(j.Secrets)
	n.Metrics.Quiet = true // the loop warns, and only once
	n.WorksForLoop = j.Pass != nil
	if err := enterScope(ctx); err != nil {
		n.Logs.Hup.Warnf("Staying in the service's control group: %v", err)
	}
	if j.Pass != nil {
		syscall.Umask(j.Umask)
	}
	var said verdict
	if err := j.run(ctx, n); err != nil {
		said = verdict{Error: n.Masker.Mask(err.Error()), Overtaken: errors.Is(err, hook.ErrOvertaken)}
	}
	_ = json.NewEncoder(output).Encode(said) // the loop may have been restarted meanwhile
	return 0
}

func (j job) run(ctx context.Context, n *node.Node) error {
	if j.Boot != nil {
		_, err := j.Boot.Run(ctx, n)
		return err
	}
	if j.Timer && j.Pass == nil {
		err := pcupdate.Find(n).RunScript(ctx)
		if err == nil || errors.Is(err, hook.ErrOvertaken) {
			return err
		}
		return errors.New(n.Files.Outputs.Keep(err, n.Masker)) // the loop shows it to anyone
	}
	hooks := hup.ForNode(n)
	if j.Timer {
		hooks.Driver = pcupdate.Find(n)
	}
	_, err := hooks.PassWith(ctx, *j.Pass)
	return err
}
