package metadata

import (
	"context"
	"slices"
)

// CopyOrStack reads a stack's resource from the document if that is a copy of the stack, and otherwise from the stack.
type CopyOrStack struct {
	Copy  Source
	Stack *Stack
	// isCopy outlasts an outage of the document. A copy may lag, so changing sides could fire a hook for nothing.
	isCopy bool
}

// Read implements Source.
func (c *CopyOrStack) Read(ctx context.Context, resources ...string) (Reading, error) {
	reading, err := c.Copy.Read(ctx, resources...)
	if reading.Document != nil {
		c.isCopy = reading.Document.Get(publishedKey) != nil ||
			slices.ContainsFunc(resources, func(name string) bool { return reading.Snapshots[name].Resource == name })
	}
	if c.isCopy {
		return reading, err
	}
	return c.Stack.Read(ctx, resources...)
}
