package sharedstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// coarsest is the longest time in which two writes can leave the same time stamp.
const coarsest = 2 * time.Second

type file struct {
	path  string
	named bool
	guard guard
	nfs   nfsDevice
}

func (f *file) Get(ctx context.Context, tag string) (Content, error) {
	if f.named {
		return guarded(ctx, f.guard.within(0), f.path, func() (Content, error) {
			text, err := textfile.Read(f.path)
			return Content{Text: text}, err
		})
	}
	return guarded(ctx, f.guard.within(fileTime), f.path, func() (Content, error) { return f.readTrusted(tag) })
}

func (f *file) readTrusted(tag string) (Content, error) {
	path := f.path
	folder, end, err := walk{strict: true}.to(path)
	if err != nil {
		return Content{}, err
	}
	defer folder.close()
	end.close()
	if !end.is(unix.S_IFREG) {
		return Content{}, fmt.Errorf("%s is not a regular file", path)
	}
	// Opening is also what makes NFS ask its server rather than its cache.
	opened, err := folder.openToRead(filepath.Base(end.path), 0, f.nfs.holds(folder))
	if err != nil {
		return Content{}, refusal(path, err)
	}
	stat := opened.stat
	content := Content{Modified: time.Unix(stat.Mtim.Unix()), InPlace: true}
	if time.Since(time.Unix(stat.Ctim.Unix())) > coarsest {
		content.Tag = fmt.Sprint(stat.Dev, stat.Ino, stat.Size, stat.Ctim.Nano())
	}
	if err = refusal(path, opened.checkWriters(false)); err == nil && tag != "" && tag == content.Tag {
		err = ErrUnchanged
	}
	if err != nil {
		opened.close()
		return Content{}, err
	}
	reader := os.NewFile(uintptr(opened.fd), path)
	defer reader.Close()
	if content.Text, err = textfile.ReadAll(reader); err != nil {
		return Content{}, fmt.Errorf("%s: %w", path, err)
	}
	return content, nil
}

func (f *file) Put(ctx context.Context, text []byte) error {
	return f.write(ctx, func(ctx context.Context, folder place) error { return f.replaceIn(ctx, folder, text, successorOf) })
}

func (f *file) PutPrivate(ctx context.Context, text []byte) error {
	private := func(place) atomicfile.Attributes { return ownFile(privateMode) }
	return f.write(ctx, func(ctx context.Context, folder place) error { return f.replaceIn(ctx, folder, text, private) })
}

func (f *file) Public(ctx context.Context) (bool, error) {
	public, err := inFolder(ctx, f.guard.within(fileTime), filepath.Dir(f.path), walk{}, func(folder place) (bool, error) {
		// Opening it to read makes NFS ask its server for the mode. Only a file that is not public can refuse that.
		old, err := folder.open(filepath.Base(f.path), unix.O_RDONLY|unix.O_NONBLOCK)
		if err != nil {
			return false, err
		}
		old.close()
		return old.is(unix.S_IFREG) && successorOf(old).Mode&unix.S_IROTH != 0, nil
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ELOOP) {
		return false, nil
	}
	return public, err
}

func (f *file) Swap(ctx context.Context, old Content, text []byte) (bool, error) {
	var exclusive atomic.Bool // a call that is stuck outlives this one
	err := f.write(ctx, func(ctx context.Context, folder place) error {
		release, err := folder.lock(ctx, filepath.Base(f.path), &f.guard)
		if err != nil {
			return err
		}
		if exclusive.Store(release != nil); release != nil {
			defer release()
			folder.removeDrafts(filepath.Base(f.path))
		}
		now, err := f.readTrusted("")
		if errors.Is(err, unix.ESTALE) {
			return err
		} else if !bytes.Equal(now.Text, old.Text) {
			return fmt.Errorf("%s was %w", f.path, ErrConflict)
		}
		return f.replaceIn(ctx, folder, text, successorOf)
	})
	return exclusive.Load(), err
}

func (f *file) write(ctx context.Context, call func(context.Context, place) error) error {
	create := func(in place, missing []string) error { return newMountCheck().bare(in.join(missing...)) }
	return writing(ctx, f.guard.within(recallTime), filepath.Dir(f.path), walk{create: create}, call)
}

func (f *file) replaceIn(ctx context.Context, folder place, text []byte, successor func(old place) atomicfile.Attributes) error {
	name := filepath.Base(f.path)
	old, err := folder.open(name, unix.O_PATH)
	if errors.Is(err, unix.ESTALE) {
		return err
	} else if err == nil {
		old.close()
	}
	if !old.is(unix.S_IFREG) {
		return folder.replace(ctx, name, text, ownFile(privateMode))
	}
	release, err := folder.recall(ctx, name, &f.guard)
	if err != nil {
		return err
	}
	defer release()
	return folder.replace(ctx, name, text, successor(old))
}

// SameFile reports whether two paths lead to one name in one folder, as through a link or a second mount.
// It compares the folders, since the file may be replaced at any moment.
func SameFile(ctx context.Context, a, b string) bool {
	if !filepath.IsAbs(a) || !filepath.IsAbs(b) {
		return false
	}
	g := newGuard(Access{})
	same, _ := guarded(ctx, g.within(fileTime), a, func() (bool, error) {
		var folders [2]os.FileInfo
		var names [2]string
		for i, path := range []string{a, b} {
			path, err := filepath.EvalSymlinks(path)
			if err != nil {
				return false, err
			}
			names[i] = filepath.Base(path)
			if folders[i], err = os.Stat(filepath.Dir(path)); err != nil {
				return false, err
			}
		}
		return names[0] == names[1] && os.SameFile(folders[0], folders[1]), nil
	})
	return same
}

// inFolder runs a guarded call on an open folder.
func inFolder[T any](ctx context.Context, g *guard, path string, w walk, call func(folder place) (T, error)) (T, error) {
	return guarded(ctx, g, path, func() (none T, _ error) {
		parent, folder, err := w.to(path)
		if err != nil {
			return none, err
		}
		parent.close()
		defer folder.close()
		return call(folder)
	})
}
