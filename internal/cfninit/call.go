// Package cfninit applies a resource's AWS::CloudFormation::Init: plan checks it, apply carries it out,
// and preview shows what that would change.
package cfninit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/move"
	"github.com/hpc-agent/hpc-agent/internal/change"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/gate"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// ErrNoInit means that the Metadata has nothing to apply, which is no failure.
var ErrNoInit = errors.New("could not find 'AWS::CloudFormation::Init' key in template")

// Call is one init: what to apply, and where to find it.
type Call struct {
	Target     node.Target
	Resource   string
	ConfigSets []string
	// File, if set, is read in place of the node's source. "-" is stdin.
	File string
	// Recalled says that File comes from the state, not from a person, so its writers are checked.
	Recalled bool
	// Fetch, if set, gets the Metadata in place of either.
	Fetch func(context.Context) (node.Fetched, error)
	// Update is set for updates.configsets.
	Update *Update
}

// Update is an init that a pass makes in its own process.
type Update struct {
	Runner proc.Runner
	// CatchUp leaves out the configs that have been applied from the same Metadata.
	CatchUp bool
	// Move, if set, takes back what the version no longer has, and runs the checks later.
	Move *move.Move
}

// Attempt names the call's work. It can be redone unless that would mean storing a secret, or reading stdin again.
func (c Call) Attempt(n *node.Node) state.Attempt {
	keys, target, document := c.Target.Credentials, c.Target, n.Settings.Metadata
	if c.Update == nil && n.ClustersOwn(target, c.Resource) {
		document = "" // neither init may clear the other's failure
	}
	redo := &state.Redo{
		Stack: target.Stack, Region: target.Region, URL: target.URL, Role: keys.Role, CredentialFile: config.Locate(keys.File),
		Discover: keys.Discover, Document: document != "" && c.File == "", Operand: c.File != "",
	}
	var parameters bool
	redo.Defaults, parameters = n.UsesParameters()
	if parameters || c.File == "-" || keys.SecretKey != "" || target.HTTPProxy+target.HTTPSProxy != "" || n.Masker.Mask(target.URL) != target.URL {
		redo = nil
	}
	source := cmp.Or(config.Locate(c.File), document, metadata.StackName(target.Stack))
	if c.File == "-" {
		source = "stdin"
	}
	named := c.File != "" || n.Settings.Metadata != "" && n.Settings.Metadata == n.Settings.TrustedMetadata
	return state.Attempt{
		Target:    state.Target{Kind: state.Init, Source: n.Masker.Mask(source), Resource: c.Resource, ConfigSets: c.ConfigSets},
		InitFacts: state.InitFacts{Redo: redo, Named: named},
	}
}

// Again is the call that redoes an attempt which has a Redo. It points the node at the attempt's document.
func Again(n *node.Node, a state.Attempt) Call {
	redo := a.Redo
	call := Call{Resource: a.Resource, ConfigSets: a.ConfigSets, Target: node.Target{
		Stack: redo.Stack, Region: redo.Region, URL: redo.URL,
		Credentials: awsenv.Credentials{Role: redo.Role, File: redo.CredentialFile, Discover: redo.Discover},
	}}
	if !n.ClustersOwn(call.Target, call.Resource) {
		n.Settings.Metadata = ""
	}
	if redo.Document {
		n.Settings.Metadata = a.Source
	} else if redo.Operand {
		call.File, call.Recalled = a.Source, true
	}
	if redo.Defaults {
		n.Settings.Region, n.Settings.Init.Stack = cmp.Or(redo.Region, n.Settings.Region), redo.Stack
		_, _ = n.UseParameters("", nil) // with nothing to read, it cannot fail
	}
	return call
}

// Run does the call as a run of its own. The attempt then has a Version if the metadata could be read.
func (c Call) Run(ctx context.Context, engine *change.Engine, a *state.Attempt, class gate.Class) change.Outcome {
	n := engine.Node
	steps := change.NewSteps(n, state.Run{})
	init := c.Change(n, a, steps)
	end := init.End
	init.Class, init.End = class, func(s *state.State, failure error) {
		steps.End()
		end(s, failure)
	}
	outcome := engine.Run(ctx, init)
	if outcome.Wait.For != "" || errors.Is(outcome.Failure, state.ErrOldLoop) {
		return outcome
	}
	n.WarnIfUnsaved(outcome.Unsaved)
	if a.Hook == "" {
		engine.Report(ctx) // a hook's pass does so itself
	}
	return outcome
}

// ReadFile returns the text of the call's File.
func (c Call) ReadFile(ctx context.Context, n *node.Node) ([]byte, error) {
	switch {
	case c.File == "-":
		return textfile.ReadAll(os.Stdin)
	case !c.Recalled:
		return textfile.Read(c.File)
	}
	file, err := sharedstore.OpenObject(c.File, n.Access().Access)
	if err != nil {
		return nil, err
	}
	content, err := file.Get(ctx, "")
	return content.Text, err
}

func (c Call) fetch(ctx context.Context, n *node.Node) (node.Fetched, error) {
	name := c.File
	switch {
	case c.Fetch != nil:
		return c.Fetch(ctx)
	case name == "":
		return n.Fetch(ctx, c.Target, c.Resource)
	case name == "-":
		name = "stdin"
	}
	text, err := c.ReadFile(ctx, n)
	if err != nil {
		return node.Fetched{}, err
	}
	document, err := metadata.ParseDocument(name, text)
	if err != nil {
		return node.Fetched{}, err
	}
	document = document.For(n.FleetID)
	reading, err := document.Read(ctx, "")
	verbatim := json.Valid(text) && !document.IsTemplate()
	return node.Fetched{Snapshot: reading.Snapshots[""], Target: c.Target, Version: reading.Version, Verbatim: verbatim}, err
}
