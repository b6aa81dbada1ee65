package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/start"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

func (a *app) onceCommand() *cobra.Command {
	var flags start.Flags
	command := &cobra.Command{
		Use: "once", Short: "Bootstrap this node", Args: cobra.NoArgs,
		Long: "Bootstrap this node under one timeout. The stages are install (if not yet\n" +
			"done), init (if a resource or file is given), signal (if asked; a failure or\n" +
			"timeout sends FAILURE) and hooks (one pass, if configured).",
		Example: "  hpc-agent once --stack demo --resource Node --signal Node\n  hpc-agent once --skip install --metadata node.yaml",
		RunE: func(command *cobra.Command, _ []string) error {
			flags.ConfigFile = a.configFile
			run, err := start.Once(command.Context(), flags, node.Logging{Console: a.stderr, Verbose: a.verbose, Brief: a.watched()})
			result := struct {
				State string       `json:"state"`
				Error string       `json:"error"`
				Steps []state.Step `json:"steps"`
			}{State: state.OK, Steps: append([]state.Step{}, run.Steps...)}
			if err != nil {
				result.State, result.Error = state.Failed, err.Error()
			}
			return cmp.Or(err, a.print(result, func(w io.Writer) {
				if err == nil {
					fmt.Fprintf(w, "Bootstrapped in %s (steps: %d).\n", seconds(run.Ended.Sub(run.Started).Seconds()), len(run.Steps))
				}
			}))
		},
	}
	bootFlags(command, &flags)
	parameterFlags(command, &flags.ParameterFile, &flags.Parameters)
	return command
}

// bootFlags are those that once and run share.
func bootFlags(command *cobra.Command, f *start.Flags) {
	flags := command.Flags()
	flags.StringVar(&f.Stack, "stack", "", "the stack's `NAME` or ARN")
	flags.StringVar(&f.Resource, "resource", "", "logical `ID` of the resource whose metadata is applied")
	flags.StringVar(&f.Metadata, "metadata", "", "`FILE` or s3:// URL that stands in for CloudFormation")
	flags.StringSliceVar(&f.ConfigSets, "configsets", nil, "the config sets to apply, as `A,B` (default: default)")
	flags.StringVar(&f.Signal, "signal", "", "signal this `RESOURCE` or wait condition URL when done")
	flags.StringVar(&f.Region, "region", "", "the `REGION` (default: the node's)")
	flags.StringVar(&f.Role, "role", "", "sign with the keys of the instance's `ROLE`")
	flags.StringVar(&f.URL, "url", "", "CloudFormation's endpoint `URL`")
	flags.StringSliceVar(&f.Skip, "skip", nil, "leave out these `STAGES`: install, init, signal, hooks")
	durationFlag(command, &f.Timeout, "timeout", "limit for the bootstrap and for each pass (default: the cluster's, else 30m)")
}
