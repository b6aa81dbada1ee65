package timer_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func TestANewNodeOnlyWritesTheCheckpoint(t *testing.T) {
	n := newTimerNode(t)
	n.update("v1")
	n.Write(item, "v1")
	n.start()
	n.expectApplied("v1")
	n.Equal("ok: this node has acknowledged version v1", n.doctor())
}

func TestTheCheckpointIsWrittenLast(t *testing.T) {
	n := newTimerNode(t)
	loop := n.follow()
	n.set(hold)
	n.NoError(n.timer.ShareDNA("v1"))
	n.NoError(n.timer.SetTrigger("v1\n"))
	n.AwaitRuns("chef", "v1")
	n.Empty(n.Read(checkpoint))
	n.unset(hold)
	n.expectApplied("v1", "v1")
	n.Equal("action: begins\n", n.Read(timerLog))
	for line := range strings.Lines(loop.Output()) {
		n.Regexp(`^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} `, line)
	}
}

func TestAnIdleTickStartsAndWritesNothing(t *testing.T) {
	n := newTimerNode(t)
	loop := n.follow()
	n.update("v1")
	n.expectApplied("v1", "v1")
	traces := func() []any {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", loop.Process.Pid))
		n.NoError(err)
		childFaults := strings.Fields(string(stat))[10] // every child that has ended adds to them
		n.NotEqual("0", childFaults)
		return []any{childFaults, n.Stamp("lib", "log", "opt", "run"), loop.Output(), n.reads.Load(), n.Cloud.Count(fakecloud.IMDS)}
	}
	before := traces()
	n.AwaitTicks(10)
	n.Equal(before, traces())
}

func TestASilentFailureIsShownAndParkedAfterFiveRuns(t *testing.T) {
	n := newTimerNode(t)
	n.configure("fleet: {reports: reports}")
	n.Write("reports/.keep", "")
	n.Write("log/chef-client.log", "FATAL: from an earlier run\n")
	n.set(chefFails)
	n.follow()
	n.update("v1")
	status := n.awaitHook("parked")
	n.AwaitTicks(5)
	n.Len(n.timer.ChefRuns(), 5)
	n.Empty(n.Read(checkpoint))
	n.Equal("degraded", status.State)
	n.Contains(status.Error, "DynamoDB has version v0 for this node, not v1")
	n.NotContains(status.Error, "earlier run")
	n.Regexp(`(?s)v1 +failed .* ParallelCluster's update.*FATAL: cannot mount /fsx`, n.Expect(0, "history").Stdout)
	n.Contains(status.Error, "FATAL: cannot mount /fsx")
	n.awaitFleet(`(?s)1 failed.*FATAL: cannot mount /fsx`)

	n.unset(chefFails)
	n.Expect(0, "retry")
	n.expectApplied("v1", slices.Repeat([]string{"v1"}, 6)...)
	n.Regexp(`^[-\d :]+v1 +ok `, n.Expect(0, "history").Stdout)
	n.awaitFleet(`1 current, 0 behind, 0 failed`)
}

func (n *timerNode) awaitFleet(pattern string) {
	n.T.Helper()
	n.Node.Eventually(pattern, func() bool { return regexp.MustCompile(pattern).MatchString(n.Run("fleet", "status").Stdout) })
}

func TestARollbackUndoesAParkedUpdate(t *testing.T) {
	n := newTimerNode(t)
	n.update("v0")
	n.follow()
	n.set(chefFails)
	n.update("v1")
	n.awaitHook("parked")
	n.unset(chefFails)
	n.update("v0")
	n.expectApplied("v0", "v1", "v1", "v1", "v1", "v1", "v0")
}

func TestAFailingActionIsRetriedThoughChefHasAcknowledged(t *testing.T) {
	n := newTimerNode(t)
	n.set(postupdateFails)
	n.update("v1")
	n.start()
	status := n.AwaitStatus("six failures", func(s clitest.Status) bool { return len(s.Hooks) > 0 && s.Hooks[0].Failures > 5 })
	n.Regexp(`(?s)exit status 1.*chef-client.log ends:\nINFO: applying v1\nINFO: Cinc Client Run complete in 1 seconds$`, status.Error)
	n.Empty(n.Read(checkpoint))
	n.unset(postupdateFails)
	n.Equal("v1", n.AwaitSettled().AppliedVersion)
}

func TestTheTimeoutEndsChef(t *testing.T) {
	n := newTimerNode(t)
	n.configure("timeout: 1s")
	n.set(hold)
	n.update("v1")
	n.start()
	n.awaitError("timed out")
	n.Empty(n.Read(checkpoint))
	n.Equal("v0", n.Read(item))
}

func TestWithoutAnItemChefsLogDecides(t *testing.T) {
	for reason, spoil := range map[string]func(*timerNode){
		"has no item":    func(n *timerNode) { n.unset(item); n.script("acknowledge", ":") },
		"not authorized": func(n *timerNode) { n.set(denied) },
	} {
		t.Run(reason, func(t *testing.T) {
			n := newTimerNode(t)
			spoil(n)
			n.set(chefFails)
			n.update("v1")
			n.start()
			n.Contains(n.awaitHook("parked").Error, "Chef has failed")
			n.Empty(n.Read(checkpoint))
			n.unset(chefFails)
			n.Expect(0, "retry")
			n.expectApplied("v1", slices.Repeat([]string{"v1"}, 6)...)
			n.Regexp("^ok: updates go by Chef's log.*"+reason, n.doctor())
		})
	}
}

func TestAnUpdateWithoutEvidenceIsLookedAtAgain(t *testing.T) {
	n := newTimerNode(t)
	n.set(denied)
	n.set(quietChef)
	n.update("v1")
	n.start()
	n.Contains(n.awaitHook("parked").Error, "cannot be read")
	n.Empty(n.Read(checkpoint))
	n.unset(denied)
	n.expectApplied("v1", slices.Repeat([]string{"v1"}, 5)...)
}

func TestARollbackNeedsAnItemThatIsNewerThanItsRun(t *testing.T) {
	n := newTimerNode(t)
	n.update("v0")
	n.follow()
	n.set(chefFails)
	n.update("v1")
	n.awaitHook("parked")
	n.update("v0")
	n.Contains(n.awaitError("Chef has failed").State, "degraded")
	n.awaitHook("parked")

	n.unset(chefFails)
	n.set(quietChef)
	n.Write(itemTime, "2024-01-16 18:59:18 UTC")
	n.Contains(n.Expect(1, "retry").Stdout, "from before the update")
	n.script("acknowledge", `date -u '+%Y-%m-%d %H:%M:%S UTC' | tr -d '\n' >`+itemTime)
	n.Expect(0, "retry")
	n.Equal("v0", n.AwaitSettled().AppliedVersion)
}

func TestTheActionWaitsForTheDNAFile(t *testing.T) {
	n := newTimerNode(t)
	n.follow()
	n.NoError(n.timer.SetTrigger("v1"))
	n.awaitText(hupLog, "has not shared "+n.timer.DNA())
	n.AwaitTicks(3)
	n.Contains(n.Run("status").Stdout, "Waiting:   the head node has not shared")

	// A rollback finds nothing to undo.
	n.NoError(n.timer.SetTrigger("v0"))
	n.expectApplied("v0")
	n.Empty(n.Read(timerLog))

	n.NoError(n.timer.SetTrigger("v2"))
	n.awaitHook("waiting")
	n.NoError(n.timer.ShareDNA("v2"))
	n.expectApplied("v2", "v2")
}

func TestAGuessedDNAFileIsNotAwaitedForEver(t *testing.T) {
	n := newTimerNode(t)
	n.edit(n.timer.Action(), "LATEST_DNA_FILE", "another_name")
	n.edit(n.timer.Paths.DNA(), "ComputeFleetTemplate", "Wrong")
	n.update("v1")
	n.start()
	n.awaitText(hupLog, "Wrong-dna.json")
	n.AwaitTicks(3)
	n.Empty(n.timer.ChefRuns())
	n.EditState(func(s *state.State) {
		s.EditPass(state.TriggerFeed, time.Now(), func(pass *state.Pass) { pass.WaitSince = pass.WaitSince.Add(-time.Hour) })
	})
	n.expectApplied("v1", "v1")
}

func TestATriggerThatOthersCouldWriteIsRefused(t *testing.T) {
	n := newTimerNode(t)
	n.follow()
	// That is the bare mount point of a share which is not mounted.
	n.NoError(os.Chmod(n.Path("opt/shared"), 0o777|os.ModeSticky))
	n.update("v1")
	n.Equal("degraded", n.awaitError("untrusted").State)
	n.AwaitTicks(3)
	n.Empty(n.timer.ChefRuns())
	n.Equal(1, strings.Count(n.Read(hupLog), "untrusted"))
	n.Regexp("^failed: .*untrusted", n.doctor())
	n.NoError(os.Chmod(n.Path("opt/shared"), 0o755))
	n.expectApplied("v1", "v1")
}

func TestAnUnknownLayoutRunsTheTimersOwnScript(t *testing.T) {
	move := func(n *timerNode, from, to, namedIn string) {
		n.NoError(os.Rename(from, to))
		n.edit(namedIn, from, to)
	}
	for name, change := range map[string]func(*timerNode){
		"action":          func(n *timerNode) { move(n, n.timer.Action(), n.Path("opt/scripts/apply"), n.timer.Script()) },
		"script":          func(n *timerNode) { move(n, n.timer.Script(), n.Path("opt/scripts/check"), n.timer.Paths.TimerUnit()) },
		"moved trigger":   func(n *timerNode) { move(n, n.timer.Trigger(), n.Path("opt/update_trigger"), n.timer.Script()) },
		"renamed trigger": func(n *timerNode) { move(n, n.timer.Trigger(), n.Path("opt/shared/wanted"), n.timer.Script()) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newTimerNode(t)
			n.update("v1")
			change(n)
			n.set(hold)
			loop := n.start()
			n.AwaitRuns("chef", "v1")

			// The script has written the checkpoint, so a restart that cut it off would lose the update.
			loop.Stop(syscall.SIGTERM)
			n.start()
			n.AwaitTicks(2)
			n.Equal(1, strings.Count(n.Read(timerLog), "script: begins"))
			n.unset(hold)
			n.awaitText(timerLog, "script: is up to date")
			n.Equal("v1", n.Read(item))
			n.Equal([]string{"v1"}, n.timer.ChefRuns())
			n.Contains(n.doctor(), "failed: this image's layout is not recognised")
		})
	}
}

func TestTheSameProcessFollowsHooksWhichCannotDelayAnUpdate(t *testing.T) {
	n := newTimerNode(t)
	n.Main("role=" + fakecloud.Role)
	n.Hook("site", "while [ -e slow ]; do sleep 0.02; done")
	n.start()
	n.AwaitStatus("both to settle", func(s clitest.Status) bool { return len(s.Hooks) == 2 && s.State == "ok" })
	n.set("slow")
	n.Publish("2")
	n.AwaitRuns("site", "2")
	n.update("v1")
	n.awaitText(checkpoint, "v1")
	n.unset("slow")
	n.AwaitSettled()
	n.Equal([]string{"2"}, n.Runs("site"))
	n.Equal([]string{"v1"}, n.timer.ChefRuns())
}

func TestTheSameProcessFollowsASiteDocument(t *testing.T) {
	n := newTimerNode(t)
	n.configure("metadata: site.yaml\nupdates: {configsets: [default]}")
	publish := func(text string) {
		n.Write("site.yaml", "AWS::CloudFormation::Init: {config: {files: {$NODE/motd: {content: "+text+"}}}}")
		n.awaitText("motd", text)
	}
	n.start()
	publish("first")
	n.update("v1")
	publish("second")
	n.awaitText(checkpoint, "v1")
	n.Len(n.AwaitSettled().Hooks, 2)
}

func TestOnlyAPauseHoldsAnUpdate(t *testing.T) {
	n := newTimerNode(t)
	n.configure("loop: off\nupdates: {when: idle}")
	n.follow()
	n.Expect(0, "pause")
	n.update("v1")
	n.awaitText(hupLog, "The pause is holding ParallelCluster's own update")
	n.Empty(n.timer.ChefRuns())
	n.Expect(0, "resume")
	n.awaitText(checkpoint, "v1")

	n.set(hold)
	n.update("v2")
	n.AwaitRuns("chef", "v1", "v2")
	n.Contains(n.Expect(124, "pause", "--timeout", "50ms").Stderr, "one is still running")
}

func TestLostRecordsRerunNothingThatIsApplied(t *testing.T) {
	for _, version := range []string{"", "v0"} {
		t.Run("trigger-"+version, func(t *testing.T) {
			n := newTimerNode(t)
			n.NoError(n.timer.SetTrigger(version))
			n.follow().Stop(syscall.SIGTERM)
			n.LoseState()
			n.start()
			n.awaitHook("current")
			n.Expect(0, "retry", "--dismiss")
			n.AwaitSettled()
			n.Empty(n.Read(timerLog))
		})
	}
}

func TestABrokenConfigFileStopsNoUpdate(t *testing.T) {
	n := newTimerNode(t)
	n.configure("max_retries: many")
	n.update("v1")
	n.start()
	n.awaitText(checkpoint, "v1")
}

// testdata/v1/timer is a node at v0 on which Chef has failed five times to apply v1.
func TestVersion1RecordsOpenWhole(t *testing.T) {
	n := newTimerNode(t)
	n.NoError(os.CopyFS(n.Path("lib/hpc-agent"), os.DirFS(clitest.Fixture(t, "v1/timer"))))
	n.Write(checkpoint, "v0\n")
	status := n.Status()
	n.Equal([]any{"degraded", "v0", 5}, []any{status.State, status.AppliedVersion, status.Hooks[0].Failures})
	n.Contains(status.Error, "FATAL: cannot mount /fsx")

	// Only the open attempt says that there is anything to undo.
	n.update("v0")
	n.start()
	n.expectApplied("v0", "v0")
	n.NotContains(n.Read(hupLog), "damaged")
	n.NotContains(n.Read(hupLog), "lost")
}
