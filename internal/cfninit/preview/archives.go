package preview

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// archives is how the node differs from a plan's sources.
type archives struct {
	// steps has one for each source, in order.
	steps []Step
	// replaced are the plan's files whose last version comes out of a later archive.
	replaced map[string]bool
	// doubtful are those for which that is not known, as the archive could not be read.
	doubtful map[string]bool
}

// compareArchives goes from the last step to the first, as only the last one to write a path decides it.
func (p Previewer) compareArchives(ctx context.Context, planned plan.Plan) archives {
	found := archives{replaced: map[string]bool{}, doubtful: map[string]bool{}}
	var unread []string
	written, unpacked := map[string]bool{}, map[string]bool{}
	for _, c := range slices.Backward(planned.Configs()) {
		for _, file := range c.Files {
			path := journal.RealPath(file.Path)
			if written[path] {
				continue
			}
			written[path], found.replaced[file.Path] = true, unpacked[path]
			found.doubtful[file.Path] = slices.ContainsFunc(unread, func(dir string) bool { return strings.HasPrefix(path, dir) })
		}
		for _, source := range slices.Backward(c.Sources) {
			step, members := p.compareArchive(ctx, source, planned.Credentials)
			maps.DeleteFunc(members, func(path, _ string) bool { return written[path] || unpacked[path] })
			for path := range members {
				unpacked[path] = true
			}
			if p.Check && step.Unchecked != "" {
				unread = append(unread, strings.TrimSuffix(journal.RealFolder(source.Destination), "/")+"/")
			}
			step.addMembers(members)
			found.steps = append(found.steps, step)
		}
	}
	slices.Reverse(found.steps)
	return found
}

func (p Previewer) compareArchive(ctx context.Context, source plan.Source, credentials []plan.Credential) (step Step, members map[string]string) {
	step.Summary = sentence("unpack "+source.URL+source.Path, labelled("sha256", source.SHA256))
	var err error
	switch {
	case !exists(source.Destination):
		step.Differences = []string{"missing"}
	case p.unfetched != "":
		step.Unchecked = p.unfetched
	case template.HasPlaceholder(source.URL):
		step.Unchecked = "its address is unresolved"
	default:
		if members, err = p.Inspector.ArchiveDifferences(ctx, source, credentials); err != nil {
			step.Unchecked = err.Error()
		}
	}
	return step, members
}

// addMembers names the first few that differ.
func (s *Step) addMembers(members map[string]string) {
	const shown = 10
	maps.DeleteFunc(members, func(_, difference string) bool { return difference == "" })
	for n, path := range slices.Sorted(maps.Keys(members)) {
		if !slices.Contains(s.Differences, members[path]) {
			s.Differences = append(s.Differences, members[path])
		}
		if n < shown {
			s.Summary += fmt.Sprintf("\n%s: %s", path, members[path])
		}
	}
	if len(members) > shown {
		s.Summary += fmt.Sprintf("\nand %d more", len(members)-shown)
	}
}
