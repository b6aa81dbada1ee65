package state

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Name is the Target for people. Those that only the records call hooks have names of their own.
func (t Target) Name() string { return WorkName(t.String()) }

// WorkName is Name for a Target's String, as the history has it.
func WorkName(work string) string {
	switch work {
	case "hook " + ConfigSetsHook:
		return "the update"
	case "hook " + ClusterUpdate:
		return "ParallelCluster's update"
	case string(HooksFeed):
		return "updates"
	}
	return work
}

// Explain words an error for a terminal: each failure's cause, and then a line with its place. It goes by the
// text, which is all that the history and a fleet's reports have. Any other text it returns as it is.
func Explain(text string) string {
	parts := errorParts()
	var texts, failures []string
	for line := range strings.SplitSeq(parts.joined.ReplaceAllString(text, "$1\n$2"), "\n") {
		if len(texts) == 0 || parts.begins.MatchString(line) {
			texts = append(texts, line)
		} else {
			texts[len(texts)-1] += "\n" + line
		}
	}
	for _, text := range texts {
		if explained := readFailure(text).String(); !slices.Contains(failures, explained) {
			failures = append(failures, explained)
		}
	}
	return strings.Join(failures, "\n")
}

// errorPatterns match what each layer puts before an error's cause.
type errorPatterns struct{ begins, joined, lead, hook, exit, build, step, command *regexp.Regexp }

var errorParts = sync.OnceValue(func() errorPatterns {
	const (
		lead = `(the way back failed too|the last update failed): `
		hook = `(hook [^:\n]+): `
		step = `([^:/\n]+/(?:packages|groups|users|sources|files|commands|services|checks|undo|reboot)/.*?): `
	)
	return errorPatterns{
		begins: regexp.MustCompile(`^(?:` + lead + `|` + hook + `|` + step + `)`),
		// A fleet's status has a node's failures on one line.
		joined: regexp.MustCompile(`([^:\s]) (` + lead + `|hook \S+: (?:exit status|\S+/\S+/)|[^\s:/]+/commands/\S+: Command )`),
		lead:   regexp.MustCompile(`^` + lead), hook: regexp.MustCompile(`^` + hook), step: regexp.MustCompile(`^` + step),
		exit:    regexp.MustCompile(`^(exit status \d+)(?:: |\n|$)`),
		build:   regexp.MustCompile(`Error occurred during build: `),
		command: regexp.MustCompile(`^(?:Command .*? failed|check failed|(test) for Command .*?): `),
	}
})

// failure is an error's text in parts. Said is what a hook printed before its cfn-init failed.
type failure struct{ lead, hook, said, step, exit, cause string }

func readFailure(text string) (f failure) {
	parts := errorParts()
	take := func(part *regexp.Regexp) string {
		match := part.FindStringSubmatch(text)
		if match == nil {
			return ""
		}
		text = text[len(match[0]):]
		return match[1]
	}
	f.lead = take(parts.lead)
	if f.hook = take(parts.hook); f.hook != "" {
		f.exit = take(parts.exit)
	}
	if at := parts.build.FindStringIndex(text); at != nil {
		f.said, text = text[:at[0]], text[at[1]:]
	}
	if f.step = take(parts.step); f.step != "" {
		if take(parts.command) != "" {
			f.step = "the test of " + f.step
		}
		f.exit = take(parts.exit)
	}
	f.cause = text
	return f
}

func (f failure) String() string {
	cause, exit := f.said+f.cause, f.exit
	if f.cause == "" && exit != "" {
		cause, exit = f.said+exit, ""
	}
	if f.lead != "" {
		cause = f.lead + ": " + cause
	}
	place := cmp.Or(f.step, WorkName(f.hook))
	switch {
	case place == "":
		return cause
	case exit != "":
		place += " (" + exit + ")"
	}
	if f.step != "" && f.hook != "" && f.hook != "hook "+ConfigSetsHook {
		place += ", run by " + WorkName(f.hook)
	}
	return cause + "\nin " + place
}
