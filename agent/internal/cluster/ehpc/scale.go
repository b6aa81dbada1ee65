package ehpc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// The most nodes that one request can add or release.
const (
	mostAdded    = 99
	mostReleased = 100
)

// A resize brings one cluster to a total of compute nodes.
type resize struct {
	*Provider
	stack *deployment
	id    string
	total int
	force bool
}

// Scale implements cluster.Provider.
func (p *Provider) Scale(ctx context.Context, name string, size cluster.Size) (cluster.Change, error) {
	if size.Count == nil || size != (cluster.Size{Count: size.Count, Force: size.Force}) {
		return cluster.Change{}, fault.Inputf("on Alibaba Cloud give --count, and none of --queue, --compute-resource, --min, --max, --terminate and --fleet-stopped")
	}
	r := resize{Provider: p, total: *size.Count, force: size.Force}
	var err error
	if r.stack, err = p.findOurs(ctx, name); err != nil {
		return cluster.Change{}, err
	}
	if r.id, err = p.physicalID(ctx, r.stack); err != nil {
		return cluster.Change{}, err
	}
	// Counting beside an unfinished task would add or release its nodes a second time.
	tasks, err := r.unfinished(ctx)
	if err != nil {
		return cluster.Change{}, err
	}
	waiting := cluster.Change{Then: r.plan}
	for _, t := range tasks {
		waiting.Steps = append(waiting.Steps, cluster.Step{
			Title: "Re-attaching to " + t.TaskType + " task " + t.TaskID,
			Start: func(context.Context) (cluster.Operation, error) { return p.watchTask(r.id, t.TaskID), nil },
		})
	}
	if waiting.Steps != nil {
		return waiting, nil
	}
	return r.plan(ctx)
}

// unfinished lists the tasks that are still adding or releasing nodes.
func (r resize) unfinished(ctx context.Context) ([]task, error) {
	tasks, err := r.tasks(ctx, query{"ClusterId": r.id})
	return slices.DeleteFunc(tasks, func(t task) bool {
		return t.Status != "Processing" || t.TaskType != addTask && t.TaskType != releaseTask
	}), err
}

// asPlanned lists the nodes just before a step, and refuses it if someone else has resized the cluster
// while a question was open or an earlier step ran.
func (r resize) asPlanned(ctx context.Context, have int) ([]node, error) {
	tasks, err := r.unfinished(ctx)
	if err != nil {
		return nil, err
	}
	if len(tasks) > 0 {
		return nil, fmt.Errorf("someone else has started the %s task %s; run the same command to wait for it and count anew", tasks[0].TaskType, tasks[0].TaskID)
	}
	nodes, err := r.computeNodes(ctx, r.id)
	if err == nil && len(nodes) != have {
		err = fmt.Errorf("%s now has %d compute nodes, not %d; run the same command to count anew", r.id, len(nodes), have)
	}
	return nodes, err
}

func (r resize) plan(ctx context.Context) (cluster.Change, error) {
	info, err := r.clusterInfo(ctx, r.id)
	if err != nil {
		return cluster.Change{}, err
	}
	if info.Status != "running" {
		return cluster.Change{}, fmt.Errorf("cluster %s is %s, and can only be scaled while it is running", r.id, info.Status)
	}
	nodes, err := r.computeNodes(ctx, r.id)
	if err != nil || len(nodes) == r.total {
		return cluster.Change{}, err
	}
	var auto struct{ EnableAutoGrow, EnableAutoShrink bool }
	if err := r.call(ctx, r.ehpc, "GetAutoScaleConfig", query{"ClusterId": r.id}, &auto); err != nil {
		r.env.Warnf("cannot tell whether auto scaling is on: %v", err)
	} else if auto.EnableAutoGrow || auto.EnableAutoShrink {
		r.env.Warnf("auto scaling is on, so E-HPC may change the number of nodes again")
	}
	change := cluster.Change{Diff: fmt.Sprintf("-compute nodes: %d\n+compute nodes: %d\n", len(nodes), r.total)}
	if len(nodes) < r.total {
		like := r.newNodes(info)
		for have := len(nodes); have < r.total; have += mostAdded {
			count := min(r.total-have, mostAdded)
			change.Steps = append(change.Steps, r.add(like, count, have+count))
		}
		return change, nil
	}
	surplus, err := r.choose(nodes)
	for _, n := range surplus {
		change.Losses = append(change.Losses, fmt.Sprintf("node %s (%s, %s, %d CPUs in use), with the data on its disks", n.HostName, n.ID, n.Status, n.UsedResources.CPU))
	}
	have := len(nodes)
	for batch := range slices.Chunk(surplus, mostReleased) {
		have -= len(batch)
		change.Steps = append(change.Steps, r.release(batch, have))
	}
	return change, err
}

// newNodes describes nodes like the first ones. Left to itself, AddNodes only repeats the instance type.
func (r resize) newNodes(info clusterInfo) query {
	q := query{
		"ClusterId": r.id, "ImageId": info.ImageID, "ImageOwnerAlias": info.ImageOwnerAlias, "EcsChargeType": "PostPaid",
		"InstanceType": template.Text(info.EcsInfo.Get("Compute", "InstanceType")), "ComputeSpotStrategy": info.ComputeSpotStrategy,
	}
	if info.ComputeSpotStrategy == "SpotWithPriceLimit" {
		q["ComputeSpotPriceLimit"] = info.ComputeSpotPriceLimit
	}
	created := settings(r.stack.template, clusters(r.stack.template)[0])
	for _, key := range []string{"JobQueue", "SystemDiskType", "SystemDiskSize", "SystemDiskLevel", "ComputeEnableHt", "NetworkInterfaceTrafficMode"} {
		q[key] = template.Text(created.Get(key))
	}
	q["SystemDiskType"] = cmp.Or(q["SystemDiskType"], "cloud_ssd") // the default of a cluster, but not of AddNodes
	if slices.Contains(prepaidSpellings(), info.EcsChargeType) {
		r.env.Warnf("the cluster is prepaid, but added nodes are pay-as-you-go")
	}
	maps.DeleteFunc(q, func(_, value string) bool { return value == "" })
	return q
}

func (r resize) add(like query, count, expected int) cluster.Step {
	return cluster.Step{Title: fmt.Sprintf("Adding %d compute nodes to %s", count, r.id), Start: func(ctx context.Context) (cluster.Operation, error) {
		if _, err := r.asPlanned(ctx, expected-count); err != nil {
			return nil, err
		}
		q := maps.Clone(like)
		q["Count"], q["MinCount"], q["ClientToken"] = strconv.Itoa(count), strconv.Itoa(count), cluster.NewToken()
		var started task
		if err := r.call(ctx, r.ehpc, "AddNodes", q, &started); err != nil {
			return nil, err
		}
		return r.recount(started.TaskID, expected), nil
	}}
}

// choose picks the nodes to release: idle before busy, broken before sound, new before old.
func (r resize) choose(nodes []node) ([]node, error) {
	candidates := slices.DeleteFunc(slices.Clone(nodes), func(n node) bool { return !n.releasable() || n.UsedResources.CPU > 0 && !r.force })
	surplus := len(nodes) - r.total
	if len(candidates) < surplus {
		return nil, fmt.Errorf("%d nodes must go, but only %d can: the others run jobs, are prepaid, were not created by E-HPC or have another role too; "+
			"--force releases busy ones", surplus, len(candidates))
	}
	sound := func(n node) int {
		if n.Status == "exception" || n.Status == "stopped" {
			return 0
		}
		return 1
	}
	slices.SortFunc(candidates, func(a, b node) int {
		return cmp.Or(cmp.Compare(a.UsedResources.CPU, b.UsedResources.CPU), cmp.Compare(sound(a), sound(b)),
			cmp.Compare(b.AddTime, a.AddTime), cmp.Compare(b.HostName, a.HostName))
	})
	return candidates[:surplus], nil
}

func (r resize) release(batch []node, expected int) cluster.Step {
	chosen := func(n node) bool { return slices.ContainsFunc(batch, func(b node) bool { return b.ID == n.ID }) }
	return cluster.Step{Title: fmt.Sprintf("Releasing %d compute nodes of %s", len(batch), r.id), Start: func(ctx context.Context) (cluster.Operation, error) {
		nodes, err := r.asPlanned(ctx, expected+len(batch))
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(nodes, func(n node) bool { return chosen(n) && n.UsedResources.CPU > 0 }); i >= 0 && !r.force {
			return nil, fmt.Errorf("node %s has just been given a job; run the same command to choose again", nodes[i].HostName)
		}
		q := query{"ClusterId": r.id, "ReleaseInstance": "true"}
		for i, n := range batch {
			q[fmt.Sprintf("Instance.%d.Id", i+1)] = n.ID
		}
		var started task
		err = r.call(ctx, r.ehpc, "DeleteNodes", q, &started)
		if uncertain(err) { // it takes no token, so look instead of sending it again
			started.TaskID, err = r.releaseUnderWay(ctx, chosen, err)
		}
		return r.recount(started.TaskID, expected), err
	}}
}

// releaseUnderWay finds out what came of a DeleteNodes whose reply was lost. It returns its task, if that still runs.
func (r resize) releaseUnderWay(ctx context.Context, chosen func(node) bool, failure error) (string, error) {
	tasks, _ := r.tasks(ctx, query{"ClusterId": r.id})
	if i := slices.IndexFunc(tasks, func(t task) bool { return t.TaskType == releaseTask && t.Status == "Processing" }); i >= 0 {
		return tasks[i].TaskID, nil
	}
	if nodes, err := r.computeNodes(ctx, r.id); err != nil || slices.ContainsFunc(nodes, chosen) {
		return "", fmt.Errorf("%w; the request was not sent again: run the same command to count the nodes anew", failure)
	}
	return "", nil
}

// recount waits for a task, if there is one, and then checks the number of nodes.
func (r resize) recount(taskID string, expected int) cluster.Operation {
	watch := r.watchTask(r.id, taskID)
	looksLeft := 6 // the list may lag behind the task
	return func(ctx context.Context) (progress cluster.Progress, err error) {
		if taskID != "" {
			if progress, err = watch(ctx); err != nil || !progress.Done || progress.Failure != nil {
				return progress, err
			}
		}
		nodes, err := r.computeNodes(ctx, r.id)
		looksLeft--
		progress.Done, progress.Status = len(nodes) == expected || looksLeft == 0, fmt.Sprintf("%s has %d compute nodes", r.id, len(nodes))
		if progress.Done && len(nodes) != expected {
			progress.Failure = fmt.Errorf("%s where %d were expected; run the same command to try again", progress.Status, expected)
		}
		return progress, err
	}
}
