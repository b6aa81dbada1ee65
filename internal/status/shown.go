package status

import (
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// storedTexts are the parts of a status that may have marks of state.Outputs in them.
type storedTexts struct {
	outputs state.Outputs
	// problems has the newest first.
	problems []problem
	run      state.Run
	hooks    []state.Result
}

// WithOutput adds the last lines of the failed commands, if this process may read them.
func (v Status) WithOutput() Status { return v.shown(v.stored.outputs.Reveal) }

func (v Status) shown(show func(string) string) Status {
	v.Run, v.Hooks = v.stored.run.Shown(show), slices.Clone(v.stored.hooks)
	for i, hook := range v.Hooks {
		v.Hooks[i].Error = show(hook.Error)
	}
	var all, failures []string
	for _, p := range v.stored.problems {
		text := show(p.text)
		if p.init != "" && text == state.WithoutOutput(p.text) {
			text += ": " + show(p.init)
		}
		if all = append(all, text); p.severity != lagging {
			failures = append(failures, text)
		}
	}
	v.Errors = distinct(all)
	v.Error, v.Failure = strings.Join(v.Errors, "\n"), strings.Join(distinct(failures), "\n")
	// A report has little room, and older failures must not take the newest one's last lines.
	if len(failures) > 1 && len(v.Failure) > longestError {
		newest := fault.Shorten(failures[0], longestError*4/5)
		v.Failure = newest + "\n" + fault.Shorten(strings.TrimSpace(v.Failure[len(failures[0]):]), longestError/6)
	}
	return v
}

// distinct says nothing twice, as when a failed install was the reason why init failed.
func distinct(texts []string) (lines []string) {
	for _, text := range texts {
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, text) }) {
			lines = append(lines, text)
		}
	}
	return lines
}
