package plan

import (
	"encoding/base64"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/mustache"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// File is a file or link to put in place. It has a Link, or a Source, or else Content.
type File struct {
	Path    string
	Content string
	Link    string
	// Source is a URL or an absolute path. SHA256, if set, is what it must hash to, before any Context is applied.
	Source, SHA256 string
	// Context, if set, renders the download as a template. Content has been rendered already.
	Context        *jsondoc.Value
	Authentication string
	// Mode has the twelve permission bits. Nil keeps those of an existing file.
	Mode         *uint32
	Owner, Group string
	// Unknown says that an error or an unresolved function hides the whole entry.
	Unknown bool
	// Unresolved says that the entry holds a function. Its texts then have placeholders.
	Unresolved bool
	// UnknownMode says that the mode is such a function.
	UnknownMode bool
}

// IsCopy reports whether the source is a path on the node.
func (f *File) IsCopy() bool { return path.IsAbs(f.Source) }

func readFile(i item) File {
	file := File{Path: i.key}
	if !path.IsAbs(i.key) {
		i.errorf("the path must be absolute")
	} else if _, name := path.Split(i.key); name == "" || name == "." || name == ".." || strings.Contains(i.key, "\x00") {
		i.errorf("the path must end in a file's name")
	}
	if !i.hasKeys("content", "source", "encoding", "context", "mode", "owner", "group", "authentication") {
		file.Unknown = true
		return file
	}
	functions := len(i.d.plan.Unresolved)
	file.Owner, file.Group = i.get("owner").optional(), i.get("group").optional()
	faults := len(i.d.report.Errors)
	mode, hasMode := readMode(i.get("mode"))
	if mode&typeBits == linkType {
		if file.Link = i.get("content").text(); file.Link == "" && !i.partial() {
			i.errorf("a symbolic link needs its target as content")
		}
	} else {
		file.readBody(i)
		if hasMode {
			file.Mode = new(mode & 0o7777)
		} else if !i.get("mode").present() && !i.partial() && file.holdsSecret(i) {
			i.refusef(`holds a secret and has no mode, so every user could read it; add one, such as mode: "000600"`)
		}
	}
	file.Unknown = len(i.d.report.Errors) > faults || i.partial() && file.Content+file.Link+file.Source == ""
	file.Unresolved, file.UnknownMode = len(i.d.plan.Unresolved) > functions || i.partial(), i.get("mode").function() != ""
	return file
}

func (f *File) readBody(i item) {
	content, source, context := i.get("content"), i.get("source"), i.get("context")
	switch {
	case content.blank() && !source.blank():
		f.Source, f.SHA256 = cutDigest(source, source.text())
		if f.Source = strings.TrimSpace(f.Source); !f.IsCopy() {
			checkURL(source, f.Source)
		}
		f.Authentication = i.d.readCredentialName(i.get("authentication"))
		if !context.value.Is(jsondoc.Null) {
			f.Context = context.sketch()
		}
		return
	case content.value.Is(jsondoc.Null):
		if !i.partial() {
			i.errorf("needs content or a source")
		}
	case content.value.Is(jsondoc.String), content.function() != "" && !i.d.resolved:
		f.Content = readText(content, i.get("encoding"), context)
		checkScriptFile(content, f.Path, f.Content)
	default:
		f.Content = content.sketch().OneLine()
	}
	if !source.blank() {
		source.warnf("ignored because content is set")
	}
}

func readText(content, encoding, context item) string {
	text := content.sketch().Text
	name, _ := encoding.value.Scalar()
	if !encoding.unresolved() && !encoding.blank() && name != "base64" && name != "plain" {
		encoding.warnf(`%s is taken as plain; the encodings are "plain" and "base64"`, encoding.value.OneLine())
	}
	switch {
	case name == "base64":
		if !context.blank() {
			context.warnf("ignored because the content is base64")
		}
		return decodeContent(content, text)
	case context.value.Is(jsondoc.Null) || content.d.rendered > mustache.MaxSize:
		return text
	case context.partial() && context.holdsFunctions():
		return text // its names cannot be known
	}
	return renderContent(content, text, context)
}

func decodeContent(content item, text string) string {
	if function, argument := template.Function(content.value); function == "Fn::Base64" {
		return content.d.template.Sketch(argument).Text
	} else if function != "" {
		return text
	}
	decoded, err := decodeBase64(text)
	if err != nil {
		content.errorf("%v", err)
	}
	if d := content.d; slices.ContainsFunc(d.plan.Secrets, func(value string) bool { return value != "" && strings.Contains(text, value) }) {
		d.plan.Secrets = append(d.plan.Secrets, decoded)
	}
	return decoded
}

func renderContent(content item, text string, context item) string {
	values := context.sketch()
	rendered, undefined, err := mustache.RenderChecked(text, values)
	if content.d.rendered += len(rendered); content.d.rendered > mustache.MaxSize {
		content.errorf("the templates together render to more than the limit of %d MiB", mustache.MaxSize>>20)
	}
	switch {
	case err != nil && content.function() != "":
		return text // a placeholder may stand for the part that is missing
	case err != nil:
		content.errorf("%v", err)
	case values != context.value:
		rendered = template.UnescapePlaceholders(rendered)
	}
	warnOfUndefinedNames(content, undefined)
	return rendered
}

// decodeBase64 is as lenient as Python: it skips stray characters, and stops at complete padding.
func decodeBase64(text string) (string, error) {
	digits, padding := make([]byte, 0, len(text)), 0
	for _, c := range []byte(text) {
		if c >= 'A' && c <= 'Z' || c >= 'a' && c <= 'z' || c >= '0' && c <= '9' || c == '+' || c == '/' {
			digits, padding = append(digits, c), 0
		} else if c == '=' && len(digits)%4 >= 2 {
			if padding++; (len(digits)+padding)%4 == 0 {
				break
			}
		}
	}
	if (len(digits)+padding)%4 != 0 {
		return "", errors.New("not valid base64: it is cut short, or lacks its = padding")
	}
	decoded, err := base64.RawStdEncoding.AppendDecode(nil, digits)
	return string(decoded), err
}
