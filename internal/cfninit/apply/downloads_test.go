package apply

import (
	"archive/tar"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/unpack"
)

// archiveOf packs names and contents, in turn.
func archiveOf(t *testing.T, members ...string) string {
	var out strings.Builder
	w := tar.NewWriter(&out)
	for i := 0; i < len(members); i += 2 {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: members[i], Mode: 0o644, Size: int64(len(members[i+1]))}))
		_, _ = io.WriteString(w, members[i+1])
	}
	require.NoError(t, w.Close())
	return out.String()
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestDownloadedFiles(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.Network.HTTPProxy = "http://127.0.0.1:1" // the flag is for API calls only
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, found := map[string]string{"/text": "hi {{name}}", "/binary": "\xff"}[r.URL.Path]
		if !found {
			w.WriteHeader(http.StatusForbidden)
		}
		_, _ = io.WriteString(w, body)
	})
	const files = `files: {$DIR/d/a: {source: "%s/text\n"}, $DIR/d/b: {content: b}, $DIR/d/c: {source: "%[1]s/text", context: {name: you}}}`
	require.NoError(t, h.apply(files, address))
	assert.Equal(t, []string{"hi {{name}}", "hi you"}, []string{h.read("d/a"), h.read("d/c")})
	require.NoError(t, h.apply(files, address))
	assert.Empty(t, h.changed())

	err := h.apply(`files: {$DIR/d/a: {source: "%s/denied?Signature=hush"}, $DIR/d/z: {source: "%[1]s/text"}}`, address)
	require.ErrorContains(t, err, "/denied: HTTP 403")
	assert.NotContains(t, err.Error()+h.log("cfn-init.log")+h.log("cfn-wire.log"), "hush")
	assert.ErrorContains(t, h.apply(`files: {$DIR/d/a: {source: "%s/binary", context: {}}}`, address), "not UTF-8")
	assert.Equal(t, "hi {{name}}", h.read("d/a"))
	assert.Equal(t, []string{"a", "b", "c"}, h.list("d"))
}

func TestSourcesDownloadTogetherAndLandInOrder(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	var asked atomic.Int32
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		if r.URL.Path == "/0" {
			assert.Eventually(t, func() bool { return asked.Load() >= lookAhead }, time.Minute, time.Millisecond)
			time.Sleep(50 * time.Millisecond)
			assert.EqualValues(t, lookAhead, asked.Load())
			assert.NoDirExists(t, h.path("d"))
		}
		_, _ = io.WriteString(w, archiveOf(t, "last", r.URL.Path, r.URL.Path[1:], ""))
	})
	var sources string
	for n := range 7 {
		sources += fmt.Sprintf(`"$DIR/d%s": "%s/%d",`, strings.Repeat("/", n), address, n)
	}
	require.NoError(t, h.apply(`sources: {%s}`, sources))
	assert.Equal(t, "/6", h.read("d/last"))
	assert.Len(t, h.list("d"), 8)
	assert.Len(t, h.changed(), 7)
	assert.EqualValues(t, 7, asked.Load())
}

func TestASourceMayNeedTheOneBefore(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	inner, tooEarly := archiveOf(t, "x", "1"), make(chan struct{})
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/outer" {
			<-tooEarly
			_, _ = io.WriteString(w, archiveOf(t, "inner.tar", inner))
		} else if _, err := os.Stat(h.path("a/inner.tar")); err != nil {
			w.WriteHeader(http.StatusForbidden)
			close(tooEarly)
		} else {
			_, _ = io.WriteString(w, inner)
		}
	})
	require.NoError(t, h.apply(`sources: {$DIR/a: "%s/outer", $DIR/b: "%[1]s/inner", $DIR/c: $DIR/a/inner.tar}`, address))
	assert.Equal(t, "11", h.read("b/x")+h.read("c/x"))
}

func TestAFailedSourceEndsTheOthers(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/escapes":
			_, _ = io.WriteString(w, archiveOf(t, "ok", "", "../a2/x", ""))
		case "/stalls":
			<-r.Context().Done()
		default:
			_, _ = io.WriteString(w, archiveOf(t, "x", ""))
		}
	})
	err := h.apply(`sources: {$DIR/d/a: "%s/escapes?hush", $DIR/d/b: "%[1]s/fine", $DIR/d/c: "%[1]s/stalls"}`, address)
	assert.ErrorContains(t, err, `/escapes: member "../a2/x": it leads out of`)
	assert.NoDirExists(t, h.path("d"))
	assert.ErrorContains(t, h.apply(`sources: {$DIR/d: $DIR/missing.tar}`), "no such file")
}

func TestMemberOwnersGoByNameFirst(t *testing.T) {
	t.Parallel()
	h, run := scripted(t)
	h.write("etc/passwd", "app:x:50:50::/:\n", 0o644)
	run.Expect("getent", "group", "--", "staff").Exit(2)
	b := build{accounts: newAccounts(run, h.dir)}
	for range 2 {
		uid, gid, err := b.memberOwner(t.Context(), unpack.Owner{User: "app", Group: "staff", UID: 7, GID: 8})
		require.NoError(t, err)
		assert.Equal(t, []int{50, 8}, []int{uid, gid})
	}
}

func TestFromGitHub(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]bool{
		"https://github.com/u/r/tarball/main": true, "http://GitHub.com/u/r/ZipBall/v1": true,
		"https://github.com/u/r/archive/main.zip": false, "https://example.com/u/r/tarball/main": false, "": false,
	} {
		assert.Equal(t, want, fromGitHub(address), address)
	}
}
