package cfntools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// ready is what a detached daemon tells the command that started it, once it holds the lock.
const ready = "ready"

type hupFlags struct {
	dir                         string
	noDaemon, verbose, detached bool
}

func defineHup(o *options) command {
	f := new(hupFlags)
	o.StringVarP(&f.dir, "config", "c", "", "the configuration `DIR` (default /etc/cfn)")
	o.BoolVar(&f.noDaemon, "no-daemon", false, "make one pass in the foreground")
	o.BoolVarP(&f.verbose, "verbose", "v", false, "log more")
	o.BoolVar(&f.detached, "detached", false, "")
	o.Lookup("detached").Hidden = true
	o.added = append(o.added, "detached")
	return f.run
}

func (f *hupFlags) run(ctx context.Context, c *call) error {
	n, err := c.open(node.Logging{Verbose: f.verbose, Hup: true})
	if err == nil {
		err = f.start(ctx, n, c)
	}
	if err != nil && !f.detached {
		n.Logs.Hup.Errorf("Error: %v", err)
	}
	return err
}

func (f *hupFlags) start(ctx context.Context, n *node.Node, c *call) error {
	f.dir = config.Locate(cmp.Or(f.dir, n.Settings.Paths.Cfn))
	if _, err := os.Stat(f.dir); err != nil {
		return usage("Could not find configuration at " + f.dir)
	}
	loaded, report := hup.ForNode(n).Load(f.dir, hup.Needs{Resident: !f.noDaemon})
	n.Logs.SetVerbose(f.verbose || loaded.Main.Verbose)
	if f.noDaemon || report.Err() != nil {
		for _, warning := range report.Warnings {
			n.Logs.Hup.Warn(warning)
			fmt.Fprintln(c.stderr, "Warning:", n.Masker.Mask(warning.String()))
		}
	}
	if err := report.Err(); err != nil {
		if f.dir == n.Settings.Paths.Cfn && !loaded.NoHookFiles {
			return hup.ForNode(n).Refuse(ctx, err)
		}
		return err
	}
	if f.noDaemon {
		summary, err := hup.ForNode(n).Pass(ctx, loaded)
		if summary.Wait.For != "" {
			fmt.Fprintln(c.stderr, "The update waits:", summary.Wait.Reason)
		}
		return err
	}
	if _, err := n.Source(ctx, loaded.Main.Target(), n.Logs.Hup); err != nil {
		return err
	}
	// Under process 1, a service manager watches this very process.
	if f.detached || os.Getppid() == 1 {
		return f.daemon(ctx, n, loaded.Main.Umask)
	}
	return f.detach(n)
}

// detach starts the daemon, and waits until it has either its lock or a reason to give up.
func (f *hupFlags) detach(n *node.Node) error {
	daemon := proc.ReExec("cfn-hup", "--detached", "--config", f.dir)
	if f.verbose {
		daemon.Args = append(daemon.Args, "--verbose")
	}
	// It belongs to no hook or command, even if one started it.
	daemon.Env = append(proc.Without(proc.Environ(), node.PassVariable, proc.TagVariable), n.Settings.Env()...)
	messages, err := daemon.StderrPipe()
	if err == nil {
		err = daemon.Start()
	}
	if err != nil {
		return fmt.Errorf("cannot start the daemon: %w", err)
	}
	said, _ := io.ReadAll(messages)
	if strings.HasSuffix(string(said), ready) {
		return nil
	}
	err = daemon.Wait()
	if _, reason, found := strings.Cut(string(said), "Error: "); found {
		return errors.New(strings.TrimSpace(reason))
	}
	return fmt.Errorf("the daemon did not start (%w): %s", cmp.Or(err, io.ErrUnexpectedEOF), said)
}

func (f *hupFlags) daemon(ctx context.Context, n *node.Node, umask int) error {
	proc.Rename("cfn-hup")
	release, err := hup.ForNode(n).ClaimDaemon(ctx)
	if err != nil {
		return err
	}
	defer release()
	n.Logs.Hup.Info("Starting cfn-hup")
	syscall.Umask(umask)
	if err := os.Chdir("/"); err != nil {
		return err
	}
	if f.detached {
		fmt.Fprint(os.Stderr, ready)
		if err := unix.Dup3(syscall.Stdout, syscall.Stderr, 0); err != nil { // stdout is /dev/null
			return err
		}
	}
	hup.Loop{
		Node: n, Role: state.Daemon, Dir: f.dir, OwnProcess: true, Verbose: f.verbose,
		Reload: func() (config.Settings, error) {
			settings, _, err := config.Load(config.Options{File: n.Settings.File, AtBoot: true})
			return settings, err
		},
	}.Run(ctx)
	return nil
}
