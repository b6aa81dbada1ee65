package pcupdate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/lownoise"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Timer is the trigger as a metadata.Source, and the action as a hook.Driver. It is not safe for concurrent use.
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
func (t *Timer) Present() bool { return t.present || t.Followed() }

// Followed reports whether our loop has taken the timer over.
func (t *Timer) Followed() bool {
	return statefile.Exists(t.node.Files.Loop(record.Timer).Path) || statefile.Exists(t.node.Files.Timer.Journals[0])
}

// Config has the one hook. Any difference is a change: a rollback writes an older version.
func (t *Timer) Config() hook.Config {
	return hook.Config{Hooks: []hook.Hook{{
		Name: hook.TimerName, Path: hook.TimerPath, Triggers: []string{hook.PostAdd, hook.PostUpdate, hook.PostRemove},
		Action: "exec " + shellquote.Join(t.Action),
	}}}
}

// Read implements metadata.Source.
func (t *Timer) Read(ctx context.Context, resources ...string) (metadata.Reading, error) {
	const longestVersion = 1024
	content, err := t.trigger.Get(ctx, t.last.Tag)
	if errors.Is(err, sharedstore.ErrUnchanged) {
		content = t.last
	} else if err != nil {
		return metadata.Reading{}, fmt.Errorf("cannot read ParallelCluster's update trigger: %w", err)
	}
	if len(content.Text) > longestVersion {
		return metadata.Reading{}, fmt.Errorf("%s is too long for a version of the cluster's configuration", t.Trigger)
	}
	t.last = content
	version := strings.TrimRight(string(content.Text), "\n")
	return metadata.Reading{
		Stack: t.node.Settings.Image.Cluster, Version: cmp.Or(textfile.Printable(version), "as-launched"),
		Snapshots: map[string]metadata.Snapshot{resources[0]: {Resource: resources[0], Metadata: jsondoc.NewString(version)}},
	}, nil
}

// guessPatience is how long a DNA file is waited for if its name is only our guess. It leaves the action,
// which knows better, most of the 15 minutes.
const guessPatience = 5 * time.Minute

func (t *Timer) waited() time.Duration {
	if last, _ := t.node.Files.Timer.Pass.Load(); last.Wait.For == record.ForFile {
		return time.Since(last.At)
	}
	return 0
}

// Ready implements hook.Driver. An action that is already waiting for the file would miss a rollback.
func (t *Timer) Ready(ctx context.Context) record.Wait {
	if t.dna == nil || t.dnaGuessed && t.waited() > guessPatience {
		return record.Wait{}
	}
	if _, err := t.dna.Get(ctx, filepath.Base(t.DNA)); errors.Is(err, fs.ErrNotExist) || errors.Is(err, sharedstore.ErrBlocked) {
		return record.Wait{For: record.ForFile, Reason: "the head node has not shared " + t.DNA + " yet"}
	}
	return record.Wait{}
}

// Run implements hook.Driver. The action exits 0 even if Chef fails, so the node's own acknowledgement decides.
func (t *Timer) Run(ctx context.Context, command proc.Command) error {
	var version string
	for _, entry := range command.Env {
		if value, found := strings.CutPrefix(entry, "CFN_NEW_"+hook.MetadataKind+"="); found {
			version = value
		}
	}
	chef := markChefLog(t.node.Settings.Paths)
	err := t.logged(ctx, command)
	if err == nil {
		err = t.confirm(ctx, version)
	}
	if lines, output := chef.since(); err != nil && lines != "" {
		err = fault.WithPrivate(err, fault.Private{Text: "\n" + chef.path + " ends:\n" + lines, Output: output})
	}
	return err
}

// RunScript is for a layout that we do not know. It fails with hook.ErrOvertaken while an earlier run lasts.
func (t *Timer) RunScript(ctx context.Context) error {
	ctx, cancel := fault.WithTimeout(ctx, t.node.Settings.Timeout)
	defer cancel()
	// The script needs no state disk, so no other fault of the lock stops it.
	if release, err := t.node.Files.Timer.PassLock.Try(); err == nil {
		defer release()
	} else if errors.Is(err, statefile.ErrBusy) {
		return hook.ErrOvertaken
	}
	if gate.Pausing(ctx, t.node).For != "" {
		return nil
	}
	command := proc.Command{Args: proc.Shell(t.Script), Env: proc.Without(proc.Environ(), lownoise.GoVariables()...), Tag: rand.Text(), ResetScheduling: true}
	if err := t.logged(ctx, command); err != nil {
		return fmt.Errorf("%s: %w", t.Script, err)
	}
	return nil
}

// logged sends a command's output to where the timer's unit would.
func (t *Timer) logged(ctx context.Context, command proc.Command) error {
	if log, err := os.OpenFile(t.Log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644); err == nil {
		defer log.Close()
		command.Output = log
	}
	return t.node.Runner.Run(ctx, command)
}
