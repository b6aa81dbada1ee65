package recipe

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

//go:embed private_logs.py
var privateLogsCode string

// logGuards are the .pth files that keep the Python tools' logs private. Python runs them at each start.
// Creating the logs is not enough: the tools rotate them, and an image's clean-up deletes them.
func (j *job) logGuards() (guards []item) {
	content := fmt.Appendf(nil, "# Keeps the cfn-* logs private.\n%s\nimport sys; exec(%+q, {'LOGS': %+q.split(), 'MODE': %O, 'GROUP': %+q})\n",
		marker, privateLogsCode, strings.Join(logs.Names(), " "), uint32(logs.Mode), logs.Group)
	for _, path := range logs.PythonGuards(j.virtualenv) {
		guards = append(guards, item{path: path, content: content, mode: 0o644})
	}
	return guards
}

// placeLogGuards is for a virtualenv that did not exist when the steps were planned.
func (j *job) placeLogGuards() error {
	for _, guard := range j.logGuards() {
		if err := j.undo.place(guard); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) toolLogs() (paths []string) {
	for _, name := range logs.Names() {
		paths = append(paths, filepath.Join(j.paths.Log, name))
	}
	return paths
}

// hasOwnLogs is false for an install in other folders, which must leave the machine's logs alone.
func (j *job) hasOwnLogs() bool {
	defaults := config.Defaults().Paths
	return j.paths.Log != defaults.Log || j.paths.State == defaults.State
}

func (j *job) planLogs() error {
	if !j.hasOwnLogs() {
		return nil
	}
	if len(logs.Exposed(j.paths.Log)) > 0 {
		j.add(func(context.Context) error { return logs.Protect(j.paths.Log) }, "Make the logs in %s private", j.paths.Log)
	}
	if j.result.Helpers != config.Python {
		return nil
	}
	if missing := slices.DeleteFunc(j.toolLogs(), statefile.Exists); len(missing) > 0 {
		j.add(func(context.Context) error { return j.createLogs(missing) }, "Create the tools' logs in %s, as private files", j.paths.Log)
	}
	return nil
}

func (j *job) createLogs(paths []string) error {
	if err := j.undo.makeFolder(j.paths.Log); err != nil {
		return err
	}
	for _, path := range paths {
		if err := logs.Create(path); err != nil {
			return err
		}
	}
	return nil
}

// removeEmptyLogs undoes createLogs. A log that has been written stays, and stays private.
func (j *job) removeEmptyLogs() {
	if !j.hasOwnLogs() {
		return
	}
	for _, path := range j.toolLogs() {
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			_ = os.Remove(path)
		}
	}
}
