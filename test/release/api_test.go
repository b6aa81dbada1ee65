//go:build system

package release

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/released"
)

// The examples are the Go API's manual. They must compile against the checkout, and print what they did.
func TestTheGoExamplesStillRun(t *testing.T) {
	t.Parallel()
	dir := outsideModule(t)
	public := []string{"agent", "bootstrap", "hup"}
	for _, name := range public {
		example := strings.Replace(released.Latest.File(t, name+"/example_test.go"), "package "+name+"_test", "package outside_test", 1)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name+"_test.go"), []byte(example), 0o644))
	}
	output := clitest.Tool(t, dir, "env", "GOPROXY=off", "AWS_EC2_METADATA_SERVICE_ENDPOINT="+clitest.Nowhere,
		"go", "test", "-count=1", "-vet=off", "-v", ".")
	assert.Equal(t, len(public), strings.Count(output, "--- PASS: Example"), output)
}
