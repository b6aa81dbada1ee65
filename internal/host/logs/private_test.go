package logs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/logs"
)

func modeOf(t *testing.T, path string) fs.FileMode {
	t.Helper()
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Mode()
}

func leave(t *testing.T, path string, mode fs.FileMode) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte("a password\n"), mode))
	require.NoError(t, os.Chmod(path, mode))
}

func TestNewAndRotatedLogsArePrivate(t *testing.T) {
	t.Parallel()
	set, dir, _ := open(t)
	set.Init.Info(strings.Repeat("x", 5<<20))
	set.Init.Info("next")
	assert.Equal(t, logs.Mode, modeOf(t, dir+"/cfn-init.log"))
	assert.Equal(t, logs.Mode, modeOf(t, dir+"/cfn-init.log.1"))

	require.NoError(t, os.Chmod(dir+"/cfn-init.log", 0o644))
	set.Init.Info("while it is open")
	assert.Equal(t, logs.Mode, modeOf(t, dir+"/cfn-init.log"))
}

func TestTheFirstLineClosesTheLogsThatOthersLeft(t *testing.T) {
	t.Parallel()
	set, dir, _ := open(t)
	left := []string{"cfn-init.log", "cfn-init-cmd.log.5", "cfn-wire.log-20260131.gz", logs.TimerLog, logs.RunnerLog + ".1"}
	for _, name := range append(left, "messages") {
		leave(t, filepath.Join(dir, name), 0o644)
	}
	leave(t, dir+"/cfn-hup.log", 0o600)
	require.Len(t, logs.Exposed(dir), len(left))

	set.Hup.Info("Starting")
	for _, name := range left {
		assert.Equal(t, logs.Mode, modeOf(t, filepath.Join(dir, name)), name)
	}
	assert.Empty(t, logs.Exposed(dir))
	assert.EqualValues(t, 0o600, modeOf(t, dir+"/cfn-hup.log"))
	assert.EqualValues(t, 0o644, modeOf(t, dir+"/messages"))
}

func TestAConsoleThatIsTheTimersLogIsPrivate(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "elsewhere.log")
	leave(t, path, 0o644)
	console, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(t, err)
	defer console.Close()
	logs.Open(logs.Options{Console: console, Stamped: true})
	assert.Equal(t, logs.Mode, modeOf(t, path))
}

func TestSupervisordGetsNoCommandOutput(t *testing.T) {
	t.Setenv("SUPERVISOR_PROCESS_NAME", "cfn-hup")
	var console strings.Builder
	set := logs.Open(logs.Options{Dir: t.TempDir(), Console: &console})
	defer set.Close()
	set.Hup.Warn("Action for a output: a password")
	set.Init.Error("Command a (a password) failed")
	set.Agent.Warn("unknown key")
	assert.NotContains(t, console.String(), "password")
	assert.Contains(t, console.String(), "unknown key")
}
