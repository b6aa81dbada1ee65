package preview

import (
	"context"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
)

// Steps describes a trial in order. A step that differs between its cases is there in each form that
// has something new to show, and says when it applies.
func (p Previewer) Steps(ctx context.Context, trial plan.Trial) []Step {
	p.secrets, p.compared = trial.Secrets, map[change]Step{}
	if !p.Check {
		p.unfetched = "only --check fetches it"
	} else if len(trial.Cases) > 1 {
		p.Check, p.unfetched = false, "it is not fetched while a condition is unknown"
	}
	if len(trial.Cases) == 1 {
		return p.steps(ctx, trial.Cases[0].Plan)
	}
	var byCase [][]Step
	for _, c := range trial.Cases {
		byCase = append(byCase, p.steps(ctx, c.Plan))
	}
	steps, shown := []Step{}, map[string]bool{}
	for _, merged := range interleave(byCase, func(s Step) string { return s.Name + "\n" + s.Summary + "\n" + s.Diff }) {
		step, novel := merged.item, false
		step.When = trial.When(merged.cases)
		for line := range strings.Lines(step.Summary + "\n" + step.Diff) {
			novel = novel || !shown[step.Name+line] && !strings.HasPrefix(line, "@@")
			shown[step.Name+line] = true
		}
		if novel || step.When == "" {
			steps = append(steps, step)
		}
	}
	return steps
}

// Configs names the configs of all of a trial's cases, in order.
func Configs(trial plan.Trial) []string {
	byCase := make([][]string, len(trial.Cases))
	for n, c := range trial.Cases {
		for _, config := range c.Configs() {
			byCase[n] = append(byCase[n], config.Name)
		}
	}
	names := []string{}
	for _, merged := range interleave(byCase, func(name string) string { return name }) {
		names = append(names, merged.item)
	}
	return names
}

// shared is an item with the cases that have it.
type shared[T any] struct {
	item  T
	cases []int
}

// interleave merges lists that mostly agree. An item that is new goes before the next one that is not.
func interleave[T any](lists [][]T, identity func(T) string) []*shared[T] {
	type occurrence struct {
		identity string
		number   int
	}
	var merged []*shared[T]
	known := map[occurrence]*shared[T]{}
	for n, list := range lists {
		var pending []*shared[T]
		counts := map[string]int{}
		for _, item := range list {
			id := identity(item)
			counts[id]++
			key := occurrence{id, counts[id]}
			if known[key] == nil {
				known[key] = &shared[T]{item: item}
				pending = append(pending, known[key])
			} else if len(pending) > 0 {
				merged, pending = slices.Insert(merged, slices.Index(merged, known[key]), pending...), nil
			}
			known[key].cases = append(known[key].cases, n)
		}
		merged = append(merged, pending...)
	}
	return merged
}
