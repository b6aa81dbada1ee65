package plan

import (
	"maps"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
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

// ChangedSets names, in order, the config sets that stand for something else in newer than in older: other configs,
// another order, a changed config, or other credentials for their downloads. A set that only one has is among them.
func ChangedSets(older, newer metadata.Snapshot) []string {
	before, after := meanings(older), meanings(newer)
	all := maps.Clone(before)
	maps.Copy(all, after)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(set string) bool { return before[set] == after[set] })
}

// meanings has a digest of what each set stands for.
func meanings(snapshot metadata.Snapshot) map[string]string {
	sets, digests := map[string]string{}, map[*Config]string{}
	for _, set := range AllSets(snapshot).Sets {
		meaning := jsondoc.NewList()
		for _, c := range set.Configs {
			if digests[c] == "" {
				digests[c] = metadata.Digest(c.meaning(snapshot.Metadata).Canonical())
			}
			meaning.Items = append(meaning.Items, jsondoc.NewString(digests[c]))
		}
		sets[set.Name] = metadata.Digest(meaning.Canonical())
	}
	return sets
}

func (c *Config) meaning(document *jsondoc.Value) *jsondoc.Value {
	meaning := jsondoc.NewList(jsondoc.NewString(c.Name), document.Get(InitKey, c.Name))
	downloads := slices.ContainsFunc(c.Sources, func(s Source) bool { return s.URL != "" }) ||
		slices.ContainsFunc(c.Files, func(f File) bool { return f.Source != "" && !f.IsCopy() })
	if downloads {
		meaning.Items = append(meaning.Items, document.Get(AuthenticationKey))
	}
	return meaning
}
