package hooks

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// pythonBaseline is the Metadata that the Python cfn-init saved, if the resource has been updated since.
// In any doubt it is nil, as a spurious trigger hangs a ParallelCluster node.
func (p *pass) pythonBaseline(resource string) *jsondoc.Value {
	hasValue := func(h hook.Hook) bool { return h.Resource() == resource && p.store.Values.Get(h.Key()) != nil }
	if slices.ContainsFunc(p.Hooks, hasValue) {
		return nil
	}
	info, err := os.Stat(p.Files.InitMetadata)
	if err != nil || !duringThisBoot(info.ModTime()) || !info.ModTime().Before(p.Reading.Snapshots[resource].Updated) {
		return nil
	}
	text, err := os.ReadFile(p.Files.InitMetadata)
	if err != nil || p.savedNatively(text, info.ModTime()) {
		return nil
	}
	saved, err := jsondoc.ParseJSON(text)
	if err != nil || !saved.Is(jsondoc.Map) || !p.onlyOwner(resource, saved) {
		return nil
	}
	p.Log.Infof("%s was updated after cfn-init ran; starting from %s", resource, p.Files.InitMetadata)
	return saved
}

// savedNatively recognises the file of our own cfn-init, which leaves a baseline if it read the resource.
func (p *pass) savedNatively(text []byte, saved time.Time) bool {
	file := p.Files.LastInit()
	last, _ := file.Load()
	info, err := os.Stat(file.Path)
	return err == nil && last.Saved == metadata.Digest(string(text)) && !info.ModTime().Before(saved)
}

// onlyOwner reports whether no other watched resource could be the source of the saved Metadata, which names none.
func (p *pass) onlyOwner(resource string, saved *jsondoc.Value) bool {
	hasInit := metadata.Snapshot{Metadata: saved}.HasInit()
	candidates := slices.DeleteFunc(p.Config().Resources(), func(name string) bool {
		snapshot, read := p.Reading.Snapshots[name]
		return read && (snapshot.Metadata.Empty() || snapshot.HasInit() != hasInit)
	})
	return slices.Equal(candidates, []string{resource})
}

func duringThisBoot(moment time.Time) bool {
	var uptime unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)
	age := time.Since(moment)
	return err == nil && age >= 0 && age < time.Duration(uptime.Nano())
}
