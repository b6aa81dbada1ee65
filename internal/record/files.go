// Package record is what a node keeps on disk: where each file lies, and what it holds.
package record

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

// Files is the one list of a node's state files and locks.
type Files struct {
	// Boot is the last `once`, or the stages of `run`. Init is the last cfn-init.
	Boot, Init statefile.Record[Run]
	// Backlog is the work, other than hooks, that has begun and has not succeeded.
	Backlog statefile.Record[Backlog]
	// History is what has run: the newer file first.
	History [2]string
	// Outputs is what failed commands printed.
	Outputs Outputs
	// Applied is only read. Release 0.1.0 kept there what the Backlog now has.
	Applied statefile.Record[Applied]
	// Track is that of the hooks, and Timer that of ParallelCluster's update trigger.
	Track
	Timer Track
	// Pauses hold updates back, and Hold is the reservation that keeps jobs off the node.
	Pauses statefile.Record[Pauses]
	Hold   statefile.Record[Hold]
	// InitMetadata and PID are the Python tools' files.
	InitMetadata, PID string
	// Install is what uninstall undoes. It belongs to the image, where the rest belongs to the instance.
	Install string

	// BootLock and InstallLock are held for the whole of that work. Running inits share InitLock.
	BootLock, InstallLock, InitLock statefile.Lock
	// BacklogLock and ReportLock are held from reading to writing, so that no process undoes another's newer word.
	BacklogLock, ReportLock statefile.Lock
	// RunLock is held by the `run` that follows the hooks, and DaemonLock by the cfn-hup daemon.
	RunLock, DaemonLock statefile.Lock

	// LastReport is a copy of the report that was last sent, which spares the next sender a request.
	LastReport string
	// Leaving is an empty file that a loop leaves at a shutdown, for a worker that reports after it.
	Leaving string

	// Dir holds all but the Python tools' files. SpareDir takes records while Dir is full or read-only.
	Dir, SpareDir string
}

// Track is the state that one kind of pass keeps.
type Track struct {
	Pass statefile.Record[Pass]
	// HookValues is what has been applied, in the format of the program that we stand in for.
	HookValues string
	// Journals are two copies of the open attempts and the values.
	Journals [2]string
	// Notes is a folder of changes that the Journals lack as yet. Only a long pass uses it.
	Notes string
	// Baselines is a folder of what inits have applied outside the hooks. The timer has none.
	Baselines string
	// Exchanges is a folder of what a running action reads.
	Exchanges string
	// PassLock is held for the whole of a pass. The timer has its own, as no hook may delay ParallelCluster's update.
	PassLock statefile.Lock
}

// In is the Files of a node with these paths.
func In(paths config.Paths) Files {
	dir := filepath.Join(paths.State, "hpc-agent")
	own := func(name string) string { return dir + "/" + name }
	lock := func(name string) statefile.Lock { return statefile.Lock(own(name + ".lock")) }
	f := Files{
		Dir: dir, SpareDir: filepath.Join(paths.Run, "hpc-agent"),
		History: [2]string{own("history.jsonl"), own("history.1.jsonl")},

		Install: own("install.json"),

		InitMetadata: filepath.Join(paths.State, "cfn-init/data/metadata.json"),
		PID:          filepath.Join(paths.Run, "cfn-hup.pid"),

		BootLock: lock("boot"), InstallLock: lock("install"), InitLock: lock("init"),
		RunLock: lock("run"), DaemonLock: lock("daemon"), BacklogLock: lock("backlog"), ReportLock: lock("report"),
	}
	f.Outputs = Outputs{parents: [2]string{f.Dir, f.SpareDir}, salt: rand.Text()}
	f.LastReport, f.Leaving = f.SpareDir+"/report.json", f.SpareDir+"/leaving"
	f.Boot, f.Init, f.Backlog = version1[Run](f, "boot"), version1[Run](f, "init"), version1[Backlog](f, "backlog")
	f.Applied, f.Pauses, f.Hold = version1[Applied](f, "applied"), version1[Pauses](f, "pauses"), version1[Hold](f, "hold")
	track := func(name, pass, actions, values string) Track {
		return Track{
			Pass: version1[Pass](f, pass), HookValues: values, Journals: [2]string{own(name + ".json"), own(name + ".copy.json")},
			Notes: own(name + ".notes"), Exchanges: own(actions), PassLock: lock(pass),
		}
	}
	f.Track = track("hooks", "pass", "actions", filepath.Join(paths.State, "cfn-hup/data/metadata_db.json"))
	f.Baselines = own("seeds")
	f.Timer = track("timer", "timer-pass", "timer-actions", filepath.Join(paths.Scripts, "update_checkpoint"))
	return f
}

// version1 gives the spare a name of its own, as paths.run and paths.state may be one folder.
func version1[T any](f Files, name string) statefile.Record[T] {
	return statefile.Record[T]{Path: f.Dir + "/" + name + ".json", Spare: f.SpareDir + "/" + name + ".spare.json", Version: 1}
}

// Loop is how the loop in one role shows itself.
func (f Files) Loop(role Role) statefile.Record[Loop] {
	return version1[Loop](f, "loop-"+string(role))
}

// HookStamp changes whenever the hooks' state does.
func (t Track) HookStamp() string {
	return statefile.Stamp(t.HookValues, t.Journals[0], t.Journals[1], t.Notes, t.Baselines)
}

// Stamp changes whenever a record is replaced, added or removed, or the commonest ones are edited in place.
func (f Files) Stamp() string {
	return statefile.Stamp(f.Dir, f.SpareDir, f.Backlog.Path, f.Boot.Path, f.Init.Path, f.Pass.Path)
}

// Writable tries the disk that holds the records.
func (f Files) Writable() error {
	const roomForARecord = 16 << 10
	if err := statefile.MakeDir(f.Dir, 0o755); err != nil {
		return err
	}
	probe := f.Dir + "/probe"
	defer os.Remove(probe)
	return statefile.WriteFile(probe, make([]byte, roomForARecord), 0o600)
}
