package cfninit

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/apply"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// build is one attempt at a Call.
type build struct {
	Call
	node    *node.Node
	attempt *state.Attempt
	steps   *change.Steps

	fetched node.Fetched
	planned plan.Plan
	// checked are the configs that have been asked whether they need a reboot, and needing those that do.
	checked, needing []string
	// digest is that of the Metadata, once the plan is about to be applied.
	digest string
}

// Change is the call as the engine takes it.
func (c Call) Change(n *node.Node, a *state.Attempt, steps *change.Steps) change.Change {
	b := &build{Call: c, node: n, attempt: a, steps: steps}
	return change.Change{Attempt: a, Apply: b.apply, End: b.end}
}

func (b *build) apply(ctx context.Context) error {
	n, a := b.node, b.attempt
	err := b.steps.Step("metadata", func() (err error) {
		b.fetched, err = b.fetch(ctx, n)
		return err
	})
	if errors.Is(err, ErrNoInit) {
		n.Logs.Init.Infof("Nothing to apply: %v", err)
		return nil
	} else if err != nil {
		n.Logs.Init.Errorf("Could not read metadata: %v", err)
		return err
	}
	fetched := b.fetched
	a.Resource, a.Version = fetched.Resource, fetched.Version
	b.steps.SetVersion(fetched.Version)
	if fetched.Followed && !fetched.BesideDocument && a.Hook == "" {
		updates := n.Settings.UpdateSets(fetched.Metadata)
		a.Applies = &state.Applied{
			Stack: fetched.Stack, Resource: fetched.Resource, Document: n.Settings.Metadata, Version: fetched.Version, At: time.Now(),
			InPart: len(updates) == 0 || len(state.Without(updates, a.ConfigSets)) > 0,
		}
	}
	if err := b.plan(ctx); err != nil || a.Skipped {
		return err
	}
	engine := apply.Engine{
		Runner: inheriting{n.Runner, n.Settings.Env()}, Logs: n.Logs, Masker: n.Masker,
		Network: n.Network(fetched.Target.Region), IMDS: n.IMDS, Stdin: os.Stdin,
		Started:  b.steps.Started,
		Finished: func(step apply.StepResult) { b.steps.Finished(step.Name, step.Took, step.Err) },
		Journal:  n.Journal(), Foreign: !fetched.Followed || fetched.BesideDocument,
	}
	engine.PutOff = func(needing []string) { b.checked, b.needing = configNames(b.planned), needing }
	if b.Update != nil {
		engine.Runner, engine.Stdin = b.Update.Runner, nil
	}
	n.Logs.Init.Infof("Applying version %s", fetched.Version)
	if b.Update != nil && b.Update.Move != nil {
		return b.Update.Move.Apply(ctx, engine, b.planned)
	}
	return engine.Run(ctx, b.planned)
}

// plan checks the Metadata, and writes down what is about to be applied.
func (b *build) plan(ctx context.Context) error {
	n, a, fetched := b.node, b.attempt, b.fetched
	if err := Refuse(n, fetched.Snapshot, a.ConfigSets); err != nil {
		return err
	}
	newPlan := plan.NewPlan
	if fetched.Verbatim {
		newPlan = plan.NewVerbatimPlan
	}
	var report fault.Report
	// An update has no set if the document has none for the node's queue. It must not fall back on the default one.
	if b.Update == nil || len(a.ConfigSets) > 0 {
		b.planned, report = newPlan(fetched.Metadata, fetched.Place, a.ConfigSets)
	}
	for _, warning := range report.Warnings {
		n.Logs.Init.Warn(warning)
	}
	a.Skipped, a.Misnamed = b.planned.NoInit, b.planned.UnknownSet
	sound := !a.Skipped && len(report.Errors) == 0
	if sound {
		a.Configs = configNames(b.planned)
	}
	b.remember(ctx, sound)
	if err := report.Err(); err != nil && !a.Skipped {
		n.Logs.Init.Errorf("Nothing was applied: %v", err)
		n.Logs.Init.Error("-----------------------BUILD FAILED!------------------------")
		return err
	}
	return nil
}

func (b *build) end(s *state.State, failure error) {
	b.steps.Show(s)
	if failure != nil || b.fetched.BesideDocument {
		return
	}
	if b.fetched.Followed && b.digest != "" && s.Configs.Digest == b.digest {
		s.Configs.Names = append(state.Without(s.Configs.Names, b.attempt.Configs), b.attempt.Configs...)
	}
	// A new node may not claim the version until a pass has applied the rest of updates.configsets.
	a, settings := b.attempt, b.node.Settings
	kept := b.fetched.Followed && len(settings.Updates.ConfigSets) > 0 && settings.CatchesUp()
	s.PutOffChecks(b.checked, b.needing, kept && (a.Hook == "" || b.Update != nil))
	leftOut := a.Applies != nil && a.Applies.InPart && !a.Skipped && len(settings.Updates.ConfigSets) > 0
	if leftOut && settings.CatchesUp() && s.Passes[state.HooksFeed].Applied.Version == "" {
		s.Init.InPart = true
	}
}

func configNames(planned plan.Plan) (names []string) {
	for _, config := range planned.Configs() {
		names = append(names, config.Name)
	}
	return names
}

// withoutConfigs leaves out the applied configs, and every repeat of another.
func withoutConfigs(sets []plan.Set, applied []string) []plan.Set {
	seen := map[string]bool{}
	for _, name := range applied {
		seen[name] = true
	}
	rest := make([]plan.Set, len(sets))
	for i, set := range sets {
		rest[i].Name = set.Name
		for _, config := range set.Configs {
			if !seen[config.Name] {
				rest[i].Configs = append(rest[i].Configs, config)
			}
			seen[config.Name] = true
		}
	}
	return rest
}

// inheriting hands the configuration on to commands, which may call the cfn-* tools.
type inheriting struct {
	proc.Runner
	env []string
}

func (r inheriting) Run(ctx context.Context, command proc.Command) error {
	command.Extra = append(command.Extra, r.env...)
	return r.Runner.Run(ctx, command)
}
