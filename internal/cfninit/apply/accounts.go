package apply

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// The account databases, by the names that /etc and getent share.
const (
	passwdDB = "passwd"
	groupDB  = "group"
)

// account is a line of either database.
type account struct {
	name    string
	id      int
	home    string
	members []string
}

// accounts looks users and groups up in the files, and then with getent: a static binary has no
// NSS of its own, and so would miss LDAP and SSSD. It remembers misses too.
type accounts struct {
	runner proc.Runner
	root   string
	known  map[string]map[string]*account
}

func newAccounts(runner proc.Runner, root string) *accounts {
	return &accounts{runner, root, map[string]map[string]*account{}}
}

func (a *accounts) forget() { clear(a.known) }

func (a *accounts) user(ctx context.Context, name string) (*account, error) {
	return a.find(ctx, passwdDB, name)
}

func (a *accounts) userByID(ctx context.Context, id string) (*account, error) {
	all := a.fromFile(passwdDB)
	if i := slices.IndexFunc(all, func(user *account) bool { return strconv.Itoa(user.id) == id }); i >= 0 {
		return all[i], nil
	}
	all, err := a.fromGetent(ctx, passwdDB, "--", id)
	if len(all) == 0 {
		return nil, err
	}
	return all[0], nil
}

// find returns nil for a name that is not known.
func (a *accounts) find(ctx context.Context, database, name string) (*account, error) {
	if a.known[database] == nil {
		a.known[database] = map[string]*account{}
		for _, entry := range slices.Backward(a.fromFile(database)) {
			a.known[database][entry.name] = entry
		}
	}
	found, asked := a.known[database][name]
	// getent would take digits for an id.
	if _, numeric := parseID(name); asked || numeric || name == "" {
		return found, nil
	}
	all, err := a.fromGetent(ctx, database, "--", name)
	if len(all) > 0 {
		found = all[0]
	}
	a.known[database][name] = found
	return found, err
}

// owner gives the id for a file's owner or group: by name, else as a number. Empty is atomicfile.Creator.
func (a *accounts) owner(ctx context.Context, database, name string) (int, error) {
	if name == "" {
		return atomicfile.Creator, nil
	}
	found, err := a.find(ctx, database, name)
	if err != nil {
		return 0, err
	} else if found != nil {
		return found.id, nil
	} else if id, numeric := parseID(name); numeric {
		return id, nil
	}
	kind := "group"
	if database == passwdDB {
		kind = "user"
	}
	return 0, fmt.Errorf("%s is not a valid %s name: it does not exist yet. A config runs packages, groups, users, sources, files, "+
		"commands and services in that order, so a %[2]s that a command or a later config makes comes too late; "+
		"list it under %[2]ss, or make it in an earlier config", name, kind)
}

// supplementary lists the ids of the groups that have user as a member.
func (a *accounts) supplementary(ctx context.Context, user string) ([]int, error) {
	listed, err := a.fromGetent(ctx, groupDB)
	var ids []int
	for _, group := range append(a.fromFile(groupDB), listed...) {
		if slices.Contains(group.members, user) {
			ids = append(ids, group.id)
		}
	}
	return ids, err
}

func (a *accounts) fromFile(database string) []*account {
	text, _ := os.ReadFile(filepath.Join(a.root, "/etc", database))
	return parseAccounts(string(text))
}

func (a *accounts) fromGetent(ctx context.Context, args ...string) ([]*account, error) {
	var output capture
	_, err := answer(a.runner.Run(ctx, proc.Command{Args: append([]string{"getent"}, args...), Stdout: &output}))
	return parseAccounts(string(output.text)), err
}

func parseAccounts(text string) []*account {
	const groupFields, passwdFields = 4, 7
	var all []*account
	for line := range strings.Lines(text) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < groupFields || strings.HasPrefix(fields[0], "#") {
			continue
		}
		id, numeric := parseID(fields[2])
		if !numeric {
			continue
		}
		entry := &account{name: fields[0], id: id}
		if len(fields) >= passwdFields {
			entry.home = fields[5]
		} else {
			entry.members = strings.Split(fields[3], ",")
		}
		all = append(all, entry)
	}
	return all
}

func parseID(text string) (int, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return int(id), err == nil
}
