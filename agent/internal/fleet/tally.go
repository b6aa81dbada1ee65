package fleet

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

// Tally is how the nodes in the waves so far stand.
type Tally struct {
	// Current have the candidate. Held are deferred or paused, and the others are Applying it or Behind.
	Current, Held, Applying, Behind []string
	// Stopped have the candidate, which stopped their agent. They are current if it starts again, or else fall silent.
	Stopped []string
	// Errors groups those that have failed, of which there are Failed.
	Failed int
	Errors []ErrorGroup
	// LeftOut groups the nodes that are not counted, by the reason.
	LeftOut []ErrorGroup
}

// tally judges a wave. Began remembers, from one call to the next, who was last seen to have begun the update.
func (s *Status) tally(r *metadata.Rollout, began map[string]bool) Tally {
	var t Tally
	var failed Status
	leftOut, present := map[string][]string{}, map[string]bool{}
	for _, node := range s.Nodes {
		if !node.follows {
			continue
		}
		present[node.ID] = true
		_, excused := slices.BinarySearch(r.LeftOut, node.ID)
		counted := r.Includes(node.ID) && !excused
		began[node.ID] = counted && node.began
		switch node.Error = node.failure(r.Everyone()); {
		case counted && node.Error != "":
			failed.Nodes = append(failed.Nodes, node)
		case !isFit(node):
			leftOut[node.unfit()] = append(leftOut[node.unfit()], node.ID)
		case counted:
			t.count(node, r.Everyone())
		}
	}
	for id, had := range began {
		if had && !present[id] {
			failed.Nodes = append(failed.Nodes, NodeStatus{ID: id, Error: "its report vanished after it began the update"})
		}
	}
	for _, id := range r.Members {
		if !present[id] && !began[id] {
			leftOut[status.Gone] = append(leftOut[status.Gone], id)
		}
	}
	t.Failed, t.Errors, t.LeftOut = len(failed.Nodes), failed.Reasons(func(NodeStatus) bool { return true }), groups(leftOut)
	return t
}

// failure is what the update has done to a node that was fit when its wave began, or "".
func (n NodeStatus) failure(lastWave bool) string {
	switch {
	case !n.Live() && !n.began:
		return ""
	case n.Error != "":
		return n.Error
	case n.Detail == Silent:
		return "it fell silent after it began the update"
	case n.Detail == status.Gone:
		return "it shut down after it began the update"
	case n.Detail == status.NoHook && n.Applied != "" && (!lastWave || n.State == Behind): // a new node may never have had any
		return "it has lost its hooks"
	}
	return ""
}

func (t *Tally) count(node NodeStatus, lastWave bool) {
	switch {
	case node.State == Current && node.stopped:
		t.Stopped = append(t.Stopped, node.ID)
	case node.State == Current:
		t.Current = append(t.Current, node.ID)
	case node.Detail == status.Deferred || node.Detail == status.Paused:
		t.Held = append(t.Held, node.ID)
	case lastWave && node.Applied == "":
		// It is booting. A cluster that keeps growing always has such a node.
	case node.Detail == status.Applying:
		t.Applying = append(t.Applying, node.ID)
	default:
		t.Behind = append(t.Behind, node.ID)
	}
}

// Sound counts the nodes of the wave that have not failed.
func (t Tally) Sound() int {
	return len(t.Current) + len(t.Held) + len(t.Applying) + len(t.Behind) + len(t.Stopped)
}

// obstacle says what keeps the wave from passing, or is "".
func (t Tally) obstacle() string {
	switch {
	case t.Sound() == 0:
		return "waiting for a live node"
	case len(t.Stopped) > 0:
		return "the agent has stopped: " + some(t.Stopped)
	case len(t.Applying) > 0:
		return "applying: " + some(t.Applying)
	case len(t.Behind) > 0:
		return "not begun: " + some(t.Behind)
	case len(t.Held) > len(t.Current):
		return "deferred or paused: " + some(t.Held)
	}
	return ""
}

// some names the first few.
func some(ids []string) string {
	const shown = 2
	if len(ids) > shown {
		return fmt.Sprintf("%s and %d more", ids[0], len(ids)-1)
	}
	return strings.Join(ids, ", ")
}
