package recipe

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

const firstJobName = "hpc-agent-first-job.service"

// A unit of its own leaves slurmd's limit on a start alone, and outlives a document that restarts slurmd.
// The agent keeps to the bootstrap timeout by itself. If its binary is gone, slurmd starts as it would without it.
const firstJobUnit = `[Unit]
` + marker + `
Description=Apply the fleet's document before the first job (hpc-agent)
After=network.target remote-fs.target munge.service
ConditionFileIsExecutable=%s

[Service]
Type=notify
ExecStart=%s
TimeoutStartSec=0
KillMode=process
User=root
`

const slurmdDropIn = `[Unit]
` + marker + `
Requires=` + firstJobName + `
After=` + firstJobName + `
`

func (j *job) firstJobPath() string { return filepath.Join(j.paths.Systemd, firstJobName) }

func (j *job) slurmdDropInPath() string {
	return filepath.Join(j.paths.Systemd, "slurmd.service.d/hpc-agent.conf")
}

// planFirstJob has slurmd wait for the agent on ParallelCluster's images. Whether there is anything to wait for is
// decided at boot, as the settings may come later.
func (j *job) planFirstJob() error {
	clusterImage := j.paths.IsParallelCluster() || statefile.Exists(j.paths.ImageDNA())
	if j.AtBoot || j.inOtherFolders() || !clusterImage || !systemdCanRun(j.Binary) {
		return nil
	}
	before := len(j.steps)
	unit := fmt.Appendf(nil, firstJobUnit, strings.ReplaceAll(j.Binary, "%", "%%"), j.execStart("--before-slurmd"))
	// The unit comes first: slurmd cannot start while it requires one that is missing.
	for _, file := range []item{{path: j.firstJobPath(), content: unit}, {path: j.slurmdDropInPath(), content: []byte(slurmdDropIn)}} {
		file.mode = 0o644
		if err := j.want(file); err != nil {
			return err
		}
	}
	if len(j.steps) > before {
		j.planReload()
	}
	return nil
}

// planFirstJobBack returns the paths that are left to restore. The drop-in goes first, for the same reason.
func (j *job) planFirstJobBack(paths []string) []string {
	own := []string{j.slurmdDropInPath(), j.firstJobPath()}
	if !j.inOtherFolders() && slices.ContainsFunc(own, j.undo.owns) {
		for _, path := range own {
			j.planRestore(path)
		}
		j.planReload()
	}
	return slices.DeleteFunc(paths, func(path string) bool { return slices.Contains(own, path) })
}

func (j *job) planReload() {
	if !j.systemdIsLive() {
		return
	}
	j.add(func(ctx context.Context) error {
		_, err := systemctl(ctx, "daemon-reload")
		return err
	}, "Reload systemd, so that it sees what slurmd waits for")
}
