package plan_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

func TestChangedSetsGoByWhatASetStandsFor(t *testing.T) {
	t.Parallel()
	const document = `
AWS::CloudFormation::Authentication: {web: {type: basic, username: me}}
AWS::CloudFormation::Init:
  configSets: {cpu: [base], gpu: [{ConfigSet: cpu}, driver]}
  base: {commands: {a: {command: one}}}
  driver: {sources: {/opt: "https://example.com/two.tgz"}}
  unused: {commands: {a: {command: three}}}`
	snapshot := func(text string) metadata.Snapshot {
		value, err := jsondoc.ParseYAML([]byte(text))
		require.NoError(t, err)
		return metadata.Snapshot{Metadata: value}
	}
	for _, c := range []struct{ old, next, changed string }{
		{"one", "1", "cpu gpu"},
		{"two", "2", "gpu"},
		{"three", "3", ""},
		{"username: me", "username: you", "cpu gpu"},
		{"{ConfigSet: cpu}", "base", ""},
		{"{ConfigSet: cpu}, driver", "driver, base", "gpu"},
		{"gpu:", "big:", "big gpu"},
	} {
		changed := plan.ChangedSets(snapshot(document), snapshot(strings.Replace(document, c.old, c.next, 1)))
		assert.Equal(t, c.changed, strings.Join(changed, " "), c.next)
	}
	assert.Equal(t, []string{"cpu", "gpu"}, plan.ChangedSets(metadata.Snapshot{}, snapshot(document)))
}
