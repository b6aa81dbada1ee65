// Package bootstrap prepares an image or a node as ParallelCluster's cfn_bootstrap Chef recipe does:
// it installs the CloudFormation helpers, and writes the profile, the cfn-hup runner and the
// attribute dump. It is what `hpc-agent install` and `hpc-agent uninstall` run.
package bootstrap

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"strings"

	"github.com/hpc-agent/hpc-agent/bootstrap/internal/recipe"
	"github.com/hpc-agent/hpc-agent/internal/cloud/fetch"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// Options outrank the config file. Each may be left out.
type Options struct {
	// ConfigFile defaults to $HPC_AGENT_CONFIG, else /etc/hpc-agent/config.yaml if that exists.
	ConfigFile string
	// Region chooses the bucket that the archive comes from. It is written into no file.
	Region string
	// Helpers is "python" for AWS's tools in a virtualenv, or "native" for links to Binary.
	Helpers string
	// Source is the archive of the Python tools: an https or s3 URL, or a file.
	Source string
	// SHA256, in hex, is what the archive must hash to.
	SHA256 string
	// Python is the interpreter for the virtualenv. Without it pyenv's is used, and built if missing.
	Python string
	// Binary is the hpc-agent that links and the runner lead to. It defaults to the one on PATH.
	Binary string
	// LinkDir is a folder, such as /opt/aws/bin, that also gets the four tools, as links.
	LinkDir string
	// DryRun reports what would be done, and needs no root.
	DryRun bool
	// Log gets a line for each step, and a progress bar if it is a terminal.
	Log io.Writer
	// Verbose adds the output of pip and make to Log.
	Verbose bool
}

// Result is what was done or, in a dry run, would be.
type Result struct {
	Helpers string `json:"helpers"`
	// Source is the archive, or Binary for native helpers.
	Source string `json:"source"`
	// Virtualenv is the folder whose bin/ holds the four tools.
	Virtualenv string `json:"virtualenv"`
	// Changed is false if the node was as wanted already.
	Changed bool `json:"changed"`
	// SHA256 is the archive's digest, once it has been fetched.
	SHA256 string `json:"sha256,omitempty"`
	// Verification is "pinned" if SHA256 was demanded beforehand, and otherwise "unpinned".
	Verification string `json:"verification,omitempty"`
	// Steps describe the changes, in order.
	Steps []string `json:"steps"`
	// Notes say what is left for the administrator to do.
	Notes []string `json:"notes"`
}

// Install runs the recipe. A second run changes nothing and uses no network; a run that fails or is
// interrupted is finished by the next.
func Install(ctx context.Context, options Options) (Result, error) {
	var err error
	if options.Binary, err = proc.AgentBinary(options.Binary); err != nil {
		return Result{}, err
	}
	return options.call(ctx, recipe.Install)
}

// Uninstall puts back what Install replaced and removes what it added, except a Python that it
// built. Of the options it uses ConfigFile, DryRun, Log and Verbose.
func Uninstall(ctx context.Context, options Options) (Result, error) {
	return options.call(ctx, recipe.Uninstall)
}

func (o Options) call(ctx context.Context, entry func(context.Context, recipe.Options) (recipe.Result, error)) (Result, error) {
	masker := new(secret.Masker)
	log := logs.Open(logs.Options{Console: o.Log, Verbose: o.Verbose, Masker: masker})
	settings, warnings, err := config.Load(config.Options{File: o.ConfigFile})
	for _, warning := range warnings {
		log.Agent.Warn(warning)
	}
	if err != nil {
		return Result{}, masker.Error(err)
	}
	if path, local := fetch.LocalPath(o.Source); local && path != "" {
		if o.Source, err = filepath.Abs(path); err != nil {
			return Result{}, err
		}
	}
	if o.LinkDir != "" {
		if o.LinkDir, err = filepath.Abs(o.LinkDir); err != nil {
			return Result{}, err
		}
	}
	wanted := &settings.Install
	settings.Region = cmp.Or(strings.ToLower(strings.TrimSpace(o.Region)), settings.Region)
	wanted.Helpers, wanted.Python = cmp.Or(o.Helpers, wanted.Helpers), cmp.Or(o.Python, wanted.Python)
	wanted.Source, wanted.SHA256 = cmp.Or(o.Source, wanted.Source), cmp.Or(o.SHA256, wanted.SHA256)

	done, err := entry(ctx, recipe.Options{
		Settings: settings, Logs: log, Masker: masker, Binary: o.Binary, LinkDir: o.LinkDir, DryRun: o.DryRun, Progress: o.Log,
		HelpersChosen: o.Helpers != "" || wanted.HelpersChosen,
	})
	if err == nil && !o.DryRun {
		// Whichever of the two this was, no failed install is left on the node.
		_ = forgetFailedInstall(ctx, node.New(settings, node.Logging{NoFiles: true}))
	}
	// Empty lists, so that scripts need not tell them from null.
	done.Steps, done.Notes = append([]string{}, done.Steps...), append([]string{}, done.Notes...)
	return Result(done), err
}
