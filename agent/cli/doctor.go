package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/doctor"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use: "doctor", Short: "Check what this node needs, and say how to mend it", Args: cobra.NoArgs,
		Long: "Check the configuration, the install, the disk, who can read the logs, instance\n" +
			"metadata, the role, the proxy, the CA bundle, the endpoint, the clock,\n" +
			"permissions, what the node follows, the loop, failed work, Slurm,\n" +
			"ParallelCluster's timer, the doorbell and the reports. Run it as root. It writes\n" +
			"only the node's fleet report, and exits 1 if a check fails.",
		RunE: func(command *cobra.Command, _ []string) error {
			settings, configError := a.settings()
			checks := doctor.Examine(command.Context(), node.New(settings, node.Logging{NoFiles: true}), configError, true)
			result := struct {
				OK     bool           `json:"ok"`
				Checks []doctor.Check `json:"checks"`
			}{!slices.ContainsFunc(checks, func(c doctor.Check) bool { return c.State == doctor.Failed }), checks}
			err := a.print(result, func(w io.Writer) { printChecks(w, checks) })
			if err == nil && !result.OK {
				return exitCode(exitFailed)
			}
			return err
		},
	}
}

func printChecks(w io.Writer, checks []doctor.Check) {
	for i, check := range checks {
		if i > 0 && check.State == doctor.Skipped && check.Detail == checks[i-1].Detail {
			check.Detail = "as above"
		}
		label := fmt.Sprintf("%-8s %-11s ", check.State, textfile.Printable(check.Title()))
		textfile.Hang(w, label, state.Explain(check.Detail))
		if check.Fix != "" {
			textfile.Hang(w, fmt.Sprintf("%*s", len(label), "fix: "), check.Fix)
		}
	}
}
