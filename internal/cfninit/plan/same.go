package plan

import (
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// SameFor reports whether two Metadata differ only in configs and config sets that these sets do not lead to.
// Any other key may be one that a command reads, or that was changed to have the commands run again.
func SameFor(from, to *jsondoc.Value, sets []string) bool {
	differs := func(a, b *jsondoc.Value) bool {
		return slices.ContainsFunc(a.Members(), func(f jsondoc.Field) bool { return f.Key != InitKey && !jsondoc.Equal(f.Value, b.Get(f.Key)) })
	}
	if differs(from, to) || differs(to, from) {
		return false
	}
	before, oldReport := Preview(from, fault.Place{}, sets)
	if before.NoInit || len(oldReport.Errors) > 0 {
		return false
	}
	same := func(c *Config) bool {
		return jsondoc.Equal(from.Get(InitKey, c.Name), to.Get(InitKey, c.Name))
	}
	if slices.ContainsFunc(before.Configs(), func(c *Config) bool { return !same(c) }) {
		return false
	}
	after, report := Preview(to, fault.Place{}, sets)
	return len(report.Errors) == 0 && slices.EqualFunc(before.Configs(), after.Configs(), func(a, b *Config) bool { return a.Name == b.Name })
}

// ChangedSets names, in order, the config sets that a node would apply again on going from older to newer.
// A set that only one of them has is among them.
func ChangedSets(older, newer metadata.Snapshot) (names []string) {
	for _, set := range slices.Concat(AllSets(older).Sets, AllSets(newer).Sets) {
		names = append(names, set.Name)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(set string) bool { return SameFor(older.Metadata, newer.Metadata, []string{set}) })
}
