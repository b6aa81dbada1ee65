package node_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
)

func TestOnlyAMachineIDGetsTheHostsName(t *testing.T) {
	t.Parallel()
	host, err := os.Hostname()
	require.NoError(t, err)
	short, _, _ := strings.Cut(host, ".")
	assert.Equal(t, "0123-"+short, node.FleetName(statefile.NodeID{Kind: statefile.MachineID, Value: "0123"}))
	assert.Equal(t, "i-0123", node.FleetName(statefile.NodeID{Kind: statefile.InstanceID, Value: "i-0123"}))
	assert.Equal(t, host, node.FleetName(statefile.NodeID{}))
}
