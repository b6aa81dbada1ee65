//go:build system

package system

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

const sectionsCfnInit = "hpc-agent cfn-init --stack demo --resource Node"

func (m *machine) applyInit(metadata string) {
	m.Helper()
	m.putYAML(metadata)
	m.sh(sectionsCfnInit)
}

func (m *machine) failInit(metadata string) (output string) {
	m.Helper()
	m.putYAML(metadata)
	code, output := m.try(sectionsCfnInit)
	m.Equal(1, code, output)
	return output
}

func initConfig(sections string) string {
	return "AWS::CloudFormation::Init: {config: {" + sections + "}}"
}

// checkRepository wants the packages "alpha" at 1.1, 1.10 and 2.0, and "beta" at 1.0.
// holdLock takes the package manager's lock, and returns what releases it.
func (m *machine) checkRepository(manager, versionQuery string, holdLock func() func()) {
	packages := func(list string) string { return initConfig("packages: {" + manager + ": {" + list + "}}") }
	version := func(name string) string { return m.sh(versionQuery + " " + name) }
	m.copyAgent()

	m.applyInit(packages(`alpha: "1.1"`))
	m.Equal("1.1", version("alpha"))
	m.applyInit(packages(`alpha: []`))
	m.Equal("1.1", version("alpha"), "any version will do, so nothing is upgraded")
	m.applyInit(packages(`alpha: "1.10"`))
	m.Equal("1.10", version("alpha"))
	m.applyInit(packages(`alpha: "1.1"`))
	m.Equal("1.1", version("alpha"), "a rollback downgrades, and 1.10 is not 1.1")
	m.Contains(m.failInit(packages(`gamma: []`)), "gamma is not available")
	m.Regexp(`alpha-3.0 is not available|'3.0' for 'alpha' was not found`, m.failInit(packages(`alpha: "3.0"`)))

	release := holdLock()
	m.putYAML(packages(`beta: []`))
	waiting := m.start(sectionsCfnInit)
	m.awaitText("/var/log/cfn-init.log", "release the package lock")
	m.False(m.succeeds(versionQuery + " beta"))
	release()
	waiting.succeed()
	m.Equal("1.0", version("beta"))
}

const repositoryContent = "alpha:1.1 alpha:1.10 alpha:2.0 beta:1.0"

func TestInitInstallsWithApt(t *testing.T) {
	guest{programs: []string{"apt-get", "apt-ftparchive"}}.run(t, func(m *machine) {
		m.sh(`mkdir -p /srv/repository /srv/package/DEBIAN; cd /srv/repository
			for p in ` + repositoryContent + `; do
				printf '%s\n' "Package: ${p%:*}" "Version: ${p#*:}" 'Architecture: all' 'Maintainer: none' 'Description: test' >/srv/package/DEBIAN/control
				dpkg-deb --build /srv/package .
			done
			apt-ftparchive packages . >Packages
			rm -rf /etc/apt/sources.list.d/* /var/lib/apt/lists/*
			: >/var/lib/dpkg/status # whatever state the host's packages are in
			echo 'deb [trusted=yes] file:/srv/repository ./' >/etc/apt/sources.list
			apt-get update`)
		m.checkRepository("apt", `dpkg-query -f '${Version}' -W`, func() func() {
			lock, err := os.Create("/var/lib/dpkg/lock-frontend")
			m.NoError(err)
			m.NoError(unix.FcntlFlock(lock.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
			return func() { m.NoError(lock.Close()) }
		})
	})
}

func TestInitInstallsWithDnf(t *testing.T) {
	guest{programs: []string{"dnf", "rpmbuild", "createrepo_c"}}.run(t, func(m *machine) {
		m.sh(`mkdir -p /srv/repository /etc/yum.repos.d; cd /srv/repository
			for p in ` + repositoryContent + `; do
				printf '%s\n' "Name: ${p%:*}" "Version: ${p#*:}" 'Release: 1' 'BuildArch: noarch' 'License: none' 'Summary: test' \
					%description %files >/srv/package.spec
				rpmbuild -bb --define '_rpmdir /srv/repository' /srv/package.spec
			done
			createrepo_c .
			rm -f /etc/yum.repos.d/*
			printf '%s\n' '[local]' name=local baseurl=file:///srv/repository gpgcheck=0 >/etc/yum.repos.d/local.repo`)
		// Templates say yum, also where there is only dnf.
		m.checkRepository("yum", "rpm -q --queryformat '%{VERSION}'", func() func() {
			const lock = "/var/lib/dnf/rpmdb_lock.pid"
			m.write(lock, 0o644, strconv.Itoa(os.Getpid()))
			return func() { m.NoError(os.Remove(lock)) }
		})
		m.applyInit(initConfig("packages: {rpm: {alpha: /srv/repository/noarch/alpha-2.0-1.noarch.rpm}}"))
		m.Equal("alpha-2.0-1.noarch", m.sh("rpm -q alpha"))
	})
}

func TestInitCreatesAccounts(t *testing.T) {
	guest{programs: []string{"useradd"}}.run(t, func(m *machine) {
		accounts := func(uid int, group string) string {
			return initConfig(fmt.Sprintf(`groups: {solvers: {gid: "4201"}, meshers: {}},
				users: {solver: {uid: "%d", groups: [%s], homeDir: /srv/solver}},
				files: {/srv/key: {content: text, owner: solver, group: solvers, mode: "004750"}}`, uid, group))
		}
		m.copyAgent()
		m.applyInit(accounts(4200, "solvers"))
		m.Regexp(`^solver:x:4200:\d+::/srv/solver:/sbin/nologin$`, m.sh("getent passwd solver"))
		m.Equal("solvers:x:4201:solver", m.sh("getent group solvers"))
		m.Equal("solver:solvers 4750", m.sh("stat -c '%U:%G %a' /srv/key"))
		m.NoDirExists("/srv/solver")

		m.applyInit(accounts(4200, "meshers"))
		m.Equal("solver meshers", m.sh("id -Gn solver"))
		m.Contains(m.failInit(accounts(4202, "meshers")), "4202")
		m.Equal("4200", m.sh("id -u solver"))
	})
}

func TestInitWritesBindMountedFile(t *testing.T) {
	guest{}.run(t, func(m *machine) {
		m.copyAgent()
		m.write("/run/outside", 0o644, "the old, longer content\n")
		m.sh("mkdir /srv/etc; touch /srv/etc/hosts; mount --bind /run/outside /srv/etc/hosts")
		m.applyInit(initConfig(`files: {/srv/etc/hosts: {content: "new\n", mode: "000640"}}`))
		m.Equal("new\n", m.read("/run/outside"))
		m.Equal("640", m.sh("stat -c %a /srv/etc/hosts"))
		m.Equal("the old, longer content\n", m.read("/srv/etc/hosts.bak"))
		m.Equal("hosts\nhosts.bak", m.sh("ls -A /srv/etc"))
	})
}
