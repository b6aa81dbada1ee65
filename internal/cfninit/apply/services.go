package apply

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// controls are the commands that act on one service.
type controls struct {
	enable, disable, status, start, stop proc.Command
	restart                              []proc.Command
}

func (b *build) services(ctx context.Context) error {
	for _, service := range b.config.Services {
		work := func() (bool, error) { return b.service(ctx, service) }
		if err := b.step(ctx, plan.Services, service.Key(), work); err != nil {
			return err
		}
	}
	return nil
}

func (b *build) controls(service plan.Service) controls {
	control := b.systemdControls(service)
	if service.Manager == plan.SysVInit {
		return b.sysvinitControls(service.Name, control)
	}
	return control
}

// service counts as a change if it starts, stops or restarts something.
func (b *build) service(ctx context.Context, service plan.Service) (changed bool, err error) {
	control := b.controls(service)
	act := func(done string, commands ...proc.Command) (bool, error) {
		for _, command := range commands {
			if err := b.runTool(ctx, command); err != nil {
				return false, b.withJournal(ctx, service.Name, err)
			}
		}
		b.log.Infof(done, service.Name)
		return true, nil
	}
	if service.Enabled != nil && *service.Enabled {
		_, err = act("enabled service %s", control.enable)
	} else if service.Enabled != nil {
		_, err = act("disabled service %s", control.disable)
	}
	if err != nil {
		return false, err
	}

	triggered := slices.ContainsFunc(service.Triggers, func(change plan.Change) bool { return b.changes[change] })
	wanted := service.EnsureRunning
	if triggered && (wanted == nil || *wanted) {
		return act("Restarted %s successfully", control.restart...)
	} else if wanted == nil {
		return false, nil
	}
	switch running, err := answer(b.runTool(ctx, control.status)); {
	case err != nil || running == *wanted:
		return false, err
	case running:
		return act("Stopped %s successfully", control.stop)
	default:
		return act("Started %s successfully", control.start)
	}
}

// withJournal adds a service's last lines to its failure. systemctl only points to the journal, which
// a rollback destroys with the instance.
func (b *build) withJournal(ctx context.Context, name string, failure error) error {
	journalctl := b.program("/usr/bin/journalctl", "/bin/journalctl", "journalctl")
	if journalctl == "" {
		return failure
	}
	// The lines matter most when a start has hung until the timeout.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	var output capture
	read := tool(journalctl, "--unit="+name, "--boot", "--lines=12", "--output=cat", "--quiet", "--no-pager")
	read.Stdout = &output
	if b.Runner.Run(ctx, read) != nil || len(output.lines()) == 0 {
		return failure
	}
	lines := output.lines()
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.300s", textfile.Printable(b.Masker.Mask(line)))
	}
	return fault.WithPrivate(failure, fault.Private{
		Text: fmt.Sprintf("; the journal of %s ends: %s", name, strings.Join(lines, " | ")), Output: string(output.text),
	})
}

// noteUnitChange takes NAME.service, and NAME.service.d/ANY.conf, for a change of that unit.
func (b *build) noteUnitChange(path string, changed bool) {
	unit := filepath.Base(strings.TrimSuffix(filepath.Dir(path), ".d"))
	if filepath.Ext(path) != ".conf" {
		unit = filepath.Base(path)
	}
	if name, isUnit := strings.CutSuffix(unit, ".service"); isUnit && changed {
		b.changedUnits = append(b.changedUnits, name)
	}
}

// needsRestart reports whether something has changed that systemd reads only when it starts a
// service: its unit, or its environment. A reload would leave the old ExecStart running.
func (b *build) needsRestart(service plan.Service) bool {
	name := service.Unit()
	template, _, isInstance := strings.Cut(name, "@")
	if slices.Contains(b.changedUnits, name) || isInstance && slices.Contains(b.changedUnits, template+"@") {
		return true
	}
	return slices.ContainsFunc(service.Triggers, func(change plan.Change) bool {
		in := func(folder string) bool { return strings.Contains(change.Key+"/", folder) }
		return b.changes[change] && (in("/systemd/system/") || in("/etc/sysconfig/") || in("/etc/default/"))
	})
}

func (b *build) systemctl() string {
	return cmp.Or(b.program("/usr/bin/systemctl", "/bin/systemctl"), "systemctl")
}

func (b *build) systemdControls(service plan.Service) controls {
	systemctl := b.systemctl()
	verb := func(verb string) proc.Command { return tool(systemctl, verb, service.Name) }
	restart := "reload-or-restart"
	if b.needsRestart(service) {
		restart = "restart"
	}
	return controls{
		enable: verb("enable"), disable: verb("disable"), status: verb("is-active"), start: verb("start"), stop: verb("stop"),
		restart: []proc.Command{tool(systemctl, "daemon-reload"), verb(restart)},
	}
}

// sysvinitControls keeps systemd's where the old programs are missing, as templates use this key on any host.
func (b *build) sysvinitControls(name string, control controls) controls {
	// This key has always meant a full restart: a reload would leave the old program running.
	reload := control.restart[0]
	control.restart = []proc.Command{reload, tool(reload.Args[0], "restart", name)}
	if b.onlyUnit(name) {
		return control // update-rc.d refuses a service without a script
	}
	if chkconfig := b.program("/sbin/chkconfig"); chkconfig != "" {
		control.enable, control.disable = tool(chkconfig, name, "on"), tool(chkconfig, name, "off")
	} else if updateRC := b.program("/usr/sbin/update-rc.d"); updateRC != "" {
		control.enable, control.disable = tool(updateRC, name, "enable"), tool(updateRC, name, "disable")
	}
	var prefix []string
	if service := b.program("/sbin/service", "/usr/sbin/service"); service != "" {
		prefix = []string{service, name}
	} else if script := b.program("/etc/init.d/" + name); script != "" {
		prefix = []string{script}
	} else {
		return control
	}
	verb := func(verb string) proc.Command { return tool(slices.Concat(prefix, []string{verb})...) }
	control.status, control.start, control.stop = verb("status"), verb("start"), verb("stop")
	control.restart = []proc.Command{verb("restart")}
	return control
}

// onlyUnit reports whether a service has a systemd unit and no init script.
func (b *build) onlyUnit(name string) bool {
	hasUnit := func(prefix string) bool {
		_, err := os.Stat(filepath.Join(b.systemRoot, prefix, "systemd/system", name+".service"))
		return err == nil
	}
	return b.program("/etc/init.d/"+name) == "" && slices.ContainsFunc([]string{"/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"}, hasUnit)
}
