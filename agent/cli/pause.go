package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

func (a *app) pauseCommand() *cobra.Command {
	var pause state.Pause
	var length, timeout time.Duration
	command := &cobra.Command{
		Use: "pause", Short: "Pause this node's updates until resume", Args: cobra.NoArgs,
		Long: "Keep updates from starting, across restarts and reboots. If one is running,\n" +
			"wait for it to end, so that the node stays as it is once this returns. A\n" +
			"timeout ends only that wait, with exit code 124: the pause is still in force.",
		Example: "  hpc-agent pause --for 2h --reason 'acceptance run'\n  hpc-agent pause --id \"$PBS_JOBID\" --for 48h --timeout 50s",
		RunE: func(command *cobra.Command, _ []string) error {
			// No `resume --id` could end it.
			if command.Flags().Changed("id") && pause.ID == "" {
				return fault.Inputf("--id is empty; give the pause a name, or leave --id out")
			}
			ctx, cancel := fault.WithTimeout(command.Context(), timeout)
			defer cancel()
			if pause.At = time.Now(); length > 0 {
				pause.Until = pause.At.Add(length)
			}
			n, err := a.editPauses(ctx, func(n *node.Node) ([]state.Pause, error) {
				pause.Reason = fault.Shorten(n.Masker.Mask(pause.Reason), 200)
				return gate.Pause(ctx, n, pause)
			})
			if err != nil {
				return err
			}
			if n.Settings.Paths.IsParallelCluster() {
				a.warn("this holds ParallelCluster's own updates too; it rolls one back if a node has not applied it in 15 minutes")
			}
			if change.InHook(ctx, n) {
				return nil
			}
			if err := change.AwaitQuiet(ctx, n, func() { fmt.Fprintln(a.stderr, "Waiting for the running update to end") }); err != nil {
				return fmt.Errorf("updates are paused, but one is still running: %w", err)
			}
			return nil
		},
	}
	durationFlag(command, &length, "for", "resume by itself after this long")
	durationFlag(command, &timeout, "timeout", "give up waiting for a running update after this long")
	command.Flags().StringVar(&pause.Reason, "reason", "", "`TEXT` for status and the fleet report")
	command.Flags().StringVar(&pause.ID, "id", "", "a `NAME` for this pause, such as a job's id, where several may overlap")
	return command
}

func (a *app) resumeCommand() *cobra.Command {
	var id string
	command := &cobra.Command{
		Use: "resume", Short: "Let this node's updates go on", Args: cobra.NoArgs,
		Long: "End every pause, or only the one of --id. Once none is left, the loop applies\n" +
			"what has been waiting.",
		RunE: func(command *cobra.Command, _ []string) error {
			if command.Flags().Changed("id") && id == "" {
				return fault.Inputf("--id is empty; leave it out to end every pause")
			}
			_, err := a.editPauses(command.Context(), func(n *node.Node) ([]state.Pause, error) { return gate.Resume(command.Context(), n, id) })
			return err
		},
	}
	command.Flags().StringVar(&id, "id", "", "end only the pause of this `NAME`")
	return command
}

func (a *app) editPauses(ctx context.Context, edit func(*node.Node) ([]state.Pause, error)) (*node.Node, error) {
	n, err := a.ownNode(node.Logging{Console: a.stderr, NoFiles: true})
	if err != nil {
		return n, err
	}
	var result struct {
		Pauses []state.Pause `json:"pauses"`
	}
	if result.Pauses, err = edit(n); err != nil {
		return n, err
	}
	if status.Judge(ctx, n, nil).Held {
		hup.ForNode(n).Wake(ctx)
	}
	status.ReportOnce(ctx, n, nil)
	return n, a.print(result, func(w io.Writer) {
		if len(result.Pauses) == 0 {
			fmt.Fprintln(w, "Updates are not paused.")
		} else {
			fmt.Fprintf(w, "Updates are %s.\n", indent(gate.Describe(result.Pauses), 0))
		}
	})
}
