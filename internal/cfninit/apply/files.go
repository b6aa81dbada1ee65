package apply

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/mustache"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// fileWriter is the state of one files section.
type fileWriter struct {
	*build
	downloads *queue[*os.File]
	folders   folders
	// newMode is for a new file that is given no mode.
	newMode uint32
	// ahead has the drafts of the next files, in order.
	ahead []drafted
	// realFolders spares the journal a walk along each file's path.
	realFolders map[string]string
}

func (b *build) files(ctx context.Context) error {
	files := b.config.Files
	if len(files) == 0 {
		return nil
	}
	w := fileWriter{build: b, downloads: newQueue[*os.File](b), newMode: NewFileMode(), realFolders: map[string]string{}}
	defer w.downloads.close()
	defer w.folders.close()
	defer w.discardDrafts()
	for _, file := range files {
		if file.Source != "" {
			w.downloads.add(file.IsCopy(), func(ctx context.Context, get download) (*os.File, error) {
				return get(ctx, fileRequest(file), file.Authentication, filepath.Dir(file.Path))
			})
		}
	}
	for i, file := range files {
		err := b.step(ctx, plan.Files, file.Path, func() (bool, error) {
			if i == 0 {
				w.keepAhead(ctx, files)
			}
			changed, err := w.file(ctx, files[i:])
			b.warnOfLiveBackup(file.Path)
			b.noteUnitChange(file.Path, changed)
			return changed, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// NewFileMode is the mode of a new file that is given none: by the umask, and never writable by others.
func NewFileMode() uint32 {
	umask := syscall.Umask(0o077)
	syscall.Umask(umask)
	return 0o664 &^ uint32(umask)
}

// file puts the first of the remaining files in place.
func (w *fileWriter) file(ctx context.Context, remaining []plan.File) (changed bool, err error) {
	file := keptPrivate(remaining[0])
	if len(w.ahead) > 0 {
		next := w.ahead[0]
		w.ahead = w.ahead[1:]
		return w.commit(ctx, next)
	}
	owner, err := w.ownerOf(ctx, file)
	if err != nil {
		return false, err
	} else if file.Link != "" {
		return w.link(ctx, file, owner)
	}
	var content io.ReadSeeker = strings.NewReader(file.Content)
	if file.Source != "" {
		downloaded, err := w.downloads.take(ctx)
		if err != nil {
			return false, err
		}
		defer downloaded.Close()
		if content, err = render(downloaded, file); err != nil {
			return false, err
		}
	}
	if err := w.keepIfNew(ctx, file.Path); err != nil {
		return false, err
	}
	first, err := w.draft(file, content, owner)
	if err != nil {
		return false, err
	}
	w.draftAhead(ctx, first, remaining[1:])
	return w.commit(ctx, first)
}

func (w *fileWriter) ownerOf(ctx context.Context, file plan.File) (owner atomicfile.Attributes, err error) {
	if owner.UID, err = w.accounts.owner(ctx, passwdDB, file.Owner); err == nil {
		owner.GID, err = w.accounts.owner(ctx, groupDB, file.Group)
	}
	return owner, err
}

func render(downloaded *os.File, file plan.File) (io.ReadSeeker, error) {
	if file.Context == nil {
		return downloaded, nil
	}
	template, err := io.ReadAll(downloaded)
	if err != nil {
		return nil, err
	} else if !utf8.Valid(template) {
		return nil, fmt.Errorf("%s is not UTF-8 text, so it cannot be a template; remove the context", secret.URL(file.Source))
	}
	text, err := mustache.Render(string(template), file.Context)
	return strings.NewReader(text), err
}

func (w *fileWriter) link(ctx context.Context, file plan.File, owner atomicfile.Attributes) (changed bool, err error) {
	inPlace := LinkInPlace(file)
	if err := w.keep(ctx, file.Path, inPlace, false); err != nil {
		return false, err
	}
	if inPlace {
		w.log.Infof("Symbolic link %s already exists", file.Path)
		return false, nil
	}
	target, err := w.folders.target(file.Path)
	if err != nil {
		return false, err
	}
	if err := target.Link(file.Link, owner.UID, owner.GID); err != nil {
		return false, err
	}
	clear(w.realFolders)
	w.folders.close() // the link may lie on the way to the open folder
	return true, nil
}

// LinkInPlace reports whether the file's path already has the link's text, or leads where it would.
// The second saves /bin/x from becoming a link to itself where /bin is /usr/bin.
func LinkInPlace(file plan.File) bool {
	if text, err := os.Readlink(file.Path); err == nil && text == file.Link {
		return true
	}
	target := file.Link
	if !filepath.IsAbs(target) {
		dir, _ := filepath.Split(file.Path)
		target = dir + target
	}
	here, hereErr := os.Stat(file.Path)
	there, thereErr := os.Stat(target)
	return hereErr == nil && thereErr == nil && os.SameFile(here, there)
}
