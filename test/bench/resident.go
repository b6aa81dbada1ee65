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

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

// watched is a resident process, with a resource of its own by which its polls are counted.
type watched struct {
	name, resource string
	pid            int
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

// sleepUntilBetweenTicks lets a window begin between two ticks, and after the first of them.
func sleepUntilBetweenTicks() {
	time.Sleep(time.Until(time.Now().Add(90 * time.Second).Truncate(time.Minute).Add(30 * time.Second)))
}

func (b *bench) resident(minutes int) {
	memory := b.memoryAfter(1000)
	shared, bell := b.write("share/node.json", usualMetadata()), b.write("share/version", "1")
	loops := []watched{
		b.service("polling over TLS", "Direct", ""),
		b.service("polling over TLS, GOMAXPROCS=192", "Wide", "", "GOMAXPROCS=192"),
		b.service("shared file", "File", "metadata: "+shared),
		b.service("shared file, with reports and metrics", "Watched",
			"metadata: "+shared+"\nmetrics_file: hpc_agent.prom\nfleet: {reports: "+b.work+"/reports}"),
		b.service("doorbell", "Bell", "fleet: {doorbell: "+bell+"}"),
	}
	if b.peer != "" {
		loops = append(loops, b.pythonDaemon(), b.pythonRunner())
	}
	sleepUntilBetweenTicks()
	before := b.usages(loops)
	time.Sleep(time.Duration(minutes) * time.Minute)
	after := b.usages(loops)

	perMinute := func(i int) float64 { return (after[i].cpu - before[i].cpu).Seconds() * 1e3 / float64(minutes) }
	fmt.Printf("\n| Resident, for %d minutes | CPU ms/min | Switches/min | Polls | MiB | CPU ratio to the runner loop |\n|---|--:|--:|--:|--:|--:|\n", minutes)
	for i, loop := range loops {
		fmt.Printf("| %s | %.2f | %.1f | %d | %.1f |", loop.name, perMinute(i), float64(after[i].switches-before[i].switches)/float64(minutes),
			after[i].polls-before[i].polls, memoryOf(loop.pid).resident)
		if b.peer != "" {
			fmt.Printf(" %.0f× |", perMinute(len(loops)-1)/perMinute(i))
		}
		fmt.Println()
	}
	fmt.Printf("\nAfter 1,000 polls over TLS: %.1f MiB, of which %.1f private\n", memory.resident, memory.private)
	if b.peer != "" {
		python := memoryOf(loops[len(loops)-2].pid)
		fmt.Printf("The Python daemon: %.1f MiB (%.2f×), of which %.1f private\n", python.resident, python.resident/memory.resident, python.private)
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
func (b *bench) service(name, resource, settings string, env ...string) watched {
	config := b.write(resource+"/config.yaml", "paths: {cfn: "+b.hookDir(resource, resource)+", run: run}\n"+settings)
	env = append(env, watchdogEnv()...)
	pid := b.start(resource, env, b.ours+"/hpc-agent", "run", "--service", "--config", config)
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if summary, _ := os.ReadFile(filepath.Join(b.work, resource, "lib/hpc-agent/state.json")); strings.Contains(string(summary), `"watches"`) {
			return watched{"`run`, " + name, resource, pid}
		} else if time.Since(start) > time.Minute {
			log.Panicf("%s is not following its hook", name)
		}
	}
}

func (b *bench) memoryAfter(polls int) footprint {
	wanted := b.cloud.Count(fakecloud.CloudFormation) + polls
	loop := b.service("", "Fast", "interval: 10ms")
	for b.cloud.Count(fakecloud.CloudFormation) < wanted {
		time.Sleep(10 * time.Millisecond)
	}
	memory := memoryOf(loop.pid)
	check(syscall.Kill(loop.pid, syscall.SIGKILL))
	return memory
}

func (b *bench) pythonDaemon() watched {
	b.start("Daemon", nil, b.peer+"/cfn-hup", "-c", b.hookDir("Daemon", "Daemon"))
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(100 * time.Millisecond) {
		text, _ := os.ReadFile("/var/run/cfn-hup.pid")
		if pid, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			return watched{"Python daemon", "Daemon", pid}
		}
	}
	panic("the Python daemon did not start")
}

// pythonRunner is ParallelCluster's loop. Its CPU time includes its children's; its other figures do not.
func (b *bench) pythonRunner() watched {
	const loop = `while :; do timeout 1800 "$0" --no-daemon --verbose -c "$1"; sleep 60; done`
	return watched{"ParallelCluster's runner loop", "Runner", b.start("Runner", nil, "bash", "-c", loop, b.peer+"/cfn-hup", b.hookDir("Runner", "Runner"))}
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
		usages[i].polls = b.cloud.Described(loop.resource)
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
