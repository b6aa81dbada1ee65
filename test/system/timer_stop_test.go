//go:build system

package system

import (
	"testing"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/testkit/faketimer"
)

func TestStoppingTheUpdateTimerStopsTheLoop(t *testing.T) {
	guest{systemd: true, given: []guestFile{givenTable(t)}}.run(t, func(m *machine) {
		node := faketimer.Node{Release: "3.16", Type: "ComputeFleet", Paths: config.Defaults().Paths, ClusterName: "halted", Controls: "/srv"}
		n := &timerNode{machine: m, timer: node, reads: m.serveTable()}
		n.copyAgent()
		n.sh("hpc-agent install --helpers native")
		n.createTable(node.ClusterName)
		n.NoError(node.Update("v1"))
		n.NoError(node.Boot("v1"))
		n.write("/srv/acknowledge", 0o755, acknowledgeStandIn)
		n.sh("/srv/acknowledge v1; systemctl daemon-reload; systemctl enable --now " + timerUnit)
		n.expectSettled("v1")

		n.stopTimerWhileIdle("v2")
		n.stopTimerInMidUpdate()
		n.mendAnEarlierDropIn()
		n.stopTimerWhileIdle("v5")
	})
}

// stopTimer expects the loop to end with it, and not as a failure.
func (n *timerNode) stopTimer() {
	n.Helper()
	pid := n.pid()
	n.sh("systemctl stop " + timerUnit)
	n.await("the loop to stop", func() bool { return n.property(timerService, "ActiveState") == "inactive" })
	n.False(n.alive(pid))
}

func (n *timerNode) stopTimerWhileIdle(next string) {
	n.stopTimer()
	n.NoError(n.timer.Update(next))
	n.expectChef()
	n.sh("systemctl start " + timerUnit)
	n.expectChef(next)
	n.expectSettled(next)
}

// The running update finishes and is recorded. The next one waits for the timer.
func (n *timerNode) stopTimerInMidUpdate() {
	n.hold()
	n.NoError(n.timer.Update("v3"))
	n.expectChef("v3")
	n.stopTimer()
	n.letGo()
	n.awaitText(n.timer.Checkpoint(), "v3")
	n.await("the worker to end", func() bool { return !n.succeeds("pgrep -x hpc-agent") })
	n.NoError(n.timer.Update("v4"))
	n.expectChef()
	n.sh("systemctl start " + timerUnit)
	n.expectChef("v4")
	n.expectSettled("v4")
}

// Earlier releases wrote the drop-in without PartOf, and the loop outlived the timer.
func (n *timerNode) mendAnEarlierDropIn() {
	pid := n.pid()
	n.sh("sed -i /^PartOf=/d /etc/systemd/system/" + timerService + ".d/hpc-agent.conf; systemctl daemon-reload; systemctl stop " + timerUnit)
	n.expectSettled("v4")
	n.Equal(pid, n.pid())
	n.sh("systemctl start " + timerUnit + "; hpc-agent install")
	n.expectSettled("v4")
}
