package apply

import (
	"cmp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/testkit/proctest"
)

const (
	yum       = "yum -y --setopt=exit_on_lock=True "
	dnf       = "dnf -y --setopt=exit_on_lock=True "
	rpmQuery  = `rpm -qa --queryformat %{VERSION}-%{RELEASE}\n --nosignature `
	dpkgQuery = `dpkg-query -f ${Status}|${Version}\n -W `
)

func expect(run *proctest.Runner, line string) *proctest.Call {
	return run.Expect(strings.Fields(line)...)
}

func TestYumInstallsUpgradesAndDowngrades(t *testing.T) {
	t.Parallel()
	h, run := scripted(t, "yum", "dnf")
	expect(run, yum+"makecache")
	expect(run, yum+"list installed present")
	for _, p := range []struct{ spec, name, have string }{{"new", "", ""}, {"up-1.10", "up", "1.9-1\n"}, {"down-2", "down", "1-1\n3-1\n"}} {
		expect(run, yum+"list installed "+p.spec).Exit(1)
		expect(run, yum+"--showduplicates list available "+p.spec)
		if p.name != "" {
			expect(run, rpmQuery+p.name).Stdout(p.have)
		}
	}
	expect(run, yum+"install new up-1.10")
	expect(run, yum+"downgrade down-2")
	expect(run, "systemctl daemon-reload")
	expect(run, "systemctl reload-or-restart b")
	require.NoError(t, h.apply(`packages: {yum: {present: [], new: "", up: ["1.10", "1.9"], down: 2}},
		services: {systemd: {a: {packages: {yum: [present], apt: [new]}}, b: {packages: {yum: [new]}}}}`))
}

func TestDnfStandsInAndAnUnknownPackageIsNotRetried(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"yum", "dnf"} {
		h, run := scripted(t, "dnf")
		expect(run, dnf+"--refresh makecache")
		expect(run, dnf+"list --installed nope").Exit(1)
		expect(run, dnf+"list --showduplicates --available nope").Exit(1).Stderr("Error: No matching Packages to list")
		expect(run, "rpm -q --whatprovides nope").Exit(1)
		expect(run, dnf+"provides nope").Exit(1)
		err := h.apply(`packages: {%s: {nope: []}}`, key)
		assert.ErrorContains(t, err, "config/packages/"+key+": nope is not available for installation")
		assert.ErrorContains(t, err, "No matching Packages")
	}
}

func TestPackageLock(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const busy = "Another app is currently holding the yum lock"
		h, run := scripted(t)
		expect(run, yum+"makecache")
		expect(run, yum+"list installed a").Exit(1).Stderr(busy)
		expect(run, yum+"list installed a").Exit(1).Stderr(busy)
		expect(run, yum+"list installed a")
		require.NoError(t, h.apply(`packages: {yum: {a: []}}`))

		expect(run, "apt-cache -q gencaches").Exit(100).Stderr("Unable to lock directory: Permission denied")
		assert.ErrorContains(t, h.apply(`packages: {apt: {a: []}}`), "Permission denied")

		for range 64 { // after 1, 2, 4 and 8 s, and then every 10 s
			expect(run, "zypper search --match-exact --installed-only a").Exit(7).Stderr("System management is locked by pid 1")
		}
		start := time.Now()
		assert.ErrorContains(t, h.apply(`packages: {zypper: {a: []}}`), "still held after 10m0s: zypper search")
		assert.InDelta(t, lockTimeout, time.Since(start), float64(10*time.Second))
	})
}

func TestApt(t *testing.T) {
	t.Parallel()
	h, run := scripted(t)
	expect(run, "apt-cache -q gencaches")
	expect(run, dpkgQuery+"revision").Stdout("install ok installed|1.1-3\n")
	expect(run, dpkgQuery+"longer").Stdout("install ok installed|1.10-1\n")
	expect(run, "apt-cache -q show longer=1.1").Stdout("Package: longer\n")
	expect(run, dpkgQuery+"removed").Stdout("deinstall ok config-files|1\n")
	expect(run, "apt-cache -q show removed").Stdout("Package: removed\n")
	expect(run, "apt-get -q -y install longer=1.1 removed --allow-downgrades").Do(func(c proc.Command) {
		assert.Contains(t, c.Env, "DEBIAN_FRONTEND=noninteractive")
	})
	require.NoError(t, h.apply(`packages: {apt: {revision: "1.1", longer: "1.1", removed: []}}`))
}

func TestOtherManagers(t *testing.T) {
	t.Parallel()
	h, run := scripted(t)
	const inFile = `rpm -qp --queryformat %{NAME}-%{VERSION}-%{RELEASE}\n --nosignature `
	expect(run, inFile+"/have.rpm").Stdout("have-1-1\n").Stderr("warning: NOKEY")
	expect(run, "rpm -q --quiet have-1-1")
	expect(run, inFile+"/unreadable.rpm").Exit(1)
	expect(run, "rpm -U --quiet --nosignature --replacepkgs /unreadable.rpm")
	expect(run, "zypper search --match-exact --installed-only z-1").Exit(104)
	expect(run, "zypper search --match-exact --not-installed-only z-1")
	expect(run, rpmQuery+"z").Stdout("2-1\n")
	expect(run, "zypper install -y --oldpackage --force-resolution z-1")
	expect(run, "pip3 install a b==1.0 https://example.com/c.whl")
	expect(run, "gem list -i ^g$ -v 1")
	expect(run, "gem list -i ^g$ -v 2").Exit(1)
	run.Expect("gem", "install", "-b", "--no-document", "g", "-v", "= 2")
	require.NoError(t, h.apply(`packages: {rubygems: {g: [1, 2]}, python: {a: [], b: 1.0, c: "https://example.com/c.whl"},
		zypper: {z: 1}, rpm: {label: [/have.rpm, /unreadable.rpm], nowhere: ""}}`))
}

func TestRPMOrder(t *testing.T) {
	t.Parallel()
	rising := []string{"1~rc1", "1", "1-1", "1-2.el9", "1-10", "1^git", "1a", "1.0", "1.9", "1.010", "1.99999999999999999999", "2"}
	for i, a := range rising {
		for j, b := range rising {
			assert.Equal(t, cmp.Compare(i, j), compareRPM(a, b), "%s %s", a, b)
		}
	}
}

func TestGroupsAndUsers(t *testing.T) {
	t.Parallel()
	h, run := scripted(t)
	h.write("etc/group", "wheel:x:10:same,moved\nold:x:11:moved\n", 0o644)
	h.write("etc/passwd", "same:x:1:1::/home/same:\nmoved:x:2:2::/old:\n", 0o644)
	expect(run, "getent group -- app").Exit(2)
	expect(run, "/usr/sbin/groupadd -r -g 50 -- app").Do(func(proc.Command) { h.write("etc/group", h.read("etc/group")+"app:x:50:\n", 0o644) })
	expect(run, "getent group -- ldap").Stdout("ldap:*:900:\n")
	expect(run, "getent passwd -- app").Exit(2)
	expect(run, "/usr/sbin/useradd -M -r --shell /sbin/nologin -g 50 -d /srv -u 51 -G 50,10 -- app")
	expect(run, "getent group")
	expect(run, "/usr/sbin/usermod -G 10 -d /new -- moved")
	expect(run, "getent group")
	require.NoError(t, h.apply(`groups: {app: {gid: 50}, ldap: {}, wheel: {gid: "10"}},
		users: {app: {uid: "51", groups: [app, wheel], homeDir: /srv}, moved: {groups: [wheel], homeDir: /new},
			same: {uid: 1, groups: [wheel], homeDir: /home/same}}`))
	assert.Equal(t, []string{"app", "app", "moved"}, h.changed())

	assert.ErrorContains(t, h.apply(`groups: {wheel: {gid: 12}}`), "exists with gid 10, but gid 12 was requested")
	assert.ErrorContains(t, h.apply(`users: {same: {uid: 3}}`), "exists with uid 1, but uid 3 was requested")
	expect(run, "getent group -- nope").Exit(2)
	assert.ErrorContains(t, h.apply(`users: {same: {groups: [nope]}}`), "nope is not a valid group name: it does not exist yet")
}

func TestServiceStates(t *testing.T) {
	t.Parallel()
	for keys, script := range map[string][]string{
		`enabled: true, ensureRunning: "true"`:                   {"enable s", "!is-active s", "start s"},
		`enabled: "false", ensureRunning: true`:                  {"disable s", "is-active s"},
		`ensureRunning: false`:                                   {"is-active s", "stop s"},
		`ensureRunning: true, files: [$DIR/f], commands: [ran]`:  {"daemon-reload", "reload-or-restart s"},
		`ensureRunning: false, files: [$DIR/f]`:                  {"!is-active s"},
		`commands: [skipped], files: [$DIR/same], groups: [ran]`: {},
	} {
		h, run := scripted(t, "/usr/bin/systemctl")
		h.write("same", "x", 0o644)
		run.Expect("ran")
		run.Expect("test").Exit(1)
		for _, line := range script {
			expect(run, "/usr/bin/systemctl "+strings.TrimPrefix(line, "!")).Exit(3 * strings.Count(line, "!"))
		}
		require.NoError(t, h.apply(`files: {$DIR/f: {content: x}, $DIR/same: {content: x}},
			commands: {ran: {command: [ran]}, skipped: {command: x, test: [test]}}, services: {systemd: {s: {%s}}}`, keys), keys)
	}
}

func TestTriggersDoNotCrossConfigs(t *testing.T) {
	t.Parallel()
	h, _ := scripted(t)
	require.NoError(t, h.applyMetadata(t.Context(), plan.InitKey+`: {configSets: {default: [a, b]},
		a: {files: {$DIR/f: {content: x}}}, b: {services: {systemd: {s: {files: [$DIR/f]}}}}}`))
}

func TestSysVInitUsesWhatIsInstalled(t *testing.T) {
	t.Parallel()
	for programs, script := range map[string][3]string{
		"/sbin/chkconfig /usr/sbin/update-rc.d /sbin/service": {"/sbin/chkconfig s on", "/sbin/service s status", "/sbin/service s start"},
		"/usr/sbin/update-rc.d /etc/init.d/s":                 {"/usr/sbin/update-rc.d s enable", "/etc/init.d/s status", "/etc/init.d/s start"},
		"/bin/systemctl":                                      {"/bin/systemctl enable s", "/bin/systemctl is-active s", "/bin/systemctl start s"},
	} {
		h, run := scripted(t, strings.Fields(programs)...)
		expect(run, script[0])
		expect(run, script[1]).Exit(3)
		expect(run, script[2]).Exit(1).Stderr("no luck")
		assert.EqualError(t, h.apply(`services: {sysvinit: {s: {enabled: true, ensureRunning: true}}}`),
			"config/services/sysvinit/s: "+script[2]+": exit status 1: no luck")
	}
}

func TestSysVInitServiceWithOnlyAUnit(t *testing.T) {
	t.Parallel()
	h, run := scripted(t, "/usr/sbin/update-rc.d", "/usr/bin/systemctl")
	h.write("lib/systemd/system/s.service", "", 0o644)
	expect(run, "/usr/bin/systemctl enable s")
	expect(run, "/usr/bin/systemctl daemon-reload")
	expect(run, "/usr/bin/systemctl restart s")
	require.NoError(t, h.apply(`files: {$DIR/f: {content: x}}, services: {sysvinit: {s: {enabled: true, files: [$DIR/f]}}}`))
}

func TestANameThatAPackageOnlyProvides(t *testing.T) {
	t.Parallel()
	h, run := scripted(t, "yum")
	unlisted := func(name string) *proctest.Call {
		expect(run, yum+"list installed "+name).Exit(1)
		expect(run, yum+"--showduplicates list available "+name).Exit(1)
		return expect(run, "rpm -q --whatprovides "+name)
	}
	expect(run, yum+"makecache")
	unlisted("have")
	unlisted("vim").Exit(1)
	expect(run, yum+"provides vim").Stdout("vim-enhanced-9-1.x86_64 : An editor\n")
	expect(run, yum+"install vim")
	require.NoError(t, h.apply(`packages: {yum: {have: [], vim: []}}`))

	expect(run, yum+"makecache")
	unlisted("nope").Exit(1)
	expect(run, yum+"provides nope").Stdout("Loaded plugins: priorities\nNo matches found\n")
	assert.ErrorContains(t, h.apply(`packages: {yum: {nope: []}}`), "nope is not available")

	expect(run, "apt-cache -q gencaches")
	for _, name := range []string{"awk", "mta"} {
		expect(run, dpkgQuery+name).Exit(1)
		expect(run, "apt-cache -q show "+name)
		expect(run, `dpkg-query -f ${Status}|${Provides}\n -W`).Stdout("install ok installed|x (= 1), awk\ndeinstall ok config-files|mta\n")
	}
	expect(run, "apt-get -q -y install mta")
	require.NoError(t, h.apply(`packages: {apt: {awk: [], mta: []}}`))
}

func TestWhatSystemdReadsOnlyAtAStartNeedsARestart(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ file, service, trigger, verb string }{
		{"etc/systemd/system/s.service", "s", "files: [$DIR/etc/systemd/system/s.service]", "restart"},
		{"etc/systemd/system/s.service.d/a.conf", "s.service", "commands: [ran]", "restart"},
		{"opt/s@.service", "s@1", "commands: [ran]", "restart"},
		{"etc/sysconfig/s", "s", "files: [$DIR/etc/sysconfig/s]", "restart"},
		{"etc/systemd/system/other.service", "s", "commands: [ran]", "reload-or-restart"},
	} {
		h, run := scripted(t)
		run.Expect("ran")
		expect(run, "systemctl daemon-reload")
		run.Expect("systemctl", c.verb, c.service)
		require.NoError(t, h.apply(`files: {$DIR/%s: {content: x}}, commands: {ran: {command: [ran]}}, services: {systemd: {%s: {%s}}}`,
			c.file, c.service, c.trigger))
	}
}

func TestAFailedServiceShowsItsJournal(t *testing.T) {
	t.Parallel()
	h, run := scripted(t, "/usr/bin/journalctl")
	expect(run, "systemctl is-active web").Exit(3)
	expect(run, "systemctl start web").Exit(1)
	expect(run, "/usr/bin/journalctl --unit=web --boot --lines=12 --output=cat --quiet --no-pager").Stdout("\x1b[31mport 80 is taken\nFailed\n")
	assert.ErrorContains(t, h.apply(`services: {systemd: {web: {ensureRunning: true}}}`), "the journal of web ends: port 80 is taken | Failed")
}
