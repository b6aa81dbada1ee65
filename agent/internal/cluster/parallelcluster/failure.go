package parallelcluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/cloudformation"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// cutShort begins a reason of which the provider has kept only the end.
const cutShort = "(truncated)"

// explain names the first failure at each level, the innermost first, and then what the logs add.
func (w *watch) explain(ctx context.Context, stack *cloudformation.Stack) error {
	causes := w.causes(ctx, w.seen)
	var details []string
	group := w.providerGroup(ctx, stack)
	if i := slices.IndexFunc(causes, func(cause string) bool { return strings.Contains(cause, cutShort) }); i >= 0 && group != "" {
		details = append(details, w.uncut(ctx, group, causes[i]))
	}
	for _, inner := range w.clusters {
		if inner.id == "" && !inner.blind {
			inner.id, _ = w.stacks.NewestID(ctx, inner.name) // it came and went between two looks
			w.follow(ctx, inner)
		}
		deeper := w.causes(ctx, inner.seen)
		if causes = append(deeper, causes...); len(deeper) > 0 && w.goal != cloudformation.DeleteComplete {
			details = append(details, w.headNodeError(ctx, inner))
		}
	}
	if len(causes) == 0 && stack.StackStatusReason != "" {
		causes = []string{stack.StackStatusReason}
	}
	if group != "" {
		details = append(details, "The provider's log group: "+group)
	}
	return cluster.Failure(w.name, string(stack.StackStatus), causes, append(details, w.wayOut(w.handle, stack.StackStatus))...)
}

func (w *watch) causes(ctx context.Context, events []cloudformation.Event) []string {
	for _, event := range events {
		reason := event.ResourceStatusReason
		if !strings.HasSuffix(string(event.ResourceStatus), "_FAILED") || event.OfStack() || strings.HasSuffix(reason, " cancelled") {
			continue
		}
		var deeper []string
		if id := event.PhysicalResourceID; event.ResourceType == stackType && id != "" {
			deeper = w.causes(ctx, w.follow(ctx, &trail{name: id, id: id}))
		}
		return append(deeper, w.label(event)+": "+reason)
	}
	return nil
}

// providerGroup is where the provider wrote the whole of an error that it cut short, or "".
func (w *watch) providerGroup(ctx context.Context, stack *cloudformation.Stack) string {
	if _, name, found := strings.Cut(template.Text(outputs(stack)["LogGroupArn"]), ":log-group:"); found {
		return strings.TrimSuffix(name, ":*")
	}
	providers := []string{providerID}
	if deployed, err := w.open(ctx, stack); err == nil {
		for _, m := range members(deployed.template) {
			if _, function, found := strings.Cut(template.Text(m.properties.Get("ServiceToken")), ":function:"); found {
				return "/aws/lambda/" + function
			}
			providers = append(providers, providerOf(deployed.template, m.id))
		}
	}
	// A stack that was rolled back has no outputs, but the function is named after the provider stack's id.
	var id string
	_, _ = w.stacks.Events(ctx, stack.StackID, func(e cloudformation.Event) bool {
		if slices.Contains(providers, e.LogicalResourceID) {
			id = e.PhysicalResourceID
		}
		return id != ""
	})
	if id == "" {
		return ""
	}
	return "/aws/lambda/pcluster-cfn-" + path.Base(id)
}

// uncut finds the provider's whole answer, of which cause has only the end.
func (w *watch) uncut(ctx context.Context, name, cause string) string {
	const streams, looks = 5, 3
	_, end, _ := strings.Cut(cause, cutShort)
	end = strings.TrimSpace(end)
	group := logGroup{w.briefly().api, name}
	var newest logEvent
	for look := 1; ; look++ {
		names, err := group.latestStreams(ctx, streams)
		for i := 0; err == nil && i < len(names); i++ {
			_, err = group.read(ctx, names[i], w.seen[0].Timestamp, "", func(event logEvent) error {
				// A provider may serve several clusters, so the answer that ends like the reason outranks a newer one.
				matches, matched := strings.Contains(event.Message, end), strings.Contains(newest.Message, end)
				if refusalIn(event.Message) != "" && (matches && !matched || matches == matched && event.Timestamp >= newest.Timestamp) {
					newest = event
				}
				return nil
			})
		}
		switch {
		case newest.Message != "":
			return "The provider's whole answer: " + cluster.Printable(refusalIn(newest.Message))
		case err != nil:
			return "The provider's whole answer cannot be read: " + err.Error()
		case look == looks || retry.Sleep(ctx, w.env.Poll) != nil: // a line takes some seconds to reach CloudWatch
			return ""
		}
	}
}

// refusalIn words the error in a line of the provider's log, or returns "". The provider logs it as JSON,
// indented or not, and with keys in two styles.
func refusalIn(line string) string {
	start := strings.Index(line, "{")
	if start < 0 {
		return ""
	}
	var members map[string]json.RawMessage
	if json.NewDecoder(strings.NewReader(line[start:])).Decode(&members) != nil {
		return ""
	}
	var heading string
	_ = json.Unmarshal(members["message"], &heading) // without one, the list says enough
	var lines []string
	for _, key := range []string{"configurationValidationErrors", "configuration_validation_errors", "updateValidationErrors", "update_validation_errors"} {
		var findings []struct{ Level, Type, Parameter, Message string }
		_ = json.Unmarshal(members[key], &findings) // at most one or two of the keys are there
		for _, f := range findings {
			lines = append(lines, "\n  "+strings.TrimSpace(f.Level+" "+cmp.Or(f.Type, f.Parameter))+": "+f.Message)
		}
	}
	return heading + strings.Join(lines, "")
}

// headNodeError is the end of the head node's own logs, or "" if the failure came before it existed.
func (w *watch) headNodeError(ctx context.Context, inner *trail) string {
	const lines = 20
	p := w.briefly()
	stack, _ := p.stacks.Stack(ctx, inner.id) // without it there is no log group to name
	logs := p.logsOf(ctx, stack)
	if logs.name == "" {
		return ""
	}
	streams, err := logs.choose(ctx, cluster.LogQuery{Node: headNode})
	if _, unmatched := errors.AsType[noStreamError](err); unmatched && logs.headID == "" {
		return ""
	}
	var since time.Time
	if w.goal != cloudformation.CreateComplete {
		since = w.seen[0].Timestamp
	}
	var text strings.Builder
	// bootstrap_error_msg is a summary, which mostly points to the first of the others that has anything.
	for i, name := range []string{"bootstrap_error_msg", "chef-client", "cfn-init", "cloud-init-output"} {
		var events []logEvent
		if found := filter(streams, func(s stream) bool { return s.name == name }); err == nil && len(found) > 0 {
			events, err = logs.tail(ctx, found[0].full, since, lines)
		}
		if len(events) == 0 {
			continue
		}
		fmt.Fprintf(&text, "The head node's %s ends:\n", name)
		for _, event := range events {
			fmt.Fprintf(&text, "  %s\n", strings.ReplaceAll(cluster.Printable(event.Message), "\n", "\n  "))
		}
		if i > 0 {
			break
		}
	}
	if err != nil {
		fmt.Fprintf(&text, "The head node's logs cannot be read: %v\n", err)
	}
	return text.String() + "For all its logs, run: hpc-agent cluster logs " + inner.name + " --region " + w.config.Region
}
