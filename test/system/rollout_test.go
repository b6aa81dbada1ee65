//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hpc-agent/hpc-agent/internal/testkit/slurmtest"
)

const (
	rolloutSize = 30
	// noSoak leaves the waves as they are by default, and saves their time.
	noSoak = "--soak 0"
)

// stagedFleet is real agents that apply whatever is published. Each notes the releases that it begins.
type stagedFleet struct {
	*machine
	shared string
	// nodes are those that are running, and stable is the release that they have.
	nodes  []string
	stable string
}

func newStagedFleet(m *machine, metadata, reports string) *stagedFleet {
	f := &stagedFleet{machine: m, shared: fmt.Sprintf("metadata: %s\nfleet:\n  reports: %s\n", metadata, reports), stable: "first"}
	m.write("/srv/admin.yaml", 0o644, f.shared)
	m.sh(f.publish("first", ":", ""))
	return f
}

func (f *stagedFleet) fleet(args string) string {
	return "exec hpc-agent --config /srv/admin.yaml fleet " + args
}

// publish is the command line for a release, whose command runs script in the node's folder.
func (f *stagedFleet) publish(release, script, flags string) string {
	command, _ := json.Marshal(fmt.Sprintf("cd $NODE; echo %s >>applied; %s", release, script))
	f.write("/srv/"+release+".json", 0o644, fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": %s}}}}}`, command))
	return f.fleet("publish --timeout 80s --file /srv/" + release + ".json " + flags)
}

// agent adds a node, and returns the script that runs it. Its settings follow on from the fleet section.
func (f *stagedFleet) agent(id, settings string) string {
	dir := "/srv/nodes/" + id
	f.write(dir+"/config.yaml", 0o644, f.shared+settings+"\nnode_id: "+id+"\ninterval: 1s\npaths: {cfn: cfn, state: lib, log: log, run: run}\n")
	f.nodes = append(f.nodes, id)
	return fmt.Sprintf("echo $$ >%s/pid; NODE=%[1]s exec hpc-agent run --skip install --config %[1]s/config.yaml", dir)
}

func (f *stagedFleet) join(id, settings string) { f.start(f.agent(id, settings)) }

func (f *stagedFleet) applied(id string) []string { return f.lines("/srv/nodes/" + id + "/applied") }

// reached names the nodes that have begun a release.
func (f *stagedFleet) reached(release string) []string {
	return slices.DeleteFunc(slices.Clone(f.nodes), func(id string) bool { return !slices.Contains(f.applied(id), release) })
}

// converge waits until every node has the stable release, and then has them forget what they applied.
func (f *stagedFleet) converge(check func(applied []string)) {
	f.Helper()
	f.sh(f.fleet(fmt.Sprintf("wait --timeout 80s --nodes %d", len(f.nodes))))
	for _, id := range f.nodes {
		check(f.applied(id))
		f.write("/srv/nodes/"+id+"/applied", 0o644, "")
	}
}

func (f *stagedFleet) expectOnce(release string) {
	f.Helper()
	f.stable = release
	f.converge(func(applied []string) { f.Equal([]string{release}, applied) })
}

// expectBack checks that a node ran nothing unless the release reached it, and then ended on the stable one.
func (f *stagedFleet) expectBack(release string) {
	f.Helper()
	f.converge(func(applied []string) {
		if len(applied) > 0 {
			// A node that fails takes the release back by itself, and may try it again.
			f.Equal([]string{release, f.stable}, []string{applied[0], applied[len(applied)-1]})
			f.Subset([]string{release, f.stable}, applied)
		}
	})
}

func (f *stagedFleet) expectStopped(job *machineJob, texts ...string) {
	f.Helper()
	code, output := job.wait()
	f.Equal(1, code, output)
	for _, text := range texts {
		f.Contains(output, text)
	}
}

func (f *stagedFleet) survey() (status struct {
	fleetStatus
	Rollout struct {
		Candidate string
		Wave      int
	}
}) {
	f.NoError(json.Unmarshal([]byte(f.sh(f.fleet("status --json"))), &status))
	return status
}

func (f *stagedFleet) awaitTicks() { f.sh("sleep 2.5") }

const applyEverything = "updates: {configsets: [default]}"

func checkRollouts(m *machine, metadata, reports string, forge func(name, text string)) {
	m.sh("install " + givenDir + "/hpc-agent /usr/bin/")
	f := newStagedFleet(m, metadata, reports)
	for i := range rolloutSize {
		f.join(fmt.Sprint("node-", i), applyEverything)
	}
	f.converge(func(applied []string) { f.Contains(applied, "first") })

	f.goodRollout()
	f.failingCanary()
	f.failureInALaterWave()
	f.twoPublishers()
	f.killedPublisherAndNewNode()
	f.forgedReports(metadata, forge)
	f.updateThatKills()
	f.busyNodes(slurmtest.Start(m.T, slurmtest.Options{Nodes: 2}))

	var history struct{ Entries []struct{ Outcome string } }
	m.NoError(json.Unmarshal([]byte(m.sh(f.fleet("history --json"))), &history))
	m.Equal("[{published} {published} {failed} {failed} {published} {aborted} {failed} {failed} {published} {published}]", fmt.Sprint(history.Entries))
}

func (f *stagedFleet) goodRollout() {
	output := f.sh(f.publish("good", ":", ""))
	for wave, size := range []int{1, 3, 15, 30} {
		f.Contains(output, fmt.Sprintf("Wave %d of 4, %d/%[2]d nodes: passed", wave+1, size))
	}
	f.expectOnce("good")
}

func (f *stagedFleet) failingCanary() {
	f.expectStopped(f.start(f.publish("bad", "echo no such mount; false", "")), "Failed on 1: ", "failed in wave 1 of 4")
	f.Len(f.reached("bad"), 1)
	f.expectBack("bad")
}

// The release works on the first three nodes only.
func (f *stagedFleet) failureInALaterWave() {
	f.expectStopped(f.start(f.publish("late", "mkdir /srv/slot1 || mkdir /srv/slot2 || mkdir /srv/slot3", noSoak)), "failed in wave 3 of 4")
	f.Greater(len(f.reached("late")), 3)
	f.LessOrEqual(len(f.reached("late")), 15)
	f.expectBack("late")
}

// Two publishers start in the same moment, each with a release of its own.
func (f *stagedFleet) twoPublishers() {
	lines := map[string]string{"left": f.publish("left", ":", "--waves 1 --soak 1h"), "right": f.publish("right", ":", "--waves 1 --soak 1h")}
	jobs := map[string]*machineJob{"left": f.start(lines["left"]), "right": f.start(lines["right"])}
	f.await("a canary", func() bool { return len(f.reached("left"))+len(f.reached("right")) > 0 })
	winner, loser := "left", "right"
	if len(f.reached(winner)) == 0 {
		winner, loser = loser, winner
	}
	f.expectStopped(jobs[loser], "nothing was published: a rollout")
	again := f.start(lines[winner])
	f.expectStopped(jobs[winner], "taken this rollout over")
	f.awaitText(again.output, "soaking")
	f.sh(f.fleet("abort"))
	f.expectStopped(again, "aborted in wave 1 of 2")
	f.Len(f.reached(winner), 1)
	f.Empty(f.reached(loser))
	f.expectBack(winner)
}

func (f *stagedFleet) killedPublisherAndNewNode() {
	line := f.publish("slow", "until [ -e /srv/go ]; do sleep 0.1; done", noSoak)
	publisher := f.start(line)
	f.awaitText(publisher.output, "applying")
	f.NoError(publisher.cmd.Process.Signal(syscall.SIGKILL))
	publisher.wait()
	f.write("/srv/go", 0o644, "")

	f.join("newcomer", applyEverything)
	f.await("the new node to wait for its wave", func() bool {
		details := map[string]int{}
		for _, node := range f.survey().Nodes {
			details[node.State+" "+node.Detail]++
		}
		return details["current "] == 1 && details["behind waiting-for-wave"] == rolloutSize
	})
	f.awaitTicks()
	f.Equal([]string{f.stable}, slices.Compact(f.applied("newcomer")))
	f.write("/srv/nodes/newcomer/applied", 0o644, "")
	f.Len(f.reached("slow"), 1)
	f.Equal(1, f.survey().Rollout.Wave)

	f.Contains(f.sh(line), "Re-attached")
	f.expectOnce("slow")
}

// A report of a node that does not exist passes a wave, and then halts the rollout. It chooses nothing that is run.
func (f *stagedFleet) forgedReports(metadata string, forge func(name, text string)) {
	report := func(fields string) {
		forge("ghost.json", fmt.Sprintf(`{"version": 1, "data": {"id": "ghost", "agent": "1", "document": %q,
			"kind": {"config_sets": ["default"]}, "interval_seconds": 600, "steady_seconds": 600, %s}}`, metadata, fields))
	}
	report(`"applied": "0000000000000000"`)
	publisher := f.start(f.publish("doubted", ":", "--canary ghost --waves 2 --soak 2s"))
	f.awaitText(publisher.output, "not begun: ghost")
	report(fmt.Sprintf(`"applied": %q, "Candidate": {"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "touch /srv/forged"}}}}}`,
		f.survey().Rollout.Candidate))
	f.await("the second wave", func() bool { return len(f.reached("doubted")) > 0 })
	report(`"seen": "0000000000000000", "error": "\u001b[2Jforged"`)
	f.expectStopped(publisher, "Failed on 1: forged\n  ghost")
	f.expectBack("doubted")
	f.NoFileExists("/srv/forged")
}

// Only while it is on trial does the victim report more often than every ten minutes.
func (f *stagedFleet) updateThatKills() {
	f.join("victim", applyEverything)
	f.converge(func([]string) {})
	f.expectStopped(f.start(f.publish("fatal", "kill -KILL $(cat pid); sleep 600", "--canary victim")),
		"Failed on 1: it fell silent after it began the update\n  victim")
	f.Equal([]string{"victim"}, f.reached("fatal"))

	f.nodes = f.nodes[:len(f.nodes)-1]
	f.expectStopped(f.start(f.publish("fatal", "kill -KILL $(cat pid); sleep 600", "")), "this very version has failed on victim")
	f.Contains(f.sh(f.publish("last", ":", "--waves 50% "+noSoak)), "Left out (silent):\n  victim")
	f.expectOnce("last")
}

// A busy canary holds the rollout until its job ends. A busy node of a later wave does not, and catches up.
func (f *stagedFleet) busyNodes(c *slurmtest.Cluster) {
	for _, n := range c.Nodes {
		n.Start("agent", f.agent(n.Name, "updates: {configsets: [default], when: idle}"))
	}
	f.converge(func([]string) {})
	jobs := map[string]string{}
	for _, n := range c.Nodes {
		jobs[n.Name] = c.Submit("--nodelist="+n.Name, "until [ -e /srv/end-"+n.Name+" ]; do sleep 0.2; done")
	}
	for _, job := range jobs {
		c.AwaitState(job, "RUNNING")
	}
	publisher := f.start(f.publish("patient", ":", noSoak+" --canary "+c.Nodes[0].Host))
	f.awaitText(publisher.output, "Wave 1 of 2, 0/1 nodes: kind default waits for c1: ")
	f.awaitTicks()
	f.Empty(f.reached("patient"))

	f.write("/srv/end-c1", 0o644, "")
	f.Contains(publisher.succeed(), "yet to apply it:\n  c2")
	f.Empty(f.applied("c2"))
	f.Equal("RUNNING", c.State(jobs["c2"]))
	f.write("/srv/end-c2", 0o644, "")
	f.expectOnce("patient")
	for _, job := range jobs {
		c.AwaitState(job, "COMPLETED")
	}
}

func TestRolloutsThroughADirectory(t *testing.T) {
	guest{programs: slurmtest.Programs()}.run(t, func(m *machine) {
		checkRollouts(m, "/srv/share/metadata.json", "/srv/share/reports", func(name, text string) { m.write("/srv/share/reports/"+name, 0o644, text) })
	})
}

func givenSeaweedFS(t *testing.T) (name, path string) { return "weed", hostProgram(t, "weed") }

// SeaweedFS checks signatures, and enforces conditional writes.
func TestRolloutsThroughS3(t *testing.T) {
	guest{programs: append(slurmtest.Programs(), "curl"), given: []guestFile{givenSeaweedFS}}.run(t, func(m *machine) {
		const (
			endpoint = "http://127.0.0.1:9000"
			curl     = "curl -sf --aws-sigv4 aws:amz:us-east-1:s3 --user fleet:example-secret -H x-amz-content-sha256:UNSIGNED-PAYLOAD "
		)
		for name, value := range map[string]string{"AWS_ENDPOINT_URL_S3": endpoint, "AWS_ACCESS_KEY_ID": "fleet", "AWS_SECRET_ACCESS_KEY": "example-secret"} {
			m.NoError(os.Setenv(name, value))
		}
		m.start("mkdir /srv/weed; exec " + givenDir + "/weed server -dir=/srv/weed -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false" +
			" -master.volumeSizeLimitMB=64 -volume.max=30 -s3 -s3.port=9000 >/srv/weed.log 2>&1")
		m.await("SeaweedFS to make the bucket", func() bool { return m.succeeds(curl + "-X PUT " + endpoint + "/fleet") })
		m.await("SeaweedFS to store an object", func() bool { return m.succeeds(curl + "-T /etc/passwd " + endpoint + "/fleet/probe") })
		m.False(m.succeeds(strings.Replace(curl, "example-secret", "wrong", 1)+endpoint+"/fleet/probe"), "it must check signatures")
		checkRollouts(m, "s3://fleet/metadata/demo.json", "s3://fleet/reports", func(name, text string) {
			m.write("/srv/forged.json", 0o644, text)
			m.sh(curl + "-T /srv/forged.json " + endpoint + "/fleet/reports/" + name)
		})
	})
}
