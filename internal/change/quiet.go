package change

import (
	"context"
	"sync"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// AwaitQuiet returns once no update is changing the node. After a pause has been recorded, none starts again.
func AwaitQuiet(ctx context.Context, n *node.Node, waiting func()) error {
	waiting = sync.OnceFunc(waiting)
	// A pass may have been admitted just before the pause.
	for _, feed := range state.HookFeeds() {
		release, err := n.Files.PassLock(feed).Wait(ctx, waiting)
		if err != nil {
			return err
		}
		release()
	}
	err := retry.Backoff{First: 20 * time.Millisecond, Longest: time.Second}.Until(ctx, func() bool {
		s, _ := n.Store.Load(ctx)
		busy := s.Any(func(a state.Attempt) bool { return a.Gated && a.Running() && !Inside(a) })
		if busy {
			waiting()
		}
		return !busy
	})
	if err != nil {
		return err
	}
	return NewEngine(n).EndOrphans(ctx)
}
