// Package proc is the one place that runs other programs.
package proc

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/kballard/go-shellquote"

	"github.com/hpc-agent/hpc-agent/internal/host/lownoise"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Command is one program to run to its end.
type Command struct {
	// Args[0] is sought on this process's PATH unless it holds a slash.
	Args []string
	Dir  string
	// Env replaces the environment. Nil means Environ().
	Env []string
	// Extra is added to an inherited environment, and ignored if Env is set.
	Extra []string
	// User runs Args through su, without a login.
	User  string
	Stdin *os.File
	// Output gets stdout and stderr, merged, as they come. Nil discards them.
	Output io.Writer
	// Stdout, if set, takes stdout away from Output.
	Stdout io.Writer
	// Tag names the process tree for EndTree. Left empty, it is made up when needed.
	Tag string
	// ResetScheduling sheds this process's niceness and CPU affinity.
	ResetScheduling bool
}

// Shell is the argument list that runs script with /bin/sh.
func Shell(script string) []string { return []string{"/bin/sh", "-c", script} }

// Runner runs commands. Tests put a script of expected commands in its place.
type Runner interface {
	// Run returns nil for status 0, and otherwise an *ExitError if the program ran or was missing.
	Run(ctx context.Context, command Command) error
}

// ExitError is a command that did not succeed.
type ExitError struct {
	// Status is as a shell gives it: 127 for a missing program, 128+n after signal n.
	Status int
	// Tail is the last lines of Output, which is the last MostOutput bytes. Both are private.
	Tail, Output string
	// Cause is why the command was ended early, if it was.
	Cause error
}

func (e *ExitError) Error() string {
	text := fmt.Sprintf("exit status %d", e.Status)
	if e.Cause != nil {
		text = e.Cause.Error()
	}
	return text + e.Private().Text
}

// Private is the part that fault.Redact takes out.
func (e *ExitError) Private() fault.Private {
	if e.Tail == "" {
		return fault.Private{}
	}
	return fault.Private{Text: ": " + e.Tail, Output: cmp.Or(e.Output, e.Tail)}
}

func (e *ExitError) Unwrap() error { return e.Cause }

// Exited returns the status of a command that failed by itself, rather than being ended by us.
func Exited(err error) (status int, ok bool) {
	if exit, is := errors.AsType[*ExitError](err); is && exit.Cause == nil {
		return exit.Status, true
	}
	return 0, false
}

// Killed reports whether a command died of one of the signals that a shutdown sends, and not at our hand.
func Killed(err error) bool {
	status, exited := Exited(err)
	return exited && slices.Contains([]syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGHUP}, syscall.Signal(status-128))
}

// System runs commands on this machine. A command is over when its first process exits: children
// left in the background live on and can still write. If ctx ends first, the whole tree is ended.
type System struct{}

// Run implements Runner.
func (System) Run(ctx context.Context, command Command) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if _, limited := ctx.Deadline(); limited && command.Tag == "" && command.Env == nil {
		command.Tag = rand.Text()
	}
	cmd, err := prepare(command)
	if err != nil {
		return err
	}
	var last tail
	merged, err := newStream(last.and(command.Output))
	if err != nil {
		return err
	}
	streams := []*stream{merged}
	cmd.Stdout, cmd.Stderr = merged.writer, merged.writer
	if command.Stdout != nil {
		separate, err := newStream(command.Stdout)
		if err != nil {
			merged.finish()
			return err
		}
		streams, cmd.Stdout = append(streams, separate), separate.writer
	}

	err = startAndWait(ctx, cmd, command, merged)
	for _, s := range streams {
		s.finish()
	}
	return outcome(ctx, err, &last)
}

func prepare(command Command) (*exec.Cmd, error) {
	if len(command.Args) == 0 {
		return nil, errors.New("empty command")
	}
	if command.Dir != "" {
		if _, err := os.Stat(command.Dir + "/."); err != nil {
			return nil, fmt.Errorf("working directory %s: %w", command.Dir, errors.Unwrap(err))
		}
	}
	args := command.Args
	if command.User != "" {
		script := shellquote.Join(args...)
		if len(args) == 3 && args[0] == "/bin/sh" && args[1] == "-c" {
			script = args[2] // su gives a script to the user's own shell
		}
		args = []string{su(), "-c", script, "--", command.User}
	}
	cmd := exec.Command(args[0], args[1:]...) //nolint:noctx // startAndWait ends the whole tree, not one process
	cmd.Dir, cmd.Env = command.Dir, command.Env
	if cmd.Env == nil {
		cmd.Env = append(Environ(), command.Extra...)
	}
	if command.Tag != "" {
		cmd.Env = withTag(cmd.Env, command.Tag)
	}
	if command.Stdin != nil {
		cmd.Stdin = command.Stdin
	}
	return cmd, nil
}

func su() string {
	if path, err := exec.LookPath("su"); err == nil {
		return path
	}
	return "/bin/su"
}

// errEnded is a command that exited 0 on our signal, and so may have left its work undone.
var errEnded = errors.New("ended early")

func startAndWait(ctx context.Context, cmd *exec.Cmd, command Command, output *stream) error {
	start := lownoise.Start
	if command.ResetScheduling {
		start = lownoise.StartUnconfined
	}
	if err := start(cmd); err != nil {
		return err
	}
	ended := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(ended)
		processTree{root: cmd.Process.Pid, tag: command.Tag, pipe: output.name()}.end()
	})
	err := cmd.Wait()
	if !stop() {
		<-ended
		if err == nil {
			return errEnded
		}
	}
	return err
}

func outcome(ctx context.Context, err error, last *tail) error {
	if err == nil {
		return nil
	}
	failure := &ExitError{Tail: last.lines(), Output: last.end(MostOutput), Cause: context.Cause(ctx)}
	exit, ran := errors.AsType[*exec.ExitError](err)
	switch {
	case ran:
		failure.Status = exit.ExitCode()
		if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			failure.Status = 128 + int(status.Signal())
		}
	case errors.Is(err, errEnded):
		failure.Status = 128 + int(syscall.SIGTERM)
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist):
		failure.Status, failure.Tail = 127, err.Error()
	case errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.ENOEXEC):
		failure.Status, failure.Tail = 126, err.Error()
	default:
		// The error names the program, which is a part of the command's text.
		return fault.WithPrivate(errors.New("it could not be started"), fault.Private{Text: ": " + err.Error()})
	}
	return failure
}
