package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

type fleetStatusFlags struct {
	surveyFlags
	prune                time.Duration
	states               []string
	all, hostlist, check bool
	prometheus           bool
}

func (a *app) fleetStatusCommand() *cobra.Command {
	var f fleetStatusFlags
	command := &cobra.Command{
		Use: "status", Short: "Show which nodes are current, behind or failed", Args: cobra.NoArgs,
		Long: "Summarise the nodes' reports, with equal errors grouped. A node is compared\n" +
			"with the document that it follows or, if it asks CloudFormation, with the\n" +
			"latest that any live node has seen of the same resources.\n\n" +
			"Without --check it exits 0 if the reports and the document could be read,\n" +
			"however the nodes stand.",
		Example: "  hpc-agent fleet status --check\n  pdsh -w \"$(hpc-agent fleet status --state failed --hostlist)\" hpc-agent retry",
		RunE:    func(command *cobra.Command, _ []string) error { return a.fleetStatus(command.Context(), f) },
	}
	f.define(command)
	flags := command.Flags()
	durationFlag(command, &f.prune, "prune", "first remove the reports and outputs older than this; a live node restores its own")
	flags.BoolVar(&f.all, "all", false, "name every node that is behind or failed, however many")
	flags.StringSliceVar(&f.states, "state", nil, "list only nodes with this state or detail: `S` is one of "+strings.Join(fleet.Words(), ", "))
	flags.BoolVar(&f.hostlist, "hostlist", false, "print only the host names, joined by commas")
	flags.BoolVar(&f.check, "check", false, "exit 1 unless all nodes are current, none is silent, and there is one")
	prometheusFlag(command, &f.prometheus, "state", "hostlist", "check")
	_ = command.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(fleet.Words(), cobra.ShellCompDirectiveNoFileComp))
	return command
}

func (a *app) fleetStatus(ctx context.Context, f fleetStatusFlags) error {
	for i, word := range f.states {
		if f.states[i] = strings.ToLower(word); !slices.Contains(fleet.Words(), f.states[i]) {
			return fault.Inputf("--state: %q is not one of %s", word, strings.Join(fleet.Words(), ", "))
		}
	}
	survey, err := a.survey(f.surveyFlags)
	if err != nil {
		return err
	}
	survey.Prune = f.prune
	status, err := survey.Status(ctx)
	if err == nil && f.check {
		pruned := status.Pruned
		survey.Prune = 0
		status, err = a.afterNextPolls(ctx, survey, status)
		status.Pruned = pruned
	}
	if err != nil {
		return err
	}
	a.warnUnchecked(status)
	if f.prometheus {
		return a.printFleetMetrics(status)
	}
	sound := status.Sound()
	if len(f.states) > 0 {
		status.Keep(f.states)
	}
	err = a.print(status, func(w io.Writer) {
		if f.hostlist {
			printHostlist(w, status, len(f.states) > 0)
		} else {
			printFleet(w, status, f.all || len(f.states) > 0, slices.Contains(f.states, fleet.Current))
		}
	})
	switch {
	case err != nil:
		return err
	case status.PublishedError != "":
		return fmt.Errorf("cannot read what is published: %s", status.PublishedError)
	case status.Denied != nil:
		return status.Denied
	case f.check && !sound:
		return exitCode(exitFailed)
	}
	return nil
}

// printHostlist leaves out what is no host name, as the list goes to a shell and any job may have written a report.
func printHostlist(out io.Writer, status fleet.Status, evenDead bool) {
	isName := regexp.MustCompile(`^\w[\w.-]*$`).MatchString
	var hosts []string
	for _, node := range status.Nodes {
		if host := cmp.Or(node.Host, node.ID); isName(host) && (evenDead || node.Live()) {
			hosts = append(hosts, host)
		}
	}
	if slices.Sort(hosts); len(hosts) > 0 {
		fmt.Fprintln(out, strings.Join(slices.Compact(hosts), ","))
	}
}

// warnUnchecked leaves it to the user to name the document, as anyone may have written a report.
func (a *app) warnUnchecked(status fleet.Status) {
	if status.Unchecked != "" {
		a.warn("nodes follow " + status.Unchecked + ", but were only compared with each other; give --metadata to compare them with what is published")
	}
}

func printFleet(out io.Writer, status fleet.Status, all, current bool) {
	if r := status.Rollout; r != nil {
		fmt.Fprintf(out, "Stable:    %s\nCandidate: %s\n", r.Stable, r.Candidate)
		fmt.Fprintf(out, "Wave:      %d of %d, since %s (%s)\n", r.Wave, r.Waves, r.Since.Local().Format(time.DateTime), status.Now().Sub(r.Since).Round(time.Second))
		if len(r.Unproved) > 0 {
			writeField(out, "Unproved", strings.Join(r.Unproved, "; "))
		}
		if r.Abandoned {
			fmt.Fprintln(out, "Driver:    nobody; run the same `fleet publish` again, or `fleet abort`")
		}
	} else if status.Published != "" {
		fmt.Fprintf(out, "Published: %s\n", status.Published)
	}
	fmt.Fprintf(out, "Nodes:     %d (%s)\n", status.Current+status.Behind+status.Failed, tally(status))
	if status.Silent+status.Gone > 0 {
		fmt.Fprintf(out, "Not live:  %d silent, %d gone\n", status.Silent, status.Gone)
	}
	printAgents(out, status.Agents)
	if status.Pruned > 0 {
		fmt.Fprintf(out, "Pruned:    %d\n", status.Pruned)
	}
	labels := map[string]string{}
	for _, node := range status.Nodes {
		labels[node.ID] = nodeLabel(node)
	}
	section := func(heading string, picked func(fleet.NodeStatus) bool) {
		for _, group := range fewer(out, status.Reasons(picked), all, "reasons") {
			names := make([]string, len(group.Nodes))
			for i, id := range group.Nodes {
				names[i] = labels[id]
			}
			fmt.Fprintln(out)
			writeGroup(out, heading, group)
			printNames(out, names, all)
		}
	}
	section("Failed", fleet.NodeStatus.Failing)
	section("Behind", func(n fleet.NodeStatus) bool { return n.Live() && n.State == fleet.Behind })
	for _, detail := range fleet.Words() {
		section("Current but "+detail, func(n fleet.NodeStatus) bool { return n.State == fleet.Current && n.Detail == detail })
	}
	section("Current", func(n fleet.NodeStatus) bool { return current && n.State == fleet.Current && n.Detail == "" })
	section("Silent", func(n fleet.NodeStatus) bool { return n.Detail == fleet.Silent })
	section("Gone", func(n fleet.NodeStatus) bool { return !n.Live() && n.Detail != fleet.Silent })
	for _, group := range fewer(out, status.Unreadable, all, "kinds of unreadable file") {
		fmt.Fprintf(out, "\nNot a report, as %s:\n", group.Error)
		printNames(out, group.Nodes, all)
	}
	if slices.ContainsFunc(status.Nodes, fleet.NodeStatus.Failing) {
		fmt.Fprintln(out, "\n"+logsAdvice)
	}
}

func printAgents(out io.Writer, agents map[string]int) {
	const shown = 5
	var parts []string
	for _, release := range slices.SortedFunc(maps.Keys(agents), func(a, b string) int { return cmp.Or(agents[b]-agents[a], cmp.Compare(a, b)) }) {
		parts = append(parts, fmt.Sprintf("%s on %d", release, agents[release]))
	}
	if len(parts) > shown {
		parts = append(parts[:shown], "… (--json has the rest)")
	}
	writeField(out, "Agents", strings.Join(parts, ", "))
}

// writeGroup heads the names of nodes with what they have in common.
func writeGroup(out io.Writer, heading string, group fleet.ErrorGroup) {
	heading = fmt.Sprintf("%s on %d", heading, len(group.Nodes))
	if group.Error == "" {
		fmt.Fprintln(out, heading)
		return
	}
	textfile.Hang(out, heading+": ", state.Explain(group.Error))
}

const logsAdvice = "`hpc-agent fleet logs NODE` prints more of a node's output."

// nodeLabel has the node's name, its other name, and any paths that have drifted.
func nodeLabel(node fleet.NodeStatus) string {
	label := node.Name()
	if label != node.ID {
		label += " (" + node.ID + ")"
	} else if node.Host != "" && node.Host != node.ID {
		label += " (" + node.Host + ")"
	}
	if len(node.Drift) > 0 {
		label += ": " + strings.Join(node.Drift, ", ")
	}
	return label
}

func tally(status fleet.Status) string {
	return fmt.Sprintf("%d current, %d behind, %d failed", status.Current, status.Behind, status.Failed)
}

func fewer(out io.Writer, groups []fleet.ErrorGroup, all bool, kind string) []fleet.ErrorGroup {
	const shown = 10
	if all || len(groups) <= shown {
		return groups
	}
	fmt.Fprintf(out, "\nThe %d most common of %d %s (--all shows the rest):\n", shown, len(groups), kind)
	return groups[:shown]
}

func printNames(out io.Writer, names []string, all bool) {
	const shown = 20
	if !all && len(names) > shown {
		names = append(names[:shown:shown], fmt.Sprintf("… and %d more (--all names them)", len(names)-shown))
	}
	fmt.Fprintf(out, "  %s\n", strings.Join(names, "\n  "))
}
