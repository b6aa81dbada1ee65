package apply

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/journal"
)

// alone is a build for one piece of work outside a Run.
func (e Engine) alone() *build {
	e.fillIn()
	return &build{Engine: e, log: e.Logs.Init, changes: map[plan.Change]bool{}, accounts: newAccounts(e.Runner, e.systemRoot)}
}

// Undo runs a command's undo in that command's own surroundings.
func (e Engine) Undo(ctx context.Context, c plan.Command) error {
	b := e.alone()
	dir, err := b.expandHome(ctx, c.Dir)
	if err != nil {
		return err
	}
	return b.runLogged(ctx, "Undo of Command "+c.Name, b.prepare(*c.Undo, dir, c.Env, c.RunAs))
}

// KeepServices tells the journal how services stand.
func (e Engine) KeepServices(ctx context.Context, services []plan.Service) error {
	names := make([]string, len(services))
	for i, service := range services {
		names[i] = service.Unit()
	}
	return e.Journal.KeepServices(ctx, names, func(name string) (found journal.ServiceState, err error) {
		service := services[slices.Index(names, name)]
		if found.Running, err = e.Running(ctx, service); err == nil {
			found.Enabled, err = e.alone().enabled(ctx, service)
		}
		return found, err
	})
}

// Running asks a service's manager, and logs nothing. The error is for an interruption only.
func (e Engine) Running(ctx context.Context, service plan.Service) (bool, error) {
	b := e.alone()
	return answer(b.Runner.Run(ctx, b.controls(service).status))
}

// WithJournal adds a service's last lines to a failure.
func (e Engine) WithJournal(ctx context.Context, service plan.Service, failure error) error {
	return e.alone().withJournal(ctx, service.Name, failure)
}

func (b *build) enabled(ctx context.Context, service plan.Service) (bool, error) {
	if b.controls(service).enable.Args[0] == b.systemctl() {
		return answer(b.Runner.Run(ctx, tool(b.systemctl(), "is-enabled", service.Name)))
	}
	links, _ := filepath.Glob(b.systemRoot + "/etc/rc[2-5].d/S[0-9][0-9]*")
	if slices.ContainsFunc(links, func(link string) bool { return filepath.Base(link)[len("S00"):] == service.Name }) {
		return true, nil
	} else if !b.underSystemd(service) {
		return false, nil
	}
	return answer(b.Runner.Run(ctx, tool(b.systemctl(), "is-enabled", service.Name)))
}

func (b *build) underSystemd(service plan.Service) bool {
	return b.systemdRuns() || b.controls(service).status.Args[0] == b.systemctl()
}

func (b *build) systemdRuns() bool { return statefile.Exists(b.systemRoot + "/run/systemd/system") }

// Restarts is systemd's count of the times that it has restarted a service by itself, or "" if it keeps none.
func (e Engine) Restarts(ctx context.Context, service plan.Service) string {
	b := e.alone()
	var output capture
	show := tool(b.systemctl(), "show", "--property=NRestarts", service.Name)
	show.Stdout = &output
	if !b.underSystemd(service) || b.Runner.Run(ctx, show) != nil {
		return ""
	}
	if count, found := strings.CutPrefix(strings.TrimSpace(string(output.text)), "NRestarts="); found {
		return count
	}
	return ""
}

// SetService enables, disables, starts or stops a service, as its settings say. Its triggers count for nothing.
func (e Engine) SetService(ctx context.Context, service plan.Service) error {
	b := e.alone()
	if service.EnsureRunning != nil && *service.EnsureRunning {
		b.forgive(ctx, service)
	}
	_, err := b.service(ctx, service)
	return err
}

// Restart is a full one, as a reload may not drop what a removed file had set.
func (e Engine) Restart(ctx context.Context, service plan.Service) error {
	b := e.alone()
	b.changedUnits = []string{service.Unit()}
	b.forgive(ctx, service)
	for _, command := range b.controls(service).restart {
		if err := b.runTool(ctx, command); err != nil {
			return b.withJournal(ctx, service.Name, err)
		}
	}
	b.log.Infof("Restarted %s successfully", service.Name)
	return nil
}

// forgive lets a unit start that has failed too often for systemd to try it again.
func (b *build) forgive(ctx context.Context, service plan.Service) {
	if b.underSystemd(service) {
		_ = b.Runner.Run(ctx, tool(b.systemctl(), "reset-failed", service.Name)) // it fails for a unit that is not loaded
	}
}

// ReloadUnits has systemd read its units again, if it runs here.
func (e Engine) ReloadUnits(ctx context.Context) error {
	b := e.alone()
	if !b.systemdRuns() {
		return nil
	}
	return b.runTool(ctx, tool(b.systemctl(), "daemon-reload"))
}
