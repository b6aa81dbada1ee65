package firstjob

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// standIn makes the unit run something that takes no work. The real slurmd would at once begin the job that the
// node was launched for, which no reservation can keep off.
const standIn = `# Written by hpc-agent until this node has applied its document.
[Service]
Type=simple
PIDFile=
ExecStart=
ExecStart=/bin/sleep infinity
ExecReload=
ExecReload=/bin/true
`

// slurmd is the unit whose start is waiting for this process. A document that starts it too would wait for itself,
// so the start is then let through to a stand-in.
type slurmd struct {
	node       *node.Node
	dropIn     string
	standingIn bool
}

func newSlurmd(n *node.Node) *slurmd {
	return &slurmd{node: n, dropIn: filepath.Join(n.Settings.Paths.Run, "systemd/system/slurmd.service.d/zz-hpc-agent-stand-in.conf")}
}

// attend puts the stand-in in place if the document turns out to need it, until stop is called.
func (d *slurmd) attend(ctx context.Context, document *jsondoc.Value) (stop func()) {
	// A stop would cancel the start that Chef is waiting for, and is over too soon to be seen.
	if regexp.MustCompile(`\bstop[\s",]+slurmd\b|\bslurmd[\s",]+stop\b`).MatchString(document.Canonical()) {
		d.standIn(ctx)
		return func() {}
	}
	watching, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for retry.Sleep(watching, 500*time.Millisecond) == nil {
			if d.awaitedByDocument(watching) {
				d.standIn(ctx)
				return
			}
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}

// awaitedByDocument also sees `service`, a package's scripts and the like, which all call systemctl.
func (d *slurmd) awaitedByDocument(ctx context.Context) bool {
	for _, call := range proc.Neighbours("systemctl") {
		has := func(words ...string) bool {
			return slices.ContainsFunc(call.Args, func(arg string) bool { return slices.Contains(words, arg) })
		}
		starts := has("start", "restart", "reload", "reload-or-restart", "try-restart", "try-reload-or-restart", "condrestart", "force-reload", "--now")
		if !starts || !has("slurmd", "slurmd.service") {
			continue
		}
		s, _ := d.node.Store.Load(ctx)
		if s.Any(func(a state.Attempt) bool { return a.Running() && a.Process.IsAncestorOf(call.PID) }) {
			return true
		}
	}
	return false
}

func (d *slurmd) standIn(ctx context.Context) {
	log := d.node.Logs.Hup
	log.Info("The document starts or stops slurmd, so that unit runs a stand-in until the document is applied")
	err := errors.Join(statefile.MakeDir(filepath.Dir(d.dropIn), 0o755), statefile.Replace(d.dropIn, []byte(standIn), 0o644))
	if err == nil {
		err = d.systemctl(ctx, "daemon-reload")
	}
	if err != nil {
		log.Errorf("Cannot put the stand-in in place: %v", err)
		return
	}
	d.standingIn = true
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	if err := d.systemctl(ctx, "start", "slurmd.service"); err != nil {
		log.Warn(err)
	}
}

// removeStandIn also serves after a run that was killed.
func (d *slurmd) removeStandIn(ctx context.Context) error {
	if !statefile.Exists(d.dropIn) {
		return nil
	}
	if err := os.Remove(d.dropIn); err != nil {
		return err
	}
	return d.systemctl(ctx, "daemon-reload")
}

// finish lets the real slurmd start, unless there is a failure, which it returns.
func (d *slurmd) finish(ctx context.Context, failure error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	if d.standingIn {
		failure = errors.Join(failure, d.systemctl(ctx, "stop", "slurmd.service"))
	}
	failure = errors.Join(failure, d.removeStandIn(ctx))
	switch {
	case failure != nil:
		return failure
	case d.standingIn:
		return d.systemctl(ctx, "start", "slurmd.service")
	}
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	return nil
}

func (d *slurmd) systemctl(ctx context.Context, args ...string) error {
	if err := d.node.Runner.Run(ctx, proc.Command{Args: append([]string{"systemctl"}, args...)}); err != nil {
		return fmt.Errorf("systemctl %s: %w", strings.Join(args, " "), err)
	}
	return nil
}
