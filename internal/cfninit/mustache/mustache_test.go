package mustache

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

func parseContext(t testing.TB, text string) *jsondoc.Value {
	value, err := jsondoc.ParseJSON([]byte(text))
	require.NoError(t, err)
	return value
}

// Each line is a generated template and context, with what chevron 0.14.0 made of them on Python 3.9.
func TestAgreesWithChevron(t *testing.T) {
	t.Parallel()
	lines, err := os.ReadFile("testdata/chevron.jsonl")
	require.NoError(t, err)
	for line := range bytes.Lines(lines) {
		var recorded struct {
			Template, Want, Error string
			Context               *jsondoc.Value
		}
		require.NoError(t, json.Unmarshal(line, &recorded))
		got, err := Render(recorded.Template, recorded.Context)
		if got != recorded.Want || (err != nil) != (recorded.Error != "") {
			t.Errorf("got %q, %v for %s", got, err, line)
		}
	}
}

func TestDialect(t *testing.T) {
	t.Parallel()
	context := parseContext(t, `{"html": "<a href=\"x\">'&", "yes": true, "no": "false", "none": null, "n": 1.50, "zero": 0,
		"l": ["x", 0, "", "y"], "m": {"k": ["it's", null]}, "rows": [{"id": "1"}, "text"], "title": "T"}`)
	for template, want := range map[string]string{
		"{{html}} {{{html}}} {{&html}}":       `&lt;a href=&quot;x&quot;&gt;'&amp; <a href="x">'& <a href="x">'&`,
		"{{yes}} {{none}} {{n}} {{zero}}":     "True  1.5 0",
		"{{#no}}shown{{/no}}":                 "shown",
		"{{#l}}[{{.}}]{{/l}} {{l.0}}{{l.-1}}": "[x][y] xy",
		"{{{m}}}":                             `{'k': ["it's", None]}`,
		"a\n  {{^none}}\nb\n  {{/none}}\nc":   "a\nb\nc",
		"{{=<% %>=}}<%title%>{{title}}":       "T{{title}}",
		"{{>/etc/passwd}}{{missing.too}}":     "",
		// Here chevron prints Python's str.title method, crashes, and loses its place.
		"{{#no}}{{title}}{{/no}}":                "T",
		"{{zero.0}}":                             "",
		"{{#rows}}{{^rows}}x{{/rows}}.{{/rows}}": "..",
	} {
		got, err := Render(template, context)
		require.NoError(t, err, template)
		assert.Equal(t, want, got, template)
	}
}

func TestErrorsGiveTheLine(t *testing.T) {
	t.Parallel()
	context := parseContext(t, `{"l": [1, 1, 1, 1, 1, 1, 1, 1, 1, 1], "big": "`+strings.Repeat("x", 1<<20)+`"}`)
	nested := func(depth int, body string) string {
		return strings.Repeat("{{#l}}", depth) + body + strings.Repeat("{{/l}}", depth)
	}
	for template, want := range map[string]string{
		"\n{{#a}}\n":           `line 2 of the template: section "a" is never closed`,
		"{{#a}}\n\n{{/b}}":     `line 3 of the template: section "b" is closed while "a" is open`,
		"{{/a}}":               "never opened",
		"{{a":                  "{{ has no }}",
		nested(maxDepth, ""):   "nested deeper than the limit",
		nested(20, ""):         "steps",
		nested(2, "{{{big}}}"): "64 MiB",
	} {
		_, err := Render(template, context)
		assert.ErrorContains(t, err, want)
	}
}

// A value is data: whatever it holds, it is never read as a template, and escaping can be undone.
func TestValuesStayText(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"{{", "}}", "{{v}}", "{{#v}}", "&", "&amp;", "<", ">", `"`, "'", "\n", " ", "é", "x"}
	unescape := strings.NewReplacer("&amp;", "&", "&lt;", "<", "&gt;", ">", "&quot;", `"`)
	for range 2000 {
		var value string
		for range random.IntN(8) {
			value += pieces[random.IntN(len(pieces))]
		}
		got, err := Render("{{{v}}}|{{v}}", jsondoc.NewMap().Set("v", jsondoc.NewString(value)))
		require.NoError(t, err)
		plain, escaped, _ := strings.Cut(got, "|")
		require.Equal(t, value, plain)
		require.Equal(t, value, unescape.Replace(escaped))
		require.False(t, strings.ContainsAny(escaped, `<>"`), escaped)
	}
}

func FuzzRender(f *testing.F) {
	f.Add("{{#l}}\n {{.}} {{{a.0}}}\n{{/l}}{{^a}}{{! c }}{{/a}}", `{"l": [1, true, {"a": "x"}]}`)
	f.Add("{{=| |=}}|&a||>p|", `{"a": [null]}`)
	f.Fuzz(func(t *testing.T, template, contextText string) {
		context, err := jsondoc.ParseJSON([]byte(contextText))
		if err != nil {
			return
		}
		got, err := Render(template, context)
		if !strings.Contains(template, "{{") {
			require.NoError(t, err)
			require.Equal(t, template, got)
		}
	})
}
