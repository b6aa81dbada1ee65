//go:build system

package system

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/faketimer"
	"github.com/hpc-agent/hpc-agent/internal/testkit/manualtest"
)

func givenPage(page string) guestFile {
	return func(t *testing.T) (name, path string) {
		return filepath.Base(page), filepath.Join(clitest.Top(t), page)
	}
}

func (m *machine) page(name string) manualtest.Page {
	return manualtest.Page(m.read(givenDir + "/" + name))
}

// secondNode follows the same config file, with an /etc/profile.d and a state of its own.
const secondNode = `mkdir -p /srv/second/profile.d; cd /srv/second
	cat /etc/hpc-agent/config.yaml - >config.yaml <<<$'node_id: second\npaths: {etc: etc, cfn: cfn, state: lib, log: log, run: run}'
	unshare --mount --uts sh -c 'hostname second; mount --bind profile.d /etc/profile.d; exec hpc-agent run --config config.yaml --skip install'`

// The machine is both the head node and a compute node. The page's commands are run as typed, with shorter waits.
func TestManualsFirstFleet(t *testing.T) {
	guest{systemd: true, given: []guestFile{givenDEB, givenPage("docs/adopting.md"), givenPage("README.md")}}.run(t, func(m *machine) {
		m.NoError(faketimer.Node{Release: "3.16", Type: "ComputeFleet", Paths: config.Defaults().Paths, ClusterName: "demo", Controls: "/srv"}.Boot("v1"))
		m.write("/opt/parallelcluster/.bootstrapped", 0o644, "aws-parallelcluster-cookbook-3.16.0\n")
		m.sh("systemctl daemon-reload; systemctl enable --now " + timerUnit + "; cp " + givenDir + "/first.deb /root/hpc-agent.deb")

		blocks := m.page("adopting.md").Blocks("sh")
		m.Len(blocks, 7)
		setUp, wait, change, mistake := strings.Join(blocks[:4], ""), blocks[4], blocks[5], blocks[6]
		const shell = "cd " + manualtest.Share + "; export HPC_AGENT_CONFIG=$PWD/config.yaml\n"
		m.sh("cd /root\n" + setUp)
		m.sh(shell + `printf '  settle: 0\ninterval: 500ms\n' >>config.yaml`)
		m.sh("sh " + manualtest.Share + "/join.sh")
		m.sh(shell + wait)
		m.Equal("export SITE=lab\n", m.read("/etc/profile.d/site.sh"))

		m.start(secondNode)
		m.sh(shell + "hpc-agent fleet wait --nodes 2 --timeout 1m")
		m.Contains(m.sh(shell+change), "Rolled out")
		code, output := m.try(shell + mistake)
		m.Equal(1, code, output)
		m.sh(shell + wait)
		m.Equal("export SITE=campus\nexport SITE=campus", m.sh("cat /etc/profile.d/site.sh /srv/second/profile.d/site.sh"))
		m.Equal("1", m.sh("grep -l exprot /var/log/cfn-init-cmd.log /srv/second/log/cfn-init-cmd.log | wc -l"))

		// The README shows this output. Hosts have other names there, which moves the line breaks.
		plain := func(text string) string {
			text = regexp.MustCompile(`\b(second|queue1-st-c5-1|`+m.sh("hostname")+`)\b`).ReplaceAllString(text, "HOST")
			return strings.Join(strings.Fields(text), " ")
		}
		_, shown, _ := strings.Cut(m.page("README.md").Blocks("text")[0], "\n")
		m.NotEmpty(shown)
		for part := range strings.SplitSeq(shown, "…") {
			m.Contains(plain(output), plain(part))
		}
	})
}

// test/manual runs the examples that need no root.
func TestManualsExamplesThatNeedRoot(t *testing.T) {
	guest{systemd: true, given: []guestFile{givenDEB, givenNewerDEB, givenPage("docs/document.md")}}.run(t, func(m *machine) {
		m.installDEB("node_id: a\nmetadata: /srv/published.json\nupdates: {configsets: [default], settle: 0}")
		example := func(heading string) string { return m.page("document.md").Example(t, heading) }
		update := func(sections string) {
			m.Helper()
			m.write("/srv/node.yaml", 0o644, manualtest.Document(sections))
			m.sh("hpc-agent fleet publish --file /srv/node.yaml; systemctl start hpc-agent")
			published := m.sh("hpc-agent fleet history --json | jq -r '.entries[0].version'")
			m.await("the update", func() bool { return m.status().AppliedVersion == published })
		}

		update(example("packages") + example("groups") + example("users"))
		m.Regexp(`^licence:x:950:\nuid=951\(flexlm\).*\(users\)`, m.sh("getent group licence; id flexlm"))

		before := m.property("systemd-journald", "MainPID")
		update(example("services"))
		m.NotEqual(before, m.property("systemd-journald", "MainPID"))

		update(example("A service with a check"))
		m.Equal("active\nenabled", m.sh("systemctl is-active heartbeat; systemctl is-enabled heartbeat"))

		before = m.property("hpc-agent", "MainPID")
		m.sh("install -D " + givenDir + "/newer.deb " + manualtest.Share + "/hpc-agent_0.2.0-1_amd64.deb")
		update(example("Upgrading the agent"))
		m.Contains(m.sh("hpc-agent version"), newerVersion)
		m.NotEqual(before, m.property("hpc-agent", "MainPID"))
		m.Equal("ok", m.status().State)
	})
}
