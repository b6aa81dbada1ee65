package plan

import (
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// The service managers.
const (
	Systemd  = "systemd"
	SysVInit = "sysvinit"
)

// Service is the state that a service must be in. Nil leaves a setting as it is.
type Service struct {
	Manager, Name          string
	Enabled, EnsureRunning *bool
	// Triggers restart the service if the same config makes one of these changes.
	Triggers []Change
}

// Unit is the name by which a service is known, whichever way a document spells it.
func (s Service) Unit() string { return strings.TrimSuffix(s.Name, ".service") }

// Key names the service among the steps.
func (s Service) Key() string { return s.Manager + "/" + s.Name }

// Change names something that a config can change, by its key as written.
type Change struct {
	Section Section
	// Manager is set for packages only.
	Manager string
	Key     string
}

func readServices(definition item, config *Config) []Service {
	var services []Service
	var possible map[Change]bool
	for _, manager := range definition.get("services").entries() {
		switch {
		case manager.key == Systemd || manager.key == SysVInit:
			if possible == nil {
				possible = config.possibleChanges()
			}
			for _, entry := range manager.entries() {
				services = append(services, readService(manager.key, entry, definition, possible))
			}
		case manager.blank():
		case manager.key == "windows":
			manager.errorf("Windows services are not supported")
		default:
			manager.warnf("unknown service manager, skipped%s", fault.Suggest(manager.key, []string{Systemd, SysVInit}))
		}
	}
	return services
}

func readService(manager string, i, config item, possible map[Change]bool) Service {
	service := Service{Manager: manager, Name: i.key}
	if !i.hasSettings("enabled", "ensureRunning", "files", "sources", "commands", "groups", "users", "packages") {
		return service
	}
	service.Enabled, service.EnsureRunning = i.get("enabled").optionalFlag(), i.get("ensureRunning").optionalFlag()
	add := func(list item, section Section, manager string) {
		for _, name := range triggerNames(list) {
			change := Change{section, manager, name}
			service.Triggers = append(service.Triggers, change)
			if entries := config.get(string(section)); !possible[change] && !config.partial() && !entries.partial() && !entries.get(manager).partial() {
				list.warnf("%q never causes a restart: it is not among this config's %s", name, section)
			}
		}
	}
	for _, section := range []Section{Groups, Users, Sources, Files, Commands} {
		add(i.get(string(section)), section, "")
	}
	if packages := i.get("packages"); packages.value.Is(jsondoc.Map) {
		for _, list := range packages.entries() {
			add(list, Packages, list.key)
		}
	} else if !packages.blank() {
		packages.warnf(`never causes a restart: write it like {"yum": ["name"]}`)
	}
	return service
}

func triggerNames(list item) []string {
	var names []string
	switch {
	case list.blank():
	case list.value.Is(jsondoc.Map):
		for _, entry := range list.entries() {
			names = append(names, entry.key)
		}
	case list.value.Is(jsondoc.List):
		for _, element := range list.elements() {
			if !element.unresolved() {
				names = append(names, element.text())
			}
		}
	default:
		list.warnf("never causes a restart: write it as a list, [%s]", list.value.OneLine())
	}
	return names
}

func (c *Config) possibleChanges() map[Change]bool {
	possible := map[Change]bool{}
	for _, list := range c.Packages {
		for _, p := range list.Packages {
			possible[Change{Packages, list.Manager, p.Name}] = true
		}
	}
	for _, group := range c.Groups {
		possible[Change{Section: Groups, Key: group.Name}] = true
	}
	for _, user := range c.Users {
		possible[Change{Section: Users, Key: user.Name}] = true
	}
	for _, source := range c.Sources {
		possible[Change{Section: Sources, Key: source.Destination}] = true
	}
	for _, file := range c.Files {
		possible[Change{Section: Files, Key: file.Path}] = true
	}
	for _, command := range c.Commands {
		possible[Change{Section: Commands, Key: command.Name}] = true
	}
	return possible
}
