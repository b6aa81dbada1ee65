package hooks

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/hup/internal/feed"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// world is a node with two hooks, each of which copies one key of the metadata onto the node.
// The real Pass runs in it, on real files; the world decides what goes wrong.
type world struct {
	random *rand.Rand
	node   *node.Node
	now    time.Time
	// wanted is the metadata and applied is the node, by hook. "" is absent.
	wanted, applied map[string]string
	cached          func()
	runs            int
	faulty          bool
	// fuse counts down the write points, and the pass is killed at zero.
	fuse int
	// commitFirst plants the fault that the model must be able to find.
	commitFirst bool
	// passing is set while a pass runs, and flushed are the blobs that would outlast a power cut.
	passing bool
	flushed []string
	story   []string
}

var histories = flag.Uint64("histories", 150, "how many random histories the model test tries")

type killed struct{}

func hookNames() []string { return []string{"a", "b"} }

func newWorld(dir string, seed uint64) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1_800_000_000, 0), wanted: map[string]string{}, applied: map[string]string{},
		node: node.New(config.Settings{NodeID: "n", Paths: config.Paths{State: dir, Run: dir + "/run"}}, node.Logging{NoFiles: true}),
	}
	w.node.Runner, w.node.Store.Write = w, w.write
	w.node.Store.Now, w.node.Store.Alive = func() time.Time { return w.now }, func(proc.ID) bool { return w.passing }
	return w
}

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
}

func (w *world) chance(percent int) bool { return w.faulty && w.random.IntN(100) < percent }

func (w *world) mayDie(where string) {
	if w.fuse--; w.fuse == 0 {
		w.tell("killed %s", where)
		panic(killed{})
	}
}

func (w *world) write(path string, data []byte, mode fs.FileMode) error {
	w.mayDie("before writing " + path)
	if w.chance(4) {
		w.tell("disk full at %s", path)
		return syscall.ENOSPC
	}
	if err := os.WriteFile(path, data, mode); err != nil {
		return err
	}
	w.mayDie("after writing " + path)
	return nil
}

// Run is the hooks' action.
func (w *world) Run(ctx context.Context, command proc.Command) error {
	name, value := command.Args[2], ""
	for _, entry := range command.Env {
		if text, ok := strings.CutPrefix(entry, "CFN_NEW_METADATA="); ok {
			value = text
		}
	}
	if w.commitFirst {
		_ = w.node.Store.Update(ctx, func(s *state.State) {
			values{w.node, s}.set(hookOf(name), jsondoc.NewString(value))
			s.Attempts = nil
		})
	}
	w.runs++
	w.tell("%s applies %q", name, value)
	w.mayDie("before the action")
	w.applied[name] = "half of " + value
	w.mayDie("in the action")
	if w.chance(25) {
		w.tell("it fails")
		return &proc.ExitError{Status: 1}
	}
	w.cached = func() { w.applied[name] = value }
	w.mayDie("after the action")
	return nil
}

// flush is what makes an action's work outlast a kill, which here is as bad as a power loss.
func (w *world) flush(context.Context) error {
	w.cached()
	w.flushed, _ = w.node.Store.Blobs.Paths()
	w.mayDie("after the flush")
	return nil
}

func hookOf(name string) Hook {
	return Hook{Name: name, Triggers: []string{PostAdd, PostUpdate, PostRemove}, Path: "Resources.R.Metadata." + name, Action: name}
}

func (w *world) poll(status string) {
	document, configured := jsondoc.NewMap(), Config{}
	for _, name := range hookNames() {
		document.Set(name, jsondoc.NewString(w.wanted[name]))
		configured.Hooks = append(configured.Hooks, hookOf(name))
	}
	in := feed.Input{Read: true, Resources: []string{"R"}, Backoff: state.NewBackoff(time.Minute, 0), Reading: metadata.Reading{
		Version:   metadata.Digest(document.Canonical(), status),
		Snapshots: map[string]metadata.Snapshot{"R": {Resource: "R", Metadata: document, Status: status}},
	}}
	defer func() {
		w.passing = false
		if cause := recover(); cause != nil && cause != (killed{}) {
			panic(cause)
		} else if cause != nil && w.chance(50) {
			w.cutPower()
		}
	}()
	w.tell("poll %v %s", w.wanted, status)
	ctx, engine := context.Background(), change.NewEngine(w.node)
	engine.Flush = w.flush
	// As the loop does, so that a pass wrongly thought needless is a lost update too.
	s, _ := w.node.Store.Load(ctx)
	if s.Unsaved {
		_ = w.node.Store.Save(ctx)
	}
	if in.Needed(w.node, s, state.HooksFeed) {
		w.passing = true
		pass := feed.Pass{Engine: engine, Feed: Feed{Node: w.node, Feed: state.HooksFeed, Config: configured}}
		_ = pass.Run(ctx, func(context.Context) (feed.Input, error) { return in, nil })
	}
}

// cutPower loses the run folder, and empties the blobs that no flush has reached.
func (w *world) cutPower() {
	w.tell("it was a power cut")
	_ = os.RemoveAll(w.node.Files.RunDir)
	blobs, _ := w.node.Store.Blobs.Paths()
	for _, path := range state.Without(blobs, w.flushed) {
		_ = os.Truncate(path, 0)
	}
}

// update picks among few values, so that rollbacks and removals are common.
func (w *world) update() {
	w.wanted[hookNames()[w.random.IntN(2)]] = []string{"", "A", "B", "C"}[w.random.IntN(4)]
}

func (w *world) damage() {
	files := w.node.Files
	blobs, _ := w.node.Store.Blobs.Paths()
	for _, path := range append(blobs, files.HookValues, files.Document, files.RunCopy) {
		if text, err := os.ReadFile(path); err == nil && w.chance(50) {
			w.tell("damage %s", path)
			_ = os.WriteFile(path, [][]byte{text[:len(text)/2], []byte("null"), []byte("\x00\xff")}[w.random.IntN(3)], 0o600)
		}
	}
}

// suffer runs a random history of faults, lets them stop, and checks the guarantee.
func (w *world) suffer() error {
	w.faulty = true
	for range 12 {
		if w.chance(60) {
			w.update()
		}
		if w.chance(8) {
			w.damage()
		}
		if w.now = w.now.Add(time.Minute); w.chance(10) {
			w.now = w.now.Add(time.Duration(w.random.IntN(2000)-1000) * time.Hour)
		}
		if w.fuse = 0; w.chance(50) {
			w.fuse = 1 + w.random.IntN(30)
		}
		status := "UPDATE_COMPLETE"
		if w.chance(10) {
			status = "UPDATE_IN_PROGRESS"
		}
		w.poll(status)
	}
	w.faulty, w.fuse = false, 0
	for range 2 {
		w.now = w.now.Add(state.LongestDelay)
		w.poll("UPDATE_COMPLETE")
	}
	runs := w.runs
	w.poll("UPDATE_COMPLETE")
	if runs != w.runs {
		return errors.New("a settled node ran a hook again")
	}
	return w.converged()
}

func (w *world) converged() error {
	for _, name := range hookNames() {
		if w.applied[name] != w.wanted[name] {
			return fmt.Errorf("%s has %q, not %q, after:\n%s", name, w.applied[name], w.wanted[name], strings.Join(w.story, "\n"))
		}
	}
	return nil
}

func TestNodeEndsOnNewestMetadataWhateverGoesWrong(t *testing.T) {
	t.Parallel()
	for seed := range *histories {
		w := newWorld(t.TempDir(), seed)
		require.NoError(t, w.suffer(), "seed %d", seed)
	}
}

func TestModelCatchesStateCommittedBeforeTheAction(t *testing.T) {
	t.Parallel()
	for seed := range uint64(100) {
		w := newWorld(t.TempDir(), seed)
		w.commitFirst = true
		if err := w.suffer(); err != nil {
			require.ErrorContains(t, err, ", not ")
			return
		}
	}
	t.Fatal("the model found no lost update")
}

func TestKillAtEveryWritePointThenRollBackOrGoOn(t *testing.T) {
	t.Parallel()
	for _, next := range []string{"A", "B", "C", ""} {
		for point := 1; ; point++ {
			w := newWorld(t.TempDir(), 0)
			w.wanted["a"] = "A"
			w.poll("UPDATE_COMPLETE")
			w.wanted["a"], w.fuse = "B", point
			w.poll("UPDATE_COMPLETE")
			survived := !slices.ContainsFunc(w.story, func(line string) bool { return strings.HasPrefix(line, "killed") })
			w.wanted["a"], w.fuse = next, 0
			w.poll("UPDATE_COMPLETE")
			require.NoError(t, w.converged())
			if survived {
				require.Greater(t, point, 8, "the pass has fewer write points than expected")
				break
			}
		}
	}
}

func TestWithoutFaultsEachChangeFiresOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t.TempDir(), 1)
	changes := 0
	for range 200 {
		before := fmt.Sprint(w.wanted["a"], ",", w.wanted["b"])
		if w.update(); fmt.Sprint(w.wanted["a"], ",", w.wanted["b"]) != before {
			changes++
		}
		w.poll("UPDATE_COMPLETE")
		require.NoError(t, w.converged())
		require.Equal(t, changes, w.runs)
	}
}

func TestBackoffTriesEarlyAndNeverWaitsLong(t *testing.T) {
	t.Parallel()
	backoff, start := state.NewBackoff(15*time.Minute, 0), time.Unix(0, 0)
	var tries []time.Duration
	for failed := (state.Attempt{Ended: start}); len(tries) < 100; {
		tries = append(tries, failed.Ended.Sub(start))
		failed.Failures++
		failed.Ended = backoff.Next(failed, failed.Ended)
	}
	require.Equal(t, []time.Duration{0, 30 * time.Second, 90 * time.Second, 210 * time.Second, 450 * time.Second}, tries[:5])
	require.Equal(t, 30*time.Minute, tries[99]-tries[98])
}
