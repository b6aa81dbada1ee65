package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/preview"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
)

// addMove says what could not be taken back. On a node that applies updates, it compares the document with the one
// last applied, unless a part of it is unknown and so might pass for removed.
func (r *planResult) addMove(ctx context.Context, n *node.Node, previewer preview.Previewer, next metadata.Snapshot, trial plan.Trial, bootSets []string) {
	var configs []*plan.Config
	for _, c := range trial.Cases {
		configs = append(configs, c.Configs()...)
	}
	r.Irreversible = previewer.Irreversible(configs)
	sets := n.Settings.Updates.ConfigSets
	if len(sets) == 0 || len(configs) == 0 {
		return
	}
	last, _, err := cfninit.LastApplied(ctx, n)
	switch {
	case err != nil:
		r.NotCompared, _, _ = strings.Cut(err.Error(), "; ") // the advice is for --check
	case len(r.report.Errors) > 0 || len(trial.Unresolved) > 0:
		r.NotCompared = "the document has an error or an unresolved function"
	default:
		move := previewer.Move(last, next, sets, bootSets)
		r.Removed, r.Left = move.Removed, move.Left
	}
}

// writeMove leaves out the lists that are empty.
func writeMove(w io.Writer, move preview.Move) {
	for _, list := range []struct {
		title   string
		effects []preview.Effect
	}{
		{"An update to this version takes back, unless shared or changed since:", move.Removed},
		{"No longer in the document, but left as it is:", move.Left},
		{"Could not be taken back, after a failed update or a rollback:", move.Irreversible},
	} {
		if len(list.effects) > 0 {
			fmt.Fprintln(w, "\n"+list.title)
		}
		for _, effect := range list.effects {
			if effect.Resource != "" {
				effect.Name = effect.Resource + " " + effect.Name
			}
			writeProse(w, planIndent, effect.Name+": "+effect.Summary)
		}
	}
}
