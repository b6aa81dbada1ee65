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
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// mostDocuments bounds what reports, which any job may have written, can make a survey read.
const mostDocuments = 32

// Survey reads a fleet's reports.
type Survey struct {
	// Reports are the folders, and Location is the setting that names them.
	Reports  []sharedstore.Folder
	Location string
	// Published names the document of interest, or is "". Nodes that follow another are compared with that one.
	Published string
	Access    metadata.Access
	// Prune, unless zero, removes the reports and outputs that are older.
	Prune time.Duration

	documents map[string]*metadata.Stored
	decoded   map[string]decoded
	// revealed has the errors with their output that the last look found, by report.
	revealed map[outputKey]string
}

type received struct {
	// Report is shared with later looks, and must not be changed.
	*status.Report
	// at is when it was written, and age how long ago, both by the storage's clock.
	at  time.Time
	age time.Duration
}

// decoded spares the next look a report that has not changed.
type decoded struct {
	text   []byte
	report *status.Report
}

// Status reads every report. A folder that no node has made yet is an empty fleet.
func (s *Survey) Status(ctx context.Context) (Status, error) {
	fleet, err := s.status(ctx, func() (*metadata.Document, error) { return s.document(ctx, s.Published) })
	if fleet.Rollout != nil {
		fleet.Rollout.Abandoned = s.abandoned(ctx, fleet.now)
	}
	return fleet, err
}

// against is Status for a rollout, which has read the published document itself.
func (s *Survey) against(ctx context.Context, published *metadata.Document) (Status, error) {
	fleet, err := s.status(ctx, func() (*metadata.Document, error) { return published, nil })
	fleet.dropStrangers(s.Published, published)
	return fleet, cmp.Or(err, fleet.Denied)
}

func (s *Survey) status(ctx context.Context, read func() (*metadata.Document, error)) (Status, error) {
	var result Status
	var reports []received
	unreadable, revealed := map[string][]string{}, map[outputKey]string{}
	for _, folder := range s.Reports {
		found, err := s.scan(ctx, folder, &result, unreadable)
		if err != nil {
			return Status{}, err
		}
		if len(found) > 0 || result.now.IsZero() {
			result.now = folder.Now()
		}
		s.reveal(ctx, folder, found, revealed)
		reports = append(reports, found...)
	}
	s.revealed = revealed
	result.Unreadable = groups(unreadable)
	// Read after the reports, a document is never older than one of them.
	others := s.otherDocuments(ctx, reports)
	var published *metadata.Document
	if s.Published != "" {
		var err error
		if published, err = read(); err != nil {
			result.PublishedError = textfile.Printable(err.Error())
		}
	}
	if ctx.Err() != nil {
		return Status{}, context.Cause(ctx)
	}
	result.judge(reports, s.Published != "", published, others)
	return result, nil
}

func (s *Survey) scan(ctx context.Context, folder sharedstore.Folder, result *Status, unreadable map[string][]string) (reports []received, _ error) {
	entries, err := folder.Scan(ctx, status.ReportSuffix)
	if err != nil && !isMissingFolder(err) {
		return nil, err
	}
	var old []string
	now := folder.Now()
	for _, entry := range entries {
		report, err := s.decode(entry)
		switch age := now.Sub(entry.Modified); {
		case errors.Is(err, fs.ErrPermission):
			result.Denied = fmt.Errorf("cannot read the reports: %w", err)
			fallthrough
		case err != nil:
			reason := textfile.Printable(fault.Shorten(err.Error(), 200))
			unreadable[reason] = append(unreadable[reason], textfile.Printable(entry.Name))
		case s.Prune > 0 && age > s.Prune:
			old = append(old, entry.Name)
		default:
			reports = append(reports, received{report, entry.Modified, age})
		}
	}
	if result.Pruned += len(old); s.Prune > 0 {
		return reports, s.prune(ctx, folder, old)
	}
	return reports, nil
}

func (s *Survey) decode(entry sharedstore.Entry) (*status.Report, error) {
	if known, found := s.decoded[entry.Name]; found && entry.Err == nil && bytes.Equal(known.text, entry.Text) {
		return known.report, nil
	}
	report, err := status.DecodeReport(entry)
	if s.decoded == nil {
		s.decoded = map[string]decoded{}
	}
	if err == nil {
		s.decoded[entry.Name] = decoded{entry.Text, &report}
	}
	return &report, err
}

func isMissingFolder(err error) bool {
	_, onDisk := errors.AsType[*fs.PathError](err)
	return onDisk && errors.Is(err, fs.ErrNotExist)
}

// prune removes the old reports, and the old outputs with or without a report.
func (s *Survey) prune(ctx context.Context, folder sharedstore.Folder, old []string) error {
	outputs, err := folder.List(ctx, status.OutputSuffix)
	if err != nil && !isMissingFolder(err) {
		return err
	}
	for _, output := range outputs {
		if folder.Now().Sub(output.Modified) > s.Prune {
			old = append(old, output.Name)
		}
	}
	return folder.Remove(ctx, old...)
}

// otherDocuments reads the other documents that nodes follow, the commonest first, under a node's own trust check.
func (s *Survey) otherDocuments(ctx context.Context, reports []received) map[string]*metadata.Document {
	followers := map[string]int{}
	for _, report := range reports {
		if report.Document != s.Published && s.mayRead(report.Document) {
			followers[report.Document]++
		}
	}
	named := slices.SortedFunc(maps.Keys(followers), func(a, b string) int { return cmp.Or(followers[b]-followers[a], cmp.Compare(a, b)) })
	others := map[string]*metadata.Document{}
	for _, location := range named[:min(len(named), mostDocuments)] {
		if document, err := s.document(ctx, location); err == nil && !sharedstore.SameFile(ctx, location, s.Published) {
			others[location] = document
		}
	}
	return others
}

// mayRead keeps a forged report from sending our signed requests to a bucket of its choice.
func (s *Survey) mayRead(location string) bool {
	bucket := func(url string) string { return strings.Join(strings.SplitN(url+"///", "/", 4)[:3], "/") }
	return strings.HasPrefix(location, "/") ||
		strings.HasPrefix(location, "s3://") && (bucket(location) == bucket(s.Location) || bucket(location) == bucket(s.Published))
}

func (s *Survey) document(ctx context.Context, location string) (*metadata.Document, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if s.documents == nil || len(s.documents) > 2*mostDocuments {
		s.documents = map[string]*metadata.Stored{}
	}
	if s.documents[location] == nil {
		access := s.Access
		access.Named = s.Published // only its version is used
		s.documents[location] = metadata.Open(location, access)
	}
	return s.documents[location].Document(ctx)
}
