package pcconfig

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// unknownKey tells a misplaced key from a misspelt one, and both from one that a new release may have.
func (n node) unknownKey(name string, k key, path string) {
	var known []string
	for _, child := range k.keys {
		if child.has(n.Release) {
			known = append(known, child.name)
		}
	}
	stray, like, homes := n.get(name), resembling(name, known), nearest(path, n.root.homes("", name))
	switch {
	case strings.EqualFold(like, strings.TrimSpace(name)) && like != "":
		stray.errorf("ParallelCluster's keys are case-sensitive; did you mean %q?", like)
	case like != "" && (len(homes) == 0 || n.value.Get(like) == nil):
		stray.errorf("unknown key; did you mean %q?", like)
	case len(homes) > 0:
		stray.errorf("does not belong here; move it %s", strings.Join(homes, ", or "))
	default:
		stray.unfamiliar("unknown key", cmp.Or(fault.Suggest(name, known), "; the keys here are "+cmp.Or(strings.Join(known, ", "), "none")))
	}
}

// unfamiliar reports what resembles nothing known: a slip, unless the release is newer than the table.
func (n node) unfamiliar(what, hint string) {
	if n.Release.beyondTable() {
		n.warnf("%s, which ParallelCluster refuses unless a release after %s has added it%s", what, newestComplete, hint)
	} else {
		n.errorf("%s%s", what, hint)
	}
}

// nearest keeps the sections that are the fewest steps from path, worded to follow "move it".
func nearest(path string, homes []string) []string {
	split := func(path string) []string { return strings.FieldsFunc(path, func(r rune) bool { return r == '.' }) }
	steps := func(home string) int {
		from, to := split(path), split(home)
		for len(from) > 0 && len(to) > 0 && from[0] == to[0] {
			from, to = from[1:], to[1:]
		}
		return len(from) + len(to)
	}
	slices.SortStableFunc(homes, func(a, b string) int { return steps(a) - steps(b) })
	var places []string
	for _, home := range homes {
		switch {
		case steps(home) > steps(homes[0]):
		case home == "":
			places = append(places, "to the top level")
		default:
			places = append(places, "under "+home)
		}
	}
	return places
}

// resembling returns the known word that a slip of the fingers would turn into word, or "".
// It is stricter than fault.Suggest, because it decides between an error and a warning.
func resembling(word string, known []string) string {
	const longestWord, shortWord = 100, 5
	if word = plain(word); len(word) > longestWord {
		return ""
	}
	best, limit := "", 2
	if len(word) <= shortWord {
		limit = 1
	}
	for _, candidate := range known {
		distance := levenshtein.ComputeDistance(word, plain(candidate))
		if distance == 2 && sameLetters(word, plain(candidate)) { // two letters have changed places
			distance = 1
		}
		if distance <= limit {
			best, limit = candidate, distance-1
		}
	}
	return best
}

// plain leaves out case and separators, so that max_count is MaxCount.
func plain(word string) string {
	return strings.NewReplacer("_", "", "-", "", ".", "", " ", "").Replace(strings.ToLower(word))
}

func sameLetters(a, b string) bool {
	return slices.Equal(slices.Sorted(slices.Values([]byte(a))), slices.Sorted(slices.Values([]byte(b))))
}

// successor reports whether a value differs from a known one only by a new number, as rhel10 does from rhel9.
func successor(value string, known []string) bool {
	const digits = "0123456789"
	stem := strings.TrimRight(value, digits)
	return stem != value && slices.ContainsFunc(known, func(k string) bool { return k != stem && strings.TrimRight(k, digits) == stem }) &&
		!slices.ContainsFunc(known, func(k string) bool { return sameLetters(k, value) })
}
