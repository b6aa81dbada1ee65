package status_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func decodeAndEncode(t *testing.T, text []byte) (status.Report, []byte) {
	report, err := status.DecodeReport(sharedstore.Entry{Name: "n1.json", Text: text})
	require.NoError(t, err)
	again, err := json.Marshal(map[string]any{"version": 1, "data": report})
	require.NoError(t, err)
	return report, again
}

func TestStoredEvidenceOpens(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(clitest.Fixture(t, "v1/report-evidence.json"))
	require.NoError(t, err)
	report, again := decodeAndEncode(t, text)
	assert.JSONEq(t, string(text), string(again))
	assert.Equal(t, "Node/base,gpu + Resources.Node.Metadata.site", report.Kind.Name())
}

func TestTheLargestReportFitsAndKeepsItsKindApart(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("\x01", 5000)
	reportWith := func(hooks []string) (status.Report, []byte) {
		list := slices.Repeat([]string{long[:99]}, 10)
		text, err := json.Marshal(map[string]any{"version": 1, "data": status.Report{
			ID: "n1", Host: long, Stack: long, Resources: long, Document: long, Applied: long, Seen: long, Error: long, Output: long, Detail: long,
			Waiting: long, Partial: long, Agent: long, Drift: slices.Repeat(list, 9),
			Evidence: status.Evidence{Tried: long, FailedOn: long, Kind: &status.Kind{Resource: long[:200], ConfigSets: list, Hooks: append(list[:9:9], hooks...)}},
		}})
		require.NoError(t, err)
		return decodeAndEncode(t, text)
	}
	report, text := reportWith([]string{long[:99]})
	assert.Len(t, report.Kind.Hooks, 10)
	assert.Less(t, len(text), sharedstore.MaxEntry)

	first, _ := reportWith([]string{long, "a"})
	second, _ := reportWith([]string{long, "b"})
	assert.NotEqual(t, first.Kind.Name(), second.Kind.Name())
}
