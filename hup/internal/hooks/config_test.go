package hooks

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

const sound = "triggers=post.update\npath=Resources.R\n"

func load(t *testing.T, files map[string]string) (Config, fault.Report) {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.MkdirAll(dir+"/hooks.d/folder", 0o755))
	require.NoError(t, os.WriteFile(dir+"/cfn-hup.conf", []byte("[main]\nstack=s\n"), 0o644))
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return loadConfig(dir, needs{Needs: Needs{Resident: true}, Stack: true})
}

func TestFilesMergeInSortedOrderWithoutBackups(t *testing.T) {
	t.Parallel()
	config, report := load(t, map[string]string{
		"hooks.conf": "[z]\n" + sound + "action=first", "hooks.d/2": "[z]\naction=date +%s ; 100%% # whole",
		"hooks.d/1": "[a]\n" + sound + "action=a\n[z]\naction=overruled", "hooks.d/2.bak": "[z]\naction=old",
		"hooks.d/3~": "[z]\naction=old", "hooks.d/.swp": "\x00",
	})
	require.Empty(t, report.Errors)
	require.Len(t, report.Warnings, 2, "for each action that a later file replaces")
	assert.Regexp(t, `hooks.conf:4: this action never runs, as .*hooks.d/1 also has a section \[z\]`, report.Warnings[0].String())
	require.Len(t, config.Hooks, 2)
	assert.Equal(t, [2]string{"date +%s ; 100% # whole", "a"}, [2]string{config.Hooks[0].Action, config.Hooks[1].Action})
}

func TestFilesAsPeopleSaveThemReadLikeCleanOnes(t *testing.T) {
	t.Parallel()
	clean, _ := load(t, map[string]string{
		"cfn-hup.conf": "[main]\nstack=s\nregion=eu-west-1\ninterval=2\nverbose=true\numask=027", "hooks.conf": "[h]\n" + sound + "action=é\n b",
	})
	saved, report := load(t, map[string]string{
		"cfn-hup.conf": "\ufeff[main]\r\n\r\nStack : s \r\nREGION = EU-WEST-1\r\ninterval=\"2\"\r\nverbose=On\r\numask='27'\r\n",
		"hooks.conf":   "\ufeff[h]\r\n  Triggers = post.update\r\n  Path=Resources.R\r\n  action=é\r\n   b\r\n\r\n",
	})
	require.Zero(t, report)
	assert.Equal(t, clean, saved)
}

func TestFaultsNameTheFileTheHookAndTheFix(t *testing.T) {
	t.Parallel()
	config, report := load(t, map[string]string{
		"cfn-hup.conf": "[main]\nstack=s\nregion=\"eu-central-1\"\numask=888\nverbose=maybe\n",
		"hooks.conf": "[good]\n" + sound + "action=x\n[typo]\n" + sound + "acton=x\n" +
			"[sqs]\ntriggers=on.command\npath=x\naction=x\n[loop]\n" + sound + "action=%(action)s\n",
	})
	assert.Len(t, config.Hooks, 1)
	for _, complaint := range []string{"cfn-hup.conf:3: [main] region:", "without quotes", ":4: [main] umask", ":5: [main] verbose", "[loop] action: its %(key)s references form a cycle"} {
		assert.ErrorContains(t, report.Err(), complaint)
	}
	warnings := strings.Join(fault.Strings(report.Warnings), "\n")
	assert.Contains(t, warnings, `hooks.conf:5: [typo] action: No action specified for hook typo; it is skipped; is "acton" misspelt?`)
	assert.Contains(t, warnings, "on.command hooks are not supported")
}

func TestRealConfigurationsReadAsThePythonToolReadsThem(t *testing.T) {
	t.Parallel()
	dir := clitest.Shared(t, "inputs/hup")
	var expected map[string]struct {
		Rejected, Verbose               bool
		Error, Stack, Region, URL, Role string
		CredentialFile                  string `json:"credential_file"`
		Interval                        time.Duration
		Hooks                           []Hook
	}
	text, err := os.ReadFile(dir + "/expected.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &expected))
	folders, _ := filepath.Glob(dir + "/*/cfn-hup.conf")
	require.Len(t, expected, len(folders))
	for name, want := range expected {
		config, report := loadConfig(filepath.Join(dir, name), needs{Needs: Needs{Resident: true}, Stack: true})
		if want.Rejected {
			assert.ErrorContains(t, report.Err(), want.Error, name)
			continue
		}
		require.NoError(t, report.Err(), name)
		config.Main.Interval = cmp.Or(config.Main.Interval, 15*time.Minute)
		assert.Equal(t, Config{Hooks: want.Hooks, Main: Main{
			Stack: want.Stack, Region: want.Region, URL: want.URL, Role: want.Role, CredentialFile: want.CredentialFile,
			Interval: want.Interval * time.Minute, Umask: 0o022, Verbose: want.Verbose,
		}}, config, name)
	}
}
