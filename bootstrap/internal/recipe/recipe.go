// Package recipe has the effects of ParallelCluster's cfn_bootstrap Chef recipe, and undoes them.
// It first compares the node with what is wanted, so a dry run and a second run take the same path
// as a first one.
package recipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// Options configure Install and Uninstall. All but Settings may be left out.
type Options struct {
	Settings config.Settings
	Logs     *logs.Set
	Masker   *secret.Masker
	IMDS     *awsenv.IMDS
	// AtBoot never builds Python or replaces a runner.
	AtBoot bool
	DryRun bool
	// HelpersChosen lets Settings bring the Python tools back on a node that has the native ones.
	HelpersChosen bool
	// Binary is what links and the runner lead to. Default: this program.
	Binary string
	// LinkDir is an absolute folder that also gets the four tools, of either kind, as links.
	LinkDir string
	// Progress gets a progress bar if it is a terminal.
	Progress io.Writer

	retryDelay time.Duration
}

// Result is what was done or, in a dry run, would be.
type Result struct {
	Helpers string
	// Source is the archive, or the binary for native helpers.
	Source     string
	Virtualenv string
	Changed    bool
	// SHA256 and Verification are empty unless the tools came from an archive that we fetched.
	SHA256, Verification string
	Steps                []string
	// Notes say what is left for the administrator to do.
	Notes []string
}

func done(settings config.Settings) bool {
	undo, _ := recordAt(settings.Paths).Load()
	return statefile.Exists(filepath.Join(settings.Virtualenv(), "bin", "cfn-hup")) && !undo.Unproven
}

// Install brings the node to the state that the recipe leaves it in.
func Install(ctx context.Context, options Options) (Result, error) {
	return perform(ctx, options, (*job).planInstall)
}

// Uninstall puts back what Install replaced and removes what it added, except a Python that it built.
func Uninstall(ctx context.Context, options Options) (Result, error) {
	return perform(ctx, options, (*job).planUninstall)
}

// job is one look at a node, and the steps that follow from it.
type job struct {
	Options
	paths      config.Paths
	virtualenv string
	undo       *undoLog
	// region is empty until it is known or needed.
	region string

	steps    []step
	warnings []string
	// finish runs after the last step.
	finish func() error
	result Result
}

type step struct {
	what string
	do   func(context.Context) error
}

type planner func(*job, context.Context) error

func perform(ctx context.Context, options Options, plan planner) (Result, error) {
	j, err := look(ctx, options, plan)
	if err == nil && j.result.Changed && !options.DryRun {
		j, err = j.applyLocked(ctx, plan)
	} else if err == nil {
		j.warn()
	}
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		err = fmt.Errorf("%w; run as root, or move the folders with `paths:` in a config file", err)
	}
	if err != nil {
		return Result{}, options.Masker.Error(fault.Interrupted(ctx, err))
	}
	return j.result, nil
}

// look changes nothing.
func look(ctx context.Context, options Options, plan planner) (*job, error) {
	if options.Logs == nil {
		options.Logs = logs.Open(logs.Options{})
	}
	if options.IMDS == nil {
		options.IMDS = awsenv.NewIMDS(options.Logs.Agent, options.Masker)
	}
	s := options.Settings
	j := &job{Options: options, paths: s.Paths, virtualenv: s.Virtualenv(), finish: func() error { return nil }}
	j.region = cmp.Or(s.Region, s.Image.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	j.result.Virtualenv = j.virtualenv

	var err error
	if j.undo, err = openUndoLog(s.Paths); errors.Is(err, statefile.ErrDamaged) {
		j.warnf("Going by the files themselves: %v", err)
	} else if err != nil {
		return nil, err
	}
	if err := plan(j, ctx); err != nil {
		return nil, err
	}
	j.result.Changed = len(j.steps) > 0
	return j, nil
}

// applyLocked looks again, as another run may have done the work meanwhile.
func (j *job) applyLocked(ctx context.Context, plan planner) (*job, error) {
	log := j.Logs.Agent
	release, err := state.In(j.paths).InstallLock.Wait(ctx, func() { log.Info("Waiting for another install to end") })
	if err != nil {
		return nil, err
	}
	defer release()
	j.Settings.Region = j.region
	if j, err = look(ctx, j.Options, plan); err != nil {
		return nil, err
	}
	j.warn()
	for i, s := range j.steps {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		log.Infof("[%d/%d] %s", i+1, len(j.steps), s.what)
		if err := s.do(ctx); err != nil {
			return nil, err
		}
	}
	return j, j.finish()
}

func (j *job) add(do func(context.Context) error, format string, args ...any) {
	what := j.Masker.Mask(fmt.Sprintf(format, args...))
	j.steps, j.result.Steps = append(j.steps, step{what, do}), append(j.result.Steps, what)
}

func (j *job) note(text string) { j.result.Notes = append(j.result.Notes, text) }

// warnf holds a warning back, so that it is said once however often the node is looked at.
func (j *job) warnf(format string, args ...any) {
	j.warnings = append(j.warnings, fmt.Sprintf(format, args...))
}

func (j *job) warn() {
	for _, warning := range j.warnings {
		j.Logs.Agent.Warn(warning)
	}
}
