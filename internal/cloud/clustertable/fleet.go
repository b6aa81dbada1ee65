package clustertable

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
)

const fleetItem = "COMPUTE_FLEET"

// FleetStatus is the state of a cluster's compute fleet. A client only ever writes the two requests;
// the head node takes them through the other states.
type FleetStatus string

// The states of a fleet.
const (
	StopRequested  FleetStatus = "STOP_REQUESTED"
	Stopping       FleetStatus = "STOPPING"
	Stopped        FleetStatus = "STOPPED"
	StartRequested FleetStatus = "START_REQUESTED"
	Starting       FleetStatus = "STARTING"
	Running        FleetStatus = "RUNNING"
	// Protected means that repeated bootstrap failures have made queues inactive.
	Protected FleetStatus = "PROTECTED"
)

// ErrNoFleet is normal while a cluster is created or deleted, and with the scheduler awsbatch.
var ErrNoFleet = errors.New("the cluster has no record of its fleet in DynamoDB")

// Fleet reads the fleet's state.
func (t Table) Fleet(ctx context.Context) (FleetStatus, error) {
	found, err := t.get(ctx, fleetItem)
	switch {
	case err != nil && awsenv.ErrorCode(err) != "ResourceNotFoundException":
		return "", err
	case data(found, "status") == "":
		return "", ErrNoFleet
	}
	return FleetStatus(data(found, "status")), nil
}

// SetFleet writes a state if the fleet is still in the one that was read, and reports whether it was.
func (t Table) SetFleet(ctx context.Context, from, to FleetStatus) (bool, error) {
	now := time.Now().UTC().Format("2006-01-02 15:04:05.000000-07:00")
	_, err := awsenv.Call(ctx, t.api, "UpdateItem", newClient(t.api).UpdateItem, &dynamodb.UpdateItemInput{
		TableName:                 &t.name,
		Key:                       key(fleetItem),
		UpdateExpression:          new("SET #data.#status = :to, #data.#time = :now"),
		ConditionExpression:       new("#data.#status = :from"),
		ExpressionAttributeNames:  map[string]string{"#data": "Data", "#status": "status", "#time": "lastStatusUpdatedTime"},
		ExpressionAttributeValues: item{":from": attribute(string(from)), ":to": attribute(string(to)), ":now": attribute(now)},
	})
	if awsenv.ErrorCode(err) == "ConditionalCheckFailedException" {
		return false, nil
	}
	return err == nil, err
}
