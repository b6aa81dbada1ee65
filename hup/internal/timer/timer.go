package timer

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/lownoise"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Timer is ParallelCluster's update trigger, as a feed.Feed. It is not safe for concurrent use.
type Timer struct {
	Layout
	node    *node.Node
	trigger sharedstore.Object
	dna     sharedstore.Folder
	last    sharedstore.Content
}

// Find reads only local files.
func Find(n *node.Node) *Timer {
	t := &Timer{Layout: findLayout(n.Settings), node: n}
	// Neither can fail for an absolute path.
	t.trigger, _ = sharedstore.OpenObject(t.Trigger, n.Access().Access)
	if t.DNA != "" {
		t.dna, _ = sharedstore.OpenFolder(filepath.Dir(t.DNA), n.Access().Access)
	}
	return t
}

// Present reports whether the node has such a timer.
func (t *Timer) Present() bool { return t.present }

// Name implements feed.Feed.
func (t *Timer) Name() state.Feed { return state.TriggerFeed }

// asLaunched is how the empty trigger is shown.
const asLaunched = "as-launched"

// Poll reads the trigger.
func (t *Timer) Poll(ctx context.Context) feed.Input {
	in := feed.Input{PolledAt: time.Now(), Config: t.Action, Resources: []string{filepath.Base(t.Trigger)}}
	version, err := t.read(ctx)
	if err != nil {
		in.ReadError = t.node.Masker.Mask(err.Error())
		return in
	}
	in.Node, in.Value, in.Read = t.node.ID(ctx, false), version, true
	in.Reading = metadata.Reading{Stack: t.node.Settings.Image.Cluster, Version: cmp.Or(textfile.Printable(version), asLaunched)}
	return in
}

func (t *Timer) read(ctx context.Context) (string, error) {
	const longestVersion = 1024
	content, err := t.trigger.Get(ctx, t.last.Tag)
	if errors.Is(err, sharedstore.ErrUnchanged) {
		content = t.last
	} else if err != nil {
		return "", fmt.Errorf("cannot read ParallelCluster's update trigger: %w", err)
	}
	if len(content.Text) > longestVersion {
		return "", fmt.Errorf("%s is too long for a version of the cluster's configuration", t.Trigger)
	}
	t.last = content
	return strings.TrimRight(string(content.Text), "\n"), nil
}

func (t *Timer) readCheckpoint() string {
	return strings.TrimRight(readText(t.node.Files.Checkpoint), "\n")
}

// Review implements feed.Feed. Any difference is a change: a rollback writes an older version.
func (t *Timer) Review(in feed.Input, s *state.State) []feed.Item {
	item := feed.Item{Target: state.TriggerTarget(), Unread: !in.Read}
	written := t.readCheckpoint()
	if s.Checkpoint.Replaces != statefile.Stamp(t.node.Files.Checkpoint) && written != s.Checkpoint.Version {
		// ParallelCluster's own script has been at work. It leaves a blank after a failure, which mends nothing.
		s.Checkpoint = state.Checkpoint{Version: written}
		if written != "" {
			s.DropTarget(item.Target)
		}
	}
	open := s.Open(item.Target)
	if in.Read && (open != nil || !s.Checkpoint.Known || s.Checkpoint.Version != in.Value) {
		item.Due = (&update{Timer: t, version: in.Value, stored: s.Checkpoint}).due(open, s.Passes[state.TriggerFeed])
	}
	return []feed.Item{item}
}

// Export implements feed.Feed.
func (t *Timer) Export(s *state.State) error {
	path := t.node.Files.Checkpoint
	if s.Checkpoint.Replaces != statefile.Stamp(path) || t.readCheckpoint() == s.Checkpoint.Version {
		return nil
	}
	if err := statefile.MakeDir(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return statefile.WriteCopy(path, []byte(s.Checkpoint.Version+"\n"), 0o644)
}

// guessTimeout is how long a DNA file is waited for if its name is only our guess. It leaves the action,
// which knows better, most of the 15 minutes.
const guessTimeout = 5 * time.Minute

// Ready says what the action would wait for, going by the last pass. While it waited, it would miss a rollback.
func (t *Timer) Ready(ctx context.Context, last state.Pass) state.Wait {
	waitedEnough := last.Wait.For == state.ForFile && time.Since(last.WaitSince).Abs() > guessTimeout
	if t.dna == nil || t.dnaGuessed && waitedEnough {
		return state.Wait{}
	}
	if _, err := t.dna.Get(ctx, filepath.Base(t.DNA)); errors.Is(err, fs.ErrNotExist) || errors.Is(err, sharedstore.ErrBlocked) {
		return state.Wait{For: state.ForFile, Reason: "the head node has not shared " + t.DNA + " yet"}
	}
	return state.Wait{}
}

// RunScript is for when we cannot stand in for the timer. It fails with change.ErrStale while an earlier run lasts.
func (t *Timer) RunScript(ctx context.Context) error {
	ctx, cancel := fault.WithTimeout(ctx, t.node.Settings.Timeout)
	defer cancel()
	// The script needs no state disk, so no other fault of the lock stops it.
	release, err := t.node.Files.PassLock(state.TriggerFeed).Try()
	if errors.Is(err, statefile.ErrBusy) {
		return change.ErrStale
	} else if err == nil {
		defer release()
	}
	if s, _ := t.node.Store.Load(ctx); gate.Pausing(s, time.Now()).For != "" {
		return nil
	}
	if err := t.run(ctx, t.Script, rand.Text()); err != nil {
		return fmt.Errorf("%s: %w", t.Script, err)
	}
	return nil
}

// run sends a script's output to where the timer's unit would.
func (t *Timer) run(ctx context.Context, script, tag string) error {
	env := append(proc.Without(proc.Environ(), lownoise.GoVariables()...), t.node.Settings.Env()...)
	command := proc.Command{Args: proc.Shell(script), Env: env, Tag: tag, ResetScheduling: t.node.InWorker}
	if log, err := logs.Append(t.Log); err == nil {
		defer log.Close()
		command.Output = log
	}
	return t.node.Runner.Run(ctx, command)
}
