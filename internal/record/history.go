package record

import (
	"bytes"
	"os"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// The outcomes of an Entry, besides OK and Failed.
const (
	Interrupted = "interrupted"
	Dismissed   = "dismissed"
)

// Entry is one thing that ran.
type Entry struct {
	Node statefile.NodeID `json:"node,omitzero"`
	At   time.Time        `json:"at"`
	Work string           `json:"work"`
	// Version is that of the metadata, if any was read.
	Version string  `json:"version"`
	Outcome string  `json:"outcome"`
	Seconds float64 `json:"seconds"`
	Error   string  `json:"error,omitempty"`
}

// LongestError bounds the Error of an Entry.
const LongestError = 400

// historySize bounds each of the two files. It is several hundred entries.
const historySize = 128 << 10

func historyLine() statefile.Record[Entry] { return statefile.Record[Entry]{Version: 1} }

// Note adds to the history. Nothing is decided by the history, so it is worth no flush and no error.
func (f Files) Note(entry Entry) {
	entry.Error = fault.Shorten(entry.Error, LongestError)
	line, _ := historyLine().Encode(entry)
	if info, err := os.Stat(f.History[0]); err == nil && info.Size() > historySize {
		_ = os.Rename(f.History[0], f.History[1])
	}
	file, err := os.OpenFile(f.History[0], os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return
	}
	defer file.Close()
	_ = file.Chmod(0o644) // whatever the umask
	// The line break comes first, so that a line torn by a full disk spoils no other.
	_, _ = file.Write(append([]byte{'\n'}, bytes.TrimSpace(line)...))
}

// Entries is the history, newest first.
func (f Files) Entries() []Entry {
	var entries []Entry
	for _, path := range slices.Backward(f.History[:]) {
		text, _ := os.ReadFile(path)
		for line := range bytes.Lines(text) {
			if entry, err := historyLine().Decode(line); err == nil {
				entries = append(entries, entry)
			}
		}
	}
	slices.Reverse(entries)
	return entries
}
