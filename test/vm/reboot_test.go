//go:build vm

package vm

import (
	"testing"
	"time"
)

func TestARebootBringsASettingIntoForce(t *testing.T) {
	t.Parallel()
	const setting = `{"AWS::CloudFormation::Init": {"config": {
		"files": {"/etc/sysctl.d/site.conf": {"content": "vm.swappiness=17\n"}},
		"reboot": {"unless": "grep -qx 17 /proc/sys/vm/swappiness"}}}}`
	h := imageWithDEB(t, func(m machine) {
		m.write("/etc/hpc-agent/config.yaml", "node_id: a\ninterval: 1s\nmetadata: /srv/node.json\nupdates: {configsets: [default], reboot: true}")
		m.write("/srv/node.json", `{"AWS::CloudFormation::Init": {"config": {}}}`)
	})
	const current = `hpc-agent status --json | grep -q '"state": "current"'`
	m := h.boot(t, withSystemd)
	m.await(current, showService)
	m.NotEqual("17", m.sh("cat /proc/sys/vm/swappiness"))
	m.write("/srv/node.json", setting)
	// The emulator ends where a machine would restart.
	limit := time.AfterFunc(patience, func() { _ = m.qemu.Process.Kill() })
	m.NoError(m.qemu.Wait(), "the guest did not reboot")
	limit.Stop()

	m = h.boot(t, withSystemd)
	m.await(current, showService)
	m.Equal("17", m.sh("cat /proc/sys/vm/swappiness"))
	m.Equal("1", m.sh("hpc-agent history | grep -c ' reboot$'"))
}
