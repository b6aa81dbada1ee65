//go:build system

package system

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

func clusterLint(t *testing.T, variants map[string][]string) {
	lint, node := hostProgram(t, "cfn-lint"), clitest.NewNode(t)
	args := []string{"--non-zero-exit-code", "error", "--template"}
	for name, flags := range variants {
		rendered := node.Expect(0, append([]string{"cluster", "render", "demo"}, flags...)...)
		args = append(args, node.Write(name+".json", rendered.Stdout))
	}
	cmd := exec.CommandContext(t.Context(), lint, args...)
	cmd.Env = node.Env
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Logf("%d templates; warnings:\n%s", len(variants), output)
}

func TestClusterTemplatesPassLint(t *testing.T) {
	file := "--file=" + filepath.Join(clitest.Top(t), "agent/internal/cluster/testdata/slurm.yaml")
	clusterLint(t, map[string][]string{
		"plain":    {file},
		"china":    {file, "--region=cn-north-1"},
		"token":    {file, "--service-token=arn:aws:lambda:us-east-1:123456789012:function:pcluster-cfn-x"},
		"role":     {file, "--lambda-role=arn:aws:iam::123456789012:role/r", "--deletion-policy=Retain"},
		"policies": {file, "--iam-policies=arn:aws:iam::aws:policy/A,arn:aws:iam::aws:policy/B", "--suppress-validators=ALL"},
	})
}

func TestClusterPublicFilesPassLint(t *testing.T) {
	files, err := filepath.Glob(clitest.Shared(t, "inputs/clusters") + "/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	variants := map[string][]string{}
	for _, file := range files {
		name := filepath.Base(file)
		variants[name] = []string{"--file", file}
		if strings.HasPrefix(name, "config-") { // some only fit ParallelCluster's schema
			variants[name] = append(variants[name], "--suppress-validators=ALL")
		}
	}
	clusterLint(t, variants)
}
