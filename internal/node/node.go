// Package node is one machine as a process sees it: its identity, settings, files, logs and clients.
package node

import (
	"io"
	"sync/atomic"

	"github.com/hpc-agent/hpc-agent/internal/state"
	v1 "github.com/hpc-agent/hpc-agent/internal/state/v1"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/metrics"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// Node is this machine, as one process sees it.
type Node struct {
	Settings config.Settings
	Logs     *logs.Set
	Masker   *secret.Masker
	IMDS     *awsenv.IMDS
	Runner   proc.Runner
	Files    state.Files
	Store    *state.Store
	Metrics  *metrics.File
	// InWorker is set in a loop's worker, and WorksForLoop if that runs a pass.
	InWorker, WorksForLoop bool

	// values is set by UseParameters.
	values *metadata.Values
	// known is set by KnownAs. Copies of the Node share it, as they do the Store.
	known *atomic.Pointer[statefile.NodeID]
}

// Logging says where a Node's messages go.
type Logging struct {
	// Console also gets the main log lines.
	Console io.Writer
	// Stamped gives those lines the files' format.
	Stamped bool
	// Brief leaves out those that are there for the sake of Python's tools.
	Brief   bool
	Verbose bool
	// NoFiles is for commands that change nothing.
	NoFiles bool
	// Hup sends the lines that belong to no particular tool to cfn-hup.log rather than cfn-init.log.
	Hup bool
}

// New touches neither the disk nor the network.
func New(settings config.Settings, logging Logging) *Node {
	n := &Node{Settings: settings, Masker: new(secret.Masker), Runner: proc.System{}, Files: state.In(settings.Paths)}
	options := logs.Options{Dir: settings.Paths.Log, Verbose: logging.Verbose, Console: logging.Console, Stamped: logging.Stamped, Masker: n.Masker}
	options.Brief = logging.Brief
	if logging.NoFiles {
		options.Dir = ""
	}
	n.Logs = logs.Open(options)
	log := n.Logs.Init
	if logging.Hup {
		log = n.Logs.Hup
	}
	n.IMDS = awsenv.NewIMDS(log, n.Masker)
	n.Metrics = &metrics.File{Log: log}
	n.known, n.Store = new(atomic.Pointer[statefile.NodeID]), state.NewStore(n.Files)
	n.Store.Earlier, n.Store.Identify, n.Store.Notice = v1.Files{Store: n.Store, Paths: settings.Paths}, n.identify, n.noticeUserData
	n.Store.Damaged = func(err error) { log.Errorf("Replacing a state file that is missing or damaged: %v", err) }
	return n
}

// Network is how the node reaches a region.
func (n *Node) Network(region string) awsenv.Network {
	return awsenv.Network{Region: region, CfnDir: n.Settings.Paths.Cfn}
}

// Journal is a new one, for one init or update.
func (n *Node) Journal() *journal.Journal {
	warn := func(err error) { n.Logs.Init.Warnf("What this replaces cannot all be put back later: %v", err) }
	return journal.Open(n.Files.Journal, n.Settings.Updates.JournalLimit, warn)
}

// WarnIfUnsaved logs a failure to keep records, which must not fail a boot.
func (n *Node) WarnIfUnsaved(err error) {
	if err != nil {
		n.Logs.Init.Warnf("Could not keep this node's records: %v", err)
	}
}
