package record_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func TestVersion1ConfigsOpen(t *testing.T) {
	configs, err := record.Files{Dir: clitest.Fixture(t, "v1")}.Configs().Load()
	require.NoError(t, err)
	assert.Equal(t, "n1", configs.Node.Value)
	assert.Equal(t, "280adb0b61a03165", configs.Digest)
	assert.Equal(t, []string{"base", "common"}, configs.Names)
}
