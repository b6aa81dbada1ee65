package ehpc

import (
	"context"
	"fmt"
	"slices"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// The types of the tasks that AddNodes and DeleteNodes start.
const (
	addTask     = "AddComputes"
	releaseTask = "DeleteComputes"
)

type (
	clusterInfo struct {
		Name, Status, EcsChargeType                string
		ImageID, ImageOwnerAlias, SecurityGroupID  string
		ComputeSpotStrategy, ComputeSpotPriceLimit string
		EcsInfo                                    *jsondoc.Value
	}
	node struct {
		ID, HostName, Status, AddTime            string
		InstanceType, IPAddress, PublicIPAddress string
		// ExpiredTime is when a subscription ends.
		ExpiredTime   string
		CreatedByEhpc *bool
		Roles         struct{ Role []string }
		UsedResources struct{ CPU int }
	}
	task struct {
		TaskID, TaskType, Status, Errors string
		CurrentStep, TotalSteps          int
	}
)

func (p *Provider) clusterInfo(ctx context.Context, id string) (clusterInfo, error) {
	var reply struct{ ClusterInfo clusterInfo }
	err := p.call(ctx, p.ehpc, "DescribeCluster", query{"ClusterId": id}, &reply)
	return reply.ClusterInfo, err
}

// nodes lists those that a query selects.
func (p *Provider) nodes(ctx context.Context, q query) ([]node, error) {
	type reply struct {
		Nodes      struct{ NodeInfo []node }
		TotalCount int
	}
	all, err := pages(ctx, p, p.ehpc, "ListNodes", q, nodePageSize, func(r reply) ([]node, int) { return r.Nodes.NodeInfo, r.TotalCount })
	seen := map[string]bool{} // a list that changes between two pages repeats a node
	return slices.DeleteFunc(all, func(n node) bool {
		repeated := seen[n.ID]
		seen[n.ID] = true
		return repeated
	}), err
}

// computeNodes lists them, but not those that are already being released.
func (p *Provider) computeNodes(ctx context.Context, id string) ([]node, error) {
	all, err := p.nodes(ctx, query{"ClusterId": id, "Role": "Compute"})
	return slices.DeleteFunc(all, func(n node) bool { return n.Status == "releasing" || !slices.Contains(n.Roles.Role, "Compute") }), err
}

// releasable reports whether releasing a node saves money and takes nothing but a compute node that E-HPC made.
func (n node) releasable() bool {
	return len(n.Roles.Role) == 1 && n.ExpiredTime == "" && (n.CreatedByEhpc == nil || *n.CreatedByEhpc)
}

func (p *Provider) tasks(ctx context.Context, q query) ([]task, error) {
	type reply struct {
		Tasks      []task
		TotalCount int
	}
	return pages(ctx, p, p.ehpc, "ListTasks", q, pageSize, func(r reply) ([]task, int) { return r.Tasks, r.TotalCount })
}

// watchTask follows one of E-HPC's tasks.
func (p *Provider) watchTask(id, taskID string) cluster.Operation {
	var last task
	looksLeft := 60 // the list may lag behind the request
	return func(ctx context.Context) (cluster.Progress, error) {
		tasks, err := p.tasks(ctx, query{"ClusterId": id, "TaskId": taskID})
		i := slices.IndexFunc(tasks, func(t task) bool { return t.TaskID == taskID })
		if err != nil || i < 0 {
			if looksLeft--; looksLeft == 0 {
				return cluster.Progress{
					Status: "task " + taskID + " is not listed", Done: true,
					Failure: fmt.Errorf("E-HPC does not list task %s, so its outcome is unknown; check the nodes before you scale again", taskID),
				}, err
			}
			return cluster.Progress{Status: "task " + taskID + " is not listed yet"}, err
		}
		t := tasks[i]
		progress := cluster.Progress{Status: "task " + taskID + " is " + t.Status, Done: slices.Contains([]string{"Success", "Failed", "PartialFail"}, t.Status)}
		if t != last {
			last = t
			progress.Events = []cluster.Event{{Resource: t.TaskType, Status: t.Status, Reason: fmt.Sprintf("step %d of %d", t.CurrentStep, t.TotalSteps)}}
		}
		if progress.Done && t.Status != "Success" {
			progress.Failure = fmt.Errorf("%s ended as %s\nRoot cause: %s", t.TaskType, t.Status, t.Errors)
			if nodes, err := p.computeNodes(ctx, id); err == nil {
				progress.Failure = fmt.Errorf("%w\nThe cluster now has %d compute nodes; run the same command to try for the rest", progress.Failure, len(nodes))
			}
		}
		return progress, nil
	}
}
