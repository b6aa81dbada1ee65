package move

import (
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// SameFor reports whether two Metadata differ only in configs and config sets that these sets do not lead to.
// Any other key may be one that a command reads, or that was changed to have the commands run again.
func SameFor(from, to *jsondoc.Value, sets []string) bool {
	differs := func(a, b *jsondoc.Value) bool {
		return slices.ContainsFunc(a.Members(), func(f jsondoc.Field) bool { return f.Key != plan.InitKey && !jsondoc.Equal(f.Value, b.Get(f.Key)) })
	}
	if differs(from, to) || differs(to, from) {
		return false
	}
	before, oldReport := plan.Preview(from, fault.Place{}, sets)
	if before.NoInit || len(oldReport.Errors) > 0 {
		return false
	}
	same := func(c *plan.Config) bool {
		return jsondoc.Equal(from.Get(plan.InitKey, c.Name), to.Get(plan.InitKey, c.Name))
	}
	if slices.ContainsFunc(before.Configs(), func(c *plan.Config) bool { return !same(c) }) {
		return false
	}
	after, report := plan.Preview(to, fault.Place{}, sets)
	return len(report.Errors) == 0 && slices.EqualFunc(before.Configs(), after.Configs(), func(a, b *plan.Config) bool { return a.Name == b.Name })
}
