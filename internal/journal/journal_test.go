package journal

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type site struct {
	*testing.T
	dir string
}

func newSite(t *testing.T) site { return site{t, RealFolder(t.TempDir())} }

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

func (s site) open() *Journal {
	return Open(s.path("journal"), 1<<20, func(err error) { s.Errorf("warned: %v", err) })
}

func (s site) update() *Journal {
	j := s.open()
	require.NoError(s, j.Begin(s.Context(), "u1"))
	return j
}

// write replaces a file as an init does.
func (s site) write(j *Journal, name, content string) {
	require.NoError(s, j.Keep(s.Context(), Write{Path: s.path(name), Claim: Claim{Config: "c", Key: name}}))
	require.NoError(s, os.WriteFile(s.path("pending"), []byte(content), 0o644))
	require.NoError(s, os.Rename(s.path("pending"), s.path(name)))
	require.NoError(s, j.Seal(s.Context()))
}

func (s site) read(name string) string {
	content, _ := os.ReadFile(s.path(name))
	return string(content)
}

func (s site) appendToLog(text string) {
	require.NoError(s, os.WriteFile(s.path("journal/log.jsonl"), []byte(s.read("journal/log.jsonl")+text), 0o600))
}

func TestTheStoredFormatStillOpens(t *testing.T) {
	s := newSite(t)
	require.NoError(t, os.CopyFS(s.path("journal"), os.DirFS("../../testdata/v1/journal")))
	log := strings.NewReplacer("/node", s.dir).Replace(s.read("journal/log.jsonl"))
	require.NoError(t, os.WriteFile(s.path("journal/log.jsonl"), []byte(log), 0o600))
	require.NoError(t, os.WriteFile(s.path("site.conf"), []byte("bad\n"), 0o644))

	j := s.open()
	require.NoError(t, j.Begin(t.Context(), "u1"))
	assert.Equal(t, Progress{Update: "u1", Reached: []string{"config"}, Begun: []string{"config/commands/load"}}, j.Progress())
	assert.True(t, j.HasBegun(Command{Step: "config/commands/load"}))
	original, before := j.Service("sited")
	assert.Equal(t, []*ServiceState{{}, {Enabled: true, Running: true}}, []*ServiceState{original, before})
	_, err := j.PutBack(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "good\n", s.read("site.conf"))
}

func TestALaterFormatFailsAnUpdateAndOnlyWarnsAnInit(t *testing.T) {
	s := newSite(t)
	s.write(s.open(), "a", "1")
	s.appendToLog(`{"version": 2, "data": {}}`)
	stored := s.read("journal/log.jsonl")
	require.ErrorContains(t, s.open().Begin(t.Context(), "u1"), "newer hpc-agent")
	var warning error
	s.write(Open(s.path("journal"), 1<<20, func(err error) { warning = err }), "a", "2")
	require.ErrorContains(t, warning, "newer hpc-agent")
	assert.Equal(t, stored, s.read("journal/log.jsonl"))
}

func TestATornLineSpoilsNoOther(t *testing.T) {
	s := newSite(t)
	s.write(s.open(), "a", "1")
	s.appendToLog(`{"version":1,"data":{"paths":{"/x`)
	s.write(s.update(), "a", "2")
	j := s.open()
	require.NoError(t, j.Begin(t.Context(), "u1"))
	_, err := j.PutBack(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "1", s.read("a"))
}

func TestAnUpdateThatWasNeverEndedIsNotUndoneWithTheNext(t *testing.T) {
	s := newSite(t)
	s.write(s.update(), "a", "applied")
	next := s.open()
	require.NoError(t, next.Begin(t.Context(), "u2"))
	_, err := next.PutBack(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "applied", s.read("a"))
}

func TestManyUpdatesLeaveAShortLogAndTheFirstOriginal(t *testing.T) {
	s := newSite(t)
	require.NoError(t, os.WriteFile(s.path("a"), []byte("original"), 0o644))
	j := s.update()
	s.write(j, "a", "1")
	require.NoError(t, j.End(t.Context()))
	const rounds = 20
	for round := range rounds {
		writes := make([]Write, 100)
		for i := range writes {
			writes[i] = Write{Path: s.path(strconv.Itoa(i)), Claim: Claim{Config: strconv.Itoa(round % 2)}, Same: true}
		}
		require.NoError(t, s.open().Keep(t.Context(), writes...))
	}
	assert.Less(t, strings.Count(s.read("journal/log.jsonl"), `"version"`), rounds/2)
	_, err := s.update().TakeBack(t.Context(), []Withdrawal{{Path: s.path("a")}})
	require.NoError(t, err)
	assert.Equal(t, "original", s.read("a"))
}

func TestRemovedContentGivesWayToAnUpdate(t *testing.T) {
	s, large := newSite(t), strings.Repeat("x", 600<<10)
	s.write(s.open(), "removed", large)
	s.write(s.open(), "replaced", large)
	j := s.update()
	_, err := j.TakeBack(t.Context(), []Withdrawal{{Path: s.path("removed")}})
	require.NoError(t, err)
	require.NoError(t, j.End(t.Context()))
	kept, _ := filepath.Glob(s.path("journal/kept/*-removed"))
	require.Len(t, kept, 1)
	s.write(s.update(), "replaced", "2")
	assert.NoFileExists(t, kept[0])
}

func TestExportsAreReadAsTheyAreWritten(t *testing.T) {
	text := "# homes\r\n/home *(rw)\r\n\r\n  \"/my data\" host(ro)\n/opt/two\\040words\t10.0.0.0/8(rw) \\\n  other(rw)\n"
	assert.Equal(t, []string{"/home", "/my data", "/opt/two words"}, parseExports(text))
}
