package doctor

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

func (e *exam) logs() Check {
	dir, virtualenv := e.node.Settings.Paths.Log, e.node.Settings.Virtualenv()
	if exposed := logs.Exposed(dir); len(exposed) > 0 {
		return failed("other users can read commands' output in "+strings.Join(exposed, ", "),
			"run `hpc-agent install`, or `chmod 640` on those files; have logrotate create them so too")
	}
	// Native helpers are links.
	if tool, err := os.Lstat(filepath.Join(virtualenv, "bin", "cfn-init")); err == nil && tool.Mode().IsRegular() {
		for _, guard := range logs.PythonGuards(virtualenv) {
			if !statefile.Exists(guard) {
				return failed("the Python tools in "+virtualenv+" make each new log readable by all", "run `hpc-agent install`")
			}
		}
	}
	return passed("other users can read none in %s", dir)
}
