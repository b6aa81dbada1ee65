package preview

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/cfninit/plan"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// Difference is one place in which two documents differ.
type Difference struct {
	// Resource is "" in bare Metadata.
	Resource string `json:"resource,omitempty"`
	Name     string `json:"name"`
	Summary  string `json:"summary"`
	// Diff is the hunks of a unified diff, if they may be shown.
	Diff string `json:"diff,omitempty"`
}

// Private reports whether ShowPrivate would add to the difference.
func (d Difference) Private() bool { return strings.Contains(d.Summary, privateNote) }

// Compare lists how the Metadata of two documents differs. It keeps back what a plan does: known secrets, the
// values of a command's variables, and the content of a file that others cannot read.
func (p Previewer) Compare(older, newer *metadata.Document) []Difference {
	snapshots := [2]map[string]metadata.Snapshot{older.Snapshots(), newer.Snapshots()}
	c := comparison{Previewer: p, configs: map[string][2]map[string]*plan.Config{}, closed: map[string]bool{}, found: []Difference{}}
	for side := range snapshots {
		for resource, snapshot := range snapshots[side] {
			c.learn(resource, side, snapshot)
		}
	}
	c.Masker.Add(c.secrets...)
	for _, c.resource = range slices.Sorted(maps.Keys(c.configs)) {
		c.walk(nil, snapshots[0][c.resource].Metadata, snapshots[1][c.resource].Metadata)
	}
	return c.found
}

type comparison struct {
	Previewer
	// configs are each resource's, in the older and in the newer document.
	configs map[string][2]map[string]*plan.Config
	// closed has the paths that any config of either document keeps from others.
	closed   map[string]bool
	resource string
	found    []Difference
}

func (c *comparison) learn(resource string, side int, snapshot metadata.Snapshot) {
	configs, secrets := plan.Runnable(snapshot)
	sides := c.configs[resource]
	sides[side] = configs
	c.configs[resource], c.secrets = sides, append(c.secrets, secrets...)
	for _, config := range configs {
		for _, file := range config.Files {
			if file.UnknownMode || file.Mode != nil && *file.Mode&readableByOthers == 0 {
				c.closed[file.Path] = true
			}
		}
	}
}

// walk goes down to the values that differ. A nil value is one that is missing.
func (c *comparison) walk(path []string, old, next *jsondoc.Value) {
	under := func(pattern ...string) bool {
		return slices.EqualFunc(path, pattern, func(key, wanted string) bool { return wanted == "*" || key == wanted })
	}
	switch {
	case (old == nil) == (next == nil) && jsondoc.Equal(old, next), under(metadata.SecretsKey):
	case under(plan.InitKey, "*") && path[1] != "configSets" && !c.runs(path[1], old, next):
		c.note(path, verb(old, next)+"; no diff, as no config set runs it", "")
	case under(plan.InitKey, "*", "files", "*"):
		c.file(path, old, next)
	case under(plan.InitKey, "*", "commands", "*", "env", "*"), under(plan.InitKey, "*", "checks", "*", "env", "*"),
		under(plan.AuthenticationKey, "*", "password"), under(plan.AuthenticationKey, "*", "secretKey"):
		c.note(path, verb(old, next)+"; its value is not shown", "")
	case len(old.Members())+len(next.Members()) > 0:
		c.members(path, old, next, nil)
	default:
		c.value(path, old, next)
	}
}

// runs reports whether each side that has the config has had it read, so that its private files are known.
func (c *comparison) runs(config string, old, next *jsondoc.Value) bool {
	sides := c.configs[c.resource]
	return (old == nil || sides[0][config] != nil) && (next == nil || sides[1][config] != nil)
}

func (c *comparison) members(path []string, old, next *jsondoc.Value, except []string) {
	seen := map[string]bool{}
	for _, field := range slices.Concat(next.Members(), old.Members()) {
		if !seen[field.Key] && !slices.Contains(except, field.Key) {
			seen[field.Key] = true
			c.walk(append(slices.Clip(path), field.Key), old.Get(field.Key), next.Get(field.Key))
		}
	}
	// A map may have taken the place of something else.
	if old != nil && !old.Is(jsondoc.Map) {
		c.value(path, old, nil)
	} else if next != nil && !next.Is(jsondoc.Map) {
		c.value(path, nil, next)
	}
}

// file compares the content as it would be written, since a secret cannot be recognised in Base64.
func (c *comparison) file(path []string, old, next *jsondoc.Value) {
	var contents [2]string
	var unknown bool
	for side, configs := range c.configs[c.resource] {
		files := cmp.Or(configs[path[1]], &plan.Config{}).Files
		if i := slices.IndexFunc(files, func(f plan.File) bool { return f.Path == path[3] }); i >= 0 {
			contents[side], unknown = files[i].Content+files[i].Link, unknown || files[i].Unknown
			if files[i].Context != nil {
				contents[side] = files[i].Context.Indented(2) // all that is known of a download's content
			}
		}
	}
	here := newDisk().read(path[3]) // nodes tend to be like the machine that publishes
	private := c.closed[path[3]] || here.exists && here.mode&readableByOthers == 0 || behindClosedFolder(path[3])
	switch {
	case unknown:
		c.note(path, verb(old, next)+"; no diff, as the entry is faulty", "")
		return
	case contents[0] == contents[1] && old != nil && next != nil:
	case private && !c.ShowPrivate:
		c.note(path, verb(old, next)+privateNote, "")
	default:
		c.texts(path, verb(old, next), contents[0], contents[1])
	}
	c.members(path, old, next, []string{"content", "context", "encoding"})
}

func (c *comparison) value(path []string, old, next *jsondoc.Value) {
	text := func(value *jsondoc.Value) string {
		if scalar, is := value.Scalar(); is || value == nil {
			return scalar
		}
		return value.OneLine()
	}
	c.texts(path, verb(old, next), text(old), text(next))
}

func (c *comparison) texts(path []string, verb, old, next string) {
	ended := func(text string) string {
		if text == "" || strings.HasSuffix(text, "\n") {
			return text
		}
		return text + "\n"
	}
	why, diff := c.diffTexts("old", "new", ended(old), ended(next))
	if c.holdsSecret(c.Masker.Mask(old)) {
		why, diff = shortSecretNote, ""
	}
	c.note(path, verb+why, strings.TrimPrefix(diff, "--- old\n+++ new\n"))
}

func (c *comparison) note(path []string, summary, diff string) {
	if len(path) > 1 && path[0] == plan.InitKey {
		path = path[1:]
	}
	name := strings.ReplaceAll(strings.Join(path, "/"), "//", "/")
	c.found = append(c.found, Difference{c.resource, c.Masker.Mask(cmp.Or(name, "Metadata")), summary, diff})
}

func verb(old, next *jsondoc.Value) string {
	switch {
	case old == nil:
		return "added"
	case next == nil:
		return "removed"
	}
	return "changed"
}
