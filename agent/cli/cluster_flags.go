package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/ehpc"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/parallelcluster"
)

func (c *clusterApp) commonFlags(command *cobra.Command) {
	flags := command.PersistentFlags()
	flags.Func("provider", "the `CLOUD`: aws or alibaba (default: the file's, else aws)", func(text string) error {
		if c.cloud = strings.ToLower(text); c.cloud != cluster.AWS && c.cloud != cluster.Alibaba {
			return errors.New("give aws or alibaba")
		}
		return nil
	})
	flags.StringVar(&c.region, "region", "", "the `REGION` (default: the file's, the node's or the AWS CLI's; on Alibaba Cloud $"+ehpc.RegionVariable+")")
	flags.StringVar(&c.alibaba.ROSEndpoint, "ros-endpoint", "", "`HOST` or URL of Alibaba Cloud's ROS (default $"+ehpc.ROSEndpointVariable+", else the public one for $"+ehpc.AccountTypeVariable+")")
	flags.StringVar(&c.alibaba.EHPCEndpoint, "ehpc-endpoint", "", "`HOST` or URL of Alibaba Cloud's E-HPC (default $"+ehpc.EHPCEndpointVariable+", else the public one)")
	flags.Var((*duration)(&c.runner.Poll), "poll-interval", "time between two looks at an operation")
}

// withFile adds the flags of the commands that read a cluster file.
func (c *clusterApp) withFile(command *cobra.Command) *cobra.Command {
	flags := command.Flags()
	flags.StringVarP(&c.file, "file", "f", "", "a ParallelCluster configuration, a CloudFormation or ROS template, or E-HPC properties in a `FILE`")
	cobra.CheckErr(command.MarkFlagRequired("file"))
	parameterFlags(command, &c.parameterFile, &c.parameters)

	optional := func(target **string, name, usage string) {
		flags.Func(name, "AWS: "+usage, func(text string) error {
			*target = &text
			return nil
		})
	}
	optional(&c.aws.Version, "pcluster-version", "the ParallelCluster `RELEASE` of a new cluster (default "+parallelcluster.DefaultVersion+")")
	optional(&c.aws.ServiceToken, "service-token", "use the existing provider with this `ARN`")
	optional(&c.aws.LambdaRole, "lambda-role", "`ARN` of the provider's CustomLambdaRole")
	optional(&c.aws.DeletionPolicy, "deletion-policy", "`POLICY` for the cluster when its stack is deleted: Delete or Retain")
	optional(&c.aws.ValidationFailureLevel, "validation-failure-level", "the `LEVEL` of finding that stops ParallelCluster: INFO, WARNING or ERROR")
	flags.StringSliceVar(&c.aws.IAMPolicies, "iam-policies", nil, "AWS: `ARNS` of the provider's AdditionalIamPolicies")
	flags.StringSliceVar(&c.aws.SuppressValidators, "suppress-validators", nil, "AWS: `VALIDATORS` to skip: ALL, or type:Name")
	return command
}

// withWaiting adds the flags of the commands that change something.
func (c *clusterApp) withWaiting(command *cobra.Command) *cobra.Command {
	flags := command.Flags()
	flags.BoolVarP(&c.runner.Yes, "yes", "y", false, "do not ask before something is lost")
	flags.BoolVar(&c.runner.DryRun, "dry-run", false, "check and show the change, but do not make it")
	flags.BoolVar(&c.runner.NoWait, "no-wait", false, "start the operation and return")
	durationFlag(command, &c.runner.Timeout, "timeout", "stop waiting after this long; on AWS the operation goes on, and on Alibaba Cloud ROS gives it up")
	return command
}

// withDeploying adds the flags of the commands that change a stack.
func (c *clusterApp) withDeploying(command *cobra.Command) *cobra.Command {
	flags := command.Flags()
	flags.StringVar(&c.aws.Bucket, "bucket", "", "AWS: S3 `BUCKET` for a template above 51,200 bytes (default: the configuration's CustomS3Bucket)")
	return c.withWaiting(command)
}

// withUpdating adds the flags of the commands that ParallelCluster's update policy applies to.
func (c *clusterApp) withUpdating(command *cobra.Command) *cobra.Command {
	flags := command.Flags()
	flags.BoolVar(&c.aws.StopFleet, "stop-fleet", false, "AWS: stop the compute fleet first, which ends its jobs, and start it again afterwards")
	flags.BoolVar(&c.aws.SendAnyway, "send-anyway", false, "AWS: send an update that ParallelCluster is expected to refuse")
	return command
}

func sizeFlags(command *cobra.Command, size *cluster.Size) {
	const mostNodes = 1_000_000
	flags := command.Flags()
	count := func(target **int, name, usage string) {
		flags.Func(name, usage, func(text string) error {
			number, err := strconv.Atoi(text)
			if *target = &number; err != nil || number < 0 || number > mostNodes {
				return fmt.Errorf("give a whole number from 0 to %d", mostNodes)
			}
			return nil
		})
	}
	flags.StringVar(&size.Queue, "queue", "", "AWS: the Slurm queue's `NAME`")
	flags.StringVar(&size.ComputeResource, "compute-resource", "", "AWS: the compute resource's `NAME`, if the queue has several")
	count(&size.Min, "min", "AWS: the `NUMBER` of nodes that always run")
	count(&size.Max, "max", "AWS: the largest `NUMBER` of nodes")
	flags.BoolVar(&size.Terminate, "terminate", false, "AWS: set QueueUpdateStrategy to TERMINATE, which kills the jobs on removed nodes")
	flags.BoolVar(&size.FleetStopped, "fleet-stopped", false, "AWS: assume that the compute fleet is stopped if its state cannot be read")
	count(&size.Count, "count", "Alibaba Cloud: the total `NUMBER` of compute nodes")
	flags.BoolVar(&size.Force, "force", false, "Alibaba Cloud: also release nodes that run jobs")
}
