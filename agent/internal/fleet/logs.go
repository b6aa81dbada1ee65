package fleet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/textfile"
)

// mostOutputs bounds what one look reads of a folder's outputs, each of which is far larger than a report.
const mostOutputs = 256

// outputKey names one failure of one node.
type outputKey struct{ id, output, reported string }

// reveal adds the commands' last lines to the reports' errors, where this process may read them, and notes
// them in revealed. An output that cannot be read costs only those lines.
func (s *Survey) reveal(ctx context.Context, folder sharedstore.Folder, reports []received, revealed map[outputKey]string) {
	keyOf := func(r received) outputKey { return outputKey{r.ID, r.Output, r.Error} }
	var wanted []outputKey
	var names []string
	for _, report := range reports {
		if text, known := s.revealed[keyOf(report)]; known {
			revealed[keyOf(report)] = text
		} else if report.Output != "" && report.Error != "" && len(names) < mostOutputs {
			wanted, names = append(wanted, keyOf(report)), append(names, status.OutputName(report.ID))
		}
	}
	var entries []sharedstore.Entry
	if len(names) > 0 {
		entries, _ = folder.GetPrivate(ctx, names...)
	}
	for i, entry := range entries {
		switch output, err := status.DecodeOutput(entry); {
		case errors.Is(err, fs.ErrPermission):
			revealed[wanted[i]] = wanted[i].reported
		case err == nil && output.Reported == wanted[i].reported && output.Error != "":
			revealed[wanted[i]] = output.Error
		}
	}
	for i, report := range reports {
		if text, known := revealed[keyOf(report)]; known {
			shown := *report.Report
			shown.Error = text
			reports[i].Report = &shown
		}
	}
}

// Log is what a node's last failed work printed. Its texts are the node's own, control characters included.
type Log struct {
	ID string `json:"id"`
	// At is when the work failed. The node may have recovered since.
	At     time.Time `json:"at,omitzero"`
	Error  string    `json:"error"`
	Output string    `json:"output"`
}

// Log finds a node by its id or host name. One that has left no report is known by its id alone.
func (s *Survey) Log(ctx context.Context, name string) (Log, error) {
	logs, err := s.logs(ctx, name)
	if err != nil {
		return Log{}, err
	}
	if len(logs) == 0 {
		if logs, err = s.logsOfHost(ctx, name); err != nil {
			return Log{}, err
		}
	}
	if len(logs) == 0 {
		return Log{}, fmt.Errorf("%s has left no output: no work has failed there, or the output was pruned", name)
	}
	newest := slices.MaxFunc(logs, func(a, b Log) int { return a.At.Compare(b.At) })
	if slices.ContainsFunc(logs, func(other Log) bool { return other.ID != newest.ID }) {
		return Log{}, fault.Inputf("%d nodes called %s have left output; give an id, such as %s, which failed last", len(logs), name, textfile.Printable(newest.ID))
	}
	return newest, nil
}

func (s *Survey) logsOfHost(ctx context.Context, name string) ([]Log, error) {
	var known, ids []string
	for _, folder := range s.Reports {
		reports, err := s.scan(ctx, folder, new(Status), map[string][]string{})
		if err != nil {
			return nil, err
		}
		for _, report := range reports {
			if known = append(known, report.ID); isHost(report.Host, name) {
				ids = append(ids, report.ID)
			}
		}
	}
	if slices.Contains(known, name) {
		return nil, nil
	}
	if len(ids) == 0 {
		return nil, fault.Inputf("no node called %q reports to %s%s", name, s.Location, fault.Suggest(name, known))
	}
	return s.logs(ctx, ids...)
}

func (s *Survey) logs(ctx context.Context, ids ...string) (logs []Log, _ error) {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = status.OutputName(id)
	}
	for _, folder := range s.Reports {
		entries, err := folder.GetPrivate(ctx, names...)
		if err != nil && !isMissingFolder(err) {
			return nil, err
		}
		for i, entry := range entries {
			switch output, err := status.DecodeOutput(entry); {
			case err == nil:
				logs = append(logs, Log{ID: ids[i], At: output.At, Error: output.Error, Output: output.Text})
			case errors.Is(err, fs.ErrNotExist), errors.Is(err, fs.ErrPermission) && !isListed(ctx, folder, entry.Name):
			case errors.Is(err, fs.ErrPermission):
				return nil, fmt.Errorf("the output of %s is private; run this as root, or with the head's role: %w", textfile.Printable(ids[i]), err)
			default:
				return nil, fmt.Errorf("cannot read the output of %s: %w", textfile.Printable(ids[i]), err)
			}
		}
	}
	return logs, nil
}

// isListed tells a private member from a missing one. S3 answers 403 for both if listing is limited to a prefix.
func isListed(ctx context.Context, folder sharedstore.Folder, name string) bool {
	entries, err := folder.List(ctx, status.OutputSuffix)
	return err != nil || slices.ContainsFunc(entries, func(entry sharedstore.Entry) bool { return entry.Name == name })
}
