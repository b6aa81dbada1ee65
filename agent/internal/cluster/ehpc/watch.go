package ehpc

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
)

type event struct {
	ID                   string `json:"EventId"`
	Resource             string `json:"LogicalResourceId"`
	Physical             string `json:"PhysicalResourceId"`
	Status, StatusReason string
	CreateTime           string
}

// A watch follows one operation on a stack.
type watch struct {
	*Provider
	id, goal string
	// before is the stack as it was when the request was sent. It is nil once the stack has moved on.
	before   *stack
	seen     map[string]bool
	failures []string
}

// newWatch starts after the events for which old is true. A nil old keeps them all.
func (p *Provider) newWatch(ctx context.Context, id, goal string, old func(event) bool) (*watch, error) {
	w := &watch{Provider: p, id: id, goal: goal, seen: map[string]bool{}}
	if old == nil {
		return w, nil
	}
	events, err := w.events(ctx)
	for _, e := range events {
		w.seen[e.ID] = old(e)
	}
	return w, err
}

// watchNext prepares to follow the next operation on an existing stack.
func (p *Provider) watchNext(ctx context.Context, d *deployment, goal string) (*watch, error) {
	w, err := p.newWatch(ctx, d.ID, goal, func(event) bool { return true })
	w.before = &d.stack
	return w, err
}

func (p *Provider) attach(d *deployment, goal string) cluster.Change {
	start := func(ctx context.Context) (cluster.Operation, error) {
		w, err := p.newWatch(ctx, d.ID, goal, func(e event) bool { return e.CreateTime < d.UpdateTime })
		return w.look, err
	}
	return cluster.Change{Steps: []cluster.Step{{Title: fmt.Sprintf("Re-attaching to stack %s, which is %s", d.Name, d.Status), Start: start}}}
}

// events reads them all, as their order is not documented.
func (w *watch) events(ctx context.Context) ([]event, error) {
	type reply struct {
		Events     []event
		TotalCount int
	}
	all, err := pages(ctx, w.Provider, w.ros, "ListStackEvents", query{"StackId": w.id}, pageSize, func(r reply) ([]event, int) { return r.Events, r.TotalCount })
	if len(all) > 0 && all[0].CreateTime >= all[len(all)-1].CreateTime {
		slices.Reverse(all) // keeps the order of those within one second
	}
	slices.SortStableFunc(all, func(a, b event) int { return cmp.Compare(a.CreateTime, b.CreateTime) })
	return all, err
}

func (w *watch) look(ctx context.Context) (cluster.Progress, error) {
	s, err := w.getStack(ctx, w.id, false)
	var events []event
	if err == nil {
		events, err = w.events(ctx)
	}
	if errorCode(err) == "StackNotFound" && w.goal == "DELETE_COMPLETE" {
		return cluster.Progress{Status: w.goal, Done: true}, nil
	} else if err != nil {
		return cluster.Progress{}, err
	}
	progress := cluster.Progress{Status: s.Name + " is " + s.Status}
	// Just after a request, the last operation's status may linger.
	moved := w.before == nil || s.Status != w.before.Status || s.UpdateTime != w.before.UpdateTime
	for _, e := range events {
		if w.seen[e.ID] {
			continue
		}
		w.seen[e.ID] = true
		moved = moved || e.Physical == w.id && e.Status == s.Status
		progress.Events = append(progress.Events, cluster.Event{Resource: e.Resource, Status: e.Status, Reason: e.StatusReason})
		if strings.HasSuffix(e.Status, "_FAILED") {
			w.failures = append(w.failures, e.Resource+": "+e.StatusReason)
		}
	}
	if moved {
		w.before = nil
	}
	if progress.Done = moved && !s.inProgress(); progress.Done && s.Status != w.goal {
		progress.Failure = w.explain(s)
	}
	return progress, nil
}

func (w *watch) explain(s stack) error {
	if len(w.failures) == 0 {
		w.failures = []string{s.StatusReason}
	}
	return cluster.Failure(s.Name, s.Status, w.failures, w.wayOut(s))
}

// wayOut says what to do with a stack that is stuck, and nothing for any other.
func (p *Provider) wayOut(s stack) string {
	remove := "hpc-agent cluster delete " + s.Name + " --provider alibaba --region " + p.region
	switch s.Status {
	case "CREATE_FAILED", "CREATE_ROLLBACK_COMPLETE", "CREATE_ROLLBACK_FAILED":
		return "Before creating it again, run: " + remove
	case "UPDATE_FAILED", "ROLLBACK_FAILED":
		return "Mend the cause and run `hpc-agent cluster update` again, or delete the stack and keep the cluster: " + remove + " --retain"
	case "DELETE_FAILED":
		return "Mend the cause and delete it again, or leave what failed behind: " + remove + " --retain-resources ID"
	}
	return ""
}
