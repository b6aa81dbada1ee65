package slurm

import (
	"context"
	"strings"
)

// Job is one that has the node.
type Job struct {
	// Name is the id that users know, such as 17_3 for a task of an array. ID is a plain number.
	Name, ID string
	// Nodes changes if the job shrinks, or is requeued and starts elsewhere.
	Nodes string
	// Booting means that it has not begun, because some of its nodes are still powering up.
	Booting bool
	// Ending means that slurmd may have been told of its end already.
	Ending bool
}

// Jobs asks the controller, since a bare allocation and a batch job's other nodes leave no local sign.
// Suspended and completing jobs count.
func (n Node) Jobs(ctx context.Context) ([]Job, error) { return n.list(ctx, "--nodelist="+n.Name) }

// StillHas is the cheap question: the controller sends one job, where for Jobs it sends the whole queue.
// (A single node's record is as small, but the count of busy CPUs in it can be out of date.)
func (n Node) StillHas(ctx context.Context, id, nodes string) (Job, bool) {
	jobs, _ := n.list(ctx, "--jobs="+id)
	for _, job := range jobs {
		if job.ID == id && job.Nodes == nodes {
			return job, true
		}
	}
	return Job{}, false
}

func (n Node) list(ctx context.Context, filter string) (jobs []Job, _ error) {
	listed, err := n.run(ctx, "squeue", "--noheader", "--all", filter, "--format=%i %A %T %N", "--sort=i",
		"--states=RUNNING,SUSPENDED,STOPPED,CONFIGURING,COMPLETING")
	for line := range strings.Lines(listed) {
		// A line that lacks a field still stands for a job.
		if fields := append(strings.Fields(line), "", "", "", ""); fields[0] != "" {
			jobs = append(jobs, Job{Name: fields[0], ID: fields[1], Booting: fields[2] == "CONFIGURING", Ending: fields[2] == "COMPLETING", Nodes: fields[3]})
		}
	}
	return jobs, err
}
