package logs

import "bytes"

// longestLine bounds the memory that output without line breaks can take.
const longestLine = 64 << 10

// Lines is a writer that hands a stream to Emit one line at a time, without the line break.
type Lines struct {
	Emit    func(line string)
	partial []byte
}

func (l *Lines) Write(p []byte) (int, error) {
	for chunk := range bytes.Lines(p) {
		text, complete := bytes.CutSuffix(chunk, []byte("\n"))
		l.partial = append(l.partial, text...)
		if complete || len(l.partial) >= longestLine {
			l.emit()
		}
	}
	return len(p), nil
}

// Flush emits a last line that had no line break.
func (l *Lines) Flush() {
	if len(l.partial) > 0 {
		l.emit()
	}
}

func (l *Lines) emit() {
	l.Emit(string(l.partial))
	l.partial = l.partial[:0]
}
