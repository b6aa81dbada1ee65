package parallelcluster

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
)

// A logGroup is one of CloudWatch's.
type logGroup struct {
	api  awsenv.API
	name string
}

type logEvent struct {
	// Timestamp is in milliseconds.
	Timestamp int64
	Message   string
}

func newLogsClient(api awsenv.API) *cloudwatchlogs.Client {
	return cloudwatchlogs.NewFromConfig(api.ClientConfig(), func(o *cloudwatchlogs.Options) {
		awsenv.PreferNamedEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	})
}

func logGroups(ctx context.Context, api awsenv.API, prefix string) ([]string, error) {
	var names []string
	input := &cloudwatchlogs.DescribeLogGroupsInput{LogGroupNamePrefix: &prefix}
	for {
		page, err := awsenv.Call(ctx, api, "DescribeLogGroups", newLogsClient(api).DescribeLogGroups, input)
		if err != nil {
			return nil, err
		}
		for _, group := range page.LogGroups {
			names = append(names, aws.ToString(group.LogGroupName))
		}
		if aws.ToString(page.NextToken) == "" {
			return names, nil
		}
		input.NextToken = page.NextToken
	}
}

// listStreams stops after one page if input has a Limit.
func (g logGroup) listStreams(ctx context.Context, input *cloudwatchlogs.DescribeLogStreamsInput) ([]string, error) {
	var names []string
	for {
		page, err := awsenv.Call(ctx, g.api, "DescribeLogStreams", newLogsClient(g.api).DescribeLogStreams, input)
		if err != nil {
			return nil, err
		}
		for _, stream := range page.LogStreams {
			names = append(names, aws.ToString(stream.LogStreamName))
		}
		if aws.ToString(page.NextToken) == "" || input.Limit != nil {
			return names, nil
		}
		input.NextToken = page.NextToken
	}
}

func (g logGroup) streams(ctx context.Context, prefix string) ([]string, error) {
	input := &cloudwatchlogs.DescribeLogStreamsInput{LogGroupName: &g.name}
	if prefix != "" { // CloudWatch refuses an empty one
		input.LogStreamNamePrefix = &prefix
	}
	return g.listStreams(ctx, input)
}

// latestStreams are those that were written to last, the newest first.
func (g logGroup) latestStreams(ctx context.Context, count int32) ([]string, error) {
	return g.listStreams(ctx, &cloudwatchlogs.DescribeLogStreamsInput{
		LogGroupName: &g.name, OrderBy: types.OrderByLastEventTime, Descending: new(true), Limit: &count,
	})
}

// A logPage is part of a stream, with the tokens for the parts after and before it.
type logPage struct {
	events            []logEvent
	forward, backward string
}

// page reads the part of a stream that token names. Without a token, input says which end to start from.
func (g logGroup) page(ctx context.Context, input cloudwatchlogs.GetLogEventsInput, since time.Time, token string) (logPage, error) {
	input.LogGroupName = &g.name
	if since.UnixMilli() > 0 {
		input.StartTime = new(since.UnixMilli())
	}
	if token != "" {
		input.NextToken = &token
	}
	reply, err := awsenv.Call(ctx, g.api, "GetLogEvents", newLogsClient(g.api).GetLogEvents, &input)
	if err != nil {
		return logPage{}, err
	}
	page := logPage{forward: aws.ToString(reply.NextForwardToken), backward: aws.ToString(reply.NextBackwardToken)}
	for _, event := range reply.Events {
		page.events = append(page.events, logEvent{aws.ToInt64(event.Timestamp), aws.ToString(event.Message)})
	}
	return page, nil
}

// read passes on a stream's events after token, and returns the token for those still to come.
// An empty page is not the end: that is only reached when the token comes back unchanged.
func (g logGroup) read(ctx context.Context, stream string, since time.Time, token string, visit func(logEvent) error) (string, error) {
	for {
		page, err := g.page(ctx, cloudwatchlogs.GetLogEventsInput{LogStreamName: &stream, StartFromHead: new(true)}, since, token)
		if err != nil {
			return token, err
		}
		for _, event := range page.events {
			if err := visit(event); err != nil {
				return token, err
			}
		}
		if page.forward == token || page.forward == "" {
			return token, nil
		}
		token = page.forward
	}
}

// tail returns the last events of a stream, at most count of them.
func (g logGroup) tail(ctx context.Context, stream string, since time.Time, count int32) ([]logEvent, error) {
	for token := ""; ; {
		page, err := g.page(ctx, cloudwatchlogs.GetLogEventsInput{LogStreamName: &stream, Limit: &count}, since, token)
		if err != nil || len(page.events) > 0 || page.backward == token || page.backward == "" {
			return page.events[max(len(page.events)-int(count), 0):], err
		}
		token = page.backward
	}
}

// search passes on the events that hold a phrase, in the streams with a prefix.
func (g logGroup) search(ctx context.Context, prefix, phrase string, since time.Time, visit func(logEvent)) error {
	input := &cloudwatchlogs.FilterLogEventsInput{LogGroupName: &g.name, LogStreamNamePrefix: &prefix, FilterPattern: new(`"` + phrase + `"`)}
	if since.UnixMilli() > 0 {
		input.StartTime = new(since.UnixMilli())
	}
	for {
		page, err := awsenv.Call(ctx, g.api, "FilterLogEvents", newLogsClient(g.api).FilterLogEvents, input)
		if err != nil {
			return err
		}
		for _, event := range page.Events {
			visit(logEvent{aws.ToInt64(event.Timestamp), aws.ToString(event.Message)})
		}
		if aws.ToString(page.NextToken) == "" {
			return nil
		}
		input.NextToken = page.NextToken
	}
}
