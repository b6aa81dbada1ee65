package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

func (a *app) fleetLogsCommand() *cobra.Command {
	var f surveyFlags
	command := &cobra.Command{
		Use: "logs NODE", Short: "Print the output of a node's last failed work", Args: cobra.ExactArgs(1),
		Long: "Print the last 64 KiB that a node's failed command printed. NODE is an id or a\n" +
			"host name. The output stays until the node's next failure, or until\n" +
			"`fleet status --prune` removes it. On a file system only root can read it.",
		Example: "  hpc-agent fleet logs queue1-dy-c5-3",
		RunE: func(command *cobra.Command, args []string) error {
			survey, err := a.survey(f)
			if err != nil {
				return err
			}
			log, err := survey.Log(command.Context(), strings.TrimSpace(args[0]))
			if err != nil {
				return err
			}
			return a.print(log, func(io.Writer) {
				fmt.Fprintln(a.stderr, strings.TrimSpace(textfile.Printable(strings.TrimSpace(args[0]))+" failed "+moment(log.At)))
				// Work that printed nothing has only its error to show. Output is not folded.
				fmt.Fprintln(a.stdout, indent(strings.TrimSuffix(cmp.Or(log.Output, state.Explain(log.Error)), "\n"), 0))
			})
		},
	}
	f.define(command)
	return command
}
