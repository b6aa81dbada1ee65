package config

import (
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// CatchesUp reports whether a node that lacks updates.configsets applies them without waiting for a change.
// In ParallelCluster's own stack they are Chef's update, which must not run at boot.
func (s Settings) CatchesUp() bool { return s.Metadata != "" || !s.Paths.IsParallelCluster() }

// QueueSet stands in updates.configsets for the config set that is named after the node's queue.
const QueueSet = "$queue"

// spellQueueSet takes $QUEUE and ${queue} for QueueSet.
func spellQueueSet(set string) string {
	if strings.EqualFold(set, QueueSet) || strings.EqualFold(set, "${queue}") {
		return QueueSet
	}
	return set
}

// Queue is "" unless updates.configsets asks for it and dna.json has one. It is read at each call, as user data
// may write that file after the service has started.
func (s Settings) Queue() string {
	if !slices.Contains(s.Updates.ConfigSets, QueueSet) {
		return ""
	}
	cluster := readAttributes(s.Paths.DNA(), new(fault.Report)).Get("cluster")
	switch nodeType, _ := cluster.Get("node_type").Scalar(); nodeType {
	case "HeadNode":
		return "head"
	case "LoginNode":
		return "login"
	}
	queue, _ := cluster.Get("scheduler_queue_name").Scalar()
	return queue
}

// UpdateSets is updates.configsets with the node's queue in the place of QueueSet. That is left out if there is
// Metadata, and it has no such set. The result is never nil.
func (s Settings) UpdateSets(metadata *jsondoc.Value) []string {
	queue, sets := s.Queue(), []string{}
	hasQueueSet := queue != "" && (metadata == nil || metadata.Get("AWS::CloudFormation::Init", "configSets", queue) != nil)
	for _, set := range s.Updates.ConfigSets {
		if set != QueueSet {
			sets = append(sets, set)
		} else if hasQueueSet && !slices.Contains(s.Updates.ConfigSets, queue) {
			sets = append(sets, queue)
		}
	}
	return sets
}
