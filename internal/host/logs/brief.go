package logs

import (
	"fmt"
	"io"
	"regexp"
	"sync"

	"go.uber.org/zap/zapcore"
)

// briefSink shows progress to someone who watches a command. It leaves to the files the lines that are there
// for the sake of Python's tools, and the failures that the command's own last words give.
func briefSink(console io.Writer) sink {
	filed := regexp.MustCompile(`(?s)^(?:-{5}|Running configSet|ConfigSets completed|Command .*\) failed$|Error encountered during build|` +
		`Data has changed|Previous state not found|The update failed)`)
	var mu sync.Mutex
	var last string
	return func(entry zapcore.Entry, _ []zapcore.Field) {
		mu.Lock()
		defer mu.Unlock()
		// A line may go to two logs.
		if entry.Message != last && !filed.MatchString(entry.Message) {
			last = entry.Message
			fmt.Fprintln(console, entry.Message)
		}
	}
}
