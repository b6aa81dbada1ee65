//go:build system

package system

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

const (
	serviceBootstrap = "region: us-east-1\ninit: {stack: demo, resource: Node, signal: Node}\n"
	// serviceHeldHook runs until the test lets it go.
	serviceHeldHook = "until [ -e /run/go ]; do sleep 0.1; done; echo finished >>/srv/finished.log"
)

func onSystemd(t *testing.T, body func(*machine)) {
	t.Helper()
	guest{systemd: true, given: []guestFile{givenDEB}}.run(t, body)
}

func (m *machine) property(unit, name string) string {
	return m.sh("systemctl show --value -p " + name + " " + unit)
}

// startService bootstraps at release 1, with a hook that runs script.
func (m *machine) startService(script string) {
	m.installDEB(serviceBootstrap)
	m.watch(script)
	m.release("1")
	m.sh("systemctl daemon-reload; systemctl start hpc-agent; hpc-agent status --wait")
	m.settle()
}

func (m *machine) expectBootstrappedOnce() {
	m.Helper()
	m.Equal([]string{"1"}, m.lines("/srv/init.log"))
	var signals []string
	for _, request := range m.cloud.Requests(fakecloud.CloudFormation) {
		if request.Query.Get("Action") == "SignalResource" {
			signals = append(signals, request.Query.Get("Status"))
		}
	}
	m.Equal([]string{"SUCCESS"}, signals)
}

func TestServiceIsEnabledButNotStarted(t *testing.T) {
	onSystemd(t, func(m *machine) {
		m.sh("dpkg -i " + givenDir + "/first.deb")
		m.Equal("enabled", m.property("hpc-agent", "UnitFileState"))
		m.Equal("inactive", m.property("hpc-agent", "ActiveState"))
		m.Empty(m.sh("find /var/lib /var/log -type f -path '*/hpc-agent/*' -o -name 'cfn-*'"), "an image stays clean")

		// What the next boot does, with the config file as shipped.
		m.sh("systemctl start multi-user.target")
		m.await("the service to idle", func() bool { return m.property("hpc-agent", "StatusText") == "Waiting for something to follow" })
		m.NoDirExists("/opt/parallelcluster")
		m.Zero(m.cloud.Count(fakecloud.IMDS))
	})
}

func TestServiceBootstrapsUpdatesAndReloads(t *testing.T) {
	onSystemd(t, func(m *machine) {
		m.startService("env >/srv/environment")
		m.expectBootstrappedOnce()
		m.Equal("Following the hooks in /etc/cfn", m.property("hpc-agent", "StatusText"))
		pid := m.property("hpc-agent", "MainPID")

		m.release("2")
		m.expectApplied("2")
		m.NotRegexp("NOTIFY_SOCKET|WATCHDOG_", m.read("/srv/environment"))
		m.expectJournal("HPC_AGENT_HOOK=release", "Running action for release")
		m.expectJournal("--unit hpc-agent", "Following the hooks in /etc/cfn")

		m.configure(serviceBootstrap + "loop: off")
		m.sh("systemctl reload hpc-agent")
		m.await("the reload", func() bool { return strings.Contains(m.property("hpc-agent", "StatusText"), "loop is off") })
		m.release("3")
		m.configure(serviceBootstrap)
		m.sh("systemctl reload hpc-agent")
		m.expectApplied("2", "3")
		m.Equal(pid, m.property("hpc-agent", "MainPID"))

		m.sh("systemctl stop hpc-agent")
		m.Equal("success", m.property("hpc-agent", "Result"))
	})
}

// expectJournal looks for an entry that was sent as fields, not as a line of output.
func (m *machine) expectJournal(match, message string) {
	m.Helper()
	m.await("the journal entry "+message, func() bool {
		for line := range strings.Lines(m.sh("journalctl --output json " + match)) {
			var entry struct {
				Message, Priority string
				Transport         string `json:"_TRANSPORT"`
			}
			m.NoError(json.Unmarshal([]byte(line), &entry))
			if entry.Message == message && entry.Priority == "6" && entry.Transport == "journal" {
				return true
			}
		}
		return false
	})
}

func TestServiceRestartedByItsHookRunsItOnce(t *testing.T) {
	onSystemd(t, func(m *machine) {
		m.startService("systemctl restart hpc-agent\n" + serviceHeldHook)
		before := m.property("hpc-agent", "MainPID")
		m.release("2")
		m.expectNewServiceWaitsForHook(before)
	})
}

// expectNewServiceWaitsForHook is for a serviceHeldHook of release 2, which the process before began.
func (m *machine) expectNewServiceWaitsForHook(before string) {
	m.Helper()
	m.await("a new process that waits for the hook", func() bool {
		return m.property("hpc-agent", "MainPID") != before && m.property("hpc-agent", "StatusText") == "Waiting for another pass to end"
	})
	m.sh("touch /run/go")
	m.expectApplied("2")
	m.Equal([]string{"finished"}, m.lines("/srv/finished.log"))
	m.expectBootstrappedOnce()
}

func TestServiceLeavesDaemonsRunning(t *testing.T) {
	onSystemd(t, func(m *machine) {
		// It writes to the output that it inherited, and so would die of a closed pipe.
		m.write("/srv/daemon", 0o755, "#!/bin/sh -e\necho $$ >>/srv/daemons.log\nwhile :; do echo beat; touch /run/beat-$$; sleep 0.1; done\n")
		m.installDEB(serviceBootstrap)
		m.watch("/srv/daemon &")
		m.cloud.Put("Node", `{"Release": "1", "AWS::CloudFormation::Init": {"config": {"commands": {"start": {"command": "/srv/daemon &"}}}}}`)
		m.sh("systemctl start hpc-agent")
		m.settle()
		m.release("2")
		m.expectApplied("2")
		m.await("the daemons of init and of the hook", func() bool { return len(m.lines("/srv/daemons.log")) == 2 })

		m.sh("systemctl restart hpc-agent")
		m.release("3")
		m.expectApplied("2", "3")
		m.sh("systemctl stop hpc-agent")
		for _, pid := range m.lines("/srv/daemons.log")[:2] {
			m.Regexp(`(?m)^0::.*/hpc-agent-worker-\w+\.scope$`, m.read("/proc/"+pid+"/cgroup"))
			for range 2 {
				m.sh("rm -f /run/beat-" + pid)
				m.await("a beat of daemon "+pid, func() bool { return m.exists("/run/beat-" + pid) })
			}
		}
	})
}

func TestServiceWatchdogTellsLongHookFromStuckLoop(t *testing.T) {
	onSystemd(t, func(m *machine) {
		const watchdog = 6 * time.Second
		m.write("/etc/systemd/system/hpc-agent.service.d/short.conf", 0o644, "[Service]\nRestartSec=0\nWatchdogSec="+watchdog.String()+"\n")
		m.startService(serviceHeldHook)
		m.release("2")
		m.awaitText(appliedLog, "2")
		time.Sleep(2 * watchdog)
		m.sh("touch /run/go")
		m.expectApplied("2")
		m.Equal("0", m.property("hpc-agent", "NRestarts"))

		// The loop blocks on opening this, as on a dead file server, while the rest of the process lives.
		m.sh("mkfifo /run/cfn-hup.pid")
		m.await("a restart", func() bool { return m.property("hpc-agent", "NRestarts") != "0" })
		m.sh("rm /run/cfn-hup.pid")
		m.await("the reason", func() bool { return strings.Contains(m.sh("journalctl --unit hpc-agent"), "Watchdog timeout") })
		m.release("3")
		m.expectApplied("2", "3")
		m.expectBootstrappedOnce()
	})
}

func TestServiceIsUpgradedDuringHook(t *testing.T) {
	guest{systemd: true, given: []guestFile{givenDEB, givenNewerDEB}}.run(t, func(m *machine) {
		m.startService(serviceHeldHook)
		before, config := m.property("hpc-agent", "MainPID"), m.read("/etc/hpc-agent/config.yaml")
		m.release("2")
		m.awaitText(appliedLog, "2")

		m.sh("dpkg -i " + givenDir + "/newer.deb")
		m.expectNewServiceWaitsForHook(before)
		m.Contains(m.sh("/proc/"+m.property("hpc-agent", "MainPID")+"/exe version"), newerVersion)
		m.Equal(config, m.read("/etc/hpc-agent/config.yaml"))
		m.release("3")
		m.expectApplied("2", "3")
	})
}

func TestServicePurgeLeavesNothingDangling(t *testing.T) {
	const (
		runner   = "/opt/parallelcluster/scripts/cfn-hup-runner.sh"
		dangling = "find /etc /opt /usr /var/lib -xtype l | sort"
	)
	t.Parallel()
	for name, original := range map[string]string{"plain": "", "over-the-recipe": "#!/bin/bash\n# the recipe's runner\n"} {
		t.Run(name, func(t *testing.T) {
			onSystemd(t, func(m *machine) {
				if original != "" {
					m.write(runner, 0o744, original)
				}
				before := m.sh(dangling)
				m.startService("")
				m.configure(serviceBootstrap + "install: {helpers: native, link_dirs: [/opt/aws/bin]}")
				m.sh("hpc-agent install; systemctl enable --now cfn-hup")
				m.Contains(m.read(runner), "hpc-agent run")

				m.sh("dpkg --purge hpc-agent")
				m.Equal(before, m.sh(dangling))
				m.Equal(original, m.read(runner))
				for _, unit := range []string{"hpc-agent", "cfn-hup"} {
					m.Equal("not-found", m.property(unit, "LoadState"), unit)
					m.Equal("inactive", m.property(unit, "ActiveState"), unit)
				}
				m.NoFileExists("/etc/hpc-agent/config.yaml")
			})
		})
	}
}

// systemd signals the command and the agent in no set order, as at a shutdown.
func TestServiceRedoesABootstrapThatWasStopped(t *testing.T) {
	onSystemd(t, func(m *machine) {
		m.installDEB(serviceBootstrap)
		m.cloud.Put("Node", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command":
			"if [ -e /run/go ]; then echo 1 >>/srv/init.log; else touch /run/begun; exec sleep 600; fi"}}}}}`)
		m.sh("systemctl daemon-reload")
		for range 40 {
			m.sh("rm -f /run/begun; systemctl reset-failed; systemctl start hpc-agent")
			m.await("the bootstrap to be redone", func() bool { return m.exists("/run/begun") })
			m.sh("systemctl stop hpc-agent 'hpc-agent-worker-*.scope'")
		}
		m.sh("touch /run/go; systemctl reset-failed; systemctl start hpc-agent; hpc-agent status --wait")
		m.expectBootstrappedOnce()
	})
}
