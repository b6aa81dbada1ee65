//go:build bench

package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/state"
)

// updated is a node that keeps one config applied, with no settling time.
type updated struct {
	*bench
	name string
}

func (u updated) path(name string) string { return filepath.Join(u.work, u.name, name) }

func (u updated) run(args ...string) []byte {
	command := exec.CommandContext(context.Background(), filepath.Join(u.ours, "hpc-agent"), args...)
	command.Env = append(slices.Clone(u.env), "HPC_AGENT_CONFIG="+u.path("config.yaml"))
	output, _ := command.Output() // history tells how it went
	return output
}

func (u updated) publish(config string) {
	u.write(u.name+"/node.json", `{"AWS::CloudFormation::Init": {"config": {`+config+`}}}`)
}

func (b *bench) bootOn(name string, config func(updated) string, journalled bool) updated {
	u := updated{b, name}
	check(os.RemoveAll(u.path("")))
	check(os.MkdirAll(u.path("cfn"), 0o755))
	updates := "configsets: [default], settle: 0"
	if !journalled {
		// No update runs without a journal. A hook's cfn-init does, if it cannot make one.
		updates = ""
		u.write(name+"/cfn/hooks.conf", "[update]\ntriggers=post.update\npath=Resources.Node.Metadata\naction="+b.ours+"/cfn-init\n")
		u.write(name+"/lib/hpc-agent/journal", "")
	}
	u.write(name+"/config.yaml", "node_id: a\nmetadata: node.json\nupdates: {"+updates+"}\npaths: {cfn: cfn, state: lib, log: log, run: run}\n")
	u.publish(config(u))
	u.run("once", "--skip", "install")
	return u
}

// timed is the wall time of a command in milliseconds, and the newest entries of the history.
func (u updated) timed(outcome string, args ...string) (float64, []state.Entry) {
	unix.Sync()
	start := time.Now()
	u.run(args...)
	took := time.Since(start)
	var history struct{ Entries []state.Entry }
	check(json.Unmarshal(u.run("history", "--json"), &history))
	if newest := history.Entries[0]; newest.Outcome != outcome || newest.At.Before(start) {
		log.Panicf("%q did not end %s: %+v", args, outcome, newest)
	}
	return took.Seconds() * 1000, history.Entries
}

func middle(times []float64) float64 { return slices.Sorted(slices.Values(times))[len(times)/2] }

func (b *bench) journal() {
	files := func(version int) func(updated) string {
		return func(u updated) string {
			return `"files": {` + repeat(200, func(n int) string {
				return fmt.Sprintf(`"%s/%d.conf": {"content": %q}`, u.path("out"), n, strings.Repeat(fmt.Sprintf("key = %d\n", version), 50))
			}) + `}`
		}
	}
	with, without := b.bootOn("with", files(0), true), b.bootOn("without", files(0), false)
	var journalled, plain []float64
	for version := 1; version <= b.runs; version++ {
		with.publish(files(version)(with))
		without.publish(files(version)(without))
		took, _ := with.timed(state.OK, "cfn-hup", "--no-daemon")
		journalled = append(journalled, took)
		took, _ = without.timed(state.OK, "cfn-hup", "--no-daemon")
		plain = append(plain, took)
	}
	fmt.Println("\n| Work | Wall ms | Beside | Wall ms | Ratio | Target |\n|---|--:|---|--:|--:|--:|")
	row := func(work, beside string, ours, theirs []float64, target float64) {
		fmt.Printf("| %s | %.0f | %s | %.0f | %.2f | %.2f |\n", work, middle(ours), beside, middle(theirs), middle(ours)/middle(theirs), target)
	}
	row("an update of 200 files", "by a hook, without a journal", journalled, plain, 1.25)
	undoing, unpacking := b.undoArchive(false)
	row("undoing a new archive of 2,000 members", "the update that unpacked it", undoing, unpacking, 1)
	undoing, unpacking = b.undoArchive(true)
	row("undoing one that replaced 2,000", "the update that unpacked it", undoing, unpacking, 1)
}

// undoArchive takes both times from the history of an update that unpacks an archive and then fails.
func (b *bench) undoArchive(replaces bool) (undoing, unpacking []float64) {
	source := func(u updated, version string) string {
		return fmt.Sprintf(`"sources": {%q: %q}`, u.path("out"), b.write(version+".tgz", manyMembers(version)))
	}
	for range min(b.runs, 5) {
		u := b.bootOn("archive", func(u updated) string {
			if replaces {
				return source(u, "good")
			}
			return `"commands": {"a": {"command": "true"}}`
		}, true)
		u.publish(source(u, "bad") + `, "checks": {"a": {"command": "false"}}`)
		_, entries := u.timed(state.Undone, "cfn-hup", "--no-daemon")
		undoing, unpacking = append(undoing, entries[0].Seconds*1000), append(unpacking, entries[1].Seconds*1000)
	}
	return undoing, unpacking
}

func manyMembers(version string) string {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	out := tar.NewWriter(zipped)
	for n := range 2000 {
		content := strings.Repeat(fmt.Sprintln(version, n), 400)
		check(out.WriteHeader(&tar.Header{Name: fmt.Sprintf("%d/%d", n/100, n), Mode: 0o644, Size: int64(len(content))}))
		value(out.Write([]byte(content)))
	}
	check(out.Close())
	check(zipped.Close())
	return packed.String()
}
