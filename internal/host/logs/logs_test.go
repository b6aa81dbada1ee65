package logs_test

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/logs"
)

func open(t *testing.T) (set *logs.Set, dir string, read func(name string) string) {
	t.Helper()
	dir = t.TempDir()
	set = logs.Open(logs.Options{Dir: dir})
	t.Cleanup(set.Close)
	return set, dir, func(name string) string {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		return string(text)
	}
}

func TestLinesAreInTheFormatThatCloudWatchParses(t *testing.T) {
	t.Parallel()
	const stamp = `^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} `
	set, dir, read := open(t)
	set.Init.Debug("hidden")
	set.Init.Warn("from https://h/p?secret")
	set.Cmd.Info("\xff")
	set.Wire.Debug("always")
	assert.Regexp(t, stamp+`\[WARNING\] from https://h/p\?\*{4}\n$`, read("cfn-init.log"))
	assert.Regexp(t, stamp+`P\d+ \[INFO\] `, read("cfn-init-cmd.log"))
	assert.Contains(t, read("cfn-init-cmd.log"), "] \xff\n")
	assert.Regexp(t, stamp+`\[DEBUG\] always\n$`, read("cfn-wire.log"))
	assert.NoFileExists(t, filepath.Join(dir, "cfn-hup.log"))
}

func TestLogFollowsLogrotateAndIsNeverLeftWritable(t *testing.T) {
	t.Parallel()
	set, dir, read := open(t)
	path := filepath.Join(dir, "cfn-hup.log")
	set.Hup.Info("first")
	require.NoError(t, os.Truncate(path, 0))
	set.Hup.Info("second")
	assert.Regexp(t, `^\d[^\n]*second\n$`, read("cfn-hup.log"))

	require.NoError(t, os.Rename(path, path+"-old"))
	require.NoError(t, os.WriteFile(path, nil, 0o644))
	require.NoError(t, os.Chmod(path, 0o666))
	set.Hup.Info("third")
	assert.Contains(t, read("cfn-hup.log"), "third")
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.EqualValues(t, 0o640, info.Mode())
}

func TestRotationKeepsFive(t *testing.T) {
	t.Parallel()
	set, dir, read := open(t)
	for _, letter := range "abcdefg" {
		set.Init.Info(strings.Repeat(string(letter), 3<<20))
	}
	assert.True(t, strings.HasSuffix(read("cfn-init.log"), "g\n"))
	assert.True(t, strings.HasSuffix(read("cfn-init.log.5"), "b\n"))
	assert.NoFileExists(t, filepath.Join(dir, "cfn-init.log.6"))
}

// Each Set has its own descriptors and mutex, as another process would.
func TestWritersThatShareALogLoseNoLines(t *testing.T) {
	t.Parallel()
	const writers, each = 8, 48 // 24 MiB, of the 30 that are kept
	dir, line := t.TempDir(), strings.Repeat("x", 64<<10)
	var group sync.WaitGroup
	for range writers {
		group.Go(func() {
			set := logs.Open(logs.Options{Dir: dir})
			defer set.Close()
			for range each {
				set.Init.Info(line)
			}
		})
	}
	group.Wait()
	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	lines := 0
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		lines += strings.Count(string(text), "\n")
	}
	assert.Equal(t, writers*each, lines)
}

func TestOnlyTheHolderOfTheLockRotates(t *testing.T) {
	t.Parallel()
	set, dir, read := open(t)
	set.Init.Info(strings.Repeat("x", 5<<20))
	other, err := os.Open(filepath.Join(dir, "cfn-init.log"))
	require.NoError(t, err)
	require.NoError(t, syscall.Flock(int(other.Fd()), syscall.LOCK_EX))
	set.Init.Info("meanwhile")
	assert.True(t, strings.HasSuffix(read("cfn-init.log"), "meanwhile\n"))
	assert.NoFileExists(t, filepath.Join(dir, "cfn-init.log.1"))
	require.NoError(t, syscall.Flock(int(other.Fd()), syscall.LOCK_UN))
	require.NoError(t, other.Close())
	set.Init.Info("afterwards")
	assert.FileExists(t, filepath.Join(dir, "cfn-init.log.1"))
}

func TestTheConsoleGetsNoControlCodes(t *testing.T) {
	t.Parallel()
	var console strings.Builder
	logs.Open(logs.Options{Console: &console}).Init.Info("config \x1b[2J")
	assert.Contains(t, console.String(), `config \u001b[2J`)
}
