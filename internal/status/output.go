package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// OutputSuffix ends the name of every Output.
const OutputSuffix = ".output"

// Output is what a node's last failed work printed. It lies in a private file beside the report, and outlasts the failure.
type Output struct {
	// At is when the work failed.
	At time.Time `json:"at"`
	// Reported is the Error of the report that this belongs to. Error is the same, with the commands' last lines.
	Reported string `json:"reported"`
	Error    string `json:"error"`
	// Text is the last proc.MostOutput bytes.
	Text string `json:"text"`
}

// OutputName is the name of a node's Output in the folder of reports.
func OutputName(id string) string { return fileName(id) + OutputSuffix }

func outputRecord(name string) statefile.Record[Output] {
	return statefile.Record[Output]{Path: name, Version: 1}
}

// DecodeOutput passes on the entry's own error.
func DecodeOutput(entry sharedstore.Entry) (Output, error) {
	if entry.Err != nil {
		return Output{}, entry.Err
	}
	output, err := outputRecord(entry.Name).Decode(entry.Text)
	output.Error = fault.Shorten(output.Error, longestError)
	return output, err
}

// failedWork is the failures that came of running something, the newest first. A condition, such as
// metadata that cannot be read, is none, and so leaves the last Output alone.
func (v Status) failedWork() []problem {
	return slices.DeleteFunc(slices.Clone(v.stored.problems), func(p problem) bool {
		return p.severity == lagging || p.ended.IsZero() && p.text == state.WithoutOutput(p.text)
	})
}

// outputVersion is "" if no work has failed. It is a digest of marks, and so tells nothing of the output.
func (v Status) outputVersion() string {
	var texts []string
	for _, p := range v.failedWork() {
		texts = append(texts, p.text, p.init)
	}
	if len(texts) == 0 {
		return ""
	}
	return metadata.Digest(texts...)
}

func (s *sender) storeOutput(ctx context.Context, status Status, report Report) error {
	failed := status.failedWork()
	if len(failed) == 0 {
		return nil
	}
	// A hook's cfn-init prints only the last lines of its command.
	outputs, newest := status.stored.outputs, failed[0]
	name := OutputName(report.ID)
	text, err := outputRecord(name).Encode(Output{
		At: newest.ended, Reported: report.Error, Error: fault.Shorten(status.WithOutput().Failure, longestError),
		Text: proc.End(outputs.Log(newest.init)+outputs.Log(newest.text), proc.MostOutput),
	})
	if err == nil {
		err = s.folder.PutPrivate(ctx, name, text)
	}
	if err != nil {
		return fmt.Errorf("the failed work's output is left out: %w", err)
	}
	return nil
}
