package parallelcluster

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
)

// streamsPerLook bounds how many streams are listed for each look, on average: ten of CloudWatch's pages.
const streamsPerLook = 500

// A streamFinder keeps the list of a query's streams up to date, with few calls.
type streamFinder struct {
	*Provider
	logs  clusterLogs
	query cluster.LogQuery

	// node is the query's, or the instance that has its Slurm name.
	node    string
	streams []stream
	// prefixes are those of the instance's streams, once they are known.
	prefixes []string
	// pause is how many looks go by before the group is listed again.
	pause int

	// headPrefix is that of the head node's streams, and searched is when the last search that succeeded began.
	headPrefix string
	searched   time.Time
}

func isSlurmName(node string) bool {
	return regexp.MustCompile(`^[a-z][a-z0-9-]*-(st|dy)-[a-z0-9-]+-\d+$`).MatchString(node)
}

func (f *streamFinder) refresh(ctx context.Context, first bool) (err error) {
	f.logs.listed = 0
	if isSlurmName(f.query.Node) {
		id, err := f.instanceNamed(ctx, f.query.Node)
		if id != "" && id != f.node {
			f.node, f.prefixes, f.pause = id, nil, 0
		} else if id == "" && first {
			f.env.Warnf("no instance is known to have been %s: %v", f.query.Node, err)
		}
	}
	switch {
	case f.prefixes != nil:
		return f.listInstance(ctx)
	case f.pause > 0:
		f.pause--
		return nil
	}
	f.streams, err = f.logs.choose(ctx, cluster.LogQuery{Node: f.node, Stream: f.query.Stream})
	f.pause = f.logs.listed / streamsPerLook
	if strings.HasPrefix(f.node, "i-") && len(f.streams) > 0 {
		for _, s := range f.streams {
			f.prefixes = append(f.prefixes, s.host+"."+f.node+".")
		}
		if f.node != f.query.Node && isSlurmName(f.query.Node) { // the host name that CloudWatch's agent finds if it starts again
			f.prefixes = append(f.prefixes, f.query.Node+"."+f.node+".")
		}
		f.prefixes = slices.Compact(slices.Sorted(slices.Values(f.prefixes)))
	}
	return err
}

func (f *streamFinder) listInstance(ctx context.Context) error {
	f.streams = nil
	for _, prefix := range f.prefixes {
		few, err := f.logs.parsed(ctx, prefix)
		if err != nil {
			return err
		}
		f.streams = append(f.streams, filter(few, func(s stream) bool { return s.called(f.query.Stream) })...)
	}
	return nil
}

// instanceNamed finds the last instance that had a Slurm name, or says why not. Slurm's table outlives
// the instance, but not the cluster, and has nothing with UseEc2Hostnames. The head node's log has all.
func (f *streamFinder) instanceNamed(ctx context.Context, name string) (string, error) {
	id, tableErr := f.briefly().table(f.logs.cluster).InstanceOf(ctx, name)
	if strings.HasPrefix(id, "i-") {
		return id, nil
	}
	id, err := f.lastLaunched(ctx, name)
	if id == "" && err == nil {
		err = errors.New("the head node has logged no launch of it")
	}
	return id, errors.Join(err, tableErr)
}

// lastLaunched searches what the head node has logged since the last search.
func (f *streamFinder) lastLaunched(ctx context.Context, name string) (id string, err error) {
	const delivery = 5 * time.Minute // a line reaches CloudWatch some time after it is written

	if f.headPrefix == "" && f.pause == 0 { // finding it may list the whole group
		head, err := f.logs.choose(ctx, cluster.LogQuery{Node: headNode})
		if err != nil {
			return "", err
		}
		f.headPrefix = head[0].host + "." + head[0].instance + "."
	}
	if f.headPrefix == "" {
		return "", nil
	}
	since, began := f.searched.Add(-delivery), time.Now()
	// clustermgtd and slurm_resume log each launch as ('NAME', EC2Instance(id='i-…', …)).
	phrase := fmt.Sprintf("'%s', EC2Instance", name)
	launch, newest := regexp.MustCompile(regexp.QuoteMeta(phrase)+`\(id='(i-[0-9a-f]+)'`), int64(0)
	err = f.logs.search(ctx, f.headPrefix, phrase, since, func(event logEvent) {
		if match := launch.FindStringSubmatch(event.Message); match != nil && event.Timestamp >= newest {
			id, newest = match[1], event.Timestamp
		}
	})
	if err != nil { // a later launch may be in the part that was not read
		return "", err
	}
	f.searched = began
	return id, nil
}
