package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

func (e *exam) install(ctx context.Context) Check {
	settings := e.node.Settings
	const fix = "run `hpc-agent install --helpers native`, which needs neither Python nor a download"
	if settings.Image.Virtualenv == "" && !settings.Install.Configured {
		if _, err := os.Stat(settings.Virtualenv()); err != nil {
			return skipped("the recipe was never run here, and the configuration does not ask for it")
		}
	}
	bin := filepath.Join(settings.Virtualenv(), "bin")
	for _, tool := range []string{"cfn-init", "cfn-hup", "cfn-signal", "cfn-get-metadata"} {
		if err := unix.Access(filepath.Join(bin, tool), unix.X_OK); err != nil {
			return failed(fmt.Errorf("%s/%s: %w", bin, tool, err), fix)
		}
	}
	for _, file := range []string{settings.Paths.Profile(), settings.Paths.Runner()} {
		if _, err := os.Stat(file); err != nil {
			return failed(err, fix)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := e.node.Runner.Run(ctx, proc.Command{Args: []string{bin + "/cfn-init", "--help"}}); err != nil {
		return failed(fmt.Errorf("%s/cfn-init cannot start: %w", bin, err), fix)
	}
	return passed("the tools are in %s, and cfn-init starts", bin)
}

func (e *exam) disk() Check {
	const enough = 16 << 20 // three copies of the largest Metadata, with room for logs
	paths := e.node.Settings.Paths
	least := ^uint64(0)
	for _, dir := range []string{e.node.Files.Dir, filepath.Dir(e.node.Files.HookValues), paths.Log} {
		present := dir
		for errors.Is(unix.Access(present, unix.F_OK), fs.ErrNotExist) {
			present = filepath.Dir(present)
		}
		var space unix.Statfs_t
		if err := errors.Join(unix.Statfs(present, &space), unix.Access(present+"/.", unix.W_OK)); err != nil {
			return failed(fmt.Sprintf("cannot write to %s: %s", dir, strings.SplitN(err.Error(), "\n", 2)[0]),
				"run doctor as root; if you did, make "+present+" a folder on a writable file system")
		}
		free := space.Bavail * uint64(space.Bsize)
		if free < enough || space.Files > 0 && space.Ffree == 0 {
			return failed(fmt.Sprintf("%s is full: %d MiB and %d inodes are free", present, free>>20, space.Ffree),
				"free some space; no update runs until its state can be saved")
		}
		least = min(least, free)
	}
	return passed("%d MiB free for state and logs", least>>20)
}

func (e *exam) imds(ctx context.Context) Check {
	if !e.node.OnEC2(e.target) {
		return skipped("nothing configured here needs instance metadata")
	}
	id, err := e.node.IMDS.Briefly().InstanceID(ctx)
	if err != nil {
		return failed(err, "enable the instance's metadata endpoint, allow this user to reach it (ParallelCluster admits only "+
			"root on the head node), and in a container raise the hop limit to 2")
	}
	return passed("instance %s", id)
}

func (e *exam) role(ctx context.Context) Check {
	wanted := e.target.Credentials.Role
	if wanted == "" || !e.node.OnEC2(e.target) {
		return skipped("no role is named")
	}
	if check, blocked := e.blocker("imds"); blocked {
		return check
	}
	roles, err := e.node.IMDS.Briefly().Roles(ctx)
	switch {
	case err != nil:
		return failed(err, "try again; instance metadata answered a moment ago")
	case len(roles) == 0:
		return failed(fmt.Sprintf("role %q is configured, but the instance has none", wanted), "attach the instance profile that holds it")
	case !slices.Contains(roles, wanted):
		return failed(fmt.Sprintf("role %q is configured, but the instance has role %q", wanted, roles[0]),
			fmt.Sprintf("write role=%s in %s and in the hooks' actions, or attach the old profile again", roles[0], filepath.Join(e.node.Settings.Paths.Cfn, "cfn-hup.conf")))
	}
	return passed("%s", wanted)
}
