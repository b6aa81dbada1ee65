package hup

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/hup/internal/hooks"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/move"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// trial is what the loop has found of a rollout's candidate since applying it.
type trial struct {
	polledAt time.Time
	// problem stays until the trial ends, so that a service which systemd keeps restarting cannot pass between two looks.
	problem string
}

// watchServices looks, once for each poll, at the services that a candidate on trial keeps running.
func (l *loop) watchServices(ctx context.Context) {
	poll := l.site.lastPoll
	switch {
	case !poll.Read:
		return
	case !poll.Reading.Watch.Trial || l.state.Passes[state.HooksFeed].Applied.Version != poll.Reading.Version:
		l.trial = trial{}
		return
	case l.working() || poll.PolledAt.Equal(l.trial.polledAt) || l.trial.problem != "":
		return
	}
	l.trial.polledAt = poll.PolledAt
	// A hook that runs no init leaves the services to someone else.
	isApplied := func(s metadata.Snapshot) bool { return state.Digest(s.Metadata) == l.state.LastInit.Digest }
	if !slices.ContainsFunc(slices.Collect(maps.Values(poll.Reading.Snapshots)), isApplied) {
		return
	}
	l.during(ctx, pollTime, func(ctx context.Context) {
		if down := move.ServicesDown(ctx, l.Node, l.state); len(down) > 0 && ctx.Err() == nil {
			l.trial.problem = "since the update, a service has stopped: " + strings.Join(down, ", ")
		}
	})
}

// Differs reports whether a hook's path has another value in the second document than in the first.
func (Hooks) Differs(ctx context.Context, path string, first, second *metadata.Document) bool {
	watched, err := hooks.ParsePath(path)
	if err != nil {
		return true
	}
	value := func(document *metadata.Document) *jsondoc.Value {
		reading, _ := document.Read(ctx, watched.Resource)
		found, _ := watched.Value(reading.Snapshots[watched.Resource]) // nil, as for a path that is absent
		return found
	}
	return !jsondoc.Equal(value(first), value(second))
}
