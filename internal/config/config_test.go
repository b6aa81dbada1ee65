package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

const paths = "paths: {etc: etc, scripts: scripts, chef: chef}\n"

type folder struct {
	t   *testing.T
	dir string
}

func (f folder) write(name, text string) {
	path := filepath.Join(f.dir, name)
	require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(f.t, os.WriteFile(path, []byte(text), 0o644))
}

func (f folder) load(text string) (config.Settings, []string, error) {
	f.write("config.yaml", text)
	return config.Load(config.Options{File: filepath.Join(f.dir, "config.yaml")})
}

func (f folder) must(text string) config.Settings {
	settings, _, err := f.load(text)
	require.NoError(f.t, err)
	return settings
}

func TestVersion1FileOpensWhole(t *testing.T) {
	t.Parallel()
	s, warnings, err := config.Load(config.Options{File: clitest.Fixture(t, "v1/config.yaml"), FileOnly: true})
	require.NoError(t, err)
	assert.Empty(t, warnings)
	assert.Equal(t, []any{"eu-west-1", 20 * time.Minute, 90 * time.Second, "off", 3, "s3://bucket/node.json", "n1"},
		[]any{s.Region, s.Timeout, s.Interval, s.Loop, s.MaxRetries, s.Metadata, s.NodeID})
	assert.Equal(t, "/textfiles/hpc-agent.prom", s.MetricsFile)
	assert.Equal(t, config.Init{Stack: "s", Resource: "R", ConfigSets: []string{"a", "b"}, Signal: "R", Role: "r", URL: "https://cfn.example"}, s.Init)
	assert.Equal(t, []any{true, "native", "2.0-39", "/srv/a.tar.gz", strings.Repeat("ab", 32), "/usr/bin/python3", "3.10", []string{"/opt/aws/bin"}},
		[]any{s.Install.Configured, s.Install.Helpers, s.Install.Version, s.Install.Source, s.Install.SHA256, s.Install.Python, s.Install.PythonVersion, s.Install.LinkDirs})
	assert.Equal(t, config.Paths{Etc: "/1", Scripts: "/2", Pyenv: "/3", Chef: "/4", Cfn: "/5", State: "/6", Log: "/7", Run: "/8", Systemd: "/9"}, s.Paths)
	assert.Equal(t, config.Fleet{Doorbell: "auto", SafetyInterval: 5 * time.Minute, Reports: "/shared/reports"}, s.Fleet)
	assert.Equal(t, config.Updates{ConfigSets: []string{"c", "d"}, When: "idle", OnFailure: "hold", OnFailureChosen: true, Settle: 10 * time.Second, JournalLimit: 1 << 30}, s.Updates)
	assert.Equal(t, "keep", s.Install.Timer)
}

func TestFileAsPeopleTypeItReadsLikeACleanOne(t *testing.T) {
	t.Parallel()
	f := folder{t, t.TempDir()}
	clean := f.must(paths + "timeout: 30m\nloop: off\nmax_retries: 2\nregion: eu-west-1\ninit: {configsets: [a, b]}\n")
	typed := f.must("\ufeff" + paths + "\r\nTimeout: \"1800\"\r\nLOOP: Off \r\nmax_retries: '2'\r\nregion: EU-West-1\r\nmetadata:\r\ninit:\r\n  ConfigSets: a, b\r\n")
	assert.Equal(t, clean, typed)
}

func TestEveryFaultIsNamedWithItsLine(t *testing.T) {
	t.Parallel()
	_, _, err := folder{t, t.TempDir()}.load(paths + "timeout: -5\nloop: [a]\ninstall:\n  helper: native\n  sha256: abc\nfleet: off\nversion: 2\ninterval: 1 800\ninit: {}\ninit: {}\nLoop: off\n")
	require.ErrorIs(t, err, fault.ErrInput)
	for _, complaint := range []string{
		`:2: timeout: "-5" is not a duration`, ":3: loop: expected a single value", `:5: install.helper: unknown key; did you mean "helpers"?`,
		":6: install.sha256:", ":7: fleet: expected lines", ":8: version: this hpc-agent reads format 1", ":9: interval:",
		":11: init: is also set on line 10", ":12: Loop: is also set on line 3",
	} {
		assert.ErrorContains(t, err, complaint)
	}
}

func TestLayersRankFromTheRunnerUpToTheFile(t *testing.T) {
	t.Parallel()
	f := folder{t, t.TempDir()}
	assert.Equal(t, 1800*time.Second, f.must(paths).Timeout)
	for seconds, layer := range [][2]string{
		{"scripts/cfn-hup-runner.sh", "# timeout 99 is a comment\nwhile true; do\n  timeout 1 /v/bin/cfn-hup --no-daemon\ndone"},
		{"etc/image_dna.json", `{"cluster": {"Timeout": "2", "region": "cn-north-1", "python-version": "3.9.20"}}`},
		{"chef/node_attributes.json", `{"default": {"cluster": {"region": "us-east-1", "compute_node_bootstrap_timeout": 1800}},
			"normal": {"cluster": {"compute_node_bootstrap_timeout": 3}}}`},
		{"chef/dna.json", `{"cluster": {"compute_node_bootstrap_timeout": 4, "Timeout": 99}}`},
	} {
		f.write(layer[0], layer[1])
		assert.Equal(t, time.Duration(seconds+1)*time.Second, f.must(paths).Timeout, layer[0])
	}
	s := f.must(paths + "timeout: 5")
	assert.Equal(t, 5*time.Second, s.Timeout)
	assert.Equal(t, [2]string{"", "cn-north-1"}, [2]string{s.Region, s.Image.Region}, "a baked region is not the node's")
	assert.Equal(t, "/opt/parallelcluster/pyenv/versions/3.9.20/envs/cfn_bootstrap_virtualenv", s.Virtualenv())
	f.write("etc/pcluster_cookbook_environment.sh", "CFN_BOOTSTRAP_VIRTUALENV_PATH=/v/bin\nexport CFN_BOOTSTRAP_VIRTUALENV_PATH\n")
	assert.Equal(t, "/v", f.must(paths).Virtualenv())
}

func TestHalfWrittenAttributesOnlyWarn(t *testing.T) {
	t.Parallel()
	f := folder{t, t.TempDir()}
	f.write("chef/dna.json", `{"cluster": `)
	_, warnings, err := f.load(paths)
	require.NoError(t, err)
	assert.Contains(t, strings.Join(warnings, ""), "dna.json: ignored")
}

func TestALoweredComputeTimeoutSparesTheHeadNode(t *testing.T) {
	t.Parallel()
	for nodeType, wanted := range map[string]time.Duration{"HeadNode": 30 * time.Minute, "ComputeFleet": 5 * time.Minute} {
		f := folder{t, t.TempDir()}
		f.write("chef/dna.json", `{"cluster": {"node_type": "`+nodeType+`", "compute_node_bootstrap_timeout": 300}}`)
		assert.Equal(t, wanted, f.must("paths: {etc: etc, scripts: scripts, chef: chef}").Timeout, nodeType)
	}
}

func TestRealHeadNodeAttributes(t *testing.T) {
	t.Parallel()
	s := folder{t, t.TempDir()}.must("paths: {etc: etc, scripts: scripts, chef: " + clitest.Shared(t, "inputs/nodes") + "}")
	assert.Equal(t, "us-east-1", s.Region)
}
