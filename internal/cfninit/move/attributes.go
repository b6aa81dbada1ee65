package move

import (
	"path/filepath"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/journal"
)

// given says which attributes some configs give a file.
type given struct{ mode, owner, group bool }

func givenBy(configs []*plan.Config) map[string]given {
	all := map[string]given{}
	for _, config := range configs {
		for _, file := range config.Files {
			g := all[file.Path]
			// A file that replaces a link would get the mode of the link's target.
			all[file.Path] = given{g.mode || file.Mode != nil || file.Link != "", g.owner || file.Owner != "", g.group || file.Group != ""}
		}
	}
	return all
}

// takeBackAttributes gives files the mode, owner and group of a new node, where the new version has dropped them.
// A replaced file would otherwise keep them, even through a rollback.
func (f *forward) takeBackAttributes(running []*plan.Config) {
	before, after := givenBy(f.from.selected), givenBy(slices.Concat(running, f.held))
	for _, config := range running {
		for i := range config.Files {
			file := &config.Files[i]
			had, has := before[file.Path], after[file.Path]
			dropped := given{had.mode && !has.mode, had.owner && !has.owner, had.group && !has.group}
			if dropped == (given{}) || file.Link != "" || f.mayBeUnpacked(file.Path) {
				continue
			}
			fresh, known := f.engine.OnANewNode(*file)
			if known && dropped.mode {
				file.Mode = fresh.Mode
			}
			if known && dropped.owner {
				file.Owner = fresh.Owner
			}
			if known && dropped.group {
				file.Group = fresh.Group
			}
		}
	}
}

// mayBeUnpacked reports whether an archive of the new version could have the path, and so give it its attributes.
func (f *forward) mayBeUnpacked(path string) bool {
	return slices.ContainsFunc(f.to.all(), func(config *plan.Config) bool {
		return slices.ContainsFunc(config.Sources, func(source plan.Source) bool {
			absolute, _ := filepath.Abs(source.Destination)
			return journal.Beneath(journal.RealFolder(absolute), journal.RealPath(path))
		})
	})
}
