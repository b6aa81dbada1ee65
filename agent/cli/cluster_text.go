package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// changeResult is what the commands that change something print.
type changeResult struct {
	Name   string `json:"name"`
	Action string `json:"action"`
	DryRun bool   `json:"dry_run"`
	cluster.Outcome
	*cluster.Cluster
}

func (r changeResult) ofFleet() bool { return r.Action == "stop" || r.Action == "start" }

func (r changeResult) fleetState() string {
	if r.Action == "stop" {
		return "STOPPED"
	}
	return "RUNNING"
}

func (r changeResult) write(w io.Writer, leftRunning bool) {
	switch {
	case !r.Changed && r.ofFleet():
		fmt.Fprintf(w, "No changes: the compute fleet of %s is %s already.\n", r.Name, r.fleetState())
	case !r.Changed:
		fmt.Fprintln(w, "No changes.")
	case r.DryRun && r.ofFleet():
		fmt.Fprintf(w, "Dry run: would %s the compute fleet of %s.\n", r.Action, r.Name)
	case r.DryRun:
		fmt.Fprintf(w, "Dry run: would %s %s.\n", r.Action, r.Name)
	case leftRunning:
		fmt.Fprintln(w, "Started. Run the same command without --no-wait to follow it.")
	case r.ofFleet():
		fmt.Fprintf(w, "The compute fleet of %s is %s.\n", r.Name, r.fleetState())
	case r.Action == "delete":
		fmt.Fprintf(w, "Deleted %s.\n", r.Name)
	case r.Cluster != nil:
		writeCluster(w, *r.Cluster)
	}
}

func writeCluster(w io.Writer, c cluster.Cluster) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(label, value string) {
		if value != "" {
			fmt.Fprintf(table, "%s\t%s\n", label, value)
		}
	}
	row("Name", c.Name)
	row("Status", c.Status)
	row("Reason", c.Reason)
	row("Cluster status", c.ClusterStatus)
	row("Compute fleet", c.Fleet)
	if c.HeadNode != nil {
		row("Head node", c.HeadNode.ID+" ("+c.HeadNode.State+")")
		row("Public address", c.HeadNode.PublicIP)
	}
	for _, reason := range c.Unread {
		row("Cannot read", reason)
	}
	row("Region", c.Region+" ("+c.Provider+")")
	row("Version", c.Version)
	row("Managed by", c.ManagedBy)
	row("Stack", c.Stack)
	row("Created", clusterCreated(c))
	for _, q := range c.Queues {
		row("Queue", fmt.Sprintf("%s/%s: %d to %d nodes", q.Queue, q.ComputeResource, q.Min, q.Max))
	}
	if c.ComputeNodes != nil {
		row("Compute nodes", fmt.Sprint(*c.ComputeNodes))
	}
	for _, key := range slices.Sorted(maps.Keys(c.Outputs)) {
		text, scalar := c.Outputs[key].Scalar()
		if !scalar {
			text = template.Compact(c.Outputs[key])
		}
		row(key, text)
	}
	table.Flush()
}

func writeClusters(w io.Writer, all []cluster.Cluster) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tSTATUS\tVERSION\tMANAGED BY\tSTACK\tCREATED")
	for _, c := range all {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\n", c.Name, c.Status, cmp.Or(c.Version, "-"), c.ManagedBy, c.Stack, clusterCreated(c))
	}
	table.Flush()
}

func clusterCreated(c cluster.Cluster) string {
	if c.Created.IsZero() {
		return ""
	}
	return c.Created.UTC().Format(time.RFC3339)
}

func writeClusterNodes(w io.Writer, found cluster.Nodes) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "INSTANCE\tROLE\tGROUP\tTYPE\tSTATE\tPRIVATE IP\tPUBLIC IP\tCONFIGURATION")
	for _, n := range found.Nodes {
		version := cmp.Or(cluster.Printable(n.ConfigVersion), "-")
		if n.Blocking {
			version += " (blocking)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
			n.ID, n.Role, cmp.Or(n.Group, "-"), n.InstanceType, n.State, cmp.Or(n.PrivateIP, "-"), cmp.Or(n.PublicIP, "-"), version)
	}
	table.Flush()
	version := cluster.Printable(found.ConfigVersion)
	if len(found.Blocking) > 0 {
		fmt.Fprintf(w, "\nBlocking an update until they apply configuration %s: %s\n"+
			"To see why: hpc-agent cluster logs %s --node %s --stream chef-client\n",
			cmp.Or(version, "(unknown)"), strings.Join(found.Blocking, " "), found.Cluster, found.Blocking[0])
	} else if version != "" {
		fmt.Fprintf(w, "\nNo node holds up configuration %s.\n", version)
	}
}

func writeLogLine(w io.Writer, line cluster.LogLine) error {
	_, err := fmt.Fprintf(w, "%s %s %s: %s\n", line.Time.Format(time.RFC3339), line.Node, line.Stream, cluster.Printable(line.Message))
	return err
}
