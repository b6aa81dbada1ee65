package bundle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/hpc-agent/hpc-agent/internal/host/logs"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
)

// readAhead is how much of a log is read. What is over longestPart shows where the entry at the cut begins.
const readAhead = 2 * longestPart

func logTails(n *node.Node) (parts []part) {
	dir := n.Settings.Paths.Log
	file := func(path string, kind kind) {
		parts = append(parts, part{name: "logs/" + filepath.Base(path), source: path, kind: kind, read: func(context.Context) (string, error) {
			text, err := tail(path, readAhead)
			if err == nil && len(text) < longestPart {
				rotated, _ := tail(path+".1", readAhead-len(text))
				text = rotated + text
			}
			if kind == wireTail {
				text = statusLines(text)
			}
			return text, err
		}})
	}
	for _, name := range []string{"cfn-init.log", "cfn-init-cmd.log", "cfn-hup.log", logs.TimerLog} {
		file(filepath.Join(dir, name), logTail)
	}
	file(filepath.Join(dir, "cfn-wire.log"), wireTail)
	args := strings.Fields("journalctl --unit hpc-agent --lines 2000 --output short-iso --no-pager --quiet")
	return append(parts, part{name: "logs/journal.log", source: strings.Join(args, " "), kind: logTail, read: func(ctx context.Context) (string, error) {
		if _, err := exec.LookPath(args[0]); err != nil {
			return "", fs.ErrNotExist
		}
		var out strings.Builder
		err := n.Runner.Run(ctx, proc.Command{Args: args, Stdout: &out})
		return lastLines(out.String(), readAhead), err
	}})
}

// tail is the whole lines among a file's last bytes.
func tail(path string, limit int) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return "", errors.Join(err, fmt.Errorf("%s is not a regular file", path))
	}
	withBreak := int64(limit) + 1
	text, err := io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-withBreak), withBreak))
	return lastLines(string(text), limit), err
}

// statusLines keeps each reply's status and URL. Headers and bodies can hold cookies and session tokens,
// as when S3 quotes a request that it refuses.
func statusLines(wire string) string {
	var kept strings.Builder
	for line := range strings.Lines(wire) {
		if status, _, found := strings.Cut(line, " [headers: "); found && strings.Contains(status, "] Response: ") {
			kept.WriteString(status + "\n")
		}
	}
	return kept.String()
}

// withoutCommands takes a failed command's text out of a log. It is Metadata, and may be of a version
// that the node no longer stores.
func withoutCommands(log string) string {
	dated := regexp.MustCompile(`(?m)^\d{4}-\d\d-\d\d[ T]\d\d:`)
	command := regexp.MustCompile(`(?s)^([^\n]*?Command [^\n]+? \().*(\) failed\r?\n)`)
	var out strings.Builder
	from := 0
	for _, next := range append(dated.FindAllStringIndex(log, -1), []int{len(log)}) {
		entry := log[from:next[0]]
		if from = next[0]; strings.Contains(entry, ") failed") {
			entry = command.ReplaceAllString(entry, "${1}"+hiddenMetadata+"${2}")
		}
		out.WriteString(entry)
	}
	return out.String()
}
