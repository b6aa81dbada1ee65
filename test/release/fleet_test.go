//go:build system

package release

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
	"github.com/hpc-agent/hpc-agent/internal/testkit/released"
)

// fleet is a head and two nodes, all of one release until a test upgrades them.
type fleet struct {
	upgraded  bool
	t         *testing.T
	cloud     *fakecloud.Cloud
	metadata  string
	fromStack bool
	head      *node
	nodes     []*node
}

func newFleet(t *testing.T, release released.Release, onS3, fromStack bool) *fleet {
	f := &fleet{t: t, cloud: fakecloud.New(), fromStack: fromStack}
	t.Cleanup(f.cloud.Close)
	share, env := clitest.NewNode(t).Dir, []string{"AWS_REGION=" + fakecloud.Region}
	if onS3 {
		s3 := fakecloud.NewS3(fakecloud.Region)
		t.Cleanup(s3.Close)
		share, env = "s3://fleet", append(env, s3.Env()...)
	}
	f.metadata = share + "/metadata/demo.json"
	member := func(id string) *node {
		n := newNode(t, oldBinary(t, release))
		n.Setenv(env...)
		n.Configure(fmt.Sprintf("node_id: %s\ninterval: 100ms\nmetadata: %s\nfleet: {reports: %s/reports}", id, f.metadata, share))
		return n
	}
	f.head, f.nodes = member("head"), []*node{member("a"), member("b")}
	f.head.Setenv(f.cloud.Env()...)
	for _, n := range f.nodes {
		n.Hook("hook", failOnBad)
	}
	return f
}

type publication struct {
	Version string
	Changed bool
}

func (f *fleet) publish(version string) (result publication) {
	f.t.Helper()
	source := "--file next.json"
	if f.fromStack {
		source = "--stack demo --resource Node"
		f.cloud.Put("Node", document(version))
	} else {
		f.head.Write("next.json", document(version))
	}
	if f.upgraded {
		source += " --all" // waves are the default now, and are refused while a report is an earlier release's
	}
	f.head.expect(0, "fleet publish --json --to "+f.metadata+" "+source).Decode(f.t, &result)
	return result
}

func (f *fleet) onEachNode(line string) {
	f.t.Helper()
	for _, n := range f.nodes {
		n.expect(0, line)
	}
}

func (f *fleet) upgrade() {
	f.upgraded = true
	for _, n := range append([]*node{f.head}, f.nodes...) {
		n.replaceBinary(newBinary(f.t))
	}
}

type nodeReport struct{ ID, Host, State, Applied string }

func (f *fleet) reports() []nodeReport {
	f.t.Helper()
	var status struct {
		Nodes      []nodeReport
		Unreadable []any
	}
	f.head.expect(0, "fleet status --json").Decode(f.t, &status)
	require.Empty(f.t, status.Unreadable)
	require.Len(f.t, status.Nodes, len(f.nodes))
	return status.Nodes
}

func TestAFleetsDocumentAndReportsOpen(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release released.Release) {
		for name, c := range map[string]struct{ onS3, fromStack bool }{
			"file to folder": {}, "stack to folder": {fromStack: true}, "file to S3": {onS3: true}, "stack to S3": {true, true},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				f := newFleet(t, release, c.onS3, c.fromStack)
				f.publish("1")
				f.onEachNode("once --skip install")
				bad := f.publish("bad")
				f.nodes[0].run("cfn-hup --no-daemon")
				before := f.reports()
				require.Equal(t, []string{"failed", "behind"}, []string{before[0].State, before[1].State})

				f.upgrade()
				assert.Equal(t, before, f.reports())
				assert.Contains(t, f.head.expect(0, "fleet status").Stdout, "no such share")
				assert.Equal(t, publication{bad.Version, false}, f.publish("bad"), "an upgrade is no update")

				good := f.publish("2")
				f.onEachNode("cfn-hup --no-daemon")
				for _, report := range f.reports() {
					assert.Equal(t, []string{"current", good.Version}, []string{report.State, report.Applied})
				}
				assert.Equal(t, []string{"bad", "2"}, f.nodes[0].Runs("hook"))
				assert.Equal(t, []string{"2"}, f.nodes[1].Runs("hook"))
			})
		}
	})
}

func TestAFleetsHistoryOpens(t *testing.T) {
	t.Parallel()
	f := newFleet(t, released.Latest, false, false)
	first := f.publish("1")
	f.publish("2")
	f.onEachNode("once --skip install")
	before := factsIn(t, f.head.expect(0, "fleet history --json"))
	require.NotEmpty(t, before)

	f.upgrade()
	assertKept(t, before, factsIn(t, f.head.expect(0, "fleet history --json")))
	var back publication
	f.head.expect(0, "fleet rollback --json").Decode(t, &back)
	assert.Equal(t, publication{first.Version, true}, back)
	f.onEachNode("cfn-hup --no-daemon")
	assert.Equal(t, []string{"1"}, f.nodes[0].Runs("hook"))
}

func TestARolloutIsFinishedAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	f := newFleet(t, released.Latest, false, false)
	f.publish("1")
	f.onEachNode("once --skip install")
	f.head.Write("next.json", document("2"))
	stop := f.head.start("hpc-agent", strings.Fields("fleet publish --file next.json --waves 1 --soak 1h")...)
	f.head.Eventually("the rollout to begin", func() bool { return strings.Contains(f.head.run("fleet status --json").Stdout, `"candidate"`) })
	stop()

	f.upgrade()
	updated := func() int {
		f.onEachNode("cfn-hup --no-daemon")
		return len(f.nodes[0].Runs("hook")) + len(f.nodes[1].Runs("hook"))
	}
	assert.Equal(t, 1, updated())
	f.head.expect(0, "fleet promote")
	assert.Equal(t, 2, updated())
}
