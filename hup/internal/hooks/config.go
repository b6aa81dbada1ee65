package hooks

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/hup/internal/ini"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/cloud/cfnapi"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// ConfigFiles are the files that Load reads in a folder. The first is cfn-hup.conf, which may not exist.
func ConfigFiles(dir string) ([]string, error) {
	files, err := config.HookFiles(dir)
	return append([]string{mainFile(dir)}, files...), err
}

func mainFile(dir string) string { return filepath.Join(dir, "cfn-hup.conf") }

// ConfigStamp changes whenever a folder's configuration does.
func ConfigStamp(dir string, main Main) string {
	files, _ := ConfigFiles(dir)
	return statefile.Stamp(append(files, main.CredentialFile)...)
}

// Load reads a folder such as /etc/cfn. Even with errors in the report, the Config holds the hooks that are sound.
func Load(settings config.Settings, dir string, wanted Needs) (Config, fault.Report) {
	if len(settings.Updates.ConfigSets) == 0 {
		return loadConfig(dir, needs{Needs: wanted, Stack: settings.Metadata == ""})
	}
	fromInit := !statefile.Exists(mainFile(dir)) && settings.Init.Stack != ""
	loaded, report := loadConfig(dir, needs{Needs: wanted, Stack: settings.Metadata == "" && !fromInit, BuiltIn: true})
	if fromInit {
		main := &loaded.Main
		main.Stack, main.Region, main.URL, main.Role, main.Discover = settings.Init.Stack, settings.Region, settings.Init.URL, settings.Init.Role, true
	}
	if builtIn, err := configSetsHook(settings); err != nil {
		report.Errorf(fault.Place{File: settings.File, Path: state.ConfigSetsHook}, "%v", err)
	} else {
		loaded.Hooks = slices.Insert(loaded.Hooks, 0, builtIn)
	}
	return loaded, report
}

type needs struct {
	Needs
	// Stack is false when a document stands in for CloudFormation; cfn-hup.conf is then optional.
	Stack bool
	// BuiltIn says that there is a hook even if no file has one.
	BuiltIn bool
}

func loadConfig(dir string, needs needs) (Config, fault.Report) {
	var report fault.Report
	loaded := Config{Main: loadMain(mainFile(dir), needs, &report)}
	files, err := config.HookFiles(dir)
	if err != nil {
		report.Errorf(fault.Place{}, "%v", err)
		return loaded, report
	}
	if len(files) == 0 && !needs.BuiltIn {
		loaded.NoHookFiles = true
		report.Errorf(fault.Place{}, "No hook configurations found at %s/hooks.conf or %[1]s/hooks.d", dir)
		return loaded, report
	}
	var merged ini.Config
	for _, file := range files {
		if text, err := textfile.Read(file); err != nil {
			report.Errorf(fault.Place{}, "%v", err)
		} else {
			merged.Add(file, string(text), &report)
		}
	}
	for _, section := range merged.Sections {
		if h, sound := readHook(reader{section, &report}, needs); sound {
			loaded.Hooks = append(loaded.Hooks, h)
		}
	}
	if len(loaded.Hooks) == 0 && !needs.BuiltIn {
		report.Errorf(fault.Place{File: dir}, "No valid hooks found")
	}
	return loaded, report
}

type reader struct {
	*ini.Section
	report *fault.Report
}

func (r reader) get(key string) string {
	value, err := r.Get(key)
	if err != nil {
		r.report.Errorf(r.PlaceOf(key), "%v", err)
		return ""
	}
	return value
}

func (r reader) complain(fatal bool, key, format string, args ...any) {
	if fatal {
		r.report.Errorf(r.PlaceOf(key), format, args...)
	} else {
		r.report.Warnf(r.PlaceOf(key), format, args...)
	}
}

func readHook(r reader, needs needs) (Hook, bool) {
	for _, key := range []string{"triggers", "path", "action"} {
		if !r.Has(key) {
			r.complain(needs.EveryHook, key, "No %s specified for hook %s; it is skipped%s", key, r.Name, misspelt(key, r.Keys))
			return Hook{}, false
		}
	}
	errorsBefore := len(r.report.Errors)
	h := Hook{Name: r.Name, Path: strings.TrimSpace(r.get("path")), Action: r.get("action"), RunAs: strings.TrimSpace(r.get("runas"))}
	for trigger := range strings.SplitSeq(r.get("triggers"), ",") {
		h.Triggers = append(h.Triggers, strings.TrimSpace(trigger))
	}
	if slices.Equal(h.Triggers, []string{"on.command"}) {
		r.report.Warnf(r.PlaceOf("triggers"), "on.command hooks are not supported; %s is skipped", r.Name)
		return Hook{}, false
	}
	known := []string{PostAdd, PostUpdate, PostRemove}
	fatal := needs.EveryHook && !slices.ContainsFunc(known, h.On)
	for _, trigger := range h.Triggers {
		if !slices.Contains(known, trigger) && (trigger != "" || len(h.Triggers) == 1 || fatal) {
			r.complain(fatal, "triggers", "trigger %q is unknown and never fires%s", trigger, fault.Suggest(trigger, known))
		}
	}
	if _, err := ParsePath(h.Path); err != nil {
		r.report.Errorf(r.PlaceOf("path"), "%v", err)
	}
	return h, len(r.report.Errors) == errorsBefore
}

func misspelt(wanted string, keys []string) string {
	for _, key := range keys {
		if fault.Suggest(key, []string{"triggers", "path", "action", "runas"}) == fault.Suggest(wanted, []string{wanted}) {
			return fmt.Sprintf("; is %q misspelt?", key)
		}
	}
	return ""
}

func loadMain(file string, needs needs, report *fault.Report) Main {
	main := Main{Region: awsenv.DefaultRegion, Umask: 0o022}
	text, err := textfile.Read(file)
	if errors.Is(err, fs.ErrNotExist) {
		if needs.Stack {
			report.Errorf(fault.Place{}, "Could not find main configuration at %s", file)
		}
		return main
	} else if err != nil {
		report.Errorf(fault.Place{}, "%v", err)
		return main
	}
	var parsed ini.Config
	parsed.Add(file, string(text), report)
	if section := parsed.Section("main"); section != nil {
		readMain(&main, reader{section, report}, needs)
	}
	if main.Stack == "" && needs.Stack {
		report.Errorf(fault.Place{File: file}, "[main] section must contain stack option; write [main] in lower case, and each key on a line of its own")
	}
	return main
}

func readMain(m *Main, r reader, needs needs) {
	m.Stack, m.URL, m.Role, m.CredentialFile = r.get("stack"), r.get("url"), r.get("role"), r.get("credential-file")
	if r.Has("region") {
		m.Region = strings.ToLower(r.get("region"))
	}
	if _, err := cfnapi.Endpoint(m.Region, m.URL); err != nil && m.URL != "" {
		r.complain(needs.Stack, "url", "%v", err)
	} else if err := awsenv.CheckRegion(m.Region); err != nil {
		r.complain(needs.Stack && m.URL == "", "region", "%v", err)
	}
	if strings.ContainsAny(m.Stack, "\"' \n") {
		r.complain(false, "stack", "%q is no stack name; quotes and trailing comments are part of a value", m.Stack)
	}
	const longestInterval = 366 * 24 * 60
	if minutes, err := strconv.Atoi(unquote(r.get("interval"))); err == nil && minutes >= 1 {
		m.Interval = time.Duration(min(minutes, longestInterval)) * time.Minute
	} else if r.Has("interval") {
		r.complain(needs.Resident, "interval", "Invalid interval (must be 1 minute or greater): %q", r.get("interval"))
	}
	if umask, err := strconv.ParseUint(unquote(r.get("umask")), 8, 9); err == nil {
		m.Umask = int(umask)
	} else if r.Has("umask") {
		r.complain(needs.Resident, "umask", "%q is not an octal umask such as 022", r.get("umask"))
	}
	switch word := strings.ToLower(unquote(r.get("verbose"))); {
	case slices.Contains([]string{"1", "yes", "true", "on"}, word):
		m.Verbose = true
	case r.Has("verbose") && !slices.Contains([]string{"0", "no", "false", "off"}, word):
		r.complain(true, "verbose", "%q is neither true nor false", word)
	}
}

// unquote is for numbers and booleans, where quotes can mean nothing else.
func unquote(text string) string { return strings.Trim(text, `"'`) }
