package recipe

import (
	"context"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/host/supervisor"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

func (j *job) noteRestart() {
	if command := supervisor.Command(j.paths.Pyenv, "restart"); command != "" {
		j.note("On a running node, `" + command + "` completes the swap.")
	} else {
		j.note("If " + j.paths.Runner() + " is running, restart it to complete the swap.")
	}
}

// toolsIn ends with cfn-hup, whose presence says that the install is done.
func toolsIn(dir string) []string {
	var paths []string
	for _, name := range []string{"cfn-init", "cfn-signal", "cfn-get-metadata", "cfn-hup"} {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}

func (j *job) bin(name string) string { return filepath.Join(j.virtualenv, "bin", name) }

// nativeFiles are the places that only native helpers take.
func (j *job) nativeFiles() []string { return append(j.linkPaths(), j.unitPath()) }

func (j *job) linkPaths() []string {
	var paths []string
	for _, dir := range j.Settings.Install.LinkDirs {
		paths = append(paths, toolsIn(dir)...)
	}
	if j.LinkDir != "" && !slices.Contains(j.Settings.Install.LinkDirs, j.LinkDir) {
		paths = append(paths, toolsIn(j.LinkDir)...)
	}
	return append(paths, toolsIn(j.bin(""))...)
}

// planPythonLinks makes the Python tools appear in LinkDir.
func (j *job) planPythonLinks() error {
	if j.result.Helpers != config.Python || j.LinkDir == "" {
		return nil
	}
	for _, path := range toolsIn(j.LinkDir) {
		if err := j.want(item{path: path, link: j.bin(filepath.Base(path))}); err != nil {
			return err
		}
	}
	return nil
}

// noteWhereToolsAre is for a plain host, whose user data knows nothing of ParallelCluster's virtualenv.
func (j *job) noteWhereToolsAre() {
	linked := j.LinkDir != "" || j.result.Helpers == config.Native && len(j.Settings.Install.LinkDirs) > 0
	for path := range j.undo.Wrote {
		linked = linked || filepath.Base(path) == "cfn-init" && path != j.bin("cfn-init") && statefile.Exists(path)
	}
	if !linked && !j.AtBoot && !j.paths.IsParallelCluster() {
		j.note("The tools are in " + j.bin("") + ", which is not on PATH.\n" +
			"For templates that call /opt/aws/bin/cfn-init,\ninstall again with --link-dir /opt/aws/bin.")
	}
}

func (j *job) planInstall(ctx context.Context) error {
	if err := j.validate(); err != nil {
		return err
	}
	if j.Settings.Image.RedHatInContainer {
		j.note("This is RedHat in a container, where the recipe stops after the attribute dump.")
		return j.planDump()
	}
	if j.result.Helpers == config.Python {
		// The tools come first: if the download or pip fails, no other file has changed yet.
		if err := j.planPythonTools(ctx); err != nil {
			return err
		}
	}
	planTimer := func() error { return j.planTimer(ctx) }
	for _, plan := range []func() error{j.planLogs, j.planDump, j.planProfile, j.planRunner, planTimer, j.planFirstJob, j.planNativeTools, j.planPythonLinks} {
		if err := plan(); err != nil {
			return err
		}
	}
	j.noteWhereToolsAre()
	if j.undo.Unproven && len(j.steps) == 0 {
		j.add(func(context.Context) error { return nil }, "Finish the interrupted install")
	}
	j.finish = func() error {
		j.undo.Helpers, j.undo.Unproven = j.result.Helpers, false
		return j.undo.save()
	}
	return nil
}

// validate checks the options, and fills in those that were left out.
func (j *job) validate() (err error) {
	wanted := &j.Settings.Install
	wanted.Helpers, wanted.SHA256 = strings.ToLower(wanted.Helpers), strings.ToLower(strings.TrimSpace(wanted.SHA256))
	if wanted.Helpers != config.Python && wanted.Helpers != config.Native {
		return fault.Inputf("helpers: %q is not one of python, native", wanted.Helpers)
	}
	if digest, err := hex.DecodeString(wanted.SHA256); err != nil || len(digest) != 0 && len(digest) != 32 {
		return fault.Inputf("sha256: %q is not a SHA-256 of 64 hex digits", wanted.SHA256)
	}
	if j.region != "" {
		if err := awsenv.CheckRegion(j.region); err != nil {
			return err
		}
	}
	if !filepath.IsAbs(j.virtualenv) {
		return fault.Inputf("the virtualenv %q is not an absolute path; mend %s", j.virtualenv, j.paths.AttributeDump())
	}
	if j.LinkDir == j.bin("") {
		j.LinkDir = ""
	} else if info, err := os.Stat(j.LinkDir); err == nil && !info.IsDir() {
		return fault.Inputf("%s is a file; the links need a folder, such as /opt/aws/bin", j.LinkDir)
	}
	j.result.Helpers = wanted.Helpers
	if !j.HelpersChosen && (j.undo.Helpers == config.Native || j.undo.owns(j.bin("cfn-hup"))) {
		j.result.Helpers = config.Native
	}
	if j.Binary == "" {
		if j.Binary, err = os.Executable(); err != nil {
			return err
		}
	}
	if isTemporary(j.Binary) && !isTemporary(j.paths.Runner()) {
		j.warnf("The node will depend on %s, which may not outlive a reboot; move it to /usr/bin and install again", j.Binary)
	}
	return nil
}

func isTemporary(path string) bool {
	return strings.HasPrefix(path, "/tmp/") || strings.HasPrefix(path, "/var/tmp/")
}

func (j *job) planNativeTools() error {
	if j.result.Helpers != config.Native {
		return nil
	}
	j.result.Source, j.undo.Helpers = j.Binary, config.Native
	if wanted := j.Settings.Install; wanted.Source != "" || wanted.SHA256 != "" || wanted.Python != "" {
		j.warnf("Native helpers use no source, sha256 or python; give --helpers python for the Python tools")
	}
	if j.undo.Unproven {
		// After a pip that was killed, half-installed tools would otherwise be kept as the originals.
		j.add(j.discardTools, "Remove what an interrupted install left in %s", j.virtualenv)
	}
	if err := j.planUnit(); err != nil {
		return err
	}
	for _, path := range j.linkPaths() {
		if err := j.want(item{path: path, link: j.Binary}); err != nil {
			return err
		}
	}
	return nil
}
