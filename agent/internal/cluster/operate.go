package cluster

import (
	"strings"
	"time"
	"unicode"
)

// Nodes is what `nodes` reports.
type Nodes struct {
	Cluster string `json:"cluster"`
	// ConfigVersion is the configuration that every node should have applied, if that is known.
	ConfigVersion string `json:"config_version,omitempty"`
	Nodes         []Node `json:"nodes"`
	// Blocking are the ids of the nodes that an update waits for.
	Blocking []string `json:"blocking"`
}

// Node is one instance of a cluster.
type Node struct {
	ID string `json:"id"`
	// Role is HeadNode, LoginNode or Compute on AWS, and E-HPC's list of roles on Alibaba Cloud.
	Role string `json:"role"`
	// Group is a queue with its compute resource, or a login pool.
	Group         string    `json:"group,omitempty"`
	Hostname      string    `json:"hostname,omitempty"`
	InstanceType  string    `json:"instance_type"`
	State         string    `json:"state"`
	PrivateIP     string    `json:"private_ip,omitempty"`
	PublicIP      string    `json:"public_ip,omitempty"`
	Launched      time.Time `json:"launched,omitzero"`
	ConfigVersion string    `json:"config_version,omitempty"`
	Blocking      bool      `json:"blocking"`
}

// LogQuery says which logs to read.
type LogQuery struct {
	// Node is an instance id, a Slurm name, a host name, a private address or "head". Stream is a log's name, such as chef-client.
	Node, Stream string
	// Since leaves out older lines, unless it is zero.
	Since  time.Duration
	Follow bool
}

// LogLine is one event of a node's log.
type LogLine struct {
	Time    time.Time `json:"time"`
	Node    string    `json:"node"`
	Stream  string    `json:"stream"`
	Message string    `json:"message"`
}

// Printable replaces the control characters with which a job's text could command a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(strings.TrimRight(text, "\r\n"), "\r\n", "\n"))
}
