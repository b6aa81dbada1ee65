package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

var (
	errNotKept = errors.New("its earlier content is not in the journal")
	errMoved   = errors.New("a link has taken the place of one of its folders")
	errInUse   = errors.New("the folder is not empty")
)

const accessACL = "system.posix_acl_access"

// restorer makes paths what their images say. It keeps one folder open, as they come in order.
type restorer struct {
	kept string
	// apart copies content, as an update may go on to write to the file. spent moves what the journal needs no more.
	apart, spent bool
	root         *os.Root
	dir          *os.File
}

func (r *restorer) close() {
	if r.root != nil {
		_, _ = r.root.Close(), r.dir.Close()
		r.root = nil
	}
}

// enter follows no link, so that an account which owns a folder on the way cannot lead a removal elsewhere.
func (r *restorer) enter(dir string) error {
	if r.root != nil && r.root.Name() == dir {
		return nil
	}
	r.close()
	if RealFolder(dir) != dir {
		return errMoved
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	opened, err := root.Open(".")
	if err != nil {
		_ = root.Close()
		return err
	}
	r.root, r.dir = root, opened
	if name, err := os.Readlink(fmt.Sprint("/proc/self/fd/", opened.Fd())); err == nil && name != dir {
		r.close()
		return errMoved
	}
	return nil
}

// restore replaces now, which is at path. The entry's Backup is where a folder that a link replaced has gone.
func (r *restorer) restore(path string, now stamp, want *image, e entry) error {
	backup := e.Backup
	switch {
	case now.absent() && want.absent():
		return nil
	case want.is(unix.S_IFREG) && !want.hasContent():
		return errNotKept
	case want.is(unix.S_IFDIR) && now.is(unix.S_IFLNK) && backup != "" && !isFolder(backup):
		return fmt.Errorf("the folder that it replaced is no longer %s", backup)
	}
	if err := r.enter(parent(path)); err != nil {
		return err
	}
	name := filepath.Base(path)
	target := atomicfile.Target{Dir: r.root, Name: name, Durable: true}
	if now.is(unix.S_IFDIR) && want.is(unix.S_IFLNK) && backup != "" {
		// The original goes aside again. A folder that the update made does so only if something else has filled it.
		if e.Original == nil || !e.Original.is(unix.S_IFDIR) {
			_ = r.root.Remove(name)
		}
		target.Backup, target.BackupName = true, filepath.Base(backup)
	} else if !now.absent() && (want.absent() || now.is(unix.S_IFDIR) != want.is(unix.S_IFDIR)) {
		err := r.root.Remove(name)
		if errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST) {
			return errInUse
		} else if err != nil || want.absent() {
			return err
		}
	}
	if err := r.make(target, want, backup); err != nil {
		return err
	}
	if want.Extended[accessACL] == nil {
		_ = unix.Lremovexattr(path, accessACL) // a new file inherits its folder's default one
	}
	for name, value := range want.Extended {
		_ = unix.Lsetxattr(path, name, value, 0) // a file system with one fixed label refuses
	}
	return nil
}

func (r *restorer) make(target atomicfile.Target, want *image, backup string) error {
	attributes := want.attributes()
	if os.Geteuid() != 0 && want.UID != os.Geteuid() {
		attributes.UID, attributes.GID = atomicfile.Creator, atomicfile.Creator
	}
	switch want.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return r.file(target, want, attributes)
	case unix.S_IFLNK:
		return target.Link(want.Link, attributes.UID, attributes.GID)
	case unix.S_IFDIR:
		return r.folder(target.Name, attributes, backup)
	}
	return target.Node(func(pending string) error {
		if err := unix.Mknodat(int(r.dir.Fd()), pending, want.Mode&unix.S_IFMT, int(want.Device)); err != nil {
			return err
		}
		return errors.Join(r.root.Lchown(pending, attributes.UID, attributes.GID), r.root.Chmod(pending, fs.FileMode(want.Mode).Perm()))
	})
}

// file moves or links the kept file back if that is the very one that was there, and otherwise copies it.
func (r *restorer) file(target atomicfile.Target, want *image, attributes atomicfile.Attributes) error {
	kept := r.kept + want.Kept
	found, _, _ := look(kept)
	if !r.apart && found == want.stamp {
		if r.spent && unix.Renameat(unix.AT_FDCWD, kept, int(r.dir.Fd()), target.Name) == nil {
			return nil
		}
		if target.Node(func(pending string) error { return unix.Linkat(unix.AT_FDCWD, kept, int(r.dir.Fd()), pending, 0) }) == nil {
			return nil
		}
	}
	content, err := os.Open(kept)
	if errors.Is(err, fs.ErrNotExist) {
		return errNotKept
	} else if err != nil {
		return err
	}
	defer content.Close()
	if err := target.File(content, attributes); err != nil {
		return err
	}
	written := time.Unix(0, want.Time)
	_ = r.root.Chtimes(target.Name, written, written) // a file system may keep no times
	return nil
}

func (r *restorer) folder(name string, attributes atomicfile.Attributes, backup string) error {
	if _, err := r.root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		if isFolder(backup) {
			err = r.root.Rename(filepath.Base(backup), name)
		} else {
			err = r.root.Mkdir(name, 0o700)
		}
		if err != nil {
			return err
		}
	}
	dir, err := r.root.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return attributes.Apply(dir)
}

func isFolder(path string) bool {
	found, _, _ := look(path)
	return found.is(unix.S_IFDIR)
}
