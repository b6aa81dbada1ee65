package cloudformation

import (
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"
)

// Status is that of a stack or a resource.
type Status string

// The statuses that something depends on.
const (
	CreateInProgress                        Status = "CREATE_IN_PROGRESS"
	CreateComplete                          Status = "CREATE_COMPLETE"
	CreateFailed                            Status = "CREATE_FAILED"
	RollbackInProgress                      Status = "ROLLBACK_IN_PROGRESS"
	RollbackComplete                        Status = "ROLLBACK_COMPLETE"
	RollbackFailed                          Status = "ROLLBACK_FAILED"
	UpdateInProgress                        Status = "UPDATE_IN_PROGRESS"
	UpdateCompleteCleanupInProgress         Status = "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"
	UpdateComplete                          Status = "UPDATE_COMPLETE"
	UpdateFailed                            Status = "UPDATE_FAILED"
	UpdateRollbackInProgress                Status = "UPDATE_ROLLBACK_IN_PROGRESS"
	UpdateRollbackCompleteCleanupInProgress Status = "UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS"
	UpdateRollbackComplete                  Status = "UPDATE_ROLLBACK_COMPLETE"
	UpdateRollbackFailed                    Status = "UPDATE_ROLLBACK_FAILED"
	DeleteInProgress                        Status = "DELETE_IN_PROGRESS"
	DeleteComplete                          Status = "DELETE_COMPLETE"
	DeleteFailed                            Status = "DELETE_FAILED"
	ImportComplete                          Status = "IMPORT_COMPLETE"
	ImportRollbackComplete                  Status = "IMPORT_ROLLBACK_COMPLETE"
)

// InProgress reports whether an operation is under way.
func (s Status) InProgress() bool { return strings.HasSuffix(string(s), "_IN_PROGRESS") }

// Stack is what DescribeStacks says of one.
type Stack struct {
	StackID, StackName, ParentID  string
	StackStatus                   Status
	StackStatusReason             string
	CreationTime, LastUpdatedTime time.Time
	EnableTerminationProtection   bool
	Tags                          []Tag
	Parameters                    []Parameter
	Outputs                       []Output
}

func stackOf(s types.Stack) Stack {
	stack := Stack{
		StackID: aws.ToString(s.StackId), StackName: aws.ToString(s.StackName), ParentID: aws.ToString(s.ParentId),
		StackStatus: Status(s.StackStatus), StackStatusReason: aws.ToString(s.StackStatusReason),
		CreationTime: aws.ToTime(s.CreationTime), LastUpdatedTime: aws.ToTime(s.LastUpdatedTime),
		EnableTerminationProtection: aws.ToBool(s.EnableTerminationProtection),
	}
	for _, tag := range s.Tags {
		stack.Tags = append(stack.Tags, Tag{aws.ToString(tag.Key), aws.ToString(tag.Value)})
	}
	for _, p := range s.Parameters {
		stack.Parameters = append(stack.Parameters, Parameter{ParameterKey: aws.ToString(p.ParameterKey), ParameterValue: aws.ToString(p.ParameterValue)})
	}
	for _, output := range s.Outputs {
		stack.Outputs = append(stack.Outputs, Output{aws.ToString(output.OutputKey), aws.ToString(output.OutputValue)})
	}
	return stack
}

// Tag is one of a stack's.
type Tag struct{ Key, Value string }

// Output is one of a stack's.
type Output struct{ OutputKey, OutputValue string }

// Parameter is a stack's value for one, or in a request, the wish to keep that.
type Parameter struct {
	ParameterKey, ParameterValue string
	UsePreviousValue             bool
}

// Tag is the value of a tag, or "".
func (s *Stack) Tag(key string) string {
	for _, tag := range s.Tags {
		if tag.Key == key {
			return tag.Value
		}
	}
	return ""
}

// Values maps the stack's parameters to their values.
func (s *Stack) Values() map[string]string {
	values := map[string]string{}
	for _, parameter := range s.Parameters {
		values[parameter.ParameterKey] = parameter.ParameterValue
	}
	return values
}

// Event is a change in the status of a stack or of one of its resources.
type Event struct {
	EventID, StackID, StackName              string
	LogicalResourceID, PhysicalResourceID    string
	ResourceType                             string
	ResourceStatus                           Status
	ResourceStatusReason, ClientRequestToken string
	Timestamp                                time.Time
}

func eventOf(e types.StackEvent) Event {
	return Event{
		EventID: aws.ToString(e.EventId), StackID: aws.ToString(e.StackId), StackName: aws.ToString(e.StackName),
		LogicalResourceID: aws.ToString(e.LogicalResourceId), PhysicalResourceID: aws.ToString(e.PhysicalResourceId),
		ResourceType: aws.ToString(e.ResourceType), ResourceStatus: Status(e.ResourceStatus),
		ResourceStatusReason: aws.ToString(e.ResourceStatusReason), ClientRequestToken: aws.ToString(e.ClientRequestToken),
		Timestamp: aws.ToTime(e.Timestamp),
	}
}

// OfStack reports whether the event is about the stack itself.
func (e Event) OfStack() bool { return e.PhysicalResourceID == e.StackID }
