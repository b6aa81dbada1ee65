// Package doctor checks what a node needs to bootstrap and to follow updates, and says how to mend
// what is wrong. It changes nothing, except that it refreshes the node's fleet report.
package doctor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// The outcomes of a check.
const (
	OK      = "ok"
	Failed  = "failed"
	Skipped = "skipped"
)

// patience bounds each thing that a check waits for.
const patience = 10 * time.Second

// Check is one finding. A failed one has a Fix.
type Check struct {
	Name   string `json:"name"`
	State  string `json:"state"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
	// title stands for a Name that would mean nothing on this node.
	title string
}

// Title is the Name for people.
func (c Check) Title() string { return cmp.Or(c.title, c.Name) }

func passed(format string, args ...any) Check {
	return Check{State: OK, Detail: fmt.Sprintf(format, args...)}
}
func skipped(reason string) Check { return Check{State: Skipped, Detail: reason} }
func failed(cause any, fix string) Check {
	return Check{State: Failed, Detail: fmt.Sprint(cause), Fix: fix}
}

// exam is what the checks learn from each other.
type exam struct {
	node   *node.Node
	hooks  hup.Config
	target node.Target
	checks []Check
}

// Examine runs every check. configError is what loading the config file said. With withOutput, a
// failure quotes what the command printed, if this process may read that.
func Examine(ctx context.Context, n *node.Node, configError error, withOutput bool) []Check {
	e := &exam{node: n}
	n.LoadProfiles(ctx)
	e.add("config", e.config(configError))
	follows := e.hookConfig()
	if e.hooks.NoHookFiles || e.hooks.OnlyConfigSets() && follows.State == OK {
		follows.title = "follows"
	}
	e.add("hooks", follows)
	e.add("install", e.install(ctx))
	e.add("disk", e.disk())
	e.add("logs", e.logs())
	e.add("imds", e.imds(ctx))
	e.add("role", e.role(ctx))
	e.cloud(ctx)
	judged := status.Judge(ctx, n, nil)
	if withOutput {
		judged = judged.WithOutput()
	}
	e.add("loop", loop(judged))
	e.add("updates", updates(judged))
	e.add("slurm", e.slurm(ctx))
	e.add("timer", e.timer(ctx))
	e.add("doorbell", e.doorbell(ctx))
	e.add("reports", e.reports(ctx))
	return e.checks
}

func (e *exam) add(name string, check Check) {
	check.Name, check.Detail, check.Fix = name, e.node.Masker.Mask(check.Detail), e.node.Masker.Mask(check.Fix)
	e.checks = append(e.checks, check)
}

// blocker skips a check whose result would only repeat one of these failures.
func (e *exam) blocker(names ...string) (Check, bool) {
	for _, check := range e.checks {
		for _, name := range names {
			if check.Name == name && check.State == Failed {
				return skipped("mend the " + check.Title() + " check first"), true
			}
		}
	}
	return Check{}, false
}

func (e *exam) config(err error) Check {
	switch {
	case err != nil:
		return failed(err, "correct the config file at the place named")
	case e.node.Settings.File == "":
		return passed("no config file; the defaults apply")
	}
	return passed("%s", e.node.Settings.File)
}

func (e *exam) hookConfig() Check {
	dir := e.node.Settings.Paths.Cfn
	var report fault.Report
	e.hooks, report = hup.ForNode(e.node).Load(dir, hup.Needs{Resident: true})
	if e.target = e.hooks.Main.Target(); e.target.Stack == "" {
		e.target = e.node.OwnTarget()
	}
	if settings := e.node.Settings; e.hooks.NoHookFiles && settings.Metadata != "" && settings.Loop != config.Off {
		return failed("nothing applies changes to "+settings.Metadata,
			"set updates.configsets in the config file; if the node is never to change, set loop: off")
	} else if e.hooks.NoHookFiles {
		return skipped("nothing is set to be kept up to date")
	}
	// A warning is a hook that never fires, which is what people come here to find.
	if faults := fault.Strings(append(report.Errors, report.Warnings...)); len(faults) > 0 {
		return failed(strings.Join(faults, "\n"), "correct the files in "+dir+", or the template that writes them; reading them may need root")
	}
	if e.hooks.OnlyConfigSets() {
		return passed("updates.configsets: %s", strings.Join(e.node.Settings.Updates.ConfigSets, ", "))
	}
	return passed("%d in %s", len(e.hooks.Hooks), dir)
}
