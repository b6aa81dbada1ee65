package cli

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/host/schedule"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

type publishFlags struct {
	destinationFlags
	stagingFlags
	file, stack            string
	resources              []string
	parameterFile          string
	parameters             []string
	role, url, message     string
	replace, force, dryRun bool
	interval, timeout      time.Duration
}

func (a *app) fleetPublishCommand() *cobra.Command {
	f := publishFlags{timeout: publishTime}
	command := &cobra.Command{
		Use: "publish", Short: "Check a document and put it where the nodes read it", Args: cobra.NoArgs,
		Long: "Check a document, from a file or from a stack's resources, and replace the\n" +
			"shared copy in one step if it differs.\n\n" +
			"From --file it goes out in waves if two or more nodes report: first to one node\n" +
			"of each kind that it changes. If a node fails, every node goes back and the\n" +
			"command exits 1. If the command is stopped, the rollout goes no further until\n" +
			"you run it again. Never use waves for ParallelCluster's own updates: it rolls\n" +
			"back one that a node has not applied in 15 minutes.\n\n" +
			"With --all, --stack or --interval, or when cfn-hup runs it, it goes to every\n" +
			"node at once. A resource that CloudFormation is still working on is published\n" +
			"as such, so that new nodes can boot; the command then exits 1, to be run again.",
		Example: "  hpc-agent fleet publish --file node.yaml --dry-run\n" +
			"  hpc-agent fleet publish --file node.yaml -m 'New MPI'\n" +
			"  hpc-agent fleet publish --stack demo --resource Cpu --resource Gpu",
		RunE: func(command *cobra.Command, _ []string) error { return a.publish(command, f) },
	}
	f.destinationFlags.define(command)
	f.stagingFlags.define(command)
	publisherFlags(command, &f.message, &f.replace)
	flags := command.Flags()
	flags.StringVar(&f.file, "file", "", "a template or bare Metadata, as a `FILE` or s3:// URL")
	flags.StringVar(&f.stack, "stack", "", "the stack's `NAME` or ARN")
	flags.StringSliceVar(&f.resources, "resource", nil, "logical `ID` of a resource to publish; repeat it for several")
	flags.StringVar(&f.role, "role", "", "call CloudFormation with the keys of the instance's `ROLE`")
	flags.StringVar(&f.url, "url", "", "CloudFormation's endpoint `URL`")
	flags.BoolVar(&f.force, "force", false, "end a rollout that is under way")
	flags.BoolVar(&f.dryRun, "dry-run", false, "show the difference, the nodes and the waves, and write nothing")
	durationFlag(command, &f.interval, "interval", "keep running, and publish this often")
	durationFlag(command, &f.timeout, "timeout", "give up after this long; a rollout has no limit unless this is given")
	parameterFlags(command, &f.parameterFile, &f.parameters)
	command.MarkFlagsMutuallyExclusive("stack", "param")
	command.MarkFlagsMutuallyExclusive("stack", "params")
	command.MarkFlagsMutuallyExclusive("interval", "force")
	command.MarkFlagsMutuallyExclusive("interval", "dry-run")
	command.MarkFlagsOneRequired("file", "stack")
	command.MarkFlagsMutuallyExclusive("file", "stack")
	command.MarkFlagsRequiredTogether("stack", "resource")
	return command
}

func (a *app) publish(command *cobra.Command, f publishFlags) error {
	ctx := command.Context()
	staging, atOnce, err := f.staging(command)
	if err != nil {
		return err
	}
	if f.file == "" && (f.stack == "" || len(f.resources) == 0 || slices.Contains(f.resources, "")) {
		return fault.Inputf("--file, --stack and --resource cannot be empty")
	}
	n, to, err := a.destination(f.destinationFlags)
	if err != nil {
		return err
	}
	if config.Locate(f.file) == f.locate(n) {
		return fault.Inputf("--file and --to are the same; publishing would rewrite your file")
	}
	publisher := fleet.Publisher{To: to, Resources: f.resources, Replace: f.replace, Force: f.force, User: userName(), Message: f.message, Masker: n.Masker}
	publisher.Unattended = f.unattended()
	publisher.AppliesInit = len(n.Settings.Updates.ConfigSets) > 0 && f.locate(n) == n.Settings.Metadata
	if publisher.From, err = f.source(ctx, n); err != nil {
		return err
	}
	hasReports := f.reports != "" || n.Settings.WritesReports()
	if !staging.Unasked || hasReports && (!atOnce || f.dryRun) {
		if staging.Survey, err = newSurvey(n, f.reports, f.locate(n)); err != nil {
			return err
		}
	}
	switch {
	case f.dryRun:
		ctx, cancel := fault.WithTimeout(ctx, f.timeout)
		defer cancel()
		return a.dryRun(ctx, publisher, staging, atOnce)
	case !atOnce:
		staging.OnParallelCluster = n.Settings.Paths.IsParallelCluster()
		return a.rollOut(ctx, publisher, staging, f.timeout, command.Flags().Changed("timeout"))
	case f.interval > 0:
		a.keepPublishing(ctx, publisher, f)
		return nil
	}
	return a.publishOnce(ctx, publisher, f.timeout)
}

func (f publishFlags) source(ctx context.Context, n *node.Node) (metadata.Source, error) {
	if f.file != "" {
		return f.document(ctx, n)
	}
	target := n.OwnTarget()
	target.Stack, target.URL = f.stack, cmp.Or(f.url, target.URL)
	target.Credentials.Role = cmp.Or(f.role, target.Credentials.Role)
	client, err := n.Client(ctx, target, n.Logs.Agent)
	return &metadata.Stack{Client: client, Name: f.stack}, err
}

func (f publishFlags) document(ctx context.Context, n *node.Node) (metadata.Source, error) {
	if f.parameterFile != "" && !f.vouchesFor(f.parameterFile) {
		object, err := sharedstore.OpenObject(f.parameterFile, n.Access().Access)
		if err == nil {
			_, err = object.Get(ctx, "")
		}
		if err != nil {
			return nil, fault.Input(err)
		}
	}
	warnings, err := n.UseParameters(f.parameterFile, f.parameters)
	if err != nil {
		return nil, err
	}
	for _, warning := range warnings {
		n.Logs.Agent.Warn(warning)
	}
	access := n.Access()
	access.Named = ""
	if f.vouchesFor(f.file) {
		access.Named = f.file
	}
	return metadata.Open(f.file, access), nil
}

// unattended reports whether nobody watches the publish.
func (f publishFlags) unattended() bool {
	_, inHook := node.Enclosing()
	return inHook || f.interval > 0
}

// vouchesFor reports whether a file is spared the check of who can write it. In a hook and with --interval
// nobody watches, so only a pipe that the caller has handed over is.
func (f publishFlags) vouchesFor(file string) bool {
	if !f.unattended() {
		return true
	}
	if file != "/dev/stdin" && filepath.Dir(file) != "/dev/fd" {
		return false
	}
	info, err := os.Stat(file)
	return err == nil && info.Mode().Type() == fs.ModeNamedPipe
}

func publishWithin(ctx context.Context, publisher fleet.Publisher, timeout time.Duration) (fleet.Publication, error) {
	ctx, cancel := fault.WithTimeout(ctx, timeout)
	defer cancel()
	result, err := publisher.Publish(ctx)
	return result, fault.Interrupted(ctx, err)
}

func (a *app) publishOnce(ctx context.Context, publisher fleet.Publisher, timeout time.Duration) error {
	result, err := publishWithin(ctx, publisher, timeout)
	if err != nil {
		return err
	}
	return a.published(result)
}

// published ends a publish that went to every node at once.
func (a *app) published(result fleet.Publication) error {
	if err := a.printPublication(result, 0); err != nil {
		return err
	}
	// Nobody reads a hook's warnings, and one that succeeds is not run again.
	if _, inHook := node.Enclosing(); inHook && result.Untrusted {
		return fmt.Errorf("nodes will not use %s", result.To)
	}
	if len(result.InProgress) == 0 || result.Skipped {
		return nil
	}
	return fmt.Errorf("CloudFormation is still working on %s, so the nodes wait; publish again when it is done",
		strings.Join(result.InProgress, ", "))
}

// keepPublishing speaks only when something changes.
func (a *app) keepPublishing(ctx context.Context, publisher fleet.Publisher, f publishFlags) {
	var last string
	for ticks := (schedule.Schedule{Interval: f.interval}); ; {
		result, err := publishWithin(ctx, publisher, f.timeout)
		switch {
		case ctx.Err() != nil:
		case err != nil && err.Error() != last:
			last = err.Error()
			a.warn(last)
		case err == nil && (result.Changed || fmt.Sprint(result.Version, result.Skipped) != last):
			last = fmt.Sprint(result.Version, result.Skipped)
			_ = a.printPublication(result, 0)
		}
		if retry.Sleep(ctx, ticks.Next(time.Now())) != nil {
			return
		}
	}
}
