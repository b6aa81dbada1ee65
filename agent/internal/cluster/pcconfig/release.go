// Package pcconfig knows ParallelCluster's cluster configuration. One table describes every key; Check
// holds a configuration against it, and Compare says what an update from one to another takes.
package pcconfig

import "fmt"

// newestComplete is the last release of which the table has every key. For later ones it has what
// their release notes tell.
const newestComplete = "3.14.2"

// Release is a version of ParallelCluster, such as 3.14.2, or "" if that is not known.
type Release string

// number orders releases. It is 0 for an unknown one.
func (r Release) number() int {
	var major, minor, patch int
	if n, _ := fmt.Sscanf(string(r), "%d.%d.%d", &major, &minor, &patch); n < 2 {
		return 0
	}
	return major*1_000_000 + minor*1000 + patch
}

// Before reports whether r is known to be older than other.
func (r Release) Before(other Release) bool { return r.number() != 0 && r.number() < other.number() }

// from reports whether r is known to be other, or newer.
func (r Release) from(other Release) bool { return other != "" && r.number() >= other.number() }

// beyondTable reports whether r may have keys and values that the table lacks.
func (r Release) beyondTable() bool {
	return r.number() == 0 || r.number() > Release(newestComplete).number()
}

// A span is the releases that have a key or a value. Either end may be open.
type span struct{ added, removed Release }

func (s span) has(r Release) bool { return !r.Before(s.added) && !r.from(s.removed) }

// whyNot explains a release outside the span.
func (s span) whyNot(r Release) string {
	if r.from(s.removed) {
		return fmt.Sprintf("was removed in release %s, and this cluster has %s", s.removed, r)
	}
	return fmt.Sprintf("is newer than this cluster's release, %s", r)
}
