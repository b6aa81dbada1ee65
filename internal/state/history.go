package state

import (
	"bytes"
	"context"
	"os"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Entry is one attempt that has ended.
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

const (
	// historySize bounds each of the two files. It is several hundred entries.
	historySize  = 128 << 10
	longestError = 400
)

// HistoryLine is the format of one line of Files.History.
func HistoryLine() statefile.Record[Entry] { return statefile.Record[Entry]{Version: 1} }

func (a Attempt) entry() Entry {
	entry := Entry{At: a.Started, Work: a.String(), Version: a.Version, Outcome: OK, Seconds: max(0, a.Ended.Sub(a.Started).Seconds()), Error: a.Error}
	switch {
	case a.Undo.Done:
		entry.At, entry.Outcome, entry.Error, entry.Seconds = a.Undo.Started, Undone, "", max(0, a.Ended.Sub(a.Undo.Started).Seconds())
	case a.CutOff || a.Phase == Undoing:
		entry.Outcome = Interrupted
	case a.Error != "":
		entry.Outcome = Failed
	}
	return entry
}

// tell adds to the history. No entry decides anything, so none is worth a flush or an error.
func (st *Store) tell(s State) {
	files := st.Files
	// Even an empty history shows that there has been a document, and so must not come before one.
	if len(s.ended) == 0 && statefile.Exists(files.History[0]) || !statefile.Exists(files.Document) {
		return
	}
	if info, err := os.Stat(files.History[0]); err == nil && info.Size() > historySize {
		_ = os.Rename(files.History[0], files.History[1])
	}
	file, err := os.OpenFile(files.History[0], os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return
	}
	defer file.Close()
	_ = file.Chmod(0o644) // whatever the umask
	for _, entry := range s.ended {
		entry.Node, entry.Error = s.Node, fault.Shorten(entry.Error, longestError)
		line, _ := HistoryLine().Encode(entry)
		// The line break comes first, so that a line torn by a full disk spoils no other.
		_, _ = file.Write(append([]byte{'\n'}, bytes.TrimSpace(line)...))
	}
}

// History is what has run on this node, newest first. Show is Outputs.Reveal or WithoutOutput.
func (st *Store) History(ctx context.Context, show func(string) string) []Entry {
	s, _ := st.Load(ctx)
	r, earlier := st.newReader(ctx), st.Earlier.Among(list(st.Files.Dir))
	entries := []Entry{}
	for _, path := range slices.Backward(st.Files.History[:]) {
		text, _ := statefile.ReadFile(path)
		for line := range bytes.Lines(text) {
			entry, err := HistoryLine().Decode(line)
			if earlier {
				entry = st.Earlier.Entry(entry)
			}
			if err == nil && r.owns(entry.Node) {
				entries = append(entries, entry)
			}
		}
	}
	// A kill, or a full disk, leaves a failure without its entry.
	for _, a := range s.Attempts {
		told := slices.ContainsFunc(entries, func(e Entry) bool { return e.At.Equal(a.Started) && e.Work == a.String() })
		if a.Error != "" && !a.Running() && !told {
			entries = append(entries, a.entry())
		}
	}
	for i, entry := range entries {
		entries[i].Node, entries[i].Error = statefile.NodeID{}, fault.Shorten(show(entry.Error), longestError)
	}
	slices.Reverse(entries)
	return entries
}
