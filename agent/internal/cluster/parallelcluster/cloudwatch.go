package parallelcluster

import (
	"context"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsapi"
)

// A logGroup is one of CloudWatch's.
type logGroup struct {
	api  awsapi.Client
	name string
}

type logEvent struct {
	// Timestamp is in milliseconds.
	Timestamp int64
	Message   string
}

// logRequest has the members of the three calls that are used.
type logRequest struct {
	Group        string `json:"logGroupName,omitempty"`
	GroupPrefix  string `json:"logGroupNamePrefix,omitempty"`
	Stream       string `json:"logStreamName,omitempty"`
	StreamPrefix string `json:"logStreamNamePrefix,omitempty"`
	OrderBy      string `json:"orderBy,omitempty"`
	Descending   bool   `json:"descending,omitempty"`
	StartTime    int64  `json:"startTime,omitempty"`
	FromHead     bool   `json:"startFromHead,omitempty"`
	Limit        int    `json:"limit,omitempty"`
	NextToken    string `json:"nextToken,omitempty"`
}

type logReply struct {
	LogGroups                                      []struct{ LogGroupName string }
	LogStreams                                     []struct{ LogStreamName string }
	Events                                         []logEvent
	NextToken, NextForwardToken, NextBackwardToken string
}

func milliseconds(t time.Time) int64 { return max(t.UnixMilli(), 0) }

// listLogs gathers the names of groups or streams. With a Limit it stops after one page.
func listLogs(ctx context.Context, api awsapi.Client, action string, request logRequest) ([]string, error) {
	var names []string
	for {
		var reply logReply
		if err := api.JSON(ctx, awsapi.Logs(), action, request, &reply); err != nil {
			return nil, err
		}
		for _, group := range reply.LogGroups {
			names = append(names, group.LogGroupName)
		}
		for _, stream := range reply.LogStreams {
			names = append(names, stream.LogStreamName)
		}
		if request.NextToken = reply.NextToken; reply.NextToken == "" || request.Limit > 0 {
			return names, nil
		}
	}
}

func (g logGroup) streams(ctx context.Context, prefix string) ([]string, error) {
	return listLogs(ctx, g.api, "DescribeLogStreams", logRequest{Group: g.name, StreamPrefix: prefix})
}

// latestStreams are those that were written to last, the newest first.
func (g logGroup) latestStreams(ctx context.Context, count int) ([]string, error) {
	return listLogs(ctx, g.api, "DescribeLogStreams", logRequest{Group: g.name, OrderBy: "LastEventTime", Descending: true, Limit: count})
}

// read passes on a stream's events after token, and returns the token for those still to come.
// An empty page is not the end: that is only reached when the token comes back unchanged.
func (g logGroup) read(ctx context.Context, stream string, since time.Time, token string, visit func(logEvent) error) (string, error) {
	for {
		var reply logReply
		request := logRequest{Group: g.name, Stream: stream, StartTime: milliseconds(since), FromHead: true, NextToken: token}
		if err := g.api.JSON(ctx, awsapi.Logs(), "GetLogEvents", request, &reply); err != nil {
			return token, err
		}
		for _, event := range reply.Events {
			if err := visit(event); err != nil {
				return token, err
			}
		}
		if reply.NextForwardToken == token || reply.NextForwardToken == "" {
			return token, nil
		}
		token = reply.NextForwardToken
	}
}

// tail returns the last events of a stream, at most count of them.
func (g logGroup) tail(ctx context.Context, stream string, since time.Time, count int) ([]logEvent, error) {
	for request := (logRequest{Group: g.name, Stream: stream, StartTime: milliseconds(since), Limit: count}); ; {
		var reply logReply
		err := g.api.JSON(ctx, awsapi.Logs(), "GetLogEvents", request, &reply)
		if err != nil || len(reply.Events) > 0 || reply.NextBackwardToken == request.NextToken || reply.NextBackwardToken == "" {
			return reply.Events[max(len(reply.Events)-count, 0):], err
		}
		request.NextToken = reply.NextBackwardToken
	}
}
