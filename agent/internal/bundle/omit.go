package bundle

import (
	"regexp"
	"strings"

	v1 "github.com/hpc-agent/hpc-agent/internal/state/v1"

	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// This file takes commands' text and output out of a bundle. Those can be anything, so of logs and hook files
// only what is known to be neither is kept.

// leftOut stands where a text was that may be a command's.
const leftOut = "[left out]"

// wholeMessages are log messages that hold only names, versions and numbers.
const wholeMessages = `[-*+=]+|-+(?:Starting build|Build complete|BUILD FAILED!|Command Output)-+|` +
	`Running (?:configSets:|configSet|config|action for) .+|(?:ConfigSet|Config|Command|Test for Command) \S+|ConfigSets completed|` +
	`Applying version \w+|(?:Command|Action for) \S+ succeeded|Completed successfully\.|(?:Exited with error|Test failed with) code \d+|` +
	`ignoreErrors set to true, continuing build|Step \S+ took \S+|(?:Created group|Added user|Modified user) \S+ successfully|` +
	`(?:Previous state not found|Path \S+ was removed|Data has changed from previous state); action for \S+ will be run|` +
	`Action for \S+ (?:exited with \d+|was interrupted); [\w ]+|No change in path \S+ for hook \S+|Signaling \w+|` +
	`(?:Starting|Shutting down) cfn-hup|cfn-hup processing is alive\.|Reloading the configuration|Metadata can be read again|` +
	`(?:Following|Standing by:|Waiting for|Could not read metadata:|The (?:action for \S+|update) waits:) .+|The update (?:succeeded|was interrupted)|Bootstrapping|Applying the metadata|` +
	`(?:Keeping new jobs off this node with|Released) reservation \S+|This node has acknowledged version \S+ already`

// messageStarts say what happened, before a part that may quote a command.
const messageStarts = `Error encountered during build of \S+: (?:Command \S+ failed: exit status \d+)?|Command \S+ output:|` +
	`Action for \S+(?: output:| exited with \d+)?|The update failed:|Bootstrap failed:|Nothing was applied:|The pass did not finish:|Did not finish:`

// outline keeps the time and level of each entry of a log, and the messages that are known to be safe.
func outline(log string) string {
	var (
		// A file's entry, or the journal's.
		entry  = regexp.MustCompile(`^(\d{4}-\d\d-\d\d(?: [\d:,]+ (?:P\d+ )?\[[A-Z]+\]|T[\d:+-]+ \S+ [\w-]+\[\d+\]:)) (.*)`)
		whole  = regexp.MustCompile(`^(?:` + wholeMessages + `)$`)
		start  = regexp.MustCompile(`^(?:` + messageStarts + `)`)
		failed = regexp.MustCompile(`^Command \S+ \(`)
	)
	var out strings.Builder
	omitting := false
	for line := range strings.Lines(log) {
		stamp, message := "", ""
		if found := entry.FindStringSubmatch(strings.TrimRight(line, "\r\n")); found != nil {
			stamp, message = found[1]+" ", found[2]
		}
		switch {
		case whole.MatchString(message):
		case failed.MatchString(message):
			message = failed.FindString(message) + leftOut + ") failed"
		case start.MatchString(message):
			message = strings.TrimSpace(start.FindString(message)) + " " + leftOut
		case omitting && (stamp == "" || strings.HasPrefix(message, "\t")):
			continue // one mark serves for all the lines of an output
		default:
			message = leftOut
		}
		omitting = strings.Contains(message, leftOut)
		out.WriteString(stamp + message + "\n")
	}
	return out.String()
}

// withoutActions keeps a hook file's sections and settings, each on its own line. Comments go too, as one
// may be an earlier action.
func withoutActions(file string) string {
	const keys = `triggers|path|runas|stack|region|url|role|credential-file|interval|verbose|umask`
	var (
		safe   = regexp.MustCompile(`(?i)^(?:\[[^\]]+\]|(?:` + keys + `)\s*[=:].*)$`)
		action = regexp.MustCompile(`(?i)^\s*action\s*[=:]`)
	)
	lines := strings.Split(file, "\n")
	// A line that is indented further than its action's first continues it.
	inAction, actionIndent := false, 0
	for i, line := range lines {
		text := strings.TrimSpace(line)
		indent := strings.Index(line, text)
		switch {
		case text == "":
		case text[0] == '#' || text[0] == ';':
			lines[i] = "# " + leftOut
		case inAction && indent > actionIndent:
			lines[i] = line[:indent] + leftOut
		case action.MatchString(line):
			lines[i], inAction, actionIndent = action.FindString(line)+leftOut, true, indent
		case safe.MatchString(text):
			inAction = false
		default:
			lines[i] = line[:indent] + leftOut
		}
	}
	return strings.Join(lines, "\n")
}

// dropOutput is for the records of a release, which quote output until the upgraded agent first writes them.
func dropOutput(result *jsondoc.Value) {
	for _, field := range result.Fields {
		switch {
		case !field.Value.Is(jsondoc.String) || field.Value.Text == "":
		case field.Key == "output":
			field.Value.Text = leftOut
		case field.Key == "error" || field.Key == "detail":
			field.Value.Text = v1.WithoutOutput(field.Value.Text)
		}
	}
}
