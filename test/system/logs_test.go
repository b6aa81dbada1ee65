//go:build system

package system

import "testing"

func TestOnlyRootAndCloudWatchReadTheLogs(t *testing.T) {
	guest{}.run(t, func(m *machine) {
		m.copyAgent()
		m.sh("groupadd cwagent; useradd --gid cwagent shipper; useradd alice")
		m.write("/var/log/cfn-hup.log.1", 0o644, "from before the upgrade\n")
		m.write("/srv/private", 0o600, "not a log\n")
		m.sh("ln -s /srv/private /var/log/cfn-init.log.2; chown --no-dereference alice /var/log/cfn-init.log.2")
		m.write("/srv/node.json", 0o644, `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "echo a password"}}}}}`)
		m.sh("umask 077; hpc-agent once --skip install --metadata /srv/node.json")

		for _, log := range []string{"/var/log/cfn-init.log", "/var/log/cfn-init-cmd.log", "/var/log/cfn-hup.log.1"} {
			m.Equal("640 root cwagent", m.sh("stat --format '%a %U %G' "+log))
			m.True(m.succeeds("su shipper -c 'cat " + log + "'"))
			m.False(m.succeeds("su alice -c 'cat " + log + "'"))
		}
		m.Equal("600 root", m.sh("stat --format '%a %G' /srv/private"))
	})
}
