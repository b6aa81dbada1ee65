package fleet_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// plainly is a publish with no flag that matters.
func (c *cluster) plainly(release string) []string { return c.publishing(release, "--timeout=60s") }

func TestAPlainPublishSaysWhyItHasNoWaves(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	assert.Contains(t, c.Expect(0, c.plainly("0")...).Stderr, "no earlier version")
	s := newScripted(c, 1)
	assert.Contains(t, s.Expect(0, s.plainly("3")...).Stderr, "fewer than two live nodes")

	s.Write("share/reports/old.json", fmt.Sprintf(`{"version": 1, "data": {"id": "old", "document": %q, "refresh_seconds": 600}}`, s.metadata))
	assert.Regexp(t, `(?s)newer hpc-agent on\nold;.*--all`, s.Expect(1, s.plainly("2")...).Stderr)
	assert.JSONEq(t, releaseText("3"), s.sharedText())

	s.Configure("metadata: " + s.metadata)
	assert.Contains(t, s.Expect(0, s.plainly("2")...).Stderr, "fleet.reports is not set")
}

func TestUnreadableReportsAreNoReasonToSkipTheWaves(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 2)
	require.NoError(t, os.Chmod(s.reports+"/n1.json", 0o666))
	assert.Regexp(t, `(?s)n1.json.*others than its owner can write it.*--all`, s.Expect(1, s.plainly("2")...).Stderr)
	assert.JSONEq(t, releaseText("1"), s.sharedText())

	s.withdraw("n0")
	assert.Contains(t, s.Expect(0, s.plainly("2")...).Stderr, "fewer than two live nodes")
}

// queues is a scripted fleet with a config set for each kind. The candidate changes all but k2.
type queues struct {
	*scripted
	file string
}

func newQueues(t *testing.T, nodes ...string) queues {
	write := func(c *cluster, document *metadata.Document) string {
		text, err := document.Encode()
		require.NoError(t, err)
		return c.Write(document.Version()+".json", string(text))
	}
	c, stable, candidate := onFiles(t), modelDocument(t, []int{0, 0, 0, 0}), modelDocument(t, []int{1, 1, 0, 1})
	c.Expect(0, "fleet", "publish", "--file", write(c, stable))
	q := queues{&scripted{cluster: c, stable: stable.Version(), candidate: candidate.Version()}, write(c, candidate)}
	for _, id := range nodes {
		q.is(id, status.Report{Applied: q.stable, Seen: q.stable})
	}
	return q
}

// is reports for a node whose id begins with its set's name. Those that end in "busy" are.
func (q queues) is(id string, report status.Report) {
	report.Kind, report.Busy = &status.Kind{ConfigSets: []string{id[:2]}}, strings.HasSuffix(id, "busy")
	q.says(id, report)
}

func (q queues) pass(ids ...string) {
	for _, id := range ids {
		q.is(id, status.Report{Applied: q.candidate, Seen: q.candidate})
	}
}

func (q queues) wait(id string) {
	q.is(id, status.Report{Applied: q.stable, Seen: q.candidate, Held: true, Detail: status.Deferred, Waiting: "waiting for job 7"})
}

func TestABusyKindHoldsUpOnlyTheEnd(t *testing.T) {
	t.Parallel()
	q := newQueues(t, "k0-a", "k0-busy", "k1-a-busy", "k1-b-busy", "k2-a")
	publisher := q.Start("fleet", "publish", "--file", q.file, "--waves=1")
	q.awaitOutput(publisher, "Wave 1 of 2")
	assert.Contains(t, publisher.Output(), "untried, as no live node selects it: config set k3\n")
	require.Equal(t, []string{"k0-a"}, q.awaitMembers(1, 1), "the first canary is idle, and goes alone")
	q.pass("k0-a")
	canary := q.awaitMembers(1, 2, "k0-a")[0]
	q.wait(canary)
	require.Equal(t, []string{"k0-busy"}, q.awaitMembers(2, 3, "k0-a", canary))
	q.pass("k0-busy")
	q.awaitOutput(publisher, "Wave 2 of 2, 2/3 nodes: kind k1 waits for "+canary+": waiting for job 7")
	assert.False(t, q.awaitWave(2).Includes("k1-new"))

	q.pass(canary)
	q.Eventually("every node", func() bool { return q.awaitWave(2).Includes("k1-new") })
	q.pass("k1-a-busy", "k1-b-busy", "k2-a")
	require.Zero(t, publisher.Exit(), publisher.Output())
}

func TestABusyCanaryMakesWayOnlyOnceItHasSaidSo(t *testing.T) {
	t.Parallel()
	q := newQueues(t, "k0-a", "k0-b")
	publisher := q.Start("fleet", "publish", "--file", q.file)
	first := q.awaitMembers(1, 1)[0]
	q.wait(first)
	q.Eventually("its withdrawal", func() bool { return len(q.awaitWave(1).Members) == 0 })
	q.is(first, status.Report{Applied: q.stable, Seen: q.candidate, Detail: status.Applying, Evidence: status.Evidence{Tried: q.candidate}})
	assert.Equal(t, []string{first}, q.awaitMembers(1, 1), "its job had just ended")
	assert.False(t, publisher.Ended())
}

func TestOnlyANodeThatRanTheChangeVouchesForIt(t *testing.T) {
	t.Parallel()
	for name, evidence := range map[string]status.Evidence{"skipped": {Skipped: true}, "ill": {Ill: true}, "needs a reboot": {NeedsReboot: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScripted(onFiles(t), 6)
			_, first := s.roll("--waves=1,5")
			s.says(first.Members[0], status.Report{Applied: s.candidate, Seen: s.candidate, Evidence: evidence})
			s.apply(s.awaitMembers(1, 2, first.Members...)...)
			s.awaitWave(2)
		})
	}
}

// An ill node cannot tell whether the candidate breaks the check that it fails anyway.
func TestOneNodeStandsInForAnIllCanary(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	publishing := func(command string, more ...string) []string {
		text := `{"AWS::CloudFormation::Init": {"config": {"commands": {"a": {"command": "` + command + `"}},
			"checks": {"cards": {"command": "test ! -e $HOME/broken"}}}}}`
		return append([]string{"fleet", "publish", "--file", c.Write("next.json", text)}, more...)
	}
	c.Expect(0, publishing("true")...)
	var nodes []*clitest.Node
	for i := range 4 {
		n := clitest.NewNode(t)
		n.Configure(c.settings() + fmt.Sprintf("interval: 100ms\nupdates: {configsets: [default], settle: 100ms}\nnode_id: n%d\n", i))
		run(n)
		nodes = append(nodes, n)
	}
	c.wait(len(nodes))
	nodes[0].Write("broken", "")
	shown := c.Expect(1, publishing("touch $HOME/ran $HOME/broken", "--canary=n0", "--timeout=60s")...).Stdout
	assert.Contains(t, shown, "Left out (it was ill beforehand):\n  n0\n")
	assert.Contains(t, shown, "Failed on 1: ")
	assert.Contains(t, shown, "Rollout failed in wave 1")
	untouched := slices.DeleteFunc(nodes, func(n *clitest.Node) bool { return statefile.Exists(n.Path("ran")) })
	assert.Len(t, untouched, 2)
}

func TestThreeIllCanariesStopTheirKind(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 6)
	publisher, _ := s.roll("--waves=1")
	var tried []string
	for count := 1; count <= 3; count++ {
		canary := s.awaitMembers(1, count, tried...)[0]
		s.says(canary, status.Report{Applied: s.candidate, Seen: s.candidate, Evidence: status.Evidence{Ill: true}})
		tried = append(tried, canary)
	}
	s.awaitOutput(publisher, "has no sound, live node to try it")
	assert.ElementsMatch(t, tried, s.awaitWave(1).Members)
}

func TestATenthOfAWaveMayVanish(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 12)
	publisher, first := s.roll("--waves=1,10")
	s.apply(first.Members...)
	later := s.awaitMembers(2, 10, first.Members...)
	for _, id := range later {
		s.says(id, status.Report{Applied: s.stable, Seen: s.candidate, Detail: status.Applying})
	}
	s.silence(later[0])
	s.awaitMembers(2, 11)
	s.silence(later[1])
	s.silence(later[2])
	assert.Equal(t, 1, publisher.Exit())
	assert.Contains(t, publisher.Output(), "it fell silent after it began")

	assert.Contains(t, s.Expect(1, s.plainly("2")...).Stderr, "this very version has failed on")
}

func TestSilenceIsNoFailureWhileNoNodeCanReport(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 2)
	publisher, _ := s.roll("--canary=n0", "--soak=1h")
	s.apply("n0")
	s.silence("n1")
	s.silence("n0")
	s.awaitOutput(publisher, "not heard from: n0")
	s.says("n1", status.Report{Applied: s.stable, Evidence: status.Evidence{Steady: 1}})
	s.awaitDetail("n1", fleet.WaitingForWave)
	s.apply("n0")
	s.Eventually("the soak to go on", func() bool { return strings.HasSuffix(publisher.Output(), "soaking\n") })
}

func TestADryRunWritesNothing(t *testing.T) {
	t.Parallel()
	q := newQueues(t, "k0-a", "k0-b", "k1-a", "k1-b", "k2-a")
	before := q.Stamp("share")
	shown := q.Expect(0, "fleet", "publish", "--file", q.file, "--dry-run").Stdout
	for _, part := range []string{"+echo 1", "Could not be taken back", "2 of kind k1:\n  k1-a, k1-b\n", "selects them:\n  k3\n", "reach 1, 2, 4 of"} {
		assert.Contains(t, shown, part)
	}
	assert.NotContains(t, shown, "k2-a")
	assert.Contains(t, q.Expect(0, "fleet", "publish", "--file", q.file, "--dry-run", "--all").Stdout, "every node at once")
	assert.Equal(t, before, q.Stamp("share"))
}

func TestStatusNamesHostsReleasesAndDrift(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 1)
	s.says("i-0abc", status.Report{Applied: s.stable, Drift: []string{"/etc/motd"}})
	s.says("u", status.Report{Applied: s.stable, Error: "check failed", Detail: status.Undone})
	shown := s.Expect(0, "fleet", "status").Stdout
	assert.Contains(t, shown, "Agents:    1.0.0 on 3\n")
	assert.Contains(t, shown, "Current but drifted on 1\n  host-i-0abc.example (i-0abc): /etc/motd\n")
	assert.Equal(t, []string{"/etc/motd"}, s.status("--state=drifted").Nodes[0].Drift)
	assert.Equal(t, fleet.Failed, s.status("--state=undone").Nodes[0].State)
	publisher, _ := s.roll("--canary=i-0abc")
	s.awaitOutput(publisher, "not begun: host-i-0abc.example")
}

func TestInDirectModeAWaitOutlastsAPoll(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Configure("fleet: {reports: share/reports}\n")
	report := func() {
		c.Write("share/reports/a.json", `{"version": 1, "data": {"id": "a", "stack": "demo", "applied": "x", "seen": "x", "interval_seconds": 600,
			"at": "2001-01-01T00:00:00Z", "seen_at": "2001-01-01T00:00:00Z"}}`)
	}
	report()
	c.Expect(124, "fleet", "wait", "--timeout=500ms")
	longAgo := time.Now().Add(-2 * time.Hour)
	require.NoError(t, os.Chtimes(c.Write("share/reports/old.json", `{"version": 1, "data": {"id": "old"}}`), longAgo, longAgo))
	check := c.Start("fleet", "status", "--check", "--prune=1h")
	c.awaitOutput(check, "to ask CloudFormation again")
	c.Eventually("its end", func() bool { report(); return check.Ended() })
	assert.Zero(t, check.Exit())
	assert.Contains(t, check.Output(), "Pruned:    1\n")
}

func TestReportsAgeByTheBucketsClock(t *testing.T) {
	t.Parallel()
	c := onS3(t)
	c.release("1")
	c.member("a", "").Expect(0, "once", "--skip", "install")
	c.Expect(0, "fleet", "status", "--check")
	ahead := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", time.Now().Add(100*time.Hour).UTC().Format(http.TimeFormat))
		c.s3.ServeHTTP(w, r)
	})
	server := httptest.NewServer(ahead)
	defer server.Close()
	c.Setenv("AWS_ENDPOINT_URL_S3=" + server.URL)
	assert.Equal(t, 1, c.status().Silent)
}

func TestAnUnattendedPublishSkipsWhatWasWithdrawn(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		c.Expect(0, c.publishing("1")...)
		service := c.Start(c.publishing("2", "--interval=100ms")...)
		c.awaitOutput(service, "Published version")
		c.Expect(0, "fleet", "rollback")
		c.awaitOutput(service, "Skipped: version "+versionOf(t, "2"))
		assert.JSONEq(t, releaseText("1"), c.sharedText())
		c.Write("2.json", releaseText("3"))
		c.awaitOutput(service, "Published version "+versionOf(t, "3"))
	})
}

func TestAnOutageOfTheHistoryDoesNotUndoARollback(t *testing.T) {
	t.Parallel()
	c := onS3(t)
	c.Expect(0, c.publishing("1")...)
	c.Expect(0, c.publishing("2")...)
	c.Expect(0, "fleet", "rollback")
	c.s3.Refuse(func(r *http.Request) (int, string) {
		if filepath.Base(r.URL.Path) == "index.json" {
			return http.StatusInternalServerError, "InternalError"
		}
		return 0, ""
	})
	c.Setenv(node.PassVariable + "=" + c.Dir)
	assert.Contains(t, c.Expect(1, c.publishing("2")...).Stderr, "cannot read the history")
	assert.JSONEq(t, releaseText("1"), c.sharedText())
}

func TestARollbackToAWithdrawnVersionWithdrawsOnlyALaterOne(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Expect(0, c.publishing("1")...)
	c.Expect(0, c.publishing("2")...)
	c.Expect(0, "fleet", "rollback")
	c.Expect(0, "fleet", "rollback", versionOf(t, "2"))
	c.Expect(0, "fleet", "rollback")
	assert.JSONEq(t, releaseText("1"), c.sharedText(), "going forward again withdrew nothing")

	c.Expect(0, c.publishing("3")...)
	c.Expect(0, "fleet", "rollback", versionOf(t, "2"))
	c.Setenv(node.PassVariable + "=" + c.Dir)
	assert.Contains(t, c.Expect(0, c.publishing("3")...).Stdout, "Skipped")
	assert.JSONEq(t, releaseText("2"), c.sharedText())
}

func TestAPublishMendsWhatAKilledOneLeft(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Expect(0, c.publishing("1")...)
	require.NoError(t, os.Remove(c.metadata+".history/01.json"))
	draft, own := c.Write("share/.metadata.json-3k2j1h4g5f6d7", "{"), c.Write("share/.metadata.json-old", "{}")
	c.Expect(0, c.publishing("2")...)
	assert.NoFileExists(t, draft)
	assert.FileExists(t, own)
	c.Expect(0, "fleet", "rollback")
	assert.JSONEq(t, releaseText("1"), c.sharedText())
}

// A rollback that has replaced the document, and has yet to add its own entry, is how a second one finds a first.
func TestARollbackNeverReturnsToWhatAnotherHasWithdrawn(t *testing.T) {
	t.Parallel()
	c := onS3(t)
	for _, release := range []string{"1", "2", "3"} {
		c.Expect(0, c.publishing(release)...)
	}
	replaced := false
	c.s3.Refuse(func(r *http.Request) (int, string) {
		if r.Method == http.MethodPut && replaced {
			return http.StatusForbidden, "AccessDenied"
		}
		replaced = replaced || r.Method == http.MethodPut && filepath.Base(r.URL.Path) == "demo.json"
		return 0, ""
	})
	c.Expect(0, "fleet", "rollback")
	c.s3.Refuse(nil)
	c.Expect(0, "fleet", "rollback")
	assert.JSONEq(t, releaseText("1"), c.sharedText())
}

func TestAHistoryThatS3HidesIsEmpty(t *testing.T) {
	t.Parallel()
	c := onS3(t)
	c.s3.Refuse(func(*http.Request) (int, string) { return http.StatusForbidden, "AccessDenied" })
	assert.Empty(t, c.entries())
}

func TestTheStoredRolloutWithKindsIsRead(t *testing.T) {
	t.Parallel()
	document, err := metadata.ParseDocument("", []byte(fixture(t, "v1/rollout-kinds.json")))
	require.NoError(t, err)
	r := document.Rollout
	assert.Equal(t, []metadata.Kind{{Name: "cpu", Nodes: 2, Canaries: []string{"c1"}, Passed: true}, {Name: "gpu", Nodes: 2, Canaries: []string{"g1"}, Named: true}}, r.Kinds)
	assert.False(t, r.Includes("g2"), "the last wave leaves out a kind that has not passed")
	assert.Equal(t, metadata.Watch{Called: true}, r.Watching("g2"))
	assert.Equal(t, metadata.Watch{Trial: true, Called: true}, r.Watching("g1"))
	assert.Zero(t, r.Watching("c2"))
}

func TestARolloutOfTheEarlierReleaseIsCarriedOn(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	document, err := metadata.ParseDocument("", []byte(fixture(t, "v1/rollout.json")))
	require.NoError(t, err)
	c.Write("share/metadata.json", fixture(t, "v1/rollout.json"))
	r := document.Rollout
	text, err := r.Candidate.Encode()
	require.NoError(t, err)
	s := &scripted{cluster: c, stable: r.Stable.Version(), candidate: r.Candidate.Version()}
	s.apply("canary")
	s.says("other", status.Report{Applied: s.stable})
	publisher := c.Start("fleet", "publish", "--file", c.Write("next.json", string(text)))
	assert.Equal(t, []string{"other"}, s.awaitMembers(2, 2, "canary"))
	s.apply("other")
	require.Zero(t, publisher.Exit(), publisher.Output())
}

func TestAFleetThatHasFailedAllOverGetsItsCure(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Expect(0, c.publishing("1")...)
	for _, id := range []string{"a", "b"} {
		run(c.member(id, `[ "$CFN_NEW_METADATA" != bad ]`))
	}
	c.wait(2)
	c.Expect(0, c.publishing("bad")...)
	c.await("failed", "failed")
	assert.Contains(t, c.Expect(0, c.plainly("2")...).Stderr, "Wave 1 of 2, 1/1 nodes: passed")
	c.wait(2)
}

func TestANodeThatWasLostOnTheStableVersionDoesNotBarIt(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 1)
	s.says("witness", status.Report{Applied: s.stable, Seen: s.stable})
	s.silence("witness")
	s.Expect(0, s.publishing("2")...)
	s.Expect(0, s.plainly("1")...)
}
