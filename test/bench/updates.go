//go:build bench

package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// update is a whole pass that takes a booted node from one document to the next: journal, flushes, checks and report.
// Init gives the members of AWS::CloudFormation::Init for a version, whose files have that many bytes each.
func (b *bench) update(name string, written int, init func(size int) string) call {
	// The state is on the mount that has the files, as on a node, so that the journal can keep them by links.
	config := b.write("update/config.yaml", "node_id: a\nmetadata: node.json\npaths: {cfn: cfn, chef: chef, state: node/lib, run: node/run}\n"+
		"updates: {configsets: [default, $queue], settle: 0}\nfleet: {reports: reports}\n")
	check(os.MkdirAll(b.work+"/update/cfn", 0o755))
	b.write("update/chef/dna.json", `{"cluster": {"node_type": "ComputeFleet", "scheduler_queue_name": "q0"}}`)
	document := func(size int) string {
		return `{"AWS::CloudFormation::Init": {` + strings.ReplaceAll(init(size), "$OUT", b.work+"/out") + `}}`
	}
	old, next := document(100), document(200)
	env := []string{"HPC_AGENT_CONFIG=" + config}
	return call{name: "An update of " + name, args: []string{"cfn-hup", "--no-daemon"}, env: env, written: int64(written), offline: true, prepare: func() {
		b.setAside(b.work + "/update/node")
		b.write("update/node.json", old)
		boot := exec.CommandContext(context.Background(), b.ours+"/hpc-agent", "once", "--skip", "install")
		boot.Env = slices.Concat(env, b.env)
		if said, err := boot.CombinedOutput(); err != nil {
			log.Panicf("%s: the boot failed: %v %s", name, err, said)
		}
		b.write("update/node.json", next)
	}}
}

const oneConfig = `"configSets": {"default": ["c"]}, "c": `

// updateFiles leaves each old file as a backup.
func (b *bench) updateFiles(count int) call {
	return b.update(fmt.Sprint(count, " files"), count*300, func(size int) string {
		return oneConfig + `{"files": {` + repeat(count, func(n int) string {
			return fmt.Sprintf(`"$OUT/%d/%d": {"content": %q}`, n/20, n, strings.Repeat("x", size))
		}) + `}}`
	})
}

func (b *bench) updateMembers(count int) call {
	return b.update(fmt.Sprint("an archive of ", count, " members"), count*200, func(size int) string {
		archive := pack(count, func(n int) (string, []byte) { return fmt.Sprintf("%d/%d", n/100, n), make([]byte, size) })
		return oneConfig + fmt.Sprintf(`{"sources": {"$OUT": %q}}`, b.write(fmt.Sprintf("%d-%d.tgz", count, size), string(archive)))
	})
}

// updateChecks has each check write a file.
func (b *bench) updateChecks(count int) call {
	return b.update(fmt.Sprint(count, " checks"), count*200, func(size int) string {
		return oneConfig + `{"checks": {` + repeat(count, func(n int) string {
			return fmt.Sprintf(`"%d": {"command": "mkdir -p $OUT && printf %%%dd 0 > $OUT/%[1]d"}`, n, size)
		}) + `}}`
	})
}

// updateKinds has 20 files for each queue, and the node is in one of them.
func (b *bench) updateKinds(count int) call {
	return b.update(fmt.Sprint("a document for ", count, " queues"), 20*300, func(size int) string {
		sets := repeat(count, func(n int) string { return fmt.Sprintf(`"q%d": ["c%[1]d"]`, n) })
		return `"configSets": {"default": ["c"], ` + sets + `}, "c": {}, ` + repeat(count, func(queue int) string {
			return fmt.Sprintf(`"c%d": {"files": {`, queue) + repeat(20, func(n int) string {
				return fmt.Sprintf(`"$OUT/%d/%d": {"content": %q}`, queue, n, strings.Repeat("x", size))
			}) + `}}`
		})
	})
}
