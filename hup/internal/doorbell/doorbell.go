// Package doorbell spares CloudFormation the polls that a shared file shows to be needless.
package doorbell

import (
	"cmp"
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/node"
)

// Doorbell is a file, and the Timing that follows from it.
type Doorbell struct {
	Timing
	file *file
	log  *zap.SugaredLogger
	// Problem is why the file cannot be read. The node then polls as if it had no doorbell.
	Problem string
}

// Open returns nil if the node uses no doorbell.
func Open(n *node.Node, interval time.Duration, nodeName string) *Doorbell {
	if n.Settings.Fleet.Doorbell == config.Off || n.Settings.Metadata != "" {
		return nil
	}
	d := &Doorbell{log: n.Logs.Hup, Timing: Timing{Interval: interval, Safety: n.Settings.Fleet.SafetyInterval, Node: nodeName}}
	d.file = newFile(n.Settings, n.Access().Access)
	return d
}

// Listen reads the file, if it is time to.
func (d *Doorbell) Listen(ctx context.Context) {
	if !d.Listening(time.Now()) {
		return
	}
	heard, err := d.file.read(ctx)
	d.Heard(time.Now(), heard, err == nil)
	switch {
	case err == nil && d.Problem != "":
		d.log.Info("The doorbell can be read again")
		d.Problem = ""
	case err != nil && ctx.Err() == nil && err.Error() != d.Problem:
		d.log.Warnf("Polling every %s while the doorbell cannot be read: %v", d.Interval, err)
		d.Problem = err.Error()
	}
}

// Asked tells the doorbell what came of a poll.
func (d *Doorbell) Asked(input feed.Input) {
	var outcome Outcome
	if input.ReadError == "" {
		outcome.Version = input.Reading.Version
	}
	for _, snapshot := range input.Reading.Snapshots {
		outcome.Unsettled = outcome.Unsettled || snapshot.InProgress()
	}
	d.Node = cmp.Or(input.Node.Value, d.Node)
	d.Polled(time.Now(), outcome)
}
