//go:build bench

package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io/fs"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

// call is one command line, and the bytes that it must leave in the output folder.
type call struct {
	name    string
	args    []string
	written int64
	slow    bool
	// prepare, if set, comes before each run, with the side's own /var/lib in place.
	prepare func()
	// prints is what a call that asks CloudFormation nothing must say.
	prints string
	// offline is a pass that asks CloudFormation nothing.
	offline bool
	env     []string
}

// side is one way of making a call.
type side struct {
	name, bin string
	env       []string
}

// cost is in milliseconds and MiB.
type cost struct{ cpu, wall, memory float64 }

func (b *bench) calls() {
	sides := []side{{name: "ours", bin: b.ours}, {"wide", b.ours, []string{"GOMAXPROCS=192"}}, {name: "released", bin: b.released}}
	if b.peer != "" {
		sides = append(sides, side{name: "peer", bin: b.peer})
	}
	fmt.Println("\n| Call | CPU ms | with GOMAXPROCS=192 | Wall ms | Peak MiB | Last release's CPU ms | Its wall ms | Ours ÷ its CPU |" +
		" Python CPU ms | Python wall ms | CPU ratio | Wall ratio |")
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|")
	for _, c := range []call{
		{name: "`cfn-hup --no-daemon`, TLS", args: []string{"cfn-hup", "--no-daemon", "--verbose", "-c", b.hookDir("pass", "Node")}},
		{name: "`cfn-signal`", args: b.tool("cfn-signal", "Node")},
		{name: "`cfn-get-metadata`", args: b.tool("cfn-get-metadata", "Node")},
		b.files(1, 0), b.files(200, 50), b.archives(8, 32),
	} {
		costs := b.compare(c, sides)
		fmt.Printf("| %s | %.1f | %.1f | %.0f | %.1f |", c.name, costs[0].cpu, costs[1].cpu, costs[0].wall, costs[0].memory)
		fmt.Printf(" %.1f | %.0f | %.2f |", costs[2].cpu, costs[2].wall, costs[0].cpu/costs[2].cpu)
		if b.peer != "" {
			fmt.Printf(" %.0f | %.0f | %.1f× | %.1f× |", costs[3].cpu, costs[3].wall, costs[3].cpu/costs[0].cpu, costs[3].wall/costs[0].wall)
		}
		fmt.Println()
	}
}

func (b *bench) tool(name, resource string) []string {
	return []string{name, "--stack", fakecloud.Stack, "--resource", resource, "--role", fakecloud.Role, "--url", b.cloud.URL}
}

func (b *bench) init(name, config string, written int64) call {
	resource := fmt.Sprint("Init", written)
	b.cloud.Put(resource, `{"AWS::CloudFormation::Init": {"config": {`+strings.ReplaceAll(config, "$OUT", b.work+"/out")+`}}}`)
	return call{name: "`cfn-init`, " + name, args: b.tool("cfn-init", resource), written: written}
}

func (b *bench) files(files, commands int) call {
	config := `"files": {` + repeat(files, func(n int) string {
		return fmt.Sprintf(`"$OUT/%d/%d": {"content": %q, "mode": "000644", "owner": "root", "group": "root"}`, n/20, n, strings.Repeat("x", 200))
	}) + `}, "commands": {` + repeat(commands, func(n int) string { return fmt.Sprintf(`"%03d": {"command": "echo x >> $OUT/ran"}`, n) }) + `}`
	name := "one file"
	if files > 1 {
		name = fmt.Sprintf("%d files and %d commands", files, commands)
	}
	return b.init(name, config, int64(files*200+commands*2))
}

func (b *bench) download(megabytes int) call {
	path := fmt.Sprintf("/file-%d", megabytes)
	b.cloud.Serve(path, make([]byte, megabytes*1e6))
	return b.init(fmt.Sprintf("a download of %d MB", megabytes), `"files": {"$OUT/file": {"source": "`+b.cloud.URL+path+`"}}`, int64(megabytes*1e6))
}

// archives each unpack to this many files of 1 MB, which compress about as binaries do.
func (b *bench) archives(count, members int) call {
	const size = 1_000_000
	random := rand.New(rand.NewPCG(0, 0))
	words := make([][]byte, 5000)
	for i := range words {
		for range 2 + random.IntN(8) {
			words[i] = append(words[i], byte(random.Uint32()))
		}
	}
	var content []byte
	for len(content) < size {
		content = append(content, words[random.IntN(len(words))]...)
	}
	packed := pack(members, func(n int) (string, []byte) { return fmt.Sprint("data/", n), content[:size] })
	config := `"sources": {` + repeat(count, func(n int) string {
		path := fmt.Sprintf("/%d-%d.tar.gz", members, n)
		b.cloud.Serve(path, packed)
		return fmt.Sprintf(`"$OUT/%d": %q`, n, b.cloud.URL+path)
	}) + `}`
	c := b.init(fmt.Sprintf("%d × %.0f MB tar.gz", count, float64(len(packed))/1e6), config, int64(count*members*size))
	c.slow = true
	return c
}

// pack makes a tar.gz.
func pack(members int, member func(n int) (name string, content []byte)) []byte {
	var packed bytes.Buffer
	compressor := value(gzip.NewWriterLevel(&packed, 2))
	archive := tar.NewWriter(compressor)
	for n := range members {
		name, content := member(n)
		check(archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		value(archive.Write(content))
	}
	check(archive.Close())
	check(compressor.Close())
	return packed.Bytes()
}

// compare interleaves the sides after one warm-up each, and returns their medians.
func (b *bench) compare(c call, sides []side) []cost {
	runs := b.runs
	if c.slow {
		runs = min(runs, 3)
	}
	samples := make([][]cost, len(sides))
	for run := range runs + 1 {
		for turn := range sides {
			i := (run + turn) % len(sides)
			if sample := b.sample(c, sides[i]); run > 0 {
				samples[i] = append(samples[i], sample)
			}
		}
	}
	var medians []cost
	for _, taken := range samples {
		median := func(of func(cost) float64) float64 {
			var values []float64
			for _, sample := range taken {
				values = append(values, of(sample))
			}
			return middle(values)
		}
		medians = append(medians, cost{
			median(func(c cost) float64 { return c.cpu }), median(func(c cost) float64 { return c.wall }), median(func(c cost) float64 { return c.memory }),
		})
	}
	return medians
}

func (b *bench) sample(c call, s side) cost {
	out := filepath.Join(b.work, "out")
	b.setAside(out)
	for folder, own := range map[string]string{
		"/var/lib": filepath.Join(b.work, s.name, "lib"), "/var/log": filepath.Join(b.work, s.name, "log"),
		"/run/hpc-agent": "/run/bench-" + s.name, // it has a copy of the state
	} {
		check(os.MkdirAll(own, 0o755))
		check(os.MkdirAll(folder, 0o755))
		check(syscall.Mount(own, folder, "", syscall.MS_BIND, ""))
		defer func() { check(syscall.Unmount(folder, syscall.MNT_DETACH)) }()
	}
	if c.prepare != nil {
		c.prepare()
	}
	syscall.Sync() // so that no run pays for the writes of the one before
	asked, described := b.cloud.Count(fakecloud.CloudFormation), b.cloud.Described("Node")
	output := filepath.Join(b.work, "output")

	// A direct child would report this big process's peak memory. A shell starts the tool and leaves it to us.
	launch := exec.CommandContext(context.Background(), "/bin/sh",
		append([]string{"-c", `"$@" >"$0" 2>&1 & exec echo $!`, output, filepath.Join(s.bin, c.args[0])}, c.args[1:]...)...)
	launch.Env = slices.Concat(b.env, s.env, c.env)
	start := time.Now()
	pid := value(strconv.Atoi(strings.TrimSpace(string(value(launch.Output())))))
	var status syscall.WaitStatus
	var usage syscall.Rusage
	value(syscall.Wait4(pid, &status, 0, &usage))
	wall := time.Since(start)

	// A pass exits 0 even if its poll was refused.
	refused := c.args[0] == "cfn-hup" && b.cloud.Described("Node") != described+1
	answered := b.cloud.Count(fakecloud.CloudFormation) == asked+1
	if c.prints != "" {
		answered = bytes.Contains(value(os.ReadFile(output)), []byte(c.prints))
	}
	if status != 0 || !c.offline && (refused || !answered) || sizeOf(out) != c.written {
		log.Panicf("%s: %s did not do the work (status %d): %s", c.name, s.name, status, value(os.ReadFile(output)))
	}
	return cost{float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e6, wall.Seconds() * 1e3, float64(usage.Maxrss) / 1024}
}

// setAside deletes only what is large, as ext4 is slow to make files just after many were deleted.
func (b *bench) setAside(dir string) {
	const large = 10_000_000
	if sizeOf(dir) > large || os.Rename(dir, filepath.Join(value(os.MkdirTemp(b.work, "used")), "old")) != nil {
		check(os.RemoveAll(dir))
	}
}

func sizeOf(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			total += value(entry.Info()).Size()
		}
		return nil
	})
	return total
}
