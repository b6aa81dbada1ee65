package journal

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

// smallFile is the most that is copied or hashed where a link or a time would do.
const smallFile = 1 << 20

// stamp is what stat says of a path. The zero value is absence.
type stamp struct {
	// Mode has the type too.
	Mode uint32 `json:"mode,omitempty"`
	UID  int    `json:"uid,omitempty"`
	GID  int    `json:"gid,omitempty"`
	// Size and Time, in nanoseconds, are a regular file's.
	Size   int64  `json:"size,omitempty"`
	Time   int64  `json:"time,omitempty"`
	Link   string `json:"link,omitempty"`
	Device uint64 `json:"device,omitempty"`
}

func (s stamp) absent() bool        { return s.Mode == 0 }
func (s stamp) is(kind uint32) bool { return s.Mode&unix.S_IFMT == kind }

func (s stamp) attributes() atomicfile.Attributes {
	return atomicfile.Attributes{UID: s.UID, GID: s.GID, Mode: s.Mode & 0o7777}
}

// look also returns how many names the file has.
func look(path string) (_ stamp, names uint64, _ error) {
	var stat unix.Stat_t
	err := unix.Lstat(path, &stat)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return stamp{}, 0, nil
	} else if err != nil {
		return stamp{}, 0, &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	s := stamp{Mode: stat.Mode, UID: int(stat.Uid), GID: int(stat.Gid), Device: stat.Rdev}
	if s.is(unix.S_IFREG) {
		s.Size, s.Time = stat.Size, stat.Mtim.Nano()
	} else if s.is(unix.S_IFLNK) {
		s.Link, err = os.Readlink(path)
	}
	return s, uint64(stat.Nlink), err //nolint:unconvert // it is narrower on arm64
}

// image is all that it takes to make a path again.
type image struct {
	stamp
	// Extended are its extended attributes, such as the SELinux label, ACL and capabilities.
	Extended map[string][]byte `json:"extended,omitempty"`
	// Kept names a regular file's content. Without it, that did not fit.
	Kept string `json:"kept,omitempty"`
}

func (i *image) hasContent() bool { return i != nil && i.Kept != "" }

// matches reports whether path, of which now is the stamp, is what an image shows. Two archives may give
// different files the same size and time, so the content decides.
func (j *Journal) matches(i *image, path string, now stamp) bool {
	if now != i.stamp || !i.hasContent() {
		return now == i.stamp
	}
	kept := j.keptPath(i.Kept)
	movedBack := errors.Is(unix.Access(kept, unix.F_OK), unix.ENOENT)
	return movedBack || sameFile(path, kept) || digest(path) == digest(kept)
}

func sameFile(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Lstat(a, &first) == nil && unix.Lstat(b, &second) == nil && first.Dev == second.Dev && first.Ino == second.Ino
}

// capture keeps a regular file by a hard link, unless it must be safe from writes to the same file.
func (j *Journal) capture(path string, found stamp, apart bool) (*image, error) {
	taken := &image{stamp: found}
	if found.absent() {
		return taken, nil
	}
	taken.Extended = extendedAttributes(path)
	if !found.is(unix.S_IFREG) {
		return taken, nil
	}
	// The file's own name is there for a person who looks for an original.
	name := strings.ToLower(rand.Text()[:16]) + "-" + strings.ToValidUTF8(fmt.Sprintf("%.40s", filepath.Base(path)), "")
	j.unflushed = true
	if apart || unix.Link(path, j.keptPath(name)) != nil {
		// A removal asks for no room beforehand, as a link takes none of the disk. A copy does.
		if !apart && j.used+found.Size > j.limit {
			return taken, j.tooFullFor(found.Size)
		}
		if err := copyFile(path, j.keptPath(name)); err != nil {
			_ = os.Remove(j.keptPath(name))
			return taken, fmt.Errorf("keep %s in the journal: %w", path, err)
		}
	}
	taken.Kept = name
	return taken, nil
}

// extendedAttributes is nil on a file system that has none.
func extendedAttributes(path string) (all map[string][]byte) {
	names := readSized(func(buffer []byte) (int, error) { return unix.Llistxattr(path, buffer) })
	for name := range strings.FieldsFuncSeq(string(names), func(r rune) bool { return r == 0 }) {
		note(&all, name, readSized(func(buffer []byte) (int, error) { return unix.Lgetxattr(path, name, buffer) }))
	}
	return all
}

// readSized is for a call that gives the size of its answer if it has no buffer.
func readSized(read func([]byte) (int, error)) []byte {
	size, err := read(nil)
	if err != nil || size == 0 {
		return nil
	}
	buffer := make([]byte, size)
	size, _ = read(buffer)
	return buffer[:max(size, 0)]
}

func openInPlace(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
}

func copyFile(from, to string) error {
	source, err := openInPlace(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// mark is how an init left a path.
type mark struct {
	stamp
	// Digest, of a small file, tells a rewrite with the same content from a change.
	Digest string `json:"digest,omitempty"`
}

// holds reports whether the path, of which now is the stamp, is as it was left.
func (m *mark) holds(path string, now stamp) bool {
	if m == nil || now == m.stamp {
		return m != nil
	}
	now.Time = m.Time
	return now == m.stamp && m.Digest != "" && digest(path) == m.Digest
}

func digest(path string) string {
	file, err := openInPlace(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.CopyBuffer(hash, struct{ io.Reader }{file}, make([]byte, 8<<10)); err != nil {
		return ""
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

func parent(path string) string { return filepath.Dir(path) }

// RealPath follows the links among a path's folders, as far as those exist. The journal knows each path by it.
func RealPath(path string) string {
	dir, name := filepath.Split(path)
	return filepath.Join(RealFolder(dir), name)
}

// RealFolder follows a link at the end too.
func RealFolder(dir string) string {
	resolved, err := filepath.EvalSymlinks(dir)
	if dir = filepath.Clean(dir); err != nil && dir != parent(dir) {
		return RealPath(dir)
	}
	return resolved
}
