package apply

import (
	"context"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

func TestEnvironmentAndFolder(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.write("bin/mine", "#!/bin/sh\necho \"mine $1\" >> out\n", 0o755)
	h.write("etc/passwd", "app:x:1:1::"+h.dir+":/bin/sh\n", 0o644)
	require.NoError(t, h.apply(`commands: {
		1: {command: 'echo "$https_proxy" >> out', cwd: $DIR, env: {}},
		2: {command: 'echo "[$https_proxy] $A $N" >> out', test: 'test "$N" = 5 -a -e out', cwd: ~app, env: {A: $HOME, N: 5}},
		3: {command: [mine, "a; $b"], cwd: ~app/bin/.., env: {PATH: "/nowhere:bin"}},
		4: {command: [sh, -c, "echo default path >> out"], cwd: $DIR, env: {A: b}}}`))
	assert.Equal(t, "http://127.0.0.1:1\n[] $HOME 5\nmine a; $b\ndefault path\n", h.read("out"))
	assert.ErrorContains(t, h.apply(`commands: {a: {command: [sh], env: {PATH: /nowhere}}}`), "exit status 127")
	assert.ErrorContains(t, h.apply(`commands: {a: {command: "true", cwd: $DIR/missing, ignoreErrors: true}}`), "working directory")
}

func TestOnlyTheStatusDecides(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	require.NoError(t, h.apply(`commands: {binary: {command: 'printf "\377\n"'},
		failing: {command: echo why; exit 1, ignoreErrors: "true"}, missing: {command: [$DIR/missing], ignoreErrors: true}}`))
	assert.Equal(t, []string{"binary", "failing", "missing"}, h.changed())
	assert.Contains(t, h.read("log/cfn-init-cmd.log"), "\t\xff\n")
	assert.Contains(t, h.log("cfn-init-cmd.log"), "Exited with error code 127")
	assert.Contains(t, h.log("cfn-init.log"), "exit status 1: why\n[INFO] ignoreErrors set to true, continuing build")
	assert.ErrorContains(t, h.apply(`commands: {a: {command: "kill -9 $$", ignoreErrors: "false"}}`), "exit status 137")
}

func TestBackgroundChildLivesOnAndCanWrite(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	require.NoError(t, syscall.Mkfifo(h.path("go"), 0o600))
	require.NoError(t, h.apply(`commands: {a: {command: "(read line < go; echo hi && echo $line > done) &", cwd: $DIR}}`))
	require.NoError(t, os.WriteFile(h.path("go"), []byte("late\n"), 0))
	assert.Eventually(t, func() bool { return h.read("done") == "late\n" }, time.Minute, 5*time.Millisecond)
}

func TestOutputIsLoggedAsItComesAndStdinIsInherited(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	var err error
	h.write("in", "typed\n", 0o600)
	h.Stdin, err = os.Open(h.path("in"))
	require.NoError(t, err)
	defer h.Stdin.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, h.applyMetadata(ctx, plan.InitKey+
		`: {config: {commands: {a: {command: "cat; until grep -q typed $DIR/log/cfn-init-cmd.log; do sleep 0.01; done"}}}}`))
}

func TestTimeoutIsNeitherIgnoredNorAFailedTest(t *testing.T) {
	t.Parallel()
	for _, keys := range []string{`command: sleep 600, ignoreErrors: true`, `command: "true", test: sleep 600`} {
		ctx, cancel := fault.WithTimeout(t.Context(), 50*time.Millisecond)
		assert.ErrorIs(t, newHost(t).applyMetadata(ctx, plan.InitKey+": {config: {commands: {a: {"+keys+"}}}}"), fault.ErrTimeout)
		cancel()
	}
}

func TestDefaultsAndRunAs(t *testing.T) {
	t.Parallel()
	h, run := scripted(t)
	run.Expect(proc.Shell("settings")...).Stdout(`{"command": "echo a b", "cwd": "/theirs", "env": {"A": "theirs", "B": "2"}}`).Stderr("noise")
	run.Expect(proc.Shell("echo a b")...).Do(func(c proc.Command) {
		assert.Equal(t, []string{"/ours", "app", "B=2", "A=ours"}, append([]string{c.Dir, c.User}, c.Env...))
	})
	const command = `commands: {a: {defaults: settings, cwd: /ours, runas: app, env: {A: ours}}}`
	require.NoError(t, h.apply(command))
	for output, want := range map[string]string{"[]": "not a JSON object", "oops": "not valid JSON", "{}": `needs the key "command"`} {
		run.Expect(proc.Shell("settings")...).Stdout(output)
		assert.ErrorContains(t, h.apply(command), want)
	}
}
