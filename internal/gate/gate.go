// Package gate decides whether an update may start now: not during a pause, and on a Slurm compute node,
// not while it has a job. It keeps new jobs off the node meanwhile.
package gate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/slurm"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Class is how a change stands towards pauses and jobs.
type Class int

// The classes.
const (
	// Asked is what a person, a script or the boot has asked for just now. Nothing holds it.
	Asked Class = iota
	Ordinary
	// Urgent is ParallelCluster's own update, which it rolls back if a node takes 15 minutes. Only a pause holds it.
	Urgent
	// FirstBoot sets a new node up. It waits only if the controller names a job that has begun here.
	FirstBoot
)

// ClassOf knows ParallelCluster's own hook.
func ClassOf(hook string) Class {
	if hook == state.ClusterUpdate {
		return Urgent
	}
	return Ordinary
}

// Gate serves one pass. The caller holds the pass lock, and ends with Close.
type Gate struct {
	Node *node.Node
	// Force lets everything through.
	Force bool
	// BeforeSlurmd takes no hold: no job can run yet, and an instance whose bootstrap fails must leave its name free.
	BeforeSlurmd bool
	// answer is Slurm's, once it has been asked. Under the hold a free node stays free.
	answer *answer
}

// Admit says why a change must wait, if it must.
func (g *Gate) Admit(ctx context.Context, class Class) state.Wait {
	if class == Asked {
		return state.Wait{}
	}
	n := g.Node
	s, _ := n.Store.Load(ctx) // no update can start without the state
	if wait := Pausing(s, time.Now()); wait.For != "" && !g.Force {
		if class == Urgent {
			n.Logs.Hup.Warn("The pause is holding ParallelCluster's own update, which it rolls back after 15 minutes; run `hpc-agent resume`")
		}
		return wait
	}
	if class == Urgent || g.BeforeSlurmd || n.Settings.Updates.When != config.Idle {
		return state.Wait{}
	}
	noticeSlurm(ctx, n, &s)
	if !s.Slurm.Compute {
		return state.Wait{}
	}
	// A controller that is slow to answer must not make the pass time out.
	if deadline, limited := ctx.Deadline(); limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	if g.answer == nil {
		g.answer = new(holdAndAsk(ctx, n, max(lease, wanted(n.Settings, s))))
	}
	exempt := g.Force || class == FirstBoot && !g.answer.begun
	if g.answer.For != "" && !exempt {
		return g.answer.Wait
	}
	return g.holdForWork(ctx, exempt)
}

// holdForWork turns the lease into a hold that outlasts the pass, even if this process is killed.
func (g *Gate) holdForWork(ctx context.Context, exempt bool) state.Wait {
	if g.answer.For == state.ForScheduler || !holdOf(load(ctx, g.Node)).Lease {
		return state.Wait{}
	}
	if _, err := hold(ctx, g.Node, long, proc.Self()); err != nil && !exempt {
		g.answer = new(unanswered(err))
		return g.answer.Wait
	}
	return state.Wait{}
}

// answer is Slurm's word on the node.
type answer struct {
	state.Wait
	// begun is false if every job is still waiting for its nodes to boot, as the one does that had this node launched.
	begun bool
}

// holdAndAsk takes the hold first, or a job could start between the answer and the update.
func holdAndAsk(ctx context.Context, n *node.Node, want term) answer {
	here, err := hold(ctx, n, want, proc.Self())
	if err != nil {
		return unanswered(err)
	}
	jobs, err := here.Jobs(ctx)
	if err != nil {
		return unanswered(err)
	}
	if len(jobs) == 0 {
		return askAboutReboot(ctx, here)
	}
	noteJob(ctx, n, here, jobs[0])
	return answer{
		Wait:  state.Wait{For: state.ForJobs, Reason: nameJobs(jobs) + " this node"},
		begun: slices.ContainsFunc(jobs, func(job slurm.Job) bool { return !job.Booting }),
	}
}

// askAboutReboot is for a node without jobs. Slurm reboots that, held or not, and would cut an update in two.
func askAboutReboot(ctx context.Context, here slurm.Node) answer {
	switch pending, err := here.RebootPending(ctx); {
	case err != nil:
		return unanswered(err)
	case pending:
		return answer{Wait: state.Wait{For: state.ForReboot, Reason: "Slurm has a reboot pending for this node"}}
	}
	return answer{}
}

func nameJobs(jobs []slurm.Job) string {
	const most = 10
	var names []string
	for _, job := range jobs[:min(len(jobs), most)] {
		names = append(names, job.Name)
	}
	switch list := strings.Join(names, ", "); {
	case len(jobs) == 1:
		return "job " + list + " has"
	case len(jobs) > most:
		return fmt.Sprintf("jobs %s and %d more have", list, len(jobs)-most)
	default:
		return "jobs " + list + " have"
	}
}

func unanswered(err error) answer {
	return answer{Wait: state.Wait{For: state.ForScheduler, Reason: "Slurm cannot say whether the node is free: " + fault.Gist(err.Error())}}
}

// Close keeps or releases the hold, going by how the work has ended.
func (g *Gate) Close(ctx context.Context) {
	n, stopped := g.Node, fault.Stopped(ctx)
	ctx = context.WithoutCancel(ctx)
	if g.answer != nil {
		n.WarnIfUnsaved(editHold(ctx, n.Store.Note, func(held *state.Hold) { held.Holder = proc.ID{} }))
	}
	s, err := n.Store.Load(ctx)
	if err != nil {
		return
	}
	noticeSlurm(ctx, n, &s)
	want := wanted(n.Settings, s)
	if g.BeforeSlurmd || stopped && want != none && n.PoweringOff(ctx) {
		want = none
	}
	justFailed := want != none && g.answer != nil && g.answer.For == state.ForScheduler
	if justFailed || !needsTending(s.Hold, want) {
		return
	}
	if err := tend(ctx, n, want); err != nil {
		n.Logs.Hup.Warn(err)
	}
}
