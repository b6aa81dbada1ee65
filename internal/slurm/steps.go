package slurm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Steps finds the job steps that run here without asking anyone: each has a socket in slurmd's spool folder.
// An empty Node stands for any.
type Steps struct{ Dir, Node string }

// Spool asks the controller where that folder is.
func (n Node) Spool(ctx context.Context) (string, error) {
	dir, err := n.setting(ctx, "SlurmdSpoolDir")
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	return strings.NewReplacer("%n", n.Name, "%h", host).Replace(dir), err
}

// Running reports whether any step is alive. A killed one leaves its socket behind, which then refuses.
func (s Steps) Running() bool {
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if entry.Type() != os.ModeSocket || s.Node != "" && !strings.HasPrefix(entry.Name(), s.Node+"_") {
			continue
		}
		if listening(filepath.Join(s.Dir, entry.Name())) {
			return true
		}
	}
	return false
}

// listening connects as the wrong kind of socket. The kernel refuses that in other words than it does
// for a dead one, and slurmstepd is not woken.
func listening(path string) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return errors.Is(unix.Connect(fd, &unix.SockaddrUnix{Name: path}), unix.EPROTOTYPE)
}

// Watch calls removed, from another goroutine, whenever something leaves the folder, until stop is called.
// That includes the end of a job without a step, at which slurmd replaces its file cred_state.
func (s Steps) Watch(removed func()) (stop func(), _ error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", s.Dir, err)
	}
	events := os.NewFile(uintptr(fd), s.Dir)
	if _, err := unix.InotifyAddWatch(fd, s.Dir, unix.IN_DELETE); err != nil {
		return nil, errors.Join(fmt.Errorf("watch %s: %w", s.Dir, err), events.Close())
	}
	go func() {
		for buffer := make([]byte, 4096); ; removed() {
			if _, err := events.Read(buffer); err != nil {
				return
			}
		}
	}()
	return func() { _ = events.Close() }, nil
}
