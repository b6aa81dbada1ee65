package textfile

import (
	"fmt"
	"io"
	"strings"
	"unicode"
)

// Escaped spells out the characters that a terminal would obey, such as ESC as \u001b. Line breaks
// and tabs stay. It is JSON's own spelling, so JSON text keeps its meaning.
func Escaped(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if r != '\n' && r != '\t' && isControl(r) {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r) // a byte that is not UTF-8 becomes U+FFFD
		}
	}
	return escaped.String()
}

func isControl(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// Terminal returns a writer that passes text on to w Escaped. Each write must be of whole characters.
func Terminal(w io.Writer) io.Writer { return terminal{raw: Raw(w)} }

// Raw is the writer behind a Terminal, for a progress bar or binary data. Any other it returns as it is.
func Raw(w io.Writer) io.Writer {
	if t, ok := w.(terminal); ok {
		return t.raw
	}
	return w
}

type terminal struct {
	raw io.Writer
	// columns is zero if nothing is folded.
	columns int
}

func (t terminal) Write(text []byte) (int, error) {
	shown := Escaped(string(text))
	if t.columns > 0 {
		shown = foldLines(shown, t.columns)
	}
	if _, err := io.WriteString(t.raw, shown); err != nil {
		return 0, err
	}
	return len(text), nil
}
