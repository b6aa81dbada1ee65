package clitest

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// Tool runs a program such as go or git in dir, and returns its output. Go gets the settings of Bin, to share its cache.
func Tool(t testing.TB, dir string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=-trimpath -buildvcs=false", "GOWORK=off")
	output, err := cmd.Output()
	require.NoError(t, err, "%q\n%s%s", args, output, &stderr)
	return string(output)
}
