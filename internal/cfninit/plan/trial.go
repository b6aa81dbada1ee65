package plan

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// Trial is a document read for showing and checking only. Unresolved functions are no errors in it,
// and stand in the plans as placeholders.
type Trial struct {
	// Cases has one plan, or one for each way in which the unknown conditions can turn out.
	Cases []Case
	// Report has the findings of all cases.
	Report fault.Report
	// Unresolved lists the functions that stand where a plan needs a value, and Missing the values they lack.
	Unresolved []fault.Finding
	Missing    []string
	// Partial says that they hide whole entries, so that there may be more steps.
	Partial bool
	Secrets []string

	firstUses      map[string]fault.Place
	stuck, refused []fault.Finding
}

// Case is the plan under some assumptions.
type Case struct {
	Plan
	Assumed []template.Assumption
}

// Try reads the given config sets, or else "default". With accounts it also checks owners and groups.
func Try(snapshot metadata.Snapshot, configSets []string, accounts Accounts) Trial {
	trial := try(snapshot, func(d *document) {
		if d.read(configSets); accounts != nil && d.thorough {
			d.checkOwners(accounts)
		}
	})
	trial.addLint(lint(snapshot))
	return trial
}

// Check is NewPlan and Refuse for every config that some set can run.
func Check(snapshot metadata.Snapshot) fault.Report {
	trial := try(snapshot, (*document).readAll)
	if !snapshot.HasInit() {
		return fault.Report{Errors: trial.refused, Warnings: trial.Report.Warnings} // it is there for hooks alone
	}
	trial.Report.Warnings = append(trial.Report.Warnings, lint(snapshot).Warnings...)
	trial.Report.Errors = slices.Concat(trial.Report.Errors, trial.refused, trial.refusal())
	return trial.Report
}

// Refuse is what `once` does not apply although cfn-init might: Plan.Refused, and every value that a resolved
// template still lacks for the config sets, on both sides of each unknown condition. It is nil if there is none.
func Refuse(snapshot metadata.Snapshot, configSets []string) error {
	var report fault.Report
	if snapshot.Template != nil && template.HasFunctions(snapshot.Metadata) {
		trial := Try(snapshot, configSets, nil)
		report.Errors = slices.Concat(trial.refused, trial.refusal())
	} else {
		planned, _ := Preview(snapshot.Metadata, snapshot.Place, configSets)
		report.Errors = planned.Refused
	}
	return report.Err()
}

// refusal names each value once, as a real template uses the same few in dozens of places.
func (t Trial) refusal() []fault.Finding {
	findings := oneForEachPlace(t.stuck)
	if len(t.Missing) == 0 && len(t.Unresolved) > 0 {
		return append(findings, fault.Finding{Message: t.Advice()})
	} else if len(t.Missing) == 0 {
		return nil
	}
	lines := []string{"unresolved CloudFormation functions; give --param NAME=VALUE for:"}
	for _, name := range t.Missing {
		at := t.firstUses[name]
		lines = append(lines, fmt.Sprintf("  %s (%s)", name, fault.Place{File: path.Base(at.File), Line: at.Line}))
	}
	return append(findings, fault.Finding{Message: strings.Join(lines, "\n")})
}

// Advice says how to get the functions resolved.
func (t Trial) Advice() string {
	if len(t.Missing) > 0 {
		return "give --param NAME=VALUE for: " + strings.Join(t.Missing, ", ")
	}
	return "write out what is unresolved, or read the metadata from a stack"
}

func try(snapshot metadata.Snapshot, read func(*document)) (trial Trial) {
	t := snapshot.Template
	if t == nil {
		t = noTemplate()
	}
	cases, complete := []template.Case{{Value: snapshot.Metadata}}, true
	if snapshot.Place.File != "" {
		cases, complete = t.Cases(snapshot.Metadata)
	}
	// The document as it stands has the Fn::If calls, which no case has.
	undecided := openDocument(snapshot.Metadata, snapshot.Place, t)
	if len(cases) > 1 {
		read(undecided)
	}
	var errors, warnings, refused, unresolved [][]fault.Finding
	trial.firstUses = map[string]fault.Place{}
	for _, c := range cases {
		d := openDocument(c.Value, snapshot.Place, t)
		d.thorough = true
		read(d)
		for name := range d.configs {
			if _, defined := undecided.definitions[name]; defined {
				undecided.config(name)
			}
		}
		trial.Cases = append(trial.Cases, Case{d.plan, c.Assumed})
		errors, warnings = append(errors, d.report.Errors), append(warnings, d.report.Warnings)
		refused, unresolved = append(refused, d.plan.Refused), append(unresolved, d.plan.Unresolved)
		trial.noteNeeds(d)
		trial.Partial = trial.Partial || d.hidden
		trial.Secrets = slices.Concat(trial.Secrets, d.plan.Secrets, spellings(t.SecretsIn(t.Sketch(c.Value))))
	}
	trial.Report = fault.Report{Errors: trial.merge(errors), Warnings: trial.merge(warnings)}
	trial.refused = trial.merge(refused)
	trial.Unresolved = oneForEachPlace(append(undecided.plan.Unresolved, slices.Concat(unresolved...)...))
	if !complete && len(undecided.plan.Unresolved) > 0 {
		trial.Unresolved = append(trial.Unresolved, fault.Finding{Place: snapshot.Place,
			Message: fmt.Sprintf("only %d combinations of the unknown conditions were checked", len(cases))})
	}
	trial.noteNeeds(undecided)
	trial.Missing = slices.Sorted(maps.Keys(trial.firstUses))
	trial.Secrets = slices.Compact(slices.Sorted(slices.Values(trial.Secrets)))
	return trial
}

func (t *Trial) noteNeeds(d *document) {
	for name, at := range d.missing {
		noteFirstUse(t.firstUses, name, at)
	}
	t.stuck = append(t.stuck, d.stuck...)
}

// merge lists each case's findings once, and says when those apply that not every case has.
func (t Trial) merge(byCase [][]fault.Finding) []fault.Finding {
	var merged []fault.Finding
	cases := map[fault.Finding][]int{}
	for n, findings := range byCase {
		for _, finding := range findings {
			if cases[finding] == nil {
				merged = append(merged, finding)
			}
			cases[finding] = append(cases[finding], n)
		}
	}
	for i, finding := range merged {
		if when := t.When(slices.Compact(cases[finding])); when != "" {
			merged[i].Message += " (if " + when + ")"
		}
	}
	return merged
}

// When describes some of the cases by what they all assume, as in "HasKey and not Large". It is "" for all of them.
func (t Trial) When(cases []int) string {
	if len(cases) == len(t.Cases) {
		return ""
	}
	var shared []string
	for _, assumption := range t.Cases[cases[0]].Assumed {
		if !slices.ContainsFunc(cases, func(n int) bool { return !slices.Contains(t.Cases[n].Assumed, assumption) }) {
			shared = append(shared, assumption.String())
		}
	}
	if shared == nil {
		return "some of the unknown conditions hold"
	}
	return strings.Join(shared, " and ")
}

func oneForEachPlace(findings []fault.Finding) []fault.Finding {
	seen := map[string]bool{}
	findings = slices.DeleteFunc(findings, func(finding fault.Finding) (repeated bool) {
		repeated, seen[finding.Path] = seen[finding.Path], true
		return repeated
	})
	slices.SortStableFunc(findings, func(a, b fault.Finding) int { return a.Line - b.Line })
	return findings
}
