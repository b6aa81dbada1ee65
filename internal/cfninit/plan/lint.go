package plan

import (
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

const wouldFail = "CloudFormation would fail here: "

// lint checks the functions of a template's resource in every config and branch, as CloudFormation refuses the whole
// template for any one of them.
func lint(snapshot metadata.Snapshot) (report fault.Report) {
	t := snapshot.Template
	if t == nil || snapshot.Resource == "" {
		return report
	}
	for _, key := range []string{InitKey, AuthenticationKey} {
		keys := []string{"Resources", snapshot.Resource, "Metadata", key}
		if written := t.Root.Get(keys...); written != nil {
			t.Lint(written, t.At(keys...), &report)
		}
	}
	return report
}

// addLint leaves out a warning of what is now an error.
func (t *Trial) addLint(report fault.Report) {
	t.Report.Warnings = slices.DeleteFunc(t.Report.Warnings, func(warning fault.Finding) bool {
		return strings.HasPrefix(warning.Message, wouldFail) &&
			slices.ContainsFunc(report.Errors, func(e fault.Finding) bool { return strings.HasPrefix(e.Path, warning.Path) })
	})
	t.Report.Merge(report)
}
