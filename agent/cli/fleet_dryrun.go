package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/preview"
)

type dryRunResult struct {
	fleet.Rehearsal
	preview.Move
	From        string               `json:"from"`
	Differences []preview.Difference `json:"differences"`
}

func (a *app) dryRun(ctx context.Context, publisher fleet.Publisher, staging fleet.Staging, atOnce bool) error {
	rehearsal, err := publisher.Rehearse(ctx, staging, atOnce)
	if err != nil {
		return err
	}
	a.warnAll(rehearsal.Warnings)
	previewer := preview.Previewer{Masker: a.masker}
	result := dryRunResult{Rehearsal: rehearsal, Move: previewer.Moves(rehearsal.Older, rehearsal.Newer), Differences: []preview.Difference{}}
	if older := rehearsal.Older; older != nil {
		result.From, result.Differences = older.Version(), previewer.Compare(older, rehearsal.Newer)
	}
	return a.print(result, result.write)
}

func (r dryRunResult) write(w io.Writer) {
	if r.From == r.Version || r.Skipped {
		printUnpublished(w, r.Publication)
		return
	}
	if r.From != "" {
		diffResult{r.From, r.Version, r.Differences}.writeDifferences(w)
	}
	writeMove(w, r.Move)
	for _, kind := range r.Kinds {
		fmt.Fprintf(w, "\nIt changes %d of kind %s:\n", len(kind.Nodes), cmp.Or(kind.Name, "unknown"))
		writeNames(w, r.Names.Of(kind.Nodes))
	}
	if len(r.Untried) > 0 {
		fmt.Fprintln(w, "\nUntried, as no live node selects them:")
		writeNames(w, r.Untried)
	}
	if len(r.Waves) == 0 {
		fmt.Fprintf(w, "\nIt would go to every node at once%s.\n", because(r.AtOnce))
	} else {
		sizes := strings.ReplaceAll(strings.Trim(fmt.Sprint(r.Waves), "[]"), " ", ", ")
		fmt.Fprintf(w, "\nThe waves would reach %s of those nodes; each kind has a canary first.\n", sizes)
	}
	fmt.Fprintln(w, "Nothing was published.")
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return ":\n" + reason
}
