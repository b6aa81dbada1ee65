// Package agent is a node's life: bootstrap it, keep it up to date, and ask how it stands.
//
// Settings come from the config file, then dna.json, then what was baked into the image. Errors hold
// no known secret.
package agent

import (
	"context"
	"io"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/start"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

var (
	// ErrInput matches an error that is mended by changing an option or a file.
	ErrInput = fault.ErrInput
	// ErrTimeout matches a bootstrap that ran out of time.
	ErrTimeout = fault.ErrTimeout
)

// Options outrank the config file. A zero field leaves its setting alone.
type Options struct {
	// ConfigFile defaults to $HPC_AGENT_CONFIG, else /etc/hpc-agent/config.yaml if it exists.
	ConfigFile string
	// Stack and Resource name the metadata to apply.
	Stack, Resource string
	// Metadata is a file or s3:// URL that stands in for CloudFormation.
	Metadata   string
	ConfigSets []string
	// Signal is a resource's logical id or a wait condition's URL.
	Signal            string
	Region, Role, URL string
	// Timeout bounds the bootstrap, and each pass over the hooks.
	Timeout time.Duration
	// Interval is the time between polls in Run.
	Interval time.Duration
	// Skip names stages to leave out: install, init, signal or hooks.
	Skip []string
	// Log, if set, gets a copy of the log.
	Log io.Writer
	// Binary is the hpc-agent that the install stage links to. It defaults to the one on PATH.
	Binary string
}

func (o Options) flags() start.Flags {
	return start.Flags{
		ConfigFile: o.ConfigFile, Stack: o.Stack, Resource: o.Resource, Metadata: o.Metadata, ConfigSets: o.ConfigSets,
		Signal: o.Signal, Region: o.Region, Role: o.Role, URL: o.URL, Timeout: o.Timeout, Interval: o.Interval, Skip: o.Skip,
		Binary: o.Binary,
	}
}

// Once bootstraps the node: install, init, signal and one pass over the hooks, each if it is called for.
// It returns the steps that ran, even with an error.
func Once(ctx context.Context, options Options) ([]Step, error) {
	run, err := start.Once(ctx, options.flags(), node.Logging{Console: options.Log})
	return steps(run), err
}

// Run bootstraps the node unless that has been done on this instance, then follows its hooks until ctx
// ends. Unlike `hpc-agent run`, it runs hooks in the calling process, and ends them with ctx.
func Run(ctx context.Context, options Options) error {
	return start.Run(ctx, options.flags(), node.Logging{Console: options.Log}, hup.Loop{Role: state.Runner})
}
