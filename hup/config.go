package hup

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/hup/internal/doorbell"
	"github.com/hpc-agent/hpc-agent/hup/internal/hooks"
	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// watchedConfig is the hook configuration in force: the last good one.
type watchedConfig struct {
	Config
	source metadata.Source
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
			c.unfollowed, _ = l.source(ctx, loaded)
		}
		return
	}
	for _, warning := range report.Warnings {
		l.log.Warn(warning)
	}
	c.Main.CredentialFile = loaded.Main.CredentialFile // so that mending it is noticed
	source, err := l.source(ctx, loaded)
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
		if c.good || source == nil || len(loaded.Hooks) == 0 {
			return
		}
	}
	if stack, ok := c.source.(*metadata.Stack); ok {
		stack.Client.HTTP.CloseIdleConnections()
	}
	c.Config, c.source, c.good = loaded, source, err == nil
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

func (l *loop) source(ctx context.Context, loaded Config) (metadata.Source, error) {
	l.Node.Settings.TrustedMetadata = "" // always check the file's owner and mode, even if --metadata named it
	source, err := l.Node.Source(ctx, loaded.Main.Target(), l.log)
	if stack, ok := source.(*metadata.Stack); ok {
		stack.Client.Policy, stack.Client.Quiet = pollPolicy(l.log), true // an idle tick writes nothing
	}
	return source, err
}
