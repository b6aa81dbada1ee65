//go:build bench

package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// watched is a resident process.
type watched struct {
	name  string
	pid   int
	polls func() int
}

func (w watched) stop() { check(syscall.Kill(w.pid, syscall.SIGKILL)) }

// loopSpec is one way to run our loop. Its resource also names its folder.
type loopSpec struct {
	name, resource, settings string
	// fleet has keys of that section, beside safety_interval.
	fleet string
	env   []string
	// fromFile has it follow a shared file, and applied makes it keep that document's ten files on the node.
	fromFile, applied bool
	released          bool
}

type usage struct {
	cpu             time.Duration
	switches, polls int
}

// playSystemd takes the messages of processes that have watchdogEnv.
func playSystemd() {
	systemd := value(new(net.ListenConfig).ListenPacket(context.Background(), "unixgram", "@bench-notify"))
	go func() {
		for message := make([]byte, 4096); ; {
			_, _, _ = systemd.ReadFrom(message)
		}
	}()
}

func watchdogEnv() []string {
	return []string{"NOTIFY_SOCKET=@bench-notify", "WATCHDOG_USEC=180000000"}
}

// settleTime is for a new loop's first pass. Its timeout is shorter, as until then it looks for a slurmd
// on a machine that has Slurm's commands.
const settleTime = 5 * time.Second

// safetyMinutes is the default of fleet.safety_interval.
const safetyMinutes = 10

// idleRow is one loop, or two: what a node does each safety_interval is the difference between its loop,
// which never does that, and a twin that does it once in the window.
type idleRow struct{ loop, twin watched }

// idle watches loops side by side.
func (b *bench) idle(minutes int) {
	timer := make(chan string)
	go func() { timer <- b.timer(minutes) }()
	rows := b.idleRows(minutes)
	time.Sleep(settleTime)
	var loops []watched
	for _, row := range rows {
		loops = append(loops, row.loop, row.twin)
	}
	before := b.usages(loops)
	time.Sleep(time.Duration(minutes) * time.Minute)
	after := b.usages(loops)

	perMinute := func(row int, of func(usage) float64) float64 {
		loop, twin := of(after[2*row])-of(before[2*row]), of(after[2*row+1])-of(before[2*row+1])
		return loop/float64(minutes) + (twin-loop)/safetyMinutes
	}
	cpu := func(u usage) float64 { return u.cpu.Seconds() * 1e3 }
	fmt.Printf("\n| Idle, for %d minutes | CPU ms/min | Switches/min | Polls/min | MiB | Private MiB | CPU ratio to the runner loop |\n", minutes)
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|")
	for i, row := range rows {
		memory := memoryOf(row.twin.pid)
		fmt.Printf("| %s | %.2f | %.1f | %.2f | %.1f | %.1f |", row.loop.name, perMinute(i, cpu),
			perMinute(i, func(u usage) float64 { return float64(u.switches) }), perMinute(i, func(u usage) float64 { return float64(u.polls) }),
			memory.resident, memory.private)
		if b.peer != "" {
			fmt.Printf(" %.0f× |", perMinute(len(rows)-1, cpu)/perMinute(i, cpu))
		}
		fmt.Println()
	}
	fmt.Print(<-timer)
}

func (b *bench) idleRows(minutes int) (rows []idleRow) {
	const metrics, reports = "metrics_file: hpc_agent.prom", "reports: reports"
	for _, spec := range []loopSpec{
		{name: "`run`, polling over TLS", resource: "Direct"},
		{name: "The last release, likewise", resource: "OldDirect", released: true},
		{name: "`run`, polling over TLS, GOMAXPROCS=192", resource: "Wide", env: []string{"GOMAXPROCS=192"}},
		{name: "`run`, shared file", resource: "File", fromFile: true},
		{name: "The last release, likewise", resource: "OldFile", fromFile: true, released: true},
		{name: "`run`, shared file, with reports, metrics and drift", resource: "Watched", fromFile: true, applied: true, settings: metrics, fleet: reports},
		{name: "The last release, with reports and metrics", resource: "OldWatched", fromFile: true, settings: metrics, fleet: reports, released: true},
		{name: "`run`, doorbell", resource: "Bell", fleet: "doorbell: " + b.write("share/version", "1")},
	} {
		every := func(safety string) watched {
			own := spec
			own.resource += safety
			own.settings += "\nfleet: {safety_interval: " + safety + ", " + spec.fleet + "}"
			return b.service(own)
		}
		loop := every("1000h")
		row := idleRow{loop, loop}
		if spec.fleet != "" {
			row.twin = every(fmt.Sprint(minutes, "m"))
		}
		rows = append(rows, row)
	}
	if b.peer != "" {
		for _, loop := range []watched{b.pythonDaemon(), b.pythonRunner()} {
			loop.await(1)
			rows = append(rows, idleRow{loop, loop})
		}
	}
	return rows
}

// memory is that of loops which have long been running.
func (b *bench) memory() {
	fmt.Println("\n| After 1,000 polls over TLS, 10 ms apart | MiB | Private MiB |\n|---|--:|--:|")
	for _, loop := range []watched{
		b.service(loopSpec{name: "`run`", resource: "Fast", settings: "interval: 10ms"}),
		b.service(loopSpec{name: "The last release", resource: "OldFast", settings: "interval: 10ms", released: true}),
	} {
		loop.await(1000)
		// The heap grows and shrinks with each collection.
		var resident, private []float64
		for range 51 {
			time.Sleep(20 * time.Millisecond)
			memory := memoryOf(loop.pid)
			resident, private = append(resident, memory.resident), append(private, memory.private)
		}
		loop.stop()
		fmt.Printf("| %s | %.1f | %.1f |\n", loop.name, middle(resident), middle(private))
	}
}

func (w watched) await(polls int) {
	await(w.name+" to poll", func() bool { return w.polls() >= polls })
}

func await(what string, done func() bool) {
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			log.Panicf("waited a minute for %s", what)
		}
	}
}

func (b *bench) described(resource string) func() int {
	return func() int { return b.cloud.Described(resource) }
}

// opened counts how often a file is opened from now on.
func opened(path string) func() int {
	watch := value(unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC))
	value(unix.InotifyAddWatch(watch, path, unix.IN_OPEN|unix.IN_CLOSE)) // the kernel merges like events in a row
	seen, events := 0, make([]byte, 1<<20)
	return func() int {
		read, _ := unix.Read(watch, events)
		seen += max(read, 0) / unix.SizeofInotifyEvent
		return seen / 2
	}
}

// start runs a command with a /var/lib and /var/log of its own.
func (b *bench) start(resource string, env []string, args ...string) int {
	b.cloud.Put(resource, usualMetadata())
	const script = `for dir in lib log; do mkdir -p "$0/$dir" && mount --bind "$0/$dir" /var/$dir || exit; done; exec "$@"`
	cmd := exec.CommandContext(context.Background(), "unshare", append([]string{"--mount", "sh", "-c", script, filepath.Join(b.work, resource)}, args...)...)
	cmd.Env = slices.Concat(b.env, env)
	check(cmd.Start())
	return cmd.Process.Pid
}

// service is ours as the unit runs it, watchdog included.
func (b *bench) service(spec loopSpec) watched {
	resource, bin := spec.resource, b.ours
	if spec.released {
		bin = b.released
	}
	loop := watched{name: spec.name, polls: b.described(resource)}
	settings, document := "timeout: 4s\npaths: {cfn: cfn, run: run}\n"+spec.settings+"\n", usualMetadata()
	files := filepath.Join(b.work, resource, "out")
	if spec.applied {
		settings += "updates: {configsets: [default], settle: 0}\n"
		document = `{"AWS::CloudFormation::Init": {"config": ` + strings.ReplaceAll(document, "/etc/app", files) + `}}`
	} else {
		b.hookDir(resource+"/cfn", resource)
	}
	if spec.fromFile {
		settings += "metadata: node.json\n"
		loop.polls = opened(b.write(resource+"/node.json", document))
	}
	config := b.write(resource+"/config.yaml", settings)
	loop.pid = b.start(resource, slices.Concat(spec.env, watchdogEnv()), bin+"/hpc-agent", "run", "--service", "--config", config)
	loop.await(1)
	if spec.applied {
		await(spec.name+" to apply its document", func() bool { return sizeOf(files) > 0 })
	}
	return loop
}

func (b *bench) pythonDaemon() watched {
	b.start("Daemon", nil, b.peer+"/cfn-hup", "-c", b.hookDir("Daemon", "Daemon"))
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(100 * time.Millisecond) {
		text, _ := os.ReadFile("/var/run/cfn-hup.pid")
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			return watched{"Python daemon", pid, b.described("Daemon")}
		}
	}
	panic("the Python daemon did not start")
}

// pythonRunner is ParallelCluster's loop. Its CPU time includes its children's; its other figures do not.
func (b *bench) pythonRunner() watched {
	const loop = `while :; do timeout 1800 "$0" --no-daemon --verbose -c "$1"; sleep 60; done`
	pid := b.start("Runner", nil, "bash", "-c", loop, b.peer+"/cfn-hup", b.hookDir("Runner", "Runner"))
	return watched{"ParallelCluster's runner loop", pid, b.described("Runner")}
}

func (b *bench) usages(loops []watched) []usage {
	usages := make([]usage, len(loops))
	for i, loop := range loops {
		// The process's CPU clock counts nanoseconds, and threads that have ended.
		usages[i].cpu = cpuClock(loop.pid)
		stat := string(value(os.ReadFile(fmt.Sprintf("/proc/%d/stat", loop.pid))))
		fields := strings.Fields(stat[strings.LastIndex(stat, ")"):])
		for _, childTicks := range fields[14:16] {
			usages[i].cpu += time.Duration(value(strconv.Atoi(childTicks))) * 10 * time.Millisecond
		}
		for _, status := range value(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", loop.pid))) {
			for _, name := range []string{"voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"} {
				count, _ := strconv.Atoi(field(status, name))
				usages[i].switches += count
			}
		}
		usages[i].polls = loop.polls()
	}
	return usages
}

// footprint is in MiB. What is not private is pages of program files, which the kernel can drop.
type footprint struct{ resident, private float64 }

func memoryOf(pid int) footprint {
	mib := func(name string) float64 {
		return value(strconv.ParseFloat(strings.TrimSuffix(field(fmt.Sprintf("/proc/%d/status", pid), name), " kB"), 64)) / 1024
	}
	return footprint{mib("VmRSS"), mib("RssAnon")}
}

func cpuClock(pid int) time.Duration {
	const scheduled = 2 // as clock_getcpuclockid(3) builds the id
	var now unix.Timespec
	check(unix.ClockGettime(int32(^pid<<3|scheduled), &now))
	return time.Duration(now.Nano())
}
