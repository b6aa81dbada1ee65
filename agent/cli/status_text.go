package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// printStatus gives what is wrong, then how the node stands, and last what to do.
func printStatus(out io.Writer, judged status.Status, verbose bool) {
	writeField(out, "State", judged.State)
	for _, text := range explainErrors(judged) {
		writeField(out, "Error", text)
	}
	if judged.Undone {
		writeField(out, "Undone", "the node has taken the failed update back")
	}
	writeField(out, "Left", strings.Join(judged.Left, "\n"))
	writeField(out, "Waiting", judged.Waiting)
	hold, _, _ := strings.Cut(judged.Hold, "\n") // the rest is in Next
	writeField(out, "Hold", hold)
	writeField(out, "Drifted", strings.Join(judged.Drift, "\n"))
	writeField(out, "Step", judged.Run.Current)
	writeField(out, "Applied", judged.Applied)
	for _, result := range judged.Hooks {
		writeResult(out, result)
	}
	writeField(out, "Follower", judged.Follower)
	writeField(out, "Last poll", moment(judged.LastPoll))
	for _, step := range judged.Next() {
		writeField(out, "Next", step)
	}
	if verbose {
		printSlowest(out, judged.Run.Steps)
	}
}

// explainErrors gives a failure once, even if both a boot and an update have met it.
func explainErrors(judged status.Status) (explained []string) {
	texts := slices.Clone(judged.Errors)
	for _, step := range judged.Run.Steps {
		// A hook may have kept its cfn-init's words to itself.
		told := strings.Contains(judged.Error, step.Name) || strings.Contains(judged.Error, step.Error)
		if judged.Error != "" && !told && strings.Contains(step.Name, "/") {
			texts = append(texts, step.Name+": "+step.Error)
		}
	}
	for _, text := range texts {
		if text = state.Explain(text); !slices.Contains(explained, text) {
			explained = append(explained, text)
		}
	}
	return explained
}

// writeField leaves out one that has no value.
func writeField(out io.Writer, name, value string) {
	if value != "" {
		textfile.Hang(out, fmt.Sprintf("%-11s", name+":"), value)
	}
}

func writeResult(out io.Writer, result state.Result) {
	facts := []string{result.State}
	if failures := result.Attempt.Failures; failures == 1 {
		facts = append(facts, "1 failure")
	} else if failures > 1 {
		facts = append(facts, fmt.Sprintf("%d failures", failures))
	}
	if !result.LastRun.IsZero() {
		facts = append(facts, "last run "+relative(result.LastRun))
	}
	if !result.NextRetry.IsZero() {
		facts = append(facts, "next try "+relative(result.NextRetry))
	}
	text := strings.Join(facts, ", ")
	switch result.Source {
	case state.ConfigSetsHook:
		writeField(out, "Update", text)
	case state.ClusterUpdate:
		writeField(out, "Update", "ParallelCluster's: "+text)
	default:
		writeField(out, "Hook", result.Source+": "+text)
	}
}

func printSlowest(out io.Writer, steps []state.Step) {
	const shown, barWidth = 10, 10
	if len(steps) == 0 {
		return
	}
	var total float64
	for _, step := range steps {
		total += step.Seconds
	}
	slowest := slices.SortedStableFunc(slices.Values(steps), func(a, b state.Step) int { return cmp.Compare(b.Seconds, a.Seconds) })
	slowest = slowest[:min(shown, len(slowest))]
	fmt.Fprintf(out, "\nSlowest steps (%d of %d, %s in all):\n", len(slowest), len(steps), seconds(total))
	for _, step := range slowest {
		bar := strings.Repeat("█", int(math.Ceil(barWidth*max(0, step.Seconds)/max(slowest[0].Seconds, 1e-9))))
		textfile.Hang(out, fmt.Sprintf("%10s  %-*s  ", seconds(step.Seconds), barWidth, bar), step.Name)
	}
}

// indent lines up the later lines of text, which may be a command's raw output, under its first.
func indent(text string, columns int) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = textfile.Printable(line)
	}
	return strings.Join(lines, "\n"+strings.Repeat(" ", columns))
}

func seconds(s float64) string { return fmt.Sprintf("%.3f s", s) }

func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return fmt.Sprintf("%s (%s)", t.Local().Format(time.DateTime), relative(t))
}

func relative(t time.Time) string {
	since := time.Since(t).Round(time.Second)
	if since < 0 {
		return "in " + (-since).String()
	}
	return since.String() + " ago"
}
