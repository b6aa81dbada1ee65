//go:build system

package system

import (
	"fmt"
	"slices"
	"testing"
)

// The service outlasts the update and its settling time, so that only the rollout's soak can notice its end.
func TestRolloutNoticesAServiceThatStopsOnTrial(t *testing.T) {
	guest{}.run(t, func(m *machine) {
		m.copyAgent()
		m.write("/etc/init.d/sited", 0o755, "#!/bin/sh\n[ $1 != status ] || [ ! -e /srv/stopped ]\n")
		f := newStagedFleet(m, "/srv/share/metadata.json", "/srv/share/reports")
		for i := range 3 {
			f.join(fmt.Sprint("node-", i), "updates: {configsets: [default], settle: 1s}")
		}
		f.converge(func([]string) {})
		m.write("/srv/service.json", 0o644, `{"AWS::CloudFormation::Init": {"config": {
			"commands": {"a": {"command": "echo service >>$NODE/applied"}}, "services": {"sysvinit": {"sited": {"ensureRunning": true}}}}}}`)
		publisher := m.start(f.fleet("publish --file /srv/service.json --soak 1h --timeout 80s"))
		m.awaitText(publisher.output, "soaking")
		m.write("/srv/stopped", 0o644, "")
		f.expectStopped(publisher, "Failed on 1: since the update, a service has stopped: sited")
		m.Len(f.reached("service"), 1)
	})
}

// The stand-in for scontrol prints the state as Slurm does for a node whose SuspendProgram is running.
func TestRolloutReplacesACanaryThatSlurmPowersDown(t *testing.T) {
	guest{}.run(t, func(m *machine) {
		m.copyAgent()
		m.write("/srv/bin/systemctl", 0o755, "#!/bin/sh\necho stopping\n")
		m.write("/srv/bin/scontrol", 0o755, "#!/bin/sh\necho NodeName=c1 State=IDLE+CLOUD+POWERING_DOWN\n")
		m.write("/etc/parallelcluster/slurm_plugin/slurm_nodename", 0o644, "c1")
		f := newStagedFleet(m, "/srv/share/metadata.json", "/srv/share/reports")
		for i := range 3 {
			m.start("export PATH=/srv/bin:$PATH; " + f.agent(fmt.Sprint("node-", i), "updates: {configsets: [default], when: now}"))
		}
		f.converge(func([]string) {})
		publisher := m.start(f.publish("next", ":", "--soak 1h"))
		m.awaitText(publisher.output, "soaking")
		canary := f.reached("next")[0]
		m.sh("kill $(cat /srv/nodes/" + canary + "/pid)")
		m.await("another canary", func() bool {
			return slices.ContainsFunc(f.reached("next"), func(id string) bool { return id != canary })
		})
		m.sh(f.fleet("abort"))
		f.expectStopped(publisher, "Left out (powered down):\n  "+canary)
	})
}
