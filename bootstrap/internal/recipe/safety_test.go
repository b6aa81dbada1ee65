package recipe

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/logs"
)

func TestAnArchiveWithoutADigestComesOnlyOverTLS(t *testing.T) {
	t.Parallel()
	n, archive := newNode(t), toolsArchive(t, "")
	var plainRequests atomic.Int32
	plain := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		plainRequests.Add(1)
		_, _ = w.Write(archive)
	}))
	defer plain.Close()
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved.tgz" {
			http.Redirect(w, r, plain.URL+"/a.tgz", http.StatusFound)
			return
		}
		_, _ = w.Write(archive)
	}))
	defer secure.Close()
	roots := n.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	n.Setenv("AWS_CA_BUNDLE="+roots, "AWS_ENDPOINT_URL="+plain.URL, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=testsecret")
	from := func(source string, more ...string) []string {
		return append([]string{"install", "--region", "us-east-1", "--python", n.script("python", quickPython), "--source", source}, more...)
	}

	for source, code := range map[string]int{plain.URL + "/a.tgz": 2, secure.URL + "/moved.tgz": 1, "s3://tools/a.tgz": 1} {
		said := n.Expect(code, from(source)...).Stderr
		assert.Regexp(t, "plain http.*--sha256", said)
		assert.NotContains(t, said, "attempts")
	}
	assert.Zero(t, plainRequests.Load())
	assert.NoDirExists(t, n.Path(venv))

	assert.Equal(t, "unpinned", n.do(from(secure.URL+"/a.tgz")...).Verification)
	n.do("uninstall")
	assert.Equal(t, "pinned", n.do(from(secure.URL+"/moved.tgz", "--sha256", fmt.Sprintf("%x", sha256.Sum256(archive)))...).Verification)
}

func TestTheReleaseIsTheImagesUnlessTheConfigFileNamesOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.Write(dump, `{"default": {"cluster": {"region": "us-east-1", "cfn_bootstrap": {"version": "2.0-40"}}}}`)
	args := []string{"install", "--dry-run", "--python", "/bin/false"}
	assert.Contains(t, n.do(args...).Source, archiveName("2.0-40"))
	n.Configure("install: {version: 2.0-39}")
	assert.Contains(t, n.do(args...).Source, archiveName("2.0-39"))
}

func TestThePythonToolsLogsStayPrivate(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	const rotate = `import logging.handlers, os, sys
os.umask(0o022)
for path in sys.argv[1:]:
    if path != "--help":
        logging.handlers.RotatingFileHandler(path, backupCount=5).doRollover()`
	n.Write("log/cfn-init.log.3", "from before the install\n")
	args := []string{"install", "--python", realPython(t), "--source", n.archive("a.tgz", toolsArchive(t, rotate))}
	n.do(args...)
	for _, name := range append(logs.Names(), "cfn-init.log.3") {
		assert.Equal(t, "0640", n.mode("log/"+name), name)
	}

	require.NoError(t, os.Remove(n.Path("log/cfn-hup.log")))
	assert.Empty(t, output(t, n.Path(venv+"/bin/cfn-init"), n.Path("log/cfn-init.log"), n.Path("log/cfn-hup.log"), n.Path("log/other.log")))
	for _, name := range []string{"cfn-init.log", "cfn-init.log.1", "cfn-hup.log", "cfn-hup.log.1"} {
		assert.Equal(t, "0640", n.mode("log/"+name), name)
	}
	assert.Equal(t, "0644", n.mode("log/other.log"))

	// As on an official image, where the recipe installed the tools.
	require.NoError(t, os.Remove(logs.PythonGuards(n.Path(venv))[0]))
	assert.Contains(t, n.Run("doctor").Stdout, "make each new log readable by all")
	assert.Len(t, n.do(args...).Steps, 1)
	assert.Regexp(t, `ok +logs`, n.Run("doctor").Stdout)
}
