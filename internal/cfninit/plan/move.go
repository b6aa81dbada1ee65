package plan

import (
	"path"
	"slices"
	"strings"
)

// Withdrawn has, for each config of the version that a node leaves, the entries that the version it goes to lacks.
// A command is lacking only if none has its name or its text, so a mended typo or a renamed config withdraws nothing.
func Withdrawn(from, to []*Config) []*Config {
	return without(from, to, keys{
		pkg:     func(manager string, p Package) []string { return []string{manager + " " + p.Name} },
		source:  func(s Source) []string { return []string{path.Clean(s.Destination)} },
		command: func(c Command) []string { return []string{"name " + c.Name, "text " + c.Text()} },
	})
}

// Introduced has, for each config of the version that a node goes to, the entries that the version it leaves lacks.
// A package in another version, another archive, and a command with another text count as new.
func Introduced(from, to []*Config) []*Config {
	return without(to, from, keys{
		pkg: func(manager string, p Package) []string {
			return []string{manager + " " + p.Name + " " + strings.Join(p.Versions, " ")}
		},
		source:  func(s Source) []string { return []string{path.Clean(s.Destination) + " " + s.URL + s.Path + s.SHA256} },
		command: func(c Command) []string { return []string{c.Text()} },
	})
}

// Text is what makes two commands the same, whatever their names.
func (c Command) Text() string {
	if c.Defaults != nil && c.Run.isEmpty() {
		return strings.TrimSpace(c.Defaults.String())
	}
	return strings.TrimSpace(c.Run.String())
}

// keys say when two entries are the same: if they share one.
type keys struct {
	pkg     func(manager string, p Package) []string
	source  func(Source) []string
	command func(Command) []string
}

func without(configs, others []*Config, by keys) []*Config {
	type key struct {
		section Section
		text    string
	}
	taken := map[key]bool{}
	for _, other := range others {
		other.filter(by, func(section Section, texts ...string) bool {
			for _, text := range texts {
				taken[key{section, text}] = true
			}
			return false
		})
	}
	var rest []*Config
	for _, c := range Distinct(configs) {
		rest = append(rest, c.filter(by, func(section Section, texts ...string) bool {
			return slices.ContainsFunc(texts, func(text string) bool { return taken[key{section, text}] })
		}))
	}
	return rest
}

// filter copies a config's steps, but for those that drop accepts.
func (c *Config) filter(by keys, drop func(section Section, keys ...string) bool) *Config {
	rest := &Config{
		Name:     c.Name,
		Groups:   slices.DeleteFunc(slices.Clone(c.Groups), func(g Group) bool { return drop(Groups, g.Name) }),
		Users:    slices.DeleteFunc(slices.Clone(c.Users), func(u User) bool { return drop(Users, u.Name) }),
		Sources:  slices.DeleteFunc(slices.Clone(c.Sources), func(s Source) bool { return drop(Sources, by.source(s)...) }),
		Files:    slices.DeleteFunc(slices.Clone(c.Files), func(f File) bool { return drop(Files, path.Clean(f.Path)) }),
		Commands: slices.DeleteFunc(slices.Clone(c.Commands), func(c Command) bool { return drop(Commands, by.command(c)...) }),
		Services: slices.DeleteFunc(slices.Clone(c.Services), func(s Service) bool { return drop(Services, s.Unit()) }),
	}
	for _, list := range c.Packages {
		list.Packages = slices.DeleteFunc(slices.Clone(list.Packages), func(p Package) bool { return drop(Packages, by.pkg(list.Manager, p)...) })
		if len(list.Packages) > 0 {
			rest.Packages = append(rest.Packages, list)
		}
	}
	return rest
}

// Distinct keeps the first run of each config.
func Distinct(configs []*Config) []*Config {
	seen := map[*Config]bool{}
	return slices.DeleteFunc(slices.Clone(configs), func(c *Config) (repeated bool) {
		repeated, seen[c] = seen[c], true
		return repeated
	})
}

// Given says which of a file's attributes are given.
type Given struct{ Mode, Owner, Group bool }

func givenBy(configs []*Config) map[string]Given {
	all := map[string]Given{}
	for _, config := range configs {
		for _, file := range config.Files {
			g := all[file.Path]
			// A file that replaces a link would get the mode of the link's target.
			all[file.Path] = Given{g.Mode || file.Mode != nil || file.Link != "", g.Owner || file.Owner != "", g.Group || file.Group != ""}
		}
	}
	return all
}

// DroppedAttributes has, by path, those that only the version that a node leaves gives to a file of both.
func DroppedAttributes(from, to []*Config) map[string]Given {
	before, dropped := givenBy(from), map[string]Given{}
	for path, has := range givenBy(to) {
		had := before[path]
		if lost := (Given{had.Mode && !has.Mode, had.Owner && !has.Owner, had.Group && !has.Group}); lost != (Given{}) {
			dropped[path] = lost
		}
	}
	return dropped
}
