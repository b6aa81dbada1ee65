package record

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Earlier releases wrote commands' output into the records themselves. This file moves it out.

// endedEarly matches why a command was ended before it exited.
const endedEarly = `timed out after [\w.]+|context canceled|context deadline exceeded|\w+ signal received`

// inlineOutput matches, as its first group, the last public words of such an error.
var inlineOutput = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(exit status \d+|signalled FAILURE to [^:\n]*|` +
		`(?:^hook|failed|for Command [^\n]*?|/(?:packages|services|users|groups)/[^\n]*?): (?:` + endedEarly + `)): |` +
		`()(?:; the journal of \S+ ends: |\n\S+ ends:\n)`)
})

// moveOut returns an error's text with a mark in the place of any output that it quotes.
func (o Outputs) moveOut(text string) string {
	if text == "" {
		return text
	}
	at := inlineOutput().FindStringSubmatchIndex(text)
	if at == nil {
		return text
	}
	end := max(at[3], at[5])
	return text[:end] + o.keep(fault.Private{Text: text[end:], Output: strings.TrimLeft(text[end:], ":; \n")})
}

// MoveOutOfHook is moveOut for a hook's error, which does not begin with the name of a step.
func (o Outputs) MoveOutOfHook(text string) string {
	const label = "hook: "
	if text == "" {
		return text
	}
	return strings.TrimPrefix(o.moveOut(label+text), label)
}

// WithoutInlineOutput ends an error's text, of a hook or any other work, where it begins to quote output.
func WithoutInlineOutput(text string) string { return Outputs{}.MoveOutOfHook(text) }

// MoveOutputOut rewrites the records that quote a command's output, and touches no other. It looks each
// time, as a hook that upgrades the agent is recorded by the release that ran it.
func (f Files) MoveOutputOut(ctx context.Context) {
	if !statefile.Exists(f.Dir) && !statefile.Exists(f.SpareDir) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if release, err := f.BacklogLock.Wait(ctx, nil); err == nil {
		defer release()
	}
	o := f.Outputs
	rewrite(f.Boot, o.moveOutOfRun)
	rewrite(f.Init, o.moveOutOfRun)
	rewrite(f.Backlog, func(backlog *Backlog) {
		backlog.Stages.InitError = o.moveOut(backlog.Stages.InitError)
		for i := range backlog.Jobs {
			backlog.Jobs[i].Error = o.moveOut(backlog.Jobs[i].Error)
		}
	})
	for _, track := range []Track{f.Track, f.Timer} {
		o.moveOutOfPass(track)
	}
	for _, role := range Roles() {
		rewrite(f.Loop(role), func(loop *Loop) {
			if !loop.Process.Alive() {
				loop.Error = o.moveOut(loop.Error)
			}
		})
	}
	for _, path := range f.History {
		o.moveOutOfHistory(path)
	}
	if info, err := os.Stat(f.LastReport); err == nil && info.Mode().Perm() != 0o600 {
		_ = os.Chmod(f.LastReport, 0o600)
	}
}

// rewrite saves a record, and its spare, only if edit has changed it.
func rewrite[T any](file statefile.Record[T], edit func(*T)) {
	for _, path := range []string{file.Path, file.Spare} {
		one := statefile.Record[T]{Path: path, Version: file.Version}
		stored, err := one.Load()
		if err != nil {
			continue
		}
		before, _ := one.Encode(stored)
		edit(&stored)
		if after, _ := one.Encode(stored); !bytes.Equal(before, after) && one.Save(stored) != nil {
			_ = os.Chmod(path, 0o600) // as on a full disk
		}
	}
}

func (o Outputs) moveOutOfRun(run *Run) {
	run.Error, run.Stages.InitError = o.moveOut(run.Error), o.moveOut(run.Stages.InitError)
	for i := range run.Steps {
		step := &run.Steps[i]
		if step.Error = o.moveOut(step.Error); WithoutOutput(step.Output) != "" {
			step.Output = o.keep(fault.Private{Text: step.Output})
		}
	}
}

// moveOutOfPass leaves the record to a pass that is running.
func (o Outputs) moveOutOfPass(track Track) {
	rewrite(track.Pass, func(pass *Pass) {
		for i, hook := range pass.Hooks {
			if moved := o.MoveOutOfHook(hook.Error); moved != hook.Error && !track.PassLock.Held() {
				pass.Hooks[i].Error = moved
			}
		}
	})
}

func (o Outputs) moveOutOfHistory(path string) {
	text, _ := os.ReadFile(path)
	lines, changed := bytes.Split(text, []byte{'\n'}), false
	for i, line := range lines {
		if !bytes.Contains(line, []byte(`"error":`)) {
			continue
		}
		entry, err := historyLine().Decode(line)
		if err != nil {
			// A torn line is never shown, and may hold output.
			if !json.Valid(line) {
				lines[i], changed = nil, true
			}
			continue
		}
		moveOut := o.moveOut
		if strings.HasPrefix(entry.Work, "hook ") {
			moveOut = o.MoveOutOfHook
		}
		if moved := moveOut(entry.Error); moved != entry.Error {
			entry.Error = moved
			line, _ = historyLine().Encode(entry)
			lines[i], changed = bytes.TrimSpace(line), true
		}
	}
	if changed && statefile.WriteFile(path, bytes.Join(lines, []byte{'\n'}), 0o644) != nil {
		_ = os.Chmod(path, 0o600)
	}
}
