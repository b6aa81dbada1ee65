package cfninit

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/hpc-agent/hpc-agent/agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
)

// appliedConfigs are the configs that this node has applied from the Metadata of a running init.
type appliedConfigs struct {
	record.Configs
	file statefile.Record[record.Configs]
	// stored counts the names on disk. readOnly is set for a file that no hook follows, or a later release's record.
	stored   int
	readOnly bool
}

// loadConfigs takes a missing or damaged record for an empty one, so at worst a config runs again.
func loadConfigs(ctx context.Context, n *node.Node, fetched node.Fetched) *appliedConfigs {
	if !fetched.Followed {
		return &appliedConfigs{readOnly: true}
	}
	a := &appliedConfigs{file: n.Files.Configs()}
	a.Node, a.Digest = n.ID(ctx, n.OnEC2(fetched.Target)), metadata.Digest(fetched.Metadata.Canonical())
	stored, err := a.file.Load()
	if err == nil && stored.Digest == a.Digest && !stored.Node.Differs(a.Node) {
		a.Names = stored.Names
	}
	a.stored, a.readOnly = len(stored.Names), errors.Is(err, statefile.ErrNewer)
	return a
}

// begin forgets the plan's configs, as a failure or a kill would leave them half applied.
func (a *appliedConfigs) begin(planned plan.Plan) error {
	running := configNames(planned)
	a.Names = slices.DeleteFunc(a.Names, func(name string) bool { return running[name] })
	if a.readOnly || len(a.Names) == a.stored {
		return nil
	}
	return a.file.Save(a.Configs)
}

func (a *appliedConfigs) succeed(planned plan.Plan) error {
	if a.readOnly {
		return nil
	}
	a.Names = append(a.Names, slices.Sorted(maps.Keys(configNames(planned)))...)
	return a.file.Save(a.Configs)
}

func configNames(planned plan.Plan) map[string]bool {
	names := map[string]bool{}
	for _, config := range planned.Configs() {
		names[config.Name] = true
	}
	return names
}

// withoutConfigs leaves out the applied configs, and every repeat of another.
func withoutConfigs(sets []plan.Set, applied []string) []plan.Set {
	seen := map[string]bool{}
	for _, name := range applied {
		seen[name] = true
	}
	rest := make([]plan.Set, len(sets))
	for i, set := range sets {
		rest[i].Name = set.Name
		for _, config := range set.Configs {
			if !seen[config.Name] {
				rest[i].Configs = append(rest[i].Configs, config)
			}
			seen[config.Name] = true
		}
	}
	return rest
}

// AwaitUpdateSets is a change for the end of a job. It keeps a new node from claiming the version of an
// init that left out some of updates.configsets, until a pass has applied them.
func AwaitUpdateSets(ctx context.Context, n *node.Node, job record.Job) func(*record.Backlog) {
	leftOut := job.Applies != nil && job.Applies.InPart && !job.Skipped && len(n.Settings.Updates.ConfigSets) > 0
	if !leftOut || !n.Settings.CatchesUp() {
		return func(*record.Backlog) {}
	}
	last, _ := n.Files.Pass.Load()
	passed := last.Applied != "" && n.OwnsRecord(ctx, last.Node)
	return func(backlog *record.Backlog) { backlog.Applied.InPart = backlog.Applied.InPart || !passed }
}
