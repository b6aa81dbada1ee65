package apply

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// repositoryTool is the command lines of yum, dnf or zypper, each to be followed by specs.
type repositoryTool struct {
	installed, available, provides, install, downgrade []string
}

func (b *build) yum(ctx context.Context, packages []plan.Package) ([]string, error) {
	program := cmp.Or(b.program("yum", "dnf"), "yum")
	// Left to itself, it would wait for its lock without end.
	with := func(args ...string) []string {
		return append([]string{program, "-y", "--setopt=exit_on_lock=True"}, args...)
	}
	refresh, manager := with("makecache"), repositoryTool{
		installed: with("list", "installed"), available: with("--showduplicates", "list", "available"), provides: with("provides"),
		install: with("install"), downgrade: with("downgrade"),
	}
	if binary, _ := filepath.EvalSymlinks(b.locate(program)); strings.HasPrefix(filepath.Base(binary), "dnf") {
		// dnf 5 takes a bare "installed" for a package's name, and a command's options only after the command.
		manager.installed, manager.available = with("list", "--installed"), with("list", "--showduplicates", "--available")
		refresh = with("--refresh", "makecache") // or it trusts a list of packages that is up to 48 hours old
	}
	if err := b.manage(ctx, tool(refresh...)); err != nil {
		return nil, err
	}
	return b.fromRepository(ctx, packages, manager)
}

func (b *build) zypper(ctx context.Context, packages []plan.Package) ([]string, error) {
	return b.fromRepository(ctx, packages, repositoryTool{
		installed: []string{"zypper", "search", "--match-exact", "--installed-only"},
		available: []string{"zypper", "search", "--match-exact", "--not-installed-only"},
		provides:  []string{"zypper", "search", "--match-exact", "--provides"},
		install:   []string{"zypper", "install", "-y"},
		downgrade: []string{"zypper", "install", "-y", "--oldpackage", "--force-resolution"},
	})
}

func (b *build) fromRepository(ctx context.Context, packages []plan.Package, manager repositoryTool) (changed []string, err error) {
	var installs, downgrades []string
	for _, p := range packages {
		version := slices.MaxFunc(p.Versions, compareRPM)
		spec := specOf(p.Name, "-", version)
		if missing, err := b.isMissing(ctx, manager, spec); err != nil {
			return nil, err
		} else if !missing {
			continue
		}
		var have []string
		if version != "" {
			if have, err = b.query(ctx, "rpm", "-qa", "--queryformat", `%{VERSION}-%{RELEASE}\n`, "--nosignature", p.Name); err != nil {
				return nil, err
			}
		}
		if len(have) > 0 && compareRPM(version, slices.MaxFunc(have, compareRPM)) <= 0 {
			downgrades = append(downgrades, spec)
		} else {
			installs = append(installs, spec)
		}
		changed = append(changed, p.Name)
	}
	if err := b.install(ctx, manager.install, installs); err != nil {
		return nil, err
	}
	return changed, b.install(ctx, manager.downgrade, downgrades)
}

// isMissing fails if spec is neither installed nor available. As for `yum install`, a name that no
// package has may be one that a package provides: vim-enhanced provides vim.
func (b *build) isMissing(ctx context.Context, manager repositoryTool, spec string) (bool, error) {
	about := func(prefix ...string) proc.Command { return tool(slices.Concat(prefix, []string{spec})...) }
	if present, err := answer(b.manage(ctx, about(manager.installed...))); present || err != nil {
		return false, err
	}
	unavailable := b.requireAvailable(ctx, spec, about(manager.available...))
	if _, exited := proc.Exited(unavailable); !exited {
		return true, unavailable
	}
	if present, err := answer(b.manage(ctx, about("rpm", "-q", "--whatprovides"))); present || err != nil {
		return false, err
	}
	// yum 3 exits 0 even if nothing provides the name.
	providers, err := b.query(ctx, about(manager.provides...).Args...)
	if err == nil && (len(providers) == 0 || strings.Contains(strings.ToLower(strings.Join(providers, "")), "no matches found")) {
		err = unavailable
	}
	return true, err
}

func (b *build) rpm(ctx context.Context, packages []plan.Package) (changed []string, err error) {
	var locations []string
	for _, p := range packages {
		for _, location := range p.Versions {
			if location == "" {
				b.log.Warnf("RPM %s is specified with no location", p.Name)
			} else if present, err := b.rpmInstalled(ctx, location); err != nil {
				return nil, err
			} else if !present {
				locations, changed = append(locations, location), append(changed, p.Name)
			}
		}
	}
	return changed, b.install(ctx, []string{"rpm", "-U", "--quiet", "--nosignature", "--replacepkgs"}, locations)
}

// rpmInstalled is false for a location that cannot be read, so that the install says why.
func (b *build) rpmInstalled(ctx context.Context, location string) (bool, error) {
	names, err := b.query(ctx, "rpm", "-qp", "--queryformat", `%{NAME}-%{VERSION}-%{RELEASE}\n`, "--nosignature", location)
	if len(names) == 0 {
		return false, err
	}
	return answer(b.manage(ctx, tool(append([]string{"rpm", "-q", "--quiet"}, names...)...)))
}

// compareRPM orders VERSION[-RELEASE] as rpm does. An epoch in front is left aside.
func compareRPM(a, b string) int {
	aVersion, aRelease, _ := strings.Cut(a[strings.IndexByte(a, ':')+1:], "-")
	bVersion, bRelease, _ := strings.Cut(b[strings.IndexByte(b, ':')+1:], "-")
	return cmp.Or(
		slices.CompareFunc(segments(aVersion), segments(bVersion), compareSegments),
		slices.CompareFunc(segments(aRelease), segments(bRelease), compareSegments),
	)
}

// A segment of a version ranks first by its kind: 1~rc < 1 < 1^git < 1a < 1.0.
type segment struct {
	kind int
	text string
}

const (
	tildeSegment = iota
	endSegment
	caretSegment
	letterSegment
	numberSegment
)

func segments(version string) []segment {
	var all []segment
	previous := endSegment
	for _, r := range version {
		kind := endSegment
		switch {
		case r == '~':
			kind = tildeSegment
		case r == '^':
			kind = caretSegment
		case unicode.IsDigit(r):
			kind = numberSegment
		case unicode.IsLetter(r):
			kind = letterSegment
		}
		if kind == previous && kind >= letterSegment {
			all[len(all)-1].text += string(r)
		} else if kind != endSegment {
			all = append(all, segment{kind, string(r)})
		}
		previous = kind
	}
	return append(all, segment{kind: endSegment})
}

func compareSegments(a, b segment) int {
	if a.kind == numberSegment && b.kind == numberSegment {
		x, y := strings.TrimLeft(a.text, "0"), strings.TrimLeft(b.text, "0")
		return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y))
	}
	return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.text, b.text))
}
