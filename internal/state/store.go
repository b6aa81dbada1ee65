package state

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

// ErrOldLoop matches a write that has to wait for an earlier release's loop to end.
var ErrOldLoop = errors.New("an earlier release of hpc-agent is still running here")

// Earlier is the files of earlier releases.
type Earlier interface {
	// Among reports whether a listing of Files.Dir has any.
	Among(names []string) bool
	// Read adds them to a State. Unless it is for keeps, it writes nothing.
	Read(s *State, owns func(statefile.NodeID) bool, forKeeps bool) error
	// Claim keeps their writers out, or fails with ErrOldLoop.
	Claim() (release func(), err error)
	// Retire puts them away, once they have been read for keeps and saved.
	Retire() error
	// Hand keeps an ended attempt for Read, and Entry takes commands' output out of one of theirs.
	Hand(Attempt) error
	Entry(Entry) Entry
}

// Store reads and writes a node's State. It is safe for concurrent use.
type Store struct {
	Files   Files
	Outputs Outputs
	Blobs   Blobs
	Earlier Earlier
	// Identify names this node, if it can in the manner of a recorded id.
	Identify func(_ context.Context, recorded statefile.NodeID) statefile.NodeID
	// Notice adds what other programs have recorded.
	Notice func(*State)
	// Damaged hears of a copy that a write is about to replace.
	Damaged func(error)
	// Write replaces the copy on disk, Alive looks for a process and Now is the clock.
	Write statefile.Writer
	Alive func(proc.ID) bool
	Now   func() time.Time
}

// NewStore touches nothing. Earlier, Identify, Notice and Damaged are the caller's to set.
func NewStore(files Files) *Store {
	both := [2]string{files.Dir, files.RunDir}
	return &Store{
		Files: files, Outputs: Outputs{parents: both, salt: rand.Text(), unwritten: new(sync.Map)}, Blobs: Blobs{both, new(sync.Map)},
		Write: statefile.WriteFile, Alive: proc.ID.Alive, Now: time.Now,
	}
}

// reach is where a write has to arrive.
type reach int

const (
	runFolder reach = iota
	runFolderThenDisk
	diskOrNowhere
)

// Update changes the State durably. If the disk fails, the change still holds until a reboot, and the error says so.
// Other writers wait for edit, so it must be quick. A change that changes nothing writes nothing.
func (st *Store) Update(ctx context.Context, edit func(*State)) error {
	return st.change(ctx, runFolderThenDisk, edit)
}

// Require is Update for a change that must not hold unless the disk has it.
func (st *Store) Require(ctx context.Context, edit func(*State)) error {
	return st.change(ctx, diskOrNowhere, edit)
}

// Note is Update for a change that a reboot may lose. It reaches the disk with the next Update.
func (st *Store) Note(ctx context.Context, edit func(*State)) error {
	return st.change(ctx, runFolder, edit)
}

// Save brings the disk up to date.
func (st *Store) Save(ctx context.Context) error { return st.Update(ctx, func(*State) {}) }

// Import takes in an earlier release's files, as every write does first. It is for a caller that is about
// to take a lock, which that release may be holding.
func (st *Store) Import(ctx context.Context) error {
	if !st.Earlier.Among(list(st.Files.Dir)) {
		return nil
	}
	return st.Save(ctx)
}

func (st *Store) change(ctx context.Context, to reach, edit func(*State)) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	r := st.newReader(ctx)
	release, err := st.lock(ctx, r)
	if err != nil {
		return err
	}
	defer release()
	s, err := r.readForWriting()
	if err != nil {
		return err
	}
	before, _ := document("").Encode(s)
	s.Sequence++
	r.notice(&s, st.dead(s))
	if len(s.ended) > 0 && to == runFolder {
		to = runFolderThenDisk // or a reboot would have it noticed again
	}
	var blobs []string
	if to == diskOrNowhere {
		blobs, _ = st.Blobs.Paths()
	}
	edit(&s)
	s.Sequence--
	after, _ := document("").Encode(s)
	owed := to != runFolder && (s.Unsaved || !r.onDisk)
	if owed || !bytes.Equal(before, after) {
		s.Sequence++
		r.sign(&s)
		err = st.save(&s, to)
	}
	if err != nil && to == diskOrNowhere {
		st.Blobs.removeAllBut(blobs) // or each try on a full disk would leave one more in the run folder
		return err
	}
	st.tell(s)
	return err
}

// lock does without one that cannot be made: on a read-only disk the run folder must still be written.
func (st *Store) lock(ctx context.Context, r *reader) (release func(), err error) {
	r.identifyEarly()
	release, err = st.Files.StateLock.Wait(ctx, nil)
	if err != nil && !errors.Is(err, statefile.ErrBusy) {
		release, err = statefile.Lock(st.Files.RunCopy+".lock").Wait(ctx, nil)
	}
	if err != nil && !errors.Is(err, statefile.ErrBusy) {
		return func() {}, nil
	}
	return release, err
}

func document(path string) statefile.Record[State] {
	return statefile.Record[State]{Path: path, Version: 2}
}

func (st *Store) save(s *State, to reach) error {
	if s.damage != nil {
		st.Damaged(s.damage)
	}
	if to == runFolder && st.saveCopy(*s) == nil {
		return nil
	}
	// The copy is read only while it is newer than the disk's, and is then Unsaved.
	copied := *s
	copied.Unsaved, s.Unsaved = true, false
	saveCopy := func() {
		if st.saveCopy(copied) != nil {
			_ = os.Remove(st.Files.RunCopy)
		}
	}
	if to == runFolderThenDisk {
		saveCopy()
	}
	if err := st.saveDocument(*s); err != nil {
		return err
	}
	if to == diskOrNowhere {
		saveCopy()
	}
	st.Blobs.sweep(*s)
	return nil
}

func (st *Store) saveCopy(s State) error {
	text, err := document("").Encode(s)
	if err == nil {
		err = statefile.MakeDir(st.Files.RunDir, 0o755)
	}
	if err != nil {
		return err
	}
	return statefile.Replace(st.Files.RunCopy, text, 0o644)
}

func (st *Store) saveDocument(s State) error {
	files := st.Files
	text, err := document("").Encode(s)
	if err == nil {
		err = statefile.MakeDir(files.Dir, 0o755)
	}
	if err != nil {
		return fmt.Errorf("save %s: %w", files.Document, err)
	}
	if len(s.Pauses) > 0 {
		_ = os.WriteFile(files.Paused, nil, 0o644)
	}
	atomicfile.RemoveLeftovers(files.Document)
	if err := st.Write(files.Document, text, 0o644); err != nil {
		return err
	}
	if len(s.Pauses) == 0 {
		_ = syscall.Unlink(files.Paused)
	}
	return nil
}
