package stages

import (
	"context"
	"errors"
	"os"

	"github.com/hpc-agent/hpc-agent/agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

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

// lacksValues foresees that init will refuse the document, so that nothing is installed first.
func (b *boot) lacksValues(ctx context.Context) bool {
	n := b.node
	if b.Resident || n.Settings.Metadata == "" {
		return false
	}
	if info, err := os.Stat(n.Settings.Metadata); err == nil && !info.Mode().IsRegular() {
		return false // a pipe can be read only once
	}
	fetched, err := n.Fetch(ctx, n.OwnTarget(), n.Settings.Init.Resource)
	readable := err == nil || errors.Is(err, node.ErrNoMetadata)
	return errors.Is(err, metadata.ErrArguments) || readable && cfninit.Refuse(n, fetched.Snapshot, n.Settings.Init.ConfigSets) != nil
}
