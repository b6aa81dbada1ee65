package state

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// BlobID names a value that only root may read. "" is the absent value.
type BlobID string

// Blobs holds Metadata and the hooks' values, one private file each.
//
// None is flushed by itself. An attempt's success flushes the whole disk, and a blob that cannot be read
// stands for an unknown value, which at worst runs a hook again.
type Blobs struct {
	// parents are the state folder and the run folder.
	parents   [2]string
	unwritten *sync.Map
}

const blobFolder = "values"

func blob(path string) statefile.Record[jsondoc.Value] {
	return statefile.Record[jsondoc.Value]{Path: path, Version: 1}
}

// Put is for use within an edit of the State, which must name the blob or lose it. The name is random,
// as a digest would let anyone confirm a guess at a password.
func (b Blobs) Put(value *jsondoc.Value) BlobID {
	if value == nil || value.Is(jsondoc.Null) {
		return ""
	}
	id := rand.Text()
	text, _ := statefile.Record[*jsondoc.Value]{Version: blob("").Version}.Encode(value)
	for _, parent := range b.parents {
		path := filepath.Join(parent, blobFolder, id)
		if statefile.MakeDir(filepath.Dir(path), 0o700) == nil && os.WriteFile(path, text, 0o600) == nil {
			break
		}
		_ = os.Remove(path)
	}
	return BlobID(id)
}

// Hold is Put for a reader: the name is good only in this process.
func (b Blobs) Hold(value *jsondoc.Value) BlobID {
	if value == nil {
		return ""
	}
	id := BlobID(Digest(value))
	b.unwritten.Store(id, value)
	return id
}

// Get returns nil for the absent value.
func (b Blobs) Get(id BlobID) (*jsondoc.Value, error) {
	if id == "" {
		return nil, nil
	}
	if held, found := b.unwritten.Load(id); found {
		value, _ := held.(*jsondoc.Value)
		return value, nil
	}
	value, err := blob(filepath.Join(b.parents[0], blobFolder, string(id))).Load()
	if errors.Is(err, fs.ErrNotExist) {
		value, err = blob(filepath.Join(b.parents[1], blobFolder, string(id))).Load()
	}
	if err != nil {
		return nil, err
	}
	return &value, nil
}

// Has reports whether a blob is on the disk.
func (b Blobs) Has(id BlobID) bool {
	info, err := os.Stat(filepath.Join(b.parents[0], blobFolder, string(id)))
	return id != "" && err == nil && info.Size() > 0
}

// Paths are those of all blobs.
func (b Blobs) Paths() (paths []string, unreadable error) {
	for _, parent := range b.parents {
		entries, err := os.ReadDir(filepath.Join(parent, blobFolder))
		if errors.Is(err, fs.ErrPermission) {
			unreadable = err
		}
		for _, entry := range entries {
			paths = append(paths, filepath.Join(parent, blobFolder, entry.Name()))
		}
	}
	return paths, unreadable
}

// sweep removes those that a State which is on disk does not name.
func (b Blobs) sweep(s State) {
	named := map[BlobID]bool{s.LastInit.Metadata: true}
	for _, a := range s.Attempts {
		named[a.Old], named[a.New], named[a.Way.From] = true, true, true
	}
	for _, baseline := range s.Baselines {
		named[baseline.First], named[baseline.Later] = true, true
	}
	for _, id := range s.Values.ByKey {
		named[id] = true
	}
	paths, _ := b.Paths()
	for _, path := range paths {
		if !named[BlobID(filepath.Base(path))] {
			_ = os.Remove(path)
		}
	}
}

func (b Blobs) removeAllBut(kept []string) {
	paths, _ := b.Paths()
	for _, path := range Without(paths, kept) {
		_ = os.Remove(path)
	}
}
