// Package logs writes the Python tools' log files in the format that CloudWatch parses, and copies
// hpc-agent's own messages to the terminal or the journal. Every line is masked, and on the
// terminal its control codes are spelt out.
package logs

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/hpc-agent/hpc-agent/internal/host/supervisor"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Options configure a Set.
type Options struct {
	// Dir holds the files. Left empty, none is written.
	Dir     string
	Verbose bool
	// Console, if set, also gets the lines of Init, Hup and Agent. Under supervisord it gets only Agent's.
	Console io.Writer
	// Stamped gives the console the files' format and mode, for when it is itself a file that CloudWatch reads.
	Stamped bool
	// Brief gives the console only the progress, for a command that ends by saying how it went.
	Brief  bool
	Masker *secret.Masker
}

// Set is the loggers of one process.
type Set struct {
	Init  *zap.SugaredLogger // cfn-init.log
	Cmd   *zap.SugaredLogger // cfn-init-cmd.log
	Hup   *zap.SugaredLogger // cfn-hup.log
	Wire  *zap.SugaredLogger // cfn-wire.log
	Agent *zap.SugaredLogger // the console only

	level zap.AtomicLevel
	files []*file
}

// Open returns loggers that open their files when first used.
func Open(options Options) *Set {
	set := &Set{level: zap.NewAtomicLevel()}
	set.SetVerbose(options.Verbose)
	console, fallback := zapcore.NewNopCore(), textfile.Terminal(os.Stderr)
	if options.Console != nil {
		console = &core{set.level, options.Masker, consoleSink(options.Console), nil}
		if options.Brief {
			console = &core{set.level, options.Masker, briefSink(options.Console), nil}
		} else if options.Stamped {
			console = &core{set.level, options.Masker, fileSink(options.Console, ""), nil}
			if log, isFile := textfile.Raw(options.Console).(*os.File); isFile {
				_ = narrow(log, groupID()) // systemd creates it 0644
			}
		}
	}
	// Supervisord copies the console into a file that anyone can read, and makes a new one at each rotation.
	echo := console
	if options.Dir != "" && supervisor.IsUnder() {
		echo = zapcore.NewNopCore()
	} else if options.Console != nil {
		fallback = io.Discard // the console has what matters already
	}
	// The Python tools, logrotate and released agents leave logs that anyone can read.
	protect := sync.OnceFunc(func() { _ = Protect(options.Dir) })
	toFile := func(name, prefix string, level zapcore.LevelEnabler) zapcore.Core {
		if options.Dir == "" {
			return zapcore.NewNopCore()
		}
		target := &file{path: filepath.Join(options.Dir, name), fallback: fallback, protect: protect}
		set.files = append(set.files, target)
		return &core{level, options.Masker, fileSink(target, prefix), nil}
	}
	logger := func(cores ...zapcore.Core) *zap.SugaredLogger { return zap.New(zapcore.NewTee(cores...)).Sugar() }
	set.Init = logger(toFile("cfn-init.log", "", set.level), echo)
	set.Hup = logger(toFile("cfn-hup.log", "", set.level), echo)
	set.Cmd = logger(toFile("cfn-init-cmd.log", "P"+strconv.Itoa(os.Getpid())+" ", zap.DebugLevel))
	set.Wire = logger(toFile("cfn-wire.log", "", zap.DebugLevel))
	set.Agent = logger(console)
	return set
}

// SetVerbose switches DEBUG lines on or off.
func (s *Set) SetVerbose(verbose bool) {
	if verbose {
		s.level.SetLevel(zap.DebugLevel)
	} else {
		s.level.SetLevel(zap.InfoLevel)
	}
}

// Close closes the files. A later line opens its file again.
func (s *Set) Close() {
	for _, f := range s.files {
		f.close()
	}
}

// A sink drops its errors: a full log disk must not fail the work.
type sink func(entry zapcore.Entry, fields []zapcore.Field)

func fileSink(target io.Writer, prefix string) sink {
	return func(entry zapcore.Entry, _ []zapcore.Field) {
		line := entry.Time.AppendFormat(make([]byte, 0, 64+len(entry.Message)), "2006-01-02 15:04:05,000")
		_, _ = target.Write(fmt.Appendf(line, " %s[%s] %s\n", prefix, levelName(entry.Level), entry.Message))
	}
}

func levelName(level zapcore.Level) string {
	if level == zap.WarnLevel {
		return "WARNING"
	}
	return level.CapitalString()
}

type core struct {
	zapcore.LevelEnabler
	masker *secret.Masker
	sink   sink
	fields []zapcore.Field
}

func (c *core) With(fields []zapcore.Field) zapcore.Core {
	return &core{c.LevelEnabler, c.masker, c.sink, slices.Concat(c.fields, fields)}
}

func (c *core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c *core) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	entry.Message = c.masker.Mask(entry.Message)
	c.sink(entry, slices.Concat(c.fields, fields))
	return nil
}

func (*core) Sync() error { return nil }
