//go:build vm

package vm

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// listTree shows every name, mode and content on the data disk.
const listTree = `cd /data/app; { find . -printf '%%p %%y %%m %%u\n'; find . -type f -exec md5sum {} +; } | sort`

func TestPowerCutsDuringAnUndo(t *testing.T) {
	t.Parallel()
	for i, fileSystem := range []string{"ext4", "xfs"} {
		// On the state's own disk the journal has links, and otherwise copies.
		for j, state := range []string{"/data/state", "/state"} {
			t.Run(fileSystem+" "+[]string{"links", "copies"}[j], func(t *testing.T) {
				t.Parallel()
				undoSurvivesCuts(t, fileSystem, state, rand.New(rand.NewPCG(*seed, uint64(2*i+j))))
			})
		}
	}
}

// undoDocument has an archive and a file of one version. Its command z ends the steps, and z's undo begins the way back.
func undoDocument(version, command string) string {
	return fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {
		"sources": {"/data/app": "/root/%s.tgz"},
		"files": {"/data/app/conf": {"content": %[1]q}, "/data/app/%[1]s/conf": {"content": "1"}},
		"commands": {"z": {"command": %q}}, "undo": {"z": "touch /run/undoing"}}}}`, version, command)
}

func undoSurvivesCuts(t *testing.T, fileSystem, state string, random *rand.Rand) {
	h := newHardware(t)
	h.addDisk(t)
	h.addDisk(t)
	boot := func(first string) machine {
		m := h.boot(t, withoutSystemd)
		m.linkAgent()
		m.sh(`modprobe %s; %s; mkdir -p /data /state /etc/cfn
			mount -t %[1]s /dev/nvme0n3 /data && mount -t %[1]s /dev/nvme0n4 /state || { dmesg | tail -n 30; false; }`, fileSystem, first)
		m.write("/etc/hpc-agent/config.yaml", "node_id: a\ninterval: 500ms\nmetadata: /root/node.json\n"+
			"updates: {configsets: [default], settle: 0}\npaths: {log: /run, state: "+state+"}")
		return m
	}
	pack := func(m machine, version string) {
		m.sh(`mkdir /root/%s; for i in {1..100}; do echo %[1]s $i | tee /root/%[1]s/both$i >/root/%[1]s/%[1]s$i; done
			tar -C /root/%[1]s -czf /root/%[1]s.tgz .`, version)
	}
	beginBadUpdate := func(m machine, round int) {
		pack(m, "bad")
		m.write("/root/node.json", undoDocument("bad", fmt.Sprint("false ", round)))
		m.sh("sync; hpc-agent cfn-hup --no-daemon >>/run/loop.log 2>&1 &")
		m.await("test -e /run/undoing", showLoop)
	}
	const undone = "{ hpc-agent status || true; } | grep Undone"

	m := boot("for n in 3 4; do mkfs." + fileSystem + " -q /dev/nvme0n$n; done")
	pack(m, "good")
	m.write("/root/node.json", undoDocument("good", "sleep 0.5"))
	m.sh("hpc-agent once --skip install")
	good := m.sh("(" + listTree + ")")

	// Round 0 has no cut, and shows how long an undo takes.
	beginBadUpdate(m, 0)
	start := time.Now()
	m.await(undone, showLoop)
	span := time.Since(start)
	m.sh("rm -r /root/bad /run/undoing")
	for round := 1; round <= *cuts; round++ {
		beginBadUpdate(m, round)
		delay := time.Duration(random.Int64N(int64(span)))
		time.Sleep(delay)
		m.cutPower()

		// The root disk has forgotten the document and the archives.
		m = boot(":")
		claimed, _ := m.try(undone)
		if claimed == 0 {
			assert.Equal(t, good, m.sh("("+listTree+")"), "round %d was recorded as undone, and was not", round)
		}
		m.sh(runLoop)
		m.await(undone, showLoop)
		m.sh("kill $(cat /run/loop.pid); rm -f /run/undoing")
		assert.Equal(t, good, m.sh("("+listTree+")"), "round %d was not finished after the cut", round)
		t.Logf("cut %d, %s into an undo of %s: recorded as undone: %t", round, delay.Round(time.Millisecond), span.Round(time.Millisecond), claimed == 0)
	}
}
