// Package cloudformation makes the calls that managing stacks takes. It reads lists to their end, and
// returns plain values in place of the SDK's pointers.
package cloudformation

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsenv"
)

// Client calls one region.
type Client struct{ API awsenv.API }

func newClient(api awsenv.API) *sdk.Client {
	return sdk.NewFromConfig(api.ClientConfig(), func(o *sdk.Options) {
		awsenv.PreferNamedEndpoint(o.BaseEndpoint, &o.EndpointOptions.UseFIPSEndpoint, &o.EndpointOptions.UseDualStackEndpoint)
	})
}

// RefusedWith recognises the refusals that CloudFormation gives no code of their own.
func RefusedWith(err error, text string) bool {
	return awsenv.ErrorCode(err) == "ValidationError" && strings.Contains(err.Error(), text)
}

// Stack looks a name or an id up. It returns nil only if CloudFormation says that there is none.
func (c Client) Stack(ctx context.Context, name string) (*Stack, error) {
	page, err := awsenv.Call(ctx, c.API, "DescribeStacks", newClient(c.API).DescribeStacks, &sdk.DescribeStacksInput{StackName: &name})
	switch {
	case RefusedWith(err, "does not exist"):
		return nil, nil
	case err != nil:
		return nil, err
	case len(page.Stacks) == 0:
		return nil, fmt.Errorf("DescribeStacks: the reply says nothing about %s", name)
	}
	return new(stackOf(page.Stacks[0])), nil
}

// Stacks lists the region's stacks that have no parent.
func (c Client) Stacks(ctx context.Context) ([]Stack, error) {
	var all []Stack
	input := &sdk.DescribeStacksInput{}
	for {
		page, err := awsenv.Call(ctx, c.API, "DescribeStacks", newClient(c.API).DescribeStacks, input)
		if err != nil {
			return nil, err
		}
		for _, stack := range page.Stacks {
			if aws.ToString(stack.ParentId) == "" && stack.StackStatus != types.StackStatusDeleteComplete {
				all = append(all, stackOf(stack))
			}
		}
		if aws.ToString(page.NextToken) == "" {
			return all, nil
		}
		input.NextToken = page.NextToken
	}
}

// NewestID finds the last stack of a name, even one deleted in the last 90 days, or "".
func (c Client) NewestID(ctx context.Context, name string) (string, error) {
	var id string
	var newest time.Time
	input := &sdk.ListStacksInput{}
	for {
		page, err := awsenv.Call(ctx, c.API, "ListStacks", newClient(c.API).ListStacks, input)
		if err != nil {
			return "", err
		}
		for _, stack := range page.StackSummaries {
			created := aws.ToTime(stack.CreationTime)
			if aws.ToString(stack.StackName) == name && created.After(newest) {
				id, newest = aws.ToString(stack.StackId), created
			}
		}
		if aws.ToString(page.NextToken) == "" {
			return id, nil
		}
		input.NextToken = page.NextToken
	}
}

// Events returns a stack's events, oldest first, going back until stop accepts one, which is left out.
func (c Client) Events(ctx context.Context, id string, stop func(Event) bool) ([]Event, error) {
	var found []Event
	input := &sdk.DescribeStackEventsInput{StackName: &id}
	for more := true; more; {
		page, err := awsenv.Call(ctx, c.API, "DescribeStackEvents", newClient(c.API).DescribeStackEvents, input)
		if err != nil {
			return nil, err
		}
		input.NextToken, more = page.NextToken, aws.ToString(page.NextToken) != ""
		for _, listed := range page.StackEvents {
			event := eventOf(listed)
			if stop(event) {
				more = false
				break
			}
			found = append(found, event)
		}
	}
	slices.Reverse(found)
	return found, nil
}

// Template is a stack's template as it was sent, but with "?" for each character outside ASCII.
func (c Client) Template(ctx context.Context, id string) (string, error) {
	input := &sdk.GetTemplateInput{StackName: &id, TemplateStage: types.TemplateStageOriginal}
	reply, err := awsenv.Call(ctx, c.API, "GetTemplate", newClient(c.API).GetTemplate, input)
	if err != nil {
		return "", err
	}
	return aws.ToString(reply.TemplateBody), nil
}

// Metadata is the JSON text of a resource's Metadata, or "".
func (c Client) Metadata(ctx context.Context, id, resource string) (string, error) {
	input := &sdk.DescribeStackResourceInput{StackName: &id, LogicalResourceId: &resource}
	reply, err := awsenv.Call(ctx, c.API, "DescribeStackResource", newClient(c.API).DescribeStackResource, input)
	if err != nil || reply.StackResourceDetail == nil {
		return "", err
	}
	return aws.ToString(reply.StackResourceDetail.Metadata), nil
}

// Deployment is what a create or an update sends.
type Deployment struct {
	// Token lets CloudFormation recognise a retry.
	Stack, Token string
	// With neither a Body nor a URL, an update keeps the deployed template.
	Body, URL    string
	Parameters   []Parameter
	Capabilities []string
}

// parameters is nil if there are none, as the SDK sends an empty list as a field without a value.
func (d Deployment) parameters() (all []types.Parameter) {
	for _, given := range d.Parameters {
		parameter := types.Parameter{ParameterKey: &given.ParameterKey}
		if given.UsePreviousValue {
			parameter.UsePreviousValue = new(true)
		} else {
			parameter.ParameterValue = &given.ParameterValue
		}
		all = append(all, parameter)
	}
	return all
}

func (d Deployment) capabilities() (all []types.Capability) {
	for _, name := range d.Capabilities {
		all = append(all, types.Capability(name))
	}
	return all
}

// optional leaves an empty text out of a request.
func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// optionalList leaves an empty list out of a request.
func optionalList(members []string) []string {
	if len(members) == 0 {
		return nil
	}
	return members
}

// Create returns the new stack's id.
func (c Client) Create(ctx context.Context, d Deployment, tag Tag, disableRollback bool) (string, error) {
	reply, err := awsenv.Call(ctx, c.API, "CreateStack", newClient(c.API).CreateStack, &sdk.CreateStackInput{
		StackName: &d.Stack, ClientRequestToken: &d.Token, TemplateBody: optional(d.Body), TemplateURL: optional(d.URL),
		Parameters: d.parameters(), Capabilities: d.capabilities(),
		Tags: []types.Tag{{Key: &tag.Key, Value: &tag.Value}}, DisableRollback: &disableRollback,
	})
	if err != nil {
		return "", err
	}
	return aws.ToString(reply.StackId), nil
}

// Update keeps the stack's tags.
func (c Client) Update(ctx context.Context, d Deployment) error {
	input := &sdk.UpdateStackInput{
		StackName: &d.Stack, ClientRequestToken: &d.Token, TemplateBody: optional(d.Body), TemplateURL: optional(d.URL),
		Parameters: d.parameters(), Capabilities: d.capabilities(),
	}
	if d.Body == "" && d.URL == "" {
		input.UsePreviousTemplate = new(true)
	}
	_, err := awsenv.Call(ctx, c.API, "UpdateStack", newClient(c.API).UpdateStack, input)
	return err
}

// Delete leaves the retained resources behind.
func (c Client) Delete(ctx context.Context, id, token string, retained []string) error {
	input := &sdk.DeleteStackInput{StackName: &id, ClientRequestToken: &token, RetainResources: optionalList(retained)}
	_, err := awsenv.Call(ctx, c.API, "DeleteStack", newClient(c.API).DeleteStack, input)
	return err
}

// ContinueRollback goes on with an update's failed rollback, without the skipped resources.
func (c Client) ContinueRollback(ctx context.Context, id, token string, skipped []string) error {
	input := &sdk.ContinueUpdateRollbackInput{StackName: &id, ClientRequestToken: &token, ResourcesToSkip: optionalList(skipped)}
	_, err := awsenv.Call(ctx, c.API, "ContinueUpdateRollback", newClient(c.API).ContinueUpdateRollback, input)
	return err
}
