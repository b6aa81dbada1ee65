// Package manualtest takes the examples out of the manual's pages, so that tests run the very text that users copy.
package manualtest

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Share is the folder in which the manual keeps a fleet's files.
const Share = "/opt/parallelcluster/shared/fleet"

// Page is a page's Markdown.
type Page string

// Blocks are the page's code blocks of one language.
func (p Page) Blocks(language string) (blocks []string) {
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(p), -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}

// Example is the first YAML block after a heading.
func (p Page) Example(t testing.TB, heading string) string {
	t.Helper()
	_, rest, _ := strings.Cut(string(p), "# "+heading+"\n")
	blocks := Page(rest).Blocks("yaml")
	require.NotEmpty(t, blocks, heading)
	return blocks[0]
}

// Document puts sections under a config's name, as the manual says to. A whole document stays as it is.
func Document(sections string) string {
	const initKey = "AWS::CloudFormation::Init:\n"
	if strings.HasPrefix(sections, initKey) {
		return sections
	}
	document := initKey + "  config:\n"
	for line := range strings.Lines(sections) {
		document += "    " + line
	}
	return document
}
