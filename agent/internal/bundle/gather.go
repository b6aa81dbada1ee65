package bundle

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/agent"
	"github.com/hpc-agent/hpc-agent/agent/internal/doctor"
	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
	"github.com/hpc-agent/hpc-agent/internal/version"
)

const (
	mostHookFiles = 50
	// fileTime bounds the steps that only read files, and that others have to wait for.
	fileTime = 10 * time.Second
)

// within leaves behind a call that outlasts patience, as one on a hung mount cannot be cancelled.
func within[T any](ctx context.Context, patience time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := fault.WithTimeout(ctx, patience)
	defer cancel()
	var none, result T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = call(ctx)
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// gather reads the parts side by side, and then learns what to hide in them: Metadata that arrives
// meanwhile is known by the time that a log which quotes it is masked.
func gather(ctx context.Context, options Options) ([]part, *hider) {
	configFile, patience := options.ConfigFile, options.Timeout
	briefly := min(patience, fileTime)
	settings, configError := within(ctx, briefly, func(context.Context) (config.Settings, error) {
		settings, _, err := config.Load(config.Options{File: configFile})
		return settings, err
	})
	if settings.Paths.State == "" {
		settings = config.Defaults()
	}
	newNode := func() *node.Node { return node.New(settings, node.Logging{NoFiles: true}) }
	examined := newNode()
	parts := []part{
		result("versions.json", "", func(context.Context) (any, error) { return readVersions(settings.Paths), nil }),
		result("status.json", "hpc-agent status", func(ctx context.Context) (any, error) {
			verdict, err := status.Read(ctx, configFile)
			if err == nil && options.WithOutput {
				verdict = verdict.WithOutput()
			}
			return agent.StatusOf(verdict), err
		}),
		result("history.json", "hpc-agent history", func(ctx context.Context) (any, error) {
			if options.WithOutput {
				return history{examined.Store.History(ctx, examined.Store.Outputs.Reveal)}, nil
			}
			return history{examined.Store.History(ctx, state.WithoutOutput)}, nil
		}),
		result("doctor.json", "hpc-agent doctor", func(ctx context.Context) (any, error) {
			return findings{doctor.Examine(ctx, examined, configError, options.WithOutput)}, nil
		}),
		result("records.json", examined.Files.Dir, func(context.Context) (any, error) { return listRecords(examined.Files.Dir) }),
		configuration(configText, "config.yaml", cmp.Or(configFile, os.Getenv(config.Variable), config.DefaultFile)),
	}
	parts = slices.Concat(parts, hookFiles(ctx, newNode(), briefly), logTails(examined))

	var reading sync.WaitGroup
	for i := range parts {
		reading.Go(func() { parts[i].text, parts[i].err = within(ctx, patience, parts[i].read) })
	}
	reading.Wait()
	parts = slices.DeleteFunc(parts, func(p part) bool { return p.kind != jsonResult && errors.Is(p.err, fs.ErrNotExist) })

	known, blind := learn(ctx, newNode(), briefly)
	known.secrets = append(known.secrets, examined.Masker.Known()...)
	for i, p := range parts {
		if blind != nil && p.err == nil && p.kind != jsonResult {
			parts[i].err = fmt.Errorf("left out, as what to mask in it is not known: %w", blind)
		}
		if p.kind == configText || p.kind == hookText {
			known.spare(strings.Split(p.text, "\n")...) // Metadata usually wrote the hook files
		}
	}
	return parts, known.hider()
}

func result(name, source string, get func(context.Context) (any, error)) part {
	return part{name: name, source: source, kind: jsonResult, read: func(ctx context.Context) (string, error) {
		value, err := get(ctx)
		if err != nil {
			return "", err
		}
		text, err := json.Marshal(value)
		return string(text), err
	}}
}

// configuration decodes the file as its reader does, or a secret in UTF-16 would go unrecognised.
func configuration(kind kind, name, path string) part {
	return part{name: "config/" + textfile.Printable(name), source: path, kind: kind, read: func(context.Context) (string, error) {
		text, err := textfile.Read(path)
		return strings.ReplaceAll(string(text), "\r\n", "\n"), err
	}}
}

func hookFiles(ctx context.Context, n *node.Node, patience time.Duration) (parts []part) {
	dir := n.Settings.Paths.Cfn
	paths, err := within(ctx, patience, func(context.Context) ([]string, error) { return hup.ForNode(n).ConfigFiles(dir) })
	if extra := len(paths) - 1 - mostHookFiles; extra > 0 {
		paths, err = paths[:1+mostHookFiles], fmt.Errorf("%d more hook files are left out", extra)
	}
	for _, path := range paths {
		name, _ := filepath.Rel(dir, path)
		parts = append(parts, configuration(hookText, name, path))
	}
	if err != nil {
		parts = append(parts, part{name: "config/hooks.d", source: dir, read: func(context.Context) (string, error) { return "", err }})
	}
	return parts
}

type history struct {
	Entries []state.Entry `json:"entries"`
}

type findings struct {
	Checks []doctor.Check `json:"checks"`
}

type versions struct {
	Agent           string `json:"agent"`
	Go              string `json:"go"`
	Arch            string `json:"arch"`
	Kernel          string `json:"kernel"`
	OS              string `json:"os"`
	ParallelCluster string `json:"parallelcluster,omitempty"`
}

func readVersions(paths config.Paths) versions {
	var system unix.Utsname
	_ = unix.Uname(&system)
	release, _ := textfile.Read("/etc/os-release")
	_, name, _ := strings.Cut(string(release), "PRETTY_NAME=")
	name, _, _ = strings.Cut(name, "\n")
	cookbook, _ := textfile.Read(paths.Cluster(".bootstrapped"))
	return versions{
		Agent: version.String(), Go: runtime.Version(), Arch: runtime.GOARCH, Kernel: unix.ByteSliceToString(system.Release[:]),
		OS: strings.Trim(name, `"'`), ParallelCluster: strings.TrimSpace(string(cookbook)),
	}
}

type recordFile struct {
	Name     string    `json:"name"`
	Mode     string    `json:"mode"`
	Bytes    int64     `json:"bytes"`
	Modified time.Time `json:"modified"`
}

// listRecords leaves out their content, which holds Metadata.
func listRecords(dir string) ([]recordFile, error) {
	listed := []recordFile{}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			listed = append(listed, recordFile{entry.Name(), info.Mode().String(), info.Size(), info.ModTime()})
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return listed, err
}
