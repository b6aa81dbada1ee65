//go:build system

package system

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud/stacks"
)

// None of the compute nodes exists in EC2: all of them are gone.
func clusterLogsBySlurmName(t *testing.T, o operator) {
	const first, second, neighbour = "i-0000000000000000a", "i-0000000000000000b", "i-0000000000000000c"
	head, group := o.launch("named", "HeadNode", 1)[0], stacks.LogGroup("named")
	o.addPclusterStack("named", head)
	launch := func(name, id, host string) {
		line := fmt.Sprintf(`Nodes are now configured with instances (x1) ["('%s', EC2Instance(id='%s', hostname='%s'))"]`, name, id, host)
		o.log(group, "ip-"+strings.ReplaceAll(head.PrivateIP, ".", "-")+"."+head.ID+".slurm_resume", line)
		o.log(group, host+"."+id+".slurmd", "slurmd of "+id)
	}
	launch("main-dy-small-1", first, "ip-10-0-1-7")
	launch("main-dy-small-1", second, "ip-10-0-1-8")
	launch("main-dy-small-10", neighbour, "ip-10-0-1-9")
	const logs = "logs named --node main-dy-small-1"
	assert.Equal(t, 1, strings.Count(o.do(0, logs, "slurmd of "+second).Stdout, "slurmd of"))
	o.do(1, "logs named --node main-dy-small-2", "no instance is known to have been main-dy-small-2")

	require.NoError(t, createClusterTable(t.Context(), o.config, "slurm-named"))
	assign := func(id string) {
		_, err := dynamodb.NewFromConfig(o.config).PutItem(t.Context(), &dynamodb.PutItemInput{
			TableName: new("parallelcluster-slurm-named"), Item: attributes{"Id": attribute("main-dy-small-1"), "InstanceId": attribute(id)},
		})
		require.NoError(t, err)
	}
	assign(first)
	o.deny("logs:FilterLogEvents", func() { o.do(0, logs, "slurmd of "+first) })

	follow := o.Start(o.args(logs + " --follow")...)
	await := func(text string) { o.Eventually(text, func() bool { return strings.Contains(follow.Output(), text) }) }
	await("slurmd of " + first)
	o.log(group, "ip-10-0-1-7."+first+".syslog", "a new stream")
	await("a new stream")
	assign(second)
	await("slurmd of " + second)
	assert.Equal(t, 0, follow.Stop(os.Interrupt))
}

// Without Slurm's table, as with UseEc2Hostnames, only the head node's log leads to the instance.
func clusterLogsAfterAFailedSearch(t *testing.T, o operator) {
	const id = "i-0000000000000000d"
	head, group := o.launch("late", "HeadNode", 1)[0], stacks.LogGroup("late")
	o.addPclusterStack("late", head)
	o.log(group, "ip-10-0-1-7."+id+".slurmd", "slurmd of "+id)
	follow := func() *clitest.Process {
		process := o.Start(o.args("logs late --node main-st-small-1 --follow")...)
		o.Eventually("the first look", func() bool { return strings.Contains(process.Output(), "waiting for it") })
		return process
	}
	expectLog := func(process *clitest.Process) {
		o.Eventually("the node's log", func() bool { return strings.Contains(process.Output(), "slurmd of "+id) })
		assert.Equal(t, 0, process.Stop(os.Interrupt))
	}

	beforeTheHeadLogs := follow()
	o.logAt(time.Now().Add(-time.Hour), group, "ip-"+strings.ReplaceAll(head.PrivateIP, ".", "-")+"."+head.ID+".clustermgtd",
		"('main-st-small-1', EC2Instance(id='"+id+"'))")
	expectLog(beforeTheHeadLogs)

	var refusedAtFirst *clitest.Process
	o.deny("logs:FilterLogEvents", func() { refusedAtFirst = follow() })
	expectLog(refusedAtFirst)
}
