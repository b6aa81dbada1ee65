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
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// Check judges the new version. A check that also failed before the update is the node's own fault, and fails nothing.
func (m *Move) Check(ctx context.Context, runner proc.Runner, settle time.Duration) error {
	a := m.Attempt
	m.open(runner)
	failed, err := m.watch(ctx, m.checked(), settle, a.Way.Failing)
	if err != nil {
		return err
	}
	err = apply.FailedChecks(m.noteIll(failed))
	if err == nil {
		err = m.checkSlurmd(ctx, m.to.selected)
	}
	if err == nil && a.Phase != "" {
		err = m.Readable(ctx)
		if a.Undo.CutOffFromSource = err != nil; err != nil {
			err = fmt.Errorf("after the update the node cannot read its document: %w", err)
		}
	}
	a.Undo.Rejected = err != nil && ctx.Err() == nil && a.Phase != ""
	return err
}

// noteIll returns the failures that are new.
func (m *Move) noteIll(failed []apply.StepResult) (others []apply.StepResult) {
	m.ill = nil
	for _, check := range failed {
		if slices.Contains(m.Attempt.Way.Failing, check.Name) {
			m.ill = append(m.ill, check.Name)
		} else {
			others = append(others, check)
		}
	}
	return others
}

// watched is a service that must stay up, with systemd's count of its restarts at the first look.
type watched struct {
	plan.Service
	restarts *string
}

func (w watched) checkName() string { return "service " + w.Unit() }

func mustRun(configs []*plan.Config) (all []watched) {
	for _, service := range services(configs) {
		if service.EnsureRunning != nil && *service.EnsureRunning {
			all = append(all, watched{Service: service})
		}
	}
	return all
}

// watch runs the checks at both ends of the settling time, and looks at the services each second in between.
// It ends at the first failure that is not excused. Its error is for an interruption only.
func (m *Move) watch(ctx context.Context, configs []*plan.Config, settle time.Duration, excused []string) ([]apply.StepResult, error) {
	checks, running := planOf(configs...), mustRun(configs)
	if !checks.HasChecks() && len(running) == 0 {
		return nil, nil
	}
	if settle > 0 {
		m.Node.Logs.Init.Infof("Watching services and checks for %s", settle)
	}
	var down []apply.StepResult
	end := time.Now().Add(settle)
	for first := true; ; first = false {
		var failed []apply.StepResult
		last := !time.Now().Before(end)
		if first || last {
			failed, _ = m.engine.Check(ctx, checks)
		}
		down = lookAt(ctx, m.engine, running, down)
		failed = append(slices.DeleteFunc(failed, func(r apply.StepResult) bool { return r.Err == nil }), down...)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if last || slices.ContainsFunc(failed, func(r apply.StepResult) bool { return !slices.Contains(excused, r.Name) }) {
			return failed, nil
		}
		_ = retry.Sleep(ctx, min(time.Second, time.Until(end)))
	}
}

// lookAt adds to down the services that have not stayed up.
func lookAt(ctx context.Context, engine apply.Engine, services []watched, down []apply.StepResult) []apply.StepResult {
	for i, service := range services {
		name := service.checkName()
		if slices.ContainsFunc(down, func(r apply.StepResult) bool { return r.Name == name }) {
			continue
		}
		restarts := engine.Restarts(ctx, service.Service)
		running, _ := engine.Running(ctx, service.Service)
		switch {
		case !running:
			down = append(down, apply.StepResult{Name: name, Err: engine.WithJournal(ctx, service.Service, errors.New("it has not stayed up"))})
		case service.restarts == nil:
			services[i].restarts = &restarts
		case restarts != *service.restarts && restarts != "" && restarts != "0": // a restart by hand clears the count
			down = append(down, apply.StepResult{Name: name, Err: engine.WithJournal(ctx, service.Service, errors.New("it died, and systemd restarted it"))})
		}
	}
	return down
}

func (*Move) slurmdRuns() bool { return len(proc.Neighbours(slurmd)) > 0 }

// checkSlurmd gives a slurmd that is being restarted a moment. A version may also ask for it to be stopped.
func (m *Move) checkSlurmd(ctx context.Context, configs []*plan.Config) error {
	stopped := slices.ContainsFunc(services(configs), func(s plan.Service) bool {
		return s.Unit() == slurmd && s.EnsureRunning != nil && !*s.EnsureRunning
	})
	if !m.Attempt.Way.Slurmd || stopped {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 5*time.Second, errors.New("slurmd ran before the update, and no longer does"))
	defer cancel()
	return retry.Backoff{First: 100 * time.Millisecond, Longest: time.Second}.Until(ctx, m.slurmdRuns)
}

// applied are the configs of updates.configsets in the last good version.
func applied(n *node.Node, s state.State) []*plan.Config {
	metadata, _ := n.Store.Blobs.Get(s.LastGood())
	configs, secrets := Selected(metadata, s.Values.UpdateSets)
	n.Masker.Add(secrets...)
	return configs
}

// ServicesDown names the ensureRunning services of the last init that do not run now, but for those that were down before it.
func ServicesDown(ctx context.Context, n *node.Node, s state.State) (names []string) {
	engine := apply.Engine{Runner: n.Runner, Logs: n.Logs, Masker: n.Masker, IMDS: n.IMDS}
	metadata, _ := n.Store.Blobs.Get(s.LastInit.Metadata)
	configs, _ := Selected(metadata, s.LastInit.ConfigSets)
	for _, service := range mustRun(configs) {
		if slices.Contains(s.LastUpdate.Ill, service.checkName()) {
			continue
		}
		if running, err := engine.Running(ctx, service.Service); !running && err == nil {
			names = append(names, service.Name)
		}
	}
	return names
}

// Recheck runs the last good version's checks once, and records which of the node's own faults are left.
func Recheck(ctx context.Context, n *node.Node, s state.State) error {
	m := Move{Node: n, engine: apply.Engine{Runner: n.Runner, Logs: n.Logs, Masker: n.Masker, IMDS: n.IMDS}}
	m.Attempt = &state.Attempt{Move: state.Move{Way: state.Way{Failing: s.LastUpdate.Ill}}}
	failed, err := m.watch(ctx, applied(n, s), 0, nil)
	if err != nil {
		return err
	}
	m.noteIll(failed)
	return errors.Join(apply.FailedChecks(failed), n.Store.Update(ctx, func(s *state.State) { s.LastUpdate.Ill = m.ill }))
}
