package hooks

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// The triggers.
const (
	PostAdd    = "post.add"
	PostUpdate = "post.update"
	PostRemove = "post.remove"
)

// Config is a configuration folder such as /etc/cfn.
type Config struct {
	Main  Main
	Hooks []Hook
	// NoHookFiles means that nobody has configured hooks, as opposed to having done it wrongly.
	NoHookFiles bool
}

// Main is the [main] section of cfn-hup.conf.
type Main struct {
	Stack, Region, URL, Role, CredentialFile string
	// Interval is zero if it is not set.
	Interval time.Duration
	Umask    int
	Verbose  bool
	// Discover means that the stack is init.stack, and is reached as `once` reaches it.
	Discover bool
}

// Target is the stack that it names. Here, unlike on a command line, a role outranks a credential file.
func (m Main) Target() node.Target {
	target := node.Target{Stack: m.Stack, Region: m.Region, URL: m.URL, Credentials: awsenv.Credentials{Role: m.Role, Discover: m.Discover}}
	if m.Role == "" {
		target.Credentials.File = m.CredentialFile
	}
	return target
}

// Hook is an action to run when a watched value changes.
type Hook struct {
	Name     string   `json:"name"`
	Triggers []string `json:"triggers"`
	Path     string   `json:"path"`
	Action   string   `json:"action"`
	RunAs    string   `json:"runas"`
}

// Key names the hook in metadata_db.json.
func (h Hook) Key() string { return h.Target().Key() }

// Target is the hook as the state knows it.
func (h Hook) Target() state.Target {
	return state.Target{Kind: state.Hook, Source: h.Name, Resource: h.Path}
}

// On reports whether the hook has a trigger.
func (h Hook) On(trigger string) bool { return slices.Contains(h.Triggers, trigger) }

// Resource is the logical id that the hook watches.
func (h Hook) Resource() string {
	watched, _ := ParsePath(h.Path)
	return watched.Resource
}

// Resources are those that the hooks watch, each once.
func (c Config) Resources() []string {
	var resources []string
	for _, h := range c.Hooks {
		if resource := h.Resource(); !slices.Contains(resources, resource) {
			resources = append(resources, resource)
		}
	}
	return resources
}

// Of is the hooks that one feed brings.
func (c Config) Of(name state.Feed) []Hook {
	return slices.DeleteFunc(slices.Clone(c.Hooks), func(h Hook) bool { return h.Target().Feed() != name })
}

// Apart reports whether ParallelCluster's hook needs a poll of its own, as the others follow a document.
func (c Config) Apart(n *node.Node) bool {
	own := c.Of(state.ClusterHookFeed)
	return len(own) > 0 && n.ClustersOwn(c.Main.Target(), own[0].Resource())
}

// PolledWith is the hooks that share a feed's poll.
func (c Config) PolledWith(n *node.Node, name state.Feed) Config {
	if c.Apart(n) {
		c.Hooks = c.Of(name)
	}
	return c
}

// Source is what a feed's poll reads.
func (c Config) Source(ctx context.Context, n *node.Node, name state.Feed, log *zap.SugaredLogger) (metadata.Source, error) {
	if name == state.ClusterHookFeed && c.Has(name) {
		return n.SourceOf(ctx, c.Main.Target(), c.Of(name)[0].Resource(), log)
	}
	return n.Source(ctx, c.Main.Target(), log)
}

// Has reports whether a feed brings any hook.
func (c Config) Has(name state.Feed) bool {
	return slices.ContainsFunc(c.Hooks, func(h Hook) bool { return h.Target().Feed() == name })
}

// Feeds are those that have hooks, the more urgent first.
func (c Config) Feeds() []state.Feed {
	return slices.DeleteFunc(state.HookFeeds(), func(name state.Feed) bool { return !c.Has(name) })
}

// Needs say which parts of the configuration will be used. A fault in another is only a warning.
type Needs struct {
	// Resident is true for a loop, which uses interval and umask.
	Resident bool
	// EveryHook makes a hook that can never fire an error. Skipping it would lose its updates unseen.
	EveryHook bool
}
