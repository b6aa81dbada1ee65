package move

import (
	"context"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/journal"
)

const slurmd = "slurmd"

// services has each service of some configs once, with the settings that it ends up with.
func services(configs []*plan.Config) (all []plan.Service) {
	for _, config := range configs {
		for _, service := range config.Services {
			i := slices.IndexFunc(all, func(other plan.Service) bool { return other.Unit() == service.Unit() })
			if i < 0 {
				all = append(all, service)
				continue
			}
			if service.Enabled != nil {
				all[i].Enabled = service.Enabled
			}
			if service.EnsureRunning != nil {
				all[i].EnsureRunning = service.EnsureRunning
			}
		}
	}
	return all
}

// triggered are the services that read one of the changed paths, each once.
func triggered(configs []*plan.Config, changed []journal.Managed) (all []plan.Service) {
	changes := map[plan.Change]bool{}
	for _, m := range changed {
		for _, claim := range m.Claims {
			section := plan.Files
			if claim.Member {
				section = plan.Sources
			}
			changes[plan.Change{Section: section, Key: claim.Key}] = true
		}
	}
	var found plan.Config
	for _, config := range configs {
		for _, service := range config.Services {
			if slices.ContainsFunc(service.Triggers, func(change plan.Change) bool { return changes[change] }) {
				found.Services = append(found.Services, service)
			}
		}
	}
	return services([]*plan.Config{&found})
}

// split gives the settings that bring a service to a state: those that turn it off, for before its files are
// taken back, and those that turn it on, for afterwards. What the document never set stays as it is.
func split(service plan.Service, want journal.ServiceState) (off, on plan.Service) {
	off = plan.Service{Manager: service.Manager, Name: service.Name}
	on = off
	if service.Enabled != nil && *service.Enabled && !want.Enabled {
		off.Enabled = new(false)
	} else if service.Enabled != nil && !*service.Enabled && want.Enabled {
		on.Enabled = new(true)
	}
	if want.Running && service.EnsureRunning != nil {
		on.EnsureRunning = new(true)
	} else if !want.Running && (service.EnsureRunning != nil && *service.EnsureRunning || service.EnsureRunning == nil && len(service.Triggers) > 0) {
		off.EnsureRunning = new(false)
	}
	return off, on
}

// setService names a service that cannot be brought back. That blocks nothing.
func (m *Move) setService(ctx context.Context, service plan.Service) {
	if service.Enabled == nil && service.EnsureRunning == nil {
		return
	}
	if err := m.engine.SetService(ctx, service); err != nil && ctx.Err() == nil {
		m.leave("service " + service.Name + ": " + public(err))
	}
}

// releaseServices turns off what the new version no longer has, and returns what is to be turned on again.
func (f *forward) releaseServices(ctx context.Context, withdrawn []*plan.Config) (starts []plan.Service, _ error) {
	for _, service := range slices.Backward(services(withdrawn)) {
		unit := service.Unit()
		original, _ := f.journal.Service(unit)
		if original == nil {
			f.leave("service " + service.Name + ": the journal does not know how it was before")
			continue
		}
		off, on := split(service, *original)
		if original.Enabled {
			off.EnsureRunning = nil // a boot may have found it before its start
		}
		if (unit == slurmd || isAgent(unit)) && (off.Enabled != nil || off.EnsureRunning != nil) {
			f.leave("service " + service.Name + ": the node needs it")
			continue
		}
		if err := f.engine.KeepServices(ctx, []plan.Service{service}); err != nil {
			return nil, err
		}
		f.setService(ctx, off)
		if err := f.journal.ReleaseService(ctx, unit, true); err != nil {
			return nil, err
		}
		starts = append(starts, on)
	}
	return starts, nil
}

func (m *Move) reloadUnits(ctx context.Context, changed []journal.Managed) error {
	if !slices.ContainsFunc(changed, func(c journal.Managed) bool { return strings.Contains(c.Path, "/systemd/system/") }) {
		return nil
	}
	return m.engine.ReloadUnits(ctx)
}
