// Package feed makes a pass: it asks a Feed what is due, and hands that to the engine.
package feed

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// Feed is a source of changes: the hooks, or ParallelCluster's trigger.
type Feed interface {
	Name() state.Feed
	// Review brings the stored values up to date, and says how each target stands. It runs within an edit of the state.
	Review(Input, *state.State) []Item
	// Export writes the values in the format of the program that we stand in for. It too runs within an edit.
	Export(*state.State) error
}

// Resumer is a Feed whose changes have phases.
type Resumer interface {
	// Resume is the change that goes on with an attempt which was cut off in one.
	Resume(state.State, state.Attempt) Due
}

// Item is how one target stands. One that is neither Unread nor Due is current.
type Item struct {
	Target state.Target
	// Unread means that its newest value cannot be told yet. Error says why, if that is a fault.
	Unread bool
	Error  string
	Due    *Due
}

// Due is a change that would bring a target to its newest value.
type Due struct {
	change.Change
	// Continues says that the open attempt was at the same input, so that its failures count.
	Continues bool
	// Done, if set, looks for evidence that the node has the value already.
	Done func(context.Context) bool
	// Commit stores the value.
	Commit func(*state.State)
}

// Input is all that a pass goes by. It is plain data, so that a loop can hand it to a worker.
type Input struct {
	Node statefile.NodeID
	// Read is false if nothing at all could be. Value is the trigger's.
	Read    bool
	Reading metadata.Reading
	Value   string
	// Resources are those that were asked for. ReadError says why the Reading lacks some.
	Resources []string
	ReadError string
	PolledAt  time.Time
	// Config is a digest of the feed's configuration.
	Config  string
	Backoff state.Backoff
	// Stamp is how the feed stood just before the poll.
	Stamp string
}

// Stamp changes whenever a pass or another program has changed a feed's state.
func Stamp(n *node.Node, s state.State, feed state.Feed) string {
	return strconv.FormatUint(s.Passes[feed].Sequence, 10) + statefile.Stamp(n.Files.Exported(feed))
}

// Needed reports whether a pass would do anything.
func (in Input) Needed(n *node.Node, s state.State, feed state.Feed) bool {
	last := s.Passes[feed]
	wait, failing := s.RetryIn(feed, n.Store.Now())
	return last.Inputs != in.digest(n, feed) || last.Inits != s.Inits || failing && wait == 0
}

func (in Input) digest(n *node.Node, feed state.Feed) string {
	return metadata.Digest(in.Config, fmt.Sprint(in.Node, in.Backoff), in.Reading.Stack, in.Reading.Version, statefile.Stamp(n.Files.Exported(feed)))
}
