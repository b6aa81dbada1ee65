package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

// Managed is a path with those who have written it, the latest last.
type Managed struct {
	Path   string
	Claims []Claim
}

// Result is what came of taking paths back.
type Result struct {
	// Changed have been restored or removed.
	Changed []Managed
	// Left names the others, each with the reason.
	Left []string
}

func (r *Result) leave(path string, reason any) {
	r.Left = append(r.Left, fmt.Sprint(path, ": ", reason))
}

const (
	reasonShared  = "other nodes share its file system"
	reasonChanged = "something else has changed it"
)

// Unclaimed lists, in order, the managed paths that this init has not claimed so far.
func (j *Journal) Unclaimed() (all []Managed) {
	for path, e := range j.paths {
		if len(e.Claims) > 0 && !j.claimed[path] {
			all = append(all, Managed{path, e.Claims})
		}
	}
	slices.SortFunc(all, func(a, b Managed) int { return cmp.Compare(a.Path, b.Path) })
	return all
}

// FirstAttributes are those of the regular file that was first found at a path, or nil if nothing was there.
// They are not known for anything else, nor if another's init, or anything since the last one, may have set them.
func (j *Journal) FirstAttributes(path string, anothers func(Claim) bool) (_ *atomicfile.Attributes, known bool) {
	e := j.paths[path]
	if e.Original == nil || e.Left == nil || e.Remote || slices.ContainsFunc(e.Claims, anothers) {
		return nil, false
	}
	now, _, _ := look(path)
	untouched := now.Mode == e.Left.Mode && now.attributes() == e.Left.attributes()
	if e.Original.is(unix.S_IFREG) {
		return new(e.Original.attributes()), untouched
	}
	return nil, untouched && e.Original.absent()
}

// Withdrawal ends the management of a path.
type Withdrawal struct {
	Path string
	// Stays, if set, is why the path is left as it is.
	Stays string
}

// TakeBack is a step of an update. It returns paths to how they were first found, with their backups
// and the empty folders that were made for them. It leaves those that are shared, or have been changed by others.
func (j *Journal) TakeBack(ctx context.Context, withdrawals []Withdrawal) (result Result, _ error) {
	if len(withdrawals) == 0 {
		return result, nil
	}
	var doomed []Managed
	err := j.edit(ctx, func() error {
		j.sharing = newSharing()
		j.evict(j.sizeOf(withdrawals))
		for _, w := range withdrawals {
			paths, err := j.withdraw(w, &result)
			if err != nil {
				return err
			}
			doomed = append(doomed, paths...)
		}
		return nil
	})
	if err != nil {
		return result, err
	}
	r := restorer{kept: j.keptPath(""), apart: true}
	defer r.close()
	for _, m := range ordered(doomed, func(path string) *image { return j.paths[path].Original }) {
		e := j.paths[m.Path]
		now, _, err := look(m.Path)
		if err == nil && !j.matches(e.Original, m.Path, now) {
			err = r.restore(m.Path, now, e.Original, e)
		}
		switch {
		case len(m.Claims) == 0 || errors.Is(err, errInUse) && e.Original.absent():
		case err != nil:
			result.leave(m.Path, err)
		default:
			result.Changed = append(result.Changed, m)
		}
	}
	return result, nil
}

// sizeOf is the content that withdrawals may have to keep.
func (j *Journal) sizeOf(withdrawals []Withdrawal) (size int64) {
	for _, w := range withdrawals {
		if e := j.paths[w.Path]; e.Left != nil && e.Original != nil && w.Stays == "" {
			size += e.Left.Size
		}
	}
	return size
}

// withdraw records the end of a path's claims, and returns the paths that are to be restored for it.
func (j *Journal) withdraw(w Withdrawal, result *Result) (doomed []Managed, _ error) {
	old := j.paths[w.Path]
	var now stamp
	if !old.Remote {
		now, _, _ = look(w.Path)
	}
	switch {
	case w.Stays != "":
	case old.Original == nil && !now.is(unix.S_IFDIR):
		w.Stays = "it was there before the journal knew it"
	case old.Remote || j.sharing.shared(w.Path):
		w.Stays = reasonShared
	case old.Original != nil && now != old.Original.stamp && !old.Left.holds(w.Path, now):
		w.Stays = reasonChanged
	}
	e := j.touched(w.Path, now)
	e.Claims = nil
	if w.Stays != "" && !now.is(unix.S_IFDIR) {
		result.leave(w.Path, w.Stays)
	}
	if w.Stays != "" || e.Original == nil {
		j.put(w.Path, e)
		return nil, nil
	}
	if err := j.keepImage(w.Path, e, now, false); err != nil {
		return nil, err
	}
	doomed = []Managed{{w.Path, old.Claims}}
	if backup := j.paths[e.Backup]; backup.IsBackup && backup.Original != nil {
		doomed = append(doomed, j.withdrawUnclaimed(e.Backup, backup.Left.holds)...)
	}
	for dir := parent(w.Path); j.onlyMade(dir); dir = parent(dir) {
		doomed = append(doomed, j.withdrawUnclaimed(dir, func(_ string, now stamp) bool { return now.is(unix.S_IFDIR) })...)
	}
	return doomed, nil
}

// onlyMade reports whether a folder is there only because an init made it for other paths.
func (j *Journal) onlyMade(dir string) bool {
	e := j.paths[dir]
	return e.Original != nil && e.Original.absent() && len(e.Claims) == 0 && !j.sharing.shared(dir)
}

func (j *Journal) withdrawUnclaimed(path string, ours func(path string, now stamp) bool) []Managed {
	now, _, err := look(path)
	if err != nil || !ours(path, now) || j.keepImage(path, j.touched(path, now), now, false) != nil {
		return nil
	}
	return []Managed{{Path: path}}
}

// ordered has each path once: folders that are to be there from the outside in, then what is to be absent
// from the inside out, and then the files and links, in whose way that may have stood.
func ordered(all []Managed, want func(path string) *image) []Managed {
	type ranked struct {
		Managed
		rank int
	}
	byPath := map[string]ranked{}
	for _, m := range all {
		if len(m.Claims) == 0 && byPath[m.Path].Path != "" {
			continue
		}
		byPath[m.Path] = ranked{m, rank(want(m.Path))}
	}
	sorted := slices.SortedFunc(maps.Values(byPath), func(a, b ranked) int {
		if a.rank == removal && b.rank == removal {
			return cmp.Compare(b.Path, a.Path)
		}
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.Path, b.Path))
	})
	paths := make([]Managed, len(sorted))
	for i, r := range sorted {
		paths[i] = r.Managed
	}
	return paths
}

const removal = 0

func rank(want *image) int {
	switch {
	case want.is(unix.S_IFDIR):
		return removal - 1
	case want.absent():
		return removal
	}
	return removal + 1
}

// PutBack undoes the open update's writes. It can be repeated after a kill at any point.
// A path that stays, as the last good version has it, is restored even if it is shared or others have changed it.
// The error says that a path is neither restored nor left on purpose.
func (j *Journal) PutBack(ctx context.Context) (Result, error) {
	var result Result
	j.undoing = true
	err := j.edit(ctx, func() (failures error) {
		j.sharing = newSharing()
		var local, remote []Managed
		for path, e := range j.paths {
			switch {
			case e.Before == nil:
			case e.Before.Image == nil:
				j.giveUp(path, e)
			case e.Remote:
				remote = append(remote, Managed{path, slices.Concat(e.Before.Claims, e.Claims)})
			default:
				local = append(local, Managed{path, slices.Concat(e.Before.Claims, e.Claims)})
			}
		}
		want := func(path string) *image { return j.paths[path].Before.Image }
		u := undoer{Journal: j, restorer: &restorer{kept: j.keptPath("")}, result: &result}
		defer u.close()
		for _, m := range slices.Concat(ordered(local, want), ordered(remote, want)) {
			if err := u.putBack(m); err != nil {
				result.leave(m.Path, err)
				failures = cmp.Or(failures, fmt.Errorf("put %s back: %w", m.Path, err))
			}
		}
		return failures
	})
	return result, err
}

// giveUp gives an entry the claims that it had before the update.
func (j *Journal) giveUp(path string, e entry) {
	e.Before = new(*e.Before)
	e.Claims, e.Before.Undone = e.Before.Claims, true
	if len(e.Claims) > 0 || e.IsBackup {
		e.Left = e.Before.Left
	}
	j.put(path, e)
}

type undoer struct {
	*Journal
	*restorer
	result *Result
	// silent is set once a share has not answered.
	silent bool
}

func (u *undoer) putBack(m Managed) error {
	e := u.paths[m.Path]
	want, stays, named := e.Before.Image, len(e.Before.Claims) > 0, len(m.Claims) > 0
	leave := func(reason any) error {
		if named {
			u.result.leave(m.Path, reason)
		}
		u.giveUp(m.Path, e)
		return nil
	}
	switch {
	case !stays && (e.Remote || u.sharing.shared(m.Path)):
		return leave(reasonShared)
	case e.Remote:
		return u.putBackRemote(m, e)
	}
	now, _, err := look(m.Path)
	if err != nil {
		return err
	}
	if !u.matches(want, m.Path, now) {
		if !stays && !now.absent() && !now.is(unix.S_IFDIR) && e.Left != nil && !e.Left.holds(m.Path, now) {
			return leave(reasonChanged)
		}
		if !stays && named && now.is(unix.S_IFREG) && u.used+now.Size <= u.limit {
			e.Removed, _ = u.capture(m.Path, now, false)
		}
		u.spent = e.Original == nil || e.Original.Kept != want.Kept
		err = u.restore(m.Path, now, want, e)
	}
	switch {
	case errors.Is(err, errNotKept) && e.Before.Undone: // it was moved back before a kill, and a command has changed it since
	case errors.Is(err, errInUse) && want.absent():
		return leave(err)
	case err != nil && named:
		return err
	case named:
		u.result.Changed = append(u.result.Changed, m)
	}
	u.giveUp(m.Path, e)
	return nil
}

// putBackRemote leaves a call behind if it must, as the update may have cut the node off from the share.
func (u *undoer) putBackRemote(m Managed, e entry) error {
	const patience = 20 * time.Second
	errSilent := errors.New("its share does not answer")
	if u.silent {
		return errSilent
	}
	done, r := make(chan error, 1), restorer{kept: u.keptPath("")}
	go func() {
		defer r.close()
		now, _, err := look(m.Path)
		if err == nil && !u.matches(e.Before.Image, m.Path, now) {
			err = r.restore(m.Path, now, e.Before.Image, e)
		}
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil {
			u.result.Changed = append(u.result.Changed, m)
			u.giveUp(m.Path, e)
		}
		return err
	case <-time.After(patience):
		u.silent = true
		return errSilent
	}
}

// RemoveDrafts deletes the temporary files that a killed update has left beside managed paths. A draft may come
// before the update's record of its path.
func (j *Journal) RemoveDrafts() {
	seen := map[string]bool{}
	for path, e := range j.paths {
		if dir := parent(path); !e.Remote && !seen[dir] {
			seen[dir] = true
			atomicfile.RemoveDrafts(dir)
		}
	}
}
