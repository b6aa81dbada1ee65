package parallelcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/cloudformation"
	"github.com/hpc-agent/hpc-agent/internal/cloud/clustertable"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// The times that ParallelCluster's own client allows the head node, which looks for a request once a minute.
const (
	timeToNotice = 3 * time.Minute
	timeToFinish = timeToNotice + 10*time.Minute
)

// A fleet is the compute nodes of one cluster, in the state that they were seen in.
type fleet struct {
	*Provider
	name   string
	status clustertable.FleetStatus
}

// A course is the states that a fleet goes through on its way to one of the two lasting ones.
type course struct {
	verb                      string
	requested, underWay, goal clustertable.FleetStatus
}

func stopping() course {
	return course{"Stopping", clustertable.StopRequested, clustertable.Stopping, clustertable.Stopped}
}

func starting() course {
	return course{"Starting", clustertable.StartRequested, clustertable.Starting, clustertable.Running}
}

func (c course) includes(status clustertable.FleetStatus) bool {
	return status == c.requested || status == c.underWay || status == c.goal
}

func (p *Provider) table(name string) clustertable.Table {
	return clustertable.New(p.api.Config, p.api.Retry, name)
}

// Stop implements cluster.Provider.
func (p *Provider) Stop(ctx context.Context, name string) (cluster.Change, error) {
	f, err := p.findFleet(ctx, name)
	if err != nil || f.status == clustertable.Stopped {
		return cluster.Change{}, err
	}
	return cluster.Change{Losses: f.losses(ctx), Steps: []cluster.Step{f.step(stopping())}}, nil
}

// Start implements cluster.Provider.
func (p *Provider) Start(ctx context.Context, name string) (cluster.Change, error) {
	f, err := p.findFleet(ctx, name)
	if err != nil || f.status == clustertable.Running {
		return cluster.Change{}, err
	}
	return cluster.Change{Steps: []cluster.Step{f.step(starting())}}, nil
}

func (p *Provider) findFleet(ctx context.Context, name string) (fleet, error) {
	name, stack, err := p.locate(ctx, name)
	switch {
	case err != nil:
		return fleet{}, err
	case stack == nil:
		return fleet{}, p.noSuchCluster(name)
	case stack.Values()["Scheduler"] == "awsbatch":
		return fleet{}, fmt.Errorf("cluster %s uses AWS Batch, whose compute environment hpc-agent does not switch; use pcluster update-compute-fleet", name)
	case !slices.Contains([]cloudformation.Status{cloudformation.CreateComplete, cloudformation.UpdateComplete, cloudformation.UpdateRollbackComplete}, stack.StackStatus):
		return fleet{}, fmt.Errorf("cluster %s is %s; its fleet can only be stopped or started once a create, an update or its rollback is complete", name, stack.StackStatus)
	}
	status, err := p.table(name).Fleet(ctx)
	if err != nil {
		return fleet{}, fmt.Errorf("the state of the compute fleet of %s cannot be read: %w", name, err)
	}
	return fleet{p, name, status}, nil
}

// losses are those of a stop. One that is under way loses nothing more.
func (f fleet) losses(ctx context.Context) []string {
	if stopping().includes(f.status) {
		return nil
	}
	count := ""
	if nodes, err := f.briefly().instances(ctx, f.name, computeNode); err == nil {
		count = fmt.Sprintf(" (%d now)", len(nodes))
	}
	return []string{fmt.Sprintf("all compute nodes of %s%s, with the jobs running on them", f.name, count)}
}

func (f fleet) step(c course) cluster.Step {
	return cluster.Step{Title: c.verb + " the compute fleet of " + f.name, Start: func(ctx context.Context) (cluster.Operation, error) {
		if err := f.request(ctx, c); err != nil {
			return nil, err
		}
		return f.watch(c), nil
	}}
}

func (f fleet) request(ctx context.Context, c course) error {
	table := f.table(f.name)
	status, err := table.Fleet(ctx) // the question may have been open for a while
	if err != nil || c.includes(status) {
		return err
	}
	if c == stopping() && c.includes(f.status) { // nobody was asked about jobs
		return fmt.Errorf("someone else has set the compute fleet to %s; run the same command to stop it all the same", status)
	}
	if written, err := table.SetFleet(ctx, status, c.requested); written || err != nil {
		return err
	}
	// After a lost reply, the write that is in the way is this one.
	if status, err = table.Fleet(ctx); err != nil || c.includes(status) {
		return err
	}
	return fmt.Errorf("the compute fleet has just become %s, so nothing was done; run the same command again", status)
}

func (f fleet) watch(c course) cluster.Operation {
	var last clustertable.FleetStatus
	began := time.Now()
	return func(ctx context.Context) (cluster.Progress, error) {
		status, err := f.table(f.name).Fleet(ctx)
		if err != nil {
			return cluster.Progress{}, err
		}
		progress := cluster.Progress{Status: "the compute fleet is " + string(status), Failure: c.failure(status, time.Since(began))}
		progress.Done = status == c.goal || progress.Failure != nil
		if status != last && !progress.Done {
			progress.Events = []cluster.Event{{Resource: "compute fleet", Status: string(status)}}
		}
		last = status
		return progress, nil
	}
}

// failure is why a fleet that has been waited for will not reach the goal, or nil.
func (c course) failure(status clustertable.FleetStatus, waited time.Duration) error {
	switch {
	case status == clustertable.Protected:
		return errors.New("the compute fleet is PROTECTED, as nodes keep failing to boot; `hpc-agent cluster logs` with --stream clustermgtd tells why")
	case !c.includes(status):
		return fmt.Errorf("someone else has set the compute fleet to %s", status)
	case status == c.requested && waited > timeToNotice:
		return fmt.Errorf("%w: the head node has not taken up the request, which stays in place; see that the head node runs", fault.TimedOut(timeToNotice))
	case status == c.underWay && waited > timeToFinish:
		return fmt.Errorf("%w: the compute fleet is still %s; `hpc-agent cluster logs` with --stream clusterstatusmgtd tells why", fault.TimedOut(timeToFinish), status)
	}
	return nil
}

// stopAround puts a stop before the steps of an update, and a start after them. check is the update's own last look.
func (f fleet) stopAround(ctx context.Context, change *cluster.Change, w *wrapper, check func(context.Context) error) {
	start := "hpc-agent cluster start " + f.name + " --region " + f.config.Region
	if f.status != clustertable.Stopped {
		stop := f.step(stopping())
		change.Losses = append(change.Losses, f.losses(ctx)...)
		change.Steps = slices.Insert(change.Steps, 0, cluster.Step{Title: stop.Title, Start: func(ctx context.Context) (cluster.Operation, error) {
			if err := check(ctx); err != nil { // no job should end for an update that will not be sent
				return nil, err
			}
			return stop.Start(ctx)
		}})
	}
	if stopping().includes(f.status) {
		change.Notes = append(change.Notes, fmt.Sprintf("the compute fleet is %s already, so it is left stopped; start it with: %s", f.status, start))
		return
	}
	restart := f.step(starting())
	change.Finally = append(change.Finally, cluster.Finally{
		Otherwise: "The compute fleet may still be stopped. Once the update has ended, run: " + start,
		Step: cluster.Step{Title: restart.Title, Start: func(ctx context.Context) (cluster.Operation, error) {
			// Nodes that started now would boot with whichever configuration happened to be there.
			if stack, err := f.stacks.Stack(ctx, w.StackID); err != nil || stack != nil && stack.StackStatus.InProgress() {
				return nil, cmp.Or(err, fmt.Errorf("stack %s is still being updated", w.name()))
			}
			return restart.Start(ctx)
		}},
	})
}
