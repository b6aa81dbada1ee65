package hooks

import (
	"errors"

	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// baseline is what init applied before the first pass. Without it, that pass would take an update that
// arrived in between for its starting point, and never apply it.
type baseline struct {
	baselineState
	First *jsondoc.Value `json:"first"`
	// Later is set if cfn-init ran again, outside the hooks, and no pass has seen that yet. If the stack then
	// rolls back the hook must still fire, because the node has Later.
	Later *jsondoc.Value `json:"later,omitempty"`
}

// baselineState is all that most inits need to read of a baseline.
type baselineState struct {
	Node statefile.NodeID `json:"node"`
	// Digest is that of First.
	Digest string `json:"digest,omitempty"`
	// Sets are the config sets that inits began to apply from First.
	Sets []string `json:"sets,omitempty"`
	// Consumed means that a pass has seen the resource.
	Consumed bool `json:"spent,omitempty"`
}

func baselineRecord(files record.Files, stack string, snapshot metadata.Snapshot) statefile.Record[baseline] {
	return statefile.Record[baseline]{Path: files.Baselines + "/" + hook.Subject(stack, snapshot) + ".json", Version: 1, Private: true}
}

// NoteInit tells later passes what an init is about to apply. It changes no stored value.
func (h Hooks) NoteInit(node statefile.NodeID, stack string, snapshot metadata.Snapshot, sets []string) error {
	if pass, inside := hook.Enclosing(); inside {
		pass.NoteInit(stack, snapshot)
		return nil
	}
	file := baselineRecord(h.Node.Files, stack, snapshot)
	current := baselineState{Node: node, Digest: digest(snapshot.Metadata), Sets: sets}
	known, err := statefile.Record[baselineState]{Path: file.Path, Version: file.Version}.Load()
	sameAsFirst := err == nil && !known.Node.Differs(node) && !known.Consumed && known.Digest == current.Digest
	if sameAsFirst && len(without(sets, known.Sets)) == 0 {
		return nil
	}
	existing, err := file.Load()
	if errors.Is(err, statefile.ErrDamaged) {
		return nil // the first pass then runs the hooks, to be safe
	} else if err != nil || existing.Node.Differs(node) {
		return file.Save(baseline{baselineState: current, First: snapshot.Metadata})
	}
	if sameAsFirst {
		existing.Sets = append(existing.Sets, without(sets, existing.Sets)...)
	} else {
		existing.Later = snapshot.Metadata
	}
	return file.Save(existing)
}
