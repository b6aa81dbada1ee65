package model

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// node follows a document with two config sets, and ParallelCluster's trigger. Each set, and Chef, leaves in a
// file of its name the version that it applied, or "half". Those files, and the fields here, are the truth.
type node struct {
	*clitest.CloudNode
	random *rand.Rand
	log    []string

	// reporter is a loop that follows nothing.
	reporter *clitest.Process
	cluster
	pauses pauses

	published string
	// signalledFailure lasts until a dismissal, as each signal has an id of its own.
	signalledFailure bool
	// damaged is whether a record has been lost since the last dismissal. A lost failure may then be forgotten.
	damaged bool
	// forgiven holds the sets that an administrator's dismissal has taken for done.
	forgiven map[string]bool
	full     bool
}

func newNode(t *testing.T, random *rand.Rand, counters string) *node {
	n := &node{CloudNode: clitest.NewCloudNode(t), random: random, forgiven: map[string]bool{}}
	n.Configure("metadata: share/document.json\nnode_id: n1\ninterval: 50ms\nloop: off\nfleet: {reports: reports}\n" +
		"updates: {configsets: [default], when: idle, on_failure: hold}\n")
	n.Setenv("GOCOVERDIR=" + counters)
	n.installSlurm()
	n.installTimer()
	require.NoError(t, os.MkdirAll(n.Path("lib/hpc-agent"), 0o755))
	t.Cleanup(func() { n.fill(false) })
	n.publish("1")
	n.work(pick(n, "true", "false", "killed"), "cfn-init")
	n.startReporter()
	return n
}

func (n *node) startReporter() { n.reporter = n.Start("run", "--skip", "install,init,hooks") }

// works are the names of the files that tell the truth.
func works() []string { return []string{"default", "extra", "cluster"} }

func pick[T any](n *node, from ...T) T { return from[n.random.IntN(len(from))] }

func (n *node) note(format string, args ...any) { n.log = append(n.log, fmt.Sprintf(format, args...)) }

func (n *node) step() {
	fate := pick(n, "true", "true", "true", "false", "killed")
	pick(n,
		func() { n.publish(pick(n, "1", "2", "3")) },
		func() { n.publish(pick(n, "1", "2")); n.pass(fate) },
		func() { n.pass(fate) },
		func() { n.work(fate, "cfn-init", "--configsets", pick(n, "default", "extra")) },
		func() { n.work(fate, "cfn-init", "--configsets", pick(n, "default", "extra", "extra,default")) },
		func() { n.work(fate, "once", "--skip", pick(n, "install", "install,hooks")) },
		func() { n.signal(pick(n, true, false)) },
		func() { n.update(fate, "retry") },
		func() { n.updateCluster(pick(n, "v1", "v2"), pick(n, fate, "false")) },
		n.failAndRollBack,
		func() { n.tick(fate) },
		func() { n.setEvidence(pick(n, true, false), pick(n, true, false)) },
		func() { n.pause(pick(n, "a", "b")); n.tryTheGate(fate) },
		func() { n.setJob(true); n.tryTheGate(fate) },
		func() { n.resume(pick(n, "a", "b", "")); n.setJob(pick(n, true, false)) },
		func() { n.stepClock(pick(n, 2*time.Hour, -2*time.Hour)) },
		n.reboot,
		n.dismiss,
		func() { n.fill(!n.full && pick(n, true, false)) },
		n.damage,
	)()
}

func (n *node) publish(version string) {
	n.note("publish %s", version)
	config := func(set string) string {
		return fmt.Sprintf(`{"commands": {"a": {"cwd": "$NODE", "command": "echo half > %[1]s; touch %[1]s.tried; [ -e slurm/reservation ] || touch unheld; . ./fate && echo %s > %[1]s"}}}`, set, version)
	}
	n.published = version
	n.Write("share/document.json", fmt.Sprintf(
		`{"AWS::CloudFormation::Init": {"configSets": {"default": ["a"], "extra": ["b"]}, "a": %s, "b": %s}}`, config("default"), config("extra")))
}

// work runs a command whose config sets and Chef succeed, fail, or are killed together with it. It returns those that began.
func (n *node) work(fate string, args ...string) (tried []string) {
	n.note("%s: %s", strings.Join(args, " "), fate)
	if fate == "killed" {
		fate = `echo $PPID $$ > .reached; mv .reached reached; exec sleep 600`
	}
	n.Write("fate", fate)
	_ = os.Remove(n.Path("unheld"))
	command := n.Start(args...)
	n.Eventually("the command to end, or to reach its fate", func() bool { return command.Ended() || n.Read("reached") != "" || n.rests(command) })
	if n.Read("reached") != "" {
		require.NotEqual(n.T, "current", n.report().State, "in the middle of:\n%s", n.story())
		n.kill(command)
	}
	command.Stop(syscall.SIGTERM)
	for _, work := range works() {
		if os.Remove(n.Path(work+".tried")) == nil {
			delete(n.forgiven, work)
			tried = append(tried, work)
		}
	}
	n.ageItem()
	n.note("  began %s", tried)
	return tried
}

// rests reports whether a command is a loop that has made its first round.
func (n *node) rests(command *clitest.Process) bool {
	return slices.Contains(command.Args, "--timer") &&
		slices.ContainsFunc(n.Loops(), func(loop state.Loop) bool { return loop.Process.PID == command.Process.Pid && loop.Ticks > 0 })
}

// kill ends a command, its worker, and what they have started.
func (n *node) kill(command *clitest.Process) {
	var pids []int
	for _, a := range n.State().Attempts {
		if a.Running() {
			pids = append(pids, a.Process.PID)
		}
	}
	for word := range strings.FieldsSeq(n.Read("reached")) {
		pid, _ := strconv.Atoi(word)
		pids = append(pids, pid)
	}
	// A loop that was killed would leave the node degraded, and hide a false ok.
	command.Stop(map[bool]os.Signal{true: syscall.SIGTERM, false: syscall.SIGKILL}[slices.Contains(command.Args, "--timer")])
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL)
		n.Eventually("the kill", func() bool { _, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)); return err != nil })
	}
	require.NoError(n.T, os.Remove(n.Path("reached")))
}

func (n *node) signal(success bool) {
	n.note("cfn-signal %t", success)
	n.Expect(0, n.Tool("cfn-signal", "--success", fmt.Sprint(success), "--id", fmt.Sprint(len(n.log)))...)
	n.signalledFailure = n.signalledFailure || !success
}

func (n *node) dismiss() {
	n.work("true", "retry", "--dismiss")
	n.signalledFailure = false
	for _, set := range []string{"default", "extra"} {
		n.forgiven[set] = n.forgiven[set] || n.damaged || n.has(set) == "half"
	}
	n.forgiven["cluster"] = n.forgiven["cluster"] || n.damaged
	n.damaged = n.damaged && n.full
}

// fill leaves no way to make a file on the state disk.
func (n *node) fill(full bool) {
	n.note("the disk is full: %t", full)
	n.full = full
	for _, dir := range []string{"lib", "lib/hpc-agent", "lib/cfn-hup/data", "lib/cfn-init/data"} {
		_ = os.Chmod(n.Path(dir), map[bool]os.FileMode{true: 0o555, false: 0o755}[full])
	}
}

// saved waits for the reporter to bring the disk up to date. It is false while nothing can.
func (n *node) saved() bool {
	if !n.full {
		n.Eventually("the state to be saved, after:\n"+n.story(), func() bool { return !n.State().Unsaved })
	}
	return !n.full
}

func (n *node) damage() {
	files := n.Store().Files
	paths := pick(n, []string{files.HookValues}, []string{files.Document}, []string{files.RunCopy}, []string{files.RunCopy, files.Document})
	n.spoil(paths...)
}

func (n *node) spoil(paths ...string) {
	if !n.saved() {
		return
	}
	n.reporter.Stop(syscall.SIGTERM)
	defer n.startReporter()
	for _, path := range paths {
		name := strings.TrimPrefix(path, n.Dir+"/")
		text := n.Read(name)
		switch {
		case text == "":
		case pick(n, true, false):
			n.note("delete %s", name)
			require.NoError(n.T, os.Remove(path))
		default:
			n.note("cut %s", name)
			n.Write(name, text[:len(text)/2])
		}
	}
	// One sound copy must be enough.
	if len(paths) == 2 || paths[0] == n.Store().Files.HookValues {
		n.damaged = true
	}
}

// reboot takes the run folder, and with it all that was only noted.
func (n *node) reboot() {
	if !n.saved() {
		return
	}
	n.note("reboot")
	n.reporter.Stop(pick(n, syscall.SIGTERM, syscall.SIGKILL))
	require.NoError(n.T, os.RemoveAll(n.Path("run")))
	n.startReporter()
	n.Eventually("the run folder's copy", func() bool { return len(n.State().Loops) > 0 })
}

func (n *node) stepClock(by time.Duration) {
	n.note("the clock steps by %s", by)
	n.reporter.Stop(syscall.SIGTERM)
	n.StepClock(by)
	n.pauses.pass(by)
	n.dateItem(n.itemTime().Add(-by))
	n.startReporter()
}

// heal does what an administrator would.
func (n *node) heal() {
	n.fill(false)
	n.resume("")
	n.setJob(false)
	n.setEvidence(true, true)
	n.tick("true")
	n.update("true", "retry")
	n.dismiss()
	n.work("true", "cfn-init", "--configsets", "default,extra")
	n.pass("true")
}

func (n *node) has(set string) string { return strings.TrimSpace(n.Read(set)) }

func (n *node) whyNotOK() string {
	for _, set := range works() {
		if n.has(set) == "half" && !n.forgiven[set] {
			return set + " is half applied"
		}
	}
	if n.signalledFailure {
		return "it has signalled FAILURE"
	}
	return ""
}

func (n *node) whyNotCurrent() string {
	if n.has("default") != n.published && !n.forgiven["default"] {
		return fmt.Sprintf("it has %q, and %s is published", n.has("default"), n.published)
	}
	return n.whyNotOK()
}
