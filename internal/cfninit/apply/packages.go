package apply

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// lockTimeout outlasts the patching that often runs on a new instance.
const lockTimeout = 10 * time.Minute

// installer installs what is missing of packages, and returns the names of those that it changed.
type installer func(ctx context.Context, packages []plan.Package) (changed []string, err error)

func (b *build) packages(ctx context.Context) error {
	installers := map[string]installer{
		"rpm": b.rpm, "apt": b.apt, "yum": b.yum, "dnf": b.yum, "zypper": b.zypper, "python": b.pip, "rubygems": b.gems,
	}
	for _, list := range b.config.Packages {
		err := b.step(ctx, plan.Packages, list.Manager, func() (bool, error) {
			changed, err := installers[list.Manager](ctx, list.Packages)
			if err != nil || len(changed) == 0 {
				return false, err
			}
			for _, name := range changed {
				b.changes[plan.Change{Section: plan.Packages, Manager: list.Manager, Key: name}] = true
			}
			b.log.Infof("%s installed %s", list.Manager, strings.Join(slices.Compact(changed), ", "))
			return true, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// manage runs a package manager, and again for as long as another process holds its lock.
func (b *build) manage(ctx context.Context, command proc.Command) error {
	start, backoff := time.Now(), retry.Backoff{First: time.Second, Longest: 10 * time.Second}
	for n := 0; ; n++ {
		err := b.runTool(ctx, command)
		if !lockedOut(err) {
			return err
		}
		if time.Since(start) >= lockTimeout {
			// Not wrapped: `rpm -q` locked out exits 1, which would be read as "not installed".
			return fmt.Errorf("the package lock was still held after %s: %s", lockTimeout, err.Error())
		}
		b.log.Warnf("Waiting %s for another process to release the package lock: %v", backoff.Delay(n), err)
		if err := retry.Sleep(ctx, backoff.Delay(n)); err != nil {
			return fmt.Errorf("wait for the package lock: %w", err)
		}
	}
}

func lockedOut(err error) bool {
	exit, ok := errors.AsType[*proc.ExitError](err)
	if !ok || exit.Cause != nil {
		return false
	}
	said := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(strings.ToLower(exit.Tail), phrase) })
	}
	return !said("permission denied", "read-only file system") && said(
		"yum lock", "existing lock", "already locked", "waiting for process with pid", "transaction lock", "database is locked",
		"could not get lock", "unable to lock", "frontend lock", "system management is locked",
	)
}

// query returns the lines that a package manager prints, or none if it fails.
func (b *build) query(ctx context.Context, args ...string) ([]string, error) {
	var output capture
	if yes, err := answer(b.manage(ctx, proc.Command{Args: args, Stdout: &output})); !yes {
		return nil, err
	}
	return output.lines(), nil
}

// requireAvailable passes the package manager's own words on if it does not know spec.
func (b *build) requireAvailable(ctx context.Context, spec string, command proc.Command) error {
	err := b.manage(ctx, command)
	if _, exited := proc.Exited(err); exited {
		return fmt.Errorf("%s is not available for installation: %w", spec, err)
	}
	return err
}

// install runs prefix with the specs, if there are any.
func (b *build) install(ctx context.Context, prefix []string, specs []string) error {
	if len(specs) == 0 {
		return nil
	}
	return b.manage(ctx, tool(slices.Concat(prefix, specs)...))
}

func specOf(name, separator, version string) string {
	if version == "" {
		return name
	}
	return name + separator + version
}

func (b *build) apt(ctx context.Context, packages []plan.Package) (changed []string, err error) {
	if err := b.manage(ctx, tool("apt-cache", "-q", "gencaches")); err != nil {
		return nil, err
	}
	install, replaces := tool("apt-get", "-q", "-y", "install"), false
	for _, p := range packages {
		states, err := b.query(ctx, "dpkg-query", "-f", `${Status}|${Version}\n`, "-W", p.Name)
		if err != nil {
			return nil, err
		}
		for _, version := range p.Versions {
			if slices.ContainsFunc(states, func(state string) bool { return debSatisfies(state, version) }) {
				continue
			}
			spec := specOf(p.Name, "=", version)
			if missing, err := b.debIsMissing(ctx, spec); err != nil {
				return nil, err
			} else if !missing {
				continue
			}
			install.Args, changed = append(install.Args, spec), append(changed, p.Name)
			replaces = replaces || slices.ContainsFunc(states, func(state string) bool { return debSatisfies(state, "") })
		}
	}
	if len(changed) == 0 {
		return nil, nil
	}
	if replaces {
		install.Args = append(install.Args, "--allow-downgrades") // a rollback pins the older version again
	}
	install.Env = append(proc.Without(proc.Environ(), "DEBIAN_FRONTEND"), "DEBIAN_FRONTEND=noninteractive")
	return changed, b.manage(ctx, install)
}

// debIsMissing is for a spec that dpkg does not list. It fails if apt does not know it either. A virtual
// name such as awk, of which apt-cache shows nothing, is there if an installed package provides it.
func (b *build) debIsMissing(ctx context.Context, spec string) (bool, error) {
	var shown capture
	err := b.requireAvailable(ctx, spec, proc.Command{Args: []string{"apt-cache", "-q", "show", spec}, Stdout: &shown})
	if err != nil || bytes.Contains(shown.text, []byte("Package:")) {
		return true, err
	}
	all, err := b.query(ctx, "dpkg-query", "-f", `${Status}|${Provides}\n`, "-W")
	return !slices.ContainsFunc(all, func(line string) bool {
		_, provided, installed := strings.Cut(line, " installed|")
		return installed && slices.Contains(strings.Fields(strings.ReplaceAll(provided, ",", " ")), spec)
	}), err
}

// debSatisfies lets 1.1 stand for 1.1-3, and never for 1.10.
func debSatisfies(state, wanted string) bool {
	status, version, _ := strings.Cut(state, "|")
	upstream := version
	if revision := strings.LastIndexByte(version, '-'); revision >= 0 {
		upstream = version[:revision]
	}
	return strings.HasSuffix(status, " installed") && (wanted == "" || wanted == version || wanted == upstream)
}

// pip counts every package as a change, since it is not asked what it has.
func (b *build) pip(ctx context.Context, packages []plan.Package) (changed []string, err error) {
	var specs []string
	for _, p := range packages {
		for _, version := range p.Versions {
			if scheme, _, _ := strings.Cut(strings.ToLower(version), "://"); scheme == "http" || scheme == "https" {
				specs = append(specs, version)
			} else {
				specs = append(specs, specOf(p.Name, "==", version))
			}
		}
		changed = append(changed, p.Name)
	}
	return changed, b.install(ctx, []string{cmp.Or(b.program("pip3", "pip"), "pip3"), "install"}, specs)
}

func (b *build) gems(ctx context.Context, packages []plan.Package) (changed []string, err error) {
	for _, p := range packages {
		for _, version := range p.Versions {
			present, err := answer(b.manage(ctx, tool(withOption([]string{"gem", "list", "-i", "^" + p.Name + "$"}, "-v", version)...)))
			if err != nil {
				return nil, err
			} else if present {
				continue
			}
			args := []string{"gem", "install", "-b", "--no-document", p.Name}
			if version != "" {
				args = append(args, "-v", "= "+version)
			}
			if err := b.manage(ctx, tool(args...)); err != nil {
				return nil, err
			}
			changed = append(changed, p.Name)
		}
	}
	return changed, nil
}
