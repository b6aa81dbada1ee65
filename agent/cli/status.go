package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

func (a *app) statusCommand() *cobra.Command {
	var wait, prometheus bool
	var timeout time.Duration
	command := &cobra.Command{
		Use: "status", Short: "Show how this node stands, and why it failed", Args: cobra.NoArgs,
		Long: "Show the node's state, what has failed and where, its version, and what to do\n" +
			"next. --verbose adds the slowest steps. The state is ok, not-run, running,\n" +
			"degraded or failed. It changes nothing, needs no root, and exits 0 only if the\n" +
			"state is ok.",
		RunE: func(command *cobra.Command, _ []string) error {
			var unfinished error
			if wait {
				if unfinished = a.awaitBootstrap(command.Context(), timeout); unfinished != nil && !errors.Is(unfinished, fault.ErrTimeout) {
					return unfinished
				}
			}
			if prometheus {
				return cmp.Or(a.printNodeMetrics(command.Context()), unfinished)
			}
			judged, err := status.Read(command.Context(), a.configFile)
			if err != nil {
				return err
			}
			judged = judged.WithOutput()
			err = cmp.Or(unfinished, a.print(agent.StatusOf(judged), func(w io.Writer) { printStatus(w, judged, a.verbose) }))
			if err == nil && judged.State != state.OK {
				return exitCode(exitFailed)
			}
			return err
		},
	}
	command.Flags().BoolVar(&wait, "wait", false, "wait until the bootstrap has ended")
	durationFlag(command, &timeout, "timeout", "give up waiting after this long")
	prometheusFlag(command, &prometheus)
	return command
}

func (a *app) awaitBootstrap(ctx context.Context, timeout time.Duration) (err error) {
	ctx, cancel := fault.WithTimeout(ctx, timeout)
	defer cancel()
	var said string
	cause := retry.Backoff{First: 50 * time.Millisecond, Longest: time.Second}.Until(ctx, func() bool {
		var judged status.Status
		if judged, err = status.Read(ctx, a.configFile); err != nil || judged.State != state.NotRun && judged.State != state.Running {
			return true
		}
		if judged.Enclosing {
			fmt.Fprintln(a.stderr, "Not waiting: this command is itself a part of the bootstrap")
			return true
		}
		waiting := "the bootstrap to begin"
		if judged.State == state.Running {
			waiting = cmp.Or(strings.TrimPrefix(judged.Run.Current, "waiting for "), "the bootstrap to end")
		}
		if waiting != said {
			said = waiting
			fmt.Fprintln(a.stderr, "Waiting for", textfile.Printable(waiting))
		}
		return false
	})
	if cause != nil {
		err = fmt.Errorf("%w waiting for %s", cause, said)
	}
	return err
}
