package apply

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

// mostDrafts is how many files of one folder are flushed to disk together.
const mostDrafts = 32

// drafted is a regular file that is ready to appear.
type drafted struct {
	path   string
	wanted atomicfile.Attributes
	// draft is nil if the content is in place already.
	draft *atomicfile.Draft
	// sameContent says that a draft only takes the file out of another account's hands.
	sameContent bool
}

func (w *fileWriter) draft(file plan.File, content io.ReadSeeker, owner atomicfile.Attributes) (d drafted, err error) {
	d = drafted{path: file.Path, wanted: atomicfile.Attributes{UID: owner.UID, GID: owner.GID, Mode: w.newMode}}
	target, err := w.folders.target(file.Path)
	if err != nil {
		return d, err
	}
	old, err := os.Lstat(file.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return d, err
	} else if err == nil && old.IsDir() {
		return d, fmt.Errorf("%s is a folder; remove it, or name a file inside it", file.Path)
	}
	planted := old != nil && mayBePlanted(file.Path, old)
	if target.Backup = old != nil; old != nil {
		inherit(&d.wanted, file.Path, planted)
	}
	if file.Mode != nil {
		d.wanted.Mode = *file.Mode
	}
	if old != nil && old.Mode().IsRegular() {
		if d.sameContent, err = hasContent(file.Path, content); err != nil {
			return d, err
		}
	}
	if d.sameContent {
		// Whoever planted the file may hold it open, or under another name, so chown would not do.
		if !planted || isSolelyOf(d.wanted.UID, old) {
			return d, nil
		}
		target.Backup = false
		if _, err := content.Seek(0, io.SeekStart); err != nil {
			return d, err
		}
	}
	d.draft, err = target.Draft(content, d.wanted)
	return d, err
}

// draftAhead drafts the files that follow first in its folder, for as long as nothing can depend on
// the ones before, and flushes them all. One that fails is left to fail again in its own step.
func (w *fileWriter) draftAhead(ctx context.Context, first drafted, following []plan.File) {
	if first.draft == nil {
		return
	}
	drafts := []*atomicfile.Draft{first.draft}
	folder, _ := filepath.Split(first.path)
	for _, file := range following[:min(len(following), mostDrafts-1)] {
		if dir, name := filepath.Split(file.Path); dir != folder || file.Link != "" || file.Source != "" || strings.HasSuffix(name, ".bak") {
			break
		} else if _, err := os.Readlink(file.Path); err == nil {
			break
		}
		owner, err := w.ownerOf(ctx, file)
		if err != nil {
			w.accounts.forget() // one of the drafts may be /etc/passwd
			break
		}
		next, err := w.draft(file, strings.NewReader(file.Content), owner)
		if err != nil {
			break
		}
		if w.ahead = append(w.ahead, next); next.draft != nil {
			drafts = append(drafts, next.draft)
		}
	}
	atomicfile.Flush(drafts...)
}

func (w *fileWriter) commit(ctx context.Context, d drafted) (changed bool, err error) {
	if d.draft == nil {
		return false, w.fixAttributes(ctx, d.path, d.wanted)
	}
	if err := w.keep(ctx, d.path, false, false); err != nil {
		d.draft.Discard()
		return false, err
	}
	if err := d.draft.Commit(); err != nil {
		return false, err
	}
	return !d.sameContent, nil
}

func (w *fileWriter) discardDrafts() {
	for _, d := range w.ahead {
		if d.draft != nil {
			d.draft.Discard()
		}
	}
}

// openInPlace never follows a link, nor waits for a pipe, that has taken the file's place.
func openInPlace(path string) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
	}
	return file, info, err
}

// hasContent leaves content rewound if the answer is no.
func hasContent(path string, content io.ReadSeeker) (bool, error) {
	old, info, err := openInPlace(path)
	if err != nil {
		return false, nil // what cannot be read can still be replaced
	}
	defer old.Close()
	return atomicfile.SameContent(old, info.Size(), content)
}

// fixAttributes gives a file that keeps its content the owner and mode, if it lacks them.
func (w *fileWriter) fixAttributes(ctx context.Context, path string, wanted atomicfile.Attributes) error {
	file, info, err := openInPlace(path)
	if err != nil {
		return err
	}
	defer file.Close()
	has := atomicfile.AttributesOf(info)
	satisfied := func(wanted, has int) bool { return wanted == atomicfile.Creator || wanted == has }
	same := has.Mode == wanted.Mode && satisfied(wanted.UID, has.UID) && satisfied(wanted.GID, has.GID)
	if err := w.keep(ctx, path, same, true); err != nil || same {
		return err
	}
	return wanted.Apply(file)
}
