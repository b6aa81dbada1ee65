package journal

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/hpc-agent/hpc-agent/internal/host/mounts"
)

// sharing tells which paths other nodes see too.
type sharing struct {
	mounted mounts.Table
	exports func() []string
	// known is by folder.
	known map[string]bool
}

func newSharing() *sharing {
	return &sharing{mounted: mounts.Mounted(), exports: sync.OnceValue(exportedFolders), known: map[string]bool{}}
}

// Shared returns a test of whether other nodes see a path too. The path must have no link among its folders.
func Shared() func(path string) bool { return newSharing().shared }

func (s *sharing) remote(path string) bool {
	dir := parent(path)
	remote, known := s.known[dir]
	if !known {
		remote = s.mounted.Holding(dir).IsShare()
		s.known[dir] = remote
	}
	return remote
}

func (s *sharing) shared(path string) bool {
	return s.remote(path) || slices.ContainsFunc(s.exports(), func(dir string) bool { return Beneath(dir, path) })
}

// Beneath reports whether path is dir, or lies in it. Both are clean.
func Beneath(dir, path string) bool {
	rest, found := strings.CutPrefix(path, dir)
	return found && (rest == "" || rest[0] == '/' || dir == "/")
}

// exportedFolders are those that the NFS server has, or is meant to have.
func exportedFolders() (folders []string) {
	tables, _ := filepath.Glob("/etc/exports.d/*.exports")
	for _, table := range append(tables, "/etc/exports", "/var/lib/nfs/etab") {
		text, _ := os.ReadFile(table)
		for _, dir := range parseExports(string(text)) {
			folders = append(folders, RealFolder(dir))
		}
	}
	return folders
}

func parseExports(text string) (folders []string) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if quoted, found := strings.CutPrefix(strings.TrimSpace(line), `"`); found {
			fields = strings.Split(quoted, `"`)
		}
		if len(fields) > 0 && filepath.IsAbs(fields[0]) {
			folders = append(folders, strings.ReplaceAll(fields[0], `\040`, " "))
		}
	}
	return folders
}
