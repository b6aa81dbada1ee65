// Package firstjob has a new ParallelCluster node apply its document before slurmd takes work. The loop comes too
// late for that: Chef starts it after slurmd.
package firstjob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

var errUnpublished = errors.New("no document has been published for this node")

func asked(settings config.Settings) bool {
	return settings.Metadata != "" && len(settings.Updates.ConfigSets) > 0 && settings.Loop != config.Off && settings.Paths.IsParallelCluster()
}

// owed is false from the moment that a job may have run. An update is then an ordinary one.
func owed(ctx context.Context, n *node.Node) (state.State, bool) {
	if !asked(n.Settings) {
		return state.State{}, false
	}
	s, err := n.Store.Load(ctx)
	return s, err == nil && s.OldLoop == nil && !s.Slurm.Started && s.Passes[state.HooksFeed].Applied.Version == "" && !gate.HasJob(n.Settings, s.Slurm)
}

// Run is the unit that slurmd's start waits for. An error keeps slurmd down, which fails ParallelCluster's bootstrap.
func Run(parent context.Context, n *node.Node) error {
	slurmd := newSlurmd(n)
	if err := slurmd.removeStandIn(parent); err != nil {
		n.Logs.Hup.Warn(err)
	}
	if _, due := owed(parent, n); !due {
		return slurmd.finish(parent, nil)
	}
	ctx, cancel := fault.WithTimeout(parent, n.Settings.Timeout)
	defer cancel()
	n.Logs.Hup.Infof("Applying %s before slurmd starts", n.Settings.Metadata)
	n.LoadProfiles(ctx)
	failure := apply(ctx, n, slurmd)
	switch {
	case errors.Is(failure, errUnpublished):
		n.Logs.Hup.Infof("Letting slurmd start: %v", failure)
		failure = nil
	case failure != nil && n.Settings.Updates.OnFailure == config.Release && parent.Err() == nil:
		n.Logs.Hup.Warnf("Letting slurmd start, as updates.on_failure is release: %v", failure)
		failure = nil
	}
	if failure == nil {
		n.WarnIfUnsaved(n.Store.Update(parent, func(s *state.State) { s.Slurm.Started = true }))
	} else {
		failure = fmt.Errorf("slurmd stays down, as this node has not applied its document: %w", fault.Interrupted(ctx, failure))
		n.Logs.Hup.Error(failure)
	}
	return slurmd.finish(parent, failure)
}

func apply(ctx context.Context, n *node.Node, slurmd *slurmd) error {
	document, err := awaitDocument(ctx, n)
	if err != nil {
		return err
	}
	defer slurmd.attend(ctx, document)()
	hooks := hup.ForNode(n)
	hooks.BeforeSlurmd = true
	summary, err := pass(ctx, n, hooks)
	if summary.Wait.For == state.ForPause {
		return nil // whoever paused this node wants it left as it is
	}
	own := slices.IndexFunc(summary.Results, func(hook state.Result) bool { return hook.Source == state.ConfigSetsHook })
	switch {
	case own >= 0 && summary.Results[own].State == state.Current:
		return nil
	case own >= 0 && summary.Results[own].Error != "":
		return n.Store.Outputs.Err(summary.Results[own].Error)
	}
	return cmp.Or(err, summary.Error, errors.New("`hpc-agent status` says why"))
}

// pass leaves the faults of hook files to the loop, which reports them, and goes by the hooks that are sound.
func pass(ctx context.Context, n *node.Node, hooks hup.Hooks) (hup.Summary, error) {
	loaded, _ := hooks.Load(n.Settings.Paths.Cfn, hup.Needs{})
	return hooks.PassSite(ctx, loaded)
}

// awaitDocument returns the node's Metadata. It waits for an outage to end, but not for a publisher.
func awaitDocument(ctx context.Context, n *node.Node) (_ *jsondoc.Value, err error) {
	var document *metadata.Document
	stored, logged := metadata.Open(n.Settings.Metadata, n.Access()), ""
	_ = retry.Backoff{First: 100 * time.Millisecond, Longest: 10 * time.Second}.Until(ctx, func() bool {
		document, err = stored.Document(ctx)
		if err == nil || errors.Is(err, fault.ErrInput) || errors.Is(err, fs.ErrPermission) {
			return true
		}
		if err.Error() != logged {
			logged = err.Error()
			n.Logs.Hup.Warnf("Waiting for the metadata: %v", err)
		}
		return false
	})
	switch {
	case missing(n.Settings.Metadata, err):
		return nil, fmt.Errorf("%w: %w", errUnpublished, err)
	case sharedstore.IsURL(n.Settings.Metadata) && errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; without s3:ListBucket, S3 also refuses a document that is not published yet", err)
	case err != nil:
		return nil, err
	}
	// A published stack may not have this node's resource yet.
	resource := n.Settings.Init.Resource
	reading, err := document.Read(ctx, resource)
	if err != nil && document.FromStack() && resource != "" {
		return nil, fmt.Errorf("%w: %w", errUnpublished, err)
	}
	return reading.Snapshots[resource].Metadata, nil // the pass tells of any other fault
}

// missing takes only the store's own word for it. With S3, a missing local file is one that the credentials need.
func missing(location string, err error) bool {
	if sharedstore.IsURL(location) && errors.Is(err, syscall.ENOENT) {
		return false
	}
	return errors.Is(err, fs.ErrNotExist)
}
