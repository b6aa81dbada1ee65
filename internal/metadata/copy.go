package metadata

import (
	"context"
	"slices"
)

// CopyOrStack reads a stack's resource from the document if that is a copy of the stack, and otherwise from the stack.
type CopyOrStack struct {
	Copy  Source
	Stack *Stack
	// IsCopy is the last answer, and holds while the document cannot be read. A copy may lag, so changing
	// sides could fire a hook for nothing.
	IsCopy bool
}

// Read implements Source.
func (c *CopyOrStack) Read(ctx context.Context, resources ...string) (Reading, error) {
	reading, err := c.Copy.Read(ctx, resources...)
	if root := reading.Document; root != nil {
		copied, _ := root.Get("Stack").Scalar()
		c.IsCopy = root.Get(publishedKey) != nil && copied == StackName(c.Stack.Name) ||
			slices.ContainsFunc(resources, func(name string) bool { return reading.Snapshots[name].Resource == name })
	}
	if c.IsCopy {
		return reading, err
	}
	return c.Stack.Read(ctx, resources...)
}
