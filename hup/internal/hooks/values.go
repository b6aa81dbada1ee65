package hooks

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// value is a blob with its content.
type value struct {
	id      state.BlobID
	content *jsondoc.Value
}

// values are the hooks' stored values, during one edit of the state.
type values struct {
	node *node.Node
	s    *state.State
}

// openValues first takes in what another program, such as the Python cfn-hup, has written to metadata_db.json.
func openValues(n *node.Node, s *state.State) values {
	v, path := values{n, s}, n.Files.HookValues
	if s.Values.Replaces == statefile.Stamp(path) {
		return v
	}
	text, _ := statefile.ReadFile(path)
	exported, _ := jsondoc.ParseJSON(text)
	known := s.Values.ByKey != nil
	if !known {
		s.Values.ByKey = map[string]state.BlobID{}
	}
	switch {
	case exported.Is(jsondoc.Map):
		v.adopt(exported)
	case known:
		n.Logs.Hup.Errorf("%s is missing or damaged; using the last good copy", path)
	case len(text) > 0: // the Python tools begin with an empty file
		n.Logs.Hup.Errorf("%s is damaged, and there is no good copy", path)
		s.LoseValues()
	}
	return v
}

// adopt drops the open attempt of each value that has moved, as someone has finished that work.
func (v values) adopt(exported *jsondoc.Value) {
	stored := v.s.Values.ByKey
	maps.DeleteFunc(stored, func(key string, _ state.BlobID) bool { return exported.Get(key) == nil })
	for _, field := range exported.Fields {
		id, found := stored[field.Key]
		content, err := v.node.Store.Blobs.Get(id)
		same := err == nil && jsondoc.Equal(orNull(content), field.Value)
		if found && same {
			continue
		}
		stored[field.Key] = v.node.Store.Blobs.Put(field.Value)
		if err == nil && !same {
			v.s.Drop(func(a state.Attempt) bool {
				return a.Kind == state.Hook && !a.Running() && a.Key() == field.Key
			})
		}
	}
}

func orNull(content *jsondoc.Value) *jsondoc.Value { return cmp.Or(content, &jsondoc.Value{}) }

func (v values) has(h Hook) bool {
	_, found := v.s.Values.ByKey[h.Key()]
	return found
}

func (v values) get(h Hook) (_ value, readable bool) {
	id := v.s.Values.ByKey[h.Key()]
	content, err := v.node.Store.Blobs.Get(id)
	return value{id, content}, err == nil
}

func (v values) set(h Hook, content *jsondoc.Value) {
	stored, readable := v.get(h)
	if !v.has(h) || !readable || !jsondoc.Equal(orNull(stored.content), orNull(content)) {
		v.setBlob(h, v.node.Store.Blobs.Put(content))
	}
}

func (v values) setBlob(h Hook, id state.BlobID) {
	if v.s.Values.ByKey == nil {
		v.s.Values.ByKey = map[string]state.BlobID{}
	}
	v.s.Values.ByKey[h.Key()], v.s.Values.Replaces = id, statefile.Stamp(v.node.Files.HookValues)
}

// Export implements feed.Feed.
func (f Feed) Export(s *state.State) error {
	path := f.Node.Files.HookValues
	text, _ := statefile.ReadFile(path)
	onDisk, _ := jsondoc.ParseJSON(text)
	if s.Values.ByKey == nil || s.Values.Replaces != statefile.Stamp(path) && onDisk.Is(jsondoc.Map) {
		return nil
	}
	all := jsondoc.NewMap()
	for _, key := range slices.Sorted(maps.Keys(s.Values.ByKey)) {
		if content, err := f.Node.Store.Blobs.Get(s.Values.ByKey[key]); err == nil {
			all.Set(key, orNull(content))
		}
	}
	if onDisk.Is(jsondoc.Map) && jsondoc.Equal(onDisk, all) {
		return nil
	}
	if err := statefile.MakeDir(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	atomicfile.RemoveLeftovers(path)
	return statefile.WriteCopy(path, []byte(all.OneLine()), 0o600)
}
