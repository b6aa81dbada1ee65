package cli

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/preview"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

const (
	planWidth  = 80
	planIndent = "    "
	// planFold begins the rest of a line of a script or a diff, where a plain line break would mean something else.
	planFold = planIndent + "> "
)

func (r *planResult) write(w io.Writer) {
	if r.nothing != "" {
		writeProse(w, "", r.nothing)
	} else if len(r.Configs) > 0 {
		writeProse(w, "", "Configs: "+strings.Join(r.Configs, ", "))
		if len(r.otherSets) > 0 {
			writeProse(w, "", "Config sets that --configsets would add: "+strings.Join(r.otherSets, ", "))
		}
		fmt.Fprintln(w)
	}
	for _, step := range r.Steps {
		if !r.check || step.Changed || step.Unchecked != "" {
			r.writeStep(w, step)
		}
	}
	if r.check {
		r.writeVerdict(w)
		return
	}
	if slices.ContainsFunc(r.Steps, preview.Step.Private) {
		fmt.Fprintln(w, "\n--show-private adds the diffs of files that others cannot read.")
	}
	writeMove(w, r.Move)
	if r.NotCompared != "" {
		fmt.Fprintln(w)
		writeProse(w, "", "What an update would remove is not known: "+r.NotCompared+".")
	}
	for _, h := range r.Hooks {
		if h.Name == state.ConfigSetsHook {
			continue // it is a setting, and nobody has written it as a hook
		}
		fmt.Fprintln(w)
		writeProse(w, "", fmt.Sprintf("Hook %s: on %s of %s", h.Name, strings.Join(h.Triggers, ", "), h.Path))
		writeVerbatim(w, "run "+h.Action)
		if h.RunAs != "" {
			writeVerbatim(w, "(as "+h.RunAs+")")
		}
	}
	if len(r.unresolved) > 0 {
		fmt.Fprintln(w, "\nLeft for CloudFormation, and refused by once:")
	}
	for _, finding := range r.unresolved {
		finding.File = filepath.Base(finding.File)
		writeProse(w, planIndent, shortPlace(finding.Place))
		writeProse(w, planIndent+"  ", strings.Replace(finding.Message, " CloudFormation function ", " ", 1))
	}
	if len(r.Missing) > 0 {
		fmt.Fprintln(w, "\nMissing values, to give with --param NAME=VALUE:")
		writeProse(w, planIndent, strings.Join(r.Missing, ", "))
	}
}

func (r *planResult) writeStep(w io.Writer, step preview.Step) {
	writeProse(w, "", step.Name)
	if step.When != "" {
		writeProse(w, planIndent, "only if "+step.When)
	}
	if r.check && step.Changed {
		writeProse(w, planIndent, "differs: "+strings.Join(step.Differences, ", "))
	}
	if r.check && step.Unchecked != "" {
		writeProse(w, planIndent, "not compared: "+step.Unchecked)
	}
	writeVerbatim(w, step.Summary)
	writeVerbatim(w, step.Diff)
}

func (r *planResult) writeVerdict(w io.Writer) {
	if changed := r.changedSteps(); changed > 0 {
		fmt.Fprintf(w, "\nDrift: %d of %d steps would change this node.\n", changed, len(r.Steps))
	} else if len(r.Errors) == 0 {
		fmt.Fprintln(w, "No drift in files, links, owners or modes.")
	}
}

func (r *planResult) writeFindings(w io.Writer) {
	write := func(severity string, findings []fault.Finding) {
		for _, finding := range findings {
			if len(severity+shortPlace(finding.Place)) >= planWidth && finding.File != "" {
				finding.File = filepath.Base(finding.File)
			}
			if place := shortPlace(finding.Place); place == "" {
				writeProse(w, "", severity+finding.Message)
			} else {
				writeProse(w, "", severity+place+":")
				writeProse(w, planIndent, finding.Message)
			}
		}
	}
	write("warning: ", r.report.Warnings)
	write("error: ", r.report.Errors)
}

// shortPlace leaves out the way to the Init key, which alone can fill a line.
func shortPlace(at fault.Place) string {
	if _, below, found := strings.Cut(at.Path, plan.InitKey+"."); found {
		at.Path = below
	}
	return at.String()
}

// writeProse wraps text, and indents the lines that it adds.
func writeProse(w io.Writer, indent, text string) {
	for line := range strings.Lines(text) {
		for i, piece := range fold(line, planWidth-len(indent), planWidth-len(indent)-2) {
			fmt.Fprintln(w, indent+strings.Repeat("  ", min(i, 1))+strings.TrimRight(piece, " "))
		}
	}
}

// writeVerbatim folds long lines without dropping a character.
func writeVerbatim(w io.Writer, text string) {
	for line := range strings.Lines(text) {
		prefix := planIndent
		for _, piece := range fold(line, planWidth-len(planIndent), planWidth-len(planFold)) {
			fmt.Fprintln(w, prefix+piece)
			prefix = planFold
		}
	}
}

func fold(line string, first, rest int) []string {
	return textfile.Fold(visible(strings.TrimSuffix(line, "\n")), first, rest)
}

// visible expands tabs, and spells control characters as `cat -v` does, so that a CR shows and an ESC does no harm.
func visible(line string) []rune {
	const tabStop, caretOffset = 4, '@'
	runes := make([]rune, 0, len(line))
	for _, r := range line {
		switch {
		case r == '\t':
			runes = append(runes, []rune(strings.Repeat(" ", tabStop-len(runes)%tabStop))...)
		case r < ' ':
			runes = append(runes, '^', r+caretOffset)
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			runes = append(runes, unicode.ReplacementChar)
		default:
			runes = append(runes, r)
		}
	}
	return runes
}
