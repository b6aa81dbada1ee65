package apply

import (
	"os"
	"path/filepath"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
)

// folders opens the parents of a section's files. The flush that ends an init makes their new names durable.
type folders struct {
	open     *os.Root
	openPath string
}

// target makes the missing parents of path, with the umask.
func (f *folders) target(path string) (atomicfile.Target, error) {
	dir, name := filepath.Split(path)
	if f.open == nil || dir != f.openPath {
		f.close()
		err := os.MkdirAll(dir+".", 0o777) // with the dot, a file in the way is "not a directory"
		if err == nil {
			f.open, err = os.OpenRoot(dir)
		}
		if err != nil {
			return atomicfile.Target{}, err
		}
		f.openPath = dir
	}
	return atomicfile.Target{Dir: f.open, Name: name, Backup: true, BackupName: backupName(path), Durable: true}, nil
}

func (f *folders) close() {
	if f.open != nil {
		_ = f.open.Close()
		f.open = nil
	}
}
