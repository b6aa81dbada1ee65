// Package statefile keeps records on disk: whole or not at all, versioned, and under locks.
package statefile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

// Writer replaces a file in a folder that exists.
type Writer func(path string, data []byte, mode fs.FileMode) error

// WriteFile is a Writer after whose return a power loss leaves the new content.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	if err := WriteCopy(path, data, mode); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// WriteCopy is a Writer for what can be written again: a power loss leaves the old content or the new.
func WriteCopy(path string, data []byte, mode fs.FileMode) error {
	return write(path, data, mode, true)
}

// Replace is a Writer that flushes nothing: a power loss may leave the file empty.
func Replace(path string, data []byte, mode fs.FileMode) error { return write(path, data, mode, false) }

func write(path string, data []byte, mode fs.FileMode, durable bool) error {
	dir, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return fmt.Errorf("write %s: %w", path, errors.Unwrap(err))
	}
	defer dir.Close()
	target := atomicfile.Target{Dir: dir, Name: filepath.Base(path), Durable: durable, Traceable: true}
	return target.File(bytes.NewReader(data), atomicfile.Attributes{UID: atomicfile.Creator, GID: atomicfile.Creator, Mode: uint32(mode)})
}

// SyncDir makes the names in a folder survive a power loss.
func SyncDir(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	// Some network file systems cannot sync a folder, and need not.
	if err := folder.Sync(); err != nil && !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}

// MakeDir creates a missing folder with exactly this mode, and missing parents as 0755.
func MakeDir(dir string, mode fs.FileMode) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeDir(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(dir, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := os.Chmod(dir, mode); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(dir))
}
