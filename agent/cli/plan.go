package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/hup"
	"github.com/hpc-agent/hpc-agent/internal/cfninit"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/apply"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cfninit/preview"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

type planFlags struct {
	metadata, stack, resource, configSets string
	region, role, url                     string
	parameterFile                         string
	parameters                            []string
	strict, check, showPrivate            bool
}

type planResult struct {
	Configs    []string             `json:"configs"`
	Steps      []preview.Step       `json:"steps"`
	Hooks      []hup.ConfiguredHook `json:"hooks"`
	Unresolved []string             `json:"unresolved"`
	Missing    []string             `json:"missing,omitempty"`
	Errors     []string             `json:"errors"`
	Warnings   []string             `json:"warnings"`
	preview.Move
	// NotCompared says why a node that applies updates cannot tell what the document would remove.
	NotCompared string `json:"not_compared,omitempty"`

	// nothing says why there are no steps, if that is no fault.
	nothing string
	// otherSets are the document's config sets that have a config which is not shown.
	otherSets  []string
	check      bool
	report     fault.Report
	unresolved []fault.Finding
	// partial says that functions hide whole entries, and advice how to resolve them.
	partial bool
	advice  string
}

func (a *app) planCommand() *cobra.Command {
	var f planFlags
	command := &cobra.Command{
		Use: "plan [FILE]", Short: "Show what a document would do, and what is wrong with it", Args: cobra.MaximumNArgs(1),
		Long: "Show the steps of a template or Metadata document, a diff for each file, the\n" +
			"hooks configured on this machine, and every error and warning. It changes\n" +
			"nothing, runs none of the document's commands and needs no root.\n\n" +
			"A template's functions are resolved from its defaults and the parameters that\n" +
			"you give. An unknown value is shown as a placeholder.\n\n" +
			"With --check it exits 1 if a file, link, owner or mode would change. Without a\n" +
			"document it then checks what this node last applied.",
		Example: "  hpc-agent plan template.yaml --resource HeadNode --param Site=lab --strict\n  hpc-agent plan --check",
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				if f.metadata != "" || f.stack != "" || args[0] == "" {
					return fault.Inputf("give one of FILE, --metadata and --stack")
				}
				f.metadata = args[0]
			}
			return a.plan(command.Context(), f)
		},
	}
	flags := command.Flags()
	flags.StringVar(&f.metadata, "metadata", "", "a template or bare Metadata: a `FILE` or s3:// URL")
	flags.StringVar(&f.stack, "stack", "", "read the stack with this `NAME` or ARN")
	flags.StringVar(&f.resource, "resource", "", "logical `ID` (default: the only one with an Init key)")
	flags.StringVar(&f.configSets, "configsets", "", "the config sets to show, as `A,B` (default \"default\")")
	flags.StringVar(&f.region, "region", "", "the stack's `REGION`, and the value of AWS::Region")
	flags.StringVar(&f.role, "role", "", "sign with the keys of the instance's `ROLE`")
	flags.StringVar(&f.url, "url", "", "CloudFormation's endpoint `URL`")
	flags.BoolVar(&f.strict, "strict", false, "exit 2 on warnings too")
	flags.BoolVar(&f.check, "check", false, "show only drift, and exit 1 if there is any")
	flags.BoolVar(&f.showPrivate, "show-private", false, "also diff files that others cannot read")
	parameterFlags(command, &f.parameterFile, &f.parameters)
	command.MarkFlagsMutuallyExclusive("metadata", "stack")
	return command
}

func (f planFlags) over(settings *config.Settings) {
	if f.metadata != "" {
		settings.TrustMetadata(f.metadata)
	} else if f.stack != "" {
		settings.Metadata = ""
	}
	if f.configSets != "" {
		settings.Init.ConfigSets = strings.Split(f.configSets, ",")
	}
	for setting, flag := range map[*string]string{
		&settings.Init.Stack: f.stack, &settings.Init.Resource: f.resource,
		&settings.Region: f.region, &settings.Init.Role: f.role, &settings.Init.URL: f.url,
	} {
		if flag != "" {
			*setting = flag
		}
	}
}

func (f planFlags) checksLastApplied() bool { return f.check && f.metadata+f.stack+f.resource == "" }

func (f planFlags) checkUsage(settings config.Settings) error {
	switch hasParameters := f.parameterFile != "" || len(f.parameters) > 0; {
	case hasParameters && (settings.Metadata == "" || f.checksLastApplied()):
		return fault.Inputf("--param and --params need a template: give FILE")
	case settings.Metadata == "" && !f.checksLastApplied() && (settings.Init.Stack == "") != (settings.Init.Resource == ""):
		return fault.Inputf("give --stack and --resource together, or --metadata")
	}
	return nil
}

func (a *app) plan(ctx context.Context, f planFlags) error {
	settings, err := a.settings()
	if err != nil {
		return err
	}
	f.over(&settings)
	if err := f.checkUsage(settings); err != nil {
		return err
	}
	n := node.New(settings, node.Logging{Console: a.stderr, Verbose: a.verbose, NoFiles: true})
	a.masker = n.Masker

	result := planResult{Hooks: []hup.ConfiguredHook{}, Move: preview.NewMove(), check: f.check}
	inspector := apply.Engine{Runner: n.Runner, Logs: n.Logs, Masker: n.Masker, Network: n.Network(settings.Region), IMDS: n.IMDS}.Inspector()
	var trial plan.Trial
	snapshot, err := result.readDocument(ctx, n, f)
	switch {
	case errors.Is(err, errNoDocument):
		result.nothing = "No document: give FILE, or --stack and --resource."
	case err != nil && !errors.Is(err, fault.ErrInput):
		return err
	case err != nil:
		result.report.Errorf(fault.Place{}, "%v", err) // like any other fault in the document
	default:
		trial = plan.Try(snapshot, n.Settings.Init.ConfigSets, func(name string, isGroup bool) bool { return inspector.HasAccount(ctx, name, isGroup) })
		if err := cfninit.RequireInit(n, snapshot); err != nil && !f.check && len(trial.Unresolved) == 0 {
			result.report.Warnf(fault.Place{}, "%v (once refuses this)", err)
		}
	}
	n.Masker.Add(trial.Secrets...)
	previewer := preview.Previewer{Inspector: inspector, Masker: n.Masker, ShowPrivate: f.showPrivate, Check: f.check}
	result.describe(ctx, trial, previewer)
	if f.check {
		result.requireEvidence()
	} else {
		result.addMove(ctx, n, previewer, snapshot, trial)
		result.addOtherSets(snapshot)
		result.addHooks(n)
	}
	result.Unresolved = maskFindings(n.Masker, result.unresolved)
	result.Errors, result.Warnings = maskFindings(n.Masker, result.report.Errors), maskFindings(n.Masker, result.report.Warnings)

	if err := a.print(result, result.write); err != nil {
		return err
	}
	if !a.json {
		result.writeFindings(a.stderr)
	}
	switch {
	case len(result.Errors) > 0 || f.strict && len(result.Warnings) > 0:
		return exitCode(exitUsage)
	case f.check && result.changedSteps() > 0:
		return exitCode(exitFailed)
	}
	return nil
}

var errNoDocument = errors.New("no document")

func (r *planResult) readDocument(ctx context.Context, n *node.Node, f planFlags) (metadata.Snapshot, error) {
	switch {
	case f.checksLastApplied():
		snapshot, sets, err := cfninit.LastApplied(ctx, n)
		if f.configSets == "" && sets != nil {
			n.Settings.Init.ConfigSets = sets
		}
		return snapshot, err
	case n.Settings.Metadata == "" && n.Settings.Init.Stack == "":
		return metadata.Snapshot{}, errNoDocument
	}
	warnings, err := n.UseParameters(f.parameterFile, f.parameters)
	if r.report.Warnings = warnings; err != nil {
		return metadata.Snapshot{}, err
	}
	fetched, err := n.Fetch(ctx, n.OwnTarget(), n.Settings.Init.Resource)
	return fetched.Snapshot, err
}

func (r *planResult) describe(ctx context.Context, trial plan.Trial, previewer preview.Previewer) {
	r.Configs, r.Steps = preview.Configs(trial), previewer.Steps(ctx, trial)
	r.unresolved, r.partial, r.advice = trial.Unresolved, trial.Partial, trial.Advice()
	for _, name := range trial.Missing {
		r.Missing = append(r.Missing, previewer.Masker.Mask(name))
	}
	r.report.Merge(trial.Report)
	if len(trial.Cases) == 1 && trial.Cases[0].NoInit && len(trial.Unresolved) == 0 {
		r.nothing = "Nothing to apply: " + plan.InitKey + " is missing or empty."
	}
}

func (r *planResult) addOtherSets(snapshot metadata.Snapshot) {
	for _, set := range plan.AllSets(snapshot).Sets {
		if slices.ContainsFunc(set.Configs, func(c *plan.Config) bool { return !slices.Contains(r.Configs, c.Name) }) {
			r.otherSets = append(r.otherSets, set.Name)
		}
	}
}

func (r *planResult) addHooks(n *node.Node) {
	settings := n.Settings
	if configured, findings := hup.ForNode(n).Load(settings.Paths.Cfn, hup.Needs{}); !configured.NoHookFiles {
		r.report.Merge(findings)
		for _, h := range configured.Hooks {
			h.Action = n.Masker.Mask(h.Action)
			r.Hooks = append(r.Hooks, h)
		}
	}
}

// maskFindings masks them in place, and returns their lines.
func maskFindings(masker *secret.Masker, findings []fault.Finding) []string {
	for i := range findings {
		for _, text := range []*string{&findings[i].File, &findings[i].Path, &findings[i].Message} {
			*text = masker.Mask(*text)
		}
	}
	return fault.Strings(findings)
}
