package v1

import (
	"bytes"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// outputs moves commands' output out of the old records' texts, which anyone could read.
type outputs struct {
	// keep returns the mark that stands for a part.
	keep func(fault.Private) string
}

// endedEarly matches why a command was ended before it exited.
const endedEarly = `timed out after [\w.]+|context canceled|context deadline exceeded|\w+ signal received`

// inlineOutput matches, as one of its groups, the last public words of an error.
var inlineOutput = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(exit status \d+|signalled FAILURE to [^:\n]*|(?:^hook|failed|for Command [^\n]*?|/(?:packages|services|users|groups)/[^\n]*?): (?:` + endedEarly + `)): |` +
		`()(?:; the journal of \S+ ends: |\n\S+ ends:\n)`)
})

func (o outputs) moveOut(text string) string {
	if text == "" {
		return text
	}
	at := inlineOutput().FindStringSubmatchIndex(text)
	if at == nil {
		return text
	}
	end := max(at[3], at[5])
	return text[:end] + o.keep(fault.Private{Text: text[end:], Output: strings.TrimLeft(text[end:], ":; \n")})
}

// moveOutOfHook is for a hook's error, which does not begin with the name of a step.
func (o outputs) moveOutOfHook(text string) string {
	const label = "hook: "
	if text == "" {
		return text
	}
	return strings.TrimPrefix(o.moveOut(label+text), label)
}

func (o outputs) moveOutOfRun(run state.Run) state.Run {
	for i, step := range run.Steps {
		run.Steps[i].Error = o.moveOut(step.Error)
		if step.Output != "" {
			run.Steps[i].Output = o.keep(fault.Private{Text: step.Output})
		}
	}
	return run
}

func (o outputs) moveOutOfEntry(entry state.Entry) state.Entry {
	if strings.HasPrefix(entry.Work, "hook ") {
		entry.Error = o.moveOutOfHook(entry.Error)
	} else {
		entry.Error = o.moveOut(entry.Error)
	}
	return entry
}

// moveOutOfHistory drops torn lines, which are never shown and may hold output.
func (o outputs) moveOutOfHistory(path string) {
	text, err := statefile.ReadFile(path)
	if err != nil {
		return
	}
	var moved []byte
	for line := range bytes.Lines(text) {
		if entry, err := state.HistoryLine().Decode(line); err == nil {
			line, _ = state.HistoryLine().Encode(o.moveOutOfEntry(entry))
			moved = append(moved, line...)
		}
	}
	if statefile.WriteFile(path, moved, 0o644) != nil {
		_ = os.Chmod(path, 0o600)
	}
}

// WithoutOutput ends an error's text where it begins to quote a command's output.
func WithoutOutput(text string) string {
	return outputs{func(fault.Private) string { return "" }}.moveOutOfHook(text)
}
