package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

func (a *app) fleetWaitCommand() *cobra.Command {
	var flags surveyFlags
	var nodes int
	var timeout time.Duration
	command := &cobra.Command{
		Use: "wait", Short: "Wait until the nodes are current", Args: cobra.NoArgs,
		Long: "Wait until every live node is current, none is silent and every report can be\n" +
			"read, or with --nodes until N are current. Then print the fleet's status. Nodes\n" +
			"that follow another document are not counted. Those that ask CloudFormation\n" +
			"count once they have had time to ask again.\n\n" +
			"A node that has failed may yet recover, so only the timeout ends the wait\n" +
			"early. The status is printed then too, and the exit code is 124.",
		RunE: func(command *cobra.Command, _ []string) error {
			if nodes < 1 && command.Flags().Changed("nodes") {
				return fault.Inputf("--nodes must be 1 or more")
			}
			survey, err := a.survey(flags)
			if err != nil {
				return err
			}
			ctx, cancel := fault.WithTimeout(command.Context(), timeout)
			defer cancel()
			status, err := a.awaitFleet(ctx, survey, nodes)
			if status.Nodes == nil {
				return err
			}
			a.warnUnchecked(status)
			return cmp.Or(a.print(status, func(w io.Writer) { printFleet(w, status, false, false) }), err)
		},
	}
	flags.define(command)
	command.Flags().IntVar(&nodes, "nodes", 0, "wait for `N` nodes (default: all)")
	durationFlag(command, &timeout, "timeout", "give up after this long")
	return command
}

// awaitFleet sits out failures to read, and returns the last status that it could. For 0 nodes it waits for all.
func (a *app) awaitFleet(ctx context.Context, survey *fleet.Survey, nodes int) (last fleet.Status, _ error) {
	progress := a.fleetProgress()
	defer progress.end()
	var problem string
	var since time.Time
	for round := 0; ; round++ {
		start := time.Now()
		status, err := survey.Status(ctx)
		if err == nil {
			last, since, problem = status, cmp.Or(since, status.Now()), status.Doubt(nodes == 0)
		} else if ctx.Err() == nil {
			problem = err.Error()
		}
		current, all := last.Awaited(since)
		wanted := cmp.Or(nodes, all, 1)
		progress.problem(cmp.Or(problem, commonestFailure(last)))
		progress.show("", min(current, wanted), wanted, tally(last))
		if current >= wanted && (nodes > 0 || problem == "") {
			return last, nil
		}
		// A slow scan earns the storage a rest as long.
		if cause := retry.Sleep(ctx, max(fleet.Pauses(len(last.Nodes)).Delay(round), time.Since(start))); cause != nil {
			err = fmt.Errorf("%w with %d of %d nodes current", cause, current, wanted)
			if problem != "" {
				err = errors.Join(err, errors.New(problem))
			}
			return last, err
		}
	}
}

// commonestFailure is "" if no node has failed. It leaves out their number, so that it is said once.
func commonestFailure(status fleet.Status) string {
	groups := status.Reasons(fleet.NodeStatus.Failing)
	if len(groups) == 0 {
		return ""
	}
	return "a node has failed, and may yet recover: " + state.Explain(groups[0].Error)
}

// afterNextPolls is for a fleet that looks sound. Nodes that ask CloudFormation may not have seen an update yet.
func (a *app) afterNextPolls(ctx context.Context, survey *fleet.Survey, status fleet.Status) (_ fleet.Status, err error) {
	since := status.Now()
	for round := 0; err == nil && status.Sound(); round++ {
		if current, all := status.Awaited(since); current == all {
			break
		}
		if round == 0 {
			fmt.Fprintln(a.stderr, "Waiting for the nodes to ask CloudFormation again.")
		}
		if err = retry.Sleep(ctx, fleet.Pauses(len(status.Nodes)).Delay(round)); err == nil {
			status, err = survey.Status(ctx)
		}
	}
	return status, err
}
