package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// Sets that each name the next twice double at every level, so one run has limits.
const (
	// MaxExpansion bounds the configs and references that it passes through.
	MaxExpansion = 10_000
	MaxSteps     = 500_000
)

const (
	setsKey       = "configSets"
	defaultSet    = "default"
	defaultConfig = "config"
	// A suggestion costs a pass over all names, so a document with countless faults gets only a few.
	mostSuggestions = 20
)

type configSet struct {
	item
	members []*setMember
	// entered and left mark the search for cycles.
	entered, left bool
}

// setMember names a config, or another set, or is a function.
type setMember struct {
	item
	name    string
	isSet   bool
	visited bool
}

// readSets checks every set, requested or not, and reports whether they can be expanded.
func (d *document) readSets() bool {
	if d.init.blank() || !d.init.isMap() {
		return false
	}
	d.definitions = map[string]item{}
	for _, definition := range d.init.entries() {
		d.definitions[definition.key] = definition
	}
	sets, listed := d.definitions[setsKey]
	if !listed && d.init.partial() && !d.definitions[defaultConfig].present() {
		return false // the sets may be among what cannot be seen
	} else if !listed {
		d.implyDefaultSet()
		return true
	}
	if !sets.isMap() {
		return false
	}
	for _, entry := range sets.entries() {
		d.addSet(&configSet{item: entry})
	}
	for _, set := range d.setOrder {
		d.readMembers(set, set.item)
	}
	for _, set := range d.setOrder {
		d.findCycle(set, nil)
	}
	return len(d.report.Errors) == 0
}

func (d *document) addSet(set *configSet) {
	d.sets[set.key] = set
	d.setOrder = append(d.setOrder, set)
}

func (d *document) implyDefaultSet() {
	for _, field := range d.init.value.Fields {
		if field.Key == defaultConfig || d.init.partial() {
			continue
		}
		unused := d.init.member(field)
		report := unused.warnf
		if !d.definitions[defaultConfig].present() || isSlipFor(field.Key, setsKey) || hasSteps(field) {
			report = unused.refusef
		}
		report("never runs: without %s only %q does%s", setsKey, defaultConfig, fault.Suggest(field.Key, []string{setsKey, defaultConfig}))
	}
	d.addSet(&configSet{item: item{d: d, key: defaultSet, at: d.init.at}, members: []*setMember{{item: item{d: d}, name: defaultConfig}}})
	if _, defined := d.definitions[defaultConfig]; !defined {
		d.definitions[defaultConfig] = d.init.get(defaultConfig)
	}
}

// warnOfUnusedConfigs comes after every set's members have been visited.
func (d *document) warnOfUnusedConfigs() {
	if _, listed := d.definitions[setsKey]; !listed || d.hidden || d.setsArePartial() {
		return
	}
	for _, field := range d.init.value.Members() {
		if field.Key != setsKey && d.configs[field.Key] == nil && slices.ContainsFunc(field.Value.Members(), hasSteps) {
			d.init.member(field).warnf("never runs: add it to a list under %s", setsKey)
		}
	}
}

func (d *document) readMembers(set *configSet, from item) {
	if from.value.Is(jsondoc.List) {
		for _, element := range from.elements() {
			d.readMembers(set, element)
		}
		return
	}
	member := &setMember{item: from}
	if reference := from.get("ConfigSet"); reference.present() {
		member.item, member.isSet = reference, true
	}
	name, named := member.value.Scalar()
	_, isConfig := d.definitions[name]
	switch member.name = name; {
	case member.function() != "":
	case !named:
		from.errorf(`must be a config's name or {"ConfigSet": "name"}`)
		return
	case member.isSet && d.sets[name] == nil && d.setsArePartial(), !member.isSet && !isConfig && d.init.partial():
		return
	case member.isSet && d.sets[name] == nil:
		member.errorf("no config set is named %q%s", name, suggest(d, name, d.sets))
		return
	case !member.isSet && !isConfig:
		member.errorf("no config is named %q%s", name, suggest(d, name, d.definitions))
		return
	}
	set.members = append(set.members, member)
}

func (d *document) setsArePartial() bool {
	if sets, listed := d.definitions[setsKey]; listed {
		return sets.partial()
	}
	return d.init.partial()
}

func suggest[T any](d *document, name string, known map[string]T) string {
	if len(d.report.Errors) >= mostSuggestions {
		return ""
	}
	return fault.Suggest(name, slices.Sorted(maps.Keys(known)))
}

func (d *document) findCycle(set *configSet, path []string) {
	if set.entered {
		return
	}
	set.entered, path = true, append(path, set.key)
	for _, member := range set.members {
		next := d.referenced(member)
		switch {
		case next == nil:
		case !next.entered:
			d.findCycle(next, path)
		case !next.left && len(d.report.Errors) < mostSuggestions:
			cycle := path[slices.Index(path, next.key):]
			member.errorf("config sets refer to each other in a circle: %s → %s", joinSome(cycle, " → "), next.key)
		}
	}
	set.left = true
}

func (d *document) referenced(member *setMember) *configSet {
	if !member.isSet || member.function() != "" {
		return nil
	}
	return d.sets[member.name]
}

func (d *document) expand(names []string) []Set {
	if d.setsArePartial() {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return d.sets[name] == nil })
	}
	for _, name := range names {
		if d.sets[name] == nil {
			d.plan.UnknownSet = true
			d.init.get(setsKey).errorf("no config set is named %q; %s", name, d.setsOnOffer())
		}
	}
	if len(d.report.Errors) > 0 {
		return nil
	}
	sets, budget := make([]Set, len(names)), MaxExpansion
	steps := 0
	for n, name := range names {
		sets[n] = Set{name, d.appendConfigs(nil, d.sets[name], &budget)}
		if budget < 0 {
			d.sets[name].errorf("expands to more than the limit of %d configs and references", MaxExpansion)
			return nil
		}
		for _, c := range sets[n].Configs {
			steps += len(c.Packages) + len(c.Groups) + len(c.Users) + len(c.Sources) + len(c.Files) + len(c.Commands) + len(c.Services) + len(c.Checks)
		}
		if steps > MaxSteps {
			d.sets[name].errorf("expands to more than the limit of %d steps", MaxSteps)
			return nil
		}
	}
	return sets
}

func (d *document) setsOnOffer() string {
	var names []string
	for _, set := range d.setOrder {
		names = append(names, set.key)
	}
	if len(names) == 0 {
		return "the document has none"
	}
	return "choose with --configsets from: " + joinSome(names, ", ")
}

// joinSome keeps a message short enough to read.
func joinSome(names []string, separator string) string {
	const most = 20
	if len(names) > most {
		names = append(names[:most:most], "…")
	}
	return strings.Join(names, separator)
}

func (d *document) appendConfigs(configs []*Config, set *configSet, budget *int) []*Config {
	for _, member := range set.members {
		if *budget--; *budget < 0 {
			break
		}
		if next := d.referenced(member); next != nil {
			configs = d.appendConfigs(configs, next, budget)
		} else if config := d.visit(member); config != nil {
			configs = append(configs, config)
		}
	}
	return configs
}

// visit returns the config that a member names, if any. Each is read, and reported on, once.
func (d *document) visit(member *setMember) *Config {
	if !member.visited {
		member.visited = true
		d.hidden = member.unresolved() || d.hidden
	}
	if member.isSet || member.function() != "" {
		return nil
	}
	return d.config(member.name)
}

func (d *document) config(name string) *Config {
	if d.configs[name] == nil {
		d.configs[name] = readConfig(d.definitions[name])
	}
	return d.configs[name]
}
