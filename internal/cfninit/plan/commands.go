package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// Invocation is a script for the shell, or else a program with its arguments.
type Invocation struct {
	Script string
	Args   []string
}

// String is the invocation as its author would know it.
func (i Invocation) String() string {
	if i.Args == nil {
		return i.Script
	}
	return fmt.Sprintf("%q", i.Args)
}

func (i Invocation) isEmpty() bool { return i.Args == nil && strings.TrimSpace(i.Script) == "" }

// unknownScript stands for a command that an error or an unresolved function hides.
const unknownScript = "<unknown>"

// Command is one entry of the commands section.
type Command struct {
	Name string
	Run  Invocation
	// Test, if set, must succeed for Run to run.
	Test *Invocation
	// Env, unless nil, is the whole environment, as NAME=value.
	Env          []string
	Dir, RunAs   string
	IgnoreErrors bool
	// Defaults, if set, prints further keys for WithDefaults.
	Defaults *Invocation
	// Undo, if set, takes Run back. It has the same Env, Dir and RunAs.
	Undo *Invocation

	written item
}

func readCommand(i item) Command {
	command := Command{Name: i.key, written: i}
	if !i.hasKeys("command", "test", "env", "cwd", "ignoreErrors", "waitAfterCompletion", "defaults", "runas") {
		command.Run.Script = unknownScript
		return command
	}
	command.Defaults, command.Test = readInvocation(i.get("defaults")), readInvocation(i.get("test"))
	if run := readInvocation(i.get("command")); run != nil {
		command.Run = *run
		warnOfReboot(i.get("command"), *run)
	} else if command.Defaults == nil && !i.partial() {
		i.errorf(`needs the key "command"`)
	}
	command.Env = readEnv(i.get("env"))
	command.Dir, command.RunAs = i.get("cwd").optional(), i.get("runas").optional()
	command.IgnoreErrors = i.get("ignoreErrors").flag()
	return command
}

func readEnv(i item) (env []string) {
	for _, variable := range i.entries() {
		if variable.key == "" || strings.ContainsAny(variable.key, "=\x00") {
			variable.errorf("%q cannot be the name of a variable", variable.key)
		}
		env = append(env, variable.key+"="+variable.text())
	}
	return env
}

func readInvocation(i item) *Invocation {
	switch {
	case i.value.Is(jsondoc.Null):
		return nil
	case i.value.Is(jsondoc.Map) && i.function() == "":
		i.errorf(`must be a string or a list, not a map; in YAML, quote a command that holds ": "`)
		return &Invocation{}
	case !i.value.Is(jsondoc.List):
		script := i.text()
		checkCommandScript(i, script)
		return &Invocation{Script: script}
	case i.blank():
		i.errorf("the list needs at least a program")
	}
	return &Invocation{Args: i.texts()}
}

// WithDefaults adds the keys that Defaults printed as a JSON object. Written keys and variables win.
func (c Command) WithDefaults(output []byte) (Command, error) {
	merged, err := jsondoc.ParseJSON(output)
	if err != nil {
		return c, err
	} else if !merged.Is(jsondoc.Map) {
		return c, errors.New("not a JSON object")
	}
	for _, field := range c.written.value.Members() {
		if env := merged.Get("env"); field.Key == "env" && env.Is(jsondoc.Map) {
			env.Fields = slices.DeleteFunc(env.Fields, func(f jsondoc.Field) bool { return field.Value.Get(f.Key) != nil })
			env.Fields = append(env.Fields, field.Value.Members()...)
		} else {
			merged.Set(field.Key, field.Value)
		}
	}
	merged.Delete("defaults")
	d := &document{resolved: true, template: noTemplate(), missing: map[string]fault.Place{}}
	command := readCommand(item{d: d, key: c.Name, value: merged})
	command.Undo = c.Undo
	d.report.Errors = append(d.report.Errors, d.plan.Unresolved...)
	return command, d.report.Err()
}
