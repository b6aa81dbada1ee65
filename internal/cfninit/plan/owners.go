package plan

import (
	"slices"
	"strings"
	"unicode"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// Accounts reports whether the machine has a user, or else a group, of this name.
type Accounts func(name string, isGroup bool) bool

// usualAccounts are on common images, and a document is often checked on another machine than its own.
func usualAccounts() []string {
	return strings.Fields(`root bin daemon adm sys wheel sudo users staff nobody nogroup syslog systemd-journal www-data
		ec2-user ubuntu centos rocky almalinux fedora admin cloud-user ecs-user ssm-user docker slurm munge pcluster-admin`)
}

// account is a user or a group that a step needs.
type account struct {
	name    string
	isGroup bool
}

// ownerCheck follows the steps in order, to find an account that is needed before anything can have made it.
type ownerCheck struct {
	d        *document
	accounts Accounts
	// settled are the accounts that exist by now, or have been warned of.
	settled map[account]bool
	// mentioned are the words in the packages, scripts and user data so far, any of which may make an account.
	mentioned map[string]bool
	// opaque says that something has run whose effects cannot be known.
	opaque bool
	// creators has the first step that plainly makes each account.
	creators map[account]string
}

func (d *document) checkOwners(accounts Accounts) {
	o := ownerCheck{d, accounts, map[account]bool{}, map[string]bool{}, false, map[account]string{}}
	o.noteEarlierRuns()
	configs := d.plan.Configs()
	for _, c := range slices.Backward(configs) {
		o.noteCreators(c)
	}
	for _, c := range Distinct(configs) {
		o.follow(c)
	}
}

// noteEarlierRuns allows for user data, for other config sets, and for whatever is unresolved.
func (o *ownerCheck) noteEarlierRuns() {
	note := func(v *jsondoc.Value, _ fault.Place) {
		o.mention(v.Text)
		for _, field := range v.Fields {
			o.mention(field.Key)
		}
	}
	template.Walk(o.d.template.Root.Get("Resources"), fault.Place{}, func(v *jsondoc.Value, at fault.Place) {
		template.Walk(v.Get("UserData"), at, note)
	})
	for name := range o.d.definitions {
		if other := o.d.definitions[name].value; o.d.configs[name] == nil && name != setsKey {
			for _, section := range []Section{Packages, Groups, Users, Commands} {
				template.Walk(other.Get(string(section)), fault.Place{}, note)
			}
			o.opaque = o.opaque || other.Get(string(Packages)) != nil || other.Get(string(Commands)) != nil
		}
	}
	o.opaque = o.opaque || o.d.hidden
}

func (o *ownerCheck) noteCreators(c *Config) {
	for _, command := range slices.Backward(c.Commands) {
		for line := range strings.Lines(command.Run.String()) {
			all := words(line)
			user := slices.Contains(all, "useradd") || slices.Contains(all, "adduser")
			group := user || slices.Contains(all, "groupadd") || slices.Contains(all, "addgroup")
			for _, word := range all {
				if group {
					o.creators[account{word, true}] = c.StepName(Commands, command.Name)
				}
				if user {
					o.creators[account{word, false}] = c.StepName(Commands, command.Name)
				}
			}
		}
	}
	for _, user := range c.Users {
		o.creators[account{user.Name, false}] = c.StepName(Users, user.Name)
		o.creators[account{user.Name, true}] = c.StepName(Users, user.Name)
	}
	for _, group := range c.Groups {
		o.creators[account{group.Name, true}] = c.StepName(Groups, group.Name)
	}
}

func (o *ownerCheck) follow(c *Config) {
	for _, list := range c.Packages {
		o.opaque = true
		for _, p := range list.Packages {
			o.mention(p.Name + " " + strings.ReplaceAll(p.Name, "-", " "))
		}
	}
	for _, group := range c.Groups {
		o.settled[account{group.Name, true}] = true
	}
	for _, user := range c.Users {
		for _, group := range user.Groups {
			o.need(account{group, true}, c.Name, Users, user.Name, "groups")
		}
		o.settled[account{user.Name, false}], o.settled[account{user.Name, true}] = true, true
	}
	for _, file := range c.Files {
		o.need(account{file.Owner, false}, c.Name, Files, file.Path, "owner")
		o.need(account{file.Group, true}, c.Name, Files, file.Path, "group")
		if file.Path == "/etc/passwd" || file.Path == "/etc/group" {
			o.mention(file.Content)
		}
	}
	for _, command := range c.Commands {
		o.need(account{command.RunAs, false}, c.Name, Commands, command.Name, "runas")
		o.opaque = true
		o.mention(command.Run.String())
	}
	o.opaque = o.opaque || len(c.Services) > 0 // such as sssd
}

func (o *ownerCheck) need(a account, config string, section Section, key, setting string) {
	if o.settled[a] {
		return
	}
	o.settled[a] = true
	kind := "user"
	if a.isGroup {
		kind = "group"
	}
	isNumber, isUnknown := strings.Trim(a.name, "0123456789") == "", template.HasPlaceholder(a.name)
	creator := o.creators[a]
	if isNumber || isUnknown || o.mentioned[a.name] || slices.Contains(usualAccounts(), a.name) || creator == "" && o.opaque || o.accounts(a.name, a.isGroup) {
		return
	}
	at := o.d.definitions[config].get(string(section)).get(key).get(setting)
	if creator != "" {
		at.warnf("%s %s is created too late, by %s; do that in an earlier config", kind, a.name, creator)
	} else {
		at.warnf("no earlier step creates the %s %s, and this machine has none; add it under %ss", kind, a.name, kind)
	}
}

func (o *ownerCheck) mention(text string) {
	for _, word := range words(text) {
		o.mentioned[word] = true
	}
}

func words(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.", r)
	})
}
