package fleet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/secret"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// Publisher copies a document, or a stack's resources, to where nodes read it.
type Publisher struct {
	// From is a document or a stack. Resources are the stack's.
	From      metadata.Source
	Resources []string
	To        *Destination
	// Replace allows leaving out resources that were published from a stack before, or a file's Init key.
	// It also allows a file that looks like parameters.
	Replace bool
	// AppliesInit says that the nodes are known to apply the document's Init key.
	AppliesInit bool
	// Force allows ending a rollout, and replacing a copy that cannot be read, which may hold one.
	Force bool
	// Unattended leaves a version alone that has been withdrawn.
	Unattended bool
	// User and Message go into the history.
	User, Message string
	// Masker, if set, knows secrets besides those in the documents.
	Masker *secret.Masker
}

// Publication is what came of a command that changes the shared copy.
type Publication struct {
	To string `json:"to"`
	// Version is what was published, or for a rollout its candidate.
	Version   string   `json:"version"`
	Changed   bool     `json:"changed"`
	Resources []string `json:"resources"`
	// InProgress names the resources that CloudFormation is still working on. Nodes can boot from them,
	// but their hooks wait until they have been published again.
	InProgress []string `json:"in_progress"`
	// Rollout is nil for a document that went to every node at once.
	Rollout *Result `json:"rollout,omitempty"`
	// TakenBack and LeftBehind are the paths and steps that only a withdrawn version has. Nodes with
	// updates.configsets take back the first.
	TakenBack  []string `json:"taken_back,omitempty"`
	LeftBehind []string `json:"left_behind,omitempty"`
	// AtOnce says why a document went to every node at once, where waves are the default.
	AtOnce string `json:"at_once,omitempty"`
	// Untried names the changed config sets that no live node selects.
	Untried []string `json:"untried,omitempty"`
	// Skipped says that the version has been withdrawn, and so was not published unattended.
	Skipped  bool     `json:"skipped,omitempty"`
	Warnings []string `json:"warnings"`
	// Untrusted says that nodes would refuse the copy where it is, as when the share is not mounted.
	Untrusted bool `json:"-"`
}

func (d *Destination) publication(document *metadata.Document) Publication {
	return Publication{
		To: d.location, Version: document.Version(), Resources: append([]string{}, document.Resources()...),
		InProgress: inProgress(document), Warnings: []string{},
	}
}

func (p *Publication) warnf(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(p.Warnings, warning) {
		p.Warnings = append(p.Warnings, warning)
	}
}

func inProgress(document *metadata.Document) []string {
	names := []string{}
	for name, snapshot := range document.Snapshots() {
		if snapshot.InProgress() {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Publish checks the document, and replaces the shared copy if that differs. With any fault in any
// resource it writes nothing.
func (p Publisher) Publish(ctx context.Context) (Publication, error) {
	document, result, err := p.prepare(ctx)
	if err == nil {
		err = untilAlone(func() error { return p.store(ctx, document, &result) })
	}
	return result, err
}

// prepare returns the document as nodes will read it.
func (p Publisher) prepare(ctx context.Context) (*metadata.Document, Publication, error) {
	reading, err := p.From.Read(ctx, p.Resources...)
	if err != nil {
		return nil, Publication{}, err
	}
	if reading.Rollout != "" {
		return nil, Publication{}, fault.Inputf("nothing was published: --file holds a rollout, and so two documents; wait for its end")
	}
	encoded, err := encode(reading)
	if err != nil {
		return nil, Publication{}, err
	}
	document, err := metadata.ParseDocument(p.To.location, encoded)
	if err != nil {
		return nil, Publication{}, err
	}
	// What is checked is what nodes will read, except that faults in a file are shown with its own lines.
	checked := document
	if stored, isDocument := p.From.(*metadata.Stored); isDocument {
		checked = stored.Last()
	}
	var report fault.Report
	snapshots := checked.Snapshots()
	for _, name := range slices.Sorted(maps.Keys(snapshots)) {
		report.Merge(plan.Check(snapshots[name]))
	}
	if err := report.Err(); err != nil {
		return nil, Publication{}, fmt.Errorf("nothing was published:\n%w", err)
	}
	result := p.To.publication(document)
	result.Warnings = slices.Compact(fault.Strings(report.Warnings))
	return document, result, nil
}

func encode(reading metadata.Reading) ([]byte, error) {
	marshal := reading.Published
	if reading.Document != nil {
		marshal = reading.Document.MarshalJSON
	}
	compact, err := marshal()
	if err != nil {
		return nil, err
	}
	return metadata.Indent(compact)
}

// store gives every node the document.
func (p Publisher) store(ctx context.Context, document *metadata.Document, result *Publication) error {
	before, err := p.To.read(ctx)
	if err != nil {
		return err
	}
	return p.replace(ctx, before, document, result, false)
}

// replace is store over one state of the shared copy. With withdraw, the history marks that as not to be returned to.
func (p Publisher) replace(ctx context.Context, before shared, document *metadata.Document, result *Publication, withdraw bool) error {
	encoded, err := p.replacement(ctx, before, document, result)
	if err != nil || encoded == nil {
		return err
	}
	// Before the copy changes, so that no other command can find it gone and not yet marked.
	var mark func(*history)
	if withdraw {
		mark = func(h *history) { h.withdraw(before.document.Version()) }
	}
	p.To.preserve(ctx, before, result, mark)
	_, err = p.To.swap(ctx, before, encoded)
	// S3 tells only those who may list a bucket that a key is missing, so only the write shows that there is a copy.
	if blind := before.denied() && errors.Is(err, fs.ErrPermission); blind && p.Force {
		err = p.To.object.Put(ctx, encoded)
	} else if blind {
		err = errBlind(before)
	}
	if err != nil {
		return err
	}
	result.Changed = true
	if after, _ := p.To.read(ctx); errors.Is(after.unusable, sharedstore.ErrUntrusted) {
		result.Untrusted = true
		result.warnf("nodes will not use it: %v", after.unusable)
		return nil
	}
	p.To.record(ctx, before, result, func(h *history) {
		if mark != nil {
			mark(h)
		}
		h.add(document, p.entry(inForce(document), document, before.document))
	})
	return nil
}

// replacement is the text that gives every node the document. It is nil if the shared copy is to stay as it is.
func (p Publisher) replacement(ctx context.Context, before shared, document *metadata.Document, result *Publication) ([]byte, error) {
	encoded, err := document.Encode()
	if err != nil || bytes.Equal(before.content.Text, encoded) {
		return nil, err
	}
	if p.Unattended {
		result.Skipped, err = p.To.withdrawn(ctx, before, document.Version())
	}
	if err != nil || result.Skipped {
		return nil, err
	}
	return encoded, p.mayReplace(ctx, before, document, result)
}

func errBlind(before shared) error {
	return fmt.Errorf("nothing was published: the published copy cannot be read, and may\nhold a rollout; --force replaces it all the same\n%w", before.unusable)
}

// entry masks the secrets of the documents, any of which may be nil, as a message may quote the old one or the new.
func (p Publisher) entry(outcome string, documents ...*metadata.Document) Entry {
	const longestMessage = 1000
	masker := cmp.Or(p.Masker, new(secret.Masker))
	for _, document := range documents {
		if document == nil || p.Message == "" {
			continue
		}
		for _, snapshot := range document.Snapshots() {
			_, secrets := plan.Runnable(snapshot)
			masker.Add(secrets...)
		}
	}
	return Entry{Outcome: outcome, User: p.User, Message: fault.Shorten(masker.Mask(p.Message), longestMessage)}
}

func (p Publisher) mayReplace(ctx context.Context, before shared, after *metadata.Document, result *Publication) error {
	if !p.Force && before.denied() && !p.To.inBucket() {
		return errBlind(before)
	}
	if r := before.rollout(); r != nil && !p.Force {
		return fmt.Errorf("nothing was published: a rollout of %s is\n"+
			"at wave %d of %d; let it finish, end it with `hpc-agent fleet abort`,\nor give --force", r.Candidate.Version(), r.Wave, r.Waves())
	} else if r != nil {
		result.warnf("this ends the rollout of %s", r.Candidate.Version())
	}
	if err := p.checkInit(before.document, after); err != nil {
		return err
	}
	if err := p.To.checkPrivacy(ctx, after); err != nil || before.document == nil {
		return err
	}
	return p.checkDropped(before.document, after, result)
}

// checkInit refuses a file without an Init key where nodes apply one, as they would do nothing and report
// themselves current. The document before, which may be nil, shows whether they do. A parameter file needs no such sign.
func (p Publisher) checkInit(before, after *metadata.Document) error {
	isRollback := p.From == nil
	if isRollback || after.FromStack() {
		return nil
	}
	snapshots := after.Snapshots()
	hasInit := slices.ContainsFunc(slices.Collect(maps.Values(snapshots)), metadata.Snapshot.HasInit)
	if p.AppliesInit && !hasInit {
		return fault.Inputf("nothing was published: the file has no %s,\nand updates.configsets asks for one; check that it is the right file", plan.InitKey)
	}
	if p.Replace {
		return nil
	}
	wasAllowed := before != nil && template.IsParameterFile(before.Root)
	if !wasAllowed && template.IsParameterFile(after.Root) {
		return fault.Inputf("nothing was published: the file has no %s, and\n"+
			"looks like one for --params; check that it is the right file, or give --replace\nif it is for hooks alone", plan.InitKey)
	}
	if before == nil {
		return nil
	}
	for name, old := range before.Snapshots() {
		next, kept := snapshots[name]
		if old.HasInit() && (!hasInit || kept && !next.HasInit()) {
			return fault.Inputf("nothing was published: the file lacks an %s that the\n"+
				"published copy has; check that it is the right file, or give --replace if it\nis for hooks alone", plan.InitKey)
		}
	}
	return nil
}

// checkDropped keeps two publishers with one destination from cutting off each other's nodes.
func (p Publisher) checkDropped(before, after *metadata.Document, result *Publication) error {
	kept := after.Resources()
	dropped := slices.DeleteFunc(before.Resources(), func(name string) bool { return slices.Contains(kept, name) })
	if len(dropped) == 0 {
		return nil
	}
	names := strings.Join(dropped, ", ")
	if before.FromStack() && after.FromStack() && !p.Replace {
		return fault.Inputf("nothing was published: %s also holds %s; name every resource with --resource, or give --replace to drop it", p.To.location, names)
	}
	result.warnf("%s no longer holds %s", p.To.location, names)
	return nil
}
