package cfninit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"

	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// Call is one cfn-init: what to apply, and where to find it.
type Call struct {
	Target     node.Target
	Resource   string
	ConfigSets []string
	// File, if set, is read in place of the node's source. "-" is stdin.
	File string
	// Recalled says that File comes from a record, not from a person, so its writers are checked.
	Recalled bool
}

// Job names the call's work. It can be redone unless that would mean storing a secret, or reading stdin again.
func (c Call) Job(n *node.Node) record.Job {
	keys, target := c.Target.Credentials, c.Target
	redo := &record.Redo{
		Stack: target.Stack, Region: target.Region, URL: target.URL, Role: keys.Role, CredentialFile: config.Locate(keys.File),
		Discover: keys.Discover, Document: n.Settings.Metadata != "" && c.File == "", Operand: c.File != "",
	}
	var parameters bool
	redo.Defaults, parameters = n.UsesParameters()
	if parameters || c.File == "-" || keys.SecretKey != "" || target.HTTPProxy+target.HTTPSProxy != "" || n.Masker.Mask(target.URL) != target.URL {
		redo = nil
	}
	source := cmp.Or(config.Locate(c.File), n.Settings.Metadata, metadata.StackName(target.Stack))
	if c.File == "-" {
		source = "stdin"
	}
	job := backlog.Enclosed(n, record.Work{Kind: record.Init, Source: n.Masker.Mask(source), Resource: c.Resource, ConfigSets: c.ConfigSets})
	job.Redo, job.Named = redo, c.File != "" || n.Settings.Metadata != "" && n.Settings.Metadata == n.Settings.TrustedMetadata
	return job
}

// Again is the call that redoes a job which has a Redo. It points the node at the job's document.
func Again(n *node.Node, job record.Job) Call {
	redo := job.Redo
	call := Call{Resource: job.Resource, ConfigSets: job.ConfigSets, Target: node.Target{
		Stack: redo.Stack, Region: redo.Region, URL: redo.URL,
		Credentials: awsenv.Credentials{Role: redo.Role, File: redo.CredentialFile, Discover: redo.Discover},
	}}
	n.Settings.Metadata = ""
	if redo.Document {
		n.Settings.Metadata = job.Source
	} else if redo.Operand {
		call.File, call.Recalled = job.Source, true
	}
	if redo.Defaults {
		n.Settings.Region, n.Settings.Init.Stack = cmp.Or(redo.Region, n.Settings.Region), redo.Stack
		_, _ = n.UseParameters("", nil) // with nothing to read, it cannot fail
	}
	return call
}

// Run does the call and keeps its records. Read says whether it got as far as reading the metadata.
func (c Call) Run(ctx context.Context, n *node.Node, job record.Job) (read bool, failure error) {
	defer HoldLoop(ctx, n)()
	book := backlog.Book{Node: n, ID: n.ID(ctx, n.OnEC2(c.Target))}
	n.WarnIfUnsaved(book.Begin(ctx, &job))
	if job.Hook == "" {
		status.ReportOnce(ctx, n, nil) // a hook's pass has said so already
	}
	recorder := n.Files.Begin(n.Files.Init, record.Run{Node: book.ID, InHook: job.Hook != ""}, n.Masker)
	var fetched node.Fetched
	failure = recorder.Step("metadata", func() (err error) {
		fetched, err = c.fetch(ctx, n)
		return err
	})
	if read = failure == nil; read {
		failure = Run(ctx, n, fetched, &job, recorder)
	} else {
		n.Logs.Init.Errorf("Could not read metadata: %v", failure)
	}
	outcome, cause := record.OK, failure
	if errors.Is(failure, ErrNoInit) {
		cause = nil
	} else if failure != nil {
		outcome = record.Failed
	}
	n.WarnIfUnsaved(book.End(ctx, job, cause, AwaitUpdateSets(ctx, n, job)))
	_, err := recorder.End(outcome, cause)
	n.WarnIfUnsaved(err)
	if job.Hook == "" {
		status.ReportOnce(ctx, n, nil)
	}
	return read, failure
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
	switch name {
	case "":
		return n.Fetch(ctx, c.Target, c.Resource)
	case "-":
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
