//go:build bench

package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	machine "github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/status"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/testkit/faketimer"
)

// timer measures an idle node of release 3.16: our loop as the drop-in runs it, and the timer's own script.
// What systemd spends on starting the one, and on the other's watchdog, is left out.
func (b *bench) timer(minutes int) (table string) {
	ours, settings := b.timerNode("Timer")
	theirs, _ := b.timerNode("Script")
	pid := b.start("Timer", watchdogEnv(), b.ours+"/hpc-agent", "run", "--timer", "--config", settings)
	time.Sleep(settleTime)

	loop := []watched{{pid: pid, polls: b.described("Timer")}}
	ticksBefore := timerTicks(ours)
	time.Sleep(time.Second) // the answer is no part of an idle minute
	before := b.usages(loop)[0]
	var script time.Duration
	for range minutes {
		next := time.Now().Add(time.Minute)
		script += b.runScript(theirs)
		time.Sleep(time.Until(next))
	}
	after := b.usages(loop)[0]
	if ticks := timerTicks(ours) - ticksBefore; ticks < minutes || len(ours.ChefRuns())+len(theirs.ChefRuns()) > 0 {
		log.Panicf("the nodes were not idle, or the loop made only %d ticks", ticks)
	}

	perMinute := func(cpu time.Duration) float64 { return cpu.Seconds() * 1e3 / float64(minutes) }
	table = fmt.Sprintf("\n| Idle on ParallelCluster's trigger, for %d minutes | CPU ms/min | Switches/min | MiB | The script's CPU ms/min | CPU ratio |\n", minutes)
	return table + fmt.Sprintf("|---|--:|--:|--:|--:|--:|\n| `run --timer` | %.2f | %.1f | %.1f | %.1f | %.1f× |\n", perMinute(after.cpu-before.cpu),
		float64(after.switches-before.switches)/float64(minutes), memoryOf(pid).resident, perMinute(script), float64(script)/float64(after.cpu-before.cpu))
}

// timerNode has applied one update.
func (b *bench) timerNode(name string) (_ faketimer.Node, configFile string) {
	configFile = b.write(name+"/config.yaml", "paths: {scripts: opt/scripts, chef: chef, cfn: cfn, state: lib, log: log, run: run, systemd: systemd}")
	settings, _, err := config.Load(config.Options{File: configFile})
	check(err)
	node := faketimer.Node{Paths: settings.Paths, Release: "3.16", Type: "ComputeFleet", ClusterName: "demo", Controls: filepath.Dir(configFile)}
	check(node.Update("v1"))
	check(node.Boot("v1"))
	check(os.WriteFile(node.Checkpoint(), []byte("v1\n"), 0o644))
	return node, configFile
}

// timerTicks asks the loop, which must be following the trigger without a fault.
func timerTicks(node faketimer.Node) int {
	store := machine.New(config.Settings{Paths: node.Paths}, machine.Logging{NoFiles: true}).Store
	loops := status.Ask(context.Background(), value(store.Load(context.Background())).Loops)
	if len(loops) != 1 || loops[0].Activity != "following "+node.Trigger() || loops[0].Error != "" {
		log.Panicf("the loop is not following the trigger: %+v", loops)
	}
	return loops[0].Ticks
}

// runScript returns the CPU time of one check, its children's included.
func (b *bench) runScript(node faketimer.Node) time.Duration {
	output := value(os.Create(node.Log()))
	defer output.Close()
	cmd := exec.CommandContext(context.Background(), node.Script())
	cmd.Env, cmd.Stdout, cmd.Stderr = b.env, output, output
	check(cmd.Run())
	if said := string(value(os.ReadFile(node.Log()))); !strings.Contains(said, "is up to date") {
		log.Panicf("the script did not compare the files: %s", said)
	}
	return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
}
