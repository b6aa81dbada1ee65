package move

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/apply"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// mostResumes ends the commands of an undo that keeps being cut off, as one of them may be the cause.
const mostResumes = 3

// Undo moves the node from the half-applied version to the last good one. It fetches nothing and installs nothing,
// and can be repeated from any point. Its error says why the node is not known to be sound.
func (m *Move) Undo(ctx context.Context, runner proc.Runner) error {
	a, log := m.Attempt, m.Node.Logs.Init
	m.open(runner)
	log.Warnf("Taking version %s back", a.Version)
	err := m.goBack(ctx)
	// The node settles again, unless the update had changed nothing.
	var settle time.Duration
	if len(m.journal.Progress().Reached) > 0 {
		settle = m.Node.Settings.Updates.Settle
	}
	// After a reboot the bad version stays in force until the next.
	if ctx.Err() == nil && !a.Reboot.Done {
		err = errors.Join(err, m.checkGood(ctx, settle))
	}
	switch {
	case a.CutOff || errors.Is(ctx.Err(), context.Canceled):
	case a.Undo.CutOffFromSource && m.Readable(ctx) != nil:
		log.Warn("The document still cannot be read, so the update was not the cause")
		a.Undo.Rejected = false
	default:
		a.Undo.Blamed++
	}
	if a.Undo.Done {
		log.Infof("Version %s has been taken back", a.Version)
	}
	return err
}

func (m *Move) goBack(ctx context.Context) error {
	if err := m.journal.Begin(ctx, m.Attempt.Way.Journal); err != nil {
		return err
	}
	if m.ResumedAt != "" {
		m.journal.RemoveDrafts()
	}
	progress, mayRun := m.journal.Progress(), m.Attempt.Undo.Resumed < mostResumes
	// A full disk must not keep the files from being put back, which may be its cure.
	unrecorded := m.undoBegun(ctx, progress, mayRun)
	starts := m.turnOff(ctx, progress)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// Once the update has noted how it left its paths, a change while no agent ran is someone else's.
	if m.ResumedAt == "" || m.ResumedAt == state.Applying {
		unrecorded = errors.Join(unrecorded, m.journal.Seal(ctx))
	}
	result, err := m.journal.PutBack(ctx)
	m.leave(result.Left...)
	m.Attempt.Undo.Done = err == nil
	failures := []error{unrecorded, err, m.reloadUnits(ctx, result.Changed), m.restart(ctx, result.Changed)}
	for _, service := range starts {
		m.setService(ctx, service)
	}
	if mayRun {
		failures = append(failures, m.runGoodCommands(ctx, progress))
	} else {
		failures = append(failures, fmt.Errorf("it was cut off %d times, so the last good version's commands were left out", mostResumes))
	}
	return errors.Join(append(failures, m.journal.Seal(context.WithoutCancel(ctx)))...)
}

// undoBegun runs the undo of each command that the update has begun, and names what else of it stays.
func (m *Move) undoBegun(ctx context.Context, progress journal.Progress, mayRun bool) (failures error) {
	introduced := map[string]bool{}
	for _, config := range plan.Introduced(m.from.all(), m.to.selected) {
		if slices.Contains(progress.Reached, config.Name) {
			m.leave(permanent(config)...)
		}
		for _, command := range config.Commands {
			introduced[config.StepName(plan.Commands, command.Name)] = true
		}
	}
	for _, step := range slices.Backward(progress.Begun) {
		config, command := find(m.to.selected, step)
		switch {
		case ctx.Err() != nil:
			return failures
		case config == nil || !mayRun && command.Undo != nil:
			m.leave("command " + step + ": its undo could not be run")
		case command.Undo != nil || introduced[step]:
			failures = errors.Join(failures, m.undoCommand(ctx, config, command))
		}
	}
	return failures
}

func find(configs []*plan.Config, step string) (*plan.Config, plan.Command) {
	for _, config := range configs {
		for _, command := range config.Commands {
			if config.StepName(plan.Commands, command.Name) == step {
				return config, command
			}
		}
	}
	return nil, plan.Command{}
}

func reached(configs []*plan.Config, progress journal.Progress) []*plan.Config {
	return slices.DeleteFunc(slices.Clone(configs), func(c *plan.Config) bool { return !slices.Contains(progress.Reached, c.Name) })
}

// turnOff stops and disables what the update has turned on, and returns what is to be turned on again.
func (m *Move) turnOff(ctx context.Context, progress journal.Progress) (starts []plan.Service) {
	for _, service := range slices.Backward(services(reached(m.to.selected, progress))) {
		_, before := m.journal.Service(service.Unit())
		if before == nil {
			continue
		}
		off, on := split(service, *before)
		if before.Running {
			on.EnsureRunning = new(true)
		}
		if off.Enabled != nil {
			// An update that never came to the service may have left no unit to disable.
			_ = m.engine.SetService(ctx, plan.Service{Manager: service.Manager, Name: service.Name, Enabled: off.Enabled})
			off.Enabled = nil
		}
		m.setService(ctx, off)
		starts = append(starts, on)
	}
	for _, service := range services(plan.Withdrawn(m.from.selected, m.to.all())) {
		if _, before := m.journal.Service(service.Unit()); before != nil {
			starts = append(starts, asFound(service, *before))
			m.Node.WarnIfUnsaved(m.journal.ReleaseService(ctx, service.Unit(), false))
		}
	}
	return starts
}

func asFound(service plan.Service, found journal.ServiceState) plan.Service {
	back := plan.Service{Manager: service.Manager, Name: service.Name, EnsureRunning: &found.Running}
	if service.Enabled != nil {
		back.Enabled = &found.Enabled
	}
	return back
}

// restart is for the services that ran before the update, and read a path that has been put back.
func (m *Move) restart(ctx context.Context, changed []journal.Managed) (failures error) {
	for _, service := range triggered(slices.Concat(m.from.selected, m.to.selected), changed) {
		_, before := m.journal.Service(service.Unit())
		ran := before != nil && before.Running
		if before == nil {
			ran, _ = m.engine.Running(ctx, service)
		}
		if ran {
			failures = errors.Join(failures, m.engine.Restart(ctx, service))
		}
	}
	return failures
}

// runGoodCommands goes on after a config that fails. A config counts as reached under a new name too.
func (m *Move) runGoodCommands(ctx context.Context, progress journal.Progress) (failures error) {
	begun := map[string]bool{}
	for _, step := range progress.Begun {
		_, command := find(m.to.selected, step)
		begun[command.Name] = true
	}
	for _, config := range m.from.selected {
		renamed := !has(m.to.selected, config.Name) && slices.ContainsFunc(config.Commands, func(c plan.Command) bool { return begun[c.Name] })
		if len(config.Commands)+len(config.Services) > 0 && (renamed || slices.Contains(progress.Reached, config.Name)) {
			again := &plan.Config{Name: config.Name, Commands: config.Commands, Services: config.Services}
			failures = errors.Join(failures, m.engine.Run(ctx, planOf(again)))
		}
	}
	return failures
}

func (m *Move) checkGood(ctx context.Context, settle time.Duration) error {
	failed, err := m.watch(ctx, m.from.selected, settle, m.Attempt.Way.Failing)
	if err != nil {
		return err
	}
	m.noteIll(failed)
	return errors.Join(apply.FailedChecks(failed), m.checkSlurmd(ctx, m.from.selected))
}
