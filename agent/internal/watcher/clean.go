package watcher

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/host/supervisor"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/record"
)

// Clean makes a node forget its bootstrap and its hooks' values, and returns what it removed.
// What uninstall needs stays, and so do the locks, which are empty.
func Clean(settings config.Settings, withLogs bool) ([]string, error) {
	paths := settings.Paths
	files := record.In(paths)
	if pid, running := files.DaemonPID(); running {
		return nil, fmt.Errorf("the cfn-hup daemon (process %d) would write its state again; stop it first", pid)
	}
	for _, role := range []record.Role{record.Runner, record.Service, record.Timer} {
		if entry, err := files.Loop(role).Load(); err == nil && entry.Following && entry.Process.Alive() {
			stop := "systemctl stop hpc-agent"
			switch role {
			case record.Runner:
				stop = cmp.Or(supervisor.Command(paths.Pyenv, "stop"), fmt.Sprint("kill ", entry.Process.PID))
			case record.Timer:
				stop = "systemctl stop pcluster-check-update.timer pcluster-check-update"
			}
			return nil, fmt.Errorf("hpc-agent run (process %d) would write its state again; stop it first with `%s`", entry.Process.PID, stop)
		}
	}
	for _, lock := range []statefile.Lock{files.BootLock, files.InitLock, files.PassLock, files.Timer.PassLock} {
		if lock.Held() {
			return nil, errors.New("a bootstrap, cfn-init or hook is running; try again when it has ended")
		}
	}
	doomed := []string{filepath.Join(paths.State, "cfn-hup"), filepath.Join(paths.State, "cfn-init"), files.PID}
	if files.SpareDir != files.Dir {
		doomed = append(doomed, files.SpareDir)
	}
	doomed = append(doomed, matching(files.Dir, func(name string) bool {
		return !strings.HasPrefix(name, "install") && !strings.HasSuffix(name, ".lock")
	})...)
	// On a clone it would tell of the machine that was imaged.
	if info, err := os.Lstat(settings.MetricsFile); err == nil && info.Mode().IsRegular() {
		doomed = append(doomed, settings.MetricsFile)
	}
	if withLogs {
		doomed = append(doomed, matching(paths.Log, func(name string) bool {
			return slices.ContainsFunc(logs.Names(), func(log string) bool { return strings.HasPrefix(name, log) })
		})...)
	}
	removed := []string{}
	for _, path := range doomed {
		if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err := os.RemoveAll(path); err != nil {
			return removed, err
		}
		removed = append(removed, path)
	}
	return removed, nil
}

func matching(dir string, wanted func(name string) bool) (paths []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if wanted(entry.Name()) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}
