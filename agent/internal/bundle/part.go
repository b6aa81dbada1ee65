package bundle

import (
	"context"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// The most that one part can add to a bundle.
const (
	longestPart       = 1 << 20
	longestConfigFile = 64 << 10
)

type kind int

const (
	configText kind = iota
	hookText
	jsonResult
	logTail
	// wireTail is a log that quotes no command.
	wireTail
)

// part is one file of a bundle, before it is masked.
type part struct {
	name, source string
	kind         kind
	read         func(context.Context) (string, error)

	text string
	err  error
}

// finish masks before it cuts, as half of a secret would not be recognised.
func (p part) finish(hide *hider, withOutput bool) (text string, cut bool) {
	text = p.text
	switch {
	case p.kind == logTail && withOutput:
		text = withoutCommands(text)
	case p.kind == logTail:
		text = outline(text)
	case p.kind == hookText && !withOutput:
		text = withoutActions(text)
	}
	switch p.kind {
	case logTail, wireTail:
		text = textfile.Escaped(hide.text(text))
		return lastLines(text, longestPart), max(len(text), len(p.text)) > longestPart
	case configText, hookText:
		return firstLines(textfile.Escaped(hide.text(text)), longestConfigFile)
	}
	value, _ := jsondoc.ParseJSON([]byte(p.text)) // json.Marshal wrote it
	template.Walk(value, fault.Place{}, func(v *jsondoc.Value, _ fault.Place) {
		if !withOutput {
			dropOutput(v)
		}
		if v.Is(jsondoc.String) {
			v.Text = hide.text(v.Text)
		}
	})
	return firstLines(value.Indented(2)+"\n", longestPart)
}

func firstLines(text string, limit int) (_ string, cut bool) {
	if len(text) <= limit {
		return text, false
	}
	return text[:strings.LastIndexByte(text[:limit], '\n')+1], true
}

func lastLines(text string, limit int) string {
	if len(text) > limit {
		_, text, _ = strings.Cut(text[len(text)-limit-1:], "\n")
	}
	return text
}
