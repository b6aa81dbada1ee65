package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/ehpc"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/parallelcluster"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// clusterApp is the flags of the cluster commands.
type clusterApp struct {
	*app
	cloud, region       string
	file, parameterFile string
	parameters          []string
	noRollback          bool
	aws                 parallelcluster.Options
	alibaba             ehpc.Options
	runner              cluster.Runner
}

func (a *app) clusterCommand() *cobra.Command {
	// CloudFormation gives a custom resource an hour, and its rollback another.
	c := &clusterApp{app: a, runner: cluster.Runner{Poll: 5 * time.Second, Timeout: 3 * time.Hour}}
	command := group("cluster", "Provision ParallelCluster and Alibaba Cloud E-HPC clusters",
		c.renderCommand(), c.validateCommand(), c.createCommand(), c.updateCommand(),
		c.describeCommand(), c.listCommand(), c.scaleCommand(), c.deleteCommand(), c.recoverCommand(),
		c.fleetCommand("stop NAME", "Stop the compute fleet, which ends its jobs (AWS)", cluster.Provider.Stop),
		c.fleetCommand("start NAME", "Start the compute fleet again (AWS)", cluster.Provider.Start),
		c.nodesCommand(), c.logsCommand())
	c.commonFlags(command)
	return command
}

// provider is that of the cloud that --provider names, or else the file's.
func (c *clusterApp) provider(online bool) (cluster.Provider, error) {
	if c.runner.Poll <= 0 {
		return nil, fault.Inputf("--poll-interval must be above zero")
	}
	if c.aws.StopFleet && c.runner.NoWait {
		return nil, fault.Inputf("--stop-fleet has to wait, to start the fleet again; leave --no-wait out")
	}
	env := cluster.Env{Region: c.region, NoRollback: c.noRollback, Poll: c.runner.Poll, Timeout: c.runner.Timeout, Masker: c.masker, Log: c.console().Agent, Warn: c.warn}
	if c.cloud == cluster.Alibaba {
		if c.aws.Given() || c.aws.Bucket != "" || c.aws.StopFleet || c.aws.SendAnyway {
			return nil, fault.Inputf("this is for Alibaba Cloud, but flags for ParallelCluster were given")
		}
		return ehpc.New(env, c.alibaba), nil
	}
	if c.alibaba != (ehpc.Options{}) {
		return nil, fault.Inputf("--ros-endpoint and --ehpc-endpoint need --provider alibaba; for AWS set AWS_ENDPOINT_URL")
	}
	if online {
		if settings, err := c.settings(); err == nil {
			c.aws.NodeRegion, c.aws.NodeDNA = settings.Region, settings.Paths.DNA()
		} else if c.region == "" { // with a region, every command works without the node's settings
			return nil, err
		}
	}
	return parallelcluster.New(env, c.aws), nil
}

func (c *clusterApp) load(name string) (cluster.Input, error) {
	in, err := cluster.Load(name, c.file, c.parameterFile, c.parameters)
	if err != nil {
		return in, err
	}
	detected := in.Provider()
	if c.cloud = cmp.Or(c.cloud, detected); c.cloud == "" {
		return in, fault.Inputf("%s: is not a ParallelCluster configuration, a CloudFormation or ROS template, or the properties of an E-HPC cluster", c.file)
	}
	if detected != "" && detected != c.cloud {
		return in, fault.Inputf("%s: is for %s, not for --provider %s", c.file, detected, c.cloud)
	}
	return in, nil
}

// render works offline. A file that cannot be read is one more finding.
func (c *clusterApp) render(name string) (text string, report fault.Report) {
	in, err := c.load(name)
	var provider cluster.Provider
	if err == nil {
		provider, err = c.provider(false)
	}
	if err != nil {
		report.Errorf(fault.Place{}, "%v", err)
		return "", report
	}
	rendered, report := provider.Render(in)
	cluster.Sort(&report)
	return template.Indented(rendered), report
}

func (c *clusterApp) renderCommand() *cobra.Command {
	return c.withFile(&cobra.Command{
		Use: "render NAME --file FILE", Short: "Print the template that create would deploy, offline", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			text, report := c.render(args[0])
			if err := (cluster.Env{Warn: c.warn}).Accept(report); err != nil {
				return err
			}
			_, err := io.WriteString(c.stdout, text)
			return err
		},
	})
}

func (c *clusterApp) validateCommand() *cobra.Command {
	return c.withFile(&cobra.Command{
		Use: "validate NAME --file FILE", Short: "Report all faults of a cluster file, offline", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			_, report := c.render(args[0])
			if !c.json {
				if err := (cluster.Env{Warn: c.warn}).Accept(report); err != nil {
					return err
				}
			}
			result := struct {
				Valid    bool     `json:"valid"`
				Provider string   `json:"provider,omitempty"`
				Errors   []string `json:"errors"`
				Warnings []string `json:"warnings"`
			}{len(report.Errors) == 0, c.cloud, c.masked(report.Errors), c.masked(report.Warnings)}
			if err := c.print(result, func(w io.Writer) { fmt.Fprintf(w, "%s is valid.\n", c.file) }); err != nil || result.Valid {
				return err
			}
			return exitCode(exitUsage)
		},
	})
}

func (c *clusterApp) masked(findings []fault.Finding) []string {
	lines := fault.Strings(findings)
	for i, line := range lines {
		lines[i] = c.masker.Mask(line)
	}
	return lines
}

func (c *clusterApp) createCommand() *cobra.Command {
	command := c.fileChange("create NAME --file FILE", "Create a cluster", cluster.Provider.Create)
	command.Flags().BoolVar(&c.noRollback, "no-rollback", false, "keep the resources of a create that fails, the head node included")
	return command
}

func (c *clusterApp) updateCommand() *cobra.Command {
	return c.withUpdating(c.fileChange("update NAME --file FILE", "Show what a file changes in a cluster, and apply it", cluster.Provider.Update))
}

func (c *clusterApp) fileChange(use, summary string, plan func(cluster.Provider, context.Context, cluster.Input) (cluster.Change, error)) *cobra.Command {
	return c.withFile(c.withDeploying(&cobra.Command{
		Use: use, Short: summary, Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			in, err := c.load(args[0])
			if err != nil {
				return err
			}
			return c.change(command, args[0], func(p cluster.Provider) (cluster.Change, error) { return plan(p, command.Context(), in) })
		},
	}))
}

func (c *clusterApp) scaleCommand() *cobra.Command {
	var size cluster.Size
	command := c.withDeploying(&cobra.Command{
		Use: "scale NAME", Short: "Resize a Slurm queue (AWS) or the compute fleet (Alibaba Cloud)", Args: cobra.ExactArgs(1),
		Example: "  hpc-agent cluster scale demo --queue main --min 0 --max 64\n  hpc-agent cluster scale demo --provider alibaba --count 8",
		RunE: func(command *cobra.Command, args []string) error {
			return c.change(command, args[0], func(p cluster.Provider) (cluster.Change, error) { return p.Scale(command.Context(), args[0], size) })
		},
	})
	sizeFlags(command, &size)
	return c.withUpdating(command)
}

func (c *clusterApp) deleteCommand() *cobra.Command {
	var keep cluster.Keep
	command := c.withDeploying(&cobra.Command{
		Use: "delete NAME", Short: "Delete a cluster, after naming what goes with it", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return c.change(command, args[0], func(p cluster.Provider) (cluster.Change, error) { return p.Delete(command.Context(), args[0], keep) })
		},
	})
	command.Flags().BoolVar(&keep.Cluster, "retain", false, "delete the stack but leave the cluster running")
	command.Flags().StringSliceVar(&keep.Resources, "retain-resources", nil, "leave the resources with these logical `IDS` behind, after a failed delete")
	return command
}

func (c *clusterApp) recoverCommand() *cobra.Command {
	return c.withDeploying(&cobra.Command{
		Use: "recover NAME", Short: "Continue a rollback that failed", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return c.change(command, args[0], func(p cluster.Provider) (cluster.Change, error) { return p.Recover(command.Context(), args[0]) })
		},
	})
}

// change plans, runs and reports one.
func (c *clusterApp) change(command *cobra.Command, name string, plan func(cluster.Provider) (cluster.Change, error)) error {
	provider, err := c.provider(true)
	if err != nil {
		return err
	}
	change, err := plan(provider)
	if err != nil {
		return err
	}
	runner := c.runner
	runner.Answers, runner.Plan, runner.Progress, runner.Masker = bufio.NewReader(c.stdin), c.stdout, c.stderr, c.masker
	if c.json {
		runner.Plan = c.stderr
	}
	result := changeResult{Name: name, Action: command.Name(), DryRun: runner.DryRun}
	if result.Outcome, err = runner.Run(command.Context(), change); err != nil {
		return err
	}
	if !runner.DryRun && result.Action != "delete" && !result.ofFleet() {
		if described, err := provider.Describe(command.Context(), name); err != nil {
			c.warn("done, but the cluster cannot be described: " + err.Error())
		} else {
			result.Name, result.Cluster = described.Name, &described
		}
	}
	return c.print(result, func(w io.Writer) { result.write(w, runner.NoWait) })
}

func (c *clusterApp) describeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "describe NAME", Short: "Show a cluster's status, fleet, address, sizes and outputs", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			provider, err := c.provider(true)
			if err != nil {
				return err
			}
			described, err := provider.Describe(command.Context(), args[0])
			if err != nil {
				return err
			}
			return c.print(described, func(w io.Writer) { writeCluster(w, described) })
		},
	}
}

func (c *clusterApp) listCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List a region's clusters", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			provider, err := c.provider(true)
			if err != nil {
				return err
			}
			found, err := provider.List(command.Context())
			if err != nil {
				return err
			}
			slices.SortFunc(found, func(a, b cluster.Cluster) int { return cmp.Compare(a.Name, b.Name) })
			result := struct {
				Clusters []cluster.Cluster `json:"clusters"`
			}{append([]cluster.Cluster{}, found...)}
			return c.print(result, func(w io.Writer) { writeClusters(w, found) })
		},
	}
}
