package plan

import (
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// This file reads checks, undo and reboot, which the Python cfn-init ignores.

// DefaultCheckTimeout limits a check that has no timeout, and the test for a reboot.
const DefaultCheckTimeout = 30 * time.Second

// HealthCheck is one entry of the checks section.
type HealthCheck struct {
	Name string
	Run  Invocation
	// Env, unless nil, is the whole environment, as NAME=value.
	Env     []string
	Dir     string
	Timeout time.Duration
}

// HasChecks reports whether any config of the plan declares a check.
func (p Plan) HasChecks() bool {
	return slices.ContainsFunc(p.Configs(), func(c *Config) bool { return len(c.Checks) > 0 })
}

// sound runs read, and reports whether what it read can be used. Its errors become refusals, so that
// cfn-init still applies every document that Python's does.
func (d *document) sound(read func()) bool {
	faults, functions := len(d.report.Errors), len(d.plan.Unresolved)
	read()
	found := slices.Clone(d.report.Errors[faults:])
	d.report.Errors = d.report.Errors[:faults]
	if d.verbatim {
		found, d.plan.Unresolved = append(found, d.plan.Unresolved[functions:]...), d.plan.Unresolved[:functions]
	}
	for _, finding := range found {
		item{d: d, at: finding.Place}.refusef("ignored: %s", finding.Message)
	}
	return len(found) == 0
}

// soundEntries is sorted for one of these sections.
func (i item) soundEntries(example string) (entries []item) {
	i.d.sound(func() {
		if !i.blank() && !i.value.Is(jsondoc.Map) {
			i.errorNotMap("; write it like " + example)
		} else {
			entries = i.sorted()
		}
	})
	return entries
}

func readChecks(section item) (checks []HealthCheck) {
	for _, entry := range section.soundEntries("{NAME: {command: COMMAND}}") {
		var check HealthCheck
		usable := section.d.sound(func() { check = readCheck(entry) })
		if usable {
			checks = append(checks, check)
		}
	}
	return checks
}

func readCheck(i item) HealthCheck {
	check := HealthCheck{Name: i.key, Run: Invocation{Script: unknownScript}, Timeout: DefaultCheckTimeout}
	if !i.value.Is(jsondoc.Map) {
		i.errorNotMap("; write it like {command: COMMAND}")
		return check
	}
	if !i.hasKeys("command", "cwd", "env", "timeout") {
		return check
	}
	if run := readRequired(i, "command"); run != nil {
		check.Run = *run
	}
	check.Env, check.Dir = readEnv(i.get("env")), i.get("cwd").optional()
	timeout := i.get("timeout")
	if text := timeout.optional(); text != "" && timeout.function() == "" {
		var err error
		if check.Timeout, err = config.ParseDuration(text); err != nil {
			timeout.errorf("%q is not a time limit; write one such as 30s or 5m", text)
		}
	}
	return check
}

// readRequired does not take an empty command, which would always succeed.
func readRequired(parent item, key string) *Invocation {
	run := readInvocation(parent.get(key))
	if run == nil && !parent.partial() {
		parent.errorf("needs the key %q", key)
	} else if run != nil && parent.get(key).value.Is(jsondoc.String) && run.isEmpty() {
		parent.get(key).errorf("is empty, so it would always succeed; write a command")
	}
	return run
}

// readUndo gives each command the entry of its name.
func readUndo(definition item, commands []Command) {
	for _, entry := range definition.get("undo").soundEntries("{NAME_OF_A_COMMAND: COMMAND}") {
		n := slices.IndexFunc(commands, func(c Command) bool { return c.Name == entry.key })
		var run *Invocation
		usable := entry.d.sound(func() {
			switch {
			case n < 0 && !definition.partial() && !definition.get("commands").partial():
				entry.errorf("this config has no command of that name%s", suggestCommand(entry.key, commands))
			case entry.value.Get("command") != nil:
				entry.errorf("must be the command itself, a string or a list; it runs with the cwd, env and runas of the command that it takes back")
			default:
				run = readInvocation(entry)
				if run == nil || entry.value.Is(jsondoc.String) && run.isEmpty() {
					entry.errorf(`needs a command; write "true" if there is nothing to take back`)
				}
			}
		})
		if usable && n >= 0 {
			commands[n].Undo = run
		}
	}
}

func suggestCommand(name string, commands []Command) string {
	names := make([]string, len(commands))
	for n, command := range commands {
		names[n] = command.Name
	}
	if suggestion := fault.Suggest(name, names); suggestion != "" {
		return suggestion
	} else if len(names) == 0 {
		return "; move the entry to the config that has the command"
	}
	return "; it has " + joinSome(names, ", ")
}

func readReboot(i item) (unless *Invocation) {
	if i.blank() {
		return nil
	}
	usable := i.d.sound(func() {
		if !i.value.Is(jsondoc.Map) {
			i.errorNotMap("; write it like {unless: COMMAND}, with a command that succeeds once the reboot has done its work")
		} else if i.hasKeys("unless") {
			unless = readRequired(i, "unless")
		}
	})
	if !usable {
		return nil
	}
	return unless
}
