package state_test

import (
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func fixture(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(clitest.Fixture(t, "v2/"+name))
	require.NoError(t, err)
	return string(text)
}

// assertKept checks that a record loses nothing on its way through a type. The type may have more fields.
func assertKept(t *testing.T, record string, opened any) {
	t.Helper()
	var stored struct{ Data any }
	var again any
	text, err := json.Marshal(opened)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(record), &stored))
	require.NoError(t, json.Unmarshal(text, &again))
	assert.Equal(t, stored.Data, onlyFieldsOf(stored.Data, again))
}

func onlyFieldsOf(model, value any) any {
	switch value := value.(type) {
	case map[string]any:
		fields, _ := model.(map[string]any)
		for key := range value {
			if field, known := fields[key]; known {
				value[key] = onlyFieldsOf(field, value[key])
			} else {
				delete(value, key)
			}
		}
	case []any:
		items, _ := model.([]any)
		for i := range min(len(items), len(value)) {
			value[i] = onlyFieldsOf(items[i], value[i])
		}
	}
	return value
}

func TestFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	n := &clitest.Node{T: t, Dir: t.TempDir()}
	require.NoError(t, os.CopyFS(n.Path("lib/hpc-agent/values"), os.DirFS(clitest.Fixture(t, "v2/values"))))
	n.Write("lib/hpc-agent/state.json", fixture(t, "state.json"))
	store := n.Store()
	store.Alive = func(proc.ID) bool { return true }
	s, err := store.Load(t.Context())
	require.NoError(t, err)
	require.Len(t, s.Loops, 1)
	// Load goes by Alive, and by this machine's boot id.
	s.Loops[0].Dead, s.Attempts[3].Reboot.Boot = true, s.Attempts[3].Boot
	assertKept(t, fixture(t, "state.json"), s)

	value, err := store.Blobs.Get(s.LastInit.Metadata)
	require.NoError(t, err)
	assert.JSONEq(t, `{"version": "1"}`, value.OneLine())
}

func TestAHandoverLineOpensWhole(t *testing.T) {
	t.Parallel()
	n := &clitest.Node{T: t, Dir: t.TempDir()}
	line := fixture(t, "handover.jsonl")
	n.Write("lib/hpc-agent/handover.jsonl", line)
	s := n.State()
	signal := s.Attempt(func(a state.Attempt) bool { return a.Kind == state.Signal })
	require.NotNil(t, signal)
	signal.Settled = 6 // the import gives it a new place
	assertKept(t, line, signal)
}

// keysOf notes each JSON key that a type can have, and whether a value has it.
func keysOf(of reflect.Type, value any, found map[string]bool) {
	switch of.Kind() {
	case reflect.Pointer:
		keysOf(of.Elem(), value, found)
	case reflect.Slice:
		items, _ := value.([]any)
		for _, item := range append(items, nil) {
			keysOf(of.Elem(), item, found)
		}
	case reflect.Map:
		items, _ := value.(map[string]any)
		for _, item := range append(slices.Collect(maps.Values(items)), nil) {
			keysOf(of.Elem(), item, found)
		}
	case reflect.Struct:
		fields, _ := value.(map[string]any)
		for field := range of.Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if field.Anonymous && key == "" {
				keysOf(field.Type, value, found)
			} else if key != "" && key != "-" {
				name := of.Name() + "." + key
				found[name] = found[name] || fields[key] != nil
				keysOf(field.Type, fields[key], found)
			}
		}
	default:
	}
}

func TestTheFixtureHasEveryField(t *testing.T) {
	t.Parallel()
	var stored struct{ Data any }
	require.NoError(t, json.Unmarshal([]byte(fixture(t, "state.json")), &stored))
	found := map[string]bool{}
	keysOf(reflect.TypeFor[state.State](), stored.Data, found)
	require.Contains(t, found, "Undo.done")
	maps.DeleteFunc(found, func(_ string, present bool) bool { return present })
	assert.Empty(t, slices.Sorted(maps.Keys(found)), "add these to testdata/v2/state.json")
}
