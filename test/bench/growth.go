//go:build bench

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

func (b *bench) growth() {
	fmt.Println("\n| Input | CPU ms | at 10× | Wall ms | at 10× | Peak MiB | at 10× | Growth: CPU | Wall | Memory |")
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|")
	for _, pair := range [][2]call{
		{b.updateFiles(200), b.updateFiles(2000)},
		{b.updateMembers(500), b.updateMembers(5000)},
		{b.updateChecks(10), b.updateChecks(100)},
		{b.updateKinds(10), b.updateKinds(100)},
		{b.files(200, 50), b.files(2000, 500)},
		{b.download(20), b.download(200)},
		{b.archives(1, 16), b.archives(1, 160)},
		{b.hooks(3), b.hooks(30)},
		{b.reports(1000), b.reports(10_000)},
		{b.history(100), b.history(1000)},
		{b.document(500), b.document(5000)},
	} {
		pair[0].slow, pair[1].slow = true, true
		ours := []side{{name: "ours", bin: b.ours}}
		usual, large := b.compare(pair[0], ours)[0], b.compare(pair[1], ours)[0]
		fmt.Printf("| %s | %.0f | %.0f | %.0f | %.0f | %.1f | %.1f |", pair[0].name, usual.cpu, large.cpu, usual.wall, large.wall, usual.memory, large.memory)
		fmt.Printf(" %.1f× | %.1f× | %.1f× |\n", large.cpu/usual.cpu, large.wall/usual.wall, large.memory/usual.memory)
	}
}

func forgetState() {
	check(os.RemoveAll("/var/lib/hpc-agent"))
	check(os.RemoveAll("/var/lib/cfn-hup"))
	for _, path := range value(filepath.Glob("/run/hpc-agent/*")) {
		check(os.RemoveAll(path))
	}
}

// hooks all fire, in one pass.
func (b *bench) hooks(count int) call {
	name := fmt.Sprint("hooks", count)
	dir := b.hookDir(name, "Node")
	var hooks strings.Builder
	for n := range count {
		fmt.Fprintf(&hooks, "[h%d]\ntriggers=post.add\npath=Resources.Node.Metadata\naction=echo x >> %s/out/ran\n", n, b.work)
	}
	b.write(name+"/hooks.conf", hooks.String())
	return call{
		name: fmt.Sprintf("a pass that runs %d hooks", count), args: []string{"cfn-hup", "--no-daemon", "-c", dir}, written: int64(2 * count),
		prepare: func() { forgetState(); b.write("out/ran", "") },
	}
}

func (b *bench) reports(count int) call {
	folder := fmt.Sprint("reports", count)
	for n := range count {
		b.write(fmt.Sprintf("%s/i-%017x.json", folder, n), fmt.Sprintf(
			`{"version": 1, "data": {"id": "i-%017x", "host": "node-%[1]d", "applied": "6b1d3c0e9f2a7c44", "error": "node-%[1]d has no driver"}}`, n))
	}
	return call{
		name: fmt.Sprintf("`fleet status` of %d failed nodes", count), prints: fmt.Sprintf("Failed on %d:", count),
		args: []string{"hpc-agent", "fleet", "status", "--reports", filepath.Join(b.work, folder)},
	}
}

func (b *bench) history(count int) call {
	const entry = `{"version": 1, "data": {"at": "2026-01-02T03:04:05Z", "work": "hook update", "version": "6b1d3c0e9f2a7c44", "outcome": "ok"}}` + "\n"
	return call{
		name: fmt.Sprintf("`history` of %d entries", count), args: []string{"hpc-agent", "history", "--all"}, prints: "hook update",
		prepare: func() {
			forgetState()
			check(os.Mkdir("/var/lib/hpc-agent", 0o755))
			check(os.WriteFile("/var/lib/hpc-agent/state.json", []byte(`{"version": 2, "data": {"sequence": 1}}`), 0o644))
			check(os.WriteFile("/var/lib/hpc-agent/history.jsonl", []byte(strings.Repeat(entry, count)), 0o644))
		},
	}
}

// document has this many configs of 1 kB, of which one is applied.
func (b *bench) document(configs int) call {
	text := `{"AWS::CloudFormation::Init": {"configSets": {"default": ["c0"]}, ` + repeat(configs, func(n int) string {
		return fmt.Sprintf(`"c%d": {"files": {"%s/out/%[1]d": {"content": %[3]q}}}`, n, b.work, strings.Repeat("x", 1000))
	}) + `}}`
	return call{
		name: fmt.Sprintf("`once` from a document of %.1f MB", float64(len(text))/1e6), written: 1000, prints: "Bootstrapped", prepare: forgetState,
		args: []string{"hpc-agent", "once", "--skip", "install,hooks", "--metadata", b.write(fmt.Sprint("document", configs, ".json"), text)},
	}
}
