package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/preview"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

func (a *app) fleetHistoryCommand() *cobra.Command {
	var f destinationFlags
	command := &cobra.Command{
		Use: "history", Short: "List the last 50 publishes, and how each ended", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			_, to, err := a.destination(f)
			if err != nil {
				return err
			}
			var result struct {
				Entries []fleet.Entry `json:"entries"`
			}
			if result.Entries, err = to.History(command.Context()); err != nil {
				return err
			}
			return a.print(result, func(w io.Writer) { printPublishes(w, result.Entries) })
		},
	}
	f.define(command)
	return command
}

func printPublishes(out io.Writer, entries []fleet.Entry) {
	if len(entries) == 0 {
		fmt.Fprintln(out, "Nothing has been published.")
	}
	for _, entry := range entries {
		fmt.Fprintf(out, "%s  %s  %-11s  %s\n",
			entry.At.Local().Format(time.DateTime), entry.Version, entry.Outcome, cmp.Or(textfile.Printable(entry.User), "-"))
		writeProse(out, planIndent, entry.Message)
	}
}

func (a *app) fleetDiffCommand() *cobra.Command {
	var f destinationFlags
	var showPrivate bool
	command := &cobra.Command{
		Use: "diff [A [B]]", Short: "Compare two published versions", Args: versions(2),
		Long: "Show how the Metadata of version B differs from that of A. The start of a\n" +
			"version is enough. B defaults to what is published or being rolled out, and A\n" +
			"to what `fleet rollback` or `fleet abort` would return to.\n\n" +
			"As in `plan`, known secrets are masked, and neither the values of a command's\n" +
			"variables nor the content of a file that others cannot read is shown.",
		RunE: func(command *cobra.Command, args []string) error {
			_, to, err := a.destination(f)
			if err != nil {
				return err
			}
			args = append(args, "", "")
			older, newer, err := to.Pair(command.Context(), args[0], args[1])
			if err != nil {
				return err
			}
			result := diffResult{older.Version(), newer.Version(), preview.Previewer{Masker: a.masker, ShowPrivate: showPrivate}.Compare(older, newer)}
			return a.print(result, result.write)
		},
	}
	f.define(command)
	command.Flags().BoolVar(&showPrivate, "show-private", false, "also diff files that others cannot read")
	return command
}

type diffResult struct {
	From        string               `json:"from"`
	To          string               `json:"to"`
	Differences []preview.Difference `json:"differences"`
}

func (r diffResult) write(w io.Writer) {
	r.writeDifferences(w)
	if slices.ContainsFunc(r.Differences, preview.Difference.Private) {
		fmt.Fprintln(w, "\n--show-private adds the diffs of files that others cannot read.")
	}
}

func (r diffResult) writeDifferences(w io.Writer) {
	fmt.Fprintf(w, "From %s to %s:\n", r.From, r.To)
	if len(r.Differences) == 0 {
		fmt.Fprintln(w, "No difference in the Metadata.")
	}
	for _, d := range r.Differences {
		fmt.Fprintln(w)
		writeProse(w, "", strings.TrimPrefix(d.Resource+": ", ": ")+d.Name)
		writeVerbatim(w, d.Summary)
		writeVerbatim(w, d.Diff)
	}
}

func (a *app) fleetRollbackCommand() *cobra.Command {
	var f destinationFlags
	var message string
	var replace bool
	command := &cobra.Command{
		Use: "rollback [VERSION]", Short: "Publish an earlier version again, to every node at once", Args: versions(1),
		Long: "Publish a version from `fleet history` again. The default is the last one that\n" +
			"was published in full before this one, and has not itself been rolled back.\n" +
			"Nodes with updates.configsets take back what only the newer version has. The\n" +
			"command names that, and what stays.",
		RunE: func(command *cobra.Command, args []string) error {
			return a.change(command.Context(), f, func(ctx context.Context, _ *node.Node, to *fleet.Destination) (fleet.Publication, error) {
				publisher := fleet.Publisher{To: to, Replace: replace, User: userName(), Message: message}
				return publisher.Rollback(ctx, append(args, "")[0])
			})
		},
	}
	f.define(command)
	publisherFlags(command, &message, &replace)
	return command
}

// versions refuses an empty argument, as from an unset variable, which must not mean the default.
func versions(most int) cobra.PositionalArgs {
	return cobra.MatchAll(cobra.MaximumNArgs(most), func(_ *cobra.Command, args []string) error {
		if slices.Contains(args, "") {
			return fault.Inputf("a version cannot be empty")
		}
		return nil
	})
}
