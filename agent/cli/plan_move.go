package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/move"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/preview"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
)

// addMove says what could not be taken back. On a node that applies updates, it compares the document with the last
// good version, unless a part of it is unknown and so might pass for removed.
func (r *planResult) addMove(ctx context.Context, n *node.Node, previewer preview.Previewer, next metadata.Snapshot, trial plan.Trial) {
	var configs []*plan.Config
	for _, c := range trial.Cases {
		configs = append(configs, c.Configs()...)
	}
	r.Irreversible = previewer.Irreversible(configs)
	if len(n.Settings.Updates.ConfigSets) == 0 || len(trial.Cases) == 0 {
		return
	}
	if len(r.report.Errors) > 0 || len(trial.Unresolved) > 0 {
		r.NotCompared = "the document has an error or an unresolved function"
		return
	}
	foreseen, err := move.Foresee(ctx, n, next, func() (metadata.Snapshot, error) {
		last, _, err := cfninit.LastApplied(ctx, n)
		return last, err
	})
	switch {
	case errors.Is(err, fs.ErrPermission):
		r.NotCompared = "only root can read what this node last applied"
	case err != nil:
		r.NotCompared, _, _ = strings.Cut(err.Error(), "; ") // the advice is for --check
	default:
		r.Move = foreseen
	}
}

// writeMove leaves out the lists that are empty.
func writeMove(w io.Writer, foreseen preview.Move) {
	for _, list := range []struct {
		title   string
		effects []preview.Effect
	}{
		{"An update to this version takes back, unless shared or changed since:", foreseen.Removed},
		{"No longer in the document, but left as it is:", foreseen.Left},
		{"Could not be taken back, after a failed update or a rollback:", foreseen.Irreversible},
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
