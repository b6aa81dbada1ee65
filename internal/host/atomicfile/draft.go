package atomicfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const selinuxLabel = "security.selinux"

// largeFile is worth a request of its own to the disk. The kernel merges those of smaller files.
const largeFile = 256 << 10

// Draft is a finished file under a hidden name beside its target. Commit or Discard ends it.
type Draft struct {
	target     Target
	attributes Attributes
	name       string
	// file is open until Flush, and err is what came of that.
	file *os.File
	err  error
}

// Draft writes the target's next content. A file that it is to replace passes its SELinux label on.
func (t Target) Draft(content io.Reader, attributes Attributes) (*Draft, error) {
	d := &Draft{target: t, attributes: attributes, name: t.pendingName()}
	var err error
	// O_NONBLOCK means nothing to a regular file, and saves Go from setting and clearing it.
	if d.file, err = t.Dir.OpenFile(d.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, 0o600); err != nil {
		return nil, t.explain(err)
	}
	copyLabel(t.path(), d.file)
	size, err := io.Copy(d.file, content)
	if err == nil {
		err = attributes.Apply(d.file)
	}
	if err != nil {
		d.Discard()
		return nil, t.explain(err)
	}
	if size >= largeFile {
		d.startWriteBack()
	}
	return d, nil
}

// startWriteBack lets the disk work while we do, so that a later flush has less to wait for.
func (d *Draft) startWriteBack() {
	_ = unix.SyncFileRange(int(d.file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
}

// Flush closes the drafts, once the durable ones are on disk. Together they share the disk's round
// trips and journal commits, which cost several times more than the writing. Commit reports any error.
func Flush(drafts ...*Draft) {
	for _, d := range drafts {
		if d.file != nil && d.target.Durable && len(drafts) > 1 {
			d.startWriteBack()
		}
	}
	for _, d := range drafts {
		if d.file != nil {
			d.err, d.file = d.target.finish(d.file), nil
		}
	}
}

func (t Target) finish(file *os.File) error {
	if t.Durable {
		if err := file.Sync(); err != nil {
			_ = file.Close()
			return err
		}
	}
	return file.Close()
}

// Commit puts the draft in the target's place.
func (d *Draft) Commit() error {
	Flush(d)
	err := d.err
	if err == nil {
		if err = d.target.replaceWith(d.name); err == nil {
			return nil
		}
	}
	if errors.Is(err, syscall.EBUSY) {
		err = d.overwrite()
	}
	d.Discard()
	return d.target.explain(err)
}

// Discard removes a draft that is not wanted after all.
func (d *Draft) Discard() {
	if d.file != nil {
		_ = d.file.Close()
	}
	_ = d.target.Dir.Remove(d.name)
}

// overwrite serves a target that is a mount point, such as a container's /etc/hosts.
func (d *Draft) overwrite() error {
	content, err := d.target.Dir.Open(d.name)
	if err != nil {
		return err
	}
	defer content.Close()
	file, err := d.target.Dir.OpenFile(d.target.Name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	// First, so that the new content is never readable under the old mode.
	if err := d.attributes.Apply(file); err != nil {
		_ = file.Close()
		return err
	}
	size, err := io.Copy(file, content)
	if err == nil {
		err = file.Truncate(size)
	}
	return errors.Join(err, d.target.finish(file))
}

// copyLabel does its best: a file system mounted with one fixed label refuses to set any.
func copyLabel(from string, to *os.File) {
	var label [1024]byte
	n, err := unix.Lgetxattr(from, selinuxLabel, label[:])
	if err != nil {
		return
	}
	if info, err := os.Lstat(from); err == nil && info.Mode().IsRegular() {
		_ = unix.Fsetxattr(int(to.Fd()), selinuxLabel, label[:n], 0)
	}
}

// RemoveLeftovers deletes the temporary files of Traceable writes to path that were killed half-way.
// The caller holds the lock that guards path.
func RemoveLeftovers(path string) {
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "."+filepath.Base(path)) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

// RemoveDrafts deletes the temporary files that killed writes have left in a folder. Those of Traceable writes stay.
func RemoveDrafts(dir string) { RemoveLeftovers(filepath.Join(dir, draftPrefix[1:])) }
