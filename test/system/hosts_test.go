//go:build system

package system

import (
	_ "embed"
	"fmt"
	"strings"
	"testing"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

//go:embed testdata/backend.py
var wheelBackend string

func TestNothingRunsFromTmp(t *testing.T) {
	guest{programs: []string{"/usr/bin/python3"}}.run(t, func(m *machine) {
		m.copyAgent()
		m.sh("mount -t tmpfs -o noexec tmpfs /tmp; mount -t tmpfs -o noexec tmpfs /var/tmp; cp /bin/true /tmp/")
		m.False(m.succeeds("/tmp/true"))

		const name = "aws-cfn-bootstrap-2.0"
		m.write("/srv/"+name+"/backend.py", 0o644, wheelBackend)
		m.write("/srv/"+name+"/PKG-INFO", 0o644, "Metadata-Version: 2.1\nName: aws-cfn-bootstrap\nVersion: 2.0\n")
		m.write("/srv/"+name+"/pyproject.toml", 0o644, "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n")
		m.sh("tar -C /srv -czf /srv/archive " + name)
		m.cloud.Serve("/cloudformation-examples/aws-cfn-bootstrap-py3-2.0-33.tar.gz", []byte(m.read("/srv/archive")))

		const tool = ". /etc/parallelcluster/pcluster_cookbook_environment.sh; $CFN_BOOTSTRAP_VIRTUALENV_PATH/"
		m.sh("PIP_NO_INDEX=1 hpc-agent install --region us-east-1 --python /usr/bin/python3")
		m.Equal("stand-in", m.sh(tool+"cfn-init"))

		m.sh("hpc-agent install --helpers native")
		m.release("1")
		m.sh(tool + "cfn-init --stack demo --resource Node")
		m.Equal([]string{"1"}, m.lines("/srv/init.log"))
	})
}

func TestToolsWorkInEmptyRoot(t *testing.T) {
	guest{}.run(t, func(m *machine) {
		m.sh("install -D " + givenDir + "/hpc-agent /srv/root/hpc-agent")
		for _, tool := range []string{"cfn-init", "cfn-hup", "cfn-signal", "cfn-get-metadata"} {
			m.sh("ln -s hpc-agent /srv/root/" + tool)
			m.Contains(m.sh("chroot /srv/root /"+tool+" --help"), tool)
		}
		const node = " --stack demo --resource Node --url http://" + guestIMDS
		m.putYAML("Release: one\n" + initConfig("files: {/etc/motd: {content: hello}}"))
		m.Contains(m.sh("chroot /srv/root /cfn-get-metadata --key Release"+node), "one")
		m.sh("chroot /srv/root /cfn-init" + node)
		m.Equal("hello", m.read("/srv/root/etc/motd"))
		m.sh("chroot /srv/root /cfn-signal http://" + guestIMDS + "/handle")
		m.Equal([]waitSignal{{"SUCCESS", "", fakecloud.InstanceID}}, m.signals())
	})
}

func TestRunasUsesSu(t *testing.T) {
	guest{programs: []string{"su", "useradd"}}.run(t, func(m *machine) {
		m.copyAgent()
		m.sh("useradd --shell /bin/sh --groups users solver; install -d -o solver /srv/out")
		m.applyInit("Release: it's one\n" + initConfig(`commands: {note: {runas: solver, command: "id -un >/srv/out/init; echo 'two  words' >>/srv/out/init"}}`))
		m.Equal([]string{"solver", "two  words"}, m.lines("/srv/out/init"))

		m.write("/etc/cfn/cfn-hup.conf", 0o400, "[main]\nstack=demo\n")
		m.write("/etc/cfn/hooks.conf", 0o400, `[note]
triggers=post.add
path=Resources.Node.Metadata.Release
action=(id -Gn; echo "$CFN_NEW_METADATA") >>/srv/out/hook
runas=solver
`)
		m.sh("hpc-agent cfn-hup --no-daemon; hpc-agent cfn-hup --no-daemon")
		m.Equal([]string{"solver users", "it's one"}, m.lines("/srv/out/hook"))
	})
}

// The fake's instance metadata is our own reading of the protocol; this mock is AWS's.
func TestBootstrapWithAmazonsMetadataMock(t *testing.T) {
	mock := func(t *testing.T) (string, string) { return "mock", hostProgram(t, "ec2-metadata-mock") }
	guest{given: []guestFile{mock}}.run(t, func(m *machine) {
		const instance, role, key = "i-0fedcba9876543210", "mock-role", "MOCKKEY"
		m.copyAgent()
		m.write("/srv/mock.json", 0o644, fmt.Sprintf(`{
			"metadata": {
				"paths": {"iam-security-credentials": "/latest/meta-data/iam/security-credentials/%[2]s"},
				"values": {"instance-id": %[1]q, "iam-security-credentials-role": %[2]q, "iam-security-credentials": {
					"Code": "Success", "AccessKeyId": %[3]q, "SecretAccessKey": %[4]q, "Token": "token", "Expiration": "2099-01-01T00:00:00Z"}}},
			"dynamic": {"values": {"instance-identity-document": {"instanceId": %[1]q, "region": "us-east-1"}}}}`,
			instance, role, key, fakecloud.SecretKey))
		m.start("exec " + givenDir + "/mock --hostname 127.0.0.1 --port 1339 --imdsv2 --config-file /srv/mock.json")
		m.await("the mock", func() bool { return m.succeeds(": </dev/tcp/127.0.0.1/1339") })
		m.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1339")

		m.release("1")
		m.sh("hpc-agent once --skip install --stack demo --resource Node --signal Node --role " + role)
		m.expectBootstrappedOnce()
		requests := m.cloud.Requests(fakecloud.CloudFormation)
		signal := requests[len(requests)-1]
		m.Equal(instance, signal.Query.Get("UniqueId"))
		m.Regexp("Credential="+key+`/\d+/us-east-1/`, signal.Header.Get("Authorization"))
		m.Zero(m.cloud.Count(fakecloud.IMDS))
	})
}

func TestRunSurvivesItsStateDisk(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, spoil, mend, reason string }{
		{"full", "cat /dev/zero >/srv/state/filler 2>/dev/null || true", "rm /srv/state/filler", "no space left on device"},
		{"read-only", "until mount -o remount,ro /srv/state; do sleep 0.1; done", "mount -o remount,rw /srv/state", "read-only file system"},
	} {
		t.Run(c.name, func(t *testing.T) {
			guest{}.run(t, func(m *machine) {
				complains := func() bool {
					status := m.status()
					return status.State == "degraded" && strings.Contains(status.Error, c.reason)
				}
				m.copyAgent()
				m.sh("mkdir /srv/state; mount -t tmpfs -o size=1m state /srv/state")
				m.configure("paths: {state: /srv/state}")
				m.watch("if rm /run/spoil 2>/dev/null; then " + c.spoil + "; fi")
				m.release("1")
				run := m.start("exec hpc-agent run --skip install")
				m.settle()

				m.sh(c.spoil)
				m.release("2")
				m.await("status to name the cause", complains)
				m.awaitPolls(3)
				m.Empty(m.lines(appliedLog), "an action that cannot be recorded would repeat on every poll")
				m.sh(c.mend)
				m.expectApplied("2")

				// The run folder keeps the success that the disk cannot take, so the action is not repeated.
				m.sh("touch /run/spoil")
				m.release("3")
				m.await("status to name the cause", complains)
				m.awaitPolls(3)
				m.sh(c.mend)
				m.expectApplied("2", "3")

				m.sh(fmt.Sprint("kill ", run.cmd.Process.Pid))
				run.succeed()
				m.sh(c.spoil)
				m.release("4")
				run = m.start("exec hpc-agent run --skip install")
				m.awaitText(run.output, c.reason)
				m.sh(c.mend)
				m.expectApplied("2", "3", "4")
			})
		})
	}
}
