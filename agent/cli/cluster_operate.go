package cli

import (
	"context"
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
)

// fleetCommand makes stop and start.
func (c *clusterApp) fleetCommand(use, summary string, plan func(cluster.Provider, context.Context, string) (cluster.Change, error)) *cobra.Command {
	return c.withWaiting(&cobra.Command{
		Use: use, Short: summary, Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return c.change(command, args[0], func(p cluster.Provider) (cluster.Change, error) { return plan(p, command.Context(), args[0]) })
		},
	})
}

func (c *clusterApp) nodesCommand() *cobra.Command {
	return &cobra.Command{
		Use: "nodes NAME", Short: "List a cluster's instances, and name those that block an update", Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			provider, err := c.provider(true)
			if err != nil {
				return err
			}
			found, err := provider.Nodes(command.Context(), args[0])
			if err != nil {
				return err
			}
			found.Nodes, found.Blocking = append([]cluster.Node{}, found.Nodes...), append([]string{}, found.Blocking...)
			return c.print(found, func(w io.Writer) { writeClusterNodes(w, found) })
		},
	}
}

func (c *clusterApp) logsCommand() *cobra.Command {
	var query cluster.LogQuery
	command := &cobra.Command{
		Use: "logs NAME", Short: "Print a node's CloudWatch logs, even of a deleted cluster (AWS)", Args: cobra.ExactArgs(1),
		Example: "  hpc-agent cluster logs demo --stream chef-client\n  hpc-agent cluster logs demo --node main-st-small-1 --since 10m --follow",
		RunE: func(command *cobra.Command, args []string) error {
			provider, err := c.provider(true)
			if err != nil {
				return err
			}
			result := struct {
				Events []cluster.LogLine `json:"events"`
			}{[]cluster.LogLine{}}
			err = provider.Logs(command.Context(), args[0], query, func(line cluster.LogLine) error {
				switch {
				case !c.json:
					return writeLogLine(c.stdout, line)
				case query.Follow: // a document would never end
					return json.NewEncoder(c.stdout).Encode(line)
				}
				result.Events = append(result.Events, line)
				return nil
			})
			if query.Follow && command.Context().Err() != nil {
				return nil // Ctrl-C is how following ends
			} else if err != nil {
				return err
			}
			return c.print(result, func(io.Writer) {})
		},
	}
	flags := command.Flags()
	flags.StringVar(&query.Node, "node", "", "the `NODE`: an instance id, a Slurm name, a host name, a private address, or head (default: the head node)")
	flags.StringVar(&query.Stream, "stream", "", "only the log of this `NAME`, such as chef-client, cfn-init or clustermgtd")
	flags.BoolVar(&query.Follow, "follow", false, "keep printing new lines until Ctrl-C")
	durationFlag(command, &query.Since, "since", "leave out lines older than this")
	return command
}
