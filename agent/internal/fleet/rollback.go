package fleet

import (
	"cmp"
	"context"
	"errors"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/preview"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
)

// Rollback publishes a version from the history to every node. For "" that is the last one published in full
// before the present one. It does not use From.
func (p Publisher) Rollback(ctx context.Context, version string) (result Publication, _ error) {
	err := untilAlone(func() error {
		now, err := p.To.read(ctx)
		if err != nil {
			return err
		}
		if now.rollout() != nil {
			return errors.New("a rollout is under way; `hpc-agent fleet abort` goes back from that")
		}
		document, back, err := p.To.recall(ctx, now, version)
		if err != nil {
			return err
		}
		result, p.Message = p.To.publication(document), cmp.Or(p.Message, "rollback")
		if now.document != nil {
			result.withdraw(now.document, document)
		}
		return p.replace(ctx, now, document, &result, back)
	})
	return result, err
}

// recall reads a version from the history, or for "" the one before the present one. Back says that going to it
// withdraws the present one.
func (d *Destination) recall(ctx context.Context, now shared, version string) (_ *metadata.Document, back bool, _ error) {
	var entry Entry
	h, err := d.history(ctx, now)
	switch {
	case err != nil:
	case version != "":
		entry, err = h.find(version)
	case now.document != nil:
		entry, err = h.previous(now.document.Version())
	default:
		entry, err = h.previous("the damaged or missing copy")
	}
	if err != nil {
		return nil, false, err
	}
	document, err := d.document(ctx, h, entry.Version)
	return document, now.document != nil && h.leadsBack(entry, now.document.Version()), err
}

// withdraw says what becomes of the things that only the withdrawn version has.
func (p *Publication) withdraw(withdrawn, remains *metadata.Document) {
	move := preview.Previewer{Masker: new(secret.Masker)}.Moves(withdrawn, remains)
	p.TakenBack, p.LeftBehind = preview.Names(move.Removed), preview.Names(move.Left)
}
