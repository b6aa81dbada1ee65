//go:build system

package system

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func TestNodeInstallsBootsAndUpdates(t *testing.T) {
	t.Parallel()
	sandbox := guest{programs: []string{"jq", "supervisord"}, given: []guestFile{givenNodes}}
	for _, release := range []string{"3.12", "3.14"} {
		for _, kind := range []string{"head", "compute", "login"} {
			t.Run(kind+"-"+release, func(t *testing.T) {
				sandbox.run(t, func(m *machine) {
					m.copyAgent()
					n := newPclusterNode(m, kind, release)
					n.checkBoot()
					n.publish("second")
					n.expectUpdatedOnce("second")
					n.checkHungHookIsEnded()
				})
			})
		}
	}
}

func (n *pclusterNode) checkBoot() {
	n.Equal("root:root 744\nroot:root 644\nroot:root 644", n.sh(`stat -c '%U:%G %a' /opt/parallelcluster/scripts/cfn-hup-runner.sh \
		/etc/parallelcluster/pcluster_cookbook_environment.sh /etc/chef/node_attributes.json`))
	n.sh(n.userData())
	status := n.settle()
	n.Equal(n.chefRuns(), n.lines(chefLog), "the first poll is no update")
	n.Contains(status.Follower, "hpc-agent run (process "+n.sh("supervisorctl pid cfn-hup")+")", "the runner must exec")
	if n.kind != "head" {
		return
	}
	n.Equal([]waitSignal{{"SUCCESS", "HeadNode setup complete", fakecloud.InstanceID}}, n.signals())
	n.True(strings.HasSuffix(n.read("/tmp/wait_condition_handle.txt"), ".com"+n.cloud.Requests(fakecloud.WaitCondition)[0].URI),
		"the presigned URL must arrive as it was written")
	n.Contains(n.cloud.Requests(fakecloud.CloudFormation)[0].Header.Get("Authorization"), "CFN_V1 ")
	n.Equal("600", n.sh("stat -c %a /tmp/wait_condition_handle.txt"))
}

func (n *pclusterNode) checkHungHookIsEnded() {
	n.configure("timeout: 3s")
	n.sh("supervisorctl restart cfn-hup")
	n.publish("hangs")
	n.awaitText("/srv/hung.log", "\n")
	hung := strings.Fields(n.lines("/srv/hung.log")[0])
	n.Len(hung, 5)
	n.await("the hook's whole tree to end", func() bool { return !slices.ContainsFunc(hung, n.alive) })
	n.await("status to name the timeout", func() bool {
		status := n.status()
		return status.State == "degraded" && status.Hooks[0].Failures > 0 && strings.Contains(status.Hooks[0].Error, "timed out")
	})

	n.sh("supervisorctl stop cfn-hup")
	n.publish("mended")
	n.configure("")
	n.sh("supervisorctl start cfn-hup")
	n.awaitText(chefLog, "update mended")
	n.settle()
	n.False(slices.ContainsFunc(strings.Fields(n.read("/srv/hung.log")), n.alive), "a retry left a process behind")
}

// Chef's config stage writes the hooks long before the node is ready for them.
func TestUpdateDuringBootWaitsForItsEnd(t *testing.T) {
	t.Parallel()
	booted := guest{systemd: true, given: []guestFile{givenNodes, givenDEB}}
	for mode, follower := range map[string]string{"auto": "hpc-agent run (", "service": "the hpc-agent service ("} {
		for _, kind := range []string{"head", "compute"} {
			t.Run(kind+"-"+mode, func(t *testing.T) {
				booted.run(t, func(m *machine) {
					m.installDEB("loop: " + mode)
					n := newPclusterNode(m, kind, "3.12")
					n.bootWithUpdateBeforeFinalize(mode)
					n.expectUpdatedOnce("second")
					n.Contains(n.status().Follower, follower)
					n.Equal(1, strings.Count(n.read("/var/log/parallelcluster/supervisord.log"), "spawned:"), "the runner stays up")
					n.Equal("0", n.property("hpc-agent", "NRestarts"))
				})
			})
		}
	}
}

func (n *pclusterNode) bootWithUpdateBeforeFinalize(mode string) {
	// Nothing marks the moment at which a loop fails to act, so it is given time in which to go wrong.
	expectNoUpdate := func() {
		n.sh("systemctl reload hpc-agent")
		time.Sleep(10 * machineTick)
		n.NotContains(n.read("/var/log/cfn-hup.log"), "Running action")
	}
	n.write("/etc/systemd/system/supervisord.service", 0o644, "[Service]\nExecStart=/usr/bin/supervisord --nodaemon\n")
	n.sh("mkdir /run/cloud-init; touch /run/hold-finalize /run/hold-end; systemctl daemon-reload; systemctl start hpc-agent")
	userData := n.start(n.userData())

	n.await("Chef to pass its config stage", func() bool { return n.exists("/run/reached-finalize") })
	n.publish("second")
	expectNoUpdate()
	n.await("the service to stand by", func() bool { return strings.HasPrefix(n.property("hpc-agent", "StatusText"), "Standing by") })

	n.sh("rm /run/hold-finalize")
	n.await("the runner to show itself", func() bool { return n.succeeds(`grep -qs '"role": *"run"' /run/hpc-agent/state-*.json`) })
	// Elsewhere, starting the runner is Chef's way to say that the node is ready.
	if n.kind == "head" || mode == "service" {
		expectNoUpdate()
	}
	n.sh("rm /run/hold-end")
	userData.succeed()
	n.write("/run/cloud-init/result.json", 0o644, "{}")
}
