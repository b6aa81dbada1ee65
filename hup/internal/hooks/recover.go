package hooks

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/hook"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// recover deals with what a crash, damage or the Python tools left behind.
func (p *pass) recover(ctx context.Context) {
	for key, unfinished := range p.store.Pending {
		if unfinished == nil || unfinished.Base != digest(p.store.Values.Get(key)) {
			delete(p.store.Pending, key)
		} else if unfinished.Tag != "" {
			p.Log.Warnf("The action for %s was cut off; ending what is left of it", key)
			proc.EndTree(unfinished.Tag)
			unfinished.Tag, unfinished.Error = "", "its pass was killed"
			p.Files.Note(record.Entry{Node: p.Node, At: p.now(), Work: "hook " + hook.NameOf(key), Outcome: record.Interrupted})
			// Once may be a reboot. A hook that keeps killing its pass is failing, and must not starve the others.
			if unfinished.CutOffs++; unfinished.CutOffs > 1 {
				unfinished.Failures++
				unfinished.TimedOut, unfinished.FailedAt = true, p.now()
			}
		}
	}
	p.inheritAttempts()
	if p.store.noJournal && !p.store.cloned && p.hadState() {
		p.Log.Errorf("%s has been deleted", p.Track.Journals[0])
		p.store.lost = true
	}
	if !p.store.lost {
		return
	}
	for _, h := range p.Hooks {
		p.markLost(ctx, h)
	}
}

// inheritAttempts has a hook that was renamed go on with the update that it left unfinished.
func (p *pass) inheritAttempts() {
	configured, heirs := map[string]bool{}, map[string][]string{}
	for _, h := range p.Hooks {
		if configured[h.Key()] = true; p.store.Values.Get(h.Key()) == nil && p.store.Pending[h.Key()] == nil {
			heirs[h.Path] = append(heirs[h.Path], h.Key())
		}
	}
	for key := range maps.Clone(p.store.Pending) {
		if _, path, _ := strings.Cut(key, "|"); !configured[key] {
			for _, heir := range heirs[path] {
				p.store.Pending[heir] = &attempt{Base: digest(nil), Lost: true}
				delete(p.store.Pending, key)
			}
		}
	}
}

// hadState reports whether anything shows that an earlier pass saved a journal.
func (p *pass) hadState() bool {
	ran := slices.ContainsFunc(p.last.Hooks, func(h record.HookResult) bool { return !h.LastRun.IsZero() })
	return p.HadState || ran || p.last.Applied != "" || slices.ContainsFunc(p.Config().Resources(), func(resource string) bool {
		initial, _ := p.baseline(resource).Load()
		return initial.Consumed && !initial.Node.Differs(p.Node) && p.Driver == nil
	})
}

func (p *pass) markLost(ctx context.Context, h hook.Hook) {
	// Not for timestamps: a trigger without an update hangs a ParallelCluster node.
	if watched, _ := hook.ParsePath(h.Path); watched.Kind != hook.MetadataKind {
		p.Forgotten(ctx, h, "has lost its state, so it may have missed an update")
		return
	}
	p.Log.Warnf("The state of %s is lost; its action will be run to be safe", h.Name)
	p.store.Pending[h.Key()] = &attempt{Base: digest(p.store.Values.Get(h.Key())), Lost: true}
}

func (p *pass) baseline(resource string) statefile.Record[baseline] {
	return baselineRecord(p.Files, p.Reading.Stack, p.Reading.Snapshots[resource])
}

// adoptBaselines gives hooks without a stored value what init applied. It returns the baselines that it consumes.
func (p *pass) adoptBaselines() (consumed []statefile.Record[baseline], _ error) {
	for _, resource := range p.Config().Resources() {
		if snapshot, read := p.Reading.Snapshots[resource]; !read || snapshot.InProgress() || p.Driver != nil {
			continue
		}
		file := p.baseline(resource)
		initial, err := file.Load()
		damaged := errors.Is(err, statefile.ErrDamaged)
		switch found := err == nil && !initial.Node.Differs(p.Node); {
		case err != nil && !damaged && !errors.Is(err, fs.ErrNotExist):
			return nil, err
		case found && initial.Consumed && initial.Later == nil:
			continue
		case found && initial.Consumed:
			p.noteLaterInit(resource, initial.Later)
		case damaged:
			p.Log.Errorf("%v", err)
			fallthrough
		case found:
			p.adopt(resource, initial, damaged)
		default:
			if saved := p.pythonBaseline(resource); saved != nil {
				p.adopt(resource, baseline{First: saved}, false)
			}
		}
		consumed = append(consumed, file)
	}
	return consumed, nil
}

// noteLaterInit makes the hooks fire if the stack is rolled back from what a cfn-init outside them applied.
func (p *pass) noteLaterInit(resource string, applied *jsondoc.Value) {
	for _, h := range p.Hooks {
		watched, _ := hook.ParsePath(h.Path)
		stored := p.store.Values.Get(h.Key())
		if watched.Resource == resource && watched.Kind == hook.MetadataKind && stored != nil && p.store.Pending[h.Key()] == nil {
			p.store.Pending[h.Key()] = &attempt{Base: digest(stored), Old: stored, New: applied.Get(watched.Keys...)}
		}
	}
}

func (p *pass) adopt(resource string, initial baseline, damaged bool) {
	for _, h := range p.Hooks {
		watched, _ := hook.ParsePath(h.Path)
		key := h.Key()
		adds := h.On(hook.PostAdd) && h.Name != hook.ConfigSets && !p.Reading.Snapshots[resource].Metadata.Get(watched.Keys...).Empty()
		if watched.Resource != resource || watched.Kind != hook.MetadataKind || !h.On(hook.PostUpdate) || adds ||
			p.store.Values.Get(key) != nil || p.store.Pending[key] != nil {
			continue
		}
		if damaged {
			p.store.Pending[key] = &attempt{Base: digest(nil), Lost: true}
			continue
		}
		first := initial.First.Get(watched.Keys...)
		p.commit(key, first)
		if h.Name == hook.ConfigSets {
			p.store.UpdateSets = append([]string{}, p.setsOf(initial)...)
		}
		if initial.Later != nil {
			p.store.Pending[key] = &attempt{Base: digest(first), Old: first, New: initial.Later.Get(watched.Keys...)}
		}
	}
}
