package textfile

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// Folding is a Terminal that also folds long lines between words, if w is a screen. A pipe or a file gets
// them whole, for grep. Each write is folded by itself.
func Folding(w io.Writer) io.Writer {
	const narrowest = 40
	folding := terminal{raw: Raw(w)}
	if file, isFile := folding.raw.(*os.File); isFile {
		if columns, _, err := term.GetSize(int(file.Fd())); err == nil && columns > 0 {
			folding.columns = max(columns, narrowest)
		}
	}
	return folding
}

// Folds reports whether w is from Folding, and is a screen.
func Folds(w io.Writer) bool {
	folding, _ := w.(terminal)
	return folding.columns > 0
}

// Hang writes a label, and text with all its lines beginning in the column after that. The text may be a
// command's raw output.
func Hang(w io.Writer, label, text string) {
	folding, _ := w.(terminal)
	margin := utf8.RuneCountInString(label)
	for line := range strings.SplitSeq(text, "\n") {
		pieces := []string{Printable(line)}
		if room := folding.columns - margin; room >= leastRoom {
			pieces = foldProse(pieces[0], room, room)
		}
		for _, piece := range pieces {
			fmt.Fprintln(w, strings.TrimRight(label+piece, " "))
			label = strings.Repeat(" ", margin)
		}
	}
}

// leastRoom is the narrowest column that is worth folding text into.
const leastRoom = 16

// foldLines indents the rest of each long line. It leaves alone one that must be copied whole: a single
// word, such as a list of hosts, or one with a signed link.
func foldLines(text string, columns int) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		words := strings.TrimLeft(line, " ")
		_, link, _ := strings.Cut(words, "://")
		link, _, _ = strings.Cut(link, " ")
		if utf8.RuneCountInString(line) > columns && strings.Contains(words, " ") && !strings.Contains(link, "?") {
			margin := min(len(line)-len(words)+2, columns-leastRoom)
			lines[i] = strings.Join(foldProse(line, columns, columns-margin), "\n"+strings.Repeat(" ", margin))
		}
	}
	return strings.Join(lines, "\n")
}

// foldProse keeps a command in backquotes on one line, so that it can be copied.
func foldProse(line string, first, rest int) []string {
	const tie = "\x00"
	if utf8.RuneCountInString(line) <= first {
		return []string{line}
	}
	line = regexp.MustCompile("`[^`]*`").ReplaceAllStringFunc(line, func(command string) string {
		if len(command) >= rest-1 {
			return command
		}
		return strings.ReplaceAll(command, " ", tie)
	})
	pieces := Fold([]rune(line), first, rest)
	for i, piece := range pieces {
		pieces[i] = strings.ReplaceAll(strings.TrimRight(piece, " "), tie, " ")
	}
	return pieces
}

// Fold cuts a line into pieces, of which the first may have another width than the rest. No character is dropped.
func Fold(line []rune, first, rest int) (pieces []string) {
	for width := first; len(line) > width; width = rest {
		cut := breakPoint(line, width, rest)
		pieces, line = append(pieces, string(line[:cut])), line[cut:]
	}
	return append(pieces, string(line))
}

// breakPoint keeps a word whole if the next line has room for it, and else cuts before a slash or after a comma.
func breakPoint(runes []rune, width, nextWidth int) int {
	for start := width; start > 0; start-- {
		if runes[start-1] == ' ' {
			if len(runes) <= start+nextWidth || strings.Contains(string(runes[start:start+nextWidth]), " ") {
				return start
			}
			break
		}
	}
	for cut := width; cut > width/2; cut-- {
		if runes[cut] == '/' || runes[cut-1] == ',' {
			return cut
		}
	}
	return width
}
