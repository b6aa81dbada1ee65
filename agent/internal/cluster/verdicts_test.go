package cluster_test

import (
	"bytes"
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/stacks"
)

// A verdict is what ParallelCluster 3.14.2's own code said of a configuration, or of an update.
// It is that of the schema or the update policy; the validators were not run.
type verdict struct {
	Valid, Allowed        bool
	Slip                  string
	Config, Before, After json.RawMessage
}

func verdicts(t *testing.T, name string) []verdict {
	text, err := os.ReadFile(clitest.Shared(t, "inputs/verdicts/"+name))
	require.NoError(t, err)
	var all []verdict
	for line := range bytes.Lines(text) {
		all = append(all, verdict{})
		require.NoError(t, json.Unmarshal(line, &all[len(all)-1]))
	}
	require.NotEmpty(t, all)
	return all
}

func TestValidateAgreesWithParallelCluster(t *testing.T) {
	u := newUser(t)
	for i, v := range verdicts(t, "configs.jsonl") {
		u.Write("case.json", string(v.Config))
		result := u.Run(u.args("validate demo -f case.json --pcluster-version 3.14.2 --suppress-validators ALL")...)
		assert.Equal(t, map[bool]int{true: 0, false: 2}[v.Valid], result.Code, "line %d %s\n%s", i+1, v.Slip, result.Stderr)
	}
}

func TestUpdateAgreesWithParallelCluster(t *testing.T) {
	u, cloud := onAWS(t)
	cloud.Set(stacks.Faults{Fleet: "RUNNING"})
	deployed := ""
	for i, v := range verdicts(t, "updates.jsonl") {
		if string(v.Before) != deployed {
			if deployed != "" {
				u.do(0, "delete demo --yes")
			}
			deployed = string(v.Before)
			u.Write("case.json", deployed)
			u.do(0, "create demo -f case.json --pcluster-version 3.14.2 --suppress-validators ALL")
		}
		u.Write("case.json", string(v.After))
		result := u.Run(u.args("update demo -f case.json --dry-run")...)
		assert.Equal(t, map[bool]int{true: 0, false: 2}[v.Allowed], result.Code, "line %d\n%s", i+1, result.Stderr)
		assert.Equal(t, !v.Allowed, strings.Contains(result.Stderr, "--send-anyway"), "line %d\n%s", i+1, result.Stderr)
	}
}
