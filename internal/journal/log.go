package journal

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/host/atomicfile"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
)

// batch is one line of the log. A record in it replaces the earlier one of that name, and an empty one removes it.
type batch struct {
	Paths    map[string]entry   `json:"paths,omitempty"`
	Services map[string]service `json:"services,omitempty"`
	Commands map[string]bool    `json:"commands,omitempty"`
	Progress *Progress          `json:"progress,omitempty"`
}

func (b batch) records() int {
	records := len(b.Paths) + len(b.Services) + len(b.Commands)
	if b.Progress != nil {
		records++
	}
	return records
}

// content is the sum of the log's lines.
type content struct {
	paths    map[string]entry
	services map[string]service
	commands map[string]bool
	progress Progress
	// used is what the paths take of the limit.
	used int64
}

func newContent() content {
	return content{paths: map[string]entry{}, services: map[string]service{}, commands: map[string]bool{}}
}

func (c *content) add(b batch) {
	for path, e := range b.Paths {
		c.setPath(path, e)
	}
	for name, s := range b.Services {
		set(c.services, name, s, s == service{})
	}
	for key, begun := range b.Commands {
		set(c.commands, key, true, !begun)
	}
	if b.Progress != nil {
		c.progress = *b.Progress
	}
}

func (c *content) setPath(path string, e entry) {
	c.used += e.size() - c.paths[path].size()
	set(c.paths, path, e, e.empty())
}

func set[T any](all map[string]T, key string, value T, remove bool) {
	if remove {
		delete(all, key)
	} else {
		all[key] = value
	}
}

func note[T any](all *map[string]T, key string, value T) {
	if *all == nil {
		*all = map[string]T{}
	}
	(*all)[key] = value
}

func (j *Journal) put(path string, e entry) {
	still := e.kept()
	for _, name := range j.paths[path].kept() {
		if !slices.Contains(still, name) {
			j.unused = append(j.unused, name)
		}
	}
	j.setPath(path, e)
	note(&j.pending.Paths, path, e)
}

func (j *Journal) putService(name string, s service) {
	set(j.services, name, s, s == service{})
	note(&j.pending.Services, name, s)
}

func (j *Journal) putProgress(p Progress) {
	j.progress, j.pending.Progress = p, &p
}

// logPosition is how much of which file has been read.
type logPosition struct {
	file    fs.FileInfo
	offset  int64
	records int
	damaged bool
}

func (j *Journal) logPath() string { return filepath.Join(j.dir, "log.jsonl") }

func (j *Journal) keptPath(name string) string { return j.dir + "/kept/" + name }

func (j *Journal) line() statefile.Record[batch] {
	return statefile.Record[batch]{Path: j.logPath(), Version: 1}
}

// read takes in what has been added since the last time. It passes over a line that a kill or a full disk has torn:
// the write that such a line was to cover has not happened.
func (j *Journal) read() error {
	file, err := os.Open(j.logPath())
	if errors.Is(err, fs.ErrNotExist) {
		j.log, j.content = logPosition{}, newContent()
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if j.log.file == nil || !os.SameFile(j.log.file, info) || info.Size() < j.log.offset {
		j.log, j.content = logPosition{file: info}, newContent()
	}
	lines := bufio.NewReader(io.NewSectionReader(file, j.log.offset, info.Size()-j.log.offset))
	for {
		text, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) || len(text) == 0 {
			return ignore(err, io.EOF)
		}
		if len(text) > 1 {
			b, err := j.line().Decode(text)
			if errors.Is(err, statefile.ErrNewer) {
				return err
			}
			j.add(b)
			j.log.records, j.log.damaged = j.log.records+b.records(), j.log.damaged || err != nil
		}
		j.log.offset += int64(len(text))
	}
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// save appends the edit as one line, with at most one flush.
func (j *Journal) save() error {
	pending, unused, durable := j.pending, j.unused, j.durable
	j.pending, j.unused, j.durable = batch{}, nil, false
	if pending.records() == 0 {
		return nil
	}
	if err := j.append(pending, durable); err != nil {
		return err
	}
	for _, name := range unused {
		_ = unix.Unlink(j.keptPath(name))
	}
	const slack = 1000
	if j.log.records > 4*(len(j.paths)+len(j.commands))+slack {
		_ = j.compact() // the long log is as good
	}
	return nil
}

func (j *Journal) append(b batch, durable bool) error {
	text, err := j.line().Encode(b)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(j.logPath(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	// The line break comes first too, so that a torn line spoils no other.
	if _, err := file.Write(append([]byte{'\n'}, text...)); err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	j.unflushed = j.unflushed || j.log.file == nil
	j.log.file, j.log.offset, j.log.records = info, info.Size(), j.log.records+b.records()
	switch {
	case !durable:
		return nil
	case j.unflushed:
		j.unflushed = false
		return unix.Syncfs(int(file.Fd()))
	}
	return unix.Fdatasync(int(file.Fd()))
}

// compact rewrites the log as one line, and removes the kept files that a kill has left without a record.
func (j *Journal) compact() error {
	whole := batch{j.paths, j.services, j.commands, &j.progress}
	text, err := j.line().Encode(whole)
	if err != nil {
		return err
	}
	atomicfile.RemoveLeftovers(j.logPath())
	if err := statefile.WriteFile(j.logPath(), text, 0o600); err != nil {
		return err
	}
	// A damaged line may have named the only copy of an original.
	if !j.log.damaged {
		j.removeUnnamed()
	}
	info, err := os.Stat(j.logPath())
	j.log = logPosition{file: info, offset: int64(len(text)), records: whole.records(), damaged: j.log.damaged}
	return err
}

func (j *Journal) removeUnnamed() {
	named := map[string]bool{}
	for _, e := range j.paths {
		for _, name := range e.kept() {
			named[name] = true
		}
	}
	files, _ := os.ReadDir(j.keptPath(""))
	for _, file := range files {
		if !named[file.Name()] {
			_ = os.Remove(j.keptPath(file.Name()))
		}
	}
}
