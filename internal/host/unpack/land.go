package unpack

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

// Land is the visible half of Extract, and may be called once. Each file appears whole.
func (s *Staged) Land(ctx context.Context, options Options) error {
	members := s.members
	if options.StripTop {
		members = stripTop(members)
	}
	destination, err := locate(s.destination, members)
	if err != nil {
		return err
	}
	if options.Before != nil {
		if err := s.announce(destination, members, options); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(destination, 0o777); err != nil {
		return err
	}
	// The root holds even if a link is planted after the check above.
	root, err := os.OpenRoot(destination)
	if err != nil {
		return err
	}
	w := writer{root: root, spool: s.spool, options: options}
	defer w.close()
	for _, m := range members {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := w.write(m); err != nil {
			return err
		}
	}
	return w.finishFolders(members)
}

type writer struct {
	root    *os.Root
	spool   *os.File
	options Options
	// dir stays open, as members come grouped by folder.
	dir     *os.Root
	dirName string
}

func (w *writer) close() {
	_ = w.root.Close()
	if w.dir != nil {
		_ = w.dir.Close()
	}
}

func (w *writer) enter(name string) error {
	if w.dir != nil && name == w.dirName {
		return nil
	}
	if err := w.root.MkdirAll(name, 0o777); err != nil {
		return err
	}
	dir, err := w.root.OpenRoot(name)
	if err != nil {
		return err
	}
	if w.dir != nil {
		_ = w.dir.Close()
	}
	w.dir, w.dirName = dir, name
	return nil
}

func (w *writer) write(m member) error {
	if m.inPlace {
		if m.otherTime {
			_ = w.root.Chtimes(m.name, m.modTime, m.modTime) // a file system may keep no times
		}
		return nil
	}
	if err := w.enter(filepath.Dir(m.name)); err != nil {
		return err
	}
	attributes, err := w.attributes(m)
	if err != nil {
		return err
	}
	target := atomicfile.Target{Dir: w.dir, Name: filepath.Base(m.name)}
	switch m.kind {
	case folder:
		// Private until finishFolders, so that no one looks into a folder that is meant to be.
		if err := w.dir.Mkdir(target.Name, 0o700); !errors.Is(err, os.ErrExist) {
			return err
		}
		return nil
	case symlink:
		return tolerateOwner(attributes, func(a atomicfile.Attributes) error { return target.Link(m.link, a.UID, a.GID) })
	case hardlink:
		return target.Node(func(pending string) error { return w.root.Link(m.link, filepath.Join(w.dirName, pending)) })
	case special:
		return target.Node(func(pending string) error { return w.makeSpecial(pending, m, attributes) })
	default:
		return w.writeFile(target, m, attributes)
	}
}

func (w *writer) attributes(m member) (attributes atomicfile.Attributes, err error) {
	attributes = atomicfile.Attributes{UID: atomicfile.Creator, GID: atomicfile.Creator, Mode: m.mode & 0o7777, ModTime: m.modTime}
	if m.owner != nil && w.options.Owners != nil {
		attributes.UID, attributes.GID, err = w.options.Owners(*m.owner)
	}
	return attributes, err
}

func (w *writer) writeFile(target atomicfile.Target, m member, attributes atomicfile.Attributes) error {
	if m.owner == nil && w.options.Owners != nil {
		// A zip names no owner, so a file that is replaced keeps its own.
		if old, err := w.dir.Lstat(target.Name); err == nil && old.Mode().IsRegular() {
			has := atomicfile.AttributesOf(old)
			attributes.UID, attributes.GID = has.UID, has.GID
		}
	}
	err := tolerateOwner(attributes, func(attributes atomicfile.Attributes) error {
		if _, err := w.spool.Seek(m.offset, io.SeekStart); err != nil {
			return err
		}
		return target.File(io.LimitReader(w.spool, m.size), attributes)
	})
	// Give the spool's space back as it is used up, in steps that are worth a call.
	const step = 4 << 20
	if from, to := m.offset/step*step, (m.offset+m.size)/step*step; to > from {
		_ = unix.Fallocate(int(w.spool.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, from, to-from)
	}
	return err
}

// tolerateOwner goes on without the owner where root may not give files away, as on NFS with root_squash.
func tolerateOwner(attributes atomicfile.Attributes, write func(atomicfile.Attributes) error) error {
	err := write(attributes)
	if attributes.UID != atomicfile.Creator && (errors.Is(err, unix.EPERM) || errors.Is(err, unix.EINVAL)) {
		return write(atomicfile.Attributes{UID: atomicfile.Creator, GID: atomicfile.Creator, Mode: attributes.Mode & 0o1777, ModTime: attributes.ModTime})
	}
	return err
}

func (w *writer) makeSpecial(name string, m member, attributes atomicfile.Attributes) error {
	dir, err := w.dir.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Mknodat(int(dir.Fd()), name, m.mode&unix.S_IFMT, int(m.device)); err != nil {
		return err
	}
	if err := w.dir.Lchown(name, attributes.UID, attributes.GID); err != nil {
		return err
	}
	return w.dir.Chmod(name, os.FileMode(m.mode).Perm())
}

// finishFolders comes last and goes from the inside out: a folder may be read-only, and each new
// name in it changes its time.
func (w *writer) finishFolders(members []member) error {
	folders := slices.DeleteFunc(members, func(m member) bool { return m.kind != folder })
	slices.SortStableFunc(folders, func(a, b member) int { return depth(b.name) - depth(a.name) })
	for _, m := range folders {
		attributes, err := w.attributes(m)
		if err != nil {
			return err
		}
		dir, err := w.root.Open(m.name)
		if err != nil {
			return err
		}
		err = tolerateOwner(attributes, func(attributes atomicfile.Attributes) error { return attributes.Apply(dir) })
		_ = dir.Close()
		// A folder that was there may be someone else's, as a shared mount is.
		if err != nil && !errors.Is(err, unix.EPERM) {
			return err
		}
	}
	return nil
}

func depth(name string) int {
	if name == "." {
		return -1
	}
	return strings.Count(name, "/")
}
