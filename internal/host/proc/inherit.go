package proc

import (
	"os"
	"slices"
	"strings"
)

// TagVariable lists the trees that a process belongs to, outermost first.
const TagVariable = "HPC_AGENT_TREE"

// Environ is this process's environment less what systemd meant for it alone.
func Environ() []string {
	return Without(os.Environ(), "NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM")
}

// Without returns env less the named variables.
func Without(env []string, names ...string) []string {
	return slices.DeleteFunc(append([]string{}, env...), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name)
	})
}

func withTag(env []string, tag string) []string {
	if outer := os.Getenv(TagVariable); outer != "" {
		tag = outer + ":" + tag
	}
	return append(Without(env, TagVariable), TagVariable+"="+tag)
}

// InTree reports whether this process belongs to the tree with this Tag.
func InTree(tag string) bool { return tag != "" && strings.Contains(os.Getenv(TagVariable), tag) }
