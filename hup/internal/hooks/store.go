package hooks

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// journal is what the Python state file has no room for. It is kept twice, and holds a copy of that file.
type journal struct {
	Node   statefile.NodeID `json:"node"`
	Values *jsondoc.Value   `json:"values"`
	// Pending has, by hook key, each action that has begun but has not been committed.
	Pending map[string]*attempt `json:"pending"`
	// UpdateSets are the config sets that the stored value of updates.configsets stands for. Nil is unknown.
	UpdateSets []string `json:"update_sets,omitzero"`
}

// attempt says that the node may be anywhere between the stored value, Old and New.
type attempt struct {
	// Base is the digest of the stored value. Once that moves, someone has finished the job.
	Base string         `json:"base"`
	Old  *jsondoc.Value `json:"old"`
	New  *jsondoc.Value `json:"new"`
	// Lost means that damage erased the history, so the node may be anywhere at all.
	Lost bool `json:"lost,omitempty"`
	// Tag marks the action's processes for as long as it runs.
	Tag string `json:"tag,omitempty"`
	// Input is the digest of what was tried. Failures count only while it stays the same.
	Input     string `json:"input,omitempty"`
	Overtaken bool   `json:"overtaken,omitempty"`
	CutOffs   int    `json:"cut_offs,omitempty"`
	Failures  int    `json:"failures,omitempty"`
	// Unconfirmed counts the Failures that were hook.ErrUnconfirmed.
	Unconfirmed int       `json:"unconfirmed,omitempty"`
	TimedOut    bool      `json:"timed_out,omitempty"`
	Error       string    `json:"error,omitempty"`
	FailedAt    time.Time `json:"failed_at,omitzero"`
}

// store is the hooks' state, read and written under the pass lock.
type store struct {
	journal
	files record.Track
	write statefile.Writer
	// bare says that the values file is ParallelCluster's checkpoint: the one value, as a line of text.
	bare bool
	// foreign says that some other program wrote that value.
	foreign bool
	// noJournal is set if there was none, not even a damaged one.
	noJournal bool
	// cloned is set if the state came with the image, and was dropped.
	cloned bool
	// saved is the values as this pass last saved them all, and noted counts the notes since then.
	saved *jsondoc.Value
	noted int
	// lost is set when damage left no way to tell what the node has applied.
	lost bool
	// onDisk lets save skip what has not changed.
	onDisk map[string][]byte
}

func journalAt(path string) statefile.Record[journal] {
	return statefile.Record[journal]{Path: path, Version: 1}
}

func openStore(files record.Track, bare bool, node statefile.NodeID, write statefile.Writer, log *zap.SugaredLogger) (*store, error) {
	s := &store{files: files, bare: bare, write: write, onDisk: map[string][]byte{}}
	if err := errors.Join(s.readJournal(log), s.readValues(log)); err != nil {
		return nil, err
	}
	cloned := s.Node.Differs(node)
	if cloned {
		log.Infof("The stored state came with the image, from node %s; starting afresh", s.Node.Value)
		s.journal, s.lost, s.noJournal = journal{}, false, true
	}
	if node.Value != "" {
		s.Node = node
	}
	if s.Values == nil {
		s.Values = jsondoc.NewMap()
	}
	if s.Pending == nil {
		s.Pending = map[string]*attempt{}
	}
	if s.cloned = cloned; cloned {
		return s, nil
	}
	return s, s.readNotes(log)
}

// read returns nil for a missing file.
func (s *store) read(path string) ([]byte, error) {
	atomicfile.RemoveLeftovers(path)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	s.onDisk[path] = text
	return text, err
}

func (s *store) readJournal(log *zap.SugaredLogger) error {
	var found, damaged bool
	for _, path := range s.files.Journals {
		file := journalAt(path)
		text, err := s.read(file.Path)
		if err != nil {
			return err
		}
		if text == nil {
			continue
		}
		loaded, err := file.Decode(text)
		if err == nil && !loaded.Values.Is(jsondoc.Map) {
			err = fmt.Errorf("%s is %w: it holds no values", file.Path, statefile.ErrDamaged)
		}
		switch {
		case errors.Is(err, statefile.ErrNewer):
			return err
		case found:
		case err != nil:
			log.Errorf("%v", err)
			damaged = true
		default:
			s.journal, found = loaded, true
		}
	}
	s.lost, s.noJournal = damaged && !found, !damaged && !found
	return nil
}

// readValues prefers the Python state file to the journal's copy: the Python tools may have run since.
func (s *store) readValues(log *zap.SugaredLogger) error {
	path := s.files.HookValues
	text, err := s.read(path)
	if err != nil {
		return err
	}
	values, _ := jsondoc.ParseJSON(text)
	if s.bare {
		values = jsondoc.NewMap().Set(hook.TimerKey, jsondoc.NewString(strings.TrimRight(string(text), "\n")))
		s.foreign = s.Values == nil || !jsondoc.Equal(values, s.Values)
	}
	switch {
	case values.Is(jsondoc.Map):
		s.Values = values
	case s.Values != nil:
		log.Errorf("%s is missing or damaged; using the last good copy", path)
	case len(text) > 0: // the Python tools begin with an empty file
		log.Errorf("%s is damaged, and there is no good copy", path)
		s.lost = true
	}
	return nil
}

// save writes the values before the journal, so a crash between the two never forgets an attempt
// whose value was not committed.
func (s *store) save() error {
	if s.lost {
		// The other way round here: a mended values file must not outlive the knowledge of the loss.
		if err := s.saveJournal(); err != nil {
			return err
		}
		s.lost = false
	}
	if err := s.saveValues(); err != nil {
		return err
	}
	if err := s.saveJournal(); err != nil {
		return err
	}
	s.saved, s.noted = jsondoc.NewMap(), 0
	s.saved.Fields = slices.Clone(s.Values.Fields)
	return os.RemoveAll(s.files.Notes)
}

func (s *store) saveValues() error {
	path := s.files.HookValues
	if !s.bare {
		return s.saveFile(path, []byte(s.Values.OneLine()), 0o600, 0o700)
	}
	value, _ := s.Values.Get(hook.TimerKey).Scalar()
	if strings.TrimRight(string(s.onDisk[path]), "\n") == value {
		return nil
	}
	return s.saveFile(path, []byte(value+"\n"), 0o644, 0o755)
}

func (s *store) saveJournal() error {
	both := s.files.Journals
	text, err := journalAt(both[0]).Encode(s.journal)
	if err == nil {
		err = s.saveFile(both[0], text, 0o600, 0o755)
	}
	if err == nil {
		err = s.saveFile(both[1], text, 0o600, 0o755)
	}
	return err
}

func (s *store) saveFile(path string, text []byte, mode, dirMode fs.FileMode) error {
	if bytes.Equal(text, s.onDisk[path]) {
		return nil
	}
	if err := statefile.MakeDir(filepath.Dir(path), dirMode); err != nil {
		return err
	}
	if err := s.write(path, text, mode); err != nil {
		return err
	}
	s.onDisk[path] = text
	return nil
}
