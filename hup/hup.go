// Package hup is cfn-hup as a library: it reads hook configuration and makes one pass over the hooks.
//
// A hook's value is committed only after its action succeeds, and is then exported to the Python tools' state file.
// What takes a node, such as the resident Loop, is for hpc-agent's own commands.
package hup

import (
	"cmp"
	"context"
	"io"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Options say which hooks are meant. The zero value means the node's own.
type Options struct {
	// ConfigFile is hpc-agent's config file.
	ConfigFile string
	// Dir holds cfn-hup.conf, hooks.conf and hooks.d. It defaults to /etc/cfn.
	Dir string
	// Log, if set, gets a copy of the log.
	Log io.Writer
}

// Hook is an action to run when a watched value changes.
type Hook struct {
	Name     string
	Triggers []string
	Path     string
	Action   string
	RunAs    string
}

// Result is how a hook stands after a pass.
type Result struct {
	Name string
	// Current is whether the node has applied the hook's newest value.
	Current bool
	// Failures counts the tries at the present metadata, and Error is the last one's.
	Failures int
	Error    string
}

// Load returns the configured hooks in the order in which they run, and warnings about them.
func Load(options Options) (configured []Hook, warnings []string, err error) {
	_, loaded, report := open(options)
	for _, h := range loaded.Hooks {
		configured = append(configured, Hook(h))
	}
	return configured, fault.Strings(report.Warnings), report.Err()
}

// Pass does what `cfn-hup --no-daemon` does. A failed action is in its Result; the error is for a pass
// that could not read its configuration, its metadata or its state, or could not save.
func Pass(ctx context.Context, options Options) ([]Result, error) {
	n, loaded, report := open(options)
	defer n.Logs.Close()
	if err := report.Err(); err != nil {
		return nil, n.Masker.Error(err)
	}
	summary, err := ForNode(n).Pass(ctx, loaded)
	var results []Result
	for _, h := range summary.Results {
		results = append(results, Result{h.Source, h.State == state.Current, h.Attempt.Failures, n.Store.Outputs.Reveal(h.Error)})
	}
	return results, n.Masker.Error(cmp.Or(err, summary.Error))
}

func open(options Options) (*node.Node, Config, fault.Report) {
	settings, _, err := config.Load(config.Options{File: options.ConfigFile, AtBoot: true})
	n := node.New(settings, node.Logging{Console: options.Log, Hup: true})
	loaded, report := ForNode(n).Load(cmp.Or(options.Dir, settings.Paths.Cfn), Needs{})
	if err != nil {
		report.Errorf(fault.Place{}, "%v", err)
	}
	return n, loaded, report
}
