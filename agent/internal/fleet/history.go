package fleet

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// The outcomes of a publish, besides Failed.
const (
	// Published went to every node, at once or through all its waves.
	Published = "published"
	// Unsettled is Published while CloudFormation was working on a resource, so that hooks did not act on it.
	Unsettled  = "in-progress"
	RollingOut = "rolling-out"
	Aborted    = "aborted"
	// Replaced is a rollout that another publish ended.
	Replaced   = "replaced"
	RolledBack = "rolled-back"
)

const (
	// kept is the number of entries, and of files for their documents. Those are reused in turn, so that a
	// publisher needs no right to list or to delete.
	kept = 50
	// historyTime is what keeping the history may add to a publish.
	historyTime = 30 * time.Second
)

// Entry is one publish.
type Entry struct {
	// Number counts the publishes, and names the file of this one's document.
	Number  int       `json:"number"`
	At      time.Time `json:"at"`
	Version string    `json:"version"`
	Outcome string    `json:"outcome"`
	User    string    `json:"user"`
	Message string    `json:"message"`
	// Withdrawn is set by a rollback just before it replaces the version.
	Withdrawn bool `json:"withdrawn,omitempty"`
}

// history is the index of what was published, newest first, as one command sees it.
type history struct {
	Entries []Entry `json:"entries"`
	// unsaved has the documents of entries that were added since it was read.
	unsaved map[int]*metadata.Document
	// outdated says that the shared copy has changed since it was read, so that catching up with it would be wrong.
	outdated bool
}

func (d *Destination) index() statefile.Record[history] {
	return statefile.Record[history]{Path: d.location + ".history/index.json", Version: 1}
}

func (d *Destination) slot(number int) (sharedstore.Object, error) {
	return d.open(fmt.Sprintf("%s.history/%02d.json", d.location, number%kept))
}

func inForce(document *metadata.Document) string {
	if len(inProgress(document)) > 0 {
		return Unsettled
	}
	return Published
}

func (h *history) add(document *metadata.Document, entry Entry) {
	entry.Number, entry.Version, entry.At = 1, document.Version(), cmp.Or(entry.At, time.Now()).UTC()
	if len(h.Entries) > 0 {
		entry.Number = h.Entries[0].Number + 1
	}
	for i := range h.Entries {
		if h.Entries[i].Outcome == RollingOut {
			h.Entries[i].Outcome = Replaced
		}
	}
	h.settleWithdrawals(entry.Version)
	h.Entries = slices.Insert(h.Entries[:min(len(h.Entries), kept-1)], 0, entry)
	h.unsaved[entry.Number] = document
}

// end gives a rollout its outcome.
func (h *history) end(candidate, outcome string) {
	if i := slices.IndexFunc(h.Entries, func(e Entry) bool { return e.Version == candidate }); i >= 0 {
		h.Entries[i].Outcome = outcome
	}
}

// withdraw keeps a second rollback, and any unattended publish, from returning to what the first one leaves.
func (h *history) withdraw(version string) {
	for i, entry := range h.Entries {
		if entry.Version == version {
			h.Entries[i].Withdrawn = true
		}
	}
}

// settleWithdrawals gives their outcome to those that have taken place. The version in place may yet stay.
func (h *history) settleWithdrawals(inPlace string) {
	for i, entry := range h.Entries {
		if entry.Withdrawn && entry.Outcome == Published && entry.Version != inPlace {
			h.Entries[i].Outcome = RolledBack
		}
	}
}

// withdrawn reports whether a version was taken from the nodes when it was last published. It fails only if the
// storage does not answer: a history that is damaged or denied must not stop every publish.
func (d *Destination) withdrawn(ctx context.Context, now shared, version string) (bool, error) {
	h, err := d.history(ctx, now)
	if unanswered(ctx, err) {
		return false, fmt.Errorf("nothing was published: %w", err)
	}
	entry, _ := h.find(version)
	return entry.Withdrawn || slices.Contains([]string{RolledBack, Failed, Aborted}, entry.Outcome), nil
}

func (d *Destination) readIndex(ctx context.Context, object sharedstore.Object) (sharedstore.Content, error) {
	content, err := object.Get(ctx, "")
	// S3 tells only those who may list a bucket that a key is missing. If it is not, a write fails.
	if errors.Is(err, fs.ErrPermission) && d.inBucket() {
		err = fs.ErrNotExist
	}
	return content, err
}

// catchUp adds what happened to the shared copy unrecorded: an older release or an editor wrote it, or a
// publisher died between its two writes.
func (h *history) catchUp(now shared) {
	if now.document == nil {
		return
	}
	version, r := now.document.Version(), now.rollout()
	if len(h.Entries) > 0 && h.Entries[0].Outcome == RollingOut {
		if newest := &h.Entries[0]; newest.Version == version {
			newest.Outcome = Published
		} else if r == nil || r.Candidate.Version() != newest.Version {
			newest.Outcome = Replaced
		}
	}
	h.settleWithdrawals(version)
	found := Entry{At: now.content.Modified, Outcome: inForce(now.document), Message: "found in place"}
	last := slices.IndexFunc(h.Entries, func(e Entry) bool { return e.Outcome == Published || e.Outcome == Unsettled })
	if last < 0 || h.Entries[last].Version != version {
		h.add(now.document, found)
	}
	if found.Outcome = RollingOut; r != nil && h.Entries[0].Outcome != RollingOut {
		h.add(r.Candidate, found)
	}
}

// load takes a missing index for an empty one.
func (d *Destination) load(content sharedstore.Content, readErr error, now shared) (h history, err error) {
	if readErr == nil {
		h, err = d.index().Decode(content.Text)
	} else if !errors.Is(readErr, fs.ErrNotExist) {
		err = readErr
	}
	if errors.Is(err, statefile.ErrDamaged) {
		err = fmt.Errorf("%w; remove it to start a new history", err)
	}
	h.unsaved = map[int]*metadata.Document{}
	h.catchUp(now)
	return h, err
}

func (d *Destination) history(ctx context.Context, now shared) (history, error) {
	object, err := d.open(d.index().Path)
	if err != nil {
		return history{}, err
	}
	content, err := d.readIndex(ctx, object)
	h, err := d.load(content, err, now)
	if err != nil {
		return h, fmt.Errorf("cannot read the history: %w", err)
	}
	return h, nil
}

// History lists what was published, newest first.
func (d *Destination) History(ctx context.Context) ([]Entry, error) {
	now, err := d.read(ctx)
	if err != nil {
		return nil, err
	}
	h, err := d.history(ctx, now)
	return append([]Entry{}, h.Entries...), err
}

// record edits the history after the shared copy has been replaced. A failure is only a warning.
func (d *Destination) record(ctx context.Context, before shared, result *Publication, edit func(*history)) {
	ctx, cancel := fault.WithTimeout(context.WithoutCancel(ctx), historyTime)
	defer cancel()
	if err := untilAlone(func() error { return d.save(ctx, before, edit) }); err != nil {
		result.warnf("the history was not kept: %v", err)
	}
}

// preserve edits the history, if edit is not nil, before the shared copy is replaced. It also makes sure that the history
// has that copy: a full share or a kill may have kept its publisher from storing it.
func (d *Destination) preserve(ctx context.Context, before shared, result *Publication, edit func(*history)) {
	if before.document == nil {
		return
	}
	d.record(ctx, before, result, func(h *history) {
		if now, err := d.read(ctx); err != nil || !bytes.Equal(now.content.Text, before.content.Text) {
			h.outdated = true // and the caller's write will meet a conflict
			return
		}
		entry, _ := h.find(before.document.Version())
		if _, err := d.document(ctx, *h, entry.Version); err != nil {
			h.unsaved[entry.Number] = before.document
		}
		if edit != nil {
			edit(h)
		}
	})
}

// save writes the index first, since that is what gives each of two publishers a file of its own.
func (d *Destination) save(ctx context.Context, before shared, edit func(*history)) error {
	object, err := d.open(d.index().Path)
	if err != nil {
		return err
	}
	content, err := d.readIndex(ctx, object)
	h, err := d.load(content, err, before)
	if err != nil {
		return err
	}
	edit(&h)
	if h.outdated {
		return nil
	}
	text, err := d.index().Encode(h)
	if err == nil && !bytes.Equal(text, content.Text) {
		_, err = object.Swap(ctx, content, text)
	}
	for number, document := range h.unsaved {
		if err == nil {
			err = d.keep(ctx, number, document)
		}
	}
	return err
}

func (d *Destination) keep(ctx context.Context, number int, document *metadata.Document) error {
	text, err := document.Encode()
	if err != nil {
		return err
	}
	object, err := d.slot(number)
	if err != nil {
		return err
	}
	if plan.HasSecrets(document) {
		return object.PutPrivate(ctx, text) // the file is reused, and may have been opened to others
	}
	return object.Put(ctx, text)
}

// previous is the last version that was published in full before this one, and has not been rolled back.
func (h *history) previous(version string) (Entry, error) {
	i := slices.IndexFunc(h.Entries, func(e Entry) bool { return e.Outcome == Published && !e.Withdrawn && e.Version != version })
	if i < 0 {
		return Entry{}, fmt.Errorf("the history has no version from before %s;\nname one from `hpc-agent fleet history`", version)
	}
	return h.Entries[i], nil
}

// leadsBack is false for a return to a version that was taken back in favour of the present one.
func (h *history) leadsBack(to Entry, present string) bool {
	cameFirst := slices.ContainsFunc(h.Entries, func(e Entry) bool { return e.Version == present && e.Number < to.Number })
	return to.Outcome == Published || !cameFirst
}

// find returns the newest entry of the one version that begins so.
func (h *history) find(start string) (found Entry, _ error) {
	for _, entry := range h.Entries {
		switch {
		case start == "" || !strings.HasPrefix(entry.Version, strings.ToLower(start)):
		case found.Version == "":
			found = entry
		case found.Version != entry.Version:
			return found, fault.Inputf("%q could be version %s or %s; give more of it", start, found.Version, entry.Version)
		}
	}
	if found.Version == "" {
		return found, fault.Inputf("the history has no version %q; `hpc-agent fleet history` lists them", start)
	}
	return found, nil
}

// document reads a version from any file that has it. One may not, if its publisher died.
func (d *Destination) document(ctx context.Context, h history, version string) (*metadata.Document, error) {
	cause := errors.New("its file holds another version")
	for _, entry := range h.Entries {
		if entry.Version != version {
			continue
		}
		if document := h.unsaved[entry.Number]; document != nil {
			return document, nil
		}
		document, err := d.readSlot(ctx, entry.Number)
		if err == nil && document.Version() == version && document.Rollout == nil {
			return document, nil
		}
		cause = cmp.Or(err, cause)
	}
	return nil, fmt.Errorf("cannot read version %s from the history: %w", version, cause)
}

func (d *Destination) readSlot(ctx context.Context, number int) (*metadata.Document, error) {
	object, err := d.slot(number)
	if err != nil {
		return nil, err
	}
	content, err := object.Get(ctx, "")
	if err != nil {
		return nil, err
	}
	return metadata.ParseDocument(d.location, content.Text)
}
