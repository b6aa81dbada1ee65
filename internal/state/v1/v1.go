// Package v1 alone knows the many files in which releases 601cd46 and e8a4c51 kept a node's state, and imports them.
package v1

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

const (
	// retired is the folder that takes the files once they are imported. A downgrade needs them.
	retired = "v1"
	// handover has what this release's cfn-init and cfn-signal did in an old loop's hooks, one attempt a line.
	handover = "handover.jsonl"
)

func roles() []state.Role {
	return []state.Role{state.Daemon, state.Runner, state.Service, state.Timer}
}

func isOld(name string) bool {
	switch name {
	case "boot.json", "init.json", "backlog.json", "applied.json", "last-init.json", "seeds", "pauses.json", "hold.json",
		"pass.json", "hooks.json", "hooks.copy.json", "hooks.notes", "timer-pass.json", "timer.json", "timer.copy.json", handover:
		return true
	}
	return strings.HasPrefix(name, "loop-")
}

// Files implements state.Earlier.
type Files struct {
	Store *state.Store
	Paths config.Paths
}

// Among implements state.Earlier.
func (Files) Among(names []string) bool { return slices.ContainsFunc(names, isOld) }

func (f Files) path(name string) string { return filepath.Join(f.Store.Files.Dir, name) }

// load prefers the copy in the run folder, which a full disk has left newer.
func load[T any](f Files, name string) (T, error) {
	spare, err := statefile.Record[T]{Path: filepath.Join(f.Store.Files.RunDir, name+".spare.json"), Version: 1}.Load()
	if err == nil {
		return spare, nil
	}
	return statefile.Record[T]{Path: f.path(name + ".json"), Version: 1}.Load()
}

// Claim implements state.Earlier. An old loop would write its files again, and run its hooks again if they were gone.
func (f Files) Claim() (release func(), err error) {
	if err := f.oldLoop(); err != nil {
		return nil, err
	}
	var releases []func()
	release = func() {
		for _, unlock := range releases {
			unlock()
		}
	}
	for _, name := range []string{"pass", "timer-pass", "boot", "init", "backlog"} {
		unlock, err := statefile.Lock(f.path(name + ".lock")).Try()
		if errors.Is(err, statefile.ErrBusy) {
			release()
			return nil, fmt.Errorf("%w, and is changing the node; try again when it has finished", state.ErrOldLoop)
		} else if err == nil {
			releases = append(releases, unlock)
		}
	}
	return release, nil
}

// oldLoop names the restart of each old loop that lives.
func (f Files) oldLoop() error {
	var restarts []string
	for _, role := range roles() {
		loop, err := load[state.Loop](f, "loop-"+string(role))
		if err == nil && loop.Process.Alive() {
			restarts = append(restarts, fmt.Sprintf("process %d with `%s`", loop.Process.PID, loop.Command("restart", f.Paths)))
		}
	}
	if len(restarts) == 0 {
		return nil
	}
	return fmt.Errorf("%w; restart %s", state.ErrOldLoop, strings.Join(restarts, ", and "))
}

// Retire implements state.Earlier. The folder is private, as the files hold commands' output.
func (f Files) Retire() error {
	files, outputs := f.Store.Files, outputs{f.Store.Outputs.Put}
	for _, path := range files.History {
		outputs.moveOutOfHistory(path)
	}
	_ = os.Remove(files.LastReport)
	spares, _ := filepath.Glob(filepath.Join(files.RunDir, "*.spare.json"))
	for _, path := range spares {
		_ = os.Remove(path)
	}
	// A killed action has left its copy of the document there.
	_, _ = os.RemoveAll(f.path("actions")), os.RemoveAll(f.path("timer-actions"))
	entries, err := os.ReadDir(files.Dir)
	err = cmp.Or(err, statefile.MakeDir(f.path(retired), 0o700))
	for _, entry := range entries {
		if name := entry.Name(); err == nil && isOld(name) {
			_ = os.RemoveAll(f.path(retired + "/" + name))
			err = os.Rename(f.path(name), f.path(retired+"/"+name))
		}
	}
	_ = os.Remove(f.path(retired + "/" + handover))
	return err
}

func handedLine() statefile.Record[state.Attempt] { return statefile.Record[state.Attempt]{Version: 2} }

// Hand implements state.Earlier.
func (f Files) Hand(a state.Attempt) error {
	line, err := handedLine().Encode(a)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(f.path(handover), os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_SYNC, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	return cmp.Or(err, file.Close())
}

// Entry implements state.Earlier.
func (f Files) Entry(entry state.Entry) state.Entry { return outputs{f.hold}.moveOutOfEntry(entry) }

// hold keeps output in memory, and only for a process that could read it after the import.
func (f Files) hold(part fault.Private) string {
	if unix.Access(f.Store.Files.Dir, unix.W_OK) != nil {
		return ""
	}
	return f.Store.Outputs.Hold(part)
}

// reader serves one Read.
type reader struct {
	Files
	outputs
	s    *state.State
	owns func(statefile.NodeID) bool
	put  func(*jsondoc.Value) state.BlobID
	// newer is set for a file of a format that no release wrote.
	newer error
}

// Read implements state.Earlier.
func (f Files) Read(s *state.State, owns func(statefile.NodeID) bool, forKeeps bool) error {
	r := &reader{Files: f, outputs: outputs{f.hold}, s: s, owns: owns, put: f.Store.Blobs.Hold}
	if forKeeps {
		r.outputs, r.put = outputs{f.Store.Outputs.Put}, f.Store.Blobs.Put
	} else {
		s.OldLoop = f.oldLoop()
	}
	r.readBacklog()
	r.readLastInit()
	r.readBaselines()
	r.readHooks()
	r.readTimer()
	r.readHandover()
	r.readGate()
	for _, role := range roles() {
		if loop, err := load[state.Loop](f, "loop-"+string(role)); err == nil {
			loop.Error = r.moveOut(loop.Error)
			s.Loops = append(s.Loops, loop)
		}
	}
	return r.newer
}

// signed is the start of every record that belongs to one instance.
type signed struct {
	Node statefile.NodeID `json:"node"`
}

func (s signed) writer() statefile.NodeID { return s.Node }

// own loads a record. One that came with a cloned image counts as missing.
func own[T interface{ writer() statefile.NodeID }](r *reader, name string) (T, error) {
	var none T
	record, err := load[T](r.Files, name)
	switch id := record.writer(); {
	case errors.Is(err, statefile.ErrNewer):
		r.newer = err
	case err == nil && !r.owns(id):
		return none, errCloned
	case r.s.Node.Value == "" || id.Kind == statefile.InstanceID:
		r.s.Node = id
	}
	return record, err
}

var errCloned = fmt.Errorf("it came with the image: %w", fs.ErrNotExist)

func (r *reader) readGate() {
	pauses, err := own[struct {
		signed
		Pauses []state.Pause `json:"pauses"`
	}](r, "pauses")
	if err == nil {
		r.s.Pauses = pauses.Pauses
	} else if !errors.Is(err, fs.ErrNotExist) {
		r.s.Pauses = []state.Pause{state.LostPause(time.Now())}
	}
	hold, err := own[struct {
		signed
		state.Hold
		Spool string `json:"spool"`
	}](r, "hold")
	if !errors.Is(err, fs.ErrNotExist) {
		r.s.Hold, r.s.Slurm = &hold.Hold, state.Slurm{Compute: true, Spool: hold.Spool}
	}
}

func (r *reader) readHandover() {
	text, _ := statefile.ReadFile(r.path(handover))
	results := slices.Concat(r.s.Results(state.HooksFeed, time.Now()), r.s.Results(state.ClusterHookFeed, time.Now()))
	for line := range bytes.Lines(text) {
		a, err := handedLine().Decode(line)
		rerun := slices.ContainsFunc(results, func(hook state.Result) bool {
			return hook.Source == a.Hook && !hook.Unfinished && hook.LastRun.After(a.Ended)
		})
		if err == nil && (a.Kind != state.Signal || !rerun) {
			r.settle(a)
		}
	}
}

// settle gives each attempt a Sequence of its own, as the old files had only their order.
func (r *reader) settle(a state.Attempt) {
	r.s.Sequence++
	r.s.Settle(a)
}
