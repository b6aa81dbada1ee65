package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Input is a cluster's name with the user's files, parsed.
type Input struct {
	Name, File string
	Document   *jsondoc.Value
	// Arguments are parameter values. A later one outranks an earlier one.
	Arguments []template.Argument
	// Report holds what reading the files found.
	Report fault.Report
}

// Load reads a cluster file, an optional parameter file, and NAME=VALUE pairs.
func Load(name, file, parameterFile string, pairs []string) (Input, error) {
	in := Input{Name: name, File: file}
	var err, parameterErr error
	if in.Document, err = template.ReadFile(file, &in.Report); err == nil && in.Document.Members() == nil {
		err = fmt.Errorf("%s: holds no cluster configuration or template: it is empty, or not a map", file)
	}
	if err != nil && isVersion2(file) {
		err = fmt.Errorf("%s: is an INI file for ParallelCluster 2, and release 3 takes YAML; convert it with pcluster3-config-converter, which comes with the pcluster command", file)
	}
	in.Arguments, parameterErr = template.ReadArguments(parameterFile, pairs, &in.Report)
	return in, fault.Input(errors.Join(err, parameterErr))
}

// isVersion2 looks for a section that every configuration of ParallelCluster 2 has.
func isVersion2(file string) bool {
	text, _ := textfile.Read(file) // the caller has the reason if it cannot be read
	for line := range bytes.Lines(bytes.ToLower(text)) {
		if bytes.HasPrefix(line, []byte("[cluster ")) || bytes.HasPrefix(line, []byte("[global]")) || bytes.HasPrefix(line, []byte("[aws]")) {
			return true
		}
	}
	return false
}

// IsTemplate tells a template from a configuration or a map of properties.
func (in Input) IsTemplate() bool {
	return in.hasAny("Resources", "AWSTemplateFormatVersion", "ROSTemplateFormatVersion")
}

// Provider names the cloud that the file is for, or "" if nothing in it tells.
func (in Input) Provider() string {
	aliyun := func(resource jsondoc.Field) bool {
		return strings.HasPrefix(template.Text(resource.Value.Get("Type")), string(template.ROS))
	}
	switch {
	case in.hasAny("ROSTemplateFormatVersion") || slices.ContainsFunc(in.Document.Get("Resources").Members(), aliyun):
		return Alibaba
	case in.IsTemplate() || in.hasAny("HeadNode", "Scheduling", "Image"):
		return AWS
	case in.hasAny("OsTag", "VSwitchId", "EcsOrderComputeCount", "EcsOrderComputeInstanceType", "EcsOrderLoginCount"):
		return Alibaba
	}
	return ""
}

func (in Input) hasAny(keys ...string) bool {
	return slices.ContainsFunc(in.Document.Members(), func(field jsondoc.Field) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return strings.EqualFold(key, field.Key) })
	})
}

// IsName reports whether name is an ASCII letter followed by letters, digits and the given others.
func IsName(name, others string, longest int) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return name != "" && len(name) <= longest && strings.Contains(letters, name[:1]) &&
		strings.Trim(name, letters+"0123456789"+others) == ""
}
