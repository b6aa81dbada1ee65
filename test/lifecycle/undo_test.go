package lifecycle

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hpc-agent/hpc-agent/agent"
	"github.com/hpc-agent/hpc-agent/internal/journal"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

const (
	updating = following + "updates: {configsets: [default], settle: 0}\n"
	failing  = `"commands": {"z": {"command": "false"}}`
)

// publish gives the document one config, of these sections.
func (n node) publish(sections ...string) {
	n.publishInit(`"config": {` + strings.Join(sections, ", ") + `}`)
}

func (n node) publishInit(init string) {
	n.Write("node.json", `{"AWS::CloudFormation::Init": {`+init+`}}`)
}

// moveTo is a pass over a new version, which may fail.
func (n node) moveTo(sections ...string) agent.Status {
	n.T.Helper()
	n.publish(sections...)
	return n.passed()
}

func (n node) passed() (status agent.Status) {
	n.T.Helper()
	n.Run("cfn-hup", "--no-daemon")
	n.Run("status", "--json").Decode(n.T, &status)
	return status
}

func (n node) boot(sections ...string) {
	n.T.Helper()
	n.publish(sections...)
	n.once(0)
}

// files takes names under tree, each followed by its content.
func files(pairs ...string) string {
	var entries []string
	for pair := range slices.Chunk(pairs, 2) {
		entries = append(entries, fmt.Sprintf(`"$NODE/tree/%s": {"content": %q}`, pair[0], pair[1]))
	}
	return `"files": {` + strings.Join(entries, ", ") + `}`
}

// archive writes one whose members all have the same time, and returns the section that unpacks it in tree/opt.
func (n node) archive(name string, members map[string]string) string {
	return n.archiveOf(time.Unix(1e9, 0), name, members)
}

func (n node) archiveOf(built time.Time, name string, members map[string]string) string {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for _, member := range slices.Sorted(maps.Keys(members)) {
		require.NoError(n.T, out.WriteHeader(&tar.Header{
			Name: member, Mode: 0o644, Size: int64(len(members[member])), ModTime: built, Uid: os.Getuid(), Gid: os.Getgid(),
		}))
		_, _ = out.Write([]byte(members[member]))
	}
	require.NoError(n.T, out.Close())
	return fmt.Sprintf(`"sources": {"$NODE/tree/opt": %q}`, n.Write(name, packed.String()))
}

// tree has the mode and the content of everything under tree.
func (n node) tree() map[string]string {
	found := map[string]string{}
	_ = filepath.WalkDir(n.Path("tree"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == n.Path("tree") {
			return nil //nolint:nilerr // there may be no tree
		}
		info, err := entry.Info()
		require.NoError(n.T, err)
		content, err := os.Readlink(path)
		if name := strings.TrimPrefix(path, n.Dir); err != nil {
			content = n.Read(name)
		}
		found[strings.TrimPrefix(path, n.Path("tree")+"/")] = info.Mode().String() + " " + content
		return nil
	})
	return found
}

func (n node) has(names ...string) {
	n.T.Helper()
	assert.ElementsMatch(n.T, names, slices.Collect(maps.Keys(withoutBackups(n.tree()))))
}

func withoutBackups(tree map[string]string) map[string]string {
	maps.DeleteFunc(tree, func(name, _ string) bool { return strings.HasSuffix(name, ".bak") })
	return tree
}

func (n node) outcomes() (outcomes []string) {
	var history struct{ Entries []state.Entry }
	n.Expect(0, "history", "--json").Decode(n.T, &history)
	for _, entry := range history.Entries {
		if entry.Work == "hook "+state.ConfigSetsHook {
			outcomes = append(outcomes, entry.Outcome)
		}
	}
	return outcomes
}

func (n node) inJournal(content string) bool {
	kept, _ := filepath.Glob(n.Path("lib/hpc-agent/journal/kept/*"))
	return slices.ContainsFunc(kept, func(path string) bool { return n.Read(strings.TrimPrefix(path, n.Dir)) == content })
}

func TestAFailedUpdateLeavesTheNodeAsItWas(t *testing.T) {
	n := newNode(t, updating+"fleet: {reports: reports}")
	n.Write("tree/site.conf", "by hand")
	n.Write("tree/folder/data", "data")
	good := []string{n.archive("1.tar", map[string]string{"lib/a": "1", "old": "1"}), files("a", "1", "gone/b", "1")}
	n.boot(good...)
	before := n.tree()

	status := n.moveTo(n.archive("2.tar", map[string]string{"lib/a": "2", "new/deep/c": "2"}), `"files": {
		"$NODE/tree/a": {"content": "1", "mode": "000600"}, "$NODE/tree/site.conf": {"content": "2"},
		"$NODE/tree/x/y/z": {"content": "2"}, "$NODE/tree/folder": {"content": "a", "mode": "120777"}}`, failing)
	assert.Equal(t, before, n.tree())
	assert.True(t, status.Undone)
	assert.Equal(t, "degraded", status.State)
	assert.Contains(t, status.Error, "config/commands/z")
	assert.Equal(t, "command config/commands/z: it has no undo", status.Left)
	assert.Equal(t, []string{"undone", "failed"}, n.outcomes())
	assert.Regexp(t, `(?s)"state": "failed".*"detail": "undone"`, n.Run("fleet", "status", "--json").Stdout)
	assert.True(t, n.State().Attempts[len(n.State().Attempts)-1].Undo.Sound)
	n.Expect(0, "plan", "--check")

	status = n.moveTo(good...)
	assert.Equal(t, "ok", status.State, status.Error)
	assert.False(t, status.Undone)
	assert.Contains(t, status.Left, "config/commands/z", "it is now a note")
	assert.Empty(t, n.moveTo(files("a", "3")).Left)
}

func TestAnUndoRunsBegunCommandsInReverseAndThenTheGoodOnesOfTheConfigsReached(t *testing.T) {
	n := newNode(t, updating)
	say := func(word string) string { return "echo " + word + " >> $NODE/configs.runs" }
	document := func(first string) {
		n.publishInit(fmt.Sprintf(`"configSets": {"default": ["first", "second"]}, "first": {%s}, "second": {"commands": {"a": {"command": %q}}}`, first, say("second")))
	}
	document(files("f", "old") + fmt.Sprintf(`, "commands": {"a": {"command": %q}}`, say("good-$(cat $NODE/tree/f)")))
	n.once(0)
	document(files("f", "new") + fmt.Sprintf(`, "commands": {"a": {"command": "true"}, "b": {"command": "true", "test": "false"},
		"c": {"command": "true"}, "d": {"command": "false"}, "e": {"command": "true"}},
		"undo": {"a": %q, "b": %q, "c": "echo private; exit 3", "d": %q, "e": %q}`, say("a-$(cat $NODE/tree/f)"), say("b"), say("d"), say("e")))
	status := n.passed()
	n.ran("good-old second d a-new good-old")
	assert.Contains(t, status.Left, "first/commands/c: its undo failed")
	assert.NotContains(t, status.Left, "private")
}

func TestWhatAVersionNoLongerHasIsTakenBackAlsoAfterABootOnIt(t *testing.T) {
	n := newNode(t, updating)
	n.Write("tree/site.conf", "by hand")
	n.boot(n.archive("1.tar", map[string]string{"a": "1", "sub/b": "1"}), files("site.conf", "1", "deep/er/new", "1", "stays", "1"))
	n.moveTo(n.archive("2.tar", map[string]string{"a": "2"}), files("site.conf", "2", "deep/er/new", "removed", "stays", "1"))
	n.has("site.conf", "deep", "deep/er", "deep/er/new", "stays", "opt", "opt/a")
	status := n.moveTo(files("stays", "1"))
	assert.ElementsMatch(t, []string{"site.conf", "stays"}, slices.Collect(maps.Keys(n.tree())), "backups go too")
	assert.Equal(t, "by hand", n.Read("tree/site.conf"))
	assert.Equal(t, "ok", status.State, status.Error)
	assert.Empty(t, status.Left)
	assert.True(t, n.inJournal("removed"))
}

func TestANodeWhoseFirstBootFailedTakesThatVersionBackLater(t *testing.T) {
	n := newNode(t, updating)
	n.publish(files("bad", "1"), failing)
	n.once(1)
	n.has("bad")
	n.moveTo(files("good", "1"))
	n.has("good")
}

func TestAnUndoRunsInAnOrdinaryUpdateOnlyForACommandThatIsGone(t *testing.T) {
	n := newNode(t, updating)
	undo := func(name string) string { return fmt.Sprintf(`%q: "echo %[1]s >> $NODE/configs.runs"`, name) }
	n.boot(`"commands": {"gone": {"command": ": 1"}, "mended": {"command": ": 2"}, "renamed": {"command": ": 3"},
		"skipped": {"command": ": 4", "test": "false"}, "plain": {"command": ": 5"}}`,
		`"undo": {`+strings.Join([]string{undo("gone"), undo("mended"), undo("renamed"), undo("skipped")}, ", ")+`}`)
	status := n.moveTo(`"commands": {"mended": {"command": ": two"}, "other": {"command": ": 3"}}`)
	n.ran("gone")
	assert.Equal(t, "command config/commands/plain: it has no undo", status.Left)
}

func TestAPathThatAConfigOfTheBootHasIsNeverRemoved(t *testing.T) {
	n := newNode(t, following+"updates: {configsets: [update], settle: 0}")
	document := func(update string) {
		n.publishInit(`"configSets": {"default": ["boot", "update"], "update": ["update"]}, "update": {` + update + `},
			"boot": {` + files("both", "boot") + ", " + n.archive("boot.tar", map[string]string{"member": "boot"}) + `}`)
	}
	document(files("both", "update", "own", "update") + ", " + n.archive("update.tar", map[string]string{"member": "boot", "extra": "1"}))
	n.once(0)
	document(files("other", "1"))
	assert.Equal(t, "ok", n.passed().State)
	n.has("both", "other", "opt", "opt/member")
	assert.Equal(t, "boot", n.Read("tree/both"))
}

func TestAPathThatMovesToAnotherConfigIsNotTouched(t *testing.T) {
	n := newNode(t, updating)
	n.boot(files("a", "1"))
	before := n.Stamp("tree")
	n.publishInit(`"configSets": {"default": ["renamed"]}, "renamed": {` + files("a", "1") + `}`)
	n.pass()
	assert.Equal(t, before, n.Stamp("tree"))
	n.moveTo(files("b", "1"))
	n.has("b")
}

func TestAPathThatSomethingElseHasChangedIsLeft(t *testing.T) {
	n := newNode(t, updating)
	n.boot(files("edited", "1", "touched", "1", "by-command", "1"), `"commands": {"a": {"command": "echo more >> $NODE/tree/by-command"}}`)
	n.Write("tree/edited", "by hand")
	require.NoError(t, os.Chtimes(n.Path("tree/touched"), time.Time{}, time.Unix(1e9, 0)))
	drifted := func() (paths []string) {
		all, err := journal.Drifted(n.Store().Files.Journal)
		require.NoError(t, err)
		for _, managed := range all {
			paths = append(paths, managed.Path)
		}
		return paths
	}
	assert.Equal(t, []string{n.Path("tree/edited")}, drifted())

	n.moveTo(files("edited", "2"), failing)
	assert.Equal(t, "by hand", n.Read("tree/edited"))
	assert.Equal(t, []string{n.Path("tree/edited")}, drifted(), "an undo does not make the edit ours")

	assert.Contains(t, n.moveTo(files("other", "1")).Left, n.Path("tree/edited")+": something else has changed it")
	n.has("edited", "other")
	assert.Empty(t, drifted())
}

func TestAMemberThatAFailedUpdateOnlyGaveANewTimeIsStillOurs(t *testing.T) {
	n := newNode(t, updating)
	members := map[string]string{"same": "1"}
	n.boot(n.archive("1.tar", members))
	assert.True(t, n.moveTo(n.archiveOf(time.Unix(15e8, 0), "rebuilt.tar", members), failing).Undone)
	drifted, err := journal.Drifted(n.Store().Files.Journal)
	require.NoError(t, err)
	assert.Empty(t, drifted)
	assert.NotContains(t, n.moveTo(files("other", "1")).Left, "tree/opt")
	n.has("other")
}

func TestAMemberThatIsInPlaceGetsTheArchivesTime(t *testing.T) {
	n := newNode(t, updating)
	members, built := map[string]string{"same": "1"}, time.Unix(15e8, 0)
	n.boot(n.archive("1.tar", members))
	n.moveTo(n.archiveOf(built, "rebuilt.tar", members))
	info, err := os.Stat(n.Path("tree/opt/same"))
	require.NoError(t, err)
	assert.Equal(t, built, info.ModTime())
}

func TestAPathThatNoConfigOfTheUpdatesWroteIsLeft(t *testing.T) {
	n := newNode(t, following+"updates: {configsets: [update], settle: 0}")
	document := func(boot, update string) {
		n.publishInit(`"configSets": {"default": ["boot", "config"], "update": ["config"]}, "boot": {` + boot + `}, "config": {` + update + `}`)
	}
	document(files("of-boot", "1"), files("shared", "1"))
	n.once(0)
	n.Expect(0, "cfn-init", n.Write("other.json", `{"AWS::CloudFormation::Init": {"config": {`+files("shared", "2", "foreign", "2")+`}}}`))
	document("", files("new", "1"))
	status := n.passed()
	n.has("of-boot", "shared", "foreign", "new")
	assert.Contains(t, status.Left, n.Path("tree/of-boot")+": a config outside")
	assert.Contains(t, status.Left, n.Path("tree/shared")+": a config outside")
}

func TestThePathsOfASetThatTheNodeNoLongerFollowsAreLeft(t *testing.T) {
	n := newNode(t, following+"updates: {configsets: [default, gpu], settle: 0}")
	n.publishInit(`"configSets": {"default": ["a"], "gpu": ["b"]}, "a": {` + files("a", "1") + `}, "b": {` + files("driver", "1") + `}`)
	n.once(0)
	n.configure(updating)
	n.publishInit(`"configSets": {"default": ["a"]}, "a": {` + files("a", "2") + `}`)
	assert.Contains(t, n.passed().Left, n.Path("tree/driver")+": the node no longer follows")
	n.has("a", "driver")
}

func TestTheAgentsOwnFilesAreLeftByAnOrdinaryUpdateButNotByAnUndo(t *testing.T) {
	n := newNode(t, updating)
	own := []string{"cfn/hooks.d/site.conf", "systemd/hpc-agent.service", "systemd/hpc-agent.service.d/a.conf", "bin/hpc-agent"}
	var entries []string
	for _, name := range own {
		entries = append(entries, fmt.Sprintf(`"$NODE/%s": {"content": "# ours"}`, name))
	}
	section := `"files": {` + strings.Join(entries, ", ") + fmt.Sprintf(`, "$NODE/config.yaml": {"content": %q}}`, n.Read("config.yaml")+"# ours")
	n.boot(files("a", "1"))
	n.moveTo(section, failing)
	for _, name := range append(own, "config.yaml") {
		assert.NotContains(t, n.Read(name), "# ours", name)
	}
	n.moveTo(section)
	left := n.moveTo(files("a", "2")).Left
	for _, name := range append(own, "config.yaml") {
		assert.Contains(t, n.Read(name), "# ours", name)
		assert.Contains(t, left, n.Path(name)+": the agent itself needs it")
	}
}

func TestWhatWasWrittenWithoutAJournalIsNeverRemoved(t *testing.T) {
	n := newNode(t, updating)
	n.boot(files("dropped-at-once", "1", "kept-a-while", "1"))
	require.NoError(t, os.RemoveAll(n.Store().Files.Journal))
	assert.Contains(t, n.moveTo(files("kept-a-while", "1")).Left, "dropped-at-once")
	assert.Contains(t, n.moveTo(files("new", "1")).Left, "kept-a-while")
	n.has("dropped-at-once", "kept-a-while", "new")
}

func TestALinkPlantedOnTheWayLeadsNoRemovalElsewhere(t *testing.T) {
	n := newNode(t, updating)
	n.boot(files("home/file", "1"))
	require.NoError(t, os.Rename(n.Path("tree/home"), n.Path("tree/moved")))
	require.NoError(t, os.Symlink("moved", n.Path("tree/home")))
	assert.Contains(t, n.moveTo(files("new", "1")).Left, "a link has taken the place")
	assert.Equal(t, "1", n.Read("tree/moved/file"))
}

func TestAHookOrCfnInitUndoesNothing(t *testing.T) {
	n := newNode(t, following)
	n.Write("tree/a", "original")
	n.publish(files("a", "1"), failing)
	n.Expect(1, "cfn-init")
	assert.Equal(t, "1", n.Read("tree/a"))
	assert.True(t, n.inJournal("original"))
	info, err := os.Stat(n.Store().Files.Journal)
	require.NoError(t, err)
	assert.Equal(t, "drwx------", info.Mode().String())
}

func TestTheJournalsLimitFailsAnUpdateAndNoInit(t *testing.T) {
	n := newNode(t, following+"updates: {configsets: [default], settle: 0, journal_limit: 64KiB}")
	large := func(name, letter string) string {
		return n.archive(name, map[string]string{"large": strings.Repeat(letter, 100<<10)})
	}
	n.Write("tree/opt/large", strings.Repeat("0", 100<<10))
	n.boot(large("1.tar", "1"))
	status := n.moveTo(large("same.tar", "1"), files("a", "1"))
	assert.Equal(t, "ok", status.State, "equal content takes no room: %s", status.Error)
	before := n.tree()
	status = n.moveTo(large("2.tar", "2"), files("a", "1"))
	assert.Regexp(t, "config/sources/.*the journal is full.*updates.journal_limit", status.Error)
	assert.Equal(t, before, n.tree())
	assert.Contains(t, n.moveTo(files("a", "2")).Left, "its earlier content is not in the journal")

	require.NoError(t, os.RemoveAll(n.Store().Files.Journal))
	n.Write("lib/hpc-agent/journal", "in the way")
	n.Expect(0, "cfn-init")
}

func TestAFailedStepIsTriedThreeTimesAndAFailedCheckOnce(t *testing.T) {
	const try = "echo try >> $NODE/configs.runs"
	for runs, bad := range map[string]string{
		"try try try": `"commands": {"a": {"command": "` + try + `; false"}}`,
		"try":         `"commands": {"a": {"command": "` + try + `"}}, "checks": {"c": {"command": "false"}}`,
	} {
		t.Run(runs, func(t *testing.T) {
			n := newNode(t, updating)
			n.boot(files("a", "1"))
			n.publish(files("a", "2"), bad)
			n.loop()
			n.Eventually("the version to be parked", func() bool { return strings.Contains(n.Run("status").Stdout, "parked") })
			n.AwaitTicks(3)
			n.ran(runs)
			assert.Equal(t, "1", n.Read("tree/a"))
		})
	}
}

func TestACheckMustStillPassAfterTheSettlingTime(t *testing.T) {
	n := newNode(t, following+"updates: {configsets: [default], settle: 300ms}")
	n.boot(files("a", "1"))
	status := n.moveTo(files("a", "2"), `"checks": {"only-once": {"command": "mkdir $NODE/checked"}}`)
	assert.Contains(t, status.Error, "config/checks/only-once")
	assert.Equal(t, "1", n.Read("tree/a"))
}

func TestANodeThatWasIllDoesNotBlameTheUpdate(t *testing.T) {
	n := newNode(t, updating)
	const check = `"checks": {"disk": {"command": "test ! -e $NODE/ill"}}`
	n.boot(files("a", "1"), check)
	n.Write("ill", "")
	status := n.moveTo(files("a", "2"), check)
	assert.Equal(t, "2", n.Read("tree/a"))
	assert.False(t, status.Undone)
	assert.Regexp(t, "a fault of its own.*config/checks/disk", status.Error)
	n.Expect(1, "retry")
	n.remove("ill")
	n.Expect(0, "retry")
	n.is("ok")

	n.Write("ill", "")
	assert.Equal(t, "ok", n.moveTo(`"commands": {"cure": {"command": "rm $NODE/ill"}}`, check).State)
}

func TestAnUpdateThatCutsTheNodeOffFromItsDocumentIsUndone(t *testing.T) {
	for name, cured := range map[string]bool{"by its own doing": true, "by chance": false} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, updating)
			n.boot(files("a", "1"))
			undo := fmt.Sprintf(`"undo": {"cut": "%t && mv $NODE/away $NODE/node.json"}`, cured)
			status := n.moveTo(files("a", "2"), `"commands": {"cut": {"command": "mv $NODE/node.json $NODE/away"}}`, undo)
			assert.Contains(t, status.Error, "cannot read its document")
			assert.Equal(t, "1", n.Read("tree/a"))
			s := n.State()
			assert.Equal(t, cured, state.NewBackoff(time.Minute, 0).Parked(s.Attempt(state.Attempt.Followed).Move))
		})
	}
}

func TestThrottlingCountsAsReadable(t *testing.T) {
	n := newNode(t, "")
	fromStack(n, "default")
	n.Cloud.Put("Node", n.document("1"))
	n.once(0)
	n.Cloud.Put("Node", fmt.Sprintf(`{"AWS::CloudFormation::Init": {"config": {"commands": {"a":
		{"cwd": %q, "command": "touch begun; until test -e go; do sleep 0.02; done"}}}}}`, n.Dir))
	pass := n.Start("cfn-hup", "--no-daemon")
	n.Eventually("the update to begin", func() bool { return exists(n.Node, "begun") })
	n.Cloud.Fail(fakecloud.CloudFormation, slices.Repeat([]fakecloud.Fault{fakecloud.Throttle}, 10)...)
	n.Write("go", "")
	pass.Exit()
	n.is("ok")
}

func exists(n *clitest.Node, name string) bool {
	_, err := os.Lstat(n.Path(name))
	return err == nil
}

func TestTheLoopFinishesAnUndoThatWasKilledWithoutItsDocument(t *testing.T) {
	n := newNode(t, updating)
	n.boot(files("a", "1"))
	n.publish(files("a", "2", "b", "2"), failing, `"undo": {"z": "mkdir $NODE/begun || exit 0; exec sleep 600"}`)
	pass := n.Start("cfn-hup", "--no-daemon")
	n.Eventually("the undo to begin", func() bool { return exists(n.Node, "begun") })
	pass.Stop(syscall.SIGKILL)
	n.remove("node.json")
	n.loop()
	n.Eventually("the undo to end", func() bool { return strings.Contains(n.Run("status").Stdout, "Undone:") })
	n.has("a")
	assert.Equal(t, "1", n.Read("tree/a"))
	assert.Equal(t, []string{"undone", "interrupted", "failed"}, n.outcomes())
}

func TestChecksThatWereCutOffAreRunAgainWithoutTheSteps(t *testing.T) {
	n := newNode(t, updating)
	n.boot(files("a", "1"))
	n.publish(`"commands": {"a": {"command": "echo step >> $NODE/configs.runs"}}`, `"checks": {"c": {"command": "mkdir $NODE/begun || exit 0; exec sleep 600"}}`)
	pass := n.Start("cfn-hup", "--no-daemon")
	n.Eventually("the check to begin", func() bool { return exists(n.Node, "begun") })
	pass.Stop(syscall.SIGKILL)
	status := n.passed()
	assert.Equal(t, "ok", status.State, status.Error)
	n.ran("step")
}

func TestAChangeToOtherConfigsRunsNothingEvenDuringAPause(t *testing.T) {
	n := newNode(t, updating)
	document := func(other, more string) {
		n.Write("node.json", `{`+more+`"AWS::CloudFormation::Init": {"configSets": {"default": ["ours"], "gpu": ["other"]},
			"ours": {"commands": {"a": {"command": "echo ours >> $NODE/configs.runs"}}}, "other": {`+files("a", other)+`}}}`)
	}
	document("1", "")
	n.once(0)
	first := n.Status().AppliedVersion
	n.Expect(0, "pause")
	document("2", "")
	assert.NotEqual(t, first, n.passed().AppliedVersion)
	n.ran("ours")
	n.Expect(0, "resume")
	document("2", `"release": 2, `)
	n.pass()
	n.ran("ours ours")
}
