package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

func (a *app) statusCommand() *cobra.Command {
	var wait, prometheus bool
	var timeout time.Duration
	command := &cobra.Command{
		Use: "status", Short: "Show how this node stands, and why it failed", Args: cobra.NoArgs,
		Long: "Show the node's state, who follows the hooks, each hook's result and the time\n" +
			"that each step took. The state is ok, not-run, running, degraded or failed. It\n" +
			"changes nothing, needs no root, and exits 0 only if the state is ok.",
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
			status, err := agent.ReadStatus(command.Context(), a.configFile)
			if err != nil {
				return err
			}
			err = cmp.Or(unfinished, a.print(status, func(w io.Writer) { printStatus(w, status) }))
			if err == nil && status.State != state.OK {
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

func printStatus(out io.Writer, status agent.Status) {
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(out, "%-11s%s\n", name+":", indent(value, 11))
		}
	}
	field("State", status.State)
	field("Error", status.Error)
	if status.Undone {
		field("Undone", "the node has taken the failed update back")
	}
	field("Left", status.Left)
	field("Waiting", status.Waiting)
	field("Hold", status.Hold)
	if len(status.Drift) > 0 {
		field("Drifted", strings.Join(status.Drift, "\n")+"\n`hpc-agent retry --repair` applies the version again")
	}
	field("Step", status.CurrentStep)
	field("Follower", status.Follower)
	field("Applied", status.AppliedVersion)
	field("Last poll", moment(status.LastPoll))
	printHooks(out, status.Hooks)
	printSteps(out, status.Steps)
}

func printHooks(out io.Writer, hooks []agent.Hook) {
	if len(hooks) > 0 {
		fmt.Fprintln(out, "\nHooks:")
	}
	for _, hook := range hooks {
		facts := []string{hook.State}
		if hook.Failures > 0 {
			facts = append(facts, fmt.Sprintf("failures: %d", hook.Failures))
		}
		if !hook.LastRun.IsZero() {
			facts = append(facts, "last run "+moment(hook.LastRun))
		}
		if !hook.NextRetry.IsZero() {
			facts = append(facts, "next retry "+moment(hook.NextRetry))
		}
		fmt.Fprintf(out, "  %s: %s\n", textfile.Printable(hook.Name), strings.Join(facts, ", "))
		if hook.Error != "" {
			fmt.Fprintf(out, "    %s\n", indent(hook.Error, 4))
		}
	}
}

func printSteps(out io.Writer, steps []agent.Step) {
	const shown, barWidth = 10, 30
	if len(steps) == 0 {
		return
	}
	var total float64
	for _, step := range steps {
		total += step.Seconds
		if step.Error != "" {
			fmt.Fprintf(out, "\nFailed step: %s\n  %s\n", textfile.Printable(step.Name), indent(cmp.Or(step.Output, step.Error), 2))
		}
	}
	slowest := slices.SortedStableFunc(slices.Values(steps), func(a, b agent.Step) int { return cmp.Compare(b.Seconds, a.Seconds) })
	slowest = slowest[:min(shown, len(slowest))]
	fmt.Fprintf(out, "\nSlowest steps (%d of %d, %s in all):\n", len(slowest), len(steps), seconds(total))
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, step := range slowest {
		bar := strings.Repeat("█", int(math.Ceil(barWidth*max(0, step.Seconds)/max(slowest[0].Seconds, 1e-9))))
		fmt.Fprintf(table, "  %s\t%9s\t%s\n", textfile.Printable(step.Name), seconds(step.Seconds), bar)
	}
	_ = table.Flush()
}

// indent lines up the later lines of text, which may be a command's raw output, under its first.
func indent(text string, columns int) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = textfile.Printable(line)
	}
	return strings.Join(lines, "\n"+strings.Repeat(" ", columns))
}

func seconds(s float64) string { return fmt.Sprintf("%.3f s", s) }

func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	clock, since := t.Local().Format(time.DateTime), time.Since(t).Round(time.Second)
	if since < 0 {
		return fmt.Sprintf("%s (in %s)", clock, -since)
	}
	return fmt.Sprintf("%s (%s ago)", clock, since)
}
