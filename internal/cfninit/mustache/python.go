package mustache

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// truthy is Python's bool(): the string "false" is true.
func truthy(value *jsondoc.Value) bool {
	switch {
	case value.Is(jsondoc.Bool):
		return value.Text == "true"
	case value.Is(jsondoc.Number):
		number, _ := strconv.ParseFloat(value.Text, 64)
		return number != 0
	}
	return !value.Empty()
}

// pythonText is Python's str().
func pythonText(value *jsondoc.Value) string {
	if value.Is(jsondoc.String) {
		return value.Text
	}
	var out strings.Builder
	writeRepr(&out, value)
	return out.String()
}

func writeRepr(out *strings.Builder, value *jsondoc.Value) {
	separate := func(i int) {
		if i > 0 {
			out.WriteString(", ")
		}
	}
	switch {
	case value.Is(jsondoc.Null):
		out.WriteString("None")
	case value.Is(jsondoc.Bool):
		out.WriteString(strings.ToUpper(value.Text[:1]) + value.Text[1:])
	case value.Is(jsondoc.Number):
		out.WriteString(jsondoc.PythonNumber(value.Text))
	case value.Is(jsondoc.String):
		writeQuoted(out, value.Text)
	case value.Is(jsondoc.List):
		out.WriteByte('[')
		for i, item := range value.Items {
			separate(i)
			writeRepr(out, item)
		}
		out.WriteByte(']')
	default:
		out.WriteByte('{')
		for i, field := range value.Fields {
			separate(i)
			writeQuoted(out, field.Key)
			out.WriteString(": ")
			writeRepr(out, field.Value)
		}
		out.WriteByte('}')
	}
}

func writeQuoted(out *strings.Builder, text string) {
	quote := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		quote = '"'
	}
	out.WriteRune(quote)
	for _, r := range text {
		switch short := strings.IndexRune("\n\r\t", r); {
		case r == quote || r == '\\':
			out.WriteByte('\\')
			out.WriteRune(r)
		case short >= 0:
			out.WriteByte('\\')
			out.WriteByte("nrt"[short])
		case unicode.IsPrint(r):
			out.WriteRune(r)
		case r <= 0xff:
			fmt.Fprintf(out, `\x%02x`, r)
		case r <= 0xffff:
			fmt.Fprintf(out, `\u%04x`, r)
		default:
			fmt.Fprintf(out, `\U%08x`, r)
		}
	}
	out.WriteRune(quote)
}
