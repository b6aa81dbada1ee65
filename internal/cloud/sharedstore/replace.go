package sharedstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

const (
	privateMode = 0o600
	// tidyTime is how long a caller that gives up waits for its temporary file to go.
	tidyTime = time.Second
)

// writing runs a guarded call that may use replace. The call's context ends when the caller gives up.
func writing(ctx context.Context, g *guard, path string, w walk, call func(context.Context, place) error) error {
	work, cancel := context.WithCancel(ctx)
	defer cancel()
	earlier := g.stuck
	_, err := inFolder(ctx, g, path, w, func(folder place) (none struct{}, _ error) {
		if err := newMountCheck().bare(folder.path); err != nil {
			return none, err
		}
		return none, call(work, folder)
	})
	if cancel(); g.stuck != nil && g.stuck != earlier {
		select {
		case <-g.stuck:
		case <-time.After(tidyTime):
		}
	}
	return err
}

// replace lands a member whole. If ctx ends while the server holds the rename up, the temporary
// file is removed, so that nothing is left behind and the member does not change later.
func (p place) replace(ctx context.Context, name string, text []byte, attributes atomicfile.Attributes) error {
	root, err := p.root()
	if err != nil {
		return p.explainDenial(err, toRead)
	}
	defer root.Close()
	draft, err := atomicfile.Target{Dir: root, Name: name, Durable: true, Traceable: p.isLocked(name)}.Draft(bytes.NewReader(text), attributes)
	if err != nil {
		return p.explainDenial(err, toWrite)
	}
	if atomicfile.Flush(draft); ctx.Err() != nil {
		draft.Discard()
		return context.Cause(ctx)
	}
	defer context.AfterFunc(ctx, draft.Discard)()
	if err := draft.Commit(); err != nil {
		return p.explainDenial(err, toWrite)
	}
	p.sync()
	return nil
}

// isLocked reports whether writers of a member take turns, so that each can remove what a killed one has left.
func (p place) isLocked(name string) bool {
	var stat unix.Stat_t
	return unix.Fstatat(p.fd, lockName(name), &stat, unix.AT_SYMLINK_NOFOLLOW) == nil
}

// removeDrafts is for the holder of a member's lock. Another member's draft may be in use, and goes only once it is old.
func (p place) removeDrafts(name string) {
	draft := regexp.MustCompile(`^\.(` + regexp.QuoteMeta(name) + `|hpc-agent)-[0-9a-z]{10,13}$`)
	names, _ := p.names("")
	for _, found := range names {
		var stat unix.Stat_t
		match := draft.FindStringSubmatch(found)
		if match == nil || unix.Fstatat(p.fd, found, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		if match[1] == name || time.Since(time.Unix(stat.Mtim.Unix())) > 2*recallTime {
			_ = unix.Unlinkat(p.fd, found, 0)
		}
	}
}

// root opens the very folder that was judged, whose path others may be able to redirect.
func (p place) root() (*os.Root, error) {
	root, err := os.OpenRoot(p.path)
	if err != nil {
		return nil, err
	}
	info, err := root.Stat(".")
	if err == nil && !p.same(info) {
		err = fmt.Errorf("%s was replaced while it was being opened", p.path)
	}
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return root, nil
}

// sync makes the folder's names survive a power loss, where the file system has need of that and allows it.
func (p place) sync() {
	if opened, err := p.open(".", unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
		_ = unix.Fsync(opened.fd)
		opened.close()
	}
}

func ownFile(mode fs.FileMode) atomicfile.Attributes {
	return atomicfile.Attributes{UID: atomicfile.Creator, GID: atomicfile.Creator, Mode: uint32(mode)}
}

// successorOf lets whoever may read this file read the next. What would make nodes refuse it is not
// passed on: another user's ownership, or anyone else's right to write.
func successorOf(old place) atomicfile.Attributes {
	if old.checkOwner() != nil {
		return ownFile(privateMode)
	}
	kept := ownFile(fs.FileMode(old.stat.Mode) & 0o755)
	if mayGiveTo(int(old.stat.Gid)) {
		kept.GID = int(old.stat.Gid)
	} else {
		kept.Mode &^= 0o070
	}
	return kept
}

func mayGiveTo(group int) bool {
	groups, _ := os.Getgroups()
	return os.Geteuid() == 0 || group == os.Getegid() || slices.Contains(groups, group)
}
