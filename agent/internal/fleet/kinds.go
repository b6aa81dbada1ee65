package fleet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

// change is the way from one document to another. It remembers what it has worked out.
type change struct {
	from, to *metadata.Document
	byName   map[string]bool
	ranks    map[string]string
}

func newChange(from, to *metadata.Document) *change {
	return &change{from: from, to: to, byName: map[string]bool{}, ranks: map[string]string{}}
}

// alters reports whether nodes of a kind have anything to run. In doubt they have.
func (c *change) alters(kind *status.Kind) bool {
	if kind == nil {
		return true
	}
	name := kind.Name()
	altered, known := c.byName[name]
	if !known {
		differs := func(path string) bool { return hup.Hooks{}.Differs(context.Background(), path, c.from, c.to) }
		altered = kind.Digest != "" || slices.ContainsFunc(kind.Hooks, differs) || len(kind.ConfigSets) > 0 && c.altersSets(kind.Resource, kind.ConfigSets)
		c.byName[name] = altered
	}
	return altered
}

func (c *change) altersSets(resource string, sets []string) bool {
	before, hadIt := snapshot(c.from, resource)
	after, hasIt := snapshot(c.to, resource)
	return !hadIt || !hasIt || slices.ContainsFunc(plan.ChangedSets(before, after), func(set string) bool { return slices.Contains(sets, set) })
}

// snapshot finds a resource as a node does, for which "" is the only one that there is.
func snapshot(document *metadata.Document, resource string) (metadata.Snapshot, bool) {
	reading, err := document.Read(context.Background(), resource)
	return reading.Snapshots[resource], err == nil
}

// rank orders nodes differently for each candidate, so that no node is always the one at risk.
func (c *change) rank(id string) string {
	if c.ranks[id] == "" {
		c.ranks[id] = metadata.Digest(c.to.Version(), id)
	}
	return c.ranks[id]
}

// untried names the config sets that differ, and that no live node would apply.
func (l *look) untried() (names []string) {
	kinds := map[string]*status.Kind{}
	for _, n := range l.nodes {
		if n.Live() && n.report.Kind != nil {
			kinds[n.kind] = n.report.Kind
		}
	}
	before, after := l.from.Snapshots(), l.to.Snapshots()
	for _, resource := range slices.Sorted(maps.Keys(after)) {
		var selected []string
		hooked := false
		for _, kind := range kinds {
			if own, _ := snapshot(l.to, kind.Resource); own.Resource == resource {
				selected = append(selected, kind.ConfigSets...)
			}
			// Which sets a hook applies cannot be known.
			hooked = hooked || slices.ContainsFunc(kind.Hooks, func(path string) bool {
				return resource == "" || strings.HasPrefix(path+".", "Resources."+resource+".") || strings.HasPrefix(path, "Resources.*")
			})
		}
		for _, set := range plan.ChangedSets(before[resource], after[resource]) {
			if !hooked && !slices.Contains(selected, set) && !covered(after[resource], set, selected) {
				names = append(names, strings.TrimPrefix(fmt.Sprint(resource, "/", set), "/"))
			}
		}
	}
	return names
}

// covered reports whether other sets run every config of this one.
func covered(s metadata.Snapshot, set string, others []string) bool {
	var own, run []*plan.Config
	for _, each := range plan.AllSets(s).Sets {
		if each.Name == set {
			own = each.Configs
		} else if slices.Contains(others, each.Name) {
			run = append(run, each.Configs...)
		}
	}
	return !slices.ContainsFunc(own, func(config *plan.Config) bool { return !slices.Contains(run, config) })
}
