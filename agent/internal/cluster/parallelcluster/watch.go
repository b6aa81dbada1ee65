package parallelcluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/cloudformation"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
)

// A watch follows one operation on a wrapper, and on the clusters inside it.
type watch struct {
	*Provider
	trail
	handle string
	goal   cloudformation.Status
	// before is the stack as it was when the request was sent. It is nil once the stack has moved on.
	before   *cloudformation.Stack
	clusters []*trail
}

// A trail is the events of one stack since the operation began.
type trail struct {
	name, id string
	// last is the id of the newest event that was seen.
	last string
	seen []cloudformation.Event
	// blind is set when the events may not be read.
	blind bool
}

func (p *Provider) newWatch(name string, goal cloudformation.Status, clusters []string) *watch {
	w := &watch{Provider: p, trail: trail{name: name}, handle: handle(name, clusters), goal: goal}
	for _, name := range clusters {
		w.clusters = append(w.clusters, &trail{name: name})
	}
	return w
}

// start sends a request for an existing stack, and watches what follows from it.
func (p *Provider) start(ctx context.Context, stack *wrapper, goal cloudformation.Status, clusters []string, token string, request func() error) (cluster.Operation, error) {
	if clusters == nil {
		clusters = clusterNames(stack.template)
	}
	w := p.newWatch(stack.name(), goal, clusters)
	w.id = stack.StackID
	var err error
	if w.before, err = p.stacks.Stack(ctx, w.id); err != nil {
		return nil, err
	}
	if _, err := p.stacks.Events(ctx, w.id, func(newest cloudformation.Event) bool { w.last = newest.EventID; return true }); err != nil {
		return nil, err
	}
	if err := request(); err != nil && !w.accepted(ctx, token, err) {
		return nil, err
	}
	return w.look, nil
}

// accepted reports whether a request took effect although it failed, as after a lost reply.
func (w *watch) accepted(ctx context.Context, token string, failure error) bool {
	if awsenv.ErrorCode(failure) == "TokenAlreadyExistsException" {
		return true
	}
	events, _ := w.stacks.Events(ctx, w.id, func(e cloudformation.Event) bool { return e.EventID == w.last })
	return slices.ContainsFunc(events, func(e cloudformation.Event) bool { return e.ClientRequestToken == token })
}

// attach watches the operation that is under way, from its first event.
func (p *Provider) attach(stack *wrapper, goal cloudformation.Status) cluster.Change {
	start := func(ctx context.Context) (cluster.Operation, error) {
		w := p.newWatch(stack.name(), goal, clusterNames(stack.template))
		w.id = stack.StackID
		began := false
		_, err := p.stacks.Events(ctx, w.id, func(e cloudformation.Event) bool {
			if began {
				w.last = e.EventID
				return true
			}
			began = e.OfStack() && slices.Contains([]cloudformation.Status{
				cloudformation.CreateInProgress, cloudformation.UpdateInProgress, cloudformation.DeleteInProgress,
			}, e.ResourceStatus)
			return false
		})
		return w.look, err
	}
	return cluster.Change{Steps: []cluster.Step{{Title: fmt.Sprintf("Re-attaching to stack %s, which is %s", stack.name(), stack.StackStatus), Start: start}}}
}

func (w *watch) look(ctx context.Context) (cluster.Progress, error) {
	stack, err := w.stacks.Stack(ctx, w.id)
	if err != nil {
		return cluster.Progress{}, err
	}
	if stack == nil && w.goal == cloudformation.DeleteComplete {
		return cluster.Progress{Status: string(w.goal), Done: true}, nil
	} else if stack == nil {
		return cluster.Progress{}, fmt.Errorf("stack %s is gone", w.name)
	}
	fresh, err := w.advance(ctx, &w.trail, time.Time{})
	if err != nil {
		return cluster.Progress{}, err
	}
	for _, inner := range w.clusters {
		fresh = append(fresh, w.follow(ctx, inner)...)
	}
	slices.SortStableFunc(fresh, func(a, b cloudformation.Event) int { return a.Timestamp.Compare(b.Timestamp) })
	progress := cluster.Progress{Status: w.name + " is " + string(stack.StackStatus), Done: w.moved(stack) && !stack.StackStatus.InProgress()}
	for _, event := range fresh {
		progress.Events = append(progress.Events, cluster.Event{
			Resource: w.label(event), Status: string(event.ResourceStatus), Reason: event.ResourceStatusReason,
		})
	}
	if progress.Done && stack.StackStatus != w.goal {
		progress.Failure = w.explain(ctx, stack)
	}
	return progress, nil
}

// moved tells this operation's status from the last one's, which a read may still return.
func (w *watch) moved(stack *cloudformation.Stack) bool {
	if w.before != nil {
		ended := slices.ContainsFunc(w.seen, func(e cloudformation.Event) bool {
			return e.OfStack() && e.ResourceStatus == stack.StackStatus
		})
		if ended || stack.StackStatus != w.before.StackStatus || !stack.LastUpdatedTime.Equal(w.before.LastUpdatedTime) {
			w.before = nil
		}
	}
	return w.before == nil
}

func (w *watch) label(event cloudformation.Event) string {
	if stack := event.StackName; stack != w.name && !event.OfStack() {
		return stack + "/" + event.LogicalResourceID
	}
	return event.LogicalResourceID
}

// advance reads a trail's new events, but none from before since.
func (w *watch) advance(ctx context.Context, t *trail, since time.Time) ([]cloudformation.Event, error) {
	fresh, err := w.stacks.Events(ctx, t.id, func(e cloudformation.Event) bool {
		return e.EventID == t.last || e.Timestamp.Before(since)
	})
	if len(fresh) > 0 {
		t.last, t.seen = fresh[len(fresh)-1].EventID, append(t.seen, fresh...)
	}
	return fresh, err
}

// follow reads the events of a stack inside the wrapper. The operation does not depend on them.
func (w *watch) follow(ctx context.Context, inner *trail) []cloudformation.Event {
	if len(w.seen) == 0 || inner.blind {
		return nil
	}
	var fresh []cloudformation.Event
	var err error
	if inner.id == "" {
		var stack *cloudformation.Stack
		if stack, err = w.stacks.Stack(ctx, inner.name); stack != nil {
			inner.id = stack.StackID // which, unlike its name, still works after a rollback
		}
	}
	if inner.id != "" {
		fresh, err = w.advance(ctx, inner, w.seen[0].Timestamp)
	}
	if err != nil && ctx.Err() == nil {
		w.env.Warnf("cannot show the events of %s: %v", inner.name, err)
		inner.blind = awsenv.ErrorCode(err) != ""
	}
	return fresh
}

// wayOut says what to do with a stack that is stuck, and nothing for any other.
func (p *Provider) wayOut(name string, status cloudformation.Status) string {
	target := name + " --region " + p.config.Region
	switch status {
	case cloudformation.UpdateRollbackFailed:
		return "To continue the rollback, run: hpc-agent cluster recover " + target
	case cloudformation.CreateFailed, cloudformation.RollbackComplete, cloudformation.RollbackFailed:
		return "Before creating it again, run: hpc-agent cluster delete " + target
	case cloudformation.DeleteFailed:
		return "Mend the cause and delete it again, or leave what failed behind: hpc-agent cluster delete " + target + " --retain-resources ID"
	default:
		return ""
	}
}
