// Package cli is hpc-agent's own commands, one file each: flags in, text or JSON out.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/cfntools"
	"github.com/hpc-agent/hpc-agent/agent/internal/start"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// The exit codes, besides 0.
const (
	exitFailed  = 1
	exitUsage   = 2
	exitTimeout = 124
)

// app is what every command shares.
type app struct {
	stdin          *os.File
	stdout, stderr io.Writer
	masker         *secret.Masker

	configFile string
	json       bool
	verbose    bool
	// started is set once cobra has accepted the command line.
	started bool
}

// exitCode ends a command that has already said why.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Main runs a whole command line, the program's name included, and returns the exit code.
// Through a link named after one of the cfn-* tools it acts as that tool.
func Main(ctx context.Context, commandLine []string) int {
	args := commandLine[1:]
	if tool, linked := cfntools.Find(filepath.Base(commandLine[0])); linked {
		return tool.Main(ctx, args)
	}
	if len(args) > 0 {
		if tool, named := cfntools.Find(args[0]); named {
			return tool.Main(ctx, args[1:])
		}
		if args[0] == change.WorkerArgument {
			return start.Worker(ctx)
		}
	}
	return run(ctx, args)
}

func run(ctx context.Context, args []string) int {
	// Documents and reports are quoted in much of the output. Progress bars and binary data use textfile.Raw.
	a := &app{stdin: os.Stdin, stdout: textfile.Terminal(os.Stdout), stderr: textfile.Folding(os.Stderr), masker: new(secret.Masker)}
	root := a.root()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, said := errors.AsType[exitCode](err); said {
		return int(code)
	}
	fmt.Fprintf(a.stderr, "hpc-agent: %s\n", state.Explain(a.masker.Error(err).Error()))
	switch {
	case !a.started:
		fmt.Fprintf(a.stderr, "See '%s --help'.\n", command.CommandPath())
		return exitUsage
	case errors.Is(err, fault.ErrTimeout):
		return exitTimeout
	case errors.Is(err, fault.ErrInput):
		return exitUsage
	}
	return exitFailed
}

// Commands returns the command tree, for generating manuals and completions.
func Commands() *cobra.Command {
	return (&app{stdout: os.Stdout, stderr: os.Stderr}).root()
}

func (a *app) root() *cobra.Command {
	root := group("hpc-agent", "Bootstrap HPC cluster nodes and keep them up to date")
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(command *cobra.Command, _ []string) error {
		err := errors.Join(command.ValidateRequiredFlags(), command.ValidateFlagGroups())
		a.started = err == nil
		return err
	}
	root.SetFlagErrorFunc(suggestFlag)
	root.SetUsageFunc(printUsage)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	flags := root.PersistentFlags()
	flags.StringVar(&a.configFile, "config", "", "config `FILE` (default $"+config.Variable+", else "+config.DefaultFile+")")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "show more")

	root.AddCommand(a.commands()...)
	root.AddCommand(toolCommands()...)
	return root
}

// group is a command that only holds others. Left to itself, cobra exits 0 on a misspelt subcommand.
func group(name, summary string, members ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use: name, Short: summary,
		Args: func(command *cobra.Command, args []string) error {
			var names []string
			for _, member := range command.Commands() {
				names = append(names, member.Name())
			}
			if len(args) > 0 {
				return fmt.Errorf("unknown command %q%s", args[0], fault.Suggest(args[0], names))
			}
			return nil
		},
		RunE: func(command *cobra.Command, _ []string) error {
			command.PrintErr(command.UsageString())
			return exitCode(exitUsage)
		},
	}
	command.AddCommand(members...)
	return command
}

// settings loads the configuration, and prints its warnings.
func (a *app) settings() (config.Settings, error) {
	settings, warnings, err := config.Load(config.Options{File: a.configFile})
	for _, warning := range warnings {
		a.warn(warning)
	}
	return settings, err
}

// ownNode is this machine for a command that must work, as at boot, even if the config file has an unknown key.
func (a *app) ownNode(logging node.Logging) (*node.Node, error) {
	settings, warnings, err := config.Load(config.Options{File: a.configFile, AtBoot: true})
	for _, warning := range warnings {
		a.warn(warning)
	}
	logging.Verbose = a.verbose
	n := node.New(settings, logging)
	a.masker = n.Masker
	return n, err
}

func (a *app) warn(text string) {
	fmt.Fprintf(a.stderr, "warning: %s\n", a.masker.Mask(text))
}

// watched reports whether someone sees the command's progress, and has not asked for its whole log.
func (a *app) watched() bool { return !a.verbose && textfile.Folds(a.stderr) }

// console returns loggers that write to stderr only.
func (a *app) console() *logs.Set {
	return logs.Open(logs.Options{Verbose: a.verbose, Console: a.stderr, Masker: a.masker})
}

// print writes result as JSON with --json, and otherwise calls text.
func (a *app) print(result any, text func(w io.Writer)) error {
	if !a.json {
		text(textfile.Folding(a.stdout))
		return nil
	}
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}
