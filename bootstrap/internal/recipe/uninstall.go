package recipe

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

func (j *job) planUninstall(ctx context.Context) error {
	undo := j.undo
	// An earlier, interrupted run may have removed the profile that named it.
	j.virtualenv = cmp.Or(undo.Virtualenv, j.virtualenv)
	j.result.Helpers, j.result.Virtualenv = undo.Helpers, j.virtualenv
	// The usual places are tried too, in case the record was lost.
	paths := slices.Concat(slices.Collect(maps.Keys(undo.Wrote)), j.nativeFiles(), []string{j.paths.Runner()})
	slices.Sort(paths)
	// Python tools that native helpers replaced come back, even if we installed them, and need these two.
	keepPython := undo.SHA256 != "" && statefile.Exists(originalOf(j.bin("cfn-hup")))
	if keepPython {
		j.add(j.disownPython, "Keep the Python tools in %s", j.virtualenv)
	}
	j.planTimerBack(ctx)
	j.planRelease(ctx)
	for _, path := range j.planFirstJobBack(slices.Compact(paths)) {
		if path == j.dropInPath() {
			continue
		}
		if !keepPython || path != j.paths.Profile() && path != j.paths.AttributeDump() {
			j.planRestore(path)
		}
	}
	if undo.owns(j.paths.Runner()) && statefile.Exists(originalOf(j.paths.Runner())) {
		j.noteRestart()
	}
	if !keepPython && (undo.Unproven || undo.SHA256 != "") {
		j.add(j.discardTools, "Remove the Python tools from %s", j.virtualenv)
	}
	if statefile.Exists(undo.file.Path) {
		j.add(func(context.Context) error {
			if err := os.RemoveAll(j.workDir()); err != nil {
				return err
			}
			j.removeEmptyLogs()
			undo.removeEmptyFolders()
			return os.Remove(undo.file.Path)
		}, "Remove empty folders and %s", undo.file.Path)
	}
	return nil
}

// planRelease only warns of a controller that does not answer: the hold expires, and a package's removal must go on.
func (j *job) planRelease(ctx context.Context) {
	n := j.ownNode()
	if s, _ := n.Store.Load(ctx); s.Hold == nil {
		return
	}
	j.add(func(ctx context.Context) error {
		if err := gate.Release(ctx, n); err != nil {
			j.Logs.Agent.Warnf("%v; delete it with scontrol, or let it expire", err)
		}
		return nil
	}, "Release this node's hold in Slurm")
}

// disownPython keeps a run that finishes this one from removing the tools that came back.
func (j *job) disownPython(context.Context) error {
	j.undo.Virtualenv, j.undo.Source, j.undo.SHA256 = "", "", ""
	delete(j.undo.Wrote, j.paths.Profile())
	delete(j.undo.Wrote, j.paths.AttributeDump())
	return j.undo.save()
}

// planRestore gives a path back to what had it before us, unless something else has taken it since.
func (j *job) planRestore(path string) {
	original := originalOf(path)
	switch ours := j.undo.owns(path); {
	case present(original) && (ours || !present(path)):
		j.add(func(context.Context) error { return os.Rename(original, path) }, "Restore %s", path)
	case ours:
		j.add(func(context.Context) error { return remove(path) }, "Remove %s", path)
	case sameFile(path, original):
		j.add(func(context.Context) error { return os.Remove(original) }, "Remove %s", original)
	case present(original):
		j.warnf("Leaving %s, which has changed since the install; what it replaced is %s", path, original)
	}
}

// remove also takes the links that `systemctl enable` made to a unit.
func remove(path string) error {
	if filepath.Base(path) == unitName {
		wants, _ := fs.Glob(os.DirFS(filepath.Dir(path)), "*.wants/"+unitName)
		for _, name := range wants {
			link := filepath.Join(filepath.Dir(path), name)
			if to, _ := os.Readlink(link); to == path || to == "../"+unitName {
				_ = os.Remove(link)
			}
		}
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// present is exists for a link that may dangle.
func present(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func sameFile(a, b string) bool {
	first, err := os.Lstat(a)
	if err != nil {
		return false
	}
	second, err := os.Lstat(b)
	return err == nil && os.SameFile(first, second)
}
