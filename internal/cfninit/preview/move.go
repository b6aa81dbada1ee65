package preview

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// Move is what an update from one version to another would leave for good, and what it would take back.
// It goes by the documents. A node also leaves a path that something else has changed.
type Move struct {
	// Irreversible is what the newer version adds, and that neither a failure nor a rollback takes back.
	Irreversible []Effect `json:"irreversible"`
	// Removed is what only the older version has, and the update takes back.
	Removed []Effect `json:"removed"`
	// Left is what only the older version has, and stays.
	Left []Effect `json:"left"`
}

// Effect is one step's part in a Move.
type Effect struct {
	// Resource is "" for one resource, or in bare Metadata.
	Resource string `json:"resource,omitempty"`
	Name     string `json:"name"`
	// Path is set for a file, a link or an archive's folder.
	Path    string `json:"path,omitempty"`
	Summary string `json:"summary"`
}

// Names lists each effect once, by its path or else by its step.
func Names(effects []Effect) (names []string) {
	for _, effect := range effects {
		names = append(names, cmp.Or(effect.Path, effect.Name))
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// Moves is Move for every config set of every resource. Bare Metadata stands for any resource of a template.
// A nil older is no document.
func (p Previewer) Moves(older, newer *metadata.Document) Move {
	before, after := map[string]metadata.Snapshot{}, newer.Snapshots()
	if older != nil {
		before = older.Snapshots()
	}
	resources := maps.Clone(before)
	if maps.Copy(resources, after); len(resources) > 1 {
		delete(resources, "")
	}
	of := func(snapshots map[string]metadata.Snapshot, resource string) metadata.Snapshot {
		if bare, isBare := snapshots[""]; isBare {
			return bare
		}
		return snapshots[resource]
	}
	all := NewMove()
	for _, resource := range slices.Sorted(maps.Keys(resources)) {
		one := p.Move(of(before, resource), of(after, resource), nil, nil)
		for list, effects := range map[*[]Effect][]Effect{&all.Irreversible: one.Irreversible, &all.Removed: one.Removed, &all.Left: one.Left} {
			for _, effect := range effects {
				effect.Resource = resource
				*list = append(*list, effect)
			}
		}
	}
	return all
}

// Move compares two versions of a resource's Metadata, for a node that updates the given config sets, or all for nil.
// What the newer version has in bootSets is not removed either. Nothing is removed of a set that has vanished whole.
func (p Previewer) Move(older, newer metadata.Snapshot, sets, bootSets []string) Move {
	before, after := plan.AllSets(older), plan.AllSets(newer)
	p.Masker.Add(slices.Concat(before.Secrets, after.Secrets)...)
	updates := func(set plan.Set) bool { return sets == nil || slices.Contains(sets, set.Name) }
	var from, vanished, to, kept []*plan.Config
	for _, set := range after.Sets {
		if updates(set) {
			to = append(to, set.Configs...)
		} else if slices.Contains(bootSets, set.Name) {
			kept = append(kept, set.Configs...)
		}
	}
	for _, set := range before.Sets {
		remains := slices.ContainsFunc(after.Sets, func(other plan.Set) bool { return other.Name == set.Name })
		if updates(set) && remains {
			from = append(from, set.Configs...)
		} else if updates(set) {
			vanished = append(vanished, set.Configs...)
		}
	}
	move := NewMove()
	for _, c := range plan.Introduced(slices.Concat(from, vanished), to) {
		_, staying := p.divide(c)
		move.Irreversible = append(move.Irreversible, staying...)
	}
	for _, c := range plan.Withdrawn(from, slices.Concat(to, kept)) {
		going, staying := p.divide(c)
		move.Removed, move.Left = append(move.Removed, going...), append(move.Left, staying...)
	}
	move.Removed = append(move.Removed, p.droppedAttributes(from, to)...)
	for _, c := range plan.Withdrawn(vanished, slices.Concat(from, to, kept)) {
		for _, effect := range slices.Concat(p.reversible(c), p.lasting(c)) {
			effect.Summary = "its config set is gone"
			move.Left = append(move.Left, effect)
		}
	}
	return move
}

// droppedAttributes have no Path, as their files stay.
func (p Previewer) droppedAttributes(from, to []*plan.Config) (effects []Effect) {
	dropped := plan.DroppedAttributes(from, to)
	for _, c := range plan.Distinct(to) {
		for _, file := range c.Files {
			if _, found := dropped[file.Path]; found && file.Link == "" {
				effects = append(effects, Effect{
					Name: p.Masker.Mask(c.StepName(plan.Files, file.Path)), Summary: "the mode, owner or group that it was given; it gets a new node's",
				})
			}
		}
	}
	return effects
}

// divide tells the steps that can be taken back from those that cannot.
func (p Previewer) divide(c *plan.Config) (going, staying []Effect) {
	staying = p.lasting(c)
	for _, effect := range p.reversible(c) {
		var reason string
		if p.Stays != nil && effect.Path != "" {
			reason = p.Stays(effect.Path)
		}
		if reason == "" {
			going = append(going, effect)
		} else {
			effect.Summary = reason
			staying = append(staying, effect)
		}
	}
	return going, staying
}

// NewMove has no effects, and empty lists in JSON.
func NewMove() Move { return Move{[]Effect{}, []Effect{}, []Effect{}} }

// Irreversible lists, once each, the steps of the configs that nothing takes back.
func (p Previewer) Irreversible(configs []*plan.Config) []Effect {
	effects, seen := []Effect{}, map[Effect]bool{}
	for _, c := range plan.Distinct(configs) {
		for _, effect := range p.lasting(c) {
			if !seen[effect] {
				effects, seen[effect] = append(effects, effect), true
			}
		}
	}
	return effects
}

func (p Previewer) lasting(c *plan.Config) (effects []Effect) {
	add := func(section plan.Section, key, summary string) {
		effects = append(effects, Effect{Name: p.Masker.Mask(c.StepName(section, key)), Summary: p.Masker.Mask(summary)})
	}
	for _, list := range c.Packages {
		add(plan.Packages, list.Manager, "packages stay: "+packageNames(list))
	}
	for _, group := range c.Groups {
		add(plan.Groups, group.Name, "a group stays")
	}
	for _, user := range c.Users {
		add(plan.Users, user.Name, "a user stays")
	}
	for _, command := range c.Commands {
		if command.Undo == nil {
			add(plan.Commands, command.Name, "it has no undo")
		}
	}
	return effects
}

// reversible has the undo commands first and in reverse, as they run.
func (p Previewer) reversible(c *plan.Config) (effects []Effect) {
	add := func(section plan.Section, key, path, summary string) {
		effects = append(effects, Effect{Name: p.Masker.Mask(c.StepName(section, key)), Path: p.Masker.Mask(path), Summary: p.Masker.Mask(summary)})
	}
	for _, command := range slices.Backward(c.Commands) {
		if command.Undo != nil {
			add(plan.Commands, command.Name, "", "run "+strings.TrimSpace(command.Undo.String()))
		}
	}
	for _, source := range c.Sources {
		add(plan.Sources, source.Destination, source.Destination, "remove the archive's members, or restore the originals")
	}
	for _, file := range c.Files {
		add(plan.Files, file.Path, file.Path, "remove it, or restore the original")
	}
	for _, service := range c.Services {
		add(plan.Services, service.Key(), "", "return it to its original state")
	}
	return effects
}
