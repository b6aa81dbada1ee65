package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/clean"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

func (a *app) cleanCommand() *cobra.Command {
	var logs bool
	command := &cobra.Command{
		Use: "clean", Short: "Reset this node before it is imaged", Args: cobra.NoArgs,
		Long: "Remove the node's records, the hooks' stored values and the saved metadata, so\n" +
			"that a clone starts afresh. The install and the configuration stay. Stop the\n" +
			"loop first.",
		RunE: func(command *cobra.Command, _ []string) error {
			settings, err := a.settings()
			if err != nil {
				return err
			}
			var result struct {
				Removed []string `json:"removed"`
			}
			result.Removed, err = clean.Run(command.Context(), node.New(settings, node.Logging{NoFiles: true}), logs)
			if err != nil {
				return err
			}
			if settings.MetricsFile = ""; settings.WritesReports() {
				status.ReportOnce(command.Context(), node.New(settings, node.Logging{Console: a.stderr, NoFiles: true}), nil)
			}
			return a.print(result, func(w io.Writer) {
				for _, path := range result.Removed {
					fmt.Fprintln(w, "Removed", path)
				}
				fmt.Fprintln(w, "The node is clean.")
			})
		},
	}
	command.Flags().BoolVar(&logs, "logs", false, "remove the cfn-* logs too")
	return command
}
