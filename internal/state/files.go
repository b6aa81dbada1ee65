package state

import (
	"os"
	"path/filepath"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// Files is the one list of a node's state files and locks.
type Files struct {
	// Dir holds all but other programs' files. RunDir holds what need not outlast a reboot, and what Dir cannot take.
	Dir, RunDir string
	// Document and RunCopy are the two copies of the State.
	Document, RunCopy string
	// Paused is an empty file that exists while there are pauses. Damage to the document cannot erase that.
	Paused string
	// History is what has run: the newer file first.
	History [2]string
	// Journal is the folder of what inits have replaced.
	Journal string
	// Install is what uninstall undoes. It belongs to the image, where the rest belongs to the instance.
	Install string
	// LastReport is a copy of the report that was last sent, which spares the next sender a request.
	LastReport string
	// Leaving is an empty file that a loop leaves at a shutdown, for a worker that reports after it.
	Leaving string

	// HookValues, InitMetadata and PID are the Python tools' files, and Checkpoint is ParallelCluster's.
	HookValues, InitMetadata, PID, Checkpoint string

	// BootLock and InstallLock are held for the whole of that work.
	BootLock, InstallLock statefile.Lock
	// StateLock and ReportLock are held from read to write, so that no update is lost.
	StateLock, ReportLock statefile.Lock
	// RunLock is held by the `run` that follows the hooks, and DaemonLock by the cfn-hup daemon.
	RunLock, DaemonLock statefile.Lock
}

// In is the Files of a node with these paths.
func In(paths config.Paths) Files {
	dir, run := filepath.Join(paths.State, "hpc-agent"), filepath.Join(paths.Run, "hpc-agent")
	lock := func(name string) statefile.Lock { return statefile.Lock(dir + "/" + name + ".lock") }
	return Files{
		Dir: dir, RunDir: run, Document: dir + "/state.json",
		// Two state folders may share one run folder, and must not take each other's copy.
		RunCopy: run + "/state-" + metadata.Digest(dir) + ".json",
		Paused:  dir + "/paused", History: [2]string{dir + "/history.jsonl", dir + "/history.1.jsonl"}, Install: dir + "/install.json",
		Journal: dir + "/journal", LastReport: run + "/report.json", Leaving: run + "/leaving",

		HookValues:   filepath.Join(paths.State, "cfn-hup/data/metadata_db.json"),
		InitMetadata: filepath.Join(paths.State, "cfn-init/data/metadata.json"),
		PID:          filepath.Join(paths.Run, "cfn-hup.pid"),
		Checkpoint:   filepath.Join(paths.Scripts, "update_checkpoint"),

		BootLock: lock("boot"), InstallLock: lock("install"), StateLock: lock("state"), ReportLock: lock("report"),
		RunLock: lock("run"), DaemonLock: lock("daemon"),
	}
}

// PassLock is held for the whole of a pass. ParallelCluster's own update has its own, as no hook may delay it.
func (f Files) PassLock(feed Feed) statefile.Lock {
	if feed == HooksFeed {
		return statefile.Lock(f.Dir + "/pass.lock")
	}
	return statefile.Lock(f.Dir + "/timer-pass.lock")
}

// Exported is the other program's file that has a feed's values.
func (f Files) Exported(feed Feed) string {
	if feed == TriggerFeed {
		return f.Checkpoint
	}
	return f.HookValues
}

// Stamp changes whenever the State is written.
func (f Files) Stamp() string { return statefile.Stamp(f.Dir, f.Document, f.RunCopy) }

// Writable tries the disk that holds the document.
func (f Files) Writable() error {
	const roomForTheDocument = 16 << 10
	if err := statefile.MakeDir(f.Dir, 0o755); err != nil {
		return err
	}
	probe := f.Dir + "/probe"
	defer os.Remove(probe)
	return statefile.WriteFile(probe, make([]byte, roomForTheDocument), 0o600)
}
