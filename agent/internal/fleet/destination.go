package fleet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// Destination is the document that nodes read, and the history beside it. It is not safe for concurrent use.
type Destination struct {
	location string
	object   sharedstore.Object
	open     func(location string) (sharedstore.Object, error)
	last     shared
}

// NewDestination reads nothing yet. Open must refuse what others could have written, as nodes run the history too.
func NewDestination(location string, open func(location string) (sharedstore.Object, error)) (*Destination, error) {
	object, err := open(location)
	return &Destination{location: location, object: object, open: open}, err
}

// shared is what a Destination holds at one moment.
type shared struct {
	content sharedstore.Content
	// document is nil if the copy is missing, damaged or untrusted, as unusable says.
	document *metadata.Document
	unusable error
}

func (s shared) rollout() *metadata.Rollout {
	if s.document == nil {
		return nil
	}
	return s.document.Rollout
}

func (s shared) denied() bool { return errors.Is(s.unusable, fs.ErrPermission) }

func (d *Destination) inBucket() bool { return sharedstore.IsURL(d.location) }

// read fails only if the storage does not answer, so that a good copy may yet be there.
func (d *Destination) read(ctx context.Context) (shared, error) {
	content, err := d.object.Get(ctx, d.last.content.Tag)
	switch {
	case errors.Is(err, sharedstore.ErrUnchanged):
	case unanswered(ctx, err):
		return shared{}, err
	case err != nil:
		d.last = shared{unusable: err}
	default:
		d.last = shared{content: content}
		d.last.document, d.last.unusable = metadata.ParseDocument(d.location, content.Text)
	}
	return d.last, nil
}

func unanswered(ctx context.Context, err error) bool {
	return errors.Is(err, sharedstore.ErrBlocked) || errors.Is(err, sharedstore.ErrUnreachable) || err != nil && ctx.Err() != nil
}

// need is read for a caller that can do nothing without a document.
func (d *Destination) need(ctx context.Context) (shared, error) {
	now, err := d.read(ctx)
	if err == nil && now.unusable != nil {
		err = fmt.Errorf("cannot read what is published: %w", now.unusable)
	}
	return now, err
}

// checkPrivacy refuses to put a secret into a copy that every user can read. It does not narrow the mode
// itself, since under root_squash that would cut the nodes off.
func (d *Destination) checkPrivacy(ctx context.Context, document *metadata.Document) error {
	if !plan.HasSecrets(document) {
		return nil
	}
	public, err := d.object.Public(ctx)
	if err != nil || !public {
		return err
	}
	return fault.Inputf("nothing was published: the document holds a secret, and every user can read\n%s;\n"+
		"run chmod o-r on it; under root_squash, first give it the nodes' group", d.location)
}

// swap fails with sharedstore.ErrConflict if the copy is no longer the one that the caller went by.
func (d *Destination) swap(ctx context.Context, before shared, text []byte) (exclusive bool, err error) {
	return d.object.Swap(ctx, before.content, text)
}

// stage writes a rollout.
func (d *Destination) stage(ctx context.Context, before shared, r metadata.Rollout) (exclusive bool, _ error) {
	text, err := r.Encode()
	if err != nil {
		return false, fmt.Errorf("a rollout holds two documents and the ids of its nodes: %w", err)
	}
	return d.swap(ctx, before, text)
}

// untilAlone repeats a read and write that another writer came between.
func untilAlone(attempt func() error) (err error) {
	const attempts = 20
	for range attempts {
		if err = attempt(); !errors.Is(err, sharedstore.ErrConflict) {
			break
		}
	}
	return err
}
