package statefile

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

// ErrBusy means that another process holds a lock.
var ErrBusy = errors.New("held by another process")

// Lock is the path of a file lock. It dies with its process, and no child inherits it.
type Lock string

// Wait takes the lock, calling waiting once if another process has it.
func (l Lock) Wait(ctx context.Context, waiting func()) (release func(), err error) {
	cause := retry.Backoff{First: 2 * time.Millisecond, Longest: time.Second}.Until(ctx, func() bool {
		release, err = l.Try()
		if errors.Is(err, ErrBusy) && waiting != nil {
			waiting()
			waiting = nil
		}
		return !errors.Is(err, ErrBusy)
	})
	if cause != nil {
		return nil, fmt.Errorf("%w: %w", cause, err)
	}
	return release, err
}

// Try takes the lock or fails with ErrBusy.
func (l Lock) Try() (release func(), _ error) {
	if err := MakeDir(filepath.Dir(string(l)), 0o755); err != nil {
		return nil, err
	}
	// Private, or any user could stop updates by holding it.
	file := flock.New(string(l), flock.SetPermissions(0o600))
	taken, err := file.TryLock()
	if err == nil && !taken {
		err = ErrBusy
	}
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", l, err)
	}
	return func() { _ = file.Close() }, nil
}
