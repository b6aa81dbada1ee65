// Package preview says what a plan would do, and where the node differs from it. It reads the files that
// the plan names. It runs no test, needs no root, and fetches a URL only to check for drift.
package preview

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/apply"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// Step is one step, under the name that it will have in `status`.
type Step struct {
	Name    string `json:"name"`
	Summary string `json:"summary"`
	// Diff is a unified diff, for a file whose content changes and may be shown.
	Diff string `json:"diff,omitempty"`
	// When names the unknown conditions that the step depends on.
	When string `json:"when,omitempty"`
	// Changed says that the node differs from what the step leaves, and Differences how.
	// Packages, commands and services are not compared.
	Changed     bool     `json:"changed"`
	Differences []string `json:"differences,omitempty"`
	// Unchecked says why a file or an archive could not be wholly compared.
	Unchecked string `json:"unchecked,omitempty"`
}

// Private reports whether ShowPrivate would add to the step.
func (s Step) Private() bool { return strings.Contains(s.Summary, privateNote) }

// Previewer describes plans.
type Previewer struct {
	Inspector apply.Inspector
	// Masker must know the plan's secrets.
	Masker *secret.Masker
	// ShowPrivate adds the diffs of files that others cannot read.
	ShowPrivate bool
	// Check compares downloads and archives too, and describes only the last step that writes a path.
	Check bool
	// Stays, if set, says why a Move would not take a path back on this node, or else "".
	Stays func(path string) string

	secrets []string
	// unfetched, unless empty, says why downloads and archives are not compared.
	unfetched string
	// compared spares each case of a trial the diffs that an earlier one has made.
	compared map[change]Step
}

func (p Previewer) steps(ctx context.Context, planned plan.Plan) []Step {
	steps, disk, outcomes := []Step{}, newDisk(), outcomesOf(planned.Configs())
	archives := p.compareArchives(ctx, planned)
	for _, c := range planned.Configs() {
		add := func(section plan.Section, key string, step Step) {
			step.Name, step.Changed = c.StepName(section, key), len(step.Differences) > 0
			for _, text := range []*string{&step.Name, &step.Summary, &step.Diff, &step.Unchecked} {
				*text = p.Masker.Mask(*text)
			}
			steps = append(steps, step)
		}
		for _, list := range c.Packages {
			add(plan.Packages, list.Manager, Step{Summary: "install if missing: " + packageNames(list)})
		}
		for _, group := range c.Groups {
			summary := sentence("create if missing", labelled("gid", group.GID))
			add(plan.Groups, group.Name, Step{Summary: summary, Differences: missingUnless(p.Inspector.HasAccount(ctx, group.Name, true))})
		}
		for _, u := range c.Users {
			summary := sentence("create or update", labelled("uid", u.UID), labelled("home", u.HomeDir), labelled("groups", strings.Join(u.Groups, " ")))
			add(plan.Users, u.Name, Step{Summary: summary, Differences: missingUnless(p.Inspector.HasAccount(ctx, u.Name, false))})
		}
		for _, source := range c.Sources {
			add(plan.Sources, source.Destination, archives.steps[0])
			archives.steps = archives.steps[1:]
		}
		for _, file := range c.Files {
			var step Step
			final, last := outcomes.next(file.Path)
			last = last && !archives.replaced[file.Path]
			switch {
			case !p.Check:
				step.Summary, step.Diff = p.write(disk, file)
			case last:
				step.Summary, step.Diff = p.write(disk, final)
			default:
				step.Summary = "write what a later step replaces"
			}
			if last {
				step.Differences, step.Unchecked = p.compareFile(ctx, final, planned.Credentials)
			}
			if archives.doubtful[file.Path] && len(step.Differences) > 0 && exists(file.Path) {
				step.Differences, step.Unchecked = nil, "a later archive may replace it"
			}
			add(plan.Files, file.Path, step)
		}
		for _, cmd := range c.Commands {
			add(plan.Commands, cmd.Name, Step{Summary: command(cmd)})
		}
		for _, s := range c.Services {
			add(plan.Services, s.Key(), Step{Summary: service(s)})
		}
	}
	return append(steps, p.finalSteps(plan.Distinct(planned.Configs()))...)
}

// finalSteps are those that follow the last config.
func (p Previewer) finalSteps(configs []*plan.Config) (steps []Step) {
	add := func(name, summary string) {
		steps = append(steps, Step{Name: p.Masker.Mask(name), Summary: p.Masker.Mask(summary)})
	}
	for _, c := range configs {
		if c.RebootUnless != nil {
			add(c.StepName(plan.Reboot, "unless"), "reboot, unless this succeeds: "+strings.TrimSpace(c.RebootUnless.String()))
		}
	}
	for _, c := range configs {
		for _, check := range c.Checks {
			add(c.StepName(plan.Checks, check.Name), fmt.Sprintf("run %s\n(%s)", strings.TrimSpace(check.Run.String()),
				sentence(labelled("in", check.Dir), labelled("with only", variableNames(check.Env)), "must succeed within "+check.Timeout.String())))
		}
	}
	return steps
}

// sentence joins the parts that are not empty.
func sentence(parts ...string) string {
	var kept []string
	for _, part := range parts {
		if part != "" {
			kept = append(kept, part)
		}
	}
	return strings.Join(kept, "; ")
}

func labelled(label, value string) string {
	if value == "" {
		return ""
	}
	return label + " " + value
}

func packageNames(list plan.PackageList) string {
	names := make([]string, len(list.Packages))
	for i, p := range list.Packages {
		names[i] = strings.TrimSpace(p.Name + " " + strings.Join(p.Versions, " "))
	}
	return strings.Join(names, ", ")
}

// variableNames leaves out the values, which are often secret.
func variableNames(env []string) string {
	names := make([]string, len(env))
	for i, variable := range env {
		names[i], _, _ = strings.Cut(variable, "=")
	}
	return strings.Join(names, " ")
}

func command(c plan.Command) string {
	parts := []string{labelled("as", c.RunAs), labelled("in", c.Dir), labelled("with only", variableNames(c.Env))}
	if c.Test != nil {
		parts = append(parts, "if this succeeds: "+strings.TrimSpace(c.Test.String()))
	}
	if c.Defaults != nil {
		parts = append(parts, "with defaults from: "+strings.TrimSpace(c.Defaults.String()))
	}
	if c.IgnoreErrors {
		parts = append(parts, "errors ignored")
	}
	if c.Undo != nil {
		parts = append(parts, "undone by: "+strings.TrimSpace(c.Undo.String()))
	}
	summary := "run " + strings.TrimSpace(c.Run.String())
	if conditions := sentence(parts...); conditions != "" {
		summary += fmt.Sprintf("\n(%s)", conditions)
	}
	return summary
}

func service(s plan.Service) string {
	either := func(setting *bool, yes, no string) string {
		if setting == nil {
			return ""
		} else if *setting {
			return yes
		}
		return no
	}
	var triggers []string
	for _, trigger := range s.Triggers {
		if s.EnsureRunning == nil || *s.EnsureRunning {
			triggers = append(triggers, trigger.Key)
		}
	}
	return cmp.Or(sentence(either(s.Enabled, "enable", "disable"), either(s.EnsureRunning, "keep running", "keep stopped"),
		labelled("restart after a change to", strings.Join(triggers, ", "))), "leave as it is")
}
