// Package mustache renders templates as chevron does, the Python library that cfn-init uses.
// It departs from the Mustache specification wherever chevron does, since templates rely on that.
package mustache

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

const maxDepth = 200

// The sigils that open a tag, and two kinds of node that have none.
const (
	literal    = 'l'
	escaped    = 'e'
	raw        = '&'
	triple     = '{'
	section    = '#'
	inverted   = '^'
	end        = '/'
	comment    = '!'
	partial    = '>'
	delimiters = '='
)

type node struct {
	kind byte
	// text is a literal's text or a tag's name.
	text     string
	children []node
	offset   int
}

type parser struct {
	template, rest string
	left, right    string
	// open holds the top level and the sections that have not ended yet.
	open []node
	// atLineStart is true before the first tag and after one that had a line to itself.
	atLineStart bool
}

func parse(template string) ([]node, error) {
	p := parser{template: template, rest: template, left: "{{", right: "}}", open: []node{{}}, atLineStart: true}
	for p.rest != "" {
		text, after, _ := strings.Cut(p.rest, p.left)
		if after == "" {
			p.add(node{kind: literal, text: text})
			break
		}
		offset := len(template) - len(after)
		p.rest = after
		if err := p.tagAfter(text, offset); err != nil {
			return nil, p.at(offset, err)
		}
	}
	if last := p.open[len(p.open)-1]; len(p.open) > 1 {
		return nil, p.at(last.offset, fmt.Errorf("section %q is never closed", last.text))
	}
	return p.open[0].children, nil
}

func (p *parser) at(offset int, err error) error {
	return fmt.Errorf("line %d of the template: %w", 1+strings.Count(p.template[:offset], "\n"), err)
}

func (p *parser) add(n node) {
	parent := &p.open[len(p.open)-1]
	parent.children = append(parent.children, n)
}

// tagAfter reads the tag that follows text, and adds both.
func (p *parser) tagAfter(text string, offset int) error {
	tag, err := p.tag()
	if err != nil {
		return err
	}
	tag.offset = offset
	if p.atLineStart = p.takeLine(text, tag.kind); p.atLineStart && tag.kind != partial {
		text = strings.TrimRight(text, " ")
	}
	if text != "" {
		p.add(node{kind: literal, text: text})
	}
	switch tag.kind {
	case escaped, raw:
		p.add(tag)
	case section, inverted:
		if p.open = append(p.open, tag); len(p.open) > maxDepth {
			return fmt.Errorf("sections are nested deeper than the limit of %d", maxDepth)
		}
	case end:
		return p.close(tag.text)
	case delimiters:
		words := strings.Split(tag.text, " ")
		if p.left, p.right = words[0], words[len(words)-1]; p.left == "" && p.rest != "" {
			return errors.New("the new delimiters are empty")
		}
	}
	return nil
}

func (p *parser) tag() (node, error) {
	name, rest, closed := strings.Cut(p.rest, p.right)
	if !closed {
		return node{}, fmt.Errorf("%s has no %s", p.left, p.right)
	} else if name == "" {
		return node{}, errors.New("a tag is empty")
	}
	kind := byte(escaped)
	if strings.IndexByte("&{#^/!>=", name[0]) >= 0 {
		kind, name = name[0], name[1:]
	}
	if kind == delimiters {
		if name, closed = strings.CutSuffix(name, "="); !closed {
			return node{}, errors.New("a change of delimiters must end with =")
		}
	}
	if kind == triple && p.left == "{{" && p.right == "}}" && strings.HasPrefix(rest, "}") {
		kind, rest = raw, rest[1:]
	}
	p.rest = rest
	return node{kind: kind, text: strings.TrimFunc(name, isSpace)}, nil
}

// takeLine reports whether a tag stands alone on its line, and if so skips the line's end.
func (p *parser) takeLine(before string, kind byte) bool {
	if kind == escaped || kind == raw {
		return false
	}
	blank := func(r rune) bool { return r != '\n' && isSpace(r) }
	before = strings.TrimRightFunc(before, blank)
	if !strings.HasSuffix(before, "\n") && (before != "" || !p.atLineStart) {
		return false
	}
	after := strings.TrimLeftFunc(p.rest, blank)
	if next, broken := strings.CutPrefix(after, "\n"); broken {
		p.rest = next
		return true
	}
	return after == ""
}

func (p *parser) close(name string) error {
	last := p.open[len(p.open)-1]
	if len(p.open) == 1 {
		return fmt.Errorf("section %q is closed but was never opened", name)
	} else if last.text != name {
		return fmt.Errorf("section %q is closed while %q is open", name, last.text)
	}
	p.open = p.open[:len(p.open)-1]
	p.add(last)
	return nil
}

// isSpace is Python's str.isspace, which also counts the four ASCII separators.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }
