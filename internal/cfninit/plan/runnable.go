package plan

import (
	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// Runnable returns, by name, every config that some set can run, and the secrets in the Metadata. It is for
// showing only, and reports no faults.
func Runnable(snapshot metadata.Snapshot) (configs map[string]*Config, secrets []string) {
	d := openDocument(snapshot.Metadata, snapshot.Place, noTemplate())
	d.readAll()
	return d.configs, d.plan.Secrets
}

// AllSets is a plan of every config set, in the document's order. It is for showing only, and has no sets
// if they cannot be read.
func AllSets(snapshot metadata.Snapshot) Plan {
	d := openDocument(snapshot.Metadata, snapshot.Place, noTemplate())
	if d.readSets() {
		for _, set := range d.setOrder {
			budget := MaxExpansion
			d.plan.Sets = append(d.plan.Sets, Set{set.key, d.appendConfigs(nil, set, &budget)})
		}
	}
	return d.plan
}
