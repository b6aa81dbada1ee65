// Package clitest runs the real binary for tests, on a node that lives in a temporary folder and
// can reach nothing but loopback.
package clitest

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
)

// Nowhere is a loopback address that refuses connections.
const Nowhere = "http://127.0.0.1:1"

// Top is the root of the checkout.
func Top(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	require.NoError(t, err)
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatal("no go.mod above the working directory")
	return ""
}

// Shared is a path among the third-party inputs beside the checkout. Without them the test is skipped.
func Shared(t testing.TB, path string) string {
	t.Helper()
	full := filepath.Join(Top(t), "..", "shared", path)
	if _, err := os.Stat(full); err != nil {
		t.Skipf("needs ../shared/%s", path)
	}
	return full
}

// Fixture is the path of a stored format's sample, such as v1/report.json.
func Fixture(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(Top(t), "testdata", name)
}

// CoverVariable may name the packages for which Bin builds with -cover. Nodes then need GOCOVERDIR.
const CoverVariable = "HPC_AGENT_TEST_COVER"

var built struct {
	sync.Once
	err error
}

// Bin is a folder with hpc-agent, built from the checkout, and links to it under the four tools' names.
func Bin(t testing.TB) string {
	t.Helper()
	top := Top(t)
	dir, flags := filepath.Join(top, "build", "test"), []string{"-ldflags=-s -w"}
	if packages := os.Getenv(CoverVariable); packages != "" {
		dir, flags = dir+"-cover", append(flags, "-cover", "-coverpkg=./cmd/hpc-agent,"+packages)
	}
	built.Do(func() { built.err = build(top, dir, flags) })
	require.NoError(t, built.err)
	return dir
}

func build(top, dir string, flags []string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// Packages are tested in parallel; the first links the binary and the others find it up to date.
	lock := flock.New(filepath.Join(dir, ".lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	args := append([]string{"build", "-trimpath", "-buildvcs=false", "-o", dir + "/"}, flags...)
	cmd := exec.Command("go", append(args, "./cmd/hpc-agent")...) //nolint:noctx // go test has its own limit
	cmd.Dir, cmd.Env = top, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	for _, tool := range []string{"cfn-init", "cfn-hup", "cfn-signal", "cfn-get-metadata"} {
		if err := os.Symlink("hpc-agent", filepath.Join(dir, tool)); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return nil
}

// Node is a machine under test. Its config file moves every path into Dir.
type Node struct {
	T   testing.TB
	Dir string
	// Env is the whole environment of its commands. A later entry outranks an earlier one.
	Env []string
	// Stdin is given to each command.
	Stdin string
}

// NewNode makes a node whose cloud endpoints all lead Nowhere.
func NewNode(t testing.TB) *Node {
	t.Helper()
	n := &Node{T: t, Dir: t.TempDir()}
	require.NoError(t, os.Chmod(n.Dir, 0o755)) // under a loose umask, metadata in it would be refused
	n.Env = []string{
		"PATH=" + Bin(t) + ":/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + n.Dir, "LANG=C.UTF-8",
		"NODE=" + n.Dir, "HPC_AGENT_CONFIG=" + n.Path("config.yaml"),
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + Nowhere, "AWS_ENDPOINT_URL=" + Nowhere,
		"ALIBABA_CLOUD_ECS_METADATA_DISABLED=true",
		// Go bypasses a proxy for loopback, so only a stray request to the outside meets this one.
		"http_proxy=" + Nowhere, "https_proxy=" + Nowhere,
	}
	// Workers and hooks' children outlive the command that started them, but must not outlive the test.
	tag := rand.Text()
	n.Setenv(proc.TagVariable + "=" + tag)
	t.Cleanup(func() { proc.EndTree(tag) })
	n.Configure("")
	return n
}

// Configure writes the config file: the paths, and then yaml.
func (n *Node) Configure(yaml string) {
	n.Write("config.yaml", "paths: {etc: etc, scripts: opt/scripts, pyenv: opt/pyenv, chef: chef, cfn: cfn,"+
		" state: lib, log: log, run: run, systemd: systemd}\n"+yaml)
}

// Setenv adds variables, each as NAME=value.
func (n *Node) Setenv(entries ...string) { n.Env = append(n.Env, entries...) }

// Path is a name inside the node.
func (n *Node) Path(name string) string { return filepath.Join(n.Dir, name) }

// Write replaces a file in one step, with $NODE in content standing for Dir, and returns its path.
func (n *Node) Write(name, content string) string {
	n.T.Helper()
	path := n.Path(name)
	require.NoError(n.T, os.MkdirAll(filepath.Dir(path), 0o755))
	pending := filepath.Join(filepath.Dir(path), ".pending-"+filepath.Base(path))
	require.NoError(n.T, os.WriteFile(pending, []byte(strings.ReplaceAll(content, "$NODE", n.Dir)), 0o644))
	require.NoError(n.T, os.Rename(pending, path))
	return path
}

// Read is a file's content, or "" if it is missing.
func (n *Node) Read(name string) string {
	content, _ := os.ReadFile(n.Path(name))
	return string(content)
}

// Eventually waits for a condition. The limit is generous, as it only ends a test that has failed.
func (n *Node) Eventually(what string, condition func() bool) {
	n.T.Helper()
	for deadline := time.Now().Add(60 * time.Second); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.T.Fatalf("gave up waiting for: %s\ncfn-hup.log:\n%s", what, n.Read("log/cfn-hup.log"))
		}
	}
}

// Result is what came of a command.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Decode reads Stdout as JSON into target.
func (r Result) Decode(t testing.TB, target any) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(r.Stdout), target), "stdout: %s\nstderr: %s", r.Stdout, r.Stderr)
}

// Command prepares hpc-agent, or the tool's own link if args begin with a cfn-* name.
func (n *Node) Command(args ...string) *exec.Cmd {
	program := "hpc-agent"
	if len(args) > 0 && strings.HasPrefix(args[0], "cfn-") {
		program, args = args[0], args[1:]
	}
	cmd := exec.CommandContext(n.T.Context(), filepath.Join(Bin(n.T), program), args...)
	cmd.Dir, cmd.Env = n.Dir, n.Env
	return cmd
}

// Run runs a Command to its end.
func (n *Node) Run(args ...string) Result {
	n.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := n.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(n.Stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		require.NoError(n.T, err)
	}
	return Result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Expect is Run for a command that must exit with the given code.
func (n *Node) Expect(code int, args ...string) Result {
	n.T.Helper()
	result := n.Run(args...)
	require.Equal(n.T, code, result.Code, "%q\nstdout: %s\nstderr: %s", args, result.Stdout, result.Stderr)
	return result
}

// Process is a command that runs beside the test, and is killed with it.
type Process struct {
	*exec.Cmd
	output string
	done   chan struct{}
}

// Start starts a Command.
func (n *Node) Start(args ...string) *Process {
	n.T.Helper()
	output, err := os.CreateTemp(n.Dir, "output-")
	require.NoError(n.T, err)
	defer output.Close()
	p := &Process{n.Command(args...), output.Name(), make(chan struct{})}
	p.Stdout, p.Stderr = output, output
	require.NoError(n.T, p.Start())
	go func() {
		_ = p.Wait()
		close(p.done)
	}()
	n.T.Cleanup(func() { <-p.done })
	return p
}

// Output is what the process has printed so far.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.output)
	return string(text)
}

// Exit waits for the process and returns its exit code.
func (p *Process) Exit() int {
	<-p.done
	return p.ProcessState.ExitCode()
}

// Ended reports whether the process has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Stop sends a signal and returns the exit code.
func (p *Process) Stop(signal os.Signal) int {
	_ = p.Process.Signal(signal)
	return p.Exit()
}
