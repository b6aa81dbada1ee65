package ehpc

import (
	"context"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/agent/internal/cluster"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

func onlyOnAWS(command string) error {
	return fault.Inputf("%s is for ParallelCluster; on Alibaba Cloud, scale --count changes the number of compute nodes", command)
}

// Stop implements cluster.Provider.
func (*Provider) Stop(context.Context, string) (cluster.Change, error) {
	return cluster.Change{}, onlyOnAWS("stop")
}

// Start implements cluster.Provider.
func (*Provider) Start(context.Context, string) (cluster.Change, error) {
	return cluster.Change{}, onlyOnAWS("start")
}

// Logs implements cluster.Provider.
func (*Provider) Logs(context.Context, string, cluster.LogQuery, func(cluster.LogLine) error) error {
	return fault.Inputf("logs reads CloudWatch, so it is for ParallelCluster; E-HPC's logs are in its console")
}

// Nodes implements cluster.Provider.
func (p *Provider) Nodes(ctx context.Context, name string) (cluster.Nodes, error) {
	stack, err := p.findOurs(ctx, name)
	if err != nil {
		return cluster.Nodes{}, err
	}
	id, err := p.physicalID(ctx, stack)
	if err != nil {
		return cluster.Nodes{}, err
	}
	all, err := p.nodes(ctx, query{"ClusterId": id})
	found := cluster.Nodes{Cluster: name}
	for _, n := range all {
		added, _ := time.Parse(time.RFC3339, n.AddTime) // it is left out if E-HPC gives none
		found.Nodes = append(found.Nodes, cluster.Node{
			ID: n.ID, Role: strings.Join(n.Roles.Role, ","), Hostname: n.HostName, InstanceType: n.InstanceType, State: n.Status,
			PrivateIP: n.IPAddress, PublicIP: n.PublicIPAddress, Launched: added,
		})
	}
	return found, err
}
