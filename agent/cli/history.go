package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

func (a *app) historyCommand() *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use: "history", Short: "List what has run on this node, and how it ended", Args: cobra.NoArgs,
		Long: "List what has run on this node, newest first, each with the version of the\n" +
			"metadata that it applied. The node keeps the last several hundred entries.",
		RunE: func(command *cobra.Command, _ []string) error {
			n, err := a.ownNode(node.Logging{NoFiles: true})
			if err != nil {
				return err
			}
			result := struct {
				Entries []state.Entry `json:"entries"`
			}{n.Store.History(command.Context(), n.Store.Outputs.Reveal)}
			return a.print(result, func(w io.Writer) { printHistory(w, withoutUpdatesInits(result.Entries), all) })
		},
	}
	command.Flags().BoolVar(&all, "all", false, "list more than the last 20")
	return command
}

// withoutUpdatesInits leaves out the init that is all of an update's work. It ends just before that does.
func withoutUpdatesInits(entries []state.Entry) (kept []state.Entry) {
	update := state.Target{Kind: state.Hook, Source: state.ConfigSetsHook}.String()
	for i, entry := range entries {
		after := entries[max(i-1, 0)]
		within := after.Work == update && after.Version == entry.Version && !entry.At.Before(after.At)
		if !within || !strings.HasPrefix(entry.Work, string(state.Init)) {
			kept = append(kept, entry)
		}
	}
	return kept
}

func printHistory(out io.Writer, entries []state.Entry, all bool) {
	const shown = 20
	if len(entries) == 0 {
		fmt.Fprintln(out, "Nothing has run on this node.")
	}
	var said string
	for i, entry := range entries {
		if i == shown && !all {
			fmt.Fprintf(out, "… and %d more (--all lists them)\n", len(entries)-shown)
			return
		}
		fmt.Fprintf(out, "%s  %-16s  %-11s %6.1fs  %s\n",
			entry.At.Local().Format(time.DateTime), cmp.Or(entry.Version, "-"), entry.Outcome, entry.Seconds, indent(state.WorkName(entry.Work), 0))
		switch explained := state.Explain(entry.Error); explained {
		case "":
		case said:
			fmt.Fprintln(out, "    as above")
		default:
			said = explained
			textfile.Hang(out, "    ", explained)
		}
	}
}
