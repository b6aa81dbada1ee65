// Package move takes a node from one version of updates.configsets to another, checks it there, and takes
// a failed update back. Both ways have one rule: take back what the version that the node leaves has and
// the other lacks, then apply the other.
package move

import (
	"context"
	"fmt"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/apply"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// Move is one attempt at an update. What a later process needs to go on with it is in the attempt and the journal.
type Move struct {
	Node    *node.Node
	Attempt *state.Attempt
	// Readable fails if the node cannot read its document.
	Readable func(context.Context) error
	// ResumedAt is the phase in which another process left the attempt.
	ResumedAt state.Phase
	// PutOff are the configs whose checks wait for a reboot.
	PutOff []string

	journal  *journal.Journal
	engine   apply.Engine
	from, to version
	ill      []string
}

// version is what a node makes of one Metadata.
type version struct {
	// selected are the configs of updates.configsets, and boot those that only set the node up.
	selected, boot []*plan.Config
}

func (v version) all() []*plan.Config { return slices.Concat(v.selected, v.boot) }

// Selected are the configs that some config sets stand for, each once. A set that cannot be planned has none.
func Selected(metadata *jsondoc.Value, sets []string) (configs []*plan.Config, secrets []string) {
	if len(sets) == 0 || metadata == nil {
		return nil, nil
	}
	planned, report := plan.Preview(metadata, fault.Place{}, sets)
	if len(report.Errors) == 0 {
		return plan.Distinct(planned.Configs()), planned.Secrets
	}
	for _, set := range sets {
		if planned, report := plan.Preview(metadata, fault.Place{}, []string{set}); len(report.Errors) == 0 {
			configs = append(configs, notAmong(plan.Distinct(planned.Configs()), configs)...)
		}
	}
	return configs, planned.Secrets
}

func has(configs []*plan.Config, name string) bool {
	return slices.ContainsFunc(configs, func(c *plan.Config) bool { return c.Name == name })
}

func notAmong(configs, others []*plan.Config) []*plan.Config {
	return slices.DeleteFunc(slices.Clone(configs), func(c *plan.Config) bool { return has(others, c.Name) })
}

func planOf(configs ...*plan.Config) plan.Plan {
	return plan.Plan{Sets: []plan.Set{{Name: state.ConfigSetsHook, Configs: configs}}}
}

// open gives the next commands their runner, and the first time reads both versions. One that is lost has no configs.
func (m *Move) open(runner proc.Runner) {
	n, way := m.Node, m.Attempt.Way
	if m.journal == nil {
		m.journal = n.Journal()
		m.from, m.to = m.read(way.From, way.Applied), m.read(m.Attempt.New, way.Sets)
	}
	m.engine = apply.Engine{Runner: runner, Logs: n.Logs, Masker: n.Masker, IMDS: n.IMDS, Journal: m.journal, SkipChecks: true}
}

func (m *Move) read(id state.BlobID, applied []string) (v version) {
	way := m.Attempt.Way
	metadata, _ := m.Node.Store.Blobs.Get(id)
	selected, secrets := Selected(metadata, way.Sets)
	m.Node.Masker.Add(secrets...)
	v.selected = selected
	if len(state.Without(way.Sets, applied)) > 0 {
		had, _ := Selected(metadata, applied)
		v.selected = notAmong(selected, notAmong(selected, had))
	}
	boot, _ := Selected(metadata, state.Without(way.Boot, way.Sets))
	v.boot = notAmong(boot, v.selected)
	return v
}

// Good names the configs that the node has of the version that it leaves.
func (m *Move) Good() (names []string) {
	for _, config := range m.from.all() {
		names = append(names, config.Name)
	}
	return names
}

// End lets go of what only an undo needed. The disk must have the attempt's outcome. After a failure that was
// not taken back, the next attempt goes on with the same journal.
func (m *Move) End(ctx context.Context) {
	if a := m.Attempt; m.journal != nil && (a.Error == "" || a.Undo.Done) {
		m.Node.WarnIfUnsaved(m.journal.End(ctx))
	}
}

// Outcome is what status is to show of the move. A nil Move has nothing to say.
func (m *Move) Outcome() state.LastUpdate {
	if m == nil {
		return state.LastUpdate{}
	}
	return state.LastUpdate{Ill: m.ill, Left: m.Attempt.Way.Left}
}

// mostLeft bounds the state's document. The log has them all.
const mostLeft = 50

// leave names something that stays on the node.
func (m *Move) leave(what ...string) {
	const more = "and more, which cfn-init.log names"
	left := &m.Attempt.Way.Left
	for _, text := range what {
		m.Node.Logs.Init.Infof("Not taken back: %s", text)
		text = fault.Shorten(m.Node.Masker.Mask(text), 300)
		if len(*left) >= mostLeft && !slices.Contains(*left, text) {
			text = more
		}
		if !slices.Contains(*left, text) {
			*left = append(*left, text)
		}
	}
}

// permanent names a config's packages, groups and users, which are never taken back.
func permanent(config *plan.Config) (names []string) {
	for _, list := range config.Packages {
		for _, p := range list.Packages {
			names = append(names, "package "+p.Name)
		}
	}
	for _, group := range config.Groups {
		names = append(names, "group "+group.Name)
	}
	for _, user := range config.Users {
		names = append(names, "user "+user.Name)
	}
	return names
}

// undoCommand runs a command's undo. One that fails is named, and blocks nothing.
func (m *Move) undoCommand(ctx context.Context, config *plan.Config, command plan.Command) error {
	known := apply.Journalled(config, command)
	if command.Undo == nil {
		m.leave("command " + known.Step + ": it has no undo")
		return nil
	}
	err := m.engine.Undo(ctx, command)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if err != nil {
		m.leave(fmt.Sprintf("command %s: its undo failed: %s", known.Step, public(err)))
	}
	return m.journal.CommandUndone(ctx, known)
}

// public leaves out what a command printed, as anyone may read the state.
func public(err error) string { return fault.Redact(err, func(fault.Private) string { return "" }) }
