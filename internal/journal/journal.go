// Package journal keeps what inits have replaced, and puts it back.
//
// It has the first original of each managed path and service, how the last init left each path, and, while
// an update is open, what was there before that update. Only root can read it.
package journal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

// ErrFull matches a write whose earlier content does not fit.
var ErrFull = errors.New("the journal is full")

// Journal serves one init, or one update. Several processes may each have one. It is not safe for concurrent use.
type Journal struct {
	// Replaces, in an update, picks the claims that a new claim on the same path ends.
	Replaces func(Claim) bool

	dir   string
	limit int64
	warn  func(error)

	content
	log logPosition
	// pending is what the current edit has changed, and unused the kept files that it has let go of.
	pending batch
	unused  []string
	// durable asks for the edit to reach the disk, and unflushed says that more than the log has to.
	durable, unflushed bool

	// updating is set between Begin and End. From PutBack on, it is also undoing.
	updating, undoing bool
	// claimed are the paths that this init has claimed.
	claimed map[string]bool
	sharing *sharing
}

// Open touches nothing. Outside an update no fault of the journal fails a write, and warn hears of the first.
func Open(dir string, limit int64, warn func(error)) *Journal {
	return &Journal{dir: dir, limit: limit, warn: warn, content: newContent(), claimed: map[string]bool{}}
}

// Progress is how far the open update has come.
type Progress struct {
	Update string `json:"update,omitempty"`
	// Reached are the configs that it has begun, or has taken something back from.
	Reached []string `json:"reached,omitempty"`
	// Begun are the steps of the commands that it has begun and not undone, in order.
	Begun []string `json:"begun,omitempty"`
}

// Begin opens an update, or takes it up again if it is the open one. Another that is open has had its outcome, and is ended.
func (j *Journal) Begin(ctx context.Context, update string) error {
	j.updating, j.unflushed = true, true // the first flush also covers the documents that an undo needs
	return j.edit(ctx, func() error {
		if j.progress.Update != update {
			j.end()
			j.putProgress(Progress{Update: update})
		}
		return nil
	})
}

// End closes the update, whether it was applied or undone, and lets go of what only an undo needed.
func (j *Journal) End(ctx context.Context) error {
	defer func() { j.updating = false }()
	return j.edit(ctx, func() error {
		j.end()
		return nil
	})
}

func (j *Journal) end() {
	for path, e := range j.paths {
		if e.Before == nil {
			continue
		}
		if before := e.Before; len(e.Claims) == 0 && len(before.Claims) > 0 && before.Image.hasContent() {
			e.Removed = before.Image
		}
		e.Before = nil
		j.put(path, j.tidied(path, e))
	}
	for name, s := range j.services {
		if s.Before != nil {
			j.putService(name, service{Original: s.Original, Released: s.Released}.tidied())
		}
	}
	j.putProgress(Progress{})
	j.evict(0)
}

// Progress is that of the open update.
func (j *Journal) Progress() Progress { return j.progress }

// Reach notes that the update has come to a config.
func (j *Journal) Reach(ctx context.Context, config string) error {
	if j == nil || !j.updating || slices.Contains(j.progress.Reached, config) {
		return nil
	}
	return j.edit(ctx, func() error {
		j.putProgress(Progress{j.progress.Update, append(slices.Clone(j.progress.Reached), config), j.progress.Begun})
		return nil
	})
}

// edit runs change under the lock, on the newest content, and saves what it has changed even if it fails.
func (j *Journal) edit(ctx context.Context, change func() error) error {
	err := j.locked(ctx, change)
	if err == nil || j.updating {
		return err
	}
	j.complain(err)
	return nil
}

func (j *Journal) complain(err error) {
	if j.warn != nil {
		j.warn(err)
		j.warn = nil
	}
}

func (j *Journal) locked(ctx context.Context, change func() error) error {
	if j.log.file == nil {
		if err := j.makeFolder(); err != nil {
			return fmt.Errorf("open the journal: %w", err)
		}
	}
	release, err := statefile.Lock(j.dir+".lock").Wait(ctx, nil)
	if err != nil {
		return err
	}
	defer release()
	if err := j.read(); err != nil {
		return fmt.Errorf("read the journal: %w", err)
	}
	failure := change()
	if err := j.save(); err != nil {
		j.log, j.content = logPosition{}, newContent()
		return errors.Join(failure, fmt.Errorf("write the journal: %w", err))
	}
	return failure
}

// makeFolder leaves the new folder's name to the first flush.
func (j *Journal) makeFolder() error {
	if statefile.Exists(j.keptPath("")) {
		return nil
	}
	if err := statefile.MakeDir(parent(j.dir), 0o755); err != nil {
		return err
	}
	j.unflushed = true
	return os.MkdirAll(j.keptPath(""), 0o700)
}
