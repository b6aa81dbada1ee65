// Package supervisor knows ParallelCluster's supervisord, which runs the cfn-hup runner.
package supervisor

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/kballard/go-shellquote"
)

// IsUnder reports whether this process descends from supervisord's program cfn-hup.
func IsUnder() bool { return os.Getenv("SUPERVISOR_PROCESS_NAME") == "cfn-hup" }

// Command is what to type for a verb such as restart to act on cfn-hup, or "" on a host without
// supervisorctl. ParallelCluster keeps that program in a virtualenv under pyenv, which is not on PATH.
func Command(pyenv, verb string) string {
	inVirtualenvs, _ := filepath.Glob(filepath.Join(pyenv, "versions/*/envs/*/bin/supervisorctl"))
	for _, name := range append(inVirtualenvs, "supervisorctl") {
		if program, err := exec.LookPath(name); err == nil {
			return shellquote.Join(program, verb, "cfn-hup")
		}
	}
	return ""
}
