// Package apply carries a plan out on this node: one file for each section, and one loop over the steps.
package apply

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// Engine applies plans. Every field may be left out.
type Engine struct {
	Runner proc.Runner
	Logs   *logs.Set
	Masker *secret.Masker
	// Network serves downloads. Its proxy fields are not used, as the proxy flags never apply to those.
	Network awsenv.Network
	IMDS    *awsenv.IMDS
	// Stdin is what commands inherit.
	Stdin *os.File
	// Started and Finished hear of each step, in order, on the caller's goroutine.
	Started  func(step string)
	Finished func(StepResult)
	// SkipChecks leaves the plan's checks to a later call of Check.
	SkipChecks bool
	// Journal hears of each write before it is made. Foreign says that the plan is not from the node's own document.
	Journal *journal.Journal
	Foreign bool
	// Landed is the end of each source's step.
	Landed func(context.Context) error

	// PutOff hears which configs need a reboot, and so go unchecked.
	PutOff func(configs []string)

	// systemRoot moves the account files and the system's programs, for tests.
	systemRoot string
}

// StepResult is what came of one step.
type StepResult struct {
	Name    string
	Took    time.Duration
	Changed bool
	Err     error
}

// Run applies plan and stops at the first failure. Errors are masked, and begin with the step's name.
// Then it runs the checks, whose failure is a *CheckError.
func (e Engine) Run(ctx context.Context, planned plan.Plan) error {
	if len(planned.Unresolved) > 0 {
		return (&fault.Report{Errors: planned.Unresolved}).Err()
	}
	if planned.NoInit {
		return nil
	}
	e.fillIn()
	e.Masker.Add(planned.Secrets...)
	b := &build{Engine: e, log: e.Logs.Init, credentials: newCredentials(planned.Credentials, e.IMDS, e.Network.CfnDir)}
	b.log.Info(banner("Starting build"))
	err := b.journalled(ctx, planned)
	if err == nil {
		err = e.passChecks(ctx, planned)
	}
	if err != nil {
		b.log.Error(banner("BUILD FAILED!"))
		return e.Masker.Error(err)
	}
	b.log.Info(banner("Build complete"))
	return nil
}

func (e *Engine) fillIn() {
	if e.Runner == nil {
		e.Runner = proc.System{}
	}
	if e.Masker == nil {
		e.Masker = new(secret.Masker)
	}
	if e.Logs == nil {
		e.Logs = logs.Open(logs.Options{})
	}
	if e.IMDS == nil {
		e.IMDS = awsenv.NewIMDS(e.Logs.Init, e.Masker)
	}
	e.Network.HTTPProxy, e.Network.HTTPSProxy = "", ""
}

// build is the state of one Run.
type build struct {
	Engine
	log         *zap.SugaredLogger
	credentials *credentials
	// changedUnits are the names of the systemd units whose file or drop-in any config has changed.
	changedUnits []string

	config *plan.Config
	// changes are what the current config has changed, for the services' triggers.
	changes map[plan.Change]bool
	// accounts lasts for one section, since any section may add users.
	accounts *accounts
}

func (b *build) runSets(ctx context.Context, sets []plan.Set) error {
	names := make([]string, len(sets))
	for i, set := range sets {
		names[i] = set.Name
	}
	b.log.Infof("Running configSets: %s", strings.Join(names, ", "))
	for _, set := range sets {
		b.log.Infof("Running configSet %s", set.Name)
		b.heading("*", "ConfigSet "+set.Name)
		for _, config := range set.Configs {
			if err := b.runConfig(ctx, config); err != nil {
				return err
			}
		}
	}
	b.log.Info("ConfigSets completed")
	return nil
}

func (b *build) runConfig(ctx context.Context, config *plan.Config) error {
	b.log.Infof("Running config %s", config.Name)
	b.heading("+", "Config "+config.Name)
	b.config, b.changes = config, map[plan.Change]bool{}
	if err := b.Journal.Reach(ctx, config.Name); err != nil {
		return err
	}
	for _, section := range []func(context.Context) error{b.packages, b.groups, b.users, b.sources, b.files, b.commands, b.services} {
		b.accounts = newAccounts(b.Runner, b.systemRoot)
		if err := section(ctx); err != nil {
			return err
		}
	}
	return nil
}

// step is the only place that times, records and wraps a piece of work.
func (b *build) step(ctx context.Context, section plan.Section, key string, work func() (changed bool, err error)) error {
	result := StepResult{Name: b.config.StepName(section, key)}
	if b.Started != nil {
		b.Started(result.Name)
	}
	start, err := time.Now(), context.Cause(ctx)
	if err == nil {
		result.Changed, err = work()
	}
	err = fault.Interrupted(ctx, err)
	result.Took, result.Err = time.Since(start), b.Masker.Error(err)
	if b.Finished != nil {
		b.Finished(result)
	}
	if err != nil {
		b.log.Errorf("Error encountered during build of %s: %v", b.config.Name, err)
		return fmt.Errorf("%s: %w", result.Name, err)
	}
	b.log.Debugf("Step %s took %s", result.Name, result.Took)
	b.changes[plan.Change{Section: section, Key: key}] = result.Changed
	return nil
}

const ruleWidth = 60

// banner centres text in dashes.
func banner(text string) string {
	left := (ruleWidth - len(text)) / 2
	return strings.Repeat("-", left) + text + strings.Repeat("-", ruleWidth-len(text)-left)
}

func (b *build) heading(rule, title string) {
	b.Logs.Cmd.Info(strings.Repeat(rule, ruleWidth))
	b.Logs.Cmd.Info(title)
}
