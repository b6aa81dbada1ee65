// Package hook is what hup and the rest of the agent both know of a hook: its configuration, the path that
// it watches, and the input of a pass.
package hook

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/record"
)

// The triggers.
const (
	PostAdd    = "post.add"
	PostUpdate = "post.update"
	PostRemove = "post.remove"
)

// ConfigSets names the hook that the setting updates.configsets stands for.
const ConfigSets = "updates.configsets"

// CatchUpVariable is set for that hook's cfn-init when it is to leave out the configs that are applied already.
const CatchUpVariable = "HPC_AGENT_CATCH_UP"

// Config is a configuration folder such as /etc/cfn.
type Config struct {
	Main  Main
	Hooks []Hook
	// NoHookFiles means that nobody has configured hooks, as opposed to having done it wrongly.
	NoHookFiles bool
}

// Main is the [main] section of cfn-hup.conf.
type Main struct {
	Stack, Region, URL, Role, CredentialFile string
	// Interval is zero if it is not set.
	Interval time.Duration
	Umask    int
	Verbose  bool
	// Discover means that the stack is init.stack, and is reached as `once` reaches it.
	Discover bool
}

// Hook is an action to run when a watched value changes.
type Hook struct {
	Name     string   `json:"name"`
	Triggers []string `json:"triggers"`
	Path     string   `json:"path"`
	Action   string   `json:"action"`
	RunAs    string   `json:"runas"`
}

// Key names the hook in the state files.
func (h Hook) Key() string { return h.Name + "|" + h.Path }

// NameOf is the name in a Key.
func NameOf(key string) string {
	name, _, _ := strings.Cut(key, "|")
	return name
}

// On reports whether the hook has a trigger.
func (h Hook) On(trigger string) bool { return slices.Contains(h.Triggers, trigger) }

// Resource is the logical id that the hook watches.
func (h Hook) Resource() string {
	watched, _ := ParsePath(h.Path)
	return watched.Resource
}

// Resources are those that the hooks watch, each once.
func (c Config) Resources() []string {
	var resources []string
	for _, h := range c.Hooks {
		if resource := h.Resource(); !slices.Contains(resources, resource) {
			resources = append(resources, resource)
		}
	}
	return resources
}

// Needs say which parts of the configuration will be used. A fault in another is only a warning.
type Needs struct {
	// Resident is true for a loop, which uses interval and umask.
	Resident bool
	// EveryHook makes a hook that can never fire an error. Skipping it would lose its updates unseen.
	EveryHook bool
}

// MainFile is the path of cfn-hup.conf.
func MainFile(dir string) string { return filepath.Join(dir, "cfn-hup.conf") }

// Input is all that a pass goes by. It is plain data, so that a loop can hand it to a worker.
type Input struct {
	Node    statefile.NodeID
	Hooks   []Hook
	Reading metadata.Reading
	// UpdateSets is the setting updates.configsets.
	UpdateSets []string
	// ReadError says why the Reading lacks resources.
	ReadError string
	// PolledAt is when the Reading was asked for, and Stamp how the hooks' state stood just before.
	PolledAt time.Time
	Stamp    string
	Backoff  Backoff
	// ResetScheduling starts actions without the niceness and affinity of a service.
	ResetScheduling bool
	// HadState means that the loop has seen the hooks' state, so that none at all is a loss and no new node.
	HadState bool
}

// Config holds the Input's hooks.
func (in Input) Config() Config { return Config{Hooks: in.Hooks} }

// ErrOvertaken means that another pass ran after the Input was polled, and may have seen newer metadata.
var ErrOvertaken = errors.New("another pass came first")

// Needed reports whether a pass would do anything, going by the last one's record.
func (in Input) Needed(files record.Track, last record.Pass, now time.Time) bool {
	wait, failing := last.RetryIn(now)
	return last.Inputs != in.Digest(files) || failing && wait == 0
}

// Digest changes with the Input, and with the hooks' state.
func (in Input) Digest(files record.Track) string {
	settings, _ := json.Marshal(struct {
		Hooks      []Hook
		Node       statefile.NodeID
		Backoff    Backoff
		UpdateSets []string `json:",omitempty"`
	}{in.Hooks, in.Node, in.Backoff, in.UpdateSets})
	return metadata.Digest(string(settings), in.Reading.Stack, in.Reading.Version, files.HookStamp())
}
