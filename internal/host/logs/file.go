package logs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
)

const (
	rotateAt = 5 << 20
	keep     = 5
)

// file appends to a log that several processes share and that logrotate may truncate or move.
// It is opened at the first line, so a run that logs nothing touches nothing.
type file struct {
	path     string
	fallback io.Writer
	// protect narrows the logs that others have left, before this one is opened.
	protect func()

	mu      sync.Mutex
	open    *os.File
	info    os.FileInfo
	noticed bool
}

func (f *file) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.prepare(len(line)); err != nil {
		if !f.noticed {
			f.noticed = true
			fmt.Fprintf(f.fallback, "Could not open %s for logging (%v); using stderr instead.\n", f.path, err)
		}
		return f.fallback.Write(line)
	}
	return f.open.Write(line)
}

func (f *file) prepare(incoming int) error {
	current, err := os.Stat(f.path)
	if err == nil && current.Size() > 0 && current.Size()+int64(incoming) > rotateAt {
		f.rotate(current)
	} else if err == nil && f.open != nil && os.SameFile(current, f.info) && current.Mode() == f.info.Mode() {
		return nil
	}
	f.closeFile()
	f.protect()
	if f.open, err = Append(f.path); err != nil {
		return err
	}
	f.info, err = f.open.Stat()
	return err
}

// rotate moves the full log away, unless another process is doing so or has. Rotating twice would
// push a nearly empty file through the five that are kept. The lock is the log's own and is never
// waited for, as any reader can take it.
func (f *file) rotate(full os.FileInfo) {
	lock, err := os.Open(f.path)
	if err != nil {
		return
	}
	defer lock.Close()
	if errors.Is(syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		return
	}
	if current, err := os.Stat(f.path); err != nil || !os.SameFile(current, full) {
		return
	}
	for n := keep - 1; n > 0; n-- {
		_ = os.Rename(fmt.Sprintf("%s.%d", f.path, n), fmt.Sprintf("%s.%d", f.path, n+1))
	}
	_ = os.Rename(f.path, f.path+".1")
}

func (f *file) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closeFile()
}

func (f *file) closeFile() {
	if f.open != nil {
		_ = f.open.Close()
		f.open = nil
	}
}
