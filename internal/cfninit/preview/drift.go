package preview

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/journal"
)

// outcomes holds what each path comes to after all the steps that write it. A node has drifted only
// if it differs from that: a draft that a later config replaces does not count.
// The keys are the paths as written. Those that lead to the same place share an outcome.
type outcomes map[string]*outcome

type outcome struct {
	plan.File
	// writes counts the steps that are yet to come.
	writes int
}

func outcomesOf(configs []*plan.Config) outcomes {
	all, byPlace := outcomes{}, outcomes{}
	for _, c := range configs {
		for _, file := range c.Files {
			place := journal.RealPath(file.Path)
			before := cmp.Or(all[file.Path], byPlace[place], &outcome{})
			if before.Link == "" { // a file keeps what it is not given anew
				file.Mode, file.UnknownMode = cmp.Or(file.Mode, before.Mode), file.UnknownMode || before.UnknownMode && file.Mode == nil
				file.Owner, file.Group = cmp.Or(file.Owner, before.Owner), cmp.Or(file.Group, before.Group)
			}
			*before = outcome{file, before.writes + 1}
			all[file.Path], byPlace[place] = before, before
		}
	}
	return all
}

// next counts a step off, and reports whether it is the path's last.
func (o outcomes) next(path string) (final plan.File, last bool) {
	o[path].writes--
	return o[path].File, o[path].writes == 0
}

func (p Previewer) compareFile(ctx context.Context, file plan.File, credentials []plan.Credential) (differences []string, unchecked string) {
	differences, err := p.Inspector.Differences(ctx, file)
	if err == nil && file.Source != "" && !slices.Contains(differences, "missing") && !slices.Contains(differences, "type") {
		if p.unfetched != "" {
			return differences, p.unfetched
		}
		var differs bool
		if differs, err = p.Inspector.DownloadDiffers(ctx, file, credentials); differs {
			differences = append([]string{"content"}, differences...)
		}
	}
	if err != nil {
		unchecked = err.Error()
	}
	return differences, unchecked
}

func missingUnless(exists bool) []string {
	if exists {
		return nil
	}
	return []string{"missing"}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
