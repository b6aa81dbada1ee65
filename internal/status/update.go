package status

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/state"
)

// readUpdate judges what the last update of updates.configsets has left behind.
func (j *judge) readUpdate() {
	last := j.s.LastUpdate
	j.Left, j.Ill = last.Left, len(last.Ill) > 0
	if slices.ContainsFunc(j.Hooks, func(hook state.Result) bool { return hook.Attempt.Undo.Done }) {
		j.Undone, j.Detail = true, cmp.Or(j.Detail, Undone)
	}
	if j.Ill {
		text := "the node has a fault of its own, as these failed both before and after its last update: " + strings.Join(last.Ill, ", ")
		j.problems = append(j.problems, problem{text: text + "; mend it, then run `hpc-agent retry`", severity: lagging})
	}
	j.Skipped = j.Applied != "" && j.Applied != j.s.Init.Version
	for _, pass := range j.s.Passes {
		j.Skipped = j.Skipped && pass.Ran != j.Applied
	}
}
