package preview

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/apply"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/journal"
)

const (
	largestDiffed     = 1 << 20
	readableByOthers  = 0o004
	enterableByOthers = 0o001
)

// version is what stands at a path at some point of the plan.
type version struct {
	exists, isLink, isFolder bool
	mode                     uint32
	unknownMode              bool
	content                  string
	// hidden, if set, says why the content is not known.
	hidden string
}

// disk is the node's files as the steps so far would leave them.
type disk struct {
	written map[string]version
	newMode uint32
}

func newDisk() *disk { return &disk{map[string]version{}, apply.NewFileMode()} }

func (p Previewer) write(d *disk, file plan.File) (summary, diff string) {
	old, rewritten := d.written[journal.RealPath(file.Path)]
	if !rewritten {
		old = d.read(file.Path)
	}
	next := version{exists: true, mode: old.mode, unknownMode: file.UnknownMode || old.unknownMode && file.Mode == nil, content: file.Content}
	var mode string
	if file.Mode != nil {
		next.mode, mode = *file.Mode, fmt.Sprintf("%04o", *file.Mode)
		if old.exists && old.hidden == "" && old.mode != next.mode {
			mode += fmt.Sprintf(" (was %04o)", old.mode)
		}
	}
	switch {
	case file.Link != "" && !rewritten && apply.LinkInPlace(file):
		return "keep the link to " + file.Link, ""
	case file.Link != "":
		summary, next.isLink, next.hidden = "link to "+file.Link, true, "it is a link"
	case file.Unknown:
		summary, next.hidden = "write; no diff, as the entry is faulty or has an unresolved function", "an earlier step writes it"
	case old.isFolder:
		summary = "fail, as a folder is in the way"
	case file.IsCopy():
		summary, next.hidden = sentence("copy "+file.Source, labelled("sha256", file.SHA256)), "an earlier step copies it"
	case file.Source != "":
		summary, next.hidden = sentence("download "+file.Source, labelled("sha256", file.SHA256)), "an earlier step downloads it"
	default:
		summary, diff = p.compare(file.Path, old, next)
	}
	d.written[journal.RealPath(file.Path)] = next
	return sentence(summary, labelled("mode", mode), labelled("owner", file.Owner), labelled("group", file.Group)), diff
}

// behindClosedFolder reports whether a folder keeps others from the file at path, or from where it leads.
// The search ends at a scratch folder, as those are all private, whatever they hold.
func behindClosedFolder(path string) bool {
	dir, _ := filepath.EvalSymlinks(atomicfile.NearestDir(filepath.Dir(path)))
	target, _ := filepath.EvalSymlinks(path)
	for _, dir := range []string{dir, filepath.Dir(target)} {
		for ; dir != filepath.Dir(dir) && !isScratch(dir); dir = filepath.Dir(dir) {
			if info, err := os.Stat(dir); err != nil || info.Mode()&enterableByOthers == 0 {
				return true
			}
		}
	}
	return false
}

// isScratch recognises what mktemp -d makes.
func isScratch(dir string) bool {
	temporary, _ := filepath.EvalSymlinks(os.TempDir())
	return filepath.Dir(dir) == temporary || filepath.Dir(dir) == "/tmp"
}

func (d *disk) read(path string) version {
	own, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return version{mode: d.newMode}
	} else if err != nil {
		return version{hidden: "it cannot be read here"}
	}
	found := version{exists: true, isLink: own.Mode()&fs.ModeSymlink != 0, isFolder: own.IsDir(), mode: d.newMode}
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		found.hidden = "what is there is no regular file"
		return found
	}
	found.mode = atomicfile.AttributesOf(info).Mode
	if info.Size() > largestDiffed {
		found.hidden = "it is large"
	} else if content, err := os.ReadFile(path); err != nil {
		found.hidden = "it cannot be read here"
	} else {
		found.content = string(content)
	}
	return found
}
