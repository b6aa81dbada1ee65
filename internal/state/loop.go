package state

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/host/supervisor"
	"github.com/hpc-agent/hpc-agent/internal/metadata"
)

// Role is who started a loop.
type Role string

// The roles.
const (
	Daemon  Role = "cfn-hup"
	Runner  Role = "run"
	Service Role = "service"
	// Timer is the loop that ParallelCluster's update timer starts.
	Timer Role = "timer"
)

// Command is what to type for a verb, stop or restart, to act on the loop.
func (l Loop) Command(verb string, paths config.Paths) string {
	kill := fmt.Sprint("kill ", l.Process.PID)
	if verb != "stop" && l.Role == Daemon {
		kill += "; sleep 2; cfn-hup"
	}
	switch l.Role {
	case Service:
		return "systemctl " + verb + " hpc-agent"
	case Timer:
		return "systemctl " + verb + " pcluster-check-update.timer pcluster-check-update"
	case Runner:
		return cmp.Or(supervisor.Command(paths.Pyenv, verb), kill)
	}
	return kill
}

// Standing is what a loop is doing.
type Standing struct {
	Following bool   `json:"following"`
	Activity  string `json:"activity"`
	Error     string `json:"error,omitempty"`
	// NoHook means that the loop watches a document that nothing would apply.
	NoHook bool `json:"no_hook,omitempty"`
}

// Watches reports whether the loop speaks for the node.
func (s Standing) Watches() bool { return s.Following || s.NoHook }

// Loop is how one loop shows itself.
type Loop struct {
	Role    Role    `json:"role"`
	Process proc.ID `json:"process"`
	Standing
	// Dead means that the process has ended without a word.
	Dead bool `json:"dead,omitempty"`
	// Wakeable means that SIGHUP makes the loop look at once, rather than ending a program that imports us.
	Wakeable bool `json:"wakeable,omitempty"`
	// Socket answers with the newest Loop, so that an idle tick need write nothing to be seen.
	Socket string `json:"socket,omitempty"`

	LastPoll time.Time `json:"last_poll,omitzero"`
	// Interval is the time between its polls.
	Interval time.Duration `json:"interval,omitempty"`
	// Stuck says how a live loop fails to run.
	Stuck string `json:"stuck,omitempty"`
	// Ticks counts the rounds that have left no work running.
	Ticks int `json:"ticks,omitempty"`
	// Seen is what the last poll found. It is nil if the loop has nothing to poll for.
	Seen *Seen `json:"seen,omitempty"`
}

// Seen is one look at the metadata.
type Seen struct {
	Node      statefile.NodeID `json:"node"`
	Stack     string           `json:"stack,omitempty"`
	Resources []string         `json:"resources,omitempty"`
	// Version is "" if the look failed.
	Version string `json:"version,omitempty"`
	// Candidate says that a rollout of Version is under way.
	Candidate bool `json:"candidate,omitempty"`
	// Watch is what a rollout asks of the node. It outlasts a look that failed.
	Watch metadata.Watch `json:"watch,omitzero"`
	At    time.Time      `json:"at"`
}

// DaemonPID finds a running cfn-hup daemon, ours or the Python one. Zero is none.
func (s *State) DaemonPID(files Files) int {
	text, _ := statefile.ReadFile(files.PID)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	// After a crash the file stays, and its id may go to any other program.
	if err == nil && proc.IsProgram(pid, "cfn-hup") {
		return pid
	}
	// Ours may have had no right to write that file.
	for _, loop := range s.Loops {
		if loop.Role == Daemon && loop.Process.Alive() {
			return loop.Process.PID
		}
	}
	return 0
}
