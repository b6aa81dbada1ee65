package state

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

// Load takes no lock and changes nothing. An attempt whose process is gone has failed in it.
// The error is for a document that is from a later release, or that may be sound and cannot be read.
func (st *Store) Load(ctx context.Context) (State, error) {
	r := st.newReader(ctx)
	s, err := r.read()
	dead := st.dead(s)
	if len(dead) > 0 {
		s, err = r.read() // what they wrote before they ended is there by now
	}
	if err != nil {
		return State{}, err
	}
	s.Sequence++
	r.notice(&s, dead)
	s.Sequence--
	s.Unsaved = s.Unsaved || len(s.ended) > 0
	return s, nil
}

func (st *Store) dead(s State) map[proc.ID]bool {
	dead := map[proc.ID]bool{}
	for _, process := range s.processes() {
		if !st.Alive(process) {
			dead[process] = true
		}
	}
	return dead
}

// reader serves one Load or one write.
type reader struct {
	*Store
	identify func(recorded statefile.NodeID) statefile.NodeID
	// onDisk is whether the disk has a sound copy, and earlier whether it has an earlier release's files.
	onDisk, earlier bool
}

func (st *Store) newReader(ctx context.Context) *reader {
	known := map[string]statefile.NodeID{}
	return &reader{Store: st, identify: func(recorded statefile.NodeID) statefile.NodeID {
		id, asked := known[recorded.Kind]
		if !asked {
			id = st.Identify(ctx, recorded)
			known[recorded.Kind] = id
		}
		return id
	}}
}

// identifyEarly asks before the lock is taken, as instance metadata may be slow to answer.
func (r *reader) identifyEarly() {
	type signed struct{ Node statefile.NodeID }
	if copied, err := (statefile.Record[signed]{Path: r.Files.RunCopy, Version: document("").Version}).Load(); err == nil {
		r.identify(copied.Node)
	}
}

func (r *reader) owns(recorded statefile.NodeID) bool {
	return recorded.Value == "" || !recorded.Differs(r.identify(recorded))
}

// sign never lets a machine id replace an instance's, as clones may share it.
func (r *reader) sign(s *State) {
	id := r.identify(s.Node)
	if id.Value != "" && (id.Kind != statefile.MachineID || s.Node.Kind != statefile.InstanceID) {
		s.Node = id
	}
}

func (r *reader) notice(s *State, dead map[proc.ID]bool) {
	s.failOrphans(dead, r.Now())
	s.noticeBoot(sync.OnceValue(proc.BootID))
	r.Notice(s)
}

func (r *reader) read() (State, error) {
	s, err := r.readOwn()
	if err == nil && r.earlier && !s.Importing {
		s.Unsaved = true
		err = r.Earlier.Read(&s, r.owns, false)
	}
	return s, err
}

// readForWriting first imports an earlier release's files, if there are any.
func (r *reader) readForWriting() (State, error) {
	s, err := r.readOwn()
	if err != nil || !r.earlier && !s.Importing {
		return s, err
	}
	if !s.Importing {
		release, err := r.Earlier.Claim()
		if err != nil {
			return s, err
		}
		defer release()
		if err := r.Earlier.Read(&s, r.owns, true); err != nil {
			return s, err
		}
		s.Sequence, s.Importing = s.Sequence+1, true
		if err := r.save(&s, diskOrNowhere); err != nil {
			return s, err
		}
	}
	if err := r.Earlier.Retire(); err != nil {
		return s, err
	}
	s.Sequence, s.Importing, s.ended, r.onDisk = s.Sequence+1, false, nil, true
	return s, r.save(&s, runFolderThenDisk)
}

// readOwn is the newer copy. It is the one place that tells a lost document from none, and a clone from its image.
func (r *reader) readOwn() (State, error) {
	// The history is written after the document, and so is looked for before it.
	names := list(r.Files.Dir)
	r.earlier = r.Earlier.Among(names)
	hadDocument := slices.Contains(names, filepath.Base(r.Files.History[0])) && !r.earlier
	s, err := document(r.Files.Document).Load()
	copied, copyErr := document(r.Files.RunCopy).Load()
	r.onDisk = err == nil
	missing := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
	lost := errors.Is(err, statefile.ErrDamaged) || missing && hadDocument
	switch {
	case errors.Is(err, statefile.ErrNewer):
		return s, err
	case errors.Is(copyErr, statefile.ErrNewer):
		return s, copyErr
	case copyErr == nil && copied.Sequence > s.Sequence:
		s = copied
	case lost:
		s = r.afterLoss(slices.Contains(names, filepath.Base(r.Files.Paused)))
	case err != nil && !missing:
		return s, err
	}
	if lost {
		s.damage = err
	}
	// A copy that has only notes of loops needs no disk.
	s.Unsaved = s.Unsaved || err != nil && (lost || s.SetUp || len(s.Attempts)+len(s.Passes)+len(s.Pauses) > 0)
	if !r.owns(s.Node) {
		// The hooks' values came with the image too.
		inherited := Values{ByKey: map[string]BlobID{}, Replaces: statefile.Stamp(r.Files.HookValues)}
		s = State{Sequence: s.Sequence, Node: r.identify(s.Node), Values: inherited, Unsaved: true}
	}
	return s, nil
}

// afterLoss assumes the worst: init may have formatted a disk, a hook may be half done, and a job may rely on a pause.
func (r *reader) afterLoss(paused bool) State {
	s := State{Stages: Stages{Init: Unknown}}
	s.Lose(r.Files.Document, r.Files.Document+" was damaged or deleted, so a failure may be forgotten", r.Now())
	s.LoseValues()
	if paused {
		s.Pauses = []Pause{LostPause(r.Now())}
	}
	return s
}

func list(dir string) []string {
	folder, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(-1)
	return names
}
