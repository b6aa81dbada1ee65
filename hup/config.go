package hup

import (
	"cmp"
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/hup/internal/doorbell"
	"github.com/hpc-agent/hpc-agent/hup/internal/hooks"
	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// watchedConfig is the hook configuration in force: the last good one.
type watchedConfig struct {
	Config
	source metadata.Source
	// clusterSource is nil unless ParallelCluster's hook is polled apart.
	clusterSource metadata.Source
	// unfollowed is the node's document while it has no hooks.
	unfollowed metadata.Source
	// good is false while Config is only the sound part of a broken configuration.
	good    bool
	problem string
	stamp   string
}

// refresh picks up edits, and reports whether there are hooks to follow.
// The cfn-hup daemon reads its configuration once, as it always did.
func (c *watchedConfig) refresh(ctx context.Context, l *loop) bool {
	if l.role.likePython && c.stamp != "" && c.source != nil {
		return true
	}
	if stamp := hooks.ConfigStamp(l.Dir, c.Main); stamp != c.stamp {
		c.stamp = stamp
		c.load(ctx, l)
	}
	return c.source != nil
}

func (c *watchedConfig) load(ctx context.Context, l *loop) {
	loaded, report := ForNode(l.Node).Load(l.Dir, Needs{Resident: true, EveryHook: !l.role.likePython})
	if loaded.NoHookFiles {
		ForNode(l.Node).Forget(ctx)
		*c = watchedConfig{stamp: c.stamp}
		if l.Node.Settings.Metadata != "" {
			c.unfollowed, _ = l.source(ctx, loaded, state.HooksFeed)
		}
		return
	}
	for _, warning := range report.Warnings {
		l.log.Warn(warning)
	}
	c.Main.CredentialFile = loaded.Main.CredentialFile // so that mending it is noticed
	source, err := l.source(ctx, loaded, state.HooksFeed)
	var clusterSource metadata.Source
	if err == nil && loaded.Apart(l.Node) {
		clusterSource, err = l.source(ctx, loaded, state.ClusterHookFeed)
	}
	if report.Err() != nil {
		err = report.Err()
	}
	c.problem, c.unfollowed = "", nil
	if err != nil {
		c.problem = "the hook configuration is broken: " + err.Error()
		if c.good {
			c.problem += "; the last good one stays in force"
		}
		l.log.Error(c.problem)
		if c.good || source == nil || clusterSource == nil && loaded.Apart(l.Node) || len(loaded.Hooks) == 0 {
			return
		}
	}
	if stack := cmp.Or(stackOf(c.source), stackOf(c.clusterSource)); stack != nil {
		stack.Client.HTTP.CloseIdleConnections()
	}
	c.Config, c.source, c.clusterSource, c.good = loaded, source, clusterSource, err == nil
	ForNode(l.Node).forgetAllBut(ctx, loaded)
	l.cluster.rest(0)
	l.site.rest(0)
	l.doorbell = doorbell.Open(l.Node, l.interval(), l.schedule.Node)
	l.Node.Logs.SetVerbose(l.Verbose || loaded.Main.Verbose)
}

// pollPolicy is how hard a loop tries one call to CloudFormation. The next tick is a retry too.
func pollPolicy(log *zap.SugaredLogger) retry.Policy {
	policy := cfnapi.Policy(log)
	policy.Attempts, policy.Patience = 3, time.Minute
	return policy
}

func (l *loop) source(ctx context.Context, loaded Config, name state.Feed) (metadata.Source, error) {
	l.Node.Settings.TrustedMetadata = "" // always check the file's owner and mode, even if --metadata named it
	source, err := loaded.Source(ctx, l.Node, name, l.log)
	if stack := stackOf(source); stack != nil {
		stack.Client.Policy, stack.Client.Quiet = pollPolicy(l.log), true // an idle tick writes nothing
	}
	return source, err
}

// stackOf is nil for a source that never asks CloudFormation.
func stackOf(source metadata.Source) *metadata.Stack {
	if either, ok := source.(*metadata.CopyOrStack); ok {
		return either.Stack
	}
	stack, _ := source.(*metadata.Stack)
	return stack
}
