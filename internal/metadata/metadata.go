// Package metadata reads resources' Metadata from CloudFormation, or from a document that stands in for it.
package metadata

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// Source is where a node's metadata comes from. It is not safe for concurrent use.
type Source interface {
	// Read returns what it could get. The error names every resource that is missing from the Reading.
	Read(ctx context.Context, resources ...string) (Reading, error)
}

// Reading is what one look at a Source found. Its values are shared, and must not be changed.
type Reading struct {
	// Stack is the stack's name, or "" for a document.
	Stack string `json:"stack,omitempty"`
	// Document is the whole document, if the source is one.
	Document *jsondoc.Value `json:"document,omitempty"`
	// Version changes whenever the content does.
	Version   string              `json:"version"`
	Snapshots map[string]Snapshot `json:"snapshots"`
	// Candidate says that the document is that of a rollout which has not ended.
	Candidate bool `json:"candidate,omitempty"`
	// Watch is what a rollout asks of this node.
	Watch Watch `json:"watch,omitzero"`
	// Rollout, during one, says for a person how this node stands in it.
	Rollout string `json:"-"`
}

// Snapshot is one resource at one moment.
type Snapshot struct {
	// Resource is the logical id, or "" for bare Metadata, which answers for any.
	Resource string `json:"resource"`
	// Metadata is nil if the resource has none.
	Metadata *jsondoc.Value `json:"metadata"`
	// Described is whether the fields below are known. A plain document does not carry them.
	Described  bool      `json:"described"`
	Status     string    `json:"status,omitempty"`
	PhysicalID string    `json:"physical_id,omitempty"`
	Updated    time.Time `json:"updated,omitzero"`
	// Place is where Metadata stands, for messages.
	Place fault.Place `json:"-"`
	// Template, if the document has been resolved, can explain the functions that are left.
	Template *template.Template `json:"-"`
}

// InProgress reports whether CloudFormation is still working on the resource.
func (s Snapshot) InProgress() bool { return strings.HasSuffix(s.Status, "_IN_PROGRESS") }

// HasInit reports whether the Metadata has an Init key with a value, even an empty one.
func (s Snapshot) HasInit() bool { return !s.Metadata.Get(initKey).Is(jsondoc.Null) }

// StackName is the name in a stack's ARN, or the text itself if it is a name.
func StackName(nameOrARN string) string {
	if parts := strings.Split(nameOrARN, "/"); strings.HasPrefix(nameOrARN, "arn:") && len(parts) > 1 {
		return parts[1]
	}
	return nameOrARN
}

// Digest is a short name for content.
func Digest(parts ...string) string {
	hash := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(hash, "%d:", len(part))
		hash.Write([]byte(part))
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}
