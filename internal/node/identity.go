package node

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// ID names the node. Instance metadata is asked only if the caller has to rely on it anyway.
func (n *Node) ID(ctx context.Context, onEC2 bool) statefile.NodeID {
	if n.Settings.NodeID != "" {
		return statefile.NodeID{Kind: statefile.ConfiguredID, Value: n.Settings.NodeID}
	}
	if onEC2 {
		id, err := n.IMDS.Briefly().InstanceID(ctx)
		if err != nil {
			return statefile.NodeID{}
		}
		return statefile.NodeID{Kind: statefile.InstanceID, Value: id}
	}
	// Nitro instances show their id here.
	if id := firstLine("/sys/class/dmi/id/board_asset_tag"); strings.HasPrefix(id, "i-") {
		return statefile.NodeID{Kind: statefile.InstanceID, Value: id}
	}
	if id := firstLine("/etc/machine-id"); id != "" && id != "uninitialized" {
		return statefile.NodeID{Kind: statefile.MachineID, Value: id}
	}
	return statefile.NodeID{}
}

// KnownAs has the Store go by this id from now on, and ask nobody. The zero id is unknown, and differs from none.
func (n *Node) KnownAs(id statefile.NodeID) { n.known.Store(&id) }

func (n *Node) identify(ctx context.Context, recorded statefile.NodeID) statefile.NodeID {
	if known := n.known.Load(); known != nil {
		return *known
	}
	return n.ID(ctx, recorded.Kind == statefile.InstanceID && n.Settings.Metadata == "")
}

// LongestName bounds the ids and other names in a report.
const LongestName = 200

// FleetID is the id of a node that follows a document, as `fleet status` shows it.
func (n *Node) FleetID() string {
	return textfile.Printable(fault.Shorten(FleetName(n.ID(context.Background(), false)), LongestName))
}

// FleetName is what a fleet calls the node with this id. Clones of one image may share a machine id, so that gets the
// host's name too. The state goes by the id alone, and so outlasts a change of that name.
func FleetName(id statefile.NodeID) string {
	host, _ := os.Hostname()
	if id.Kind == statefile.MachineID {
		short, _, _ := strings.Cut(host, ".")
		return id.Value + "-" + short
	}
	return cmp.Or(id.Value, host)
}

func firstLine(path string) string {
	text, _ := os.ReadFile(path)
	line, _, _ := strings.Cut(string(text), "\n")
	return strings.TrimSpace(line)
}
