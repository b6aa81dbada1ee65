package journal

import (
	"context"
	"slices"
)

// ServiceState is how a service stands.
type ServiceState struct {
	Enabled bool `json:"enabled"`
	Running bool `json:"running"`
}

type service struct {
	Original *ServiceState `json:"original,omitempty"`
	// Before is set if the open update has the service, and Released if that has taken it back.
	Before   *ServiceState `json:"before,omitempty"`
	Released bool          `json:"released,omitempty"`
}

func (s service) tidied() service {
	if s.Released {
		return service{}
	}
	return s
}

// KeepServices returns once the disk has the state of each service. It asks only for those that it needs.
func (j *Journal) KeepServices(ctx context.Context, names []string, ask func(name string) (ServiceState, error)) error {
	if j == nil || len(names) == 0 {
		return nil
	}
	if err := j.edit(ctx, func() error { return nil }); err != nil {
		return err
	}
	found := map[string]*ServiceState{}
	for _, name := range names {
		if s := j.services[name]; found[name] == nil && (s.Original == nil || j.updating && s.Before == nil) {
			now, err := ask(name)
			if err != nil {
				return err
			}
			found[name] = &now
		}
	}
	return j.edit(ctx, func() error {
		for name, now := range found {
			s := j.services[name]
			if s.Original == nil {
				s.Original = now
			}
			if j.updating {
				s.Before = now
			}
			j.putService(name, s)
			j.durable = true
		}
		return nil
	})
}

// Service is how a service was first found, and how the open update found it. Either may be nil.
func (j *Journal) Service(name string) (original, before *ServiceState) {
	return j.services[name].Original, j.services[name].Before
}

// ReleaseService says whether the journal is to forget a service at the end of the update.
func (j *Journal) ReleaseService(ctx context.Context, name string, released bool) error {
	return j.edit(ctx, func() error {
		if s := j.services[name]; s.Before != nil && s.Released != released {
			s.Released = released
			j.putService(name, s)
		}
		return nil
	})
}

// Command names one by its step and by a digest of its text, so that it is known again after either has changed.
type Command struct{ Step, Text string }

// BeginCommand notes that a command is about to run. If it can be undone, the disk has that first.
func (j *Journal) BeginCommand(ctx context.Context, c Command, canBeUndone bool) error {
	if j == nil {
		return nil
	}
	return j.edit(ctx, func() error {
		j.putCommand(c, true)
		if j.updating && !j.undoing {
			j.putProgress(Progress{j.progress.Update, j.progress.Reached, append(without(j.progress.Begun, c.Step), c.Step)})
		}
		j.durable = canBeUndone
		return nil
	})
}

// HasBegun reports whether any init has begun a command that has not been undone since.
func (j *Journal) HasBegun(c Command) bool { return j.commands[c.Step] || j.commands[c.Text] }

// CommandUndone notes that a command's undo has run.
func (j *Journal) CommandUndone(ctx context.Context, c Command) error {
	return j.edit(ctx, func() error {
		j.putCommand(c, false)
		j.putProgress(Progress{j.progress.Update, j.progress.Reached, without(j.progress.Begun, c.Step)})
		return nil
	})
}

func (j *Journal) putCommand(c Command, begun bool) {
	for _, key := range []string{c.Step, c.Text} {
		if j.commands[key] != begun {
			set(j.commands, key, true, !begun)
			note(&j.pending.Commands, key, begun)
		}
	}
}

func without(all []string, one string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return name == one })
}
