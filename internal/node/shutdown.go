package node

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// ShuttingDown reports whether systemd is taking the machine down.
func (n *Node) ShuttingDown(ctx context.Context) bool { return n.systemState(ctx) == "stopping" }

// Starting reports whether systemd is still bringing the machine up.
func (n *Node) Starting(ctx context.Context) bool {
	return slices.Contains([]string{"initializing", "starting"}, n.systemState(ctx))
}

func (n *Node) systemState(ctx context.Context) string {
	var said bytes.Buffer
	_ = n.Runner.Run(ctx, proc.Command{Args: []string{"systemctl", "is-system-running"}, Stdout: &said}) // it fails unless "running"
	return strings.TrimSpace(said.String())
}

// PoweringOff reports whether systemd is taking the machine down for good, and not to reboot it.
func (n *Node) PoweringOff(ctx context.Context) bool {
	var jobs bytes.Buffer
	_ = n.Runner.Run(ctx, proc.Command{Args: []string{"systemctl", "list-jobs", "--no-legend", "--full"}, Stdout: &jobs})
	return slices.ContainsFunc(strings.Fields(jobs.String()), func(unit string) bool { return unit == "poweroff.target" || unit == "halt.target" })
}

// CutOff reports whether work that ended with err was stopped from outside, and so has not failed.
// A shutdown signals all processes in no set order, so a command may die just before ctx ends.
func (n *Node) CutOff(ctx context.Context, err error) bool {
	// A program that catches SIGTERM, as apt and dnf do, exits like one that has failed.
	grace := 300 * time.Millisecond
	if _, exited := proc.Exited(err); exited {
		if proc.Killed(err) || ctx.Err() == nil && n.ShuttingDown(ctx) {
			grace = 2 * time.Second
		}
		_ = retry.Sleep(ctx, grace)
	}
	return fault.Stopped(ctx) || proc.Killed(err) && n.ShuttingDown(ctx)
}
