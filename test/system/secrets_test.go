//go:build system

package system

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// asUser runs what follows as an ordinary account.
const asUser = "cd /; setpriv --reuid=65534 --regid=65534 --clear-groups "

// planted begins every secret. The test's own files never hold it but under a private mode.
const planted = "planted-secret-"

// secretTemplate has a secret in a command's text, its output, a parameter and a URL. Its command exits with code.
func secretTemplate(server string, code int) string {
	return fmt.Sprintf(`Parameters:
  Password: {Type: String, NoEcho: true}
Resources:
  Node:
    Type: AWS::EC2::Instance
    Metadata:
      AWS::CloudFormation::Init:
        config:
          files:
            /srv/made/password: {content: !Ref Password, mode: "000600"}
            /srv/made/download: {source: "http://me:%[1]suser@%[2]s/file?token=%[1]squery"}
          commands:
            join:
              command: "set -x; : %[1]stext; cat /srv/made/password /root/key; exit %[3]d"
`, planted, server, code)
}

func TestAnOrdinaryAccountFindsNoSecret(t *testing.T) {
	guest{programs: []string{"setpriv"}}.run(t, func(m *machine) {
		m.copyAgent()
		m.configure("node_id: a\nmetadata: /srv/share/metadata.json\nfleet: {reports: /srv/share/reports}\n" +
			"updates: {configsets: [default]}\nmetrics_file: /srv/node.prom")
		listener := m.listen("127.0.0.1:0")
		go func() { _ = http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
		m.write("/root/key", 0o600, "\n"+planted+"output\n")
		m.write("/root/params.json", 0o600, `{"Password": "`+planted+`parameter"}`)
		m.write("/etc/cfn/hooks.d/note.conf", 0o600, "[note]\ntriggers=post.update\npath=Resources.Node.Metadata\n"+
			"action=set -x; : "+planted+"action; cat /root/key; test ! -e /root/break-hook\n")
		publish := func(code int, flags string) (int, string) {
			m.write("/root/node.yaml", 0o600, secretTemplate(listener.Addr().String(), code))
			return m.try("hpc-agent fleet publish --file /root/node.yaml --params /root/params.json " + flags)
		}
		mustPublish := func(code int) {
			exit, output := publish(code, "")
			m.Zero(exit, output)
		}
		awaitFailure := func(public string) {
			m.await(public, func() bool {
				_, node := m.try(asUser + "hpc-agent status")
				_, fleet := m.try(asUser + "hpc-agent fleet status")
				says := func(text string) bool { return strings.Contains(strings.Join(strings.Fields(text), " "), public) }
				return says(node) && says(fleet)
			})
			for _, command := range []string{"status", "history", "fleet status", "fleet logs a"} {
				_, output := m.try("hpc-agent " + command)
				m.Contains(output, planted+"output", "root's %s", command)
			}
			m.expectNoSecret()
		}
		recovered := func() { m.sh("hpc-agent fleet wait --nodes 1 --timeout 60s") }

		mustPublish(3)
		m.start("exec hpc-agent run --skip install")
		awaitFailure("exit status 3 in config/commands/join")
		mustPublish(0)
		m.await("the boot to be mended", func() bool {
			code, _ := m.try("hpc-agent retry")
			return code == 0
		})
		recovered()

		m.write("/root/break-hook", 0o600, "")
		mustPublish(4)
		awaitFailure("exit status 1 in hook note")
		awaitFailure("exit status 4 in config/commands/join")
		m.sh("rm /root/break-hook")
		mustPublish(0)
		recovered()

		code, output := publish(5, "--waves 1")
		m.Equal(1, code, output)
		m.Contains(output, planted+"output")
		recovered()
		_, output = m.try("hpc-agent fleet logs a")
		m.Contains(output, planted+"text")
		m.NotContains(output, planted+"parameter", "a known secret is masked even for root")
		m.Contains(m.read("/srv/made/password"), planted+"parameter")
		m.expectNoSecret()

		m.write("/var/lib/hpc-agent/canary", 0o644, planted)
		m.Equal([]string{"/var/lib/hpc-agent/canary"}, m.filesWithSecret(), "the search can find one")
	})
}

// filesWithSecret searches all that has been written in the guest since it got the agent. The sandbox keeps
// each folder's changes apart, which spares a walk of the whole machine.
func (m *machine) filesWithSecret() []string {
	_, found := m.try(`set +e; find /run /dev/shm -type f -cnewer /usr/bin/hpc-agent 2>/dev/null |
		sed -E 's|^/run/sandbox(/[^/]+)/changes|\1|' | (` + asUser + `xargs -d '\n' grep -ls ` + planted + `)`)
	return strings.Fields(found)
}

func (m *machine) expectNoSecret() {
	m.Helper()
	for _, command := range []string{
		"status", "status --json", "status --prometheus", "history --all", "history --json", "doctor", "doctor --json",
		"plan", "plan --json", "plan --check", "plan --show-private", "bundle --output - | zcat", "bundle --with-output --output - | zcat",
		"cfn-get-metadata", "fleet status --all", "fleet status --json", "fleet status --prometheus", "fleet wait --nodes 1 --timeout 1s",
		"fleet logs a", "fleet logs a --json", "fleet history", "fleet diff --show-private",
	} {
		_, output := m.try(asUser + "hpc-agent " + command)
		m.NotContains(output, planted, command)
		m.NotContains(output, "unknown flag", command)
	}
	m.Empty(m.filesWithSecret())
}

func TestOnlyRootAndTheFoldersOwnerCanReport(t *testing.T) {
	guest{programs: []string{"setpriv"}}.run(t, func(m *machine) {
		m.copyAgent()
		m.configure("fleet: {reports: /srv/reports}")
		m.sh("install -d -m 1777 -o 4000 /srv/reports")
		for id, owner := range map[string]int{"root": 0, "owner": 4000, "other": 4001} {
			m.write("/srv/reports/"+id+".json", 0o644, `{"version": 1, "data": {"error": "it failed"}}`)
			m.write("/srv/reports/"+id+".output", 0o600, `{"version": 1, "data": {"text": "its output"}}`)
			m.sh(fmt.Sprintf("chown %d /srv/reports/%s.*", owner, id))
		}
		status := m.sh("hpc-agent fleet status")
		m.Contains(status, "Failed on 2: it failed\n  owner\n  root\n")
		m.Contains(status, "Not a report, as it belongs neither to root nor to the folder's owner:\n  other.json")
		m.Contains(m.sh("hpc-agent fleet logs owner"), "its output")
		code, output := m.try("hpc-agent fleet logs other")
		m.Equal(1, code)
		m.Contains(output, "neither to root")
		code, output = m.try(asUser + "hpc-agent fleet logs root")
		m.Equal(1, code)
		m.Contains(output, "is private")
	})
}
