package metadata

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

const initKey = "AWS::CloudFormation::Init"

// Document is a whole template, or bare Metadata. As a Source it never changes.
type Document struct {
	Location string
	Root     *jsondoc.Value
	// Rollout is set if the document is one of the two in a rollout. Candidate says which.
	Rollout   *Rollout
	candidate bool
	watch     Watch
	version   string
	// text is what was parsed. It is nil for a document that came from Resolve.
	text []byte
	// described is nil unless the document was published from a stack.
	described map[string]Snapshot
	// template is nil unless the document came from Resolve.
	template *template.Template
}

// ParseDocument reads JSON or YAML. Errors name the location and match fault.ErrInput.
// Of a rollout it returns the stable document: see For.
func ParseDocument(location string, text []byte) (*Document, error) {
	root, err := jsondoc.Parse(text)
	switch {
	case err != nil:
		return nil, fault.Inputf("%s: %w", location, err)
	case root.Is(jsondoc.Null):
		// An editor or a copy may be half-way through it: that must not read as a removal.
		return nil, fault.Inputf("%s is empty; write {} for no metadata", location)
	case !root.Is(jsondoc.Map):
		return nil, fault.Inputf("%s holds %s; expected a template or a map of Metadata", location, root.Kind)
	}
	if format, _ := root.Get(publishedKey).Scalar(); format == rolloutFormat {
		return parseRollout(location, text)
	}
	document := &Document{Location: location, Root: root, text: text, version: Digest(root.Canonical())}
	if root.Get(publishedKey) != nil {
		if err := document.readPublished(); err != nil {
			return nil, err
		}
	}
	return document, nil
}

// IsTemplate tells a template from Metadata that happens to have a key called Resources.
func (d *Document) IsTemplate() bool {
	if d.Root.Get(initKey) != nil {
		return false
	}
	return d.FromStack() || d.Root.Get("AWSTemplateFormatVersion") != nil ||
		slices.ContainsFunc(d.Root.Get("Resources").Members(), func(resource jsondoc.Field) bool {
			return resource.Value.Get("Type") != nil || resource.Value.Get("Metadata") != nil
		})
}

// Read implements Source. In a template, the name "" stands for the only resource with an Init key.
func (d *Document) Read(_ context.Context, resources ...string) (Reading, error) {
	reading := Reading{Document: d.Root, Version: d.version, Candidate: d.candidate, Watch: d.watch, Rollout: d.standing(), Snapshots: map[string]Snapshot{}}
	var failures []error
	for _, resource := range resources {
		if snapshot, err := d.snapshot(resource); err != nil {
			failures = append(failures, err)
		} else {
			reading.Snapshots[resource] = snapshot
		}
	}
	return reading, errors.Join(failures...)
}

// Snapshots has every resource of a template by its name, or bare Metadata under "".
func (d *Document) Snapshots() map[string]Snapshot {
	names := d.Resources()
	if !d.IsTemplate() {
		names = []string{""}
	}
	snapshots := map[string]Snapshot{}
	for _, name := range names {
		snapshots[name], _ = d.snapshot(name) // it fails only for a name that is not among these
	}
	return snapshots
}

// InitResources names a template's resources that have an Init key.
func (d *Document) InitResources() []string {
	var names []string
	for _, resource := range d.Root.Get("Resources").Members() {
		if resource.Value.Get("Metadata", initKey) != nil {
			names = append(names, resource.Key)
		}
	}
	return names
}

func (d *Document) snapshot(name string) (Snapshot, error) {
	if !d.IsTemplate() {
		return Snapshot{Metadata: d.Root, Place: fault.Place{File: d.Location}, Template: d.template}, nil
	}
	if name == "" {
		candidates := d.InitResources()
		if len(candidates) == 0 {
			candidates = d.Resources()
		}
		if len(candidates) != 1 {
			return Snapshot{}, fault.Inputf("%s is a template: give --resource, one of: %s", d.Location, strings.Join(candidates, ", "))
		}
		name = candidates[0]
	}
	resource := d.Root.Get("Resources", name)
	if resource == nil {
		return Snapshot{}, fault.Input(fmt.Errorf("resource %s does not exist in %s%s", name, d.Location, fault.Suggest(name, d.Resources())))
	}
	if d.FromStack() {
		return d.described[name], nil
	}
	place := fault.Place{File: d.Location, Line: resource.Line, Path: "Resources." + name + ".Metadata"}
	return Snapshot{Resource: name, Metadata: resource.Get("Metadata"), Place: place, Template: d.template}, nil
}
