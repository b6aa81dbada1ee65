package pcconfig

import (
	"slices"
	"strings"
)

// A kind is the type of a value. CloudFormation hands every scalar over as text, so quotes never matter.
type kind uint8

const (
	text kind = iota
	integer
	decimal
	boolean
	// anything is not looked into.
	anything
	// freeMap has keys of the user's choice.
	freeMap
	section
	// sections is a list of sections, which an update tells apart by one of their keys.
	sections
	list
	// action is a section with either a Script or a Sequence of them.
	action
)

// A policy says when a key may change. That of a section or a list of them is for adding or removing
// a whole one; within one that stays, each key has its own.
type policy uint8

const (
	never policy = iota
	always
	// byContent judges a section that comes or goes by the keys in it.
	byContent
	// stopped needs a stopped compute fleet.
	stopped
	// stoppedToRemove lets items be added at any time.
	stoppedToRemove
	// replacing needs a stopped fleet or a QueueUpdateStrategy, which then replaces the queue's nodes.
	replacing
	// resizing needs a stopped fleet or TERMINATE for whatever takes nodes away.
	resizing
	// placing is like replacing, but leaves running nodes alone, and needs a stop to drop a managed placement group.
	placing
	// moving is for a queue's subnets, which a managed FSx for Lustre pins.
	moving
	// mounting is for shared storage.
	mounting
	// noLogin needs all login nodes gone; noLoginToRemove lets a pool be added; noPool needs only its own pool empty.
	noLogin
	noLoginToRemove
	noPool
	// allStopped is both stopped and noLogin.
	allStopped
	// unknown is for what ParallelCluster decides by rules that the table does not have.
	unknown
)

// A key is one row of the table.
type key struct {
	name   string
	kind   kind
	change policy
	span
	isRequired bool

	// keys are those of a section, of each of several sections, or of an action's script.
	keys []key
	// identity names the key that tells sections apart.
	identity string
	// item describes the scalars of a list.
	item *key
	// rules hold between the keys of a section, or between the items of a list.
	rules []rule

	choices []choice
	pattern format
	// least and most bound a number, or the length of a text or a list.
	least, most *int64
}

// A choice is an allowed value.
type choice struct {
	value string
	span
}

// A format is a regular expression for the start of a text, with words for it.
type format struct{ expression, description string }

func scalar(name string, kind kind, change policy) key {
	return key{name: name, kind: kind, change: change}
}

func mapOf(name string, change policy, keys ...key) key {
	return key{name: name, kind: section, change: change, keys: keys}
}

func mapsOf(name, identity string, change policy, keys ...key) key {
	return key{name: name, kind: sections, change: change, identity: identity, keys: keys}
}

func listOf(name string, change policy, item key) key {
	return key{name: name, kind: list, change: change, item: &item}
}

func (k key) required() key             { k.isRequired = true; return k }
func (k key) since(release Release) key { k.added = release; return k }
func (k key) until(release Release) key { k.removed = release; return k }
func (k key) like(pattern format) key   { k.pattern = pattern; return k }
func (k key) atLeast(least int64) key   { k.least = &least; return k }
func (k key) atMost(most int64) key     { k.most = &most; return k }
func (k key) where(rules ...rule) key   { k.rules = rules; return k }

func (k key) between(least, most int64) key { return k.atLeast(least).atMost(most) }

func (k key) oneOf(values ...string) key { return k.or(span{}, values...) }

// or allows more values, in some releases.
func (k key) or(releases span, values ...string) key {
	for _, value := range values {
		k.choices = append(k.choices, choice{value, releases})
	}
	return k
}

// child finds one of a section's keys.
func (k key) child(name string) (key, bool) {
	if i := slices.IndexFunc(k.keys, func(child key) bool { return child.name == name }); i >= 0 {
		return k.keys[i], true
	}
	return key{}, false
}

// homes lists the paths of the sections below k that have a key of this name.
func (k key) homes(path, name string) []string {
	var found []string
	for _, child := range k.keys {
		if child.name == name {
			found = append(found, path)
		}
		found = append(found, child.homes(child.within(path), name)...)
	}
	return found
}

// within is k's path, such as Scheduling.SlurmQueues[], given its parent's.
func (k key) within(parent string) string {
	path := strings.TrimPrefix(parent+"."+k.name, ".")
	if k.kind == sections {
		path += "[]"
	}
	return path
}
