// Package config works out a node's settings from the config file, Chef's attributes and the image.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

const (
	// Variable names the config file, for hooks and the cfn-* commands.
	Variable = "HPC_AGENT_CONFIG"
	// MetadataVariable hands --metadata on to commands and hooks. It outranks the config file.
	MetadataVariable = "HPC_AGENT_METADATA"
	// namedVariable hands Settings.TrustedMetadata on.
	namedVariable = "HPC_AGENT_METADATA_NAMED"
	// DefaultFile is read if it exists.
	DefaultFile = "/etc/hpc-agent/config.yaml"
	// Version is the newest format of the file. Its `version` key is optional.
	Version = 1
)

// The values of Settings.Loop, Install.Helpers and Fleet.Doorbell.
const (
	Auto    = "auto"
	Service = "service"
	Off     = "off"
	Python  = "python"
	Native  = "native"
)

// The values of Updates.When, Updates.OnFailure and Install.Timer.
const (
	Now     = "now"
	Idle    = "idle"
	Release = "release"
	Hold    = "hold"
	Replace = "replace"
	Keep    = "keep"
)

// Settings is the configuration after layering. Callers put their flags on top.
type Settings struct {
	// File is the config file that was read, as an absolute path, or "".
	File    string
	Region  string
	Timeout time.Duration
	// Interval is zero unless it was set, as its default depends on who polls.
	Interval   time.Duration
	Loop       string
	MaxRetries int
	Metadata   string
	// TrustedMetadata is what a person gave as --metadata for one command. It is spared the trust check.
	TrustedMetadata string
	NodeID          string
	MetricsFile     string
	Init            Init
	Install         Install
	Updates         Updates
	Paths           Paths
	Fleet           Fleet
	Image           Image
}

// Init says what the init and signal stages do.
type Init struct {
	Stack, Resource   string
	ConfigSets        []string
	Signal, Role, URL string
}

// Install configures the recipe.
type Install struct {
	// Configured is whether the config file has an install section.
	Configured bool
	// HelpersChosen is whether that section names the helpers.
	HelpersChosen                    bool
	Helpers, Version, Source, SHA256 string
	Python, PythonVersion            string
	LinkDirs                         []string
	// Timer is what becomes of ParallelCluster's own update timer.
	Timer string
}

// Updates says how changes to the metadata are applied.
type Updates struct {
	// ConfigSets are applied on each change, with no hook file.
	ConfigSets []string
	// Settle is how long services and checks must stay well before an update counts.
	Settle time.Duration
	// Reboot lets a machine that is no Slurm compute node reboot for an update.
	Reboot bool
	// JournalLimit is in bytes.
	JournalLimit    int64
	When, OnFailure string
	// OnFailureChosen is whether the config file sets that.
	OnFailureChosen bool
}

// Fleet configures the doorbell and node reports.
type Fleet struct {
	Doorbell       string
	SafetyInterval time.Duration
	Reports        string
}

// Defaults are the settings of a node that says nothing.
func Defaults() Settings {
	return Settings{
		Timeout: 1800 * time.Second,
		Loop:    Auto,
		Init:    Init{ConfigSets: []string{"default"}},
		Install: Install{Helpers: Python, Version: "2.0-33", PythonVersion: "3.12.8", Timer: Replace},
		Updates: Updates{Settle: 10 * time.Second, JournalLimit: 1 << 30, When: Idle, OnFailure: Hold},
		Paths: Paths{
			Etc: "/etc/parallelcluster", Scripts: "/opt/parallelcluster/scripts", Pyenv: "/opt/parallelcluster/pyenv",
			Chef: "/etc/chef", Cfn: "/etc/cfn", State: "/var/lib", Log: "/var/log", Run: "/var/run",
			Systemd: "/etc/systemd/system",
		},
		Fleet: Fleet{Doorbell: Off, SafetyInterval: 10 * time.Minute},
	}
}

// Options say what Load reads.
type Options struct {
	// File is --config. Empty means $HPC_AGENT_CONFIG, else DefaultFile if it exists.
	File string
	// AtBoot makes an unknown key a warning: a typo must not power a node off.
	AtBoot bool
	// Lenient makes a bad value a warning too, unless it says where things are or which node this is.
	Lenient bool
	// FileOnly leaves out dna.json and the image, which the cfn-* commands have no use for.
	FileOnly bool
	// RunnerTimeout is the timeout that the runner was installed with. It ranks just above the default.
	RunnerTimeout time.Duration
}

// Load returns the settings and any warnings. On an error, which matches fault.ErrInput, the settings
// hold whatever could be understood.
func Load(options Options) (Settings, []string, error) {
	settings := Defaults()
	path, document, err := readFile(options.File)
	var unreadable []string
	if options.Lenient && errors.Is(err, fs.ErrPermission) {
		unreadable = []string{"using the defaults: " + err.Error()} // as for a hook that runs as another user
	} else if err != nil {
		return settings, nil, fault.Input(err)
	}
	settings.File = path
	file := fileReader{settings: &settings, atBoot: options.AtBoot}
	file.read(document)
	if !options.FileOnly {
		// The file says where the lower layers are, and is then laid over them again.
		readImage(&settings, options.RunnerTimeout, &file.report)
		again := fileReader{settings: &settings}
		again.read(document)
	}
	settings.Metadata = cmp.Or(os.Getenv(MetadataVariable), settings.Metadata)
	settings.TrustedMetadata = os.Getenv(namedVariable)
	if options.Lenient {
		file.forgive()
	}
	return settings, append(unreadable, fault.Strings(file.report.Warnings)...), file.report.Err()
}

// Env is what a command or hook needs in its environment to see the same configuration.
func (s Settings) Env() []string {
	var env []string
	if s.File != "" && s.File != DefaultFile {
		env = append(env, Variable+"="+s.File)
	}
	if s.Metadata != "" {
		env = append(env, MetadataVariable+"="+s.Metadata)
	}
	if s.TrustedMetadata != "" {
		env = append(env, namedVariable+"="+s.TrustedMetadata)
	}
	return env
}

// WritesReports reports whether the node keeps a fleet report.
func (s Settings) WritesReports() bool { return s.Fleet.Reports != "" }

// PublishesStatus reports whether the node keeps a fleet report, a metrics file or both.
func (s Settings) PublishesStatus() bool { return s.WritesReports() || s.MetricsFile != "" }

// FollowsSharedDocument reports whether the metadata is a document that nobody named for one command.
func (s Settings) FollowsSharedDocument() bool { return s.Metadata != s.TrustedMetadata }

// BesideDocument reports whether a reading of this stack, if any, is ParallelCluster's own on a node that follows a document.
func (s Settings) BesideDocument(stack string) bool { return s.Metadata != "" && stack != "" }

// TrustMetadata takes the --metadata of a command that runs once, if it was given.
func (s *Settings) TrustMetadata(flag string) {
	if flag != "" {
		s.Metadata = Locate(flag)
		s.TrustedMetadata = s.Metadata
	}
}

// Locate makes a file given on the command line absolute, as hooks and workers run elsewhere.
func Locate(location string) string {
	if location == "" || strings.Contains(location, "://") {
		return location
	}
	absolute, _ := filepath.Abs(location)
	return cmp.Or(absolute, location)
}

func readFile(named string) (string, *jsondoc.Value, error) {
	named = cmp.Or(named, os.Getenv(Variable))
	path, err := filepath.Abs(cmp.Or(named, DefaultFile))
	if err != nil {
		return "", nil, err
	}
	text, err := textfile.Read(path)
	if named == "" && errors.Is(err, fs.ErrNotExist) {
		return "", nil, nil
	} else if err != nil {
		return "", nil, fmt.Errorf("config file: %w", err)
	}
	document, err := jsondoc.ParseYAML(text)
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", path, err)
	}
	return path, document, nil
}
