package parallelcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/agent/internal/cluster/cloudformation"
	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// clusterLogs is a cluster's log group, with what is known of its head node.
type clusterLogs struct {
	logGroup
	cluster, headID, headIP string
	// listed counts the streams that have been listed.
	listed int
}

// A stream is one log of one node. CloudWatch calls it HOSTNAME.INSTANCE-ID.NAME.
type stream struct{ full, host, instance, name string }

func parseStream(full string) stream {
	host, rest, found := strings.Cut(full, ".i-")
	if !found {
		return stream{full: full, name: full}
	}
	id, name, _ := strings.Cut(rest, ".")
	return stream{full, host, "i-" + id, name}
}

// called reports whether a stream has a name. Every stream has the empty one.
func (s stream) called(name string) bool { return name == "" || s.name == name || s.full == name }

// hostOf is the host name that EC2 gives to a private address. Any other text stays as it is.
func hostOf(node string) string {
	if address, err := netip.ParseAddr(node); err == nil && address.Is4() {
		return "ip-" + strings.ReplaceAll(node, ".", "-")
	}
	return node
}

// Logs implements cluster.Provider.
func (p *Provider) Logs(ctx context.Context, name string, query cluster.LogQuery, emit func(cluster.LogLine) error) error {
	logs, err := p.findLogs(ctx, name)
	if err != nil {
		return err
	}
	finder := streamFinder{Provider: p, logs: logs, query: query, node: p.loggingAs(ctx, logs, query.Node)}
	var since time.Time
	if query.Since > 0 {
		since = time.Now().Add(-query.Since)
	}
	tokens := map[string]string{}
	for first := true; ; first = false {
		err := finder.refresh(ctx, first)
		if _, unmatched := errors.AsType[noStreamError](err); err != nil && (!unmatched || !query.Follow) {
			return err
		} else if err != nil && first {
			p.env.Warnf("%v; waiting for it", err)
		}
		for _, s := range finder.streams {
			tokens[s.full], err = logs.read(ctx, s.full, since, tokens[s.full], func(event logEvent) error {
				return emit(cluster.LogLine{Time: time.UnixMilli(event.Timestamp).UTC(), Node: s.instance, Stream: s.name, Message: p.env.Masker.Mask(event.Message)})
			})
			if err != nil {
				return err
			}
		}
		if !query.Follow {
			return nil
		}
		if err := retry.Sleep(ctx, p.env.Poll); err != nil {
			return err
		}
	}
}

// loggingAs turns an address into its instance's id if the node does not log under EC2's host name, as
// one that Slurm has renamed does not. Any other text stays as it is.
func (p *Provider) loggingAs(ctx context.Context, logs clusterLogs, node string) string {
	if hostOf(node) == node {
		return node
	}
	if streams, err := logs.streams(ctx, hostOf(node)+"."); err != nil || len(streams) > 0 {
		return node
	}
	nodes, _ := p.briefly().instances(ctx, logs.cluster, headNode, loginNode, computeNode) // without them, the error lists the nodes that log
	if i := slices.IndexFunc(nodes, func(n cluster.Node) bool { return n.PrivateIP == node }); i >= 0 {
		return nodes[i].ID
	}
	return node
}

// findLogs also finds those of a cluster that is gone: by its deleted stack, or else by the group's name.
func (p *Provider) findLogs(ctx context.Context, name string) (clusterLogs, error) {
	name, stack, err := p.locate(ctx, name)
	if err != nil && !awsenv.IsDenied(err) {
		return clusterLogs{}, err
	}
	live := stack != nil
	if !live {
		if id, _ := p.stacks.NewestID(ctx, name); id != "" { // the group's name is the way on without it
			stack, _ = p.stacks.Stack(ctx, id)
		}
	}
	logs := p.logsOf(ctx, stack)
	if logs.cluster = name; logs.name != "" {
		return logs, nil
	}
	const stamp = "YYYYMMDDHHMM"
	prefix := "/aws/parallelcluster/" + name + "-"
	groups, err := logGroups(ctx, p.api, prefix)
	groups = slices.DeleteFunc(groups, func(group string) bool { // demo-2-… is another cluster's
		return len(group) != len(prefix+stamp) || strings.Trim(group[len(prefix):], "0123456789") != ""
	})
	if err != nil || len(groups) == 0 {
		return logs, cmp.Or(err, fmt.Errorf("there is no log group %s%s in %s: the cluster never existed, its logging is off, or the group was deleted", prefix, stamp, p.config.Region))
	}
	if logs.name = slices.Max(groups); live {
		p.env.Warnf("cluster %s names no log group, so %s may be that of an earlier cluster", name, logs.name)
	}
	return logs, nil
}

// logsOf reads what a cluster's own stack, which may be nil or deleted, tells of its logs.
func (p *Provider) logsOf(ctx context.Context, stack *cloudformation.Stack) clusterLogs {
	logs := clusterLogs{logGroup: logGroup{api: p.api}}
	if stack == nil {
		return logs
	}
	known := outputs(stack)
	logs.name, logs.headID, logs.headIP = stack.Values()["ClusterCWLogGroup"], template.Text(known["HeadNodeInstanceID"]), template.Text(known["HeadNodePrivateIP"])
	if logs.headID == "" { // a create that failed has no outputs, and without the events all nodes are read
		_, _ = p.stacks.Events(ctx, stack.StackID, func(e cloudformation.Event) bool {
			if e.LogicalResourceID == headNode && strings.HasPrefix(e.PhysicalResourceID, "i-") {
				logs.headID = e.PhysicalResourceID
			}
			return logs.headID != ""
		})
	}
	return logs
}

type noStreamError struct{ error }

// choose lists the streams that a query asks for. With no node named, those are the head node's if it has any such.
func (l *clusterLogs) choose(ctx context.Context, query cluster.LogQuery) ([]stream, error) {
	node, prefix := hostOf(query.Node), hostOf(query.Node)
	if node == "" || strings.EqualFold(node, "head") || strings.EqualFold(node, headNode) {
		node, prefix = l.headID, hostOf(l.headIP)
	}
	ofNode := func(s stream) bool { return node == "" || s.instance == node || s.host == node }
	named := func(s stream) bool { return s.called(query.Stream) }
	// A large cluster has thousands of streams, fifty to a page, so the node's host name is tried first.
	if prefix != "" && !strings.HasPrefix(prefix, "i-") {
		few, err := l.parsed(ctx, prefix+".")
		if found := filter(filter(few, ofNode), named); err != nil || len(found) > 0 {
			return found, err
		}
	}
	all, err := l.parsed(ctx, "")
	if node == "" && query.Node != "" { // only the head node has Slurm's controller, and it is the first to log
		ofNode = presumedHead(all)
	}
	found := filter(filter(all, ofNode), named)
	if len(found) == 0 && query.Node == "" {
		found, ofNode = filter(all, named), func(stream) bool { return true }
	}
	if err == nil && len(found) == 0 {
		err = noStreamError{l.whyNone(query, all, filter(all, ofNode))}
	}
	return found, err
}

// presumedHead picks the head node by a log that only it has, or as the only node that has logged.
func presumedHead(all []stream) func(stream) bool {
	head := filter(all, func(s stream) bool { return s.name == "slurmctld" || s.name == "clustermgtd" })
	alone := !slices.ContainsFunc(all, func(s stream) bool { return s.instance != all[0].instance })
	return func(s stream) bool { return alone || len(head) > 0 && s.instance == head[0].instance }
}

func (l *clusterLogs) parsed(ctx context.Context, prefix string) ([]stream, error) {
	names, err := l.streams(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("log group %s: %w", l.name, err)
	}
	l.listed += len(names)
	var all []stream
	for _, name := range names {
		all = append(all, parseStream(name))
	}
	return all, nil
}

func filter(all []stream, keep func(stream) bool) []stream {
	return slices.DeleteFunc(slices.Clone(all), func(s stream) bool { return !keep(s) })
}

func (l *clusterLogs) whyNone(query cluster.LogQuery, all, ofNode []stream) error {
	distinct := func(streams []stream, label func(stream) string) []string {
		var labels []string
		for _, s := range streams {
			labels = append(labels, label(s))
		}
		return slices.Compact(slices.Sorted(slices.Values(labels)))
	}
	switch {
	case len(all) == 0:
		return fmt.Errorf("log group %s is empty: a node that fails before its CloudWatch agent starts leaves nothing there", l.name)
	case len(ofNode) == 0:
		const shown = 10
		nodes := distinct(all, func(s stream) string { return s.instance + " (" + s.host + ")" })
		return fmt.Errorf("log group %s has nothing from a node %s; it has %d nodes, among them %s", l.name, query.Node, len(nodes), strings.Join(nodes[:min(len(nodes), shown)], ", "))
	}
	names := distinct(ofNode, func(s stream) string { return s.name })
	return fmt.Errorf("there is no stream %s among %s%s", query.Stream, strings.Join(names, ", "), fault.Suggest(query.Stream, names))
}
