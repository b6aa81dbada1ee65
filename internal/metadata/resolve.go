package metadata

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// SecretsKey is where resolved Metadata lists the NoEcho values in it, so that whoever applies it can mask them.
const SecretsKey = "HpcAgent::Secrets"

const secretsVersion = "1"

// ErrArguments matches a fault in the values that were given for a template.
var ErrArguments = errors.New("the parameters do not fit the template")

// Values are what a template's functions are resolved from, besides its own defaults.
type Values struct {
	Arguments []template.Argument
	// Region and Stack, a name or an ARN, may be empty. Arguments outrank them.
	Region, Stack string
	// Masker is told of the NoEcho values.
	Masker *secret.Masker
}

// Resolve returns the document with the functions in its Metadata worked out, as far as the values
// allow. The rest of a template stays as it is written. Only faulty arguments are an error.
func (d *Document) Resolve(values Values) (*Document, error) {
	if d.FromStack() {
		if len(values.Arguments) > 0 {
			return nil, fault.Inputf("%s was published from a stack, and so takes no parameters", d.Location)
		}
		return d, nil
	}
	t := template.New(template.CloudFormation, d.Location, d.Root)
	var report fault.Report
	t.Supply(values.Arguments, &report)
	values.Masker.Add(t.Secrets()...)
	if err := report.Err(); err != nil {
		return nil, fmt.Errorf("%w:\n%w", ErrArguments, err)
	}
	values.setPseudo(t)

	root := template.Clone(d.Root)
	if !d.IsTemplate() {
		root = cmp.Or(resolveMetadata(t, t.Root), jsondoc.NewMap())
	}
	for _, name := range d.Resources() {
		if written := t.Root.Get("Resources", name, "Metadata"); template.HasFunctions(written) {
			resolved := cmp.Or(resolveMetadata(t, written), jsondoc.NewMap())
			values.Masker.Add(Secrets(resolved)...)
			root.Get("Resources", name).Set("Metadata", resolved)
		}
	}
	version := d.version // so that a node which applies a published copy reports that copy's version
	if len(values.Arguments) > 0 {
		version = Digest(root.Canonical())
	}
	return &Document{Location: d.Location, Root: root, Rollout: d.Rollout, candidate: d.candidate, watch: d.watch, version: version, template: t}, nil
}

func (v Values) setPseudo(t *template.Template) {
	set := func(name, value string) { t.SetPseudo(name, cmp.Or(t.Pseudo(name), value)) }
	// arn:PARTITION:cloudformation:REGION:ACCOUNT:stack/NAME/ID
	if arn := strings.Split(cmp.Or(t.Pseudo("StackId"), v.Stack), ":"); len(arn) == 6 {
		v.Stack, v.Region = strings.Join(arn, ":"), cmp.Or(arn[3], v.Region)
		set("StackId", v.Stack)
		set("AccountId", arn[4])
	}
	set("StackName", StackName(v.Stack))
	set("Region", v.Region)
	if region := t.Pseudo("Region"); region != "" {
		partition := awsenv.PartitionOf(region)
		set("Partition", partition.ID)
		set("URLSuffix", partition.Domain)
	}
}

func resolveMetadata(t *template.Template, written *jsondoc.Value) *jsondoc.Value {
	resolved := t.Resolve(written)
	if secrets := t.SecretsIn(resolved); len(secrets) > 0 && resolved.Is(jsondoc.Map) && !template.IsFunction(resolved) {
		secrets = slices.Compact(slices.Sorted(slices.Values(append(secrets, Secrets(resolved)...)))) // it may have been published
		version := &jsondoc.Value{Kind: jsondoc.Number, Text: secretsVersion}
		resolved.Set(SecretsKey, jsondoc.NewMap().Set("Version", version).Set("Values", template.List(secrets)))
	}
	return resolved
}

// Secrets lists the NoEcho values in a resource's resolved Metadata. It reads any version of the list,
// as masking too much does no harm.
func Secrets(resolved *jsondoc.Value) []string {
	var values []string
	for _, value := range template.Items(resolved.Get(SecretsKey, "Values")) {
		values = append(values, template.Text(value))
	}
	return values
}
