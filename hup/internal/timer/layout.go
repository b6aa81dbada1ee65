// Package timer does the job of ParallelCluster's update timer: it watches the trigger file, and runs
// ParallelCluster's own action through the engine.
package timer

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Layout is where an image keeps the parts of its timer.
type Layout struct {
	// Script is the command line that the timer runs if we do not stand in for it.
	Script               string
	Trigger, Action, Log string
	// DNA is the file that the action waits for, or "" if that is not known.
	DNA string
	// Unknown says why this is not a layout that we know. Script then does the work.
	Unknown string

	// present is false on a node that has no such timer.
	present bool
	// dnaGuessed means that the action does not name DNA itself.
	dnaGuessed bool
}

// findLayout takes the word of the unit and the scripts themselves, so that a release which moves a file is noticed.
func findLayout(settings config.Settings) Layout {
	paths := settings.Paths
	script := filepath.Join(paths.Scripts, "pcluster-check-update.sh")
	unit := readText(paths.TimerUnit())
	l := Layout{
		Script:  cmp.Or(strings.Join(settingsOf(unit, "ExecStart="), " && "), shellquote.Join(script)),
		Trigger: paths.Cluster("shared/update_trigger"),
		Log:     filepath.Join(paths.Log, logs.TimerLog),
		present: unit != "" || statefile.Exists(script),
	}
	for _, log := range settingsOf(unit, "StandardOutput=append:") {
		l.Log = log
	}
	if words, _ := shellquote.Split(l.Script); !slices.Equal(words, []string{script}) {
		l.Unknown = paths.TimerUnit() + " starts another command than " + script
		return l
	}
	if l.Action, l.Unknown = findAction(script, l.Trigger, paths); l.Unknown != "" {
		return l
	}
	if named := assignments(readText(l.Action))["LATEST_DNA_FILE"]; filepath.IsAbs(named) {
		l.DNA = named
	} else if template := settings.Image.LaunchTemplate; template != "" {
		l.DNA, l.dnaGuessed = paths.Cluster("shared/dna/"+template+"-dna.json"), true
	}
	return l
}

// findAction also checks that the script compares the two files that we would.
func findAction(script, trigger string, paths config.Paths) (action, unknown string) {
	text := readText(script)
	// The first name is that of 3.15, and the second that of 3.16.
	for _, name := range []string{"cfn-hup-update-action.sh", "cluster-update-action.sh"} {
		if path := filepath.Join(paths.Scripts, name); strings.Contains(text, name) && statefile.Exists(path) {
			action = path
		}
	}
	if action == "" {
		return "", script + " runs no update action that this release knows"
	}
	values := assignments(text)
	for _, ours := range []string{trigger, state.In(paths).Checkpoint, action} {
		if !strings.Contains(text, filepath.Base(ours)) {
			return "", script + " does not use " + ours
		}
		for _, theirs := range values {
			if filepath.IsAbs(theirs) && strings.Contains(theirs, filepath.Base(ours)) && filepath.Clean(theirs) != ours {
				return "", fmt.Sprintf("%s uses %s, where this release expects %s", script, theirs, ours)
			}
		}
	}
	return action, ""
}

// settingsOf is the rest of each line of a unit that begins with prefix.
func settingsOf(unit, prefix string) (values []string) {
	for line := range strings.Lines(unit) {
		if value, found := strings.CutPrefix(strings.TrimSpace(line), prefix); found && value != "" {
			values = append(values, strings.TrimLeft(value, " -+!")) // systemd's marks before a command
		}
	}
	return values
}

// assignments are a script's lines of the form NAME=value. A value that would take a shell to work out is left out.
func assignments(script string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(script) {
		words, _ := shellquote.Split(strings.TrimSpace(line))
		if len(words) != 1 {
			continue
		}
		name, value, _ := strings.Cut(words[0], "=")
		value = os.Expand(value, func(earlier string) string { return cmp.Or(values[earlier], "$") })
		if !strings.ContainsAny(value, "$`") {
			values[name] = value
		}
	}
	return values
}

func readText(path string) string {
	text, _ := textfile.Read(path)
	return string(text)
}
