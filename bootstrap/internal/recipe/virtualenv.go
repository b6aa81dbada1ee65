package recipe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cloud/fetch"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

const pinOrTLS = "the archive is run as root, so give its digest as --sha256 or install.sha256, or use https all the way"

func (j *job) planPythonTools(ctx context.Context) error {
	hup := j.bin("cfn-hup")
	installed := statefile.Exists(hup) && !j.undo.owns(hup) && !j.undo.Unproven
	kept := j.undo.owns(hup) && statefile.Exists(originalOf(hup))
	var err error
	if installed || kept {
		err = j.describeInstalled()
		for _, guard := range j.logGuards() {
			err = errors.Join(err, j.want(guard))
		}
	} else {
		err = j.planPip(ctx)
	}
	// Going from native helpers to Python: restore what our links replaced. The pip step removes those in the virtualenv.
	for _, path := range j.everNative() {
		if to, _ := os.Readlink(path); filepath.Dir(path) == j.LinkDir || to == j.bin(filepath.Base(path)) {
			continue // a link to the Python tools, or about to be one
		}
		if j.undo.owns(path) && (installed || kept || filepath.Dir(path) != j.bin("")) {
			j.planRestore(path)
		}
	}
	return err
}

// everNative includes the links in folders that link_dirs no longer names.
func (j *job) everNative() []string {
	paths := j.nativeFiles()
	for _, path := range slices.Sorted(maps.Keys(j.undo.Wrote)) {
		if strings.HasPrefix(j.undo.Wrote[path][0], "link:") && !slices.Contains(paths, path) {
			paths = slices.Insert(paths, 0, path)
		}
	}
	return paths
}

// describeInstalled uses no network, and never calls pinned what it did not check.
func (j *job) describeInstalled() error {
	wanted := j.Settings.Install
	if j.undo.SHA256 == "" {
		if j.result.Source = j.Masker.Mask(wanted.Source); wanted.Source == "" && j.region != "" {
			j.result.Source, _ = archiveURL(j.region, wanted.Version)
		}
		if wanted.Source != "" || wanted.SHA256 != "" {
			j.warnf("%s has the tools already, so no archive is fetched or checked", j.virtualenv)
		}
		return nil
	}
	if wanted.SHA256 != "" && wanted.SHA256 != j.undo.SHA256 && !j.AtBoot {
		return fmt.Errorf("the tools were installed from an archive whose SHA-256 is %s, not the expected %s; uninstall them first",
			j.undo.SHA256, wanted.SHA256)
	}
	j.result.Source = j.Masker.Mask(j.undo.Source) // 601cd46 stored a URL's user name
	if wanted.Source != "" && j.Masker.Mask(wanted.Source) != j.result.Source {
		j.warnf("%s has the tools from %s already; uninstall them to use another archive", j.virtualenv, j.result.Source)
	}
	j.reportDigest(j.undo.SHA256)
	return nil
}

func (j *job) reportDigest(digest string) {
	j.result.SHA256, j.result.Verification = digest, "unpinned"
	if digest == j.Settings.Install.SHA256 {
		j.result.Verification = "pinned"
	}
}

func (j *job) planPip(ctx context.Context) error {
	source, err := j.findSource(ctx)
	if err != nil {
		return err
	}
	j.result.Source = j.Masker.Mask(source)
	var archive *os.File
	j.add(func(ctx context.Context) (err error) {
		archive, err = j.fetchArchive(ctx, source)
		return err
	}, "Fetch and verify %s", source)

	python, what := "", "Install the tools into %s"
	if !statefile.Exists(j.bin("activate")) || j.undo.Unproven && j.undo.Virtualenv == j.virtualenv {
		if python, err = j.planInterpreter(ctx); err != nil {
			return err
		}
		what = "Create the virtualenv %s and install the tools"
	}
	j.add(func(ctx context.Context) error {
		defer archive.Close()
		return j.installOrRollBack(ctx, python, archive, nameForPip(source, j.Settings.Install.Version))
	}, what, j.virtualenv)
	return nil
}

func (j *job) findSource(ctx context.Context) (string, error) {
	wanted := j.Settings.Install
	if err := checkVersion("version", wanted.Version); err != nil {
		return "", err
	}
	if path, local := fetch.LocalPath(wanted.Source); wanted.Source != "" {
		if _, err := os.Stat(path); local && err != nil {
			return "", fault.Inputf("archive %s: %w", path, errors.Unwrap(err))
		}
		if isPlain := strings.HasPrefix(strings.ToLower(strings.TrimSpace(wanted.Source)), "http:"); isPlain && wanted.SHA256 == "" {
			return "", fault.Inputf("archive %s: %w; %s", secret.URL(wanted.Source), fetch.ErrNoTLS, pinOrTLS)
		}
		return wanted.Source, nil
	}
	if err := j.findRegion(ctx); err != nil {
		return "", err
	}
	source, confirmed := archiveURL(j.region, wanted.Version)
	if !confirmed {
		j.warnf("It is unconfirmed that AWS publishes the archive in %s; if the download fails, give --source", j.region)
	}
	return source, nil
}

// fetchArchive returns a file without a name, so a bad archive leaves nothing behind.
func (j *job) fetchArchive(ctx context.Context, source string) (*os.File, error) {
	archive, err := atomicfile.Scratch(state.In(j.paths).Dir)
	if err != nil {
		return nil, err
	}
	fetched, err := j.download(ctx, fetch.Request{Source: source, SHA256: j.Settings.Install.SHA256, Digest: true}, archive)
	if errors.Is(err, fetch.ErrNoTLS) {
		err = fmt.Errorf("%w; %s", err, pinOrTLS)
	} else if err == nil {
		if err = checkArchive(ctx, archive); err != nil {
			err = fmt.Errorf("%s: %w", source, err)
		}
	}
	if err != nil {
		_ = archive.Close()
		return nil, err
	}
	j.reportDigest(fetched.SHA256)
	return archive, nil
}

// installOrRollBack works in place, since a virtualenv cannot be moved. With python it makes one first.
func (j *job) installOrRollBack(ctx context.Context, python string, archive *os.File, name string) error {
	links, err := j.removeNativeLinks(ctx, python != "")
	if err == nil {
		err = j.inWorkDir(func(dir string) error { return j.pipInstall(ctx, python, archive, filepath.Join(dir, name)) })
	}
	if err == nil {
		j.undo.Source, j.undo.SHA256 = j.result.Source, j.result.SHA256
		return nil
	}
	failures := []error{err, j.discardTools(context.WithoutCancel(ctx))}
	j.undo.removeEmptyFolders()
	if len(links) > 0 {
		j.undo.Helpers = config.Native
	}
	for _, link := range links {
		failures = append(failures, j.undo.place(link))
	}
	return errors.Join(failures...)
}

// removeNativeLinks returns the native links that it removed.
func (j *job) removeNativeLinks(ctx context.Context, create bool) (links []item, err error) {
	if j.undo.Unproven {
		if err := j.discardTools(ctx); err != nil {
			return nil, err
		}
	}
	if create && (!present(j.virtualenv) || slices.Contains(j.undo.Folders, j.virtualenv)) {
		j.undo.Virtualenv = j.virtualenv
	}
	j.undo.Helpers, j.undo.Unproven = config.Python, true
	if err := j.undo.save(); err != nil {
		return nil, err
	}
	for _, path := range toolsIn(j.bin("")) {
		if to, err := os.Readlink(path); err == nil && j.undo.owns(path) {
			links = append(links, item{path: path, link: to})
			if err := os.Remove(path); err != nil {
				return links, err
			}
		}
	}
	return links, nil
}

func (j *job) pipInstall(ctx context.Context, python string, archive *os.File, named string) error {
	if err := saveAs(named, archive); err != nil {
		return err
	}
	if python != "" {
		if err := j.undo.makeFolder(j.virtualenv); err != nil {
			return err
		}
		if err := j.run(ctx, "", python, "-m", "venv", j.virtualenv); err != nil {
			return fmt.Errorf("%s -m venv: %w", python, err)
		}
	} else {
		j.pipUninstall(ctx) // or pip may find the same version there, and not bring its programs back
	}
	install := []string{j.bin("python"), "-m", "pip", "install", "--no-cache-dir", named}
	if needsPkgResources(filepath.Base(named)) {
		constraints := filepath.Join(filepath.Dir(named), "constraints.txt")
		if err := os.WriteFile(constraints, []byte("setuptools<82\n"), 0o644); err != nil {
			return err
		}
		install = append(install, "--constraint", constraints)
	}
	if err := j.run(ctx, "", install...); err != nil {
		return fmt.Errorf("pip install: %w", err)
	}
	for _, tool := range toolsIn(j.bin("")) {
		if !statefile.Exists(tool) {
			return fmt.Errorf("pip installed %s, but it has no %s", j.result.Source, filepath.Base(tool))
		}
	}
	if err := j.placeLogGuards(); err != nil {
		return err
	}
	// Pip exits 0 on a release that imports modules which this Python has dropped.
	if err := j.run(ctx, "", j.bin("cfn-init"), "--help"); err != nil {
		return fmt.Errorf("the tools do not start on this Python (before 2.0-31 they need 3.11 or older); "+
			"choose another with --python, or use --helpers native: cfn-init --help: %w", err)
	}
	return nil
}

// needsPkgResources goes by an archive's name, and is true if that gives no release. Before 2.0-39 the
// tools import pkg_resources and accept any setuptools, although setuptools 82 dropped that module.
func needsPkgResources(archive string) bool {
	var release int
	_, _ = fmt.Sscanf(archive, distribution+"-py3-2.0-%d", &release)
	return release < 39
}

func saveAs(path string, content *os.File) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// pipUninstall may fail: there need be nothing to remove.
func (j *job) pipUninstall(ctx context.Context) {
	_ = j.run(ctx, "", j.bin("python"), "-m", "pip", "uninstall", "--yes", distribution)
}

// discardTools takes out what pip installed, or began to.
func (j *job) discardTools(ctx context.Context) error {
	j.killLeftovers()
	if j.undo.Virtualenv == j.virtualenv {
		if err := os.RemoveAll(j.virtualenv); err != nil {
			return err
		}
		j.undo.Virtualenv = ""
	} else {
		j.pipUninstall(ctx)
		for _, tool := range toolsIn(j.bin("")) {
			if err := remove(tool); err != nil {
				return err
			}
		}
	}
	j.undo.Unproven, j.undo.Source, j.undo.SHA256 = false, "", ""
	return j.undo.save()
}
