// Package version names this build.
package version

import (
	"runtime/debug"
	"strings"
)

// stamped is set by the linker in the Makefile's builds.
var stamped string

// String is the Makefile's version, else the module version that `go install` recorded.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return "devel"
}
