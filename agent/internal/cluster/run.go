package cluster

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"

	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// heartbeat is the longest that a wait stays silent.
const heartbeat = time.Minute

// Runner carries changes out.
type Runner struct {
	Yes, DryRun, NoWait bool
	Poll, Timeout       time.Duration
	Answers             *bufio.Reader
	// Plan gets diffs; Progress gets questions and events.
	Plan, Progress io.Writer
	Masker         *secret.Masker
}

// Outcome is what came of a change, or would in a dry run.
type Outcome struct {
	Changed bool     `json:"changed"`
	Diff    string   `json:"diff,omitempty"`
	Losses  []string `json:"losses,omitempty"`
	Notes   []string `json:"notes,omitempty"`
}

// Run shows a change, asks if anything is lost, and takes its steps one by one.
func (r Runner) Run(ctx context.Context, change Change) (Outcome, error) {
	outcome := Outcome{Diff: r.Masker.Mask(change.Diff)}
	for _, loss := range change.Losses {
		outcome.Losses = append(outcome.Losses, r.Masker.Mask(loss))
	}
	fmt.Fprint(r.Plan, outcome.Diff)
	for _, note := range change.Notes {
		outcome.Notes = append(outcome.Notes, r.Masker.Mask(note))
		fmt.Fprintln(r.Progress, "note:", r.Masker.Mask(note))
	}
	if err := r.confirm(ctx, outcome.Losses); err != nil {
		return outcome, err
	}
	if r.DryRun {
		outcome.Changed = len(change.Steps) > 0
		return outcome, nil
	}
	var err error
	if outcome.Changed, err = r.takeAll(ctx, change); err != nil || change.Then == nil {
		return outcome, err
	}
	rest, err := change.Then(ctx)
	if err != nil {
		return outcome, err
	}
	later, err := r.Run(ctx, rest)
	return Outcome{outcome.Changed || later.Changed, outcome.Diff + later.Diff, append(outcome.Losses, later.Losses...), append(outcome.Notes, later.Notes...)}, err
}

func (r Runner) takeAll(ctx context.Context, change Change) (changed bool, err error) {
	for i := 0; err == nil && i < len(change.Steps); i++ {
		last := i == len(change.Steps)-1 && change.Then == nil
		var took bool
		took, err = r.take(ctx, change.Steps[i], last && r.NoWait)
		changed = changed || took
	}
	for i := 0; changed && i < len(change.Finally); i++ {
		step := change.Finally[i]
		if ctx.Err() != nil {
			err = errors.Join(err, errors.New(step.Otherwise))
		} else if _, failure := r.take(ctx, step.Step, false); failure != nil {
			err = errors.Join(err, failure, errors.New(step.Otherwise))
		}
	}
	return changed, err
}

func (r Runner) confirm(ctx context.Context, losses []string) error {
	if len(losses) == 0 {
		return nil
	}
	fmt.Fprintf(r.Progress, "This will be lost:\n  - %s\n", strings.Join(losses, "\n  - "))
	if r.Yes || r.DryRun {
		return nil
	}
	fmt.Fprint(r.Progress, "Go on? [y/N] ")
	answers := make(chan string, 1)
	go func() { // a read cannot be interrupted
		line, _ := r.Answers.ReadString('\n')
		answers <- line
	}()
	select {
	case <-ctx.Done():
	case answer := <-answers:
		if answer == "" {
			fmt.Fprintln(r.Progress)
			return fault.Inputf("nothing was changed: there is nobody to ask; give --yes to go on")
		}
		if answer = strings.ToLower(strings.TrimSpace(answer)); answer == "y" || answer == "yes" {
			return nil
		}
	}
	return errors.New("cancelled; nothing was changed")
}

func (r Runner) take(ctx context.Context, step Step, leave bool) (changed bool, err error) {
	ctx, cancel := fault.WithTimeout(ctx, r.Timeout)
	defer cancel()
	fmt.Fprintln(r.Progress, step.Title)
	operation, err := step.Start(ctx)
	if err != nil && ctx.Err() != nil {
		return false, fmt.Errorf("%w; the request may have been accepted: run the same command to find out", context.Cause(ctx))
	}
	if err != nil || operation == nil || leave {
		return operation != nil, err
	}
	return true, r.wait(ctx, operation)
}

func (r Runner) wait(ctx context.Context, operation Operation) error {
	start := time.Now()
	spoke := start
	say := func(text string) {
		spoke = time.Now()
		seconds := int(spoke.Sub(start).Seconds())
		fmt.Fprintf(r.Progress, "[%3dm%02ds] %s\n", seconds/60, seconds%60, r.Masker.Mask(text))
	}
	for {
		progress, err := operation(ctx)
		for _, event := range progress.Events {
			say(strings.TrimSpace(fmt.Sprintf("%-20s %s  %s", event.Status, event.Resource, event.Reason)))
		}
		if err == nil && (progress.Done || time.Since(spoke) >= heartbeat) {
			say(progress.Status)
		}
		if err == nil && progress.Done {
			return progress.Failure
		}
		if err == nil {
			err = retry.Sleep(ctx, r.Poll)
		}
		if err != nil {
			return fmt.Errorf("stopped waiting: %w\nThe operation goes on in the cloud. Run the same command to re-attach",
				cmp.Or(context.Cause(ctx), err))
		}
	}
}

// Diff is a unified diff of two documents, or "" if they only differ in the order of keys.
func Diff(what string, deployed, next *jsondoc.Value) string {
	if jsondoc.Equal(deployed, next) && sameDigits(deployed, next) {
		return ""
	}
	return udiff.Unified(what+" (deployed)", what+" (new)", template.Indented(deployed), template.Indented(next))
}

// sameDigits tells 3.1 from 3.10, which are equal as numbers but reach a resource as different strings.
func sameDigits(a, b *jsondoc.Value) bool {
	for i, item := range template.Items(a) {
		if !sameDigits(item, b.Items[i]) {
			return false
		}
	}
	for _, field := range a.Members() {
		if !sameDigits(field.Value, b.Get(field.Key)) {
			return false
		}
	}
	return template.Text(a) == template.Text(b)
}
