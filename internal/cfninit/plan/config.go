package plan

import (
	"slices"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Section is a part of a config, spelt as its key.
type Section string

// The sections, in the order in which they run.
const (
	Packages Section = "packages"
	Groups   Section = "groups"
	Users    Section = "users"
	Sources  Section = "sources"
	Files    Section = "files"
	Commands Section = "commands"
	Services Section = "services"
)

// The sections that the Python cfn-init lacks. None of them runs with its config.
const (
	Checks Section = "checks"
	Reboot Section = "reboot"
)

func sectionKeys() []string { return append(pythonSections(), "checks", "undo", "reboot") }

func pythonSections() []string {
	return []string{"packages", "groups", "users", "sources", "files", "commands", "services"}
}

// Config is one named config, with each section in the order of its steps.
type Config struct {
	Name     string
	Packages []PackageList
	Groups   []Group
	Users    []User
	Sources  []Source
	Files    []File
	Commands []Command
	Services []Service
	// Checks run after the last config.
	Checks []HealthCheck
	// RebootUnless, if set, fails for as long as the node needs a reboot.
	RebootUnless *Invocation
}

// StepName is how records and errors name a step: config/commands/02_mount, config/files/etc/hosts.
func (c *Config) StepName(section Section, key string) string {
	return c.Name + "/" + string(section) + "/" + strings.TrimPrefix(key, "/")
}

// PackageList is what one package manager is to install.
type PackageList struct {
	Manager  string
	Packages []Package
}

// Package is a name with its versions, where "" stands for any. For rpm they are locations.
type Package struct {
	Name     string
	Versions []string
}

// Group is a group that must exist. An empty GID is any.
type Group struct{ Name, GID string }

// User is a user that must exist. What is empty is left as it is.
type User struct {
	Name, UID, HomeDir string
	Groups             []string
}

// Source is an archive to unpack. It has either a URL or a Path.
type Source struct {
	Destination string
	URL, Path   string
	// SHA256, if set, is what the archive must hash to.
	SHA256 string
}

func readConfig(i item) *Config {
	c := &Config{Name: i.key}
	if !i.isMap() {
		return c
	}
	checkSectionKeys(i)
	checkDynamicReferences(i)
	c.Packages = readPackages(i.get("packages"))
	c.Groups = readEach(i.get("groups").sorted(), readGroup)
	c.Users = readEach(i.get("users").sorted(), readUser)
	c.Sources = readEach(i.get("sources").sorted(), readSource)
	c.Files = readEach(i.get("files").sorted(), readFile)
	c.Commands = readEach(i.get("commands").sorted(), readCommand)
	c.Services = readServices(i, c)
	readUndo(i, c.Commands)
	c.Checks, c.RebootUnless = readChecks(i.get("checks")), readReboot(i.get("reboot"))
	return c
}

func readEach[T any](entries []item, read func(item) T) []T {
	all := make([]T, len(entries))
	for n, entry := range entries {
		all[n] = read(entry)
	}
	return all
}

// packageManagers are in the order in which they run.
func packageManagers() []string {
	return []string{"rpm", "apt", "yum", "dnf", "zypper", "python", "rubygems"}
}

func readPackages(section item) []PackageList {
	order := packageManagers()
	var lists []PackageList
	for _, manager := range section.entries() {
		if !slices.Contains(order, manager.key) {
			manager.warnf("unknown package manager, skipped%s", fault.Suggest(manager.key, order))
		} else if packages := readEach(manager.entries(), readPackage); len(packages) > 0 {
			lists = append(lists, PackageList{manager.key, packages})
		}
	}
	slices.SortFunc(lists, func(a, b PackageList) int { return slices.Index(order, a.Manager) - slices.Index(order, b.Manager) })
	return lists
}

func readPackage(i item) Package {
	if i.blank() {
		return Package{i.key, []string{""}}
	}
	return Package{i.key, i.texts()}
}

func readGroup(i item) Group {
	if !i.hasSettings("gid") {
		return Group{Name: i.key}
	}
	return Group{i.key, readID(i.get("gid"))}
}

// hasSettings is hasKeys for an entry where Python takes a string or a list to mean no settings.
func (i item) hasSettings(known ...string) bool {
	if len(i.value.Members()) == 0 && !i.blank() {
		i.warnf("ignored: settings must be a map, not %s", i.value.Kind)
		return false
	}
	return i.hasKeys(known...)
}

func readUser(i item) User {
	if !i.hasKeys("uid", "groups", "homeDir") {
		return User{Name: i.key}
	}
	return User{Name: i.key, UID: readID(i.get("uid")), HomeDir: i.get("homeDir").optional(), Groups: i.get("groups").texts()}
}

func readID(i item) string {
	text := strings.TrimSpace(i.optional())
	if text == "" || i.function() != "" {
		return text
	}
	id, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, 32)
	if err != nil {
		i.errorf("%q is not a whole number", text)
	}
	return strconv.FormatUint(id, 10)
}

func readSource(i item) Source {
	source := Source{Destination: i.key}
	faults := len(i.d.report.Errors)
	var location string
	location, source.SHA256 = cutDigest(i, i.text())
	switch {
	case len(i.d.report.Errors) > faults:
	case location == "":
		i.errorf("needs the URL or path of an archive")
	case strings.Contains(location, "://") && !strings.HasPrefix(location, "/") || i.function() != "":
		source.URL = checkURL(i, location)
	default:
		source.Path = location
	}
	return source
}
