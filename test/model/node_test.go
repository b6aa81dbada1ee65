package model

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
)

// node follows a document with two config sets. Each leaves in a file of its name the version that it
// applied, or "half". Those files, and the fields here, are the truth.
type node struct {
	*clitest.CloudNode
	random *rand.Rand
	log    []string

	published string
	// signalledFailure lasts until a SUCCESS, or a dismissal.
	signalledFailure bool
	// damaged is whether a record has been lost since the last dismissal. A lost failure may then be forgotten.
	damaged bool
	// forgiven holds the sets that an administrator's dismissal has taken for done.
	forgiven map[string]bool
	full     bool
}

func newNode(t *testing.T, random *rand.Rand) *node {
	n := &node{CloudNode: clitest.NewCloudNode(t), random: random, forgiven: map[string]bool{}}
	n.Configure("metadata: share/document.json\nnode_id: n1\ninterval: 50ms\nupdates: {configsets: [default]}\nfleet: {reports: reports}\n")
	require.NoError(t, os.MkdirAll(n.Path("lib/hpc-agent"), 0o755))
	t.Cleanup(func() { n.fill(false) })
	n.publish("1")
	n.work(pick(n, "true", "false", "killed"), "cfn-init")
	n.Start("run", "--skip", "install,init,hooks") // it only reports
	return n
}

func pick[T any](n *node, from ...T) T { return from[n.random.IntN(len(from))] }

func (n *node) note(format string, args ...any) { n.log = append(n.log, fmt.Sprintf(format, args...)) }

func (n *node) step() {
	fate := pick(n, "true", "true", "true", "false", "killed")
	pick(n,
		func() { n.publish(pick(n, "1", "2", "3")) },
		func() { n.publish(pick(n, "1", "2")); n.work(fate, "cfn-hup", "--no-daemon") },
		func() { n.work(fate, "cfn-hup", "--no-daemon") },
		func() { n.work(fate, "cfn-init", "--configsets", pick(n, "default", "extra")) },
		func() { n.work(fate, "cfn-init", "--configsets", pick(n, "default", "extra", "extra,default")) },
		func() { n.work(fate, "once", "--skip", pick(n, "install", "install,hooks")) },
		func() { n.signal(pick(n, true, false)) },
		func() { n.work(fate, "retry") },
		n.dismiss,
		func() { n.fill(!n.full && pick(n, true, false)) },
		n.damage,
	)()
}

func (n *node) publish(version string) {
	n.note("publish %s", version)
	config := func(set string) string {
		return fmt.Sprintf(`{"commands": {"a": {"cwd": "$NODE", "command": "echo half > %[1]s; touch %[1]s.tried; . ./fate && echo %s > %[1]s"}}}`, set, version)
	}
	n.published = version
	n.Write("share/document.json", fmt.Sprintf(
		`{"AWS::CloudFormation::Init": {"configSets": {"default": ["a"], "extra": ["b"]}, "a": %s, "b": %s}}`, config("default"), config("extra")))
}

// work runs a command whose config sets succeed, fail, or are killed together with it.
func (n *node) work(fate string, args ...string) {
	n.note("%s: %s", strings.Join(args, " "), fate)
	if fate == "killed" {
		fate = `echo $PPID $$ > .reached; mv .reached reached; exec sleep 600`
	}
	n.Write("fate", fate)
	command := n.Start(args...)
	n.Eventually("the command to end, or to reach its fate", func() bool { return command.Ended() || n.Read("reached") != "" })
	for _, set := range []string{"default", "extra"} {
		if os.Remove(n.Path(set+".tried")) == nil {
			delete(n.forgiven, set)
		}
	}
	if reached := strings.Fields(n.Read("reached")); len(reached) > 0 {
		require.NotEqual(n.T, "current", n.report().State, "in the middle of:\n%s", n.story())
		command.Stop(syscall.SIGKILL)
		for _, word := range reached {
			pid, _ := strconv.Atoi(word)
			_ = syscall.Kill(pid, syscall.SIGKILL)
			n.Eventually("the kill", func() bool { _, err := os.Readlink("/proc/" + word + "/exe"); return err != nil })
		}
		require.NoError(n.T, os.Remove(n.Path("reached")))
	}
}

func (n *node) signal(success bool) {
	n.note("cfn-signal %t", success)
	n.Expect(0, n.Tool("cfn-signal", "--success", fmt.Sprint(success), "--id", fmt.Sprint(len(n.log)))...)
	n.signalledFailure = !success
}

func (n *node) dismiss() {
	n.work("true", "retry", "--dismiss")
	n.signalledFailure = false
	for _, set := range []string{"default", "extra"} {
		n.forgiven[set] = n.forgiven[set] || n.damaged || n.has(set) == "half"
	}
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

func (n *node) damage() {
	name := "lib/" + pick(n, "cfn-hup/data/metadata_db", "hpc-agent/state") + ".json"
	text := n.Read(name)
	if n.full || text == "" {
		return
	}
	if n.damaged = true; pick(n, true, false) {
		n.note("delete %s", name)
		require.NoError(n.T, os.Remove(n.Path(name)))
	} else {
		n.note("cut %s", name)
		n.Write(name, text[:len(text)/2])
	}
}

// heal does what an administrator would.
func (n *node) heal() {
	n.fill(false)
	n.work("true", "retry")
	n.dismiss()
	n.work("true", "cfn-init", "--configsets", "default,extra")
	n.work("true", "cfn-hup", "--no-daemon")
}

func (n *node) has(set string) string { return strings.TrimSpace(n.Read(set)) }

func (n *node) whyNotOK() string {
	for _, set := range []string{"default", "extra"} {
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
