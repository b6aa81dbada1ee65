package gate

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// Pausing says whether a pause is in force.
func Pausing(s state.State, now time.Time) state.Wait {
	if pauses := s.PausesInForce(now); len(pauses) > 0 {
		return state.Wait{For: state.ForPause, Reason: Describe(pauses)}
	}
	return state.Wait{}
}

// PauseEndsIn is the time until a pause that something waits for expires.
func PauseEndsIn(s state.State, wait state.Wait) time.Duration {
	soon := never
	for _, pause := range s.PausesInForce(time.Now()) {
		if wait.For == state.ForPause && !pause.Until.IsZero() {
			soon = min(soon, time.Until(pause.Until))
		}
	}
	return soon
}

// Describe words the pauses in force.
func Describe(pauses []state.Pause) string {
	var each []string
	for _, pause := range pauses {
		text := "paused"
		if pause.ID != "" {
			text += " for " + pause.ID
		}
		if !pause.Until.IsZero() {
			text += " until " + pause.Until.UTC().Format(time.DateTime) + " UTC"
		}
		if pause.Reason != "" {
			text += ": " + pause.Reason
		}
		each = append(each, text)
	}
	return strings.Join(each, "; ")
}

// Pause replaces any pause of the same ID. From its return on, no action starts.
func Pause(ctx context.Context, n *node.Node, pause state.Pause) ([]state.Pause, error) {
	return editPauses(ctx, n, func(pauses []state.Pause) []state.Pause {
		return append(slices.DeleteFunc(pauses, func(other state.Pause) bool { return other.ID == pause.ID }), pause)
	})
}

// Resume ends the pause of this ID, or with none all, and returns those that are left.
func Resume(ctx context.Context, n *node.Node, id string) ([]state.Pause, error) {
	return editPauses(ctx, n, func(pauses []state.Pause) []state.Pause {
		return slices.DeleteFunc(pauses, func(other state.Pause) bool { return id == "" || other.ID == id })
	})
}

func editPauses(ctx context.Context, n *node.Node, edit func([]state.Pause) []state.Pause) (left []state.Pause, _ error) {
	err := n.Store.Update(ctx, func(s *state.State) {
		s.Pauses = edit(s.PausesInForce(time.Now()))
		left = append([]state.Pause{}, s.Pauses...)
	})
	return left, err
}
