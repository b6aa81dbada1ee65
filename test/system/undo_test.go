//go:build system

package system

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hpc-agent/hpc-agent/agent"
)

const undoSettings = "node_id: a\nmetadata: /srv/share/node.json\nupdates: {configsets: [default], settle: 4s}"

func (m *machine) publishConfig(sections ...string) {
	m.write("/srv/share/node.json", 0o644, `{"AWS::CloudFormation::Init": {"config": {`+strings.Join(sections, ", ")+`}}}`)
}

// bootOn sets the node up from a document, and keeps its config set applied.
func (m *machine) bootOn(sections ...string) {
	m.copyAgent()
	m.configure(undoSettings)
	m.publishConfig(sections...)
	m.sh("mkdir -p /etc/cfn; hpc-agent once --skip install")
}

func (m *machine) updateTo(sections ...string) agent.Status {
	m.publishConfig(sections...)
	m.try("hpc-agent cfn-hup --no-daemon")
	return m.status()
}

// sited is a service whose process lives for so many seconds.
func sited(life, restart string) string {
	unit := "[Service]\nExecStart=/bin/sh -c 'sleep $$(cat /etc/sited.conf); exit 1'\nRestart=" + restart + "\n[Install]\nWantedBy=multi-user.target\n"
	return fmt.Sprintf(`"files": {"/etc/systemd/system/sited.service": {"content": %q}, "/etc/sited.conf": {"content": %q}},
		"services": {"systemd": {"sited": {"enabled": true, "ensureRunning": true, "files": ["/etc/sited.conf"]}}}`, unit, life)
}

func TestUndoOfAServiceThatDoesNotStayUp(t *testing.T) {
	for name, c := range map[string]struct{ life, restart string }{"dies": {"2", "no"}, "loops": {"1.5", "always"}, "hits_its_limit": {"0", "always"}} {
		t.Run(name, func(t *testing.T) {
			guest{systemd: true}.run(t, func(m *machine) {
				m.bootOn(sited("1000", c.restart))
				status := m.updateTo(sited(c.life, c.restart))
				m.True(status.Undone, status.Error)
				m.Contains(status.Error, "the journal of sited ends: ")
				m.NotContains(status.Error, "the way back failed")
				m.Equal("1000", m.read("/etc/sited.conf"))
				m.Equal("active", m.property("sited", "ActiveState"))
			})
		})
	}
}

func TestUndoAndWithdrawalOfANewService(t *testing.T) {
	guest{systemd: true}.run(t, func(m *machine) {
		const other = `"files": {"/etc/other.conf": {"content": "1"}}`
		gone := func() {
			m.Helper()
			m.Equal("not-found", m.property("sited", "LoadState"))
			m.Equal("inactive", m.property("sited", "ActiveState"))
			m.Empty(m.sh("find /etc -name 'sited*'"))
		}
		m.bootOn(other)
		status := m.updateTo(sited("1000", "no"), `"checks": {"a": {"command": "false"}}`, `"users": {"sited": {}}`)
		m.True(status.Undone, status.Error)
		m.Equal("user sited", status.Left)
		gone()
		m.Equal("ok", m.updateTo(sited("1000", "no")).State)
		m.Equal("ok", m.updateTo(other).State)
		gone()
	})
}

func TestUndoOfAnUpdateThatCutsTheNodeOffFromItsShare(t *testing.T) {
	guest{systemd: true}.run(t, func(m *machine) {
		mount := func(what string) string {
			return fmt.Sprintf(`"files": {"/etc/systemd/system/srv-share.mount": {"content": "[Mount]\nWhat=%s\nWhere=/srv/share\nOptions=bind\n"}},
				"services": {"systemd": {"srv-share.mount": {"ensureRunning": true, "files": ["/etc/systemd/system/srv-share.mount"]}}}`, what)
		}
		m.sh("mkdir -p /srv/share /srv/empty /srv/export; mount --bind /srv/export /srv/share")
		m.bootOn(mount("/srv/export"))
		status := m.updateTo(mount("/srv/empty"))
		m.True(status.Undone, status.Error)
		m.Contains(status.Error, "cannot read its document")
		m.True(m.exists("/srv/share/node.json"))
	})
}

func TestUndoOfAnUpdateThatEndsSlurmd(t *testing.T) {
	guest{}.run(t, func(m *machine) {
		const start = `"commands": {"a": {"command": "setsid /srv/slurmd 1000 >/dev/null 2>&1 & echo $! >/srv/pid; sleep 0.2"}}`
		m.sh("install -D /bin/sleep /srv/slurmd")
		m.bootOn(start)
		m.configure(strings.Replace(undoSettings, "settle", "when: now, settle", 1))
		status := m.updateTo(`"commands": {"a": {"command": "kill $(cat /srv/pid); sleep 0.2"}}`)
		m.True(status.Undone, status.Error)
		m.Contains(status.Error, "slurmd ran before the update")
		m.True(m.alive(m.sh("cat /srv/pid")))
	})
}

func TestUndoKeepsOwnersAndLeavesWhatOtherNodesShare(t *testing.T) {
	guest{}.run(t, func(m *machine) {
		m.sh(`mkdir -p /srv/exported /srv/mounted; mount -t tmpfs head:/shared /srv/mounted; echo '/srv/exported *(rw)' >/etc/exports
			echo site >/srv/owned; chown 12:34 /srv/owned; chmod 2750 /srv/owned`)
		shared := func(name, content string) string {
			return fmt.Sprintf(`"/srv/exported/%s": {"content": %q}, "/srv/mounted/%[1]s": {"content": %[2]q}`, name, content)
		}
		m.bootOn(`"files": {` + shared("old", "1") + `}`)
		status := m.updateTo(`"files": {`+shared("old", "2")+", "+shared("new", "2")+`, "/srv/owned": {"content": "2", "owner": "root", "mode": "000600"}}`,
			`"commands": {"a": {"command": "false"}}`)
		m.Equal("12:34 2750 site", m.sh("echo $(stat -c '%u:%g %a' /srv/owned) $(cat /srv/owned)"))
		left := m.updateTo(`"files": {"/srv/other": {"content": "1"}}`).Left
		for _, dir := range []string{"/srv/exported", "/srv/mounted"} {
			m.Equal("1", m.read(dir+"/old"), "the last good version has it")
			m.Equal("2", m.read(dir+"/new"))
			m.Contains(status.Left, dir+"/new: other nodes share")
			m.Contains(left, dir+"/old: other nodes share")
		}
	})
}

// A service must have been restarted after the last change to the files that it read.
func TestAServiceIsRestartedForWhatIsTakenBack(t *testing.T) {
	const (
		extra   = `"/srv/app/extra": {"content": "extra"}`
		service = `"services": {"sysvinit": {"sited": {"files": ["/srv/app/extra", "/srv/app/main"]}}}`
	)
	main := func(content string) string { return fmt.Sprintf(`"/srv/app/main": {"content": %q}`, content) }
	for name, c := range map[string]struct{ boot, first, second, read string }{
		"a_file_has_its_name":     {first: `"files": {` + main("1") + `, "/srv/services/sited": {"content": "1"}}`, read: "1"},
		"a_later_archive_delays":  {first: `"files": {` + main("2") + `}, ` + service, second: `"sources": {"/srv/app": "/srv/empty.tar"}`, read: "2"},
		"the_boots_file_comes_in": {boot: `"files": {"/srv/app/extra": {"content": "boot"}}`, first: `"files": {` + main("1") + `}`, read: "boot1"},
	} {
		t.Run(name, func(t *testing.T) {
			guest{}.run(t, func(m *machine) {
				publish := func(first, second string) {
					m.write("/srv/share/node.json", 0o644, fmt.Sprintf(`{"AWS::CloudFormation::Init": {"configSets": {"default": ["boot"], "update": ["first", "second"]},
						"boot": {%s}, "first": {%s}, "second": {%s}}}`, c.boot, first, second))
				}
				m.write("/etc/init.d/sited", 0o755, "#!/bin/sh\n[ $1 != restart ] || cat /srv/app/extra /srv/app/main >/srv/read; true\n")
				m.copyAgent()
				m.configure(strings.Replace(undoSettings, "[default]", "[update]", 1))
				publish(`"files": {`+main("1")+", "+extra+`}, `+service, "")
				m.sh("mkdir -p /etc/cfn /srv/empty; tar -C /srv/empty -cf /srv/empty.tar .; hpc-agent once --skip install")
				m.Equal("extra1", m.read("/srv/read"))
				publish(c.first, c.second)
				m.sh("hpc-agent cfn-hup --no-daemon")
				m.Equal("ok", m.status().State)
				m.Equal(c.read, m.read("/srv/read"))
			})
		})
	}
}

func TestARemovalCopiesNoMoreThanTheJournalsLimit(t *testing.T) {
	guest{}.run(t, func(m *machine) {
		m.sh("mkdir -p /srv/disk /srv/tree; mount -t tmpfs tmpfs /srv/disk; head -c 2M /dev/zero >/srv/tree/large; tar -C /srv/tree -cf /srv/large.tar large")
		m.bootOn(`"sources": {"/srv/disk/opt": "/srv/large.tar"}`)
		m.configure(strings.Replace(undoSettings, "settle", "journal_limit: 1MiB, settle", 1))
		const without = `"commands": {"a": {"command": "true"}}`
		m.Contains(m.updateTo(without).Error, "updates.journal_limit")
		m.True(m.exists("/srv/disk/opt/large"))
		m.configure(undoSettings)
		m.sh("hpc-agent retry")
		m.False(m.exists("/srv/disk/opt"))
	})
}
