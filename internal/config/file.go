package config

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// fileReader lays the config file over settings.
type fileReader struct {
	settings *Settings
	atBoot   bool
	report   fault.Report
}

// A setter takes one key's value, which is never null.
type setter func(value *jsondoc.Value, at fault.Place)

func (r *fileReader) read(document *jsondoc.Value) {
	if document.Is(jsondoc.Null) {
		return
	}
	s := r.settings
	r.section(map[string]setter{
		"version":     r.scalar(checkVersion),
		"region":      r.lowered(&s.Region),
		"timeout":     r.duration(&s.Timeout),
		"interval":    r.duration(&s.Interval),
		"loop":        r.choice(&s.Loop, Auto, Service, Off),
		"max_retries": r.count(&s.MaxRetries),
		"metadata":    r.location(&s.Metadata),
		"node_id":     r.text(&s.NodeID),
		"init": r.section(map[string]setter{
			"stack": r.text(&s.Init.Stack), "resource": r.text(&s.Init.Resource),
			"configsets": r.list(&s.Init.ConfigSets, strings.TrimSpace),
			"signal":     r.text(&s.Init.Signal), "role": r.text(&s.Init.Role), "url": r.text(&s.Init.URL),
		}),
		"install": r.section(map[string]setter{
			"helpers": r.helpers(&s.Install), "version": r.text(&s.Install.Version),
			"source": r.location(&s.Install.Source), "sha256": r.digest(&s.Install.SHA256),
			"python": r.text(&s.Install.Python), "python_version": r.text(&s.Install.PythonVersion),
			"link_dirs": r.list(&s.Install.LinkDirs, r.resolve), "timer": r.choice(&s.Install.Timer, Replace, Keep),
		}),
		"updates": r.section(map[string]setter{
			"configsets": r.list(&s.Updates.ConfigSets, spellQueueSet), "when": r.choice(&s.Updates.When, Now, Idle),
			"settle": r.durationOrZero(&s.Updates.Settle), "journal_limit": r.size(&s.Updates.JournalLimit),
			"on_failure": r.onFailure(&s.Updates), "reboot": r.flag(&s.Updates.Reboot),
		}),
		"paths": r.section(map[string]setter{
			"etc": r.location(&s.Paths.Etc), "scripts": r.location(&s.Paths.Scripts), "pyenv": r.location(&s.Paths.Pyenv),
			"chef": r.location(&s.Paths.Chef), "cfn": r.location(&s.Paths.Cfn), "state": r.location(&s.Paths.State),
			"log": r.location(&s.Paths.Log), "run": r.location(&s.Paths.Run), "systemd": r.location(&s.Paths.Systemd),
		}),
		"fleet": r.section(map[string]setter{
			"doorbell": r.doorbell(&s.Fleet.Doorbell), "safety_interval": r.duration(&s.Fleet.SafetyInterval),
			"reports": r.reports(&s.Fleet.Reports),
		}),

		"metrics_file": r.metricsFile(&s.MetricsFile),
	})(document, fault.Place{File: s.File, Line: document.Line})
	s.Install.Configured = slices.ContainsFunc(document.Fields, func(f jsondoc.Field) bool { return keyName(f) == "install" })
}

// forgive turns the errors in keys that have a safe default into warnings.
func (r *fileReader) forgive() {
	r.report.Errors = slices.DeleteFunc(r.report.Errors, func(finding fault.Finding) bool {
		key, _, _ := strings.Cut(strings.ToLower(finding.Path), ".")
		if slices.Contains([]string{"", "version", "paths", "metadata", "node_id"}, key) {
			return false
		}
		r.report.Warnings = append(r.report.Warnings, finding)
		return true
	})
}

func keyName(field jsondoc.Field) string { return strings.ToLower(strings.TrimSpace(field.Key)) }

func (r *fileReader) section(keys map[string]setter) setter {
	return func(value *jsondoc.Value, at fault.Place) {
		if !value.Is(jsondoc.Map) {
			r.report.Errorf(at, "expected lines of the form `key: value`, found %s", value.Kind)
		}
		lines := map[string]int{}
		for _, field := range value.Fields {
			place := at.Key(field.Key, field.Line)
			if earlier := cmp.Or(field.Replaces, lines[keyName(field)]); earlier > 0 {
				r.report.Errorf(place, "is also set on line %d; keep one, or merge them", earlier)
			}
			lines[keyName(field)] = field.Line
			set, known := keys[keyName(field)]
			if !known {
				complain := r.report.Errorf
				if r.atBoot {
					complain = r.report.Warnf
				}
				complain(place, "unknown key%s", fault.Suggest(field.Key, slices.Sorted(maps.Keys(keys))))
			} else if !field.Value.Is(jsondoc.Null) {
				set(field.Value, place)
			}
		}
	}
}

// scalar hands over the text as it was typed, so that `off` and `3.10` stay what they look like.
// Empty text leaves the default.
func (r *fileReader) scalar(take func(text string) error) setter {
	return func(value *jsondoc.Value, at fault.Place) {
		text, ok := value.Scalar()
		if !ok {
			r.report.Errorf(at, "expected a single value, found %s", value.Kind)
		} else if text = strings.TrimSpace(cmp.Or(value.Bare, text)); text != "" {
			if err := take(text); err != nil {
				r.report.Errorf(at, "%v", err)
			}
		}
	}
}

func (r *fileReader) converted(target *string, convert func(string) string) setter {
	return r.scalar(func(text string) error { *target = convert(text); return nil })
}

func (r *fileReader) text(target *string) setter     { return r.converted(target, strings.TrimSpace) }
func (r *fileReader) lowered(target *string) setter  { return r.converted(target, strings.ToLower) }
func (r *fileReader) location(target *string) setter { return r.converted(target, r.resolve) }

// resolve reads a relative path from the config file's folder, as hooks and services run elsewhere.
func (r *fileReader) resolve(location string) string {
	if strings.Contains(location, "://") {
		return location
	}
	if filepath.IsAbs(location) {
		return filepath.Clean(location)
	}
	return filepath.Join(filepath.Dir(r.settings.File), location)
}

func (r *fileReader) doorbell(target *string) setter {
	return r.converted(target, func(text string) string {
		switch strings.ToLower(text) {
		case Off, "false", "no":
			return Off
		case Auto, "on", "true", "yes":
			return Auto
		}
		return r.resolve(text)
	})
}

func (r *fileReader) reports(target *string) setter {
	return r.converted(target, func(text string) string {
		if strings.EqualFold(text, Auto) {
			return Auto
		}
		return r.resolve(text)
	})
}

// metricsFile only warns, as a fault in monitoring must not stop a boot.
func (r *fileReader) metricsFile(target *string) setter {
	return func(value *jsondoc.Value, at fault.Place) {
		r.scalar(func(text string) error {
			switch {
			case slices.Contains([]string{Off, "false", "no"}, strings.ToLower(text)):
			case strings.Contains(text, "://"):
				r.report.Warnf(at, "ignored: it must be a file on this node")
			case !strings.HasSuffix(text, ".prom"):
				r.report.Warnf(at, "node_exporter reads only files whose names end in .prom")
				fallthrough
			default:
				*target = r.resolve(text)
			}
			return nil
		})(value, at)
	}
}

func (r *fileReader) onFailure(target *Updates) setter {
	return func(value *jsondoc.Value, at fault.Place) {
		word, _ := value.Scalar()
		target.OnFailureChosen = strings.EqualFold(word, Hold) || strings.EqualFold(word, Release)
		r.choice(&target.OnFailure, Release, Hold)(value, at)
	}
}

func (r *fileReader) choice(target *string, choices ...string) setter {
	return r.scalar(func(text string) error {
		word := strings.ToLower(text)
		if word == "false" {
			word = Off // what a YAML 1.1 tool makes of it
		}
		if !slices.Contains(choices, word) {
			return fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
		}
		*target = word
		return nil
	})
}

func (r *fileReader) flag(target *bool) setter {
	return r.scalar(func(text string) error {
		word := strings.ToLower(strings.TrimSpace(text))
		*target = slices.Contains([]string{"true", "yes", "on"}, word)
		if !*target && !slices.Contains([]string{"false", "no", "off"}, word) {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		return nil
	})
}

func (r *fileReader) helpers(target *Install) setter {
	return func(value *jsondoc.Value, at fault.Place) {
		target.HelpersChosen = !value.Empty()
		r.choice(&target.Helpers, Python, Native)(value, at)
	}
}

func (r *fileReader) duration(target *time.Duration) setter {
	return r.scalar(func(text string) error {
		d, err := ParseDuration(text)
		if err == nil {
			*target = d
		}
		return err
	})
}

func (r *fileReader) durationOrZero(target *time.Duration) setter {
	return r.scalar(func(text string) error {
		if d, err := time.ParseDuration(strings.TrimSpace(text)); err == nil && d == 0 {
			*target = 0
			return nil
		}
		d, err := ParseDuration(text)
		if err != nil {
			return fmt.Errorf("%q is not a duration, such as 0, 10s, 2m or plain seconds", text)
		}
		*target = d
		return nil
	})
}

// size reads 500MiB, 2G and the like. Every unit is a power of 1024, as for du.
func (r *fileReader) size(target *int64) setter {
	return r.scalar(func(text string) error {
		spelling := strings.ToLower(strings.Join(strings.Fields(text), ""))
		digits := strings.TrimRight(spelling, "kmgtib")
		unit := strings.TrimSuffix(strings.TrimSuffix(spelling[len(digits):], "b"), "i")
		power := slices.Index([]string{"k", "m", "g", "t"}, unit) + 1
		number, err := strconv.ParseFloat(digits, 64)
		bytes := number * math.Pow(1024, float64(power))
		if inRange := bytes >= 1 && bytes < math.MaxInt64; err != nil || power == 0 || !inRange {
			return fmt.Errorf("%q is not a size such as 500MiB or 2GiB", text)
		}
		*target = int64(bytes)
		return nil
	})
}

func (r *fileReader) count(target *int) setter {
	return r.scalar(func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 {
			return fmt.Errorf("%q is not a whole number of 0 or more", text)
		}
		*target = n
		return nil
	})
}

func (r *fileReader) digest(target *string) setter {
	return r.scalar(func(text string) error {
		if raw, err := hex.DecodeString(text); err != nil || len(raw) != 32 {
			return fmt.Errorf("%q is not a SHA-256 of 64 hex digits", text)
		}
		*target = strings.ToLower(text)
		return nil
	})
}

// list takes a YAML list, or one value with commas as on the command line.
func (r *fileReader) list(target *[]string, convert func(string) string) setter {
	return func(value *jsondoc.Value, at fault.Place) {
		var items []string
		add := r.scalar(func(text string) error {
			for item := range strings.SplitSeq(text, ",") {
				if item = strings.TrimSpace(item); item != "" {
					items = append(items, convert(item))
				}
			}
			return nil
		})
		if !value.Is(jsondoc.List) {
			add(value, at)
		}
		for _, item := range value.Items {
			add(item, at)
		}
		if len(items) > 0 {
			*target = items
		}
	}
}

func checkVersion(text string) error {
	if text != strconv.Itoa(Version) {
		return fmt.Errorf("this hpc-agent reads format %d, not %q; the archive's version is install.version", Version, text)
	}
	return nil
}

// ParseDuration reads `90s`, `30m`, `1h30m` or plain seconds. The result is positive.
func ParseDuration(text string) (time.Duration, error) {
	spelling := strings.ToLower(strings.Join(strings.Fields(text), ""))
	if seconds, err := strconv.ParseFloat(spelling, 64); err == nil && !math.IsNaN(seconds) && spelling == strings.TrimSpace(text) {
		spelling += "s"
	}
	d, err := time.ParseDuration(spelling)
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("%q is not a duration above zero, such as 90s, 30m or plain seconds", text)
	}
	return d, nil
}
