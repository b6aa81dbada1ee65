package move

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/apply"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

const reasonNotOurs = "a config outside updates.configsets wrote it"

// forward is the state of one Apply.
type forward struct {
	*Move
	// held are the configs of the new version that do not run now, and whose paths must stay.
	held []*plan.Config
	// wanted has each file of the new version, as it is written and as it really is.
	wanted map[string]bool
	// pending are the destinations of the archives that have yet to land, in order.
	pending []string
	// stale are the services that have not been restarted since one of their files was taken back.
	stale []plan.Service
}

// Begin opens the journal. A Move that can be undone first finds out which checks fail already.
func (m *Move) Begin(ctx context.Context, runner proc.Runner) error {
	m.open(runner)
	if err := m.journal.Begin(ctx, m.Attempt.Way.Journal); err != nil {
		return err
	}
	m.journal.Replaces = m.ours
	m.Attempt.Way.Slurmd, m.Attempt.Way.Failing = m.slurmdRuns(), nil
	if m.Attempt.Phase == "" {
		return nil
	}
	failed, err := m.watch(ctx, m.from.selected, 0, nil)
	for _, check := range failed {
		m.Node.Logs.Init.Warnf("%s fails before the update: %v", check.Name, check.Err)
		m.Attempt.Way.Failing = append(m.Attempt.Way.Failing, check.Name)
	}
	return err
}

// Apply takes back what the new version lacks, and applies that version's plan. It follows Begin, and runs no check.
func (m *Move) Apply(ctx context.Context, engine apply.Engine, planned plan.Plan) error {
	running := planned.Configs()
	f := &forward{Move: m, held: notAmong(m.to.all(), running), wanted: map[string]bool{}}
	for _, config := range slices.Concat(running, f.held) {
		for _, file := range config.Files {
			f.wanted[file.Path] = true
		}
	}
	for _, config := range running {
		for _, source := range config.Sources {
			f.pending = append(f.pending, source.Destination)
		}
	}
	f.takeBackAttributes(running)
	if err := f.takeBack(ctx, running); err != nil {
		return err
	}
	finished, uncovered := engine.Finished, f.uncovered(running)
	engine.Journal, engine.SkipChecks, engine.Landed = m.journal, true, f.landed
	engine.Finished = func(step apply.StepResult) {
		if step.Changed {
			f.noteStep(step.Name, running, uncovered)
		}
		finished(step)
	}
	if len(uncovered) > 0 {
		planned.Sets = slices.Concat(planOf(uncovered...).Sets, planned.Sets)
	}
	if err := engine.Run(ctx, planned); err != nil {
		return err
	}
	for _, config := range running {
		m.Attempt.Way.Left = state.Without(m.Attempt.Way.Left, permanent(config)) // an earlier failure may have left them
	}
	return f.restartForRemovals(ctx)
}

// ours reports whether a claim is that of a config of updates.configsets.
func (m *Move) ours(c journal.Claim) bool {
	return !c.Foreign && (has(m.from.selected, c.Config) || has(m.to.selected, c.Config))
}

func (f *forward) takeBack(ctx context.Context, running []*plan.Config) error {
	withdrawn := plan.Withdrawn(f.from.selected, slices.Concat(running, f.held))
	for _, config := range slices.Backward(withdrawn) {
		if err := f.undoCommands(ctx, config); err != nil {
			return err
		}
		f.leave(permanent(config)...)
	}
	f.nameWhatIsNotOurs(withdrawn)
	starts, err := f.releaseServices(ctx, withdrawn)
	if err != nil {
		return err
	}
	if err := f.sweep(ctx); err != nil {
		return err
	}
	for _, service := range starts {
		f.setService(ctx, service)
	}
	return context.Cause(ctx)
}

func (f *forward) undoCommands(ctx context.Context, config *plan.Config) error {
	for _, command := range slices.Backward(config.Commands) {
		if command.Undo != nil && !f.journal.HasBegun(apply.Journalled(config, command)) {
			continue
		}
		if command.Undo != nil {
			if err := f.journal.Reach(ctx, config.Name); err != nil {
				return err
			}
		}
		if err := f.undoCommand(ctx, config, command); err != nil {
			return err
		}
	}
	return nil
}

// nameWhatIsNotOurs names the withdrawn paths that the journal will not be asked about.
func (f *forward) nameWhatIsNotOurs(withdrawn []*plan.Config) {
	claimed := map[string]bool{}
	for _, managed := range f.journal.Unclaimed() {
		for _, claim := range managed.Claims {
			claimed[claim.Key] = claimed[claim.Key] || f.ours(claim)
		}
	}
	name := func(configs []*plan.Config, reason string) {
		for _, config := range configs {
			for _, path := range paths(config) {
				if !claimed[path] {
					f.leave(path + ": " + reason)
				}
			}
		}
	}
	name(withdrawn, "the journal does not know what was there before")
	name(plan.Withdrawn(f.from.boot, f.to.all()), reasonNotOurs)
	way := f.Attempt.Way
	metadata, _ := f.Node.Store.Blobs.Get(way.From)
	lost, _ := Selected(metadata, state.Without(state.Without(way.Applied, way.Sets), way.Boot))
	name(plan.Withdrawn(lost, f.to.all()), "the node no longer follows its config set")
}

func paths(config *plan.Config) (all []string) {
	for _, source := range config.Sources {
		all = append(all, source.Destination)
	}
	for _, file := range config.Files {
		all = append(all, file.Path)
	}
	return all
}

// realDestination is an archive's folder as the journal knows it.
func realDestination(destination string) string {
	absolute, _ := filepath.Abs(destination)
	return journal.RealFolder(absolute)
}

// landed takes back the members that an archive no longer has, before any command can see them.
func (f *forward) landed(ctx context.Context) error {
	f.pending = f.pending[1:]
	return f.sweep(ctx)
}

// sweep takes back each path of updates.configsets that the new version cannot have any more.
func (f *forward) sweep(ctx context.Context) error {
	candidates := slices.DeleteFunc(f.journal.Unclaimed(), func(m journal.Managed) bool {
		return !slices.ContainsFunc(m.Claims, f.ours) || slices.ContainsFunc(m.Claims, f.stillHas)
	})
	if len(candidates) == 0 {
		return nil
	}
	resolved, own := map[string]bool{}, ownPaths(f.Node)
	for path := range f.wanted {
		resolved[journal.RealPath(path)] = true
	}
	var awaited []string
	for _, destination := range f.pending {
		awaited = append(awaited, realDestination(destination))
	}
	var withdrawals []journal.Withdrawal
	for _, m := range candidates {
		within := func(dir string) bool { return journal.Beneath(dir, m.Path) }
		switch {
		case resolved[m.Path] || slices.ContainsFunc(awaited, within):
		case slices.ContainsFunc(m.Claims, f.isAnothers):
			withdrawals = append(withdrawals, journal.Withdrawal{Path: m.Path, Stays: reasonNotOurs})
		case own.has(m.Path):
			withdrawals = append(withdrawals, journal.Withdrawal{Path: m.Path, Stays: "the agent itself needs it"})
		default:
			withdrawals = append(withdrawals, journal.Withdrawal{Path: m.Path})
		}
	}
	return f.withdraw(ctx, withdrawals)
}

func (f *forward) withdraw(ctx context.Context, withdrawals []journal.Withdrawal) error {
	result, err := f.journal.TakeBack(ctx, withdrawals)
	if err != nil {
		return err
	}
	f.leave(result.Left...)
	f.noteStale(result.Changed...)
	for _, m := range result.Changed {
		f.Node.Logs.Init.Infof("Took back %s", m.Path)
		if err := f.journal.Reach(ctx, m.Claims[len(m.Claims)-1].Config); err != nil {
			return err
		}
	}
	return f.reloadUnits(ctx, result.Changed)
}

// stillHas reports whether the new version has a claim's file, or has its archive in a config that does not run now.
func (f *forward) stillHas(c journal.Claim) bool {
	if !c.Member {
		return f.wanted[c.Key]
	}
	return slices.ContainsFunc(f.held, func(config *plan.Config) bool {
		unpacksThere := slices.ContainsFunc(config.Sources, func(s plan.Source) bool { return s.Destination == c.Key })
		return unpacksThere && (config.Name == c.Config || !has(f.to.selected, c.Config) && !has(f.from.boot, config.Name) || !f.ours(c))
	})
}

func (f *forward) isAnothers(c journal.Claim) bool {
	return !f.ours(c) && (c.Foreign || !has(f.from.boot, c.Config))
}

// uncovered are the files of the boot's configs that a selected config no longer overrides.
func (f *forward) uncovered(running []*plan.Config) (configs []*plan.Config) {
	dropped := map[string]bool{}
	for _, config := range plan.Withdrawn(f.from.selected, slices.Concat(running, f.to.selected)) {
		for _, file := range config.Files {
			dropped[file.Path] = true
		}
	}
	for _, config := range f.to.boot {
		files := slices.DeleteFunc(slices.Clone(config.Files), func(file plan.File) bool { return !dropped[file.Path] })
		if len(files) > 0 {
			configs = append(configs, &plan.Config{Name: config.Name, Files: files})
		}
	}
	return configs
}

func (f *forward) noteStale(changed ...journal.Managed) {
	f.stale = append(f.stale, triggered(f.from.selected, changed)...)
}

// noteStep hears of a step that has changed something. It may have restarted a service, or uncovered a file.
func (f *forward) noteStep(step string, running, uncovered []*plan.Config) {
	for _, config := range running {
		for _, service := range config.Services {
			if config.StepName(plan.Services, service.Key()) == step {
				f.stale = slices.DeleteFunc(f.stale, func(s plan.Service) bool { return s.Unit() == service.Unit() })
			}
		}
	}
	for _, config := range uncovered {
		for _, file := range config.Files {
			if config.StepName(plan.Files, file.Path) == step {
				f.noteStale(journal.Managed{Claims: []journal.Claim{{Key: file.Path}}})
			}
		}
	}
}

// restartForRemovals comes last, as the files that are left may only make sense with the new ones.
func (f *forward) restartForRemovals(ctx context.Context) error {
	for _, service := range services([]*plan.Config{{Services: f.stale}}) {
		running, err := f.engine.Running(ctx, service)
		if running {
			err = f.engine.Restart(ctx, service)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
