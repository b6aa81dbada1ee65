package state

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// Outputs holds the private parts of errors, in a folder that only its owner can open. In a record, which
// anyone may read, a mark stands in the place of each. The file named in a mark has the part's text, and
// the one with logSuffix added has the command's longer output.
type Outputs struct {
	// parents are the state folder and the run folder.
	parents [2]string
	// salt keeps a mark from confirming a guess at the text.
	salt      string
	unwritten *sync.Map
}

const (
	outputFolder = "output"
	markPrefix   = " [output "
	logSuffix    = ".log"
)

var markPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(` \[output ([0-9a-f]{16})\]`) })

// marks gives the start and end of each mark in text, followed by those of its file's name.
func marks(text string) [][]int {
	if !strings.Contains(text, markPrefix) {
		return nil
	}
	return markPattern().FindAllStringSubmatchIndex(text, -1)
}

// Keep stores err's private parts, and returns the masked text for a record.
func (o Outputs) Keep(err error, masker *secret.Masker) string {
	text := fault.Redact(err, func(part fault.Private) string {
		return o.Put(fault.Private{Text: masker.Mask(part.Text), Output: masker.Mask(part.Output)})
	})
	// A short secret could spoil a mark, so only the text around them is masked.
	var masked strings.Builder
	done := 0
	for _, at := range marks(text) {
		masked.WriteString(masker.Mask(text[done:at[0]]) + text[at[0]:at[1]])
		done = at[1]
	}
	return masked.String() + masker.Mask(text[done:])
}

func (o Outputs) name(part fault.Private) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(o.salt+part.Text+"\x00"+part.Output)))
}

// Hold is Put for a reader: the mark is good only in this process.
func (o Outputs) Hold(part fault.Private) string {
	o.unwritten.Store(o.name(part), part.Text)
	return markPrefix + o.name(part) + "]"
}

// Put returns the part's mark, or "" if no folder can take it.
func (o Outputs) Put(part fault.Private) string {
	name := o.name(part)
	for _, parent := range o.parents {
		if parent != "" && o.store(filepath.Join(parent, outputFolder, name), part) == nil {
			return markPrefix + name + "]"
		}
	}
	return ""
}

func (o Outputs) store(path string, part fault.Private) error {
	now := time.Now()
	if os.Chtimes(path, now, now) == nil && (part.Output == "" || os.Chtimes(path+logSuffix, now, now) == nil) {
		return nil // one failure goes into several records
	}
	if err := statefile.MakeDir(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	o.sweep(filepath.Dir(path))
	if part.Output != "" {
		if err := statefile.WriteFile(path+logSuffix, []byte(part.Output), 0o600); err != nil {
			return err
		}
	}
	return statefile.WriteFile(path, []byte(part.Text), 0o600)
}

// sweep removes the files that no record names. The history keeps a part's text, but not its longer output.
func (o Outputs) sweep(folder string) {
	// A newer file's record may be about to be written.
	const grace = 10 * time.Minute
	entries, _ := os.ReadDir(folder)
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool {
		info, err := entry.Info()
		return err != nil || time.Since(info.ModTime()).Abs() < grace
	})
	if len(entries) == 0 {
		return
	}
	named := o.named()
	for _, entry := range entries {
		if !named[entry.Name()] {
			_ = os.Remove(filepath.Join(folder, entry.Name()))
		}
	}
}

func (o Outputs) named() map[string]bool {
	named := map[string]bool{}
	for _, parent := range o.parents {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			kind := filepath.Ext(entry.Name())
			if kind != ".json" && kind != ".jsonl" {
				continue
			}
			text, _ := statefile.ReadFile(filepath.Join(parent, entry.Name()))
			for _, at := range marks(string(text)) {
				name := string(text[at[2]:at[3]])
				named[name] = true
				named[name+logSuffix] = named[name+logSuffix] || kind == ".json"
			}
		}
	}
	return named
}

func (o Outputs) read(name string) string {
	if text, held := o.unwritten.Load(name); held {
		return fmt.Sprint(text)
	}
	for _, parent := range o.parents {
		if text, err := statefile.ReadFile(filepath.Join(parent, outputFolder, name)); err == nil {
			return string(text)
		}
	}
	return ""
}

// Err turns a record's text back into an error, with the private parts that this process may read.
func (o Outputs) Err(text string) error {
	found := marks(text)
	if len(found) == 0 {
		return errors.New(text)
	}
	at := found[len(found)-1]
	name := text[at[2]:at[3]]
	err := fault.WithPrivate(o.Err(text[:at[0]]), fault.Private{Text: o.read(name), Output: o.read(name + logSuffix)})
	return fmt.Errorf("%w%s", err, text[at[1]:])
}

// Reveal is a record's text with the private parts that this process may read.
func (o Outputs) Reveal(text string) string { return replaceMarks(text, o.read) }

// Hides reports whether a record's text has private parts that this process is not allowed to read.
func (o Outputs) Hides(text string) bool {
	return os.Geteuid() != 0 && len(marks(text)) > 0 && o.Reveal(text) == WithoutOutput(text)
}

// WithoutOutput is the public form of a record's text.
func WithoutOutput(text string) string {
	return replaceMarks(text, func(string) string { return "" })
}

func replaceMarks(text string, with func(name string) string) string {
	for _, at := range slices.Backward(marks(text)) {
		text = text[:at[0]] + with(text[at[2]:at[3]]) + text[at[1]:]
	}
	return text
}

// Log is what the commands behind a record's text printed, if this process may read it.
func (o Outputs) Log(text string) string {
	var log strings.Builder
	for _, at := range marks(text) {
		if output := o.read(text[at[2]:at[3]] + logSuffix); output != "" {
			log.WriteString(strings.TrimSuffix(output, "\n") + "\n")
		}
	}
	return log.String()
}
