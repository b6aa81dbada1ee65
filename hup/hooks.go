package hup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hpc-agent/hpc-agent/hup/internal/doorbell"
	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/hup/internal/hooks"
	"github.com/hpc-agent/hpc-agent/hup/internal/timer"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// The types of hpc-agent's own commands.
type (
	// Config is a configuration folder such as /etc/cfn.
	Config = hooks.Config
	// ConfiguredHook is one of its hooks.
	ConfiguredHook = hooks.Hook
	// Needs say which parts of it will be used.
	Needs = hooks.Needs
)

// Hooks is how hpc-agent's own commands reach a node's hooks and its timer. Other programs cannot make one.
type Hooks struct {
	node *node.Node
	// Force starts actions in spite of jobs and pauses.
	Force bool
	// BeforeSlurmd says that no job can run yet, so that Slurm is not asked.
	BeforeSlurmd bool
}

// ForNode touches nothing.
func ForNode(n *node.Node) Hooks { return Hooks{node: n} }

// Load reads a folder such as /etc/cfn. Even with errors in the report, the Config holds the hooks that are sound.
func (h Hooks) Load(dir string, needs Needs) (Config, fault.Report) {
	return hooks.Load(h.node.Settings, dir, needs)
}

// ConfigFiles are the files that Load reads in a folder. The first is cfn-hup.conf, which may not exist.
func (Hooks) ConfigFiles(dir string) ([]string, error) { return hooks.ConfigFiles(dir) }

// Timer is ParallelCluster's update timer, which the node may not have.
func (h Hooks) Timer() *timer.Timer { return timer.Find(h.node) }

// Doorbell is nil if the node uses none.
func (h Hooks) Doorbell(interval time.Duration) *doorbell.Doorbell {
	return doorbell.Open(h.node, interval, "")
}

// Summary is how passes have ended.
type Summary struct {
	Results []state.Result
	Wait    state.Wait
	// Error is why one could not read or record everything.
	Error error
}

// Pass waits for each feed's lock, polls, and runs the hooks that are due. Every failing one is retried.
func (h Hooks) Pass(ctx context.Context, config Config) (Summary, error) {
	return h.passFeeds(ctx, config, config.Feeds())
}

// PassSite is Pass without ParallelCluster's own hook, which must not run before Chef has finished.
func (h Hooks) PassSite(ctx context.Context, config Config) (Summary, error) {
	return h.passFeeds(ctx, config, []state.Feed{state.HooksFeed})
}

func (h Hooks) passFeeds(ctx context.Context, config Config, feeds []state.Feed) (Summary, error) {
	n := h.node
	if change.InHook(ctx, n) {
		n.Logs.Hup.Info("Called from a hook: the pass that runs it is this pass")
		return Summary{}, nil
	}
	h.forgetAllBut(ctx, config)
	var failures error
	var last feed.Input
	var stamps map[state.Feed]string
	for _, name := range feeds {
		pass := h.pass(hooks.Feed{Node: n, Feed: name, Config: config})
		failures = errors.Join(failures, pass.Run(ctx, func(ctx context.Context) (feed.Input, error) {
			s, _ := n.Store.Load(ctx)
			if stamps[name] == feed.Stamp(n, s, name) && !config.Apart(n) {
				return last, nil // the first feed's poll is still good
			}
			source, err := config.Source(ctx, n, name, n.Logs.Hup)
			if err != nil {
				return last, feed.Refuse(ctx, n, name, err)
			}
			stamps = map[state.Feed]string{state.HooksFeed: feed.Stamp(n, s, state.HooksFeed)}
			last = hooks.Poll(ctx, n, config.PolledWith(n, name), source)
			if last.ReadError != "" {
				n.Logs.Hup.Errorf("Could not read metadata: %s", last.ReadError)
			}
			return last, nil
		}))
	}
	return h.summary(ctx, state.HooksFeed, state.ClusterHookFeed), failures
}

// PassTrigger is Pass for the trigger.
func (h Hooks) PassTrigger(ctx context.Context, trigger *timer.Timer) (Summary, error) {
	err := h.pass(trigger).Run(ctx, func(ctx context.Context) (feed.Input, error) { return trigger.Poll(ctx), nil })
	return h.summary(ctx, state.TriggerFeed), err
}

func (h Hooks) pass(of feed.Feed) *feed.Pass {
	engine := change.NewEngine(h.node)
	engine.Gate.Force, engine.Gate.BeforeSlurmd = h.Force, h.BeforeSlurmd
	return &feed.Pass{Engine: engine, Feed: of}
}

func (h Hooks) summary(ctx context.Context, feeds ...state.Feed) (summary Summary) {
	s, _ := h.node.Store.Load(ctx)
	for _, name := range feeds {
		pass := s.Passes[name]
		summary.Results, summary.Wait = append(summary.Results, s.Results(name, time.Now())...), cmp.Or(summary.Wait, pass.Wait)
		if pass.Error != "" && summary.Error == nil {
			summary.Error = h.node.Store.Outputs.Err(pass.Error)
		}
	}
	return summary
}

// Refuse records that no pass could begin, as with a broken hook file. The next pass clears that. It returns cause.
func (h Hooks) Refuse(ctx context.Context, cause error) error {
	defer status.ReportOnce(ctx, h.node, nil)
	return feed.Refuse(ctx, h.node, state.HooksFeed, cause)
}

// Forget is for a node that has no hooks left.
func (h Hooks) Forget(ctx context.Context) { h.forgetAllBut(ctx, Config{}) }

func (h Hooks) forgetAllBut(ctx context.Context, config Config) {
	s, _ := h.node.Store.Load(ctx)
	for _, name := range state.HookFeeds() {
		if last := s.Passes[name]; !config.Has(name) && (len(last.Watches) > 0 || last.Error != "") {
			feed.Forget(ctx, h.node, name)
		}
	}
}

// Stage is the last stage of a manual bootstrap, or nil if the node has no hooks. A failed hook fails it.
func (h Hooks) Stage() func(context.Context) error {
	n := h.node
	config, report := h.Load(n.Settings.Paths.Cfn, Needs{})
	if config.NoHookFiles {
		return nil
	}
	return func(ctx context.Context) error {
		for _, warning := range report.Warnings {
			n.Logs.Hup.Warn(warning)
		}
		if err := report.Err(); err != nil {
			return h.Refuse(ctx, err)
		}
		summary, err := h.Pass(ctx, config)
		if err != nil {
			return fmt.Errorf("updates: %w", err)
		}
		problems := []error{summary.Error}
		for _, result := range summary.Results {
			if result.Error != "" {
				problems = append(problems, fmt.Errorf("%s: %w", result.Target, n.Store.Outputs.Err(result.Error)))
			}
		}
		return errors.Join(problems...)
	}
}
