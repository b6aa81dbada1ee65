package pcconfig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/hpc-agent/hpc-agent/internal/text/fault"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
	"github.com/hpc-agent/hpc-agent/internal/text/template"
)

// The values of QueueUpdateStrategy that let a queue change while the fleet runs.
const (
	Drain     = "DRAIN"
	Terminate = "TERMINATE"
)

// An Edit is one difference between two configurations, with what ParallelCluster asks before it accepts that.
type Edit struct {
	At fault.Place
	// What reads like `changes from "a" to "b"`.
	What string
	// Never is why no update can make the edit, or "".
	Never string
	// NeedsStop means that only a stopped compute fleet takes it, given the new QueueUpdateStrategy.
	NeedsStop bool
	// Strategy is the mildest QueueUpdateStrategy that would do instead of a stop, or "".
	Strategy string
	// Pools are the login pools that have nodes, but must have none.
	Pools []string
	// Replaces names the queues whose running nodes make way for new ones, unless NeedsStop.
	Replaces []string
	// Doubtful means that a value is only known to CloudFormation, so there may be no difference after all.
	Doubtful bool
	// Unjudged means that the table does not say when this key may change.
	Unjudged bool
}

// Strategy is a configuration's QueueUpdateStrategy, or "".
func Strategy(configuration *jsondoc.Value) string {
	return template.Text(configuration.Get("Scheduling", "SlurmSettings", "QueueUpdateStrategy"))
}

// Compare lists the edits that lead from a deployed configuration to one that stands at the given place.
func Compare(r Release, before, after *jsondoc.Value, at fault.Place) []Edit {
	c := &comparison{release: r, before: before, after: after}
	c.compare(table(r), difference{pair: pair{before, after}, at: at})
	return c.edits
}

type comparison struct {
	release       Release
	before, after *jsondoc.Value
	edits         []Edit
}

// A pair is the same key in both configurations. Either side may be nil.
type pair struct{ old, next *jsondoc.Value }

func (p pair) get(keys ...string) pair { return pair{p.old.Get(keys...), p.next.Get(keys...)} }

// A difference is a pair that may differ, with the list items that it lies in.
type difference struct {
	pair
	name string
	at   fault.Place
	// item is set for an item of a list of sections.
	item                  bool
	queue, resource, pool pair
}

func (d difference) child(name string) difference {
	d.at = template.At(d.at, d.next, name)
	d.pair, d.name, d.item = d.get(name), name, false
	return d
}

func (c *comparison) compare(k key, d difference) {
	switch {
	case same(d.old, d.next):
	case template.IsFunction(d.old) || template.IsFunction(d.next):
		c.note(k.change, d)
	case k.kind == sections:
		c.compareItems(k, d)
	case k.kind == section && (k.change == byContent || !d.old.Empty() && !d.next.Empty()):
		c.compareKeys(k, d)
	case k.kind != section || !d.old.Empty() || !d.next.Empty():
		c.note(k.change, d)
	}
}

func (c *comparison) compareKeys(k key, d difference) {
	names := template.Keys(d.next)
	names = append(names, slices.DeleteFunc(template.Keys(d.old), func(name string) bool { return d.next.Get(name) != nil })...)
	for _, name := range names {
		child, known := k.child(name)
		if !known {
			child.change = unknown
		}
		c.compare(child, d.child(name))
	}
}

// compareItems pairs sections by their identity, so their order does not matter.
func (c *comparison) compareItems(k key, d difference) {
	partner := func(item, list *jsondoc.Value) *jsondoc.Value {
		for _, other := range template.Items(list) {
			if same(item.Get(k.identity), other.Get(k.identity)) || same(other.Get(k.identity), item.Get(k.identity)) {
				return other
			}
		}
		return nil
	}
	visit := func(items pair, at fault.Place) {
		inner := d
		inner.pair, inner.at, inner.item = items, at, true
		switch k.name {
		case "SlurmQueues":
			inner.queue = items
		case "ComputeResources":
			inner.resource = items
		case "Pools":
			inner.pool = items
		}
		if items.old != nil && items.next != nil {
			c.compareKeys(k, inner)
			return
		}
		edit := c.note(k.change, inner)
		edit.What = fmt.Sprintf("%q %s", template.Text(cmp.Or(items.old, items.next).Get(k.identity)), edit.What)
		// An item whose identity is unknown may be the very one that seems to come or go.
		edit.Doubtful = slices.ContainsFunc(slices.Concat(template.Items(d.old), template.Items(d.next)), func(item *jsondoc.Value) bool {
			return template.IsFunction(item) || template.IsFunction(item.Get(k.identity))
		})
	}
	for i, item := range template.Items(d.next) {
		visit(pair{partner(item, d.old), item}, template.Index(d.at, i, item))
	}
	for _, item := range template.Items(d.old) {
		if partner(item, d.next) == nil {
			visit(pair{item, nil}, d.at)
		}
	}
}

func (c *comparison) note(change policy, d difference) *Edit {
	edit := c.judge(change, d)
	edit.At, edit.What = d.at, d.describe()
	edit.Doubtful = d.old != nil && d.next != nil && (holdsFunction(d.old) || holdsFunction(d.next))
	if edit.Strategy != "" {
		switch strategy := c.after.Get("Scheduling", "SlurmSettings", "QueueUpdateStrategy"); {
		case template.IsFunction(strategy):
			edit.Doubtful = true
		case Strategy(c.after) == Terminate || Strategy(c.after) == edit.Strategy:
			edit.NeedsStop = false
		}
	}
	c.edits = append(c.edits, edit)
	return &c.edits[len(c.edits)-1]
}

func (d difference) describe() string {
	const longestShown = 80
	from, wasScalar := d.old.Scalar()
	to, isScalar := d.next.Scalar()
	switch {
	case d.old == nil:
		return "is added"
	case d.next == nil:
		return "is removed"
	case holdsFunction(d.old) || holdsFunction(d.next):
		return "may change"
	case wasScalar && isScalar && max(len(from), len(to)) <= longestShown: // a secret cut short would not be masked
		return fmt.Sprintf("changes from %q to %q", from, to)
	}
	return "changes"
}

func holdsFunction(v *jsondoc.Value) (found bool) {
	template.Walk(v, fault.Place{}, func(v *jsondoc.Value, _ fault.Place) { found = found || template.IsFunction(v) })
	return found
}

// same compares as ParallelCluster does, to which CloudFormation hands every scalar as text.
func same(old, next *jsondoc.Value) bool {
	if old == nil || next == nil {
		return old == next
	}
	if from, isScalar := old.Scalar(); isScalar {
		to, alsoScalar := next.Scalar()
		return alsoScalar && (from == to || from == asReturned(to))
	}
	return old.Kind == next.Kind && len(old.Fields) == len(next.Fields) && slices.EqualFunc(old.Items, next.Items, same) &&
		!slices.ContainsFunc(old.Fields, func(field jsondoc.Field) bool { return !same(field.Value, next.Get(field.Key)) })
}

// asReturned is text as GetTemplate returns it.
func asReturned(text string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return '?'
		}
		return r
	}, text)
}
