// Package plan turns AWS::CloudFormation::Init metadata into a checked, ordered plan. It does no I/O.
//
// What the Python cfn-init accepts gets a warning at most. What it would fail on is an error before
// the first effect, but only in the configs that are to run.
package plan

import (
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// The keys of a resource's Metadata that cfn-init reads.
const (
	InitKey           = "AWS::CloudFormation::Init"
	AuthenticationKey = "AWS::CloudFormation::Authentication"
)

// Plan is what a run does, in order.
type Plan struct {
	// NoInit says that the Init key is missing or empty, which is no fault.
	NoInit bool
	// UnknownSet says that a config set was asked for which the document lacks.
	UnknownSet  bool
	Sets        []Set
	Credentials []Credential
	// Secrets are the passwords, keys and NoEcho values in the document.
	Secrets []string
	// Unresolved lists the CloudFormation functions that stand where the plan needs a value.
	Unresolved []fault.Finding
	// Refused lists what cfn-init only warns of, but `once` and `fleet publish` do not accept.
	Refused []fault.Finding
}

// Set is a requested config set, with its references expanded.
type Set struct {
	Name    string
	Configs []*Config
}

// Configs lists the configs of all sets, each as often as it runs.
func (p Plan) Configs() []*Config {
	var all []*Config
	for _, set := range p.Sets {
		all = append(all, set.Configs...)
	}
	return all
}

// NewPlan reads a resource's whole Metadata, for the given config sets or else "default".
// The plan may be applied only if the report has no errors.
//
// A place without a file stands for CloudFormation's own reply. That has been resolved, so a map
// such as {"Ref": "x"} in a file's content is data there; in a file it is an unresolved function.
func NewPlan(metadata *jsondoc.Value, at fault.Place, configSets []string) (Plan, fault.Report) {
	plan, report := Preview(metadata, at, configSets)
	return plan, refusing(plan.Unresolved, report)
}

// NewVerbatimPlan is NewPlan for a JSON file that the Python cfn-init would take as it is. What looks
// like a function is data, with a warning, wherever a map can stand.
func NewVerbatimPlan(metadata *jsondoc.Value, at fault.Place, configSets []string) (Plan, fault.Report) {
	d := openDocument(metadata, at, noTemplate())
	d.resolved, d.verbatim = true, true
	d.read(configSets)
	return d.plan, refusing(d.plan.Unresolved, d.report)
}

func refusing(unresolved []fault.Finding, report fault.Report) fault.Report {
	for _, function := range unresolved {
		report.Errorf(function.Place, "%s; write its value out, or resolve it with `hpc-agent once` or `fleet publish`", function.Message)
	}
	return report
}

// Preview is NewPlan for showing only: unresolved functions are no errors, and stand in the plan as text.
func Preview(metadata *jsondoc.Value, at fault.Place, configSets []string) (Plan, fault.Report) {
	d := openDocument(metadata, at, noTemplate())
	d.read(configSets)
	return d.plan, d.report
}

func (d *document) read(configSets []string) {
	if len(configSets) == 0 {
		configSets = []string{defaultSet}
	}
	if d.readSets() {
		d.plan.Sets = d.expand(configSets)
		d.readAuthentication()
	}
}

// readAll visits every config that some set can run.
func (d *document) readAll() {
	if d.readSets() {
		for _, set := range d.setOrder {
			for _, member := range set.members {
				d.visit(member)
			}
		}
		d.readAuthentication()
		d.warnOfUnusedConfigs()
	}
}

// document is the state of one reading.
type document struct {
	plan   Plan
	report fault.Report

	metadata, init item
	// resolved says that CloudFormation has already replaced every function.
	resolved bool
	// verbatim says that this is only taken to be so.
	verbatim bool
	// thorough adds the checks that are too slow for a boot.
	thorough bool
	// template explains unresolved functions, and missing has the values that they need, each with its first use.
	template *template.Template
	missing  map[string]fault.Place
	// stuck are the unresolved functions that a value will not mend, or that may be a slip.
	stuck []fault.Finding
	// hidden says that an unresolved function stands for whole entries.
	hidden bool
	// downloads says that some config that was read needs the authentication entries.
	downloads bool
	// rendered counts the bytes that templates have given.
	rendered int

	definitions map[string]item
	configs     map[string]*Config
	sets        map[string]*configSet
	setOrder    []*configSet
}

func openDocument(value *jsondoc.Value, at fault.Place, t *template.Template) *document {
	d := &document{resolved: at.File == "", template: t, missing: map[string]fault.Place{}, configs: map[string]*Config{}, sets: map[string]*configSet{}}
	d.metadata = item{d: d, value: value, at: at}
	d.init = d.metadata.get(InitKey)
	if !d.metadata.blank() && !value.Is(jsondoc.Map) {
		d.metadata.errorf("the metadata must be a map, not %s", value.Kind)
		return d
	}
	var repeats fault.Report
	value.WarnOfRepeats(at.File, &repeats)
	for _, repeat := range repeats.Warnings {
		item{d: d, at: repeat.Place}.refusef("%s; merge the two", repeat.Message)
	}
	d.plan.NoInit, d.plan.Secrets = d.init.blank(), spellings(metadata.Secrets(value))
	d.plan.Secrets = append(d.plan.Secrets, passwords(value)...)
	checkStraySections(d.metadata)
	if at.Path != "" { // a template
		checkStraySections(item{d: d, value: t.Root, at: fault.Place{File: at.File}})
	}
	if !d.init.present() {
		for _, field := range value.Members() {
			if isSlipFor(field.Key, InitKey) {
				d.metadata.member(field).refusef("ignored; did you mean %q?", InitKey)
			}
			d.metadata.recordMacro(field)
		}
	}
	return d
}
