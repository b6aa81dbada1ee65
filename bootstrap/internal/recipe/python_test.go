package recipe

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (n testNode) archive(name string, content []byte) string {
	require.NoError(n.T, os.WriteFile(n.Path(name), content, 0o644))
	return n.Path(name)
}

func TestRealVenvAndPip(t *testing.T) {
	t.Parallel()
	n, archive := newNode(t), toolsArchive(t, "print('python')")
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write(archive)
	}))
	defer server.Close()
	digest := fmt.Sprintf("%x", sha256.Sum256(archive))
	args := []string{"install", "--python", realPython(t), "--source", server.URL + "/get?signature=hush"}

	first := n.do(append(args, "--sha256", strings.ToUpper(digest))...)
	assert.Equal(t, [3]string{server.URL + "/get?****", digest, "pinned"}, [3]string{first.Source, first.SHA256, first.Verification})
	assert.Equal(t, "python", output(t, n.Path(venv+"/bin/cfn-hup")))
	assert.Contains(t, strings.ReplaceAll(output(t, n.Path(venv+"/bin/pip"), "list", "--no-index", "--disable-pip-version-check"), "_", "-"), "aws-cfn-bootstrap")
	assert.NotContains(t, n.Read("lib/hpc-agent/install.json"), "hush")
	assert.NoDirExists(t, n.Path("opt/pyenv/.hpc-agent-work"))
	assert.NoFileExists(t, n.Path(unit))

	installed := n.tree(true)
	second := n.do(args...)
	assert.False(t, second.Changed)
	assert.Equal(t, "unpinned", second.Verification)
	assert.Contains(t, n.Expect(1, append(args, "--sha256", strings.Repeat("0", 64))...).Stderr, "not the expected")
	assert.Equal(t, installed, n.tree(true))
	assert.EqualValues(t, 1, requests.Load())

	n.do("install", "--helpers", "native")
	n.do("uninstall")
	assert.Equal(t, "python", output(t, n.Path(venv+"/bin/cfn-hup")))
	assert.FileExists(t, n.Path(profile))
	assert.NoFileExists(t, n.Path(runner))
}

func TestToolsThatCannotStartAreWithdrawn(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	source := n.archive("tools.tar.gz", toolsArchive(t, "import dropped_module"))
	before := n.tree(false)
	said := n.Expect(1, "install", "--python", realPython(t), "--source", source).Stderr
	assert.Contains(t, said, "No module named 'dropped_module'")
	assert.Contains(t, said, "--helpers native")
	assert.Equal(t, before, n.tree(false))
}

func TestBadArchivesInstallNothing(t *testing.T) {
	t.Parallel()
	good := toolsArchive(t, "")
	corrupt := bytes.Clone(good)
	corrupt[len(corrupt)-6] ^= 1 // only gzip's own checksum, at the very end, shows it
	for name, c := range map[string]struct {
		archive   []byte
		pin, want string
	}{
		"truncated":  {good[:len(good)/2], "", "truncated or corrupt"},
		"corrupt":    {corrupt, "", "truncated or corrupt"},
		"empty":      {nil, "", "not a tar"},
		"a web page": {[]byte("<html>Sign in</html>"), "", "not a tar"},
		"wrong":      {tarball(t, map[string]string{"other-1.0/setup.py": ""}), "", `not aws-cfn-bootstrap: the archive begins with "other-1.0/setup.py"`},
		"not pinned": {good, strings.Repeat("0", 64), "not the expected 0000"},
	} {
		n := newNode(t)
		args := []string{"install", "--python", n.script("python", quickPython), "--source", n.archive("a.tar.gz", c.archive), "--sha256", c.pin}
		before := n.tree(false)
		assert.Contains(t, n.Expect(1, args...).Stderr, c.want, name)
		assert.Equal(t, before, n.tree(false), name)
	}
}

func TestMissingArchiveIsRetriedThreeTimes(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	n := newNode(t)
	n.Configure("install: {python: /bin/false, source: " + server.URL + ", sha256: " + strings.Repeat("a", 64) + "}")
	before := n.tree(false)
	_, err := Install(t.Context(), Options{Settings: n.settings(), retryDelay: time.Millisecond})
	require.ErrorContains(t, err, "HTTP 404 Not Found (gave up after 4 attempts)")
	assert.Equal(t, before, n.tree(false))
}

func TestInterruptedPip(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		n := newNode(t)
		args := []string{"install", "--python", n.script("python", quickPython), "--source", n.archive("a.tgz", toolsArchive(t, ""))}
		before := n.tree(false)
		n.Write("hang", "")
		install := n.Start(args...)
		n.Eventually("pip", func() bool { return n.Read("hang") != "" })
		pip := strings.TrimSpace(n.Read("hang"))
		assert.NotZero(t, install.Stop(signal))
		require.NoError(t, os.Remove(n.Path("hang")))
		assert.False(t, done(n.settings()), signal)
		if signal == syscall.SIGTERM {
			assert.Equal(t, before, n.tree(false))
		}

		assert.True(t, n.do(args...).Changed)
		assert.True(t, done(n.settings()))
		command, _ := os.ReadFile("/proc/" + pip + "/cmdline")
		assert.Empty(t, command, "the first run's pip lives on")
		n.do("uninstall")
		assert.Equal(t, before, n.tree(false))
	}
}

func TestFailedSwitchKeepsNativeHelpers(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	args := []string{"install", "--helpers", "python", "--python", n.script("python", quickPython), "--source", n.archive("a.tgz", toolsArchive(t, ""))}
	n.Write("fail", "")
	n.do("install", "--helpers", "native")
	before := n.tree(false)
	assert.Contains(t, n.Expect(1, args...).Stderr, "pip install: exit status 1: no such dependency")
	assert.Equal(t, before, n.tree(false))

	require.NoError(t, os.Remove(n.Path("fail")))
	n.do(args...)
	assert.Equal(t, "python", output(t, n.Path(venv+"/bin/cfn-hup")))
	assert.NoFileExists(t, n.Path(unit))
}

func TestConcurrentInstallsTakeTurns(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	args := []string{"install", "--python", n.script("python", quickPython), "--source", n.archive("a.tgz", toolsArchive(t, ""))}
	first, second := n.Start(args...), n.Start(args...)
	assert.Zero(t, first.Exit()+second.Exit())
	assert.Equal(t, 1, strings.Count(first.Output()+second.Output(), "Installed."))
}

func TestPythonIsBuiltIfMissing(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("make"); err != nil {
		t.Skip("needs make")
	}
	n := newNode(t)
	n.Setenv("CC=true")
	n.script("python", quickPython)
	n.Write("opt/pyenv/keep", "")
	n.archive("opt/pyenv/Python-3.12.8.tgz", tarball(t, map[string]string{
		"Python-3.12.8/configure": "#!/bin/sh\necho \"prefix=${1#--prefix=}\" > config.mk\necho \"$PWD $TMPDIR\" > \"$NODE/where\"",
		"Python-3.12.8/Makefile": "include config.mk\nall:\n\ttouch built\n" +
			"install: built\n\tinstall -D $(NODE)/python $(prefix)/bin/python3\n\ttest ! -e $(NODE)/full\n",
	}))
	args := []string{"install", "--source", n.archive("a.tgz", toolsArchive(t, ""))}

	n.Write("full", "")
	assert.Contains(t, n.Expect(1, args...).Stderr, "build Python: make install: exit status 2")
	require.NoError(t, os.Remove(n.Path("full")))
	assert.Contains(t, n.do(args...).Steps[1], "Build Python 3.12.8", "half an interpreter is built again")
	work := n.Path("opt/pyenv/.hpc-agent-work")
	assert.Equal(t, work+"/python "+work+"\n", n.Read("where"))

	n.do("uninstall")
	assert.NoDirExists(t, n.Path(venv))
	assert.NotContains(t, strings.Join(n.do(args...).Steps, ""), "Build", "the interpreter is never removed")
}

func TestSetuptoolsIsHeldBackForReleasesThatNeedIt(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		archiveName("2.0-33"): "setuptools<82\n", archiveName("latest"): "setuptools<82\n", archiveName("2.0-39"): "", archiveName("2.0-40"): "",
	} {
		n := newNode(t)
		python := n.script("python", `[ "$6" != --constraint ] || cp "$7" "$NODE/constraints"`+"\n"+quickPython)
		n.do("install", "--python", python, "--source", n.archive(name, toolsArchive(t, "")))
		assert.Equal(t, want, n.Read("constraints"), name)
	}
}

func TestLinkDirServesEitherKindOfHelpers(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	python := []string{"install", "--helpers", "python", "--python", n.script("python", quickPython), "--source", n.archive("a.tgz", toolsArchive(t, ""))}
	link := []string{"--link-dir", n.Path("aws/bin")}
	n.script("aws/bin/cfn-init", "echo amazon")
	notes := strings.Join(n.do(python...).Notes, "")
	assert.Contains(t, notes, n.Path(venv+"/bin"))
	assert.Contains(t, notes, "--link-dir /opt/aws/bin")

	assert.Empty(t, n.do(append(python, link...)...).Notes)
	assert.Equal(t, "python", output(t, n.Path("aws/bin/cfn-init")))
	again := n.do(python...)
	assert.False(t, again.Changed, "the links stay without the flag")
	assert.Empty(t, again.Notes)

	n.do(append([]string{"install", "--helpers", "native"}, link...)...)
	assert.Contains(t, output(t, n.Path("aws/bin/cfn-init"), "--help"), "Usage: cfn-init")
	n.do(append(python, link...)...)
	assert.Equal(t, "python", output(t, n.Path("aws/bin/cfn-init")))

	n.do("uninstall")
	assert.Equal(t, "amazon", output(t, n.Path("aws/bin/cfn-init")))
	assert.NoFileExists(t, n.Path("aws/bin/cfn-hup"))
}
