package doctor_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALogThatOthersCanReadFailsUntilInstallRuns(t *testing.T) {
	t.Parallel()
	n := healthy(t)
	path := n.Write("log/cfn-init-cmd.log.2", "a password\n")
	require.NoError(t, os.Chmod(path, 0o644))
	assert.Regexp(t, `failed +logs +other users can read .*cfn-init-cmd.log.2\n +fix: run .hpc-agent install`, n.Expect(1, "doctor").Stdout)
	n.Expect(0, "install")
	examine(n, 0)
}
