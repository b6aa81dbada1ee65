package recipe

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// marker is in the runner and the unit. While it is, they are ours to replace and remove.
const marker = "# Written by hpc-agent install; hpc-agent uninstall undoes it."

// undoRecord is what Uninstall goes by. Each change is entered before it is made.
type undoRecord struct {
	Helpers string `json:"helpers,omitempty"`
	// Wrote has, for each path, the fingerprints of all that we have put there.
	Wrote map[string][]string `json:"wrote,omitempty"`
	// Folders are those that we made, parents first.
	Folders []string `json:"folders,omitempty"`
	// Virtualenv is set if all of it is our work.
	Virtualenv string `json:"virtualenv,omitempty"`
	// Source and SHA256 tell which archive the Python tools came from.
	Source string `json:"source,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	// Unproven is set during pip, and Building during `make install`, so that a killed run is redone.
	Unproven bool `json:"unproven,omitempty"`
	Building bool `json:"building,omitempty"`
}

func recordAt(paths config.Paths) statefile.Record[undoRecord] {
	return statefile.Record[undoRecord]{Path: state.In(paths).Install, Version: 1}
}

// undoLog is the record and its file.
type undoLog struct {
	undoRecord
	file statefile.Record[undoRecord]
}

// openUndoLog returns an empty undoLog along with any error.
func openUndoLog(paths config.Paths) (*undoLog, error) {
	l := &undoLog{file: recordAt(paths)}
	var err error
	if l.undoRecord, err = l.file.Load(); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if l.Wrote == nil {
		l.Wrote = map[string][]string{}
	}
	return l, err
}

func (l *undoLog) save() error { return l.file.Save(l.undoRecord) }

// originalOf is where the file that we replaced is kept. Beside its old place it keeps its owner,
// mode and SELinux label, and can be put back by hand.
func originalOf(path string) string { return path + ".before-hpc-agent" }

// owns reports whether what is at path is our work.
func (l *undoLog) owns(path string) bool {
	if to, err := os.Readlink(path); err == nil {
		return filepath.Base(to) == "hpc-agent" || slices.Contains(l.Wrote[path], item{link: to}.fingerprint())
	}
	content, err := os.ReadFile(path)
	return err == nil && (bytes.Contains(content, []byte("\n"+marker)) ||
		slices.Contains(l.Wrote[path], item{content: content}.fingerprint()))
}

func (i item) fingerprint() string {
	if i.link != "" {
		return "link:" + i.link
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256(i.content))
}

// makeFolder makes dir and its missing parents.
func (l *undoLog) makeFolder(dir string) error {
	if statefile.Exists(dir) {
		return nil
	}
	for at := dir; !present(at) && at != filepath.Dir(at); at = filepath.Dir(at) {
		if !slices.Contains(l.Folders, at) {
			l.Folders = append(l.Folders, at)
		}
	}
	slices.Sort(l.Folders)
	if err := l.save(); err != nil {
		return err
	}
	return statefile.MakeDir(dir, 0o755)
}

func (l *undoLog) removeEmptyFolders() {
	for _, dir := range slices.Backward(l.Folders) {
		_ = os.Remove(dir) // it stays if anything else has come to live there
	}
}
