package apply

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/testkit/proctest"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

func TestMain(m *testing.M) {
	// Go bypasses a proxy for loopback, so only a stray request to the outside meets this one.
	for _, name := range []string{"AWS_EC2_METADATA_SERVICE_ENDPOINT", "http_proxy", "https_proxy"} {
		_ = os.Setenv(name, "http://127.0.0.1:1")
	}
	_, _ = os.Unsetenv("no_proxy"), os.Unsetenv("NO_PROXY")
	m.Run()
}

// host is an Engine whose system, and whatever a document calls $DIR, is a temporary folder.
type host struct {
	Engine
	t     *testing.T
	dir   string
	steps []StepResult
}

func newHost(t *testing.T) *host {
	h := &host{t: t, dir: t.TempDir()}
	masker := new(secret.Masker)
	h.Engine = Engine{
		Logs: logs.Open(logs.Options{Dir: h.path("log"), Masker: masker}), Masker: masker, Network: awsenv.Network{CfnDir: h.dir},
		Finished: func(step StepResult) { h.steps = append(h.steps, step) }, systemRoot: h.dir,
	}
	t.Cleanup(h.Logs.Close)
	return h
}

// scripted returns a host that runs nothing, and has these programs installed.
func scripted(t *testing.T, programs ...string) (*host, *proctest.Runner) {
	h, runner := newHost(t), proctest.New(t)
	h.Runner = runner
	for _, program := range programs {
		if !filepath.IsAbs(program) {
			program = filepath.Join(filepath.SplitList(os.Getenv("PATH"))[0], program)
		}
		h.write(program, "", 0o755)
	}
	return h, runner
}

func (h *host) path(name string) string { return filepath.Join(h.dir, name) }

func (h *host) write(name, content string, mode os.FileMode) {
	require.NoError(h.t, os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	require.NoError(h.t, os.WriteFile(h.path(name), []byte(content), mode))
	require.NoError(h.t, os.Chmod(h.path(name), mode))
}

func (h *host) read(name string) string {
	content, _ := os.ReadFile(h.path(name))
	return string(content)
}

func (h *host) attributes(name string) atomicfile.Attributes {
	info, err := os.Lstat(h.path(name))
	require.NoError(h.t, err)
	return atomicfile.AttributesOf(info)
}

func (h *host) list(dir string) (names []string) {
	entries, _ := os.ReadDir(h.path(dir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// log is a log file without its timestamps.
func (h *host) log(name string) string {
	return regexp.MustCompile(`(?m)^\S+ \S+ (P\d+ )?\[`).ReplaceAllString(h.read("log/"+name), "[")
}

// changed lists the steps of the last run that changed something, by the end of their names.
func (h *host) changed() (names []string) {
	for _, step := range h.steps {
		if step.Changed {
			names = append(names, filepath.Base(step.Name))
		}
	}
	return names
}

// apply runs one config, whose sections are given in YAML's flow style.
func (h *host) apply(sections string, args ...any) error {
	return h.applyMetadata(h.t.Context(), plan.InitKey+": {config: {"+fmt.Sprintf(sections, args...)+"}}")
}

func (h *host) applyMetadata(ctx context.Context, yaml string) error {
	metadata, err := jsondoc.ParseYAML([]byte(strings.ReplaceAll(yaml, "$DIR", h.dir)))
	require.NoError(h.t, err)
	planned, report := plan.NewPlan(metadata, fault.Place{}, nil)
	require.NoError(h.t, report.Err())
	h.steps = nil
	return h.Run(ctx, planned)
}

func TestLogsAndErrorOfAFailedBuild(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	err := h.applyMetadata(t.Context(), `
AWS::CloudFormation::Authentication: {web: {type: basic, username: me, password: hunter2}}
AWS::CloudFormation::Init:
  configSets: {default: [one, two, one]}
  one: {commands: {a: {command: "printf 'x\\ny'"}, b: {command: never, test: exit 7}}}
  two: {commands: {mount: {command: "echo no hunter2 >&2; exit 32"}, never: {command: never}}}`)
	require.EqualError(t, err, "two/commands/mount: Command mount failed: exit status 32: no ****")
	status, _ := proc.Exited(err)
	assert.Equal(t, 32, status)
	require.Len(t, h.steps, 3)
	assert.Equal(t, []string{"a"}, h.changed())
	assert.Equal(t, "two/commands/mount", h.steps[2].Name)
	assert.ErrorContains(t, h.steps[2].Err, "no ****")
	assert.Equal(t, `[INFO] -----------------------Starting build-----------------------
[INFO] Running configSets: default
[INFO] Running configSet default
[INFO] Running config one
[INFO] Command a succeeded
[INFO] Test failed with code 7
[INFO] Running config two
[ERROR] Command mount (echo no **** >&2; exit 32) failed
[ERROR] Error encountered during build of two: Command mount failed: exit status 32: no ****
[ERROR] -----------------------BUILD FAILED!------------------------
`, h.log("cfn-init.log"))
	rule := func(sign string) string { return strings.Repeat(sign, 60) }
	const output = "-----------------------Command Output-----------------------"
	assert.Equal(t, "[INFO] "+strings.Join([]string{
		rule("*"), "ConfigSet default", rule("+"), "Config one",
		rule("="), "Command a", output, "\tx", "\ty", rule("-"), "Completed successfully.",
		rule("="), "Test for Command b\n[ERROR] Exited with error code 7", rule("+"), "Config two",
		rule("="), "Command mount", output, "\tno ****", rule("-") + "\n[ERROR] Exited with error code 32\n",
	}, "\n[INFO] "), h.log("cfn-init-cmd.log"))
}

func TestSectionsRunInOrder(t *testing.T) {
	t.Parallel()
	h, run := scripted(t)
	h.write("etc/passwd", "u:x:1:1::/:\n", 0o644)
	h.write("etc/group", "g:x:1:\n", 0o644)
	h.write("a.tar", archiveOf(t, "x", "1"), 0o644)
	run.Expect("pip3", "install", "p")
	run.Expect(proc.Shell("c")...)
	var started []string
	h.Started = func(step string) { started = append(started, strings.Split(step, "/")[1]) }
	require.NoError(t, h.apply(`services: {systemd: {s: {}}}, commands: {c: {command: c}}, files: {$DIR/f: {content: f}},
		sources: {$DIR/s: $DIR/a.tar}, users: {u: {}}, groups: {g: {}}, packages: {python: {p: []}}`))
	assert.Equal(t, []string{"packages", "groups", "users", "sources", "files", "commands", "services"}, started)
	assert.True(t, strings.HasSuffix(h.log("cfn-init.log"),
		"[INFO] ConfigSets completed\n[INFO] -----------------------Build complete-----------------------\n"))
}

func TestPreviewCannotBeApplied(t *testing.T) {
	t.Parallel()
	h, _ := scripted(t)
	metadata, err := jsondoc.ParseYAML([]byte(plan.InitKey + ": {config: {commands: {a: {command: !Sub x}}}}"))
	require.NoError(t, err)
	planned, _ := plan.Preview(metadata, fault.Place{}, nil)
	assert.ErrorIs(t, h.Run(t.Context(), planned), fault.ErrInput)
}
