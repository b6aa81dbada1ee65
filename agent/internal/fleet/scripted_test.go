package fleet_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// scripted is a fleet whose reports the test writes, for a real publisher to judge. Release 1 is stable.
type scripted struct {
	*cluster
	stable, candidate string
}

func newScripted(c *cluster, nodes int) *scripted {
	s := &scripted{cluster: c, stable: versionOf(c.T, "1"), candidate: versionOf(c.T, "2")}
	s.reports = c.Path("share/reports") // wherever the document is
	s.Configure(s.settings())
	s.Expect(0, s.publishing("1")...)
	for i := range nodes {
		s.says(fmt.Sprint("n", i), status.Report{Applied: s.stable})
	}
	return s
}

func releaseText(name string) string { return fmt.Sprintf(`{"version": %q}`, name) }

func versionOf(t testing.TB, release string) string {
	document, err := metadata.ParseDocument("", []byte(releaseText(release)))
	require.NoError(t, err)
	return document.Version()
}

// publishing is the command line that publishes a release: at once, unless a flag speaks of a rollout.
func (c *cluster) publishing(release string, more ...string) []string {
	if !slices.ContainsFunc(more, regexp.MustCompile(`^--(waves|canary|soak|dry-run|timeout)`).MatchString) {
		more = append(more, "--all")
	}
	return append([]string{"fleet", "publish", "--file", c.Write(release+".json", releaseText(release))}, more...)
}

// sharedText is what the nodes read.
func (c *cluster) sharedText() string {
	if c.s3 != nil {
		return c.s3.Object("metadata/demo.json")
	}
	return c.Read("share/metadata.json")
}

// awaitWave waits for a wave to begin, and returns the rollout as the nodes read it.
func (c *cluster) awaitWave(wave int) (r *metadata.Rollout) {
	c.T.Helper()
	c.Eventually(fmt.Sprint("wave ", wave), func() bool {
		document, err := metadata.ParseDocument("", []byte(c.sharedText()))
		require.NoError(c.T, err)
		r = document.Rollout
		return r != nil && r.Wave == wave
	})
	return r
}

func (c *cluster) outcomes() (outcomes []string) {
	for _, entry := range c.entries() {
		outcomes = append(outcomes, entry.Outcome)
	}
	return outcomes
}

func (c *cluster) entries() []fleet.Entry {
	var history struct{ Entries []fleet.Entry }
	c.Expect(0, "fleet", "history", "--json").Decode(c.T, &history)
	return history.Entries
}

func (c *cluster) awaitOutput(p *clitest.Process, text string) {
	c.T.Helper()
	c.Eventually(text, func() bool { return strings.Contains(p.Output(), text) })
}

func (s *scripted) says(id string, report status.Report) {
	report.ID, report.Host, report.Agent, report.Refresh = id, "host-"+id+".example", "1.0.0", 600
	// It answers any call, and has been as it is for a minute.
	report.Kind = cmp.Or(report.Kind, &status.Kind{Hooks: []string{"Resources.Node.Metadata.version"}})
	report.Interval, report.Watched, report.Steady = 1, true, cmp.Or(report.Steady, 60)
	report.Trial = report.Seen == s.candidate
	report.Document = cmp.Or(report.Document, s.metadata)
	text, err := json.Marshal(map[string]any{"version": 1, "data": report})
	require.NoError(s.T, err)
	// Write's own temporary file would pass for a report.
	require.NoError(s.T, os.MkdirAll(s.reports, 0o755))
	require.NoError(s.T, os.Rename(s.Write("draft", string(text)), s.Path("share/reports/"+id+".json")))
}

func (s *scripted) apply(ids ...string) {
	for _, id := range ids {
		s.says(id, status.Report{Applied: s.candidate, Seen: s.candidate})
	}
}

func (s *scripted) fail(id string) {
	s.says(id, status.Report{Applied: s.stable, Seen: s.candidate, Error: "no mount on " + id, Evidence: status.Evidence{FailedOn: s.candidate}})
}

func (s *scripted) silence(id string) {
	long := time.Now().Add(-time.Hour)
	require.NoError(s.T, os.Chtimes(s.Path("share/reports/"+id+".json"), long, long))
}

// powerDown is Slurm's doing.
func (s *scripted) powerDown(id string) {
	s.says(id, status.Report{Applied: s.candidate, Seen: s.candidate, Detail: status.Gone, Evidence: status.Evidence{PoweredDown: true}})
}

// awaitMembers waits until so many nodes have the candidate, and names those that are not among the earlier ones.
func (s *scripted) awaitMembers(wave, count int, earlier ...string) []string {
	s.T.Helper()
	s.Eventually(fmt.Sprint(count, " members"), func() bool { return len(s.awaitWave(wave).Members) >= count })
	members := s.awaitWave(wave).Members
	require.Len(s.T, members, count)
	return slices.DeleteFunc(members, func(id string) bool { return slices.Contains(earlier, id) })
}

func (s *scripted) withdraw(id string) {
	require.NoError(s.T, os.Remove(s.Path("share/reports/"+id+".json")))
}

// roll starts a rollout of release 2, and waits for its first wave.
func (s *scripted) roll(flags ...string) (*clitest.Process, *metadata.Rollout) {
	s.T.Helper()
	publisher := s.Start(s.publishing("2", flags...)...)
	s.awaitOutput(publisher, "Wave 1 of")
	return publisher, s.awaitWave(1)
}
