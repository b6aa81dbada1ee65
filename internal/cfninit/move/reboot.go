package move

import (
	"context"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// Needing names the configs of the new version that are not in force without a reboot.
func (m *Move) Needing(ctx context.Context, runner proc.Runner) ([]string, error) {
	m.open(runner)
	return m.engine.Needing(ctx, m.checked())
}

// checked are the selected configs, and those of the boot whose checks were put off.
func (m *Move) checked() []*plan.Config {
	putOff := slices.DeleteFunc(slices.Clone(m.to.boot), func(c *plan.Config) bool { return !slices.Contains(m.Attempt.Way.PutOff, c.Name) })
	return slices.DeleteFunc(slices.Concat(m.to.selected, putOff), func(c *plan.Config) bool { return slices.Contains(m.PutOff, c.Name) })
}

// CheckBack judges the last good version, once the node has rebooted into it.
func (m *Move) CheckBack(ctx context.Context, runner proc.Runner) error {
	m.open(runner)
	return m.checkGood(ctx, m.Node.Settings.Updates.Settle)
}
