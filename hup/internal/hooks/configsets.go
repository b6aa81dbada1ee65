package hooks

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/hpc-agent/hpc-agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// configSetsHook is the hook that updates.configsets stands for. Its action is shown, and done in the pass's own process.
func configSetsHook(settings config.Settings) (Hook, error) {
	resource := settings.Init.Resource
	if settings.Metadata == "" && resource == "" {
		return Hook{}, errors.New("needs to know whose metadata to apply: set init.resource, or metadata")
	}
	return Hook{
		Name: state.ConfigSetsHook, Triggers: []string{PostAdd, PostUpdate}, Path: "Resources." + cmp.Or(resource, OnlyResource) + ".Metadata",
		Action: shellquote.Join("cfn-init", "--configsets="+strings.Join(settings.Updates.ConfigSets, ",")),
	}, nil
}

// applyConfigSets runs an init on the very Metadata that the pass saw. Its commands get the surroundings of a hook's.
func (a *action) applyConfigSets(ctx context.Context, surroundings proc.Command) error {
	n, target := a.node, a.config.Main.Target()
	fetched := node.Fetched{Snapshot: a.snapshot, Stack: a.Reading.Stack, Followed: true, Target: target, Version: a.Reading.Version}
	call := cfninit.Call{
		Target: target, Resource: a.watched.Resource, ConfigSets: a.attempt.Way.Sets,
		Fetch:  func(context.Context) (node.Fetched, error) { return fetched, nil },
		Update: &cfninit.Update{Runner: within{n.Runner, surroundings}, CatchUp: a.catchUp, Move: a.move},
	}
	if a.move != nil {
		if err := a.move.Begin(ctx, call.Update.Runner); err != nil {
			return err
		}
	}
	if err := cfninit.RequireInit(n, a.snapshot); err != nil {
		return err
	}
	child := call.Attempt(n)
	child.Parent = a.attempt.ID
	outcome := call.Run(ctx, change.NewEngine(n), &child, gate.Asked)
	return outcome.Failure
}

// within runs each command as a part of one action.
type within struct {
	proc.Runner
	action proc.Command
}

func (w within) Run(ctx context.Context, command proc.Command) error {
	if command.Env == nil {
		command.Env = w.action.Env
	}
	command.Tag, command.ResetScheduling = w.action.Tag, w.action.ResetScheduling
	return w.Runner.Run(ctx, command)
}

// OnlyConfigSets reports whether the node follows updates.configsets, and has no hook of its own.
func (c Config) OnlyConfigSets() bool {
	return len(c.Hooks) == 1 && c.Hooks[0].Name == state.ConfigSetsHook
}
