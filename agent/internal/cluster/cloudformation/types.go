package cloudformation

import (
	"strings"
	"time"

	smithytime "github.com/aws/smithy-go/time"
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

// Timestamp is a time as the API writes it.
type Timestamp struct{ time.Time }

// UnmarshalText leaves an empty element zero.
func (t *Timestamp) UnmarshalText(text []byte) (err error) {
	if len(text) > 0 {
		t.Time, err = smithytime.ParseDateTime(string(text))
	}
	return err
}

// Stack is what DescribeStacks says of one.
type Stack struct {
	StackID                       string `xml:"StackId"`
	ParentID                      string `xml:"ParentId"`
	StackName, StackStatusReason  string
	StackStatus                   Status
	CreationTime, LastUpdatedTime Timestamp
	EnableTerminationProtection   bool
	Tags                          []Tag       `xml:"Tags>member"`
	Parameters                    []Parameter `xml:"Parameters>member"`
	Outputs                       []Output    `xml:"Outputs>member"`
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
	EventID                                  string `xml:"EventId"`
	StackID                                  string `xml:"StackId"`
	LogicalResourceID                        string `xml:"LogicalResourceId"`
	PhysicalResourceID                       string `xml:"PhysicalResourceId"`
	StackName, ResourceType                  string
	ResourceStatus                           Status
	ResourceStatusReason, ClientRequestToken string
	Timestamp                                Timestamp
}

// OfStack reports whether the event is about the stack itself.
func (e Event) OfStack() bool { return e.PhysicalResourceID == e.StackID }
