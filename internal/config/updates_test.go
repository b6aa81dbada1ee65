package config_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/config"
)

func TestTheSettlingTimeAndTheJournalsLimit(t *testing.T) {
	read := func(keys string) (config.Updates, error) {
		path := filepath.Join(t.TempDir(), "config.yaml")
		require.NoError(t, os.WriteFile(path, []byte("updates: {"+keys+"}"), 0o644))
		settings, _, err := config.Load(config.Options{File: path, FileOnly: true})
		return settings.Updates, err
	}
	for text, want := range map[string]time.Duration{"0": 0, "0s": 0, `"30"`: 30 * time.Second, "2m": 2 * time.Minute} {
		updates, err := read("settle: " + text)
		require.NoError(t, err, text)
		assert.Equal(t, want, updates.Settle, text)
	}
	for text, want := range map[string]int64{"500MiB": 500 << 20, "2g": 2 << 30, "1.5 GB": 3 << 29} {
		updates, err := read("journal_limit: " + text)
		require.NoError(t, err, text)
		assert.Equal(t, want, updates.JournalLimit, text)
	}
	for _, bad := range []string{"settle: -1s", "settle: soon", "journal_limit: 500", "journal_limit: 0G", "journal_limit: nanG", "journal_limit: 1e30T"} {
		_, err := read(bad)
		assert.ErrorContains(t, err, "is not a", bad)
	}
}

func TestTheQueuesSetMayBeSpeltAsInAShell(t *testing.T) {
	t.Parallel()
	settings := folder{t, t.TempDir()}.must(paths + `updates: {configsets: [Queue, $QUEUE, "${queue}"]}`)
	assert.Equal(t, []string{"Queue", config.QueueSet, config.QueueSet}, settings.Updates.ConfigSets)
}
