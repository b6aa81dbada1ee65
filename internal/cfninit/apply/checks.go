package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// CheckError says that every step succeeded, and then at least one check failed.
type CheckError struct {
	// Failed are the failed checks, in order.
	Failed []StepResult
}

func (e *CheckError) Error() string { return errors.Join(e.Unwrap()...).Error() }

// Unwrap gives each check's error, beginning with its name.
func (e *CheckError) Unwrap() []error {
	all := make([]error, len(e.Failed))
	for i, check := range e.Failed {
		all[i] = fmt.Errorf("%s: %w", check.Name, check.Err)
	}
	return all
}

// FailedChecks is a *CheckError of the results that failed, or nil if none did.
func FailedChecks(results []StepResult) error {
	failed := slices.DeleteFunc(slices.Clone(results), func(result StepResult) bool { return result.Err == nil })
	if len(failed) == 0 {
		return nil
	}
	return &CheckError{failed}
}

// Check runs each of the plan's checks once, as a step, and goes on after one that fails.
// Its error is for an interruption only, which says nothing of the node's health.
func (e Engine) Check(ctx context.Context, planned plan.Plan) ([]StepResult, error) {
	b := e.alone()
	b.Masker.Add(planned.Secrets...)
	var results []StepResult
	finished := b.Finished
	b.Finished = func(result StepResult) {
		results = append(results, result)
		if finished != nil {
			finished(result)
		}
	}
	for _, b.config = range plan.Distinct(planned.Configs()) {
		for _, check := range b.config.Checks {
			err := b.step(ctx, plan.Checks, check.Name, func() (bool, error) { return false, b.check(ctx, check) })
			if err != nil && ctx.Err() != nil {
				return results[:len(results)-1], b.Masker.Error(err)
			}
		}
	}
	return results, nil
}

// passChecks is the end of a Run.
func (e Engine) passChecks(ctx context.Context, planned plan.Plan) error {
	if e.SkipChecks {
		return nil
	}
	configs := plan.Distinct(planned.Configs())
	needing, err := e.Needing(ctx, configs)
	if err != nil {
		return err
	}
	if len(needing) > 0 {
		e.Logs.Init.Warnf("The checks of %s are put off until after a reboot", strings.Join(needing, ", "))
		planned.Sets = []plan.Set{{Configs: slices.DeleteFunc(configs, func(c *plan.Config) bool { return slices.Contains(needing, c.Name) })}}
	}
	if e.PutOff != nil {
		e.PutOff(needing)
	}
	results, err := e.Check(ctx, planned)
	if err != nil {
		return err
	}
	return FailedChecks(results)
}

func (b *build) check(ctx context.Context, check plan.HealthCheck) error {
	dir, err := b.expandHome(ctx, check.Dir)
	if err == nil {
		err = b.probe(ctx, "Check "+check.Name, b.prepare(check.Run, dir, check.Env, ""), check.Timeout)
	}
	if err != nil {
		b.log.Errorf("Check %s (%s) failed", check.Name, check.Run)
		return fmt.Errorf("check failed: %w", err)
	}
	b.log.Infof("Check %s passed", check.Name)
	return nil
}

// Needing names the configs that are not in force without a reboot.
func (e Engine) Needing(ctx context.Context, configs []*plan.Config) (names []string, _ error) {
	for _, config := range configs {
		needs, err := e.NeedsReboot(ctx, config)
		if err != nil {
			return nil, err
		}
		if needs {
			names = append(names, config.Name)
		}
	}
	return names, nil
}

// NeedsReboot runs a config's reboot.unless, and reports whether it exits with a failure. One that cannot
// be run to its end is an error. A config without the section needs no reboot.
func (e Engine) NeedsReboot(ctx context.Context, config *plan.Config) (bool, error) {
	if config.RebootUnless == nil {
		return false, nil
	}
	b := e.alone()
	command := b.prepare(*config.RebootUnless, "", nil, "")
	passed, err := answer(b.probe(ctx, "Test for the reboot of "+config.Name, command, plan.DefaultCheckTimeout))
	if err != nil {
		return false, b.Masker.Error(fmt.Errorf("%s: %w", config.StepName(plan.Reboot, "unless"), err))
	}
	return !passed, nil
}

// probe runs a command that only looks at the node. Its overrun is no fault.ErrTimeout, which stands for
// the limit of a whole run.
func (b *build) probe(ctx context.Context, title string, command proc.Command, limit time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it did not end within %s", limit))
	defer cancel()
	command.Stdin = nil
	return b.runLogged(ctx, title, command)
}
