package status

import (
	"cmp"
	"fmt"

	"github.com/hpc-agent/hpc-agent/internal/state"
)

func describe(loop state.Loop) string {
	name := map[state.Role]string{
		state.Daemon: "the cfn-hup daemon", state.Runner: "hpc-agent run", state.Service: "the hpc-agent service",
		state.Timer: "pcluster-check-update.service",
	}[loop.Role]
	return fmt.Sprintf("%s (process %d)", name, loop.Process.PID)
}

// readLoops returns the live loop that follows the hooks or watches the document, if there is one.
func (j *judge) readLoops() (watching state.Loop) {
	var idle, died string
	daemon := j.around.DaemonPID
	for _, loop := range j.s.Loops {
		who := describe(loop)
		switch {
		case loop.Dead:
			died = who + " died, and nothing follows updates; start it again"
			continue
		case loop.Following && !watching.Following:
			watching, j.Follower = loop, who+": "+loop.Activity
		case loop.NoHook && !watching.Following:
			watching = loop
			fallthrough
		default:
			idle = cmp.Or(idle, "nobody; "+who+" is "+loop.Activity)
		}
		if loop.Error != "" {
			j.condition(loop.Error)
		}
		if loop.Process.PID == daemon {
			daemon = 0
		}
	}
	if daemon != 0 && !watching.Following {
		j.Follower = fmt.Sprintf("another cfn-hup daemon (process %d)", daemon)
	}
	if watching.Stuck != "" {
		j.LoopError = fmt.Sprintf("%s %s, so updates are missed; restart it", describe(watching), watching.Stuck)
	} else if j.Follower == "" && !watching.NoHook {
		j.LoopError = died
	}
	if j.LoopError != "" {
		j.condition(j.LoopError)
		j.volatile = true
	}
	j.unfollowed = j.Follower == "" && !watching.NoHook
	j.Follower, j.LastPoll = cmp.Or(j.Follower, idle, "nobody"), watching.LastPoll
	if j.s.OldLoop != nil {
		j.Follower += "\n" + j.s.OldLoop.Error()
	}
	return watching
}

// readDocument takes the loop's word on the newest version, and finds one that nothing will apply.
func (j *judge) readDocument(loop state.Loop) {
	if loop.Seen != nil {
		j.Seen = *loop.Seen
	}
	if !loop.NoHook {
		return
	}
	j.Detail = cmp.Or(j.Detail, NoHook)
	if j.proven && !j.running && j.Seen.Version != "" && j.Seen.Version != j.Applied {
		j.problems = append(j.problems, problem{severity: lagging, text: j.around.Settings.Metadata +
			" is not known to have been applied, and nothing applies it; run `hpc-agent once`, or set updates.configsets in the config file"})
	}
}
