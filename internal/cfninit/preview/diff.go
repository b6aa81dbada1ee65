package preview

import (
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/hpc-agent/hpc-agent/internal/text/secret"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

const (
	privateNote     = "; no diff, as others cannot read it"
	shortSecretNote = "; no diff, as it may hold a secret that is too short to mask"
)

// change is one write of a path.
type change struct {
	path      string
	old, next version
}

func (p Previewer) compare(path string, old, next version) (summary, diff string) {
	step, known := p.compared[change{path, old, next}]
	if !known {
		step.Summary, step.Diff = p.describeChange(path, old, next)
		p.compared[change{path, old, next}] = step
	}
	return step.Summary, step.Diff
}

func (p Previewer) describeChange(path string, old, next version) (summary, diff string) {
	verb, before := "replace", path
	if !old.exists {
		verb, before = "create", os.DevNull
	}
	private := next.mode&readableByOthers == 0 || old.exists && old.mode&readableByOthers == 0 || behindClosedFolder(path)
	switch {
	case old.hidden != "":
		return "write; no diff, as " + old.hidden, ""
	case old.exists && !old.isLink && old.content == next.content:
		return "keep the content", ""
	case next.unknownMode && !p.ShowPrivate:
		return verb + "; no diff, as its mode is unresolved", ""
	case private && !p.ShowPrivate:
		return verb + privateNote, ""
	}
	why, diff := p.diffTexts(before, path, old.content, next.content)
	return verb + why, diff
}

// diffTexts returns a diff without secrets, or else why there is none.
func (p Previewer) diffTexts(oldName, nextName, old, next string) (why, diff string) {
	if !isText(old) || !isText(next) {
		return "; no diff, as it is large or not text", ""
	}
	// Masking comes first, as a diff would break up a secret of several lines.
	masked := p.Masker.Mask(next)
	if p.holdsSecret(masked) {
		return shortSecretNote, ""
	}
	diff = udiff.Unified(oldName, nextName, p.Masker.Mask(old), masked)
	if p.holdsSecret(next) || strings.Contains(next, template.SecretPlaceholder) {
		diff = maskRemoved(diff)
	}
	return "", diff
}

func (p Previewer) holdsSecret(text string) bool {
	return slices.ContainsFunc(p.secrets, func(value string) bool { return value != "" && strings.Contains(text, value) })
}

// maskRemoved is for a file with a secret, whose earlier value nobody can recognise.
func maskRemoved(diff string) string {
	lines := strings.Split(diff, "\n")
	for i, line := range lines {
		if i > 0 && strings.HasPrefix(line, "-") {
			lines[i] = "-" + secret.Masked
		}
	}
	return strings.Join(lines, "\n")
}

func isText(content string) bool {
	return len(content) <= largestDiffed && utf8.ValidString(content) && !strings.Contains(content, "\x00")
}
