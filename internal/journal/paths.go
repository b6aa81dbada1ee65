package journal

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

// Claim says which entry of which config has written a path.
type Claim struct {
	Config string `json:"config"`
	// Key is a file's path or, for a Member of an archive, its destination, as the document has it.
	Key    string `json:"key"`
	Member bool   `json:"member,omitempty"`
	// Foreign means that the document was not the one that the node follows.
	Foreign bool `json:"foreign,omitempty"`
}

// entry is what is known of one path. A folder that was only made for others has no claim.
type entry struct {
	Claims []Claim `json:"claims,omitempty"`
	// Original is nil while the path is as it was first found.
	Original *image `json:"original,omitempty"`
	// Left is nil from a write until its init has ended.
	Left *mark `json:"left,omitempty"`
	// Before is set if the open update has touched the path.
	Before *before `json:"before,omitempty"`
	// Removed is the content that was last taken back. It stays until its room is needed.
	Removed *image `json:"removed,omitempty"`
	// Backup is where a write leaves the old file. The entry of that path IsBackup.
	Backup   string `json:"backup,omitempty"`
	IsBackup bool   `json:"is_backup,omitempty"`
	// Remote means that it is on a network file system, where even a look may hang.
	Remote bool `json:"remote,omitempty"`
}

// before is an entry as the open update found it.
type before struct {
	// Image is nil unless the update has changed the path.
	Image  *image  `json:"image,omitempty"`
	Claims []Claim `json:"claims,omitempty"`
	Left   *mark   `json:"left,omitempty"`
	// Drifted means that something else had changed the path, and Undone that the update has given it up.
	Drifted bool `json:"drifted,omitempty"`
	Undone  bool `json:"undone,omitempty"`
}

func (e entry) empty() bool {
	return len(e.Claims) == 0 && e.Original == nil && e.Before == nil && e.Removed == nil
}

func (e entry) images() (distinct []*image) {
	all := []*image{e.Original, e.Removed, nil}
	if e.Before != nil {
		all[2] = e.Before.Image
	}
	for _, i := range all {
		if i.hasContent() && !slices.ContainsFunc(distinct, func(other *image) bool { return other.Kept == i.Kept }) {
			distinct = append(distinct, i)
		}
	}
	return distinct
}

func (e entry) kept() (names []string) {
	for _, i := range e.images() {
		names = append(names, i.Kept)
	}
	return names
}

// recordSize is what an entry counts for in the limit, besides its content.
const recordSize = 1 << 10

func (e entry) size() int64 {
	if e.empty() {
		return 0
	}
	size := int64(recordSize)
	for _, i := range e.images() {
		size += i.Size
	}
	return size
}

// tidied drops an original that is in its place, as its write was taken back or never came.
func (j *Journal) tidied(path string, e entry) entry {
	if e.Original != nil && !e.Remote {
		now, _, err := look(path)
		if err == nil && j.matches(e.Original, path, now) {
			e.Original = nil
		}
	}
	if len(e.Claims) == 0 && !e.IsBackup {
		e.Left = nil
	}
	return e
}

// Write is a path that an init is about to write, or has found as it should be.
type Write struct {
	// Path is a RealPath.
	Path  string
	Claim Claim
	// Same means that nothing will be written, and InPlace that the file will stay and get another owner or mode.
	Same, InPlace bool
	// Backup, if set, is where the write leaves the old file.
	Backup string
}

// Keep returns once the disk has what the writes will replace, and which folders they will make.
// Paths that were kept ahead of their turn cost nothing more. A nil Journal keeps nothing.
func (j *Journal) Keep(ctx context.Context, writes ...Write) error {
	if j == nil {
		return nil
	}
	writes = slices.DeleteFunc(slices.Clone(writes), j.covers)
	if len(writes) == 0 {
		return nil
	}
	return j.edit(ctx, func() error {
		j.sharing = newSharing()
		fits := j.makeRoom(writes)
		if fits != nil && j.updating {
			return fits
		} else if fits != nil {
			j.complain(fits)
		}
		folders := map[string]bool{}
		for _, w := range writes {
			if err := j.keep(w, folders); err != nil {
				return err
			}
		}
		return nil
	})
}

// covers reports whether Keep has nothing to add for a write.
func (j *Journal) covers(w Write) bool {
	e := j.paths[w.Path]
	if !j.claimed[w.Path] || len(e.Claims) == 0 || e.Claims[len(e.Claims)-1] != w.Claim {
		return false
	}
	return w.Same || !j.lacksImage(e) && e.Left == nil && (w.Backup == e.Backup || !w.leavesBackup())
}

func (w Write) leavesBackup() bool {
	if w.Backup == "" {
		return false
	}
	found, _, err := look(w.Path)
	return err != nil || !found.absent()
}

func (j *Journal) lacksImage(e entry) bool {
	return e.Original == nil || j.updating && (e.Before == nil || e.Before.Image == nil)
}

// makeRoom gives up removed content if the writes need its room.
func (j *Journal) makeRoom(writes []Write) error {
	var needed int64
	for _, w := range writes {
		e := j.paths[w.Path]
		if e.empty() {
			needed += recordSize
		}
		if !w.Same && j.lacksImage(e) {
			found, _, _ := look(w.Path)
			needed += found.Size
		}
	}
	j.evict(needed)
	if needed == 0 || j.used+needed <= j.limit {
		return nil
	}
	return j.tooFullFor(needed)
}

func (j *Journal) tooFullFor(needed int64) error {
	const mebibyte = 1 << 20
	return fmt.Errorf("%w: keeping what this replaces takes %d MiB in all, and updates.journal_limit is %d MiB; raise that, or write to a new place",
		ErrFull, (j.used+needed+mebibyte-1)/mebibyte, j.limit/mebibyte)
}

func (j *Journal) evict(needed int64) {
	for path, e := range j.paths {
		if j.used+needed <= j.limit {
			return
		}
		if e.Removed != nil {
			e.Removed = nil
			j.put(path, e)
		}
	}
}

func (j *Journal) keep(w Write, folders map[string]bool) error {
	if !utf8.ValidString(w.Path) || !j.updating && j.paths[w.Path].empty() && j.used+recordSize > j.limit {
		return nil // the log cannot hold it, so it is never taken back
	}
	found, names, err := look(w.Path)
	if err != nil {
		return nil //nolint:nilerr // the write will say what is wrong
	}
	e := j.paths[w.Path]
	claims := slices.DeleteFunc(slices.Clone(e.Claims), func(c Claim) bool { return c == w.Claim || j.Replaces != nil && j.Replaces(c) })
	claims = append(claims, w.Claim)
	j.claimed[w.Path] = true
	if w.Same && slices.Equal(claims, e.Claims) && (e.Remote || e.Left.holds(w.Path, found)) {
		return nil
	}
	e = j.touched(w.Path, found)
	e.Claims, e.IsBackup = claims, false
	if w.Same {
		j.put(w.Path, e)
		return nil
	}
	if w.Backup != "" && !found.absent() {
		e.Backup = w.Backup
		j.keepBackup(w.Backup)
	}
	if found.absent() {
		j.keepFolders(parent(w.Path), folders)
	}
	// A backup is a hard link too, which someone may move back and edit.
	apart := w.InPlace || names > 1 && found.Size <= smallFile || w.Backup != "" && e.Original == nil && found.Size <= smallFile
	return j.keepImage(w.Path, e, found, apart)
}

// touched is the path's entry, as the first step of a change to it.
func (j *Journal) touched(path string, found stamp) entry {
	e := j.paths[path]
	if j.updating && e.Before == nil {
		e.Before = &before{Claims: e.Claims, Left: e.Left, Drifted: e.Left != nil && !e.Left.holds(path, found)}
	} else if j.updating {
		e.Before = new(*e.Before)
		e.Before.Undone = false
	}
	e.Left, e.Remote = nil, j.sharing.remote(path)
	return e
}

// keepImage stores the entry with what is at path. Outside an update, it does without content that it cannot keep.
func (j *Journal) keepImage(path string, e entry, found stamp, apart bool) (err error) {
	if j.lacksImage(e) {
		taken := &image{stamp: found}
		if j.updating || j.used+found.Size <= j.limit {
			taken, err = j.capture(path, found, apart)
		}
		if err != nil && j.updating {
			return err
		} else if err != nil {
			j.complain(err)
		}
		if e.Original == nil {
			e.Original = taken
		}
		if j.updating && e.Before.Image == nil {
			e.Before.Image = taken
		}
		j.durable = true
	}
	j.put(path, e)
	return nil
}

// keepBackup does its best, as no update should fail over an old backup.
func (j *Journal) keepBackup(path string) {
	found, _, err := look(path)
	if err != nil || found.is(unix.S_IFDIR) || len(j.paths[path].Claims) > 0 {
		return
	}
	e := j.touched(path, found)
	e.IsBackup, j.claimed[path] = true, true
	_ = j.keepImage(path, e, found, false)
}

// keepFolders notes the folders that are missing.
func (j *Journal) keepFolders(dir string, seen map[string]bool) {
	for ; !seen[dir]; dir = parent(dir) {
		seen[dir] = true
		found, _, err := look(dir)
		if err != nil || !found.absent() {
			return
		}
		_ = j.keepImage(dir, j.touched(dir, found), found, false) // absence takes no copy
	}
}

// Seal notes how this init leaves its paths. What its own commands did to them is a part of that.
func (j *Journal) Seal(ctx context.Context) error {
	if j == nil || len(j.claimed) == 0 && !j.updating {
		return nil
	}
	return j.edit(ctx, func() error {
		for path, e := range j.paths {
			inUpdate := j.updating && e.Before != nil
			if !j.claimed[path] && !inUpdate || e.Remote || inUpdate && e.Before.Undone && (e.Before.Drifted || len(e.Claims) == 0 && !e.IsBackup) {
				continue
			}
			now, _, err := look(path)
			if err != nil || e.Left != nil && e.Left.stamp == now {
				continue
			}
			e.Left = &mark{stamp: now}
			if now.is(unix.S_IFREG) && now.Size <= smallFile && slices.ContainsFunc(e.Claims, func(c Claim) bool { return !c.Member }) {
				e.Left.Digest = digest(path)
			}
			if e.Before == nil && e.Original != nil && j.matches(e.Original, path, now) {
				e.Original = nil // its write never came
			}
			j.put(path, e)
		}
		return nil
	})
}

// Drifted lists, in order, the managed paths that are not as the last init left them. It takes no lock,
// starts no process, and looks at no network file system. It reads a file only if nothing but its time has changed.
func Drifted(dir string) (drifted []Managed, _ error) {
	j := Open(dir, 0, nil)
	if err := j.read(); err != nil {
		return nil, err
	}
	for _, path := range slices.Sorted(maps.Keys(j.paths)) {
		e := j.paths[path]
		if len(e.Claims) == 0 || e.Left == nil || e.Remote || e.Claims[len(e.Claims)-1].Foreign {
			continue
		}
		now, _, err := look(path)
		if err == nil && !e.Left.holds(path, now) {
			drifted = append(drifted, Managed{path, e.Claims})
		}
	}
	return drifted, nil
}
