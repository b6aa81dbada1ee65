package cfninit

import (
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// Refuse says why `once`, or a retry of it, does not apply the Metadata. It is nil for the service and
// cfn-init, which accept what the Python cfn-init does.
func Refuse(n *node.Node, snapshot metadata.Snapshot, configSets []string) error {
	if isOnce, _ := n.UsesParameters(); !isOnce {
		return nil
	}
	if err := plan.Refuse(snapshot, configSets); err != nil {
		return err
	}
	return RequireInit(n, snapshot)
}

// RequireInit fails for a file without an Init key, unless it can be meant for this node's hooks alone.
func RequireInit(n *node.Node, snapshot metadata.Snapshot) error {
	if snapshot.HasInit() || snapshot.Described {
		return nil
	}
	reason := "updates.configsets asks for one"
	if template.IsParameterFile(snapshot.Metadata) {
		reason = "it looks like a file of parameters"
	} else if len(n.Settings.Updates.ConfigSets) == 0 {
		if files, err := config.HookFiles(n.Settings.Paths.Cfn); err != nil || len(files) > 0 {
			return nil
		}
		reason = "this node has no hook to read it"
	}
	return fault.Inputf("%s has no %s, and %s; check that it is the right file", n.Settings.Metadata, plan.InitKey, reason)
}
