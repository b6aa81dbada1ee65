// Package atomicfile puts a file or link at a name in one step, so that no reader ever sees it half
// written or with the wrong owner or mode.
package atomicfile

import (
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Creator as a UID or GID leaves what the kernel gives a new file.
const Creator = -1

// Attributes are what a file has before it appears.
type Attributes struct {
	UID, GID int
	// Mode is the twelve permission bits, as chmod takes them.
	Mode uint32
	// ModTime, if set, replaces the time of writing.
	ModTime time.Time
}

// Apply sets the owner first, since that clears set-user-id.
func (a Attributes) Apply(file *os.File) error {
	if a.UID != Creator || a.GID != Creator {
		if err := file.Chown(a.UID, a.GID); err != nil {
			return err
		}
	}
	if err := unix.Fchmod(int(file.Fd()), a.Mode); err != nil {
		return &fs.PathError{Op: "chmod", Path: file.Name(), Err: err}
	}
	if a.ModTime.IsZero() {
		return nil
	}
	stamp := unix.Timeval{Sec: a.ModTime.Unix(), Usec: int64(a.ModTime.Nanosecond() / 1000)}
	// Like tar, go on where the file system keeps no times.
	_ = unix.Futimes(int(file.Fd()), []unix.Timeval{stamp, stamp})
	return nil
}

// Target is one name in a folder. A link at that name is replaced, never followed.
type Target struct {
	Dir  *os.Root
	Name string
	// Backup keeps what was there as BackupName, by default Name.bak. Nobody can read it who cannot read the new file.
	Backup     bool
	BackupName string
	// Durable flushes content to disk before it appears. Syncing Dir is left to the caller.
	Durable bool
	// Traceable puts Name into the temporary name, so that RemoveLeftovers can find what a kill left.
	Traceable bool
}

// File makes the target a regular file.
func (t Target) File(content io.Reader, attributes Attributes) error {
	draft, err := t.Draft(content, attributes)
	if err != nil {
		return err
	}
	return draft.Commit()
}

// Link makes the target a symbolic link. The owner is the link's own.
func (t Target) Link(to string, uid, gid int) error {
	return t.Node(func(pending string) error {
		if err := t.Dir.Symlink(to, pending); err != nil || uid == Creator && gid == Creator {
			return err
		}
		return t.Dir.Lchown(pending, uid, gid)
	})
}

// Node makes the target whatever create makes under a temporary name in Dir.
func (t Target) Node(create func(pending string) error) error {
	pending := t.pendingName()
	// Renaming one hard link over another to the same file succeeds, and leaves both.
	defer func() { _ = t.Dir.Remove(pending) }()
	if err := create(pending); err != nil {
		return t.explain(err)
	}
	return t.explain(t.replaceWith(pending))
}

func (t Target) replaceWith(pending string) error {
	if t.Backup {
		if err := t.backUp(pending); err != nil {
			return fmt.Errorf("keep the old one: %w", err)
		}
	}
	return t.Dir.Rename(pending, t.Name)
}

// AttributesOf returns an existing file's owner and mode.
func AttributesOf(info fs.FileInfo) Attributes {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return Attributes{UID: int(stat.Uid), GID: int(stat.Gid), Mode: stat.Mode & 0o7777}
}

func (t Target) path() string { return filepath.Join(t.Dir.Name(), t.Name) }

// explain names the target in place of the temporary file, which the user never sees.
func (t Target) explain(err error) error {
	switch failure := err.(type) { //nolint:errorlint // a wrapped error has its context already
	case nil:
		return nil
	case *fs.PathError:
		err = failure.Err
	case *os.LinkError:
		err = failure.Err
	}
	return fmt.Errorf("write %s: %w", t.path(), err)
}

const draftPrefix = ".hpc-agent-"

// The name is hidden and has no extension, so that no conf.d folder loads it.
func (t Target) pendingName() string {
	prefix := draftPrefix
	if t.Traceable {
		prefix = "." + t.Name + "-"
	}
	return prefix + strconv.FormatUint(rand.Uint64(), 36)
}
