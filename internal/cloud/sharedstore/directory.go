package sharedstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// readers hides the round trips of a network file system or of S3.
	readers = 16
	// bulkTime is for a call that touches every member.
	bulkTime = 2 * time.Minute
)

type directory struct {
	path  string
	guard guard
	nfs   nfsDevice
	// ahead is how far the file server's clock is ahead of ours.
	ahead atomic.Int64
}

func (d *directory) Now() time.Time { return time.Now().Add(time.Duration(d.ahead.Load())) }

// readClock touches a folder on a share, which makes the server date it. Whoever may not write there goes by their own clock.
func (d *directory) readClock(folder place) {
	if shareOf(folder.path) == "" || unix.UtimesNanoAt(folder.fd, ".", nil, 0) != nil {
		return
	}
	var stat unix.Stat_t
	if unix.Fstatat(folder.fd, ".", &stat, 0) == nil {
		d.ahead.Store(int64(time.Until(time.Unix(stat.Mtim.Unix()))))
	}
}

func (d *directory) Get(ctx context.Context, name string) ([]byte, error) {
	return inFolder(ctx, d.guard.within(fileTime), d.path, walk{}, func(folder place) ([]byte, error) {
		entry := folder.entry(name, d.nfs.holds(folder), MaxEntry)
		return entry.Text, entry.Err
	})
}

func (d *directory) Put(ctx context.Context, name string, text []byte) error {
	return d.put(ctx, name, text, 0o644)
}

func (d *directory) PutPrivate(ctx context.Context, name string, text []byte) error {
	return d.put(ctx, name, text, privateMode)
}

func (d *directory) put(ctx context.Context, name string, text []byte, mode fs.FileMode) error {
	create := func(in place, missing []string) error {
		check := newMountCheck()
		return cmp.Or(check.bare(in.join(missing...)), check.mayCreate(in, missing))
	}
	return writing(ctx, d.guard.within(fileTime), d.path, walk{create: create}, func(ctx context.Context, folder place) error {
		return folder.replace(ctx, name, text, ownFile(mode))
	})
}

func (d *directory) Remove(ctx context.Context, names ...string) error {
	_, err := inFolder(ctx, d.guard.within(bulkTime), d.path, walk{}, func(folder place) (none struct{}, _ error) {
		for _, name := range names {
			if err := unix.Unlinkat(folder.fd, name, 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return none, &fs.PathError{Op: "remove", Path: filepath.Join(d.path, name), Err: err}
			}
		}
		return none, nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (d *directory) Scan(ctx context.Context, suffix string) ([]Entry, error) {
	return inFolder(ctx, d.guard.within(bulkTime), d.path, walk{}, func(folder place) ([]Entry, error) {
		names, err := folder.names(suffix)
		if err != nil {
			return nil, err
		}
		d.readClock(folder)
		return slices.DeleteFunc(d.entries(folder, names, MaxEntry), func(e Entry) bool { return errors.Is(e.Err, fs.ErrNotExist) }), nil
	})
}

func (d *directory) GetPrivate(ctx context.Context, names ...string) ([]Entry, error) {
	return inFolder(ctx, d.guard.within(bulkTime), d.path, walk{}, func(folder place) ([]Entry, error) {
		return d.entries(folder, names, MaxPrivateEntry), nil
	})
}

func (d *directory) entries(folder place, names []string, limit int) []Entry {
	entries, nfs := make([]Entry, len(names)), d.nfs.holds(folder)
	inParallel(len(names), func(i int) {
		entries[i], _ = untilFresh(func() (Entry, error) {
			entry := folder.entry(names[i], nfs, limit)
			return entry, entry.Err
		})
	})
	return entries
}

func (d *directory) List(ctx context.Context, suffix string) ([]Entry, error) {
	return inFolder(ctx, d.guard.within(bulkTime), d.path, walk{}, func(folder place) (entries []Entry, _ error) {
		names, err := folder.names(suffix)
		for _, name := range names {
			var stat unix.Stat_t
			if unix.Fstatat(folder.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG {
				entries = append(entries, Entry{Name: name, Modified: time.Unix(stat.Mtim.Unix())})
			}
		}
		return entries, err
	})
}

func (p place) names(suffix string) ([]string, error) {
	opened, err := p.open(".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, p.explainDenial(err, toRead)
	}
	lister := os.NewFile(uintptr(opened.fd), p.path)
	defer lister.Close()
	names, err := lister.Readdirnames(-1)
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, suffix) }), err
}

func inParallel(count int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(readers)
	for i := range count {
		group.Go(func() error { do(i); return nil })
	}
	_ = group.Wait()
}

// entry follows no link and waits for no pipe, as any node's user may have put one there.
func (p place) entry(name string, nfs bool, limit int) Entry {
	entry := Entry{Name: name}
	opened, err := p.openToRead(name, unix.O_NONBLOCK|unix.O_NOCTTY, nfs)
	switch {
	case errors.Is(err, unix.ELOOP):
		entry.Err = errors.New("it is a link")
	case err != nil:
		entry.Err = err
	case !opened.is(unix.S_IFREG):
		opened.close()
		entry.Err = errors.New("it is not a regular file")
	case opened.stat.Uid != 0 && opened.stat.Uid != p.stat.Uid:
		opened.close()
		entry.Err = errors.New("it belongs neither to root nor to the folder's owner")
	case opened.stat.Mode&0o022 != 0:
		opened.close()
		entry.Err = errors.New("others than its owner can write it")
	default:
		reader := os.NewFile(uintptr(opened.fd), opened.path)
		defer reader.Close()
		entry.Modified = time.Unix(opened.stat.Mtim.Unix())
		entry.Text, entry.Err = readEntry(reader, limit)
	}
	return entry
}

func readEntry(r io.Reader, limit int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(text) > limit {
		return nil, tooLarge(limit)
	}
	return text, err
}

func tooLarge(limit int) error { return fmt.Errorf("larger than the limit of %d KiB", limit>>10) }
