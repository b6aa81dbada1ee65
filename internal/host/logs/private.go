package logs

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

const (
	// Mode is a log's. Logs hold commands' text and output, and a cluster's users log in to its nodes.
	Mode fs.FileMode = 0o640
	// Group is that of the CloudWatch agent, which ships the logs. They get it where it exists.
	Group = "cwagent"

	// TimerLog is where ParallelCluster's systemd unit keeps the loop's stderr.
	TimerLog = "parallelcluster/pcluster-check-update.log"
	// RunnerLog is where its supervisord does.
	RunnerLog = "parallelcluster/cfn-hup-runner.log"
)

// Names are the logs of the four tools.
func Names() []string {
	return []string{"cfn-init.log", "cfn-init-cmd.log", "cfn-hup.log", "cfn-wire.log"}
}

// PythonGuards are the places of the file that keeps the logs of a virtualenv's Python tools private.
func PythonGuards(virtualenv string) (paths []string) {
	folders, _ := fs.Glob(os.DirFS(virtualenv), "lib/python*/site-packages")
	for _, folder := range folders {
		paths = append(paths, filepath.Join(virtualenv, folder, "hpc-agent-logs.pth"))
	}
	return paths
}

// Exposed lists the logs under dir, rotated ones included, that allow more than Mode.
func Exposed(dir string) []string {
	return slices.DeleteFunc(present(dir), func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || !isExposed(info)
	})
}

// Protect narrows the logs under dir, rotated ones included, to Mode and gives them Group.
func Protect(dir string) error {
	var failures []error
	gid := groupID()
	for _, path := range present(dir) {
		if info, err := os.Stat(path); err != nil || !isExposed(info) && !lacksGroup(info, gid) || !isOurs(path) {
			continue
		}
		log, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err == nil {
			err = errors.Join(narrow(log, gid), log.Close())
		}
		if !errors.Is(err, fs.ErrNotExist) { // it has just been rotated
			failures = append(failures, err)
		}
	}
	return errors.Join(failures...)
}

// Create makes an empty log, unless there is one.
func Create(path string) error {
	log, err := Append(path)
	if err != nil {
		return err
	}
	return log.Close()
}

// Append opens a log for appending. A new one is at no moment open to others, and has Mode whatever the umask.
func Append(path string) (*os.File, error) {
	if err := statefile.MakeDir(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	isNew := !statefile.Exists(path)
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	gid := noGroup
	if isOurs(path) {
		gid = groupID()
	}
	// A log that cannot be narrowed, as on a share, is still written. Doctor names it.
	if narrow(log, gid) == nil && isNew {
		_ = log.Chmod(Mode)
	}
	return log, nil
}

// narrow never widens a mode: an administrator may have chosen 0600.
func narrow(log *os.File, gid int) error {
	info, err := log.Stat()
	if err != nil {
		return err
	}
	if lacksGroup(info, gid) {
		_ = log.Chown(-1, gid) // only root and the group's members may
	}
	if isExposed(info) {
		return log.Chmod(info.Mode() & Mode)
	}
	return nil
}

func present(dir string) (paths []string) {
	for _, folder := range []string{".", filepath.Dir(TimerLog)} {
		entries, _ := os.ReadDir(filepath.Join(dir, folder))
		for _, entry := range entries {
			name := filepath.Join(folder, entry.Name())
			// Rotation adds an ending such as .1, .2.gz or -20260131.
			if slices.ContainsFunc(append(Names(), TimerLog, RunnerLog), func(log string) bool { return strings.HasPrefix(name, log) }) {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths
}

// isOurs is false for a link of another account. On Ubuntu, syslog can write to /var/log, and could
// otherwise have any file handed to Group.
func isOurs(path string) bool {
	info, err := os.Lstat(path)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return info.Mode().IsRegular() || ok && int(stat.Uid) == os.Geteuid()
}

func isExposed(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && info.Mode().Perm()&^Mode != 0
}

func lacksGroup(info fs.FileInfo, gid int) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && info.Mode().IsRegular() && gid != noGroup && int(stat.Gid) != gid
}

const noGroup = -1

func groupID() int {
	group, err := user.LookupGroup(Group)
	if err != nil {
		return noGroup
	}
	gid, err := strconv.Atoi(group.Gid)
	if err != nil {
		return noGroup
	}
	return gid
}
