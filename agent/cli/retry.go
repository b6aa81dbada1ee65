package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/retry"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

func (a *app) retryCommand() *cobra.Command {
	var options retry.Options
	command := &cobra.Command{
		Use: "retry", Short: "Redo failed, parked or waiting work now", Args: cobra.NoArgs,
		Long: "Redo each stage, cfn-init and hook that has failed, with the newest metadata. A\n" +
			"failure that cannot be redone, such as a FAILURE that was signalled, stays\n" +
			"until --dismiss is given. An update still waits for jobs and pauses, unless\n" +
			"--force is given. It exits 1 if any failure is left.",
		RunE: func(command *cobra.Command, _ []string) error {
			n, err := a.ownNode(node.Logging{Console: a.stderr, Hup: true, Brief: a.watched()})
			if err != nil {
				return err
			}
			defer n.Logs.Close()
			var result struct {
				Work []retry.Item `json:"work"`
			}
			result.Work, err = retry.Run(command.Context(), n, options)
			some := func(outcome string) bool {
				return slices.ContainsFunc(result.Work, func(item retry.Item) bool { return item.Outcome == outcome })
			}
			if some(state.Waiting) {
				hup.ForNode(n).Wake(command.Context()) // the loop takes the wait over
			}
			err = cmp.Or(err, a.print(result, func(w io.Writer) { printRetry(w, result.Work, err) }))
			if err == nil && some(state.Failed) {
				return exitCode(exitFailed)
			}
			return err
		},
	}
	command.Flags().BoolVar(&options.Force, "force", false, "apply a waiting update now, in spite of jobs and pauses")
	command.Flags().BoolVar(&options.Dismiss, "dismiss", false, "forget every failure but a hook's, and redo nothing")
	command.Flags().BoolVar(&options.Repair, "repair", false, "also apply the current version again, over files that have drifted")
	command.MarkFlagsMutuallyExclusive("force", "dismiss")
	command.MarkFlagsMutuallyExclusive("repair", "dismiss")
	return command
}

func printRetry(out io.Writer, items []retry.Item, err error) {
	if len(items) == 0 && err == nil {
		fmt.Fprintln(out, "Nothing to redo.")
	}
	for _, item := range items {
		fmt.Fprintf(out, "%-10s %s\n", item.Outcome, indent(state.WorkName(item.Work), 0))
		if item.Reason != "" {
			textfile.Hang(out, strings.Repeat(" ", 11), explainReason(item.Reason))
		}
	}
}

// explainReason keeps the advice after the failure's place.
func explainReason(reason string) string {
	if failure, stays := strings.CutSuffix(reason, "\n"+retry.DismissAdvice); stays {
		return state.Explain(failure) + "\n" + retry.DismissAdvice
	}
	return state.Explain(reason)
}
