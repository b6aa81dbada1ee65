//go:build vm

package vm

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// share is one export of the guest, which is the head node. Its files have the same path on every node.
type share struct {
	machine
	path, version string
	// nodes counts those of all shares.
	nodes *int
}

// client is a node: network, mount and host name namespaces with their own NFS client.
type client struct {
	share
	name string
}

func TestNFS(t *testing.T) {
	t.Parallel()
	m := newHardware(t).boot(t, withSystemd)
	m.linkAgent()
	m.sh("systemctl start nfs-server")
	m.Logf("Linux %s, with a lease of %s s", m.sh("uname -r"), m.sh("cat /proc/fs/nfsd/nfsv4leasetime"))
	exports, nodes := 0, 0
	for _, c := range []struct {
		name, options string
		test          func(share)
		versions      []string
	}{
		{"publish", "no_root_squash", nodesReadWhatWasJustPublished, []string{"3", "4.2"}},
		{"dead node", "no_root_squash", aDeadNodeHoldsNothingUp, []string{"3", "4.1", "4.2"}},
		{"dead node", "no_root_squash", aDeadListenerStallsAMove, []string{"4.0"}},
		{"dead node with a delegation", "no_root_squash", aPublishOutwaitsTheLease, []string{"4.2"}},
		{"lost server", "no_root_squash", aLostServerIsNamedAndSurvived, []string{"3", "4.2"}},
		{"flush", "no_root_squash", aFlushLeavesALostServerAlone, []string{"3", "4.2"}},
		{"stuck disk", "no_root_squash", aFlushEndsAtTheTimeout, []string{"3"}},
		{"root_squash", "root_squash", aSquashedRootIsToldTheFix, []string{"3", "4.2"}},
		{"not mounted", "no_root_squash", aReportWaitsForTheMount, []string{"4.2"}},
	} {
		for _, version := range c.versions {
			m.run(c.name+" v"+version, func(m machine) {
				exports++
				s := share{m, fmt.Sprint("/srv/share", exports), version, &nodes}
				m.sh("mkdir %s; exportfs -o rw,sync,no_subtree_check,%s 10.0.0.0/16:%[1]s", s.path, c.options)
				c.test(s)
			})
		}
	}
}

// publishing is a command that publishes a document whose one command records its version.
func (s share) publishing(version int) string {
	source := fmt.Sprintf("/root/version%d.json", version)
	s.write(source, fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "echo %d >$NODE/applied"}}}}}`, version))
	return fmt.Sprintf("hpc-agent fleet publish --all --file %s --to %s/metadata.json", source, s.path)
}

func (s share) publish(version int) { s.Helper(); s.sh("%s", s.publishing(version)) }

// newClient makes a node that has not mounted the share yet. Its settings follow the shared document.
func (s share) newClient() client {
	*s.nodes++
	c := client{s, fmt.Sprint("node", *s.nodes)}
	s.sh(`mkdir -p %[3]s
		unshare --net --mount --uts sh -c 'hostname %[1]s; mount -t tmpfs bare %[4]s; echo $$ >%[3]s/pid; exec sleep infinity' &
		until [ -s %[3]s/pid ]; do sleep 0.1; done
		ip link add %[1]s up type veth peer name eth0 netns $!
		ip address add 10.0.%[2]d.1/24 dev %[1]s
		nsenter -t $! -n sh -ec 'ip link set lo up; ip link set eth0 up; ip address add 10.0.%[2]d.2/24 dev eth0'`,
		c.name, *s.nodes, c.home(), s.path)
	c.configure(fmt.Sprintf("metadata: %s/metadata.json\nfleet: {reports: %[1]s/reports}", s.path))
	s.write(c.home()+"/cfn/hooks.d/update.conf", updateHook)
	s.Cleanup(func() {
		if !s.Skipped() && s.qemu.ProcessState == nil {
			s.try("ip link set %s up; kill $(cat %s/loop)", c.name, c.home())
		}
	})
	return c
}

func (s share) mountedClient() client {
	c := s.newClient()
	c.mount()
	return c
}

func (c client) home() string   { return "/var/lib/" + c.name }
func (c client) export() string { return "10.0." + strings.TrimPrefix(c.name, "node") + ".1:" + c.path }

// does makes a command run on the node.
func (c client) does(command string) string {
	return fmt.Sprintf("NODE=%s HPC_AGENT_CONFIG=%[1]s/config.yaml nsenter -t $(cat %[1]s/pid) -n -m -u %s", c.home(), command)
}

func (c client) configure(settings string) {
	c.write(c.home()+"/config.yaml", fmt.Sprintf("node_id: %s\ninterval: 1s\npaths: {state: %s, log: %[2]s, run: %[2]s, cfn: %[2]s/cfn}\n%s", c.name, c.home(), settings))
}

// mount uses ParallelCluster's options. NFSv3's lock daemon does not run in the namespace.
func (c client) mount() {
	c.sh("%s", c.does(fmt.Sprintf("mount -t nfs -o hard,noatime,nolock,vers=%s %s %s", c.version, c.export(), c.path)))
}

func (c client) setLink(state string) { c.sh("ip link set %s %s", c.name, state) }

func (c client) startLoop() {
	c.sh("%s >%s/output 2>&1 & echo $! >%[2]s/loop", c.does("hpc-agent run --skip install"), c.home())
}

func (c client) awaitOutput(text string) {
	c.Helper()
	c.await(fmt.Sprintf("grep -q '%s' %s/output", text, c.home()), "cat "+c.home()+"/output")
}

func (c client) awaitCurrent(version int) {
	c.Helper()
	c.await(fmt.Sprintf("grep -qx %d %s/applied", version, c.home()), "cat "+c.home()+"/output")
	c.sh("hpc-agent fleet wait --nodes 1 --timeout 60s --metadata %s/metadata.json --reports %[1]s/reports", c.path)
}

// isDelegated is a script that succeeds if any client holds a delegation of a file in the share.
func (s share) isDelegated(name string) string {
	return fmt.Sprintf(`inode=$(stat -c %%i %s/%s) || exit 2; grep "DELEG.*:$inode " /proc/locks`, s.path, name)
}

func (c client) takeDelegation(name string) {
	c.Helper()
	c.await(c.does("cat "+c.path+"/"+name)+"; "+c.isDelegated(name), "cat /proc/locks")
}

func (s share) requireNoTemporaryFile() {
	s.Helper()
	s.Empty(s.sh("find %s -name '.hpc-agent-*'", s.path))
}

// timed runs a script that must succeed.
func (m machine) timed(script string) (output string, took time.Duration) {
	m.Helper()
	start := time.Now()
	return m.sh("%s", script), time.Since(start).Round(100 * time.Millisecond)
}

func nodesReadWhatWasJustPublished(s share) {
	c := s.mountedClient()
	for version := range 7 {
		s.publish(version)
		// The client now doubts what it knows of the old file, and still trusts its folder.
		time.Sleep(4 * time.Second)
		s.Equal(fmt.Sprint(version), s.sh("%s; cat %s/applied", c.does("cfn-init"), c.home()))
	}
	c.startLoop()
	s.await("test -e "+s.path+"/reports/"+c.name+".json", "cat "+c.home()+"/output")
	s.sh("%s", s.mountedClient().does(s.publishing(7)))
	c.awaitCurrent(7)
	s.requireNoTemporaryFile()
}

// listener is a node that has been reading the doorbell for a few ticks.
func (s share) listener() client {
	s.write(s.path+"/doorbell", "1")
	c := s.mountedClient()
	c.configure("fleet: {doorbell: " + s.path + "/doorbell}")
	s.write(c.home()+"/cfn/cfn-hup.conf", "[main]\nstack=demo\nregion=us-east-1\nurl="+nowhere)
	c.startLoop()
	s.await(c.does(`awk '$1 == "READ:" && $2 > 0 { read = 1 } END { exit !read }' /proc/self/mountstats`), "cat "+c.home()+"/output")
	time.Sleep(3 * time.Second)
	return c
}

func (s share) ringing() string {
	return fmt.Sprintf("echo 2 >%s/next; mv %[1]s/next %[1]s/doorbell", s.path)
}

func aDeadNodeHoldsNothingUp(s share) {
	s.publish(1)
	follower := s.mountedClient()
	follower.startLoop()
	listener := s.listener()
	follower.awaitCurrent(1)
	if s.version != "3" {
		// The server does grant delegations, to a reader that will take one.
		s.write(s.path+"/other", "1")
		listener.takeDelegation("other")
	}
	follower.setLink("down")
	listener.setLink("down")

	for _, name := range []string{"metadata.json", "doorbell", "reports/" + follower.name + ".json"} {
		code, output := s.try("%s", s.isDelegated(name))
		s.Equal(1, code, "%s: %s", name, output)
	}
	_, moved := s.timed(s.ringing())
	output, published := s.timed(s.publishing(2))
	s.NotContains(output, "delegation")
	s.Logf("mv took %s, and the publish %s", moved, published)
	follower.setLink("up")
	follower.awaitCurrent(2)
}

// NFS 4.0 has no way to decline a delegation. The manual gives that as a limit.
func aDeadListenerStallsAMove(s share) {
	listener := s.listener()
	s.await(s.isDelegated("doorbell"), "cat /proc/locks")
	listener.setLink("down")
	code, output := s.try("timeout 5 sh -c '%s'", s.ringing())
	s.Equal(124, code, output)
}

func aPublishOutwaitsTheLease(s share) {
	s.publish(1)
	dead, login := s.mountedClient(), s.mountedClient()
	dead.takeDelegation("metadata.json")
	dead.setLink("down")
	start := time.Now()

	for _, hurried := range []string{s.publishing(2), login.does(s.publishing(2))} {
		code, output := s.try("%s --timeout 12s", hurried)
		s.Equal(124, code, output)
		s.Contains(output, "holds a delegation of metadata.json")
		s.requireNoTemporaryFile()
	}
	output := s.sh("%s", s.publishing(3))
	s.Regexp(`(?s)Waiting for .* holds a delegation of metadata.json.*Published version`, output)
	s.Logf("published %s after the node died:\n%s", time.Since(start).Round(time.Second), output)
	s.requireNoTemporaryFile()
	s.Equal("3", s.sh("%s; cat %s/applied", login.does("cfn-init"), login.home()))
}

func aLostServerIsNamedAndSurvived(s share) {
	s.publish(1)
	c := s.mountedClient()
	c.startLoop()
	c.awaitCurrent(1)
	c.setLink("down")
	for _, command := range []string{"cfn-get-metadata", "hpc-agent fleet status", s.publishing(2), "hpc-agent plan --metadata " + s.path + "/metadata.json"} {
		code, output := s.try("%s", c.does("timeout 20 "+command))
		s.NotZero(code, command)
		s.Contains(output, "share "+c.export(), command)
		s.Logf("%s:\n%s", command, output)
	}
	_, status := s.try("%s", c.does("hpc-agent status"))
	s.Contains(status, "is blocked")

	s.publish(3)
	c.setLink("up")
	start := time.Now()
	c.awaitCurrent(3)
	s.Logf("current %s after the server was back", time.Since(start).Round(time.Second))
}

// localInit is a cfn-init that has nothing to do with the share.
func (c client) localInit() string {
	c.write(c.home()+"/local.json", `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "true"}}}}}`)
	return c.does("cfn-init " + c.home() + "/local.json")
}

func aFlushLeavesALostServerAlone(s share) {
	c := s.mountedClient()
	c.configure("timeout: 60s")
	// A job's output stays in the node's memory while the file is open.
	s.sh("%s & until grep -qx sleep /proc/$!/comm; do sleep 0.1; done", c.does("sh -c 'exec >"+s.path+"/job; echo x; exec sleep infinity'"))
	c.setLink("down")
	s.sh("sync & echo $! >/run/sync.pid")
	_, took := s.timed(c.localInit())
	s.sh("sleep 2; kill -0 $(cat /run/sync.pid)")
	s.Logf("cfn-init took %s, while sync hung", took)
	c.setLink("up")
	s.await("! kill -0 $(cat /run/sync.pid)", "ps -e")
}

// The disk is a file on the share, so it stops answering when the server is lost.
func aFlushEndsAtTheTimeout(s share) {
	c := s.mountedClient()
	c.configure("timeout: 10s")
	s.sh("mke2fs -q -t ext4 %s/disk 8M; %s", s.path, c.does("sh -ec 'mount -o loop "+s.path+"/disk /mnt; echo x >/mnt/x'"))
	c.setLink("down")
	s.sh("{ %s || echo exit $?; } >%s/output 2>&1 &", c.localInit(), c.home())
	c.awaitOutput("have not reached the disk of /mnt")
	time.Sleep(5 * time.Second)
	_, status := s.try("%s", c.does("hpc-agent status"))
	s.Log(status, s.sh("cat %s/output", c.home()))
	c.setLink("up")
	c.awaitOutput("exit [1-9]")
	s.sh("%s", c.does("umount /mnt"))
}

func aSquashedRootIsToldTheFix(s share) {
	s.publish(1)
	c := s.mountedClient()
	code, output := s.try("%s", c.does("cfn-init"))
	s.NotZero(code)
	s.Regexp(`root_squash.*chmod`, output)
	s.Log(output)

	s.sh("chgrp nogroup %s/metadata.json; chmod 640 %[1]s/metadata.json", s.path)
	s.publish(2)
	s.Equal("root:nogroup 640", s.sh("stat -c '%%U:%%G %%a' %s/metadata.json", s.path))
	c.startLoop()
	c.awaitOutput("root_squash.*install -d -o nobody")
	s.sh("install -d -o nobody %s/reports", s.path)
	c.awaitCurrent(2)

	code, output = s.try("%s", c.does(s.publishing(3)))
	s.NotZero(code)
	s.Regexp(`root_squash.*publish on the server`, output)
	s.publish(3)
	c.awaitCurrent(3)
}

func aReportWaitsForTheMount(s share) {
	s.publish(1)
	c := s.newClient()
	s.write(c.home()+"/fstab", c.export()+" "+s.path+" nfs hard,_netdev 0 0")
	s.sh("%s", c.does(fmt.Sprintf("sh -ec 'mount --bind $NODE/fstab /etc/fstab; umount %s; mount --bind /mnt /srv; mkdir %[1]s'", s.path)))
	c.startLoop()
	c.awaitOutput("nothing is mounted at " + s.path)
	code, output := s.try("%s", c.does(s.publishing(2)))
	s.NotZero(code)
	s.Contains(output, "nothing is mounted at "+s.path)
	s.Empty(s.sh("%s", c.does("ls -A "+s.path)))
	c.mount()
	c.awaitCurrent(1)
}
