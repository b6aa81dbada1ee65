package move

import (
	"cmp"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/apply"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/journal"
)

// takeBackAttributes gives files the mode, owner and group of a new node, where the new version has dropped them.
// A replaced file would otherwise keep them, even through a rollback.
func (f *forward) takeBackAttributes(running []*plan.Config) {
	all := plan.DroppedAttributes(f.from.selected, running)
	for _, config := range running {
		for i := range config.Files {
			file := &config.Files[i]
			dropped, found := all[file.Path]
			if !found || file.Link != "" || f.mayBeUnpacked(file.Path) {
				continue
			}
			fresh, known := f.onANewNode(*file)
			if !known {
				continue
			}
			if dropped.Mode {
				file.Mode = fresh.Mode
			}
			if dropped.Owner {
				file.Owner = fresh.Owner
			}
			if dropped.Group {
				file.Group = fresh.Group
			}
		}
	}
}

// onANewNode gives a file the attributes that it would inherit there, where the configs that do not run now come first.
func (f *forward) onANewNode(file plan.File) (fresh plan.File, known bool) {
	original, known := f.journal.FirstAttributes(journal.RealPath(file.Path), f.isAnothers)
	fresh = apply.Inheriting(file, original)
	for _, config := range f.held {
		for _, earlier := range config.Files {
			if earlier.Path == file.Path {
				fresh.Mode, fresh.Owner, fresh.Group = cmp.Or(earlier.Mode, fresh.Mode), cmp.Or(earlier.Owner, fresh.Owner), cmp.Or(earlier.Group, fresh.Group)
			}
		}
	}
	return fresh, known
}

// mayBeUnpacked reports whether an archive of the new version could have the path, and so give it its attributes.
func (f *forward) mayBeUnpacked(path string) bool {
	path = journal.RealPath(path)
	return slices.ContainsFunc(f.to.all(), func(config *plan.Config) bool {
		return slices.ContainsFunc(config.Sources, func(source plan.Source) bool {
			return journal.Beneath(realDestination(source.Destination), path)
		})
	})
}
