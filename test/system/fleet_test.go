//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

const fleetSize = 100

// checkFleet takes node processes through a boot, an update and its rollback, which the head's hook publishes.
func (m *machine) checkFleet(metadata, reports string) {
	m.copyAgent()
	shared := fmt.Sprintf("metadata: %s\nfleet: {reports: %q}\n", metadata, reports)
	m.write("/srv/admin.yaml", 0o644, shared)
	release := func(name string) {
		m.cloud.Put("Node", fmt.Sprintf(`{"Release": %q, "AWS::CloudFormation::Init":
			{"config": {"commands": {"note": {"command": "echo %[1]s >>$NODE/applied"}}}}}`, name))
	}
	const publish = "hpc-agent fleet publish --stack demo --resource Node --region us-east-1 --to "
	release("1")
	m.configure("")
	m.watch(publish + metadata)
	m.sh("hpc-agent cfn-hup --no-daemon")

	// They start before anything is published, and wait for it.
	for i := range fleetSize {
		dir := fmt.Sprint("/srv/nodes/", i)
		m.write(dir+"/config.yaml", 0o644, shared+fmt.Sprintf("node_id: node-%d\ninterval: 5s\n", i)+
			"paths: {cfn: cfn, state: lib, log: log, run: run}\n")
		m.write(dir+"/cfn/hooks.d/update.conf", 0o644,
			"[update]\ntriggers=post.update\npath=Resources.Node.Metadata\naction=hpc-agent cfn-init --stack demo --resource Node\n")
		m.start(fmt.Sprintf("NODE=%s exec hpc-agent run --skip install --config %[1]s/config.yaml", dir))
	}
	m.sh(publish + metadata)
	m.expectFleetApplied("1")
	for _, history := range [][]string{{"1", "2"}, {"1", "2", "1"}} {
		release(history[len(history)-1])
		m.sh("hpc-agent cfn-hup --no-daemon")
		m.expectFleetApplied(history...)
	}
	m.Equal(6, m.cloud.Count(fakecloud.CloudFormation), "the head's three polls and three publications, and no node's")
}

func (m *machine) expectFleetApplied(history ...string) {
	m.Helper()
	m.sh(fmt.Sprintf("hpc-agent fleet wait --config /srv/admin.yaml --nodes %d --timeout 90s", fleetSize))
	var status fleetStatus
	m.NoError(json.Unmarshal([]byte(m.sh("hpc-agent fleet status --config /srv/admin.yaml --json")), &status))
	m.Len(status.Nodes, fleetSize)
	for i := range fleetSize {
		m.Equal(history, m.lines(fmt.Sprintf("/srv/nodes/%d/applied", i)))
	}
}

func TestFleetConvergesThroughADirectory(t *testing.T) {
	guest{}.run(t, func(m *machine) { m.checkFleet("/srv/share/metadata.json", "/srv/share/reports") })
}

func givenMoto(t *testing.T) (name, path string) { return "moto_server", hostProgram(t, "moto_server") }

func TestFleetConvergesThroughS3(t *testing.T) {
	guest{programs: []string{"curl"}, given: []guestFile{givenMoto}}.run(t, func(m *machine) {
		const endpoint = "http://127.0.0.1:5055"
		m.start("exec " + givenDir + "/moto_server -H 127.0.0.1 -p 5055")
		m.await("moto to make the bucket", func() bool { return m.succeeds("curl -sf -X PUT " + endpoint + "/fleet") })
		m.NoError(os.Setenv("AWS_ENDPOINT_URL_S3", endpoint))
		m.checkFleet("s3://fleet/metadata/demo.json", "s3://fleet/reports")
	})
}

func TestFleetReportOutlastsARestartButNotAShutdown(t *testing.T) {
	onSystemd(t, func(m *machine) {
		m.installDEB("node_id: a\nmetadata: /srv/metadata.json\nfleet: {reports: /srv/reports}\n")
		m.write("/srv/metadata.json", 0o600, "{}")
		m.sh("systemctl daemon-reload; systemctl start hpc-agent; hpc-agent fleet wait --nodes 1 --timeout 60s")
		m.sh("systemctl stop hpc-agent")
		m.FileExists("/srv/reports/a.json")
		m.sh("systemctl start hpc-agent")
		m.await("the service to idle", func() bool {
			return strings.HasPrefix(m.property("hpc-agent", "StatusText"), "Waiting for something to follow")
		})

		// This lets the test outlive the services, and holds the shutdown up until it has ended.
		m.write("/run/systemd/system/job.service.d/stay.conf", 0o644, "[Unit]\nDefaultDependencies=no\nBefore=shutdown.target\n")
		m.sh("systemctl daemon-reload; systemctl --no-block exit")
		m.await("the report to go", func() bool { return !m.exists("/srv/reports/a.json") })
	})
}

// fleetStatus is the fields of `fleet status --json` that tests look at.
type fleetStatus struct {
	Current, Behind, Failed int
	Nodes                   []struct{ ID, State, Detail, Applied, Error string }
}
