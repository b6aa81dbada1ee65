package state

import (
	"cmp"
	"regexp"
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
	}
	return work
}

// Explain words an error for a terminal: each failure's cause, and then a line with its place. It goes by the
// text, which is all that the history and a fleet's reports have. Any other text it returns as it is.
func Explain(text string) string {
	var failures []string
	start, end := 0, 0
	for line := range strings.Lines(text) {
		if end > 0 && errorParts().begins.MatchString(line) {
			failures, start = append(failures, readFailure(text[start:end-1]).String()), end
		}
		end += len(line)
	}
	return strings.Join(append(failures, readFailure(text[start:]).String()), "\n")
}

// errorPatterns match what each layer puts before an error's cause.
type errorPatterns struct{ begins, lead, hook, exit, build, step, command *regexp.Regexp }

var errorParts = sync.OnceValue(func() errorPatterns {
	const (
		lead = `(the way back failed too|the last update failed): `
		hook = `(hook [^:\n]+): `
		step = `([^:/\n]+/(?:packages|groups|users|sources|files|commands|services|checks|undo|reboot)/.*?): `
	)
	return errorPatterns{
		begins: regexp.MustCompile(`^(?:` + lead + `|` + hook + `|` + step + `)`),
		lead:   regexp.MustCompile(`^` + lead), hook: regexp.MustCompile(`^` + hook), step: regexp.MustCompile(`^` + step),
		exit:    regexp.MustCompile(`^(exit status \d+)(?:: |\n|$)`),
		build:   regexp.MustCompile(`(?m)^Error occurred during build: `),
		command: regexp.MustCompile(`^(?:Command .*? failed|(test) for Command .*?): `),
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
	f.hook = take(parts.hook)
	f.exit = take(parts.exit)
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
	cause, exit := strings.TrimSuffix(f.said+f.cause, "\n"), f.exit
	if f.cause == "" && exit != "" {
		cause, exit = f.said+exit, ""
	}
	if f.lead != "" {
		cause = f.lead + ": " + cause
	}
	place := cmp.Or(f.step, WorkName(f.hook))
	switch {
	case place == "" && exit == "":
		return cause
	case place == "":
		return cause + "\n(" + exit + ")"
	case exit != "":
		place += " (" + exit + ")"
	}
	if f.step != "" && f.hook != "" && f.hook != "hook "+ConfigSetsHook {
		place += ", run by " + WorkName(f.hook)
	}
	return cause + "\nin " + place
}
