package unpack

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

// Landing is one member that is about to land.
type Landing struct {
	// Path passes through no link.
	Path string
	// InPlace means that the path has what the member would put there.
	InPlace bool
}

// announce marks the members that are in place, and tells the caller of all.
func (s *Staged) announce(destination string, members []member, options Options) error {
	w := writer{spool: s.spool, options: options}
	landings := make([]Landing, len(members))
	written := map[string]bool{}
	for i := range members {
		m := &members[i]
		path := filepath.Join(destination, m.name)
		switch {
		case written[m.name]:
		case m.kind == hardlink:
			m.inPlace = !written[m.link] && sameFile(path, filepath.Join(destination, m.link))
		default:
			m.inPlace = w.isAt(m, path)
		}
		written[m.name], landings[i] = !m.inPlace, Landing{path, m.inPlace}
	}
	return options.Before(landings)
}

func sameFile(a, b string) bool {
	first, firstErr := os.Lstat(a)
	second, secondErr := os.Lstat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// isAt changes nothing on disk, so that the caller still sees each path as it was.
func (w *writer) isAt(m *member, path string) bool {
	info, err := os.Lstat(path)
	if err != nil {
		return false
	}
	wanted, err := w.attributes(*m)
	has := atomicfile.AttributesOf(info)
	keepsOwner := m.kind == folder || m.owner == nil && w.options.Owners != nil
	owned := has.UID == wanted.UID && has.GID == wanted.GID || wanted.UID == atomicfile.Creator && (keepsOwner || has.UID == os.Geteuid())
	switch {
	case err != nil || !owned:
		return false
	case m.kind == symlink:
		link, _ := os.Readlink(path)
		return link == m.link
	case m.kind == folder:
		return info.IsDir() && has.Mode == wanted.Mode
	}
	m.otherTime = !m.modTime.IsZero() && m.modTime.Unix() != info.ModTime().Unix()
	return m.kind == regular && has.Mode == wanted.Mode && w.hasContent(*m, path, info)
}

func (w *writer) hasContent(m member, path string, seen fs.FileInfo) bool {
	if !seen.Mode().IsRegular() || seen.Size() != m.size {
		return false
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	same, _ := atomicfile.SameContent(file, m.size, io.NewSectionReader(w.spool, m.offset, m.size))
	return same
}
