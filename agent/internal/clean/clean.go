// Package clean makes a node forget its bootstrap and its hooks' values, before it is imaged.
package clean

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// Run returns what it removed. What uninstall needs stays, and so do the locks, which are empty.
func Run(ctx context.Context, n *node.Node, withLogs bool) ([]string, error) {
	if err := checkIdle(ctx, n); err != nil {
		return nil, err
	}
	files, paths := n.Files, n.Settings.Paths
	for _, lock := range []statefile.Lock{files.BootLock, files.PassLock(state.HooksFeed), files.PassLock(state.TriggerFeed)} {
		if !statefile.Exists(string(lock)) {
			continue
		}
		release, err := lock.Try()
		if errors.Is(err, statefile.ErrBusy) {
			return nil, errBusy
		} else if err == nil {
			defer release()
		}
	}
	// Without its record, nothing would release the hold.
	if err := gate.Release(ctx, n); err != nil {
		return nil, fmt.Errorf("%w; nothing was removed, so try again when Slurm answers", err)
	}
	doomed := []string{filepath.Join(paths.State, "cfn-hup"), filepath.Join(paths.State, "cfn-init"), files.PID}
	if files.RunDir != files.Dir {
		doomed = append(doomed, files.RunDir)
	}
	doomed = append(doomed, matching(files.Dir, func(name string) bool {
		return !strings.HasPrefix(name, "install") && !strings.HasSuffix(name, ".lock")
	})...)
	// On a clone it would tell of the machine that was imaged.
	if info, err := os.Lstat(n.Settings.MetricsFile); err == nil && info.Mode().IsRegular() {
		doomed = append(doomed, n.Settings.MetricsFile)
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

var errBusy = errors.New("a bootstrap, cfn-init or hook is running; try again when it has ended")

func checkIdle(ctx context.Context, n *node.Node) error {
	s, _ := n.Store.Load(ctx)
	if pid := s.DaemonPID(n.Files); pid != 0 {
		return fmt.Errorf("the cfn-hup daemon (process %d) would write its state again; stop it first", pid)
	}
	for _, loop := range s.Loops {
		if loop.Following && !loop.Dead {
			return fmt.Errorf("hpc-agent run (process %d) would write its state again; stop it first with `%s`", loop.Process.PID, loop.Command("stop", n.Settings.Paths))
		}
	}
	if s.Any(state.Attempt.Running) {
		return errBusy
	}
	return nil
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
