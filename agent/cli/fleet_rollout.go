package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// stagingFlags are those of fleet publish that steer a rollout.
type stagingFlags struct {
	waves, canaries    []string
	maxFailed, reports string
	soak               time.Duration
	all                bool
}

const defaultWaves = "1,10%,50%"

func (f *stagingFlags) define(command *cobra.Command) {
	flags := command.Flags()
	flags.BoolVar(&f.all, "all", false, "give every node the document at once, and return")
	flags.StringSliceVar(&f.waves, "waves", nil, "roll out in waves of these `SIZES` (default "+defaultWaves+")")
	flags.StringSliceVar(&f.canaries, "canary", nil, "the `NODES` of the first wave, by id or host name")
	flags.StringVar(&f.maxFailed, "max-failed", "0", "go back if over `N` or N% nodes fail")
	flags.Var(durationOrZero{(*duration)(&f.soak)}, "soak", "watch each wave this long (default: three polls, but not the last wave)")
	reportsFlag(command, &f.reports)
	for _, other := range []string{"waves", "canary", "max-failed", "soak"} {
		command.MarkFlagsMutuallyExclusive("all", other)
	}
}

// staging says how to roll out. With atOnce, the document goes to every node instead.
func (f publishFlags) staging(command *cobra.Command) (staging fleet.Staging, atOnce bool, err error) {
	given := command.Flags().Changed
	staging = fleet.Staging{Canaries: f.canaries, Unasked: !given("waves") && !given("canary")}
	if staging.Unasked && (f.all || f.file == "" || f.unattended()) {
		for _, name := range []string{"max-failed", "soak"} {
			if given(name) {
				return staging, true, fault.Inputf("--%s needs --waves or --canary here; without them every node is updated at once", name)
			}
		}
		return staging, true, nil
	}
	// An unset variable in a script must not become an update of every node.
	if given("waves") && len(f.waves) == 0 || given("canary") && len(f.canaries) == 0 {
		return staging, false, fault.Inputf("--waves and --canary cannot be empty")
	}
	if f.unattended() {
		return staging, false, fault.Inputf("waves cannot be run from a hook or with --interval:\nboth try again, and so would take a bad document from node to node")
	}
	if given("soak") {
		staging.Soak = &f.soak
	}
	if staging.Unasked {
		f.waves = strings.Split(defaultWaves, ",")
	}
	if staging.Waves, err = fleet.ParseWaves(f.waves); err != nil {
		return staging, false, fault.Inputf("--waves: %w", err)
	}
	if staging.MaxFailed, err = fleet.ParseSize(f.maxFailed); err != nil {
		return staging, false, fault.Inputf("--max-failed: %w", err)
	}
	return staging, false, nil
}

// rollOut has a limit for its start, as any publish has. It has one for the whole only if the user gave one.
func (a *app) rollOut(ctx context.Context, publisher fleet.Publisher, staging fleet.Staging, timeout time.Duration, forAll bool) error {
	// A lost terminal, or a closed pipe to one, must not leave a rollout unwatched.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	starting, cancel := fault.WithTimeout(ctx, timeout)
	defer cancel()
	if forAll {
		ctx = starting
	}
	driver, result, err := publisher.Begin(starting, staging)
	if err != nil {
		return fault.Interrupted(starting, err)
	} else if driver == nil {
		return a.published(result)
	}
	warned := a.warnAll(result.Warnings)
	if r := result.Rollout; driver.Attached {
		fmt.Fprintf(a.stderr, "Re-attached to the rollout of %s, whose waves stay as they began.\n", r.Candidate)
	} else {
		fmt.Fprintf(a.stderr, "Rolling out %s over %s.\n", r.Candidate, r.Stable)
	}
	progress := waveProgress{fleetProgress: a.fleetProgress()}
	stopped := driver.Drive(ctx, &result, progress.showWave, func(err error) { progress.problem(err.Error()) })
	progress.end()
	if err := a.printPublication(result, warned); err != nil {
		return err
	}
	switch {
	case errors.Is(stopped, fleet.ErrTakenOver):
		return stopped
	case stopped != nil:
		return fmt.Errorf("%w; the rollout goes no further by itself:\nrun the same command to carry on, or `hpc-agent fleet abort` to go back", stopped)
	case result.Rollout.Outcome != fleet.Published:
		return exitCode(exitFailed)
	}
	return nil
}

// waveProgress gives each wave a bar of its own.
type waveProgress struct {
	*fleetProgress
	wave int
	// blocked has what has been said of the kinds that wait.
	blocked []string
}

func (w *waveProgress) showWave(p fleet.Progress) {
	if w.wave == 0 {
		printLeftOut(w.stderr, p.LeftOut, p.Names)
	}
	if w.problem(""); p.Wave != w.wave {
		w.end()
	}
	for _, line := range p.Blocked {
		if !slices.Contains(w.blocked, line) && line != p.Waiting {
			w.end()
			writeProse(w.stderr, "", "Note: "+line)
		}
	}
	w.wave, w.blocked = p.Wave, p.Blocked
	text := p.Waiting
	switch {
	case text == "":
		text = "passed"
	case p.SoakLeft > 0 && w.onTerminal:
		text += ", " + (p.SoakLeft + time.Second - 1).Truncate(time.Second).String() + " left"
	}
	if p.Failed > 0 {
		text = fmt.Sprintf("%d failed; %s", p.Failed, text)
	}
	w.show(fmt.Sprintf("Wave %d of %d, ", p.Wave, p.Waves), p.Current, p.Sound+p.Failed, text)
}

func printLeftOut(out io.Writer, groups []fleet.ErrorGroup, names fleet.Names) {
	for _, group := range groups {
		fmt.Fprintf(out, "Left out (%s):\n", group.Error)
		writeNames(out, names.Of(group.Nodes))
	}
}

// writeNames is printNames for a command that has no --all.
func writeNames(out io.Writer, names []string) {
	const shown = 20
	text := strings.Join(names[:min(len(names), shown)], ", ")
	if len(names) > shown {
		text += fmt.Sprintf(" and %d more (--json names them)", len(names)-shown)
	}
	writeProse(out, "  ", text)
}

func printRollout(out io.Writer, r *fleet.Result) {
	const shown = 10
	for _, group := range r.Errors[:min(len(r.Errors), shown)] {
		writeGroup(out, "Failed", group)
		writeNames(out, r.Names.Of(group.Nodes))
	}
	if len(r.Errors) > shown {
		fmt.Fprintf(out, "… and %d more errors (--json has them)\n", len(r.Errors)-shown)
	}
	printLeftOut(out, r.LeftOut, r.Names)
	switch r.Outcome {
	case fleet.Published:
		if len(r.Held) > 0 {
			fmt.Fprintln(out, "Deferred or paused, and yet to apply it:")
			writeNames(out, r.Names.Of(r.Held))
		}
		fmt.Fprintf(out, "Rolled out: %s is now the stable version.\n", r.Candidate)
	case fleet.RollingOut:
		fmt.Fprintf(out, "The rollout of %s is at wave %d of %d.\n", r.Candidate, r.Wave, r.Waves)
	case fleet.Replaced:
		fmt.Fprintf(out, "Another publish ended the rollout of %s.\n", r.Candidate)
	default:
		fmt.Fprintf(out, "Rollout %s in wave %d of %d: every node goes back to %s.\n", r.Outcome, r.Wave, r.Waves, r.Stable)
	}
	if len(r.Errors) > 0 {
		fmt.Fprintln(out, logsAdvice)
	}
}

func (a *app) fleetPromoteCommand() *cobra.Command {
	var f destinationFlags
	var reports string
	command := &cobra.Command{
		Use: "promote", Short: "Begin a rollout's next wave now", Args: cobra.NoArgs,
		Long: "Begin the next wave, however this one stands, and even for kinds whose canary\n" +
			"has not passed. After the last wave, make the candidate the stable version. It\n" +
			"does not watch the new wave: a running `fleet publish` does.",
		RunE: func(command *cobra.Command, _ []string) error {
			return a.change(command.Context(), f, func(ctx context.Context, n *node.Node, to *fleet.Destination) (fleet.Publication, error) {
				survey, err := newSurvey(n, reports, f.locate(n))
				if err != nil {
					return fleet.Publication{}, err
				}
				return to.Promote(ctx, survey)
			})
		},
	}
	f.define(command)
	reportsFlag(command, &reports)
	return command
}

func (a *app) fleetAbortCommand() *cobra.Command {
	var f destinationFlags
	command := &cobra.Command{
		Use: "abort", Short: "End a rollout, and put every node back on the stable version", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.change(command.Context(), f, func(ctx context.Context, _ *node.Node, to *fleet.Destination) (fleet.Publication, error) {
				return to.Abort(ctx)
			})
		},
	}
	f.define(command)
	return command
}
