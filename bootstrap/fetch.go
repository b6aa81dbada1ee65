package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// fetch reads the metadata to apply.
func (b *boot) fetch(ctx context.Context) (fetched node.Fetched, err error) {
	n := b.node
	if b.GiveUp {
		return fetched, errors.New("the process that applies the metadata was killed each time; look for an out-of-memory kill")
	} else if b.blocked != nil {
		return fetched, b.blocked
	}
	err = b.persist(ctx, "the metadata", func() (err error) {
		fetched, err = n.Fetch(ctx, n.OwnTarget(), n.Settings.Init.Resource)
		return err
	})
	if err == nil {
		b.identify(ctx) // it may have been unknown at the start
	}
	switch {
	case errors.Is(err, node.ErrNoMetadata) && n.Settings.Metadata != "":
		return fetched, cmp.Or(cfninit.Refuse(n, fetched.Snapshot, nil), fmt.Errorf("%w: %w", cfninit.ErrNoInit, err))
	case errors.Is(err, fault.ErrInput) && b.onlyFollows(ctx):
		return fetched, fmt.Errorf("init.resource names no resource of the published stack: %w", cfninit.ErrNoInit)
	}
	return fetched, err
}

// onlyFollows reports whether a service reads a published stack that holds nothing to apply, for its hooks alone.
func (b *boot) onlyFollows(ctx context.Context) bool {
	settings := b.node.Settings
	if !b.Resident || settings.Metadata == "" || settings.Init.Resource != "" {
		return false
	}
	document, err := metadata.Open(settings.Metadata, b.node.Access()).Document(ctx)
	return err == nil && document.FromStack() && len(document.InitResources()) == 0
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

// persist has a service try until ctx ends. The network, a mount or a publisher may come up after it
// does, and it gets no second chance: a failed init is never repeated.
func (b *boot) persist(ctx context.Context, what string, try func() error) (err error) {
	var reported string
	_ = retry.Backoff{First: 100 * time.Millisecond, Longest: 10 * time.Second}.Until(ctx, func() bool {
		err = try()
		if err == nil || !b.Resident || !mayPass(err) {
			return true
		}
		if err.Error() != reported {
			reported = err.Error()
			b.node.Logs.Init.Warnf("Waiting for %s: %v", what, err)
			b.steps.Started("waiting for " + what + " (" + reported + ")")
			status.ReportOnce(ctx, b.node, err)
		}
		return false
	})
	return err
}

func mayPass(err error) bool {
	return errors.Is(err, metadata.ErrUnavailable) || !errors.Is(err, fault.ErrInput) && !cfnapi.IsRefused(err)
}
