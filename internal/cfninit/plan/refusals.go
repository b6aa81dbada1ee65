package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// This file finds what the Python cfn-init accepts, although a step is then lost or a wrong value written.

// refusef records a fault that is a warning for cfn-init, and an error for `once` and `fleet publish`.
func (i item) refusef(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	i.d.plan.Refused = append(i.d.plan.Refused, fault.Finding{Place: i.at, Message: message})
	i.warnf("%s (once and fleet publish refuse this)", message)
}

// isSlipFor reports whether a key differs from the known one only by its case and a letter or two.
func isSlipFor(key, known string) bool {
	const mostSlips = 2
	key = strings.TrimSpace(key)
	return len(key) <= len(known)+mostSlips && levenshtein.ComputeDistance(strings.ToLower(key), strings.ToLower(known)) <= mostSlips
}

// checkSectionKeys refuses an unknown key of a config if it has entries, or nearly has a section's name.
// Any other, such as a comment, gets a warning.
func checkSectionKeys(config item) {
	for _, field := range config.value.Members() {
		if config.recordMacro(field) || slices.Contains(sectionKeys(), field.Key) {
			continue
		}
		unknown, suggestion := config.member(field), fault.Suggest(field.Key, sectionKeys())
		// Our own names are too short for this: "todo" and "info" are two letters from "undo".
		isSlip := slices.ContainsFunc(pythonSections(), func(section string) bool { return isSlipFor(field.Key, section) })
		if !unknown.blank() && (isSlip || field.Value.Is(jsondoc.Map)) {
			unknown.refusef("unknown section, never applied%s", suggestion)
		} else {
			unknown.warnf("unknown key, ignored%s", suggestion)
		}
	}
}

// checkStraySections finds sections that stand beside the Init key, or without it as in .ebextensions.
// Data for hooks may have a key such as "users" too, so only what plainly holds steps is refused.
func checkStraySections(parent item) {
	isSection := func(field jsondoc.Field) bool {
		return slices.Contains(sectionKeys(), field.Key) && len(field.Value.Members()) > 0
	}
	for _, field := range parent.value.Members() {
		stray, inner := parent.member(field), field.Value.Members()
		report := stray.warnf
		if hasSteps(field) || slices.ContainsFunc(inner, hasSteps) {
			report = stray.refusef
		}
		switch {
		case isSection(field):
			report("never applied: it belongs under %s and then %s", InitKey, defaultConfig)
		case field.Key == setsKey, field.Key == defaultConfig && slices.ContainsFunc(inner, isSection):
			report("never applied: it belongs under %s", InitKey)
		}
	}
}

// hasSteps reports whether a field is a section with an entry that cfn-init would take.
func hasSteps(section jsondoc.Field) bool {
	return slices.ContainsFunc(section.Value.Members(), func(entry jsondoc.Field) bool {
		switch Section(section.Key) {
		case Packages:
			return slices.Contains(packageManagers(), entry.Key) && entry.Value.Is(jsondoc.Map)
		case Sources:
			return path.IsAbs(entry.Key)
		case Files:
			return entry.Value.Get("content") != nil || entry.Value.Get("source") != nil
		case Commands, Checks:
			return entry.Value.Get("command") != nil
		case Services:
			return entry.Key == Systemd || entry.Key == SysVInit
		default:
			return false
		}
	})
}

const dynamicReference = "resolve:"

func checkDynamicReferences(i item) {
	if !holdsText(i.value, "{{"+dynamicReference) {
		return // spares a boot the cost of naming every place
	}
	template.Walk(i.value, i.at, func(v *jsondoc.Value, at fault.Place) {
		for _, service := range []string{"ssm", "ssm-secure", "secretsmanager"} {
			if start := "{{" + dynamicReference + service + ":"; strings.Contains(v.Text, start) {
				item{d: i.d, at: at}.refusef("CloudFormation does not resolve a dynamic reference (%s...}}) in Metadata; fetch the value in a command", start)
			}
		}
	})
}

func holdsText(v *jsondoc.Value, text string) bool {
	return v != nil && (strings.Contains(v.Text, text) ||
		slices.ContainsFunc(v.Items, func(item *jsondoc.Value) bool { return holdsText(item, text) }) ||
		slices.ContainsFunc(v.Fields, func(field jsondoc.Field) bool { return holdsText(field.Value, text) }))
}
