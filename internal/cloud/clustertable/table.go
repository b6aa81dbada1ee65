// Package clustertable reads the DynamoDB table that ParallelCluster keeps for each cluster.
// Any job can write to that table, so what it says is only ever evidence, never an instruction.
package clustertable

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
	"github.com/hpc-agent/hpc-agent/internal/host/retry"
)

const (
	configPrefix = "CLUSTER_CONFIG."
	// batchLimit is the most keys that BatchGetItem takes.
	batchLimit = 100
)

// Table is that of one cluster.
type Table struct {
	api  awsenv.API
	name string
	// slurmName is that of a second table, which has an item for each Slurm node.
	slurmName string
}

// New makes no request. config comes from awsenv.Network.Config.
func New(config aws.Config, policy retry.Policy, cluster string) Table {
	return Table{awsenv.API{Config: config, Retry: policy}, "parallelcluster-" + cluster, "parallelcluster-slurm-" + cluster}
}

func newClient(api awsenv.API) *dynamodb.Client {
	return dynamodb.NewFromConfig(api.ClientConfig(), func(o *dynamodb.Options) {
		awsenv.PreferNamedEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	})
}

// An item has an Id, and a map of strings named Data.
type item = map[string]types.AttributeValue

func attribute(text string) types.AttributeValue { return &types.AttributeValueMemberS{Value: text} }

func key(id string) item { return item{"Id": attribute(id)} }

// textOf is "" for an attribute that is missing or is no string.
func textOf(value types.AttributeValue) string {
	if text, ok := value.(*types.AttributeValueMemberS); ok {
		return text.Value
	}
	return ""
}

func data(found item, name string) string {
	if members, ok := found["Data"].(*types.AttributeValueMemberM); ok {
		return textOf(members.Value[name])
	}
	return ""
}

// get returns nil for an item that is not there.
func (t Table) get(ctx context.Context, id string) (item, error) {
	input := &dynamodb.GetItemInput{TableName: &t.name, Key: key(id), ConsistentRead: new(true)}
	reply, err := awsenv.Call(ctx, t.api, "GetItem", newClient(t.api).GetItem, input)
	if err != nil {
		return nil, err
	}
	return reply.Item, nil
}

// InstanceOf is the last instance that had a Slurm node's name, even one that is gone, or "".
func (t Table) InstanceOf(ctx context.Context, node string) (string, error) {
	t.name = t.slurmName
	found, err := t.get(ctx, node)
	return textOf(found["InstanceId"]), err
}

// Applied is a node's CLUSTER_CONFIG item, which Chef writes at the end of its boot and of each update.
// The head node rolls an update back unless every running node's Version becomes the new one.
type Applied struct {
	// Version is the cluster_config_version.
	Version string
	// Status is DEPLOYED, or from release 3.15 DEPLOYED_BOOTSTRAP or DEPLOYED_UPDATE.
	Status string
	// Updated reads like 2024-01-16 18:59:18 UTC.
	Updated string
}

func applied(found item) Applied {
	return Applied{data(found, "cluster_config_version"), data(found, "status"), data(found, "lastUpdateTime")}
}

// Applied reads one instance's item, which every node's default role may do. It is nil if there is none.
func (t Table) Applied(ctx context.Context, instanceID string) (*Applied, error) {
	found, err := t.get(ctx, configPrefix+instanceID)
	if err != nil || found == nil {
		return nil, err
	}
	return new(applied(found)), nil
}

// AllApplied reads the items of distinct instances, which the head node's default role may do.
// An instance without an item is left out.
func (t Table) AllApplied(ctx context.Context, instanceIDs []string) (map[string]Applied, error) {
	all := map[string]Applied{}
	for batch := range slices.Chunk(instanceIDs, batchLimit) {
		var keys []item
		for _, id := range batch {
			keys = append(keys, key(configPrefix+id))
		}
		items, err := t.batchGet(ctx, keys)
		if err != nil {
			return nil, err
		}
		for _, found := range items {
			all[strings.TrimPrefix(textOf(found["Id"]), configPrefix)] = applied(found)
		}
	}
	return all, nil
}

// batchGet asks again for the keys that a throttled table hands back unread.
func (t Table) batchGet(ctx context.Context, keys []item) (items []item, err error) {
	policy := t.api.Retry
	policy.Each = 0 // the call has its own limits
	err = policy.Do(ctx, "BatchGetItem", func(ctx context.Context) error {
		input := &dynamodb.BatchGetItemInput{RequestItems: map[string]types.KeysAndAttributes{t.name: {Keys: keys, ConsistentRead: new(true)}}}
		reply, err := awsenv.Call(ctx, t.api, "BatchGetItem", newClient(t.api).BatchGetItem, input)
		if err != nil {
			return retry.Final(err)
		}
		items = append(items, reply.Responses[t.name]...)
		keys = reply.UnprocessedKeys[t.name].Keys
		if len(keys) > 0 {
			return retry.Throttled(errors.New("DynamoDB left some items unread"))
		}
		return nil
	})
	return items, err
}
