package status

import (
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/state"
)

// Next is what an administrator can do about the status. A condition, such as a loop that has died,
// has its remedy in its own text.
func (v Status) Next() (steps []string) {
	failed := v.failedWork()
	if slices.ContainsFunc(failed, func(p problem) bool { return v.stored.outputs.Hides(p.text) }) {
		steps = append(steps, "run this as root to see what the failed command printed")
	}
	_, release, held := strings.Cut(v.Hold, "\n")
	switch {
	case held:
		steps = append(steps, strings.Split(release, "\n")...)
	case len(failed) == 0 || v.State == state.Running:
	case v.settings.Metadata != "" && slices.ContainsFunc(failed, func(p problem) bool { return p.hook != "" }):
		steps = append(steps, "publish a version that works, or mend the cause and run `hpc-agent retry`")
	default:
		steps = append(steps, "mend the cause, then run `hpc-agent retry`")
	}
	if len(v.Drift) > 0 {
		steps = append(steps, "`hpc-agent retry --repair` puts back what has drifted")
	}
	return steps
}
