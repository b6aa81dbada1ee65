//go:build bench

// Command bench measures hpc-agent, and the Python tools beside it if it is given them.
// `make bench` runs it in the sandbox.
package main

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
	"github.com/hpc-agent/hpc-agent/internal/testkit/released"
)

// bench is one run's surroundings.
type bench struct {
	ours, released, peer string
	runs                 int
	work                 string
	cloud                *fakecloud.Cloud
	secureURL            string
	env                  []string
}

func main() {
	var b bench
	flag.StringVar(&b.ours, "ours", "bin", "folder with hpc-agent and its four links")
	flag.StringVar(&b.peer, "peer", "", "folder with the Python tools")
	flag.IntVar(&b.runs, "runs", 21, "runs of each call, on each side")
	minutes := flag.Int("minutes", 3, "how long to watch the resident loops")
	rounds := flag.Int("rounds", 300, "polls of a shared file beside the MPI job")
	parts := flag.String("parts", "mpi,calls,growth,journal,memory,idle", "what to measure")
	prepare := flag.Bool("prepare", false, "only build the last release, which may need the network")
	flag.Parse()
	b.released = filepath.Dir(value(released.Latest.Build(context.Background(), value(os.Getwd()))))
	if *prepare {
		return
	}
	if interfaces := value(net.Interfaces()); slices.ContainsFunc(interfaces, func(i net.Interface) bool {
		return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0
	}) {
		log.Fatal("run this under test/sandbox, as `make bench` does")
	}
	b.setUp()
	defer os.RemoveAll(b.work)

	fmt.Printf("%d cores of %s, %s; the last release is %s\n", runtime.NumCPU(), field("/proc/cpuinfo", "model name"), runtime.Version(), released.Latest)
	for part := range strings.SplitSeq(*parts, ",") {
		start := time.Now()
		switch part {
		case "mpi":
			b.mpi(*rounds)
		case "calls":
			b.calls()
		case "growth":
			b.growth()
		case "journal":
			b.journal()
		case "memory":
			b.memory()
		case "idle":
			b.idle(*minutes)
		default:
			log.Panicf("no part called %q", part)
		}
		fmt.Printf("\n%s took %.0f s\n", part, time.Since(start).Seconds())
	}
	fmt.Printf("\nload average: %s", value(os.ReadFile("/proc/loadavg")))
}

func (b *bench) setUp() {
	b.ours = value(filepath.Abs(b.ours))
	if b.peer != "" {
		b.peer = value(filepath.Abs(b.peer))
	}
	b.work = value(os.MkdirTemp("", "bench-")) // a real disk, so that fsync is paid for
	b.released = b.linked(b.released)
	b.cloud = fakecloud.New()
	playSystemd()
	check(unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))

	// The dearest case: every poll makes a new connection and a full handshake.
	secure := httptest.NewUnstartedServer(b.cloud)
	secure.Config.IdleTimeout, secure.TLS = 20*time.Second, &tls.Config{SessionTicketsDisabled: true}
	b.serveTLS(secure)
	b.cloud.Put("Node", usualMetadata())
}

// linked is a folder with a binary under all its names.
func (b *bench) linked(dir string) string {
	links := value(os.MkdirTemp(b.work, "bin"))
	for _, name := range []string{"hpc-agent", "cfn-init", "cfn-hup", "cfn-signal", "cfn-get-metadata"} {
		check(os.Symlink(filepath.Join(dir, "hpc-agent"), filepath.Join(links, name)))
	}
	return links
}

// serveTLS starts the server that hookDir names, and has the tools trust it.
func (b *bench) serveTLS(secure *httptest.Server) {
	secure.StartTLS()
	b.secureURL = secure.URL
	roots := value(os.ReadFile("/etc/ssl/certs/ca-certificates.crt"))
	bundle := b.write(secure.Listener.Addr().String()+".pem", string(roots)+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	b.env = []string{
		"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/nonexistent", "LANG=C.UTF-8", "TMPDIR=" + b.work,
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + b.cloud.URL, "REQUESTS_CA_BUNDLE=" + bundle,
	}
}

// usualMetadata is about 4 kB, like that of a ParallelCluster compute node.
func usualMetadata() string {
	return `{"files": {` + repeat(10, func(n int) string {
		return fmt.Sprintf(`"/etc/app/%d.conf": {"content": %q}`, n, strings.Repeat("key = \"value\"\n", 20))
	}) + `}}`
}

func repeat(count int, member func(n int) string) string {
	members := make([]string, count)
	for n := range members {
		members[n] = member(n)
	}
	return strings.Join(members, ", ")
}

func (b *bench) write(name, content string) string {
	path := filepath.Join(b.work, name)
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	check(os.WriteFile(path, []byte(content), 0o644))
	return path
}

// hookDir configures one hook that never fires, polling each minute over TLS with the role's keys.
func (b *bench) hookDir(name, resource string) string {
	b.write(name+"/hooks.conf", "[hook]\ntriggers=post.update\npath=Resources."+resource+".Metadata\naction=false\n")
	return filepath.Dir(b.write(name+"/cfn-hup.conf", "[main]\nstack=demo\ninterval=1\nrole="+fakecloud.Role+"\nurl="+b.secureURL+"\n"))
}

// field reads a "name: value" line of a file in /proc.
func field(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, found, ok := strings.Cut(line, ":"); ok && strings.TrimSpace(key) == name {
			return strings.TrimSpace(found)
		}
	}
	return ""
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func value[T any](result T, err error) T {
	check(err)
	return result
}
