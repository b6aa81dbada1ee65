package config

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Image is what the image build left behind, and has no key in the config file.
type Image struct {
	// Region is where the image was built. It serves install only: the image may boot anywhere.
	Region string
	// Virtualenv is from the profile, else the attribute dump. It has no /bin.
	Virtualenv string
	// RedHatInContainer is where the recipe stops early.
	RedHatInContainer bool
	// Cluster and LaunchTemplate are a running node's, from dna.json.
	Cluster, LaunchTemplate string
}

// Virtualenv is the folder whose bin/ holds the four tools.
func (s Settings) Virtualenv() string {
	return cmp.Or(s.Image.Virtualenv,
		filepath.Join(s.Paths.Pyenv, "versions", s.Install.PythonVersion, "envs", "cfn_bootstrap_virtualenv"))
}

// readImage lays the image's files and then dna.json over settings. They belong to other programs,
// so a fault in one is only a warning.
func readImage(s *Settings, runnerTimeout time.Duration, report *fault.Report) {
	configured, defaults := s.Paths, Defaults().Paths
	s.Timeout = cmp.Or(runnerTimeout, timeoutOfRunner(configured.Runner()), s.Timeout)

	ofRunner := s.Timeout
	dump := readAttributes(configured.AttributeDump(), report)
	baked := []*jsondoc.Value{
		readAttributes(configured.ImageDNA(), report),
		dump.Get("default"), dump.Get("normal"), dump.Get("override"), dump.Get("automatic"),
	}
	// The dump ranks above image_dna.json, except for its defaults, which that file overrode in Chef.
	baked[0], baked[1] = baked[1], baked[0]
	var platform, virtualized string
	for _, attributes := range baked {
		s.readCluster(attributes, &s.Image.Region)
		take(&s.Image.Virtualenv, attributes.Get("cluster", "cfn_bootstrap_virtualenv_path"))
		take(&platform, attributes.Get("platform"))
		take(&virtualized, attributes.Get("virtualized"))
	}
	s.Image.RedHatInContainer = platform == "redhat" && virtualized == "true"
	dna := readAttributes(configured.DNA(), report)
	s.readCluster(dna, &s.Region)
	// A cluster that lowers its compute nodes' timeout does not mean to cut the head node's update short.
	if nodeType, _ := dna.Get("cluster", "node_type").Scalar(); nodeType == "HeadNode" {
		s.Timeout = max(s.Timeout, ofRunner)
	}
	take(&s.Image.LaunchTemplate, dna.Get("cluster", "launch_template_id"))
	take(&s.Image.Cluster, dna.Get("cluster", "stack_name"))
	take(&s.Image.Cluster, dna.Get("cluster", "cluster_name"))
	if table, _ := dna.Get("cluster", "ddb_table").Scalar(); table != "" {
		s.Image.Cluster = strings.TrimPrefix(table, "parallelcluster-")
	}

	if configured.Etc != defaults.Etc {
		s.Paths.Etc = configured.Etc
	}
	s.Image.Virtualenv = cmp.Or(virtualenvOfProfile(s.Paths.Profile()), s.Image.Virtualenv)
}

func (s *Settings) readCluster(attributes *jsondoc.Value, region *string) {
	cluster := attributes.Get("cluster")
	take(region, cluster.Get("region"))
	take(&s.Paths.Pyenv, cluster.Get("system_pyenv_root"))
	take(&s.Paths.Etc, cluster.Get("etc_dir"))
	take(&s.Paths.Scripts, cluster.Get("scripts_dir"))
	take(&s.Install.PythonVersion, cluster.Get("python-version"))
	take(&s.Install.Version, cluster.Get("cfn_bootstrap", "version"))
	var timeout string
	take(&timeout, cluster.Get("Timeout"))
	take(&timeout, cluster.Get("compute_node_bootstrap_timeout"))
	if d, err := ParseDuration(timeout); err == nil {
		s.Timeout = d
	}
}

func take(target *string, value *jsondoc.Value) {
	if text, _ := value.Scalar(); text != "" {
		*target = text
	}
}

func readAttributes(path string, report *fault.Report) *jsondoc.Value {
	text, err := textfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		report.Warnf(fault.Place{}, "ignoring %v", err)
		return nil
	}
	attributes, err := jsondoc.ParseJSON(text)
	if err != nil {
		report.Warnf(fault.Place{File: path}, "ignored: %v", err)
	}
	return attributes
}

func virtualenvOfProfile(path string) (virtualenv string) {
	text, _ := textfile.Read(path)
	for line := range strings.Lines(string(text)) {
		words, _ := shellquote.Split(strings.TrimSpace(line))
		if len(words) > 1 && words[0] == "export" {
			words = words[1:]
		}
		if len(words) == 0 {
			continue
		}
		if bin, ok := strings.CutPrefix(words[0], "CFN_BOOTSTRAP_VIRTUALENV_PATH=/"); ok {
			virtualenv = strings.TrimSuffix(filepath.Clean("/"+strings.TrimSuffix(bin, ";")), "/bin")
		}
	}
	return virtualenv
}

// timeoutOfRunner reads `timeout 1800 …/cfn-hup` in the recipe's runner and `--default-timeout 1800` in ours.
func timeoutOfRunner(path string) time.Duration {
	text, err := textfile.Read(path)
	if err != nil {
		return 0
	}
	match := regexp.MustCompile(`(?mi)^[^#\n]*timeout[ =]"?([0-9][0-9a-z.]*)`).FindSubmatch(text)
	if match == nil {
		return 0
	}
	d, _ := ParseDuration(string(match[1]))
	return d
}
