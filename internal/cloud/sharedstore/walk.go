package sharedstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const maxLinks = 40

// place is an open folder, link or file. Whatever is judged is judged on the descriptor that is then
// used, so nothing can be swapped in between.
type place struct {
	fd   int
	path string
	stat unix.Stat_t
}

func (p place) close()              { _ = unix.Close(p.fd) }
func (p place) is(kind uint32) bool { return p.stat.Mode&unix.S_IFMT == kind }

func (p place) join(names ...string) string { return filepath.Join(p.path, filepath.Join(names...)) }

func (p place) same(info fs.FileInfo) bool {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return stat.Dev == p.stat.Dev && stat.Ino == p.stat.Ino
}

func (p place) open(name string, flags int) (place, error) {
	child := place{path: p.join(name)}
	var err error
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		child.fd, err = unix.Openat(p.fd, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	}
	if err == nil {
		if err = unix.Fstat(child.fd, &child.stat); err != nil {
			child.close()
		}
	}
	if err != nil {
		return place{}, &fs.PathError{Op: "open", Path: child.path, Err: err}
	}
	return child, nil
}

// look opens a member without reading it, or following it if it is a link.
func (p place) look(name string) (place, error) {
	// Only asking for a folder sets the automounter off.
	child, err := p.open(name, unix.O_PATH|unix.O_DIRECTORY)
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return p.open(name, unix.O_PATH)
	}
	return child, err
}

func (p place) checkOwner() error {
	if p.stat.Uid == 0 || int(p.stat.Uid) == os.Geteuid() {
		return nil
	}
	reason := fmt.Sprintf("%s is owned by user %d, who could change it; its owner must be root", p.path, p.stat.Uid)
	if p.stat.Uid == nobody {
		reason += " (under root_squash, publish on the NFS server itself)"
	}
	return distrust{reason}
}

// checkWriters lets a sticky folder pass on the way to another, which only its own owner could swap.
func (p place) checkWriters(onTheWay bool) error {
	mode, sticky := p.stat.Mode&0o7777, p.stat.Mode&unix.S_ISVTX != 0
	switch {
	case mode&0o022 == 0 || sticky && onTheWay:
		return p.checkOwner()
	case sticky:
		return distrust{fmt.Sprintf("its folder %s is writable by other users (mode %04o); "+
			"mount the share, or use a folder that only root can write", p.path, mode)}
	}
	return distrust{fmt.Sprintf("%s is writable by other users (mode %04o); mend it with chmod go-w", p.path, mode)}
}

type distrust struct{ reason string }

func (d distrust) Error() string { return d.reason }

// walk resolves a path one name at a time, following only links of root or of this user.
type walk struct {
	// strict also demands that nobody else can write a folder on the way.
	strict bool
	// create, if set, has missing folders made, unless it objects.
	create func(in place, missing []string) error

	at    place
	left  []string
	links int
}

// to returns what the path names, and the folder that holds it. The caller closes both.
func (w walk) to(path string) (folder, end place, err error) {
	absolute := path
	if !filepath.IsAbs(path) {
		if absolute, err = filepath.Abs(path); err != nil {
			return folder, end, err
		}
	}
	w.at.fd = -1
	err = w.push(absolute)
	for err == nil {
		if end, err = w.next(); err != nil {
			break
		}
		switch {
		case end.is(unix.S_IFLNK):
			err = w.follow(end)
		case len(w.left) == 0:
			return w.at, end, nil
		default:
			w.at.close()
			w.at = end
		}
	}
	w.at.close()
	return place{}, place{}, refusal(path, err)
}

// InTrustedFolder reports whether only root or this user could have put a file at path.
func InTrustedFolder(path string) bool {
	folder, end, err := walk{strict: true}.to(path)
	if err != nil {
		return false
	}
	folder.close()
	end.close()
	return true
}

func (w *walk) push(path string) error {
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	if w.left = slices.Concat(names, w.left); len(w.left) == 0 {
		w.left = []string{"."}
	}
	if !filepath.IsAbs(path) {
		return nil
	}
	root, err := place{fd: unix.AT_FDCWD}.look("/")
	if err == nil {
		w.at.close()
		w.at = root
	}
	return err
}

func (w *walk) next() (place, error) {
	name := w.left[0]
	w.left = w.left[1:]
	if w.strict {
		if err := w.at.checkWriters(len(w.left) > 0); err != nil {
			return place{}, err
		}
	}
	found, err := w.at.look(name)
	if w.create == nil || !errors.Is(err, fs.ErrNotExist) {
		return found, w.at.explainDenial(err, toRead)
	}
	if err := w.create(w.at, slices.Concat([]string{name}, w.left)); err != nil {
		return place{}, err
	}
	if err := unix.Mkdirat(w.at.fd, name, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return place{}, w.at.explainDenial(&fs.PathError{Op: "mkdir", Path: w.at.join(name), Err: err}, toWrite)
	}
	return w.at.look(name)
}

func (w *walk) follow(link place) error {
	defer link.close()
	if err := link.checkOwner(); err != nil {
		return err
	}
	target := make([]byte, unix.PathMax)
	length, err := unix.Readlinkat(link.fd, "", target)
	if w.links++; w.links > maxLinks {
		err = unix.ELOOP
	}
	if err != nil {
		return &fs.PathError{Op: "readlink", Path: link.path, Err: err}
	}
	return w.push(string(target[:length]))
}

// refusal makes an error name the path that was asked for.
func refusal(path string, err error) error {
	if _, untrusted := errors.AsType[distrust](err); untrusted {
		return fmt.Errorf("%w %s as untrusted: %w", ErrUntrusted, path, err)
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && failed.Path != path {
		return fmt.Errorf("%s: %w", path, err)
	}
	return err
}
