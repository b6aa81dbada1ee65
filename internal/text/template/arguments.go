package template

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Argument is a value that the user gives for a parameter.
type Argument struct {
	Name  string
	Value *jsondoc.Value
	At    fault.Place
	// Previous is the AWS CLI's UsePreviousValue.
	Previous bool
}

// ReadFile parses a template or a parameter file, and warns of what an editor may have done to it.
func ReadFile(file string, report *fault.Report) (*jsondoc.Value, error) {
	text, err := textfile.Read(file)
	if err != nil {
		return nil, err
	}
	document, err := jsondoc.Parse(text)
	if err != nil && bytes.HasPrefix(bytes.TrimSpace(text), []byte("[")) {
		document, err = jsondoc.ParseJSON(text) // which, unlike YAML, allows tabs
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if cause := jsondoc.LikelyCause(text); strings.Contains(cause, jsondoc.NoBreakSpace) {
		report.Warnf(fault.Place{File: file}, "may not mean what it seems to%s", cause)
	}
	document.WarnOfRepeats(file, report)
	return document, nil
}

// ReadArguments reads an optional parameter file, and then NAME=VALUE pairs. A later argument
// outranks an earlier one.
func ReadArguments(file string, pairs []string, report *fault.Report) (arguments []Argument, err error) {
	r := argumentReader{report: report}
	if file != "" {
		var document *jsondoc.Value
		if document, err = ReadFile(file, report); err == nil {
			r.addDocument(document, fault.Place{File: file})
		}
	}
	for _, pair := range pairs {
		r.addPair(pair, fault.Place{File: "--param"})
	}
	return r.arguments, fault.Input(err)
}

type argumentReader struct {
	arguments []Argument
	report    *fault.Report
}

// addDocument takes a plain map, and the forms of the AWS CLI and CodePipeline.
func (r *argumentReader) addDocument(document *jsondoc.Value, at fault.Place) {
	if document.Is(jsondoc.Null) {
		r.report.Errorf(at, "is empty or null, as after a failed export; write {} to give no values")
		return
	}
	if inner := document.Get("Parameters"); inner.Is(jsondoc.Map) || inner.Is(jsondoc.List) {
		document = inner
	}
	if _, scalar := document.Scalar(); scalar {
		r.report.Errorf(at, `must map names to values, as in {"KeyName": "mine"}`)
	}
	for _, field := range document.Members() {
		r.add(field.Key, field.Value, at.Key(field.Key, field.Line))
	}
	for _, item := range document.Items {
		at.Line = item.Line
		name, value := Text(item.Get("ParameterKey")), item.Get("ParameterValue")
		switch {
		case item.Is(jsondoc.String):
			r.addPair(item.Text, at)
		case name != "" && (value != nil || item.Get("UsePreviousValue") != nil):
			previous, _ := Boolean(Text(item.Get("UsePreviousValue")))
			r.arguments = append(r.arguments, Argument{name, value, at.Key(name, 0), previous})
		default:
			r.report.Errorf(at, "each item needs a ParameterKey and a ParameterValue")
		}
	}
}

func (r *argumentReader) addPair(pair string, at fault.Place) {
	if name, value, ok := strings.Cut(pair, "="); ok {
		r.add(name, jsondoc.NewString(value), at.Key(name, 0))
	} else {
		r.report.Errorf(at, "write each parameter as NAME=VALUE")
	}
}

func (r *argumentReader) add(name string, value *jsondoc.Value, at fault.Place) {
	r.arguments = append(r.arguments, Argument{Name: name, Value: value, At: at})
}
