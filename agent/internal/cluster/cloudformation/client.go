// Package cloudformation makes the calls that managing stacks takes. It stands in for the SDK's client,
// whose start-up work every cfn-* call would pay for.
package cloudformation

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cloud/awsapi"
)

// Client calls one region.
type Client struct{ API awsapi.Client }

func (c Client) call(ctx context.Context, action string, form url.Values, reply any) error {
	return c.API.Query(ctx, awsapi.CloudFormation(), action, form, reply)
}

// RefusedWith recognises the refusals that CloudFormation gives no code of their own.
func RefusedWith(err error, text string) bool {
	return awsapi.Code(err) == "ValidationError" && strings.Contains(err.Error(), text)
}

type stackPage struct {
	Stacks    []Stack `xml:"DescribeStacksResult>Stacks>member"`
	NextToken string  `xml:"DescribeStacksResult>NextToken"`
}

// Stack looks a name or an id up. It returns nil only if CloudFormation says that there is none.
func (c Client) Stack(ctx context.Context, name string) (*Stack, error) {
	var page stackPage
	switch err := c.call(ctx, "DescribeStacks", url.Values{"StackName": {name}}, &page); {
	case RefusedWith(err, "does not exist"):
		return nil, nil
	case err != nil:
		return nil, err
	case len(page.Stacks) == 0:
		return nil, fmt.Errorf("DescribeStacks: the reply says nothing about %s", name)
	}
	return &page.Stacks[0], nil
}

// Stacks lists the region's stacks that have no parent.
func (c Client) Stacks(ctx context.Context) ([]Stack, error) {
	var all []Stack
	for form := (url.Values{}); ; {
		var page stackPage
		if err := c.call(ctx, "DescribeStacks", form, &page); err != nil {
			return nil, err
		}
		all = append(all, slices.DeleteFunc(page.Stacks, func(s Stack) bool { return s.ParentID != "" || s.StackStatus == DeleteComplete })...)
		if form.Set("NextToken", page.NextToken); page.NextToken == "" {
			return all, nil
		}
	}
}

// NewestID finds the last stack of a name, even one deleted in the last 90 days, or "".
func (c Client) NewestID(ctx context.Context, name string) (string, error) {
	var newest Stack
	for form := (url.Values{}); ; {
		var page struct {
			Stacks    []Stack `xml:"ListStacksResult>StackSummaries>member"`
			NextToken string  `xml:"ListStacksResult>NextToken"`
		}
		if err := c.call(ctx, "ListStacks", form, &page); err != nil {
			return "", err
		}
		for _, stack := range page.Stacks {
			if stack.StackName == name && stack.CreationTime.After(newest.CreationTime.Time) {
				newest = stack
			}
		}
		if form.Set("NextToken", page.NextToken); page.NextToken == "" {
			return newest.StackID, nil
		}
	}
}

// Events returns a stack's events, oldest first, going back until stop accepts one, which is left out.
func (c Client) Events(ctx context.Context, id string, stop func(Event) bool) ([]Event, error) {
	var found []Event
	for form := (url.Values{"StackName": {id}}); ; {
		var page struct {
			Events    []Event `xml:"DescribeStackEventsResult>StackEvents>member"`
			NextToken string  `xml:"DescribeStackEventsResult>NextToken"`
		}
		if err := c.call(ctx, "DescribeStackEvents", form, &page); err != nil {
			return nil, err
		}
		end := slices.IndexFunc(page.Events, stop)
		if end >= 0 {
			page.Events = page.Events[:end]
		}
		found = append(found, page.Events...)
		if form.Set("NextToken", page.NextToken); end >= 0 || page.NextToken == "" {
			slices.Reverse(found)
			return found, nil
		}
	}
}

// Template is a stack's template as it was sent, but with "?" for each character outside ASCII.
func (c Client) Template(ctx context.Context, id string) (string, error) {
	var reply struct {
		Body string `xml:"GetTemplateResult>TemplateBody"`
	}
	err := c.call(ctx, "GetTemplate", url.Values{"StackName": {id}, "TemplateStage": {"Original"}}, &reply)
	return reply.Body, err
}

// Metadata is the JSON text of a resource's Metadata, or "".
func (c Client) Metadata(ctx context.Context, id, resource string) (string, error) {
	var reply struct {
		Metadata string `xml:"DescribeStackResourceResult>StackResourceDetail>Metadata"`
	}
	err := c.call(ctx, "DescribeStackResource", url.Values{"StackName": {id}, "LogicalResourceId": {resource}}, &reply)
	return reply.Metadata, err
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

func (d Deployment) form() url.Values {
	form := request(d.Stack, d.Token, "Capabilities", d.Capabilities)
	switch {
	case d.Body != "":
		form.Set("TemplateBody", d.Body)
	case d.URL != "":
		form.Set("TemplateURL", d.URL)
	default:
		form.Set("UsePreviousTemplate", "true")
	}
	for i, parameter := range d.Parameters {
		prefix := fmt.Sprintf("Parameters.member.%d.", i+1)
		if form.Set(prefix+"ParameterKey", parameter.ParameterKey); parameter.UsePreviousValue {
			form.Set(prefix+"UsePreviousValue", "true")
		} else {
			form.Set(prefix+"ParameterValue", parameter.ParameterValue)
		}
	}
	return form
}

// request is the form of a call that changes a stack, with one list of strings.
func request(stack, token, list string, members []string) url.Values {
	form := url.Values{"StackName": {stack}, "ClientRequestToken": {token}}
	for i, member := range members {
		form.Set(fmt.Sprintf("%s.member.%d", list, i+1), member)
	}
	return form
}

// Create returns the new stack's id.
func (c Client) Create(ctx context.Context, d Deployment, tag Tag, disableRollback bool) (string, error) {
	form := d.form()
	form.Set("Tags.member.1.Key", tag.Key)
	form.Set("Tags.member.1.Value", tag.Value)
	form.Set("DisableRollback", strconv.FormatBool(disableRollback))
	var reply struct {
		ID string `xml:"CreateStackResult>StackId"`
	}
	err := c.call(ctx, "CreateStack", form, &reply)
	return reply.ID, err
}

// Update keeps the stack's tags.
func (c Client) Update(ctx context.Context, d Deployment) error {
	return c.call(ctx, "UpdateStack", d.form(), new(struct{}))
}

// Delete leaves the retained resources behind.
func (c Client) Delete(ctx context.Context, id, token string, retained []string) error {
	return c.call(ctx, "DeleteStack", request(id, token, "RetainResources", retained), new(struct{}))
}

// ContinueRollback goes on with an update's failed rollback, without the skipped resources.
func (c Client) ContinueRollback(ctx context.Context, id, token string, skipped []string) error {
	return c.call(ctx, "ContinueUpdateRollback", request(id, token, "ResourcesToSkip", skipped), new(struct{}))
}
