package apply

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/hpc-agent/hpc-agent/internal/fetch"
	"github.com/hpc-agent/hpc-agent/internal/initdoc"
	"github.com/hpc-agent/hpc-agent/internal/mustache"
	"github.com/hpc-agent/hpc-agent/internal/swap"
)

// fileWriter is the state of one files section.
type fileWriter struct {
	*build
	downloads *queue[*os.File]
	folders   folders
	// newMode is for a new file that is given no mode.
	newMode uint32
}

func (b *build) files(ctx context.Context) error {
	files := b.config.Files
	if len(files) == 0 {
		return nil
	}
	w := fileWriter{build: b, downloads: newQueue[*os.File](b), newMode: NewFileMode()}
	defer w.downloads.close()
	defer w.folders.close()
	for _, file := range files {
		if file.URL != "" {
			w.downloads.add(func(ctx context.Context, get download) (*os.File, error) {
				request := fetch.Request{Source: file.URL}
				if file.Context != nil {
					request.MaxSize = mustache.MaxSize
				}
				return get(ctx, request, file.Authentication, filepath.Dir(file.Path))
			})
		}
	}
	for i, file := range files {
		err := b.step(ctx, initdoc.Files, file.Path, func() (bool, error) {
			changed, err := w.file(ctx, file)
			if err != nil || i == len(files)-1 {
				err = errors.Join(err, w.folders.sync())
			}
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

func (w *fileWriter) file(ctx context.Context, file initdoc.File) (changed bool, err error) {
	var wanted swap.Attributes
	if wanted.UID, err = w.accounts.owner(ctx, passwdDB, file.Owner); err != nil {
		return false, err
	}
	if wanted.GID, err = w.accounts.owner(ctx, groupDB, file.Group); err != nil {
		return false, err
	}
	if file.Link != "" {
		return w.link(file, wanted)
	}
	var content io.ReadSeeker = strings.NewReader(file.Content)
	if file.URL != "" {
		downloaded, err := w.downloads.take(ctx)
		if err != nil {
			return false, err
		}
		defer downloaded.Close()
		if content, err = render(downloaded, file); err != nil {
			return false, err
		}
	}
	return w.regular(file, content, wanted)
}

func render(downloaded *os.File, file initdoc.File) (io.ReadSeeker, error) {
	if file.Context == nil {
		return downloaded, nil
	}
	template, err := io.ReadAll(downloaded)
	if err != nil {
		return nil, err
	} else if !utf8.Valid(template) {
		return nil, fmt.Errorf("%s is not UTF-8 text, so it cannot be a template; remove the context", withoutQuery(file.URL))
	}
	text, err := mustache.Render(string(template), file.Context)
	return strings.NewReader(text), err
}

func (w *fileWriter) link(file initdoc.File, owner swap.Attributes) (changed bool, err error) {
	if LinkInPlace(file) {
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
	w.folders.changed()
	w.folders.close() // the link may lie on the way to the open folder
	return true, nil
}

// LinkInPlace reports whether the file's path already has the link's text, or leads where it would.
// The second saves /bin/x from becoming a link to itself where /bin is /usr/bin.
func LinkInPlace(file initdoc.File) bool {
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

func (w *fileWriter) regular(file initdoc.File, content io.ReadSeeker, wanted swap.Attributes) (changed bool, err error) {
	target, err := w.folders.target(file.Path)
	if err != nil {
		return false, err
	}
	wanted.Mode = w.newMode
	old, err := os.Lstat(file.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	} else if err == nil && old.IsDir() {
		return false, fmt.Errorf("%s is a folder; remove it, or name a file inside it", file.Path)
	}
	if target.Backup = old != nil; old != nil {
		inherit(&wanted, file.Path)
	}
	if file.Mode != nil {
		wanted.Mode = *file.Mode
	}
	if old != nil && old.Mode().IsRegular() {
		if kept, err := keepIfEqual(file.Path, content, wanted); kept || err != nil {
			return false, err
		}
	}
	if err := target.File(content, wanted); err != nil {
		return false, err
	}
	w.folders.changed()
	return true, nil
}

// inherit takes the mode, and any owner that was not given, from the file that readers find at path now.
func inherit(wanted *swap.Attributes, path string) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return
	}
	old := swap.AttributesOf(info)
	wanted.Mode = old.Mode
	if os.Geteuid() != 0 {
		return // no one else can give a file away
	}
	if wanted.UID == swap.Creator {
		wanted.UID = old.UID
	}
	if wanted.GID == swap.Creator {
		wanted.GID = old.GID
	}
}

// keepIfEqual gives a file that has the content already its owner and mode. Otherwise it rewinds content.
func keepIfEqual(path string, content io.ReadSeeker, wanted swap.Attributes) (kept bool, err error) {
	old, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false, nil // what cannot be read can still be replaced
	}
	defer old.Close()
	info, err := old.Stat()
	if err != nil {
		return false, err
	}
	if equal, err := sameContent(old, info.Size(), content); !equal || err != nil {
		return false, err
	}
	has := swap.AttributesOf(info)
	satisfied := func(wanted, has int) bool { return wanted == swap.Creator || wanted == has }
	if has.Mode == wanted.Mode && satisfied(wanted.UID, has.UID) && satisfied(wanted.GID, has.GID) {
		return true, nil
	}
	return true, wanted.Apply(old)
}

func sameContent(old io.Reader, oldSize int64, content io.ReadSeeker) (equal bool, err error) {
	size, err := content.Seek(0, io.SeekEnd)
	rewind := func() error {
		_, err := content.Seek(0, io.SeekStart)
		return err
	}
	if err = errors.Join(err, rewind()); err != nil || size != oldSize {
		return false, err
	}
	const chunk = 128 << 10
	ours, theirs := make([]byte, min(size, chunk)), make([]byte, min(size, chunk))
	for ; size > 0; size -= chunk {
		n := min(size, chunk)
		if _, err := io.ReadFull(content, ours[:n]); err != nil {
			return false, err
		}
		if _, err := io.ReadFull(old, theirs[:n]); err != nil || !bytes.Equal(ours[:n], theirs[:n]) {
			return false, rewind()
		}
	}
	return true, nil
}
