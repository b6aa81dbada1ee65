package move

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/node"
)

// own are the files and folders without which the node could get no further update.
type own []string

func ownPaths(n *node.Node) (all own) {
	settings := n.Settings
	binary, _ := os.Executable()
	binary = strings.TrimSuffix(binary, " (deleted)")
	for _, path := range []string{binary, cmp.Or(settings.File, config.DefaultFile), settings.Metadata, settings.Paths.Cfn, n.Files.Dir} {
		if filepath.IsAbs(path) {
			all = append(all, journal.RealPath(path), journal.RealFolder(path))
		}
	}
	return all
}

// has also knows, wherever they are, the agent's programs, its units and their drop-ins.
func (o own) has(path string) bool {
	name, folder := filepath.Base(path), filepath.Base(filepath.Dir(path))
	unit, isUnit := strings.CutSuffix(name, ".service")
	extended, isDropIn := strings.CutSuffix(folder, ".service.d")
	return isAgent(name) || isUnit && isAgent(unit) || isDropIn && isAgent(extended) ||
		slices.ContainsFunc(o, func(ours string) bool { return journal.Beneath(ours, path) })
}

func isAgent(name string) bool {
	return name == "hpc-agent" || name == "cfn-hup" || strings.HasPrefix(name, "hpc-agent-") && !strings.Contains(name, ".")
}
