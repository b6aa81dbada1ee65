// Package start is `once` and `run`: it turns flags into a node, and starts bootstrap and hup on it.
package start

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/firstjob"
	"github.com/hpc-agent/hpc-agent/bootstrap"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Flags outrank the config file. A zero field leaves the setting alone.
type Flags struct {
	ConfigFile        string
	Stack, Resource   string
	Metadata          string
	ConfigSets        []string
	Signal            string
	Region, Role, URL string
	Timeout, Interval time.Duration
	RunnerTimeout     time.Duration
	Skip              []string
	Binary            string
	// ParameterFile and Parameters, as NAME=VALUE, are for Once alone.
	ParameterFile string
	Parameters    []string
}

// load returns the settings with the flags on top, and warnings. Even on an error they are whole
// enough to signal the failure with.
func (f Flags) load(options config.Options) (config.Settings, []string, error) {
	options.File, options.RunnerTimeout = f.ConfigFile, f.RunnerTimeout
	s, warnings, err := config.Load(options)
	if f.Stack != "" && f.Metadata == "" && s.Metadata != "" {
		warnings = append(warnings, "reading "+s.Metadata+" in place of stack "+f.Stack+", as the configuration says")
	}
	s.TrustMetadata(f.Metadata)
	if options.AtBoot {
		s.TrustedMetadata = "" // a service reads it unattended
	}
	s.Region = cmp.Or(f.Region, s.Region)
	s.Timeout, s.Interval = cmp.Or(f.Timeout, s.Timeout), cmp.Or(f.Interval, s.Interval)
	s.Init.Stack, s.Init.Resource = cmp.Or(f.Stack, s.Init.Stack), cmp.Or(f.Resource, s.Init.Resource)
	s.Init.Signal, s.Init.Role, s.Init.URL = cmp.Or(f.Signal, s.Init.Signal), cmp.Or(f.Role, s.Init.Role), cmp.Or(f.URL, s.Init.URL)
	if len(f.ConfigSets) > 0 {
		s.Init.ConfigSets = f.ConfigSets
	}
	return s, warnings, cmp.Or(err, f.stages().Check(s), status.CheckApart(s, s.Metadata))
}

func (f Flags) stages() bootstrap.Stages { return bootstrap.Stages{Skip: f.Skip, Binary: f.Binary} }

// open returns the node that the flags describe, and logs their warnings. It does so even with an error.
func (f Flags) open(options config.Options, logging node.Logging) (*node.Node, error) {
	settings, warnings, err := f.load(options)
	n := node.New(settings, logging)
	for _, warning := range warnings {
		n.Logs.Agent.Warn(warning)
	}
	return n, err
}

// Once is a whole manual bootstrap. Its error is masked.
func Once(ctx context.Context, flags Flags, logging node.Logging) (state.Run, error) {
	n, err := flags.open(config.Options{}, logging)
	defer n.Logs.Close() //nolint:staticcheck // open gives a node even with an error
	stages := flags.stages()
	stages.Hooks = hup.ForNode(n).Stage
	if err == nil {
		err = flags.useParameters(n)
	}
	if err != nil {
		return state.Run{}, n.Masker.Error(stages.Abandon(ctx, n, err))
	}
	run, err := stages.Run(ctx, n)
	return run, n.Masker.Error(err)
}

func (f Flags) useParameters(n *node.Node) error {
	if n.Settings.Metadata == "" && (f.ParameterFile != "" || len(f.Parameters) > 0) {
		return fault.Inputf("--param and --params need a template: give --metadata")
	}
	warnings, err := n.UseParameters(f.ParameterFile, f.Parameters)
	for _, warning := range warnings {
		n.Logs.Agent.Warn(warning)
	}
	return err
}

// Run does the stages that this instance still needs, and then follows its hooks. Of loop it takes Role and OwnProcess.
func Run(ctx context.Context, flags Flags, logging node.Logging, loop hup.Loop) error {
	if loop.OwnProcess {
		_ = os.Unsetenv(node.PassVariable) // a hook may have started us, but we are no part of its pass
	}
	logging.Hup, logging.Stamped = true, loop.Role == state.Timer
	loop.Verbose, loop.Console = logging.Verbose, logging.Console != nil
	loop.ConfigFile = cmp.Or(flags.ConfigFile, os.Getenv(config.Variable))
	for {
		if err := run(ctx, flags, logging, loop); err != nil || ctx.Err() != nil {
			return err
		}
	}
}

func run(ctx context.Context, flags Flags, logging node.Logging, loop hup.Loop) error {
	n, err := flags.open(config.Options{AtBoot: true}, logging)
	defer n.Logs.Close() //nolint:staticcheck // open gives a node even with an error
	loop.Broken = n.Masker.Error(err)
	if err != nil {
		// supervisord gives up for good on a program that keeps exiting, and the timer's job cannot wait.
		if flags.RunnerTimeout == 0 && loop.Role != state.Timer {
			return loop.Broken
		}
		_, _, err = flags.load(config.Options{AtBoot: true, Lenient: true})
		loop.Harmless = err == nil
	}
	stages := flags.stages()
	stages.Resident, stages.Service = true, loop.Role != state.Runner
	loop.Node, loop.Dir = n, n.Settings.Paths.Cfn
	loop.Boot, loop.SkipHooks = &bootstrap.Resident{Stages: stages, Started: time.Now()}, stages.SkipsHooks()
	if loop.Role == state.Service && !loop.SkipHooks {
		loop.Boot = &firstjob.Late{Boot: loop.Boot, Started: time.Now()}
	}
	loop.Reload = func() (config.Settings, error) {
		settings, warnings, err := flags.load(config.Options{AtBoot: true})
		for _, warning := range warnings {
			n.Logs.Hup.Warn(warning)
		}
		return settings, err
	}
	loop.Run(ctx)
	return nil
}

// BeforeSlurmd is the unit that slurmd waits for. A fault in the config file must not power a node off, so it then
// does nothing, as the loop does.
func BeforeSlurmd(ctx context.Context, flags Flags, logging node.Logging) error {
	logging.Hup = true
	n, err := flags.open(config.Options{AtBoot: true, Lenient: true}, logging)
	defer n.Logs.Close() //nolint:staticcheck // open gives a node even with an error
	if err != nil {
		n.Logs.Hup.Errorf("Letting slurmd start, as the config file is broken: %v", err)
		n.Settings.Loop = config.Off
	}
	return n.Masker.Error(firstjob.Run(ctx, n))
}

// Worker is the whole life of a loop's worker.
func Worker(ctx context.Context) int {
	return change.Serve(ctx, os.Stdin, os.Stdout, new(bootstrap.Stages), new(hup.PassWork), new(firstjob.Pass))
}
