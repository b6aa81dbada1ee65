package main

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPagesComeFromTheCommands(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, write(dir))
	page := func(name string) string {
		file, err := os.Open(filepath.Join(dir, "man", name+".1.gz"))
		require.NoError(t, err)
		defer file.Close()
		unzipped, err := gzip.NewReader(file)
		require.NoError(t, err)
		text, err := io.ReadAll(unzipped)
		require.NoError(t, err)
		return string(text)
	}
	assert.Contains(t, page("hpc-agent"), "hpc-agent-install(1)")
	assert.Contains(t, page("hpc-agent-install"), "--sha256")
	assert.Contains(t, page("hpc-agent-cfn-init"), `\fBhpc-agent cfn-init [flags]`)
	assert.NotContains(t, page("hpc-agent-cfn-init"), "--json", "the cfn-* commands take none of the root's flags")
}
