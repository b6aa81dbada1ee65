package fleet_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/agent/internal/fleet"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/status"
	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/fakecloud"
)

func TestWavesWidenAndEndAsAPlainDocument(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		s := newScripted(c, 11)
		publisher, first := s.roll("--waves", "1,1%,10%,50%,100%", "-m", "second")
		assert.Equal(t, []int{1, 2, 6}, first.Sizes, "shares round up, and a wave that adds nobody is left out")

		fleetNow := s.status()
		assert.Equal(t, &fleet.Rollout{Stable: s.stable, Candidate: s.candidate, Wave: 1, Waves: 4, Since: first.Since, Unproved: []string{"Resources.Node.Metadata.version"}}, fleetNow.Rollout)
		assert.Len(t, s.status("--state", "waiting-for-wave").Nodes, 10)
		assert.Regexp(t, "Stable: +"+s.stable+"\nCandidate: "+s.candidate+"\nWave: +1 of 4, since 2", s.Expect(1, "fleet", "status", "--check").Stdout)

		earlier := first.Members
		for wave, size := range first.Sizes {
			members := s.awaitWave(wave + 1).Members
			assert.Len(t, members, size)
			assert.Subset(t, members, earlier)
			s.apply(members...)
			earlier = members
		}
		s.awaitWave(4)
		s.says("booting", status.Report{Detail: status.Applying, Partial: "init is running"})
		for i := range 11 {
			s.apply(fmt.Sprint("n", i))
		}
		require.Zero(t, publisher.Exit(), publisher.Output())
		assert.Equal(t, "{\n  \"version\": \"2\"\n}\n", s.sharedText())
		assert.Nil(t, s.status().Rollout)
		assert.Equal(t, []string{"published", "published"}, s.outcomes())
		assert.Contains(t, s.Expect(0, s.publishing("2", "--waves", "1")...).Stdout, "Unchanged")
	})
}

func TestASoakOfZeroIsNone(t *testing.T) {
	t.Parallel()
	for _, zero := range []string{"0", "0s"} {
		s := newScripted(onFiles(t), 1)
		s.apply("n0")
		assert.NotContains(t, s.Expect(0, s.publishing("2", "--waves=1", "--soak", zero)...).Stderr, "soaking")
		s.Expect(2, s.publishing("3", "--waves=1", "--soak=-1s")...)
	}
}

func TestWhatCountsAsAFailure(t *testing.T) {
	t.Parallel()
	for want, happen := range map[string]func(*scripted, *clitest.Process){
		"no mount on <node>": func(s *scripted, _ *clitest.Process) { s.fail("n0") },
		"it fell silent after": func(s *scripted, _ *clitest.Process) {
			s.says("n0", status.Report{Applied: s.stable, Detail: status.Applying, Partial: "hook a is running"})
			s.silence("n0")
		},
		"it shut down after": func(s *scripted, _ *clitest.Process) {
			s.says("n0", status.Report{Applied: s.candidate, Detail: status.Gone})
		},
		"its report vanished": func(s *scripted, publisher *clitest.Process) {
			s.apply("n0")
			s.awaitOutput(publisher, "soaking")
			s.withdraw("n0")
		},
		"it has not come back from its reboot": func(s *scripted, publisher *clitest.Process) {
			at := time.Now().Add(-5 * time.Hour) // its clock is wrong
			s.says("n0", status.Report{Seen: s.candidate, Detail: status.Gone, At: at, Evidence: status.Evidence{RebootBy: at.Add(30 * time.Minute)}})
			s.awaitOutput(publisher, "rebooting: n0")
			s.awaitDetail("n0", fleet.Rebooting)
			s.silence("n0")
		},
		"it no longer follows the document": func(s *scripted, _ *clitest.Process) {
			s.says("n0", status.Report{Applied: s.candidate, Seen: s.candidate, Detail: status.NoHook})
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			s := newScripted(onFiles(t), 3)
			before := s.sharedText()
			publisher, first := s.roll("--canary", "HOST-N0", "--soak", "1h")
			require.Equal(t, []string{"n0"}, first.Members)
			happen(s, publisher)
			assert.Equal(t, 1, publisher.Exit())
			assert.Contains(t, publisher.Output(), "Failed on 1: "+want)
			assert.Equal(t, before, s.sharedText())
			assert.Equal(t, []string{"failed", "published"}, s.outcomes())
		})
	}
}

func TestAWaveNeedsHalfOfItsNodesCurrent(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 4)
	publisher, _ := s.roll("--canary", "n0,n1,n2")
	s.apply("n0")
	s.says("n1", status.Report{Applied: s.stable, Seen: s.candidate, Held: true, Detail: status.Deferred})
	s.awaitOutput(publisher, "1/3 nodes: not begun: n2")
	s.says("n2", status.Report{Applied: s.stable, Seen: s.candidate, Held: true, Detail: status.Paused})
	s.awaitOutput(publisher, "1/3 nodes: kind Resources.Node.Metadata.version waits for n2")
	s.says("n2", status.Report{Applied: s.stable, Detail: status.Applying, Partial: "hook a is running"})
	s.awaitOutput(publisher, "1/3 nodes: applying: n2")
	s.awaitWave(1)
	s.apply("n2")
	s.awaitWave(2)
	s.apply("n3")
	require.Zero(t, publisher.Exit())
	assert.Contains(t, publisher.Output(), "yet to apply it:\n  n1\n")
}

func TestNodesThatWereUnfitAreLeftOutAndNamed(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 2)
	s.says("broken", status.Report{Applied: s.stable, Seen: s.stable, Error: "no mount"})
	s.says("dead", status.Report{Applied: s.stable})
	s.silence("dead")
	s.says("hookless", status.Report{Applied: s.stable, Detail: status.NoHook})
	other := s.Write("other/metadata.json", "{}")
	s.Write("share/reports/foreign.json", fmt.Sprintf(`{"version": 1, "data": {"id": "foreign", "document": %q}}`, other))
	assert.Contains(t, s.Expect(2, s.publishing("2", "--canary", "broken")...).Stderr, "broken cannot take part: failed beforehand")

	publisher, first := s.roll("--waves", "5")
	s.apply(first.Members...)
	assert.Equal(t, []string{"n0", "n1"}, s.awaitMembers(1, 2))
	s.apply("n0", "n1")
	require.Zero(t, publisher.Exit(), publisher.Output())
	for _, named := range []string{"(failed beforehand):\n  broken", "(silent):\n  dead", "(nothing applies changes):\n  hookless"} {
		assert.Contains(t, publisher.Output(), "Left out "+named)
	}
	assert.NotContains(t, publisher.Output(), "foreign")
}

func TestOnlyTheDocumentsOwnNodesAreInItsWaves(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 1)
	require.NoError(t, os.Symlink("share", s.Path("link")))
	ours := map[string]string{"n0": s.metadata, "linked": s.Path("link/metadata.json"), "mounted": s.Path("only-on-the-node/metadata.json")}
	for id, document := range ours {
		s.says(id, status.Report{Document: document, Applied: s.stable, Seen: s.stable})
	}
	s.says("twin", status.Report{Document: s.Write("share/twin.json", releaseText("1")), Applied: s.stable, Seen: s.stable})
	s.says("ahead", status.Report{Document: s.Write("share/test.json", releaseText("2")), Applied: s.candidate, Seen: s.candidate})
	s.says("stranger", status.Report{Document: "s3://other/metadata.json", Applied: "abc", Seen: "abc"})

	publisher, first := s.roll("--waves=99")
	s.says(first.Members[0], status.Report{Document: ours[first.Members[0]], Applied: s.candidate, Seen: s.candidate})
	require.Equal(t, []string{"linked", "mounted", "n0"}, s.awaitMembers(1, 3))
	for id, document := range ours {
		s.says(id, status.Report{Document: document, Applied: s.candidate, Seen: s.candidate})
	}
	require.Zero(t, publisher.Exit(), publisher.Output())
	assert.Contains(t, publisher.Output(), "Wave 2 of 2, 3/3 nodes: passed")
	s.Expect(124, "fleet", "wait", "--nodes=4", "--timeout=300ms")
}

func TestAnotherNodeStandsInForACanaryThatProvedNothing(t *testing.T) {
	t.Parallel()
	next := func(s *scripted, earlier ...string) (added string) {
		s.Eventually("a stand-in", func() bool { return len(s.awaitWave(1).Members) > len(earlier) })
		members := slices.DeleteFunc(s.awaitWave(1).Members, func(id string) bool { return slices.Contains(earlier, id) })
		require.Len(s.T, members, 1)
		return members[0]
	}
	t.Run("failed", func(t *testing.T) {
		t.Parallel()
		s := newScripted(onFiles(t), 6)
		publisher, _ := s.roll("--canary", "n0", "--max-failed", "1")
		s.fail("n0")
		s.fail(next(s, "n0"))
		assert.Equal(t, 1, publisher.Exit())
		assert.Contains(t, publisher.Output(), "Failed on 2: no mount on <node>")
	})
	t.Run("powered down", func(t *testing.T) {
		t.Parallel()
		s := newScripted(onFiles(t), 2)
		publisher, _ := s.roll("--canary", "n0")
		s.powerDown("n0")
		s.powerDown(next(s, "n0"))
		s.awaitOutput(publisher, "has no sound, live node to try it")
		s.says("new", status.Report{Applied: s.stable})
		assert.Contains(t, s.awaitMembers(1, 3), "new")
	})
}

func TestAShareOfFailuresIsOfTheNodesReached(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 6)
	publisher, _ := s.roll("--canary", "n0,n1,n2,n3", "--max-failed", "25%")
	s.fail("n0")
	s.apply("n1", "n2", "n3")
	s.awaitWave(2)
	s.fail("n4")
	assert.Equal(t, 1, publisher.Exit())
	assert.Contains(t, publisher.Output(), "Rollout failed in wave 2 of 2")
}

func TestOnlyTheLatestCommandDrives(t *testing.T) {
	onBoth(t, func(t *testing.T, c *cluster) {
		s := newScripted(c, 4)
		first, began := s.roll("--waves", "1,2")
		for _, refused := range [][]string{s.publishing("3"), s.publishing("1"), s.publishing("3", "--waves", "1"), {"fleet", "rollback"}} {
			said := s.Expect(1, refused...).Stderr
			assert.Contains(t, said, "fleet abort")
			assert.NotRegexp(t, ".{81}", said)
		}
		second := s.Start(s.publishing("2", "--waves", "1,2")...)
		assert.Equal(t, 1, first.Exit())
		assert.Contains(t, first.Output(), "taken this rollout over")
		s.awaitOutput(second, "Wave 1 of 3")
		assert.Equal(t, 1, second.Stop(syscall.SIGINT))
		assert.Contains(t, second.Output(), "run the same command")
		s.Expect(124, s.publishing("2", "--waves", "1,2", "--timeout", "500ms")...)
		again := s.awaitWave(1)
		assert.Equal(t, began.Members, again.Members)
		assert.Equal(t, began.Since, again.Since)

		assert.Contains(t, s.Expect(0, "fleet", "status").Stdout, "Driver:    nobody")

		promoted := s.Expect(0, "fleet", "promote")
		assert.Contains(t, promoted.Stdout, "wave 2 of 3")
		assert.Contains(t, promoted.Stderr, "no canary has passed")
		assert.Len(t, s.awaitWave(2).Members, 2)
		third := s.Start(s.publishing("2", "--waves", "1,2")...)
		s.awaitOutput(third, "Wave 2 of 3")
		require.NoError(t, third.Process.Signal(syscall.SIGHUP))
		assert.NotContains(t, s.Expect(0, "fleet", "status").Stdout, "nobody")
		s.Expect(0, "fleet", "abort", "--metadata", s.metadata)
		assert.Equal(t, 1, third.Exit())
		assert.Contains(t, third.Output(), "Rollout aborted in wave 2 of 3")
		assert.Contains(t, s.Expect(1, "fleet", "abort").Stderr, "no rollout")
		assert.Equal(t, []string{"aborted", "published"}, s.outcomes())
	})
}

func TestPromotingAndForcingEndARolloutUnderItsDriver(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 2)
	publisher, _ := s.roll("--waves", "1")
	assert.Contains(t, s.Expect(0, s.publishing("3", "--force")...).Stderr, "ends the rollout")
	assert.Equal(t, 1, publisher.Exit())
	assert.Contains(t, publisher.Output(), "Another publish ended")

	publisher, _ = s.roll("--waves", "1")
	s.Expect(0, "fleet", "promote")
	var result fleet.Publication
	s.Expect(0, "fleet", "promote", "--json").Decode(t, &result)
	assert.Equal(t, fleet.Published, result.Rollout.Outcome)
	assert.Zero(t, publisher.Exit())
	assert.Equal(t, []string{"published", "published", "replaced", "published"}, s.outcomes())
}

func TestAPublisherThatKeepsRunningWaitsForTheRollout(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 2)
	s.roll("--waves", "1")
	steady := s.Start(s.publishing("3", "--interval", "100ms")...)
	s.awaitOutput(steady, "nothing was published: a rollout")
	s.awaitWave(1)
	s.Expect(0, "fleet", "abort")
	s.awaitOutput(steady, "Published version "+versionOf(t, "3"))
	s.Expect(2, s.publishing("3", "--interval", "1m", "--force")...)
}

func TestWavesAreRefusedWhereTheyCannotWork(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	assert.Contains(t, c.Expect(1, c.publishing("2", "--waves", "1")...).Stderr, "publish once with --all")
	s := newScripted(c, 0)
	assert.Contains(t, s.Expect(1, s.publishing("2", "--waves", "1")...).Stderr, "no sound, live node")
	s.says("node-a", status.Report{Applied: s.stable})

	before := s.Stamp("share")
	for flags, want := range map[string]string{
		"--waves=0": "no nodes", "--waves=ten": "neither", "--waves=150%": "neither", "--waves=1.5": "neither", "--waves=NaN%": "neither",
		"--waves=50%,10%": "includes those before", "--waves=": "empty", "--canary=": "empty", "--canary=node-b": `did you mean "node-a"`,
		"--soak=1m --interval=1m": "needs --waves", "--waves=1 --all": "none of the others", "--waves=1 --max-failed=-1": "neither", "--waves=1 --interval=1m": "--interval", "--to=": "--to takes",
	} {
		assert.Contains(t, s.Expect(2, s.publishing("2", strings.Fields(flags)...)...).Stderr, want, flags)
	}
	s.Cloud.PutResource("Node", fakecloud.Resource{Status: "UPDATE_IN_PROGRESS"})
	assert.Contains(t, s.Expect(1, append(s.fromStack("Node"), "--waves=1")...).Stderr, "still working")
	s.Setenv(node.PassVariable + "=" + s.Dir)
	assert.Contains(t, s.Expect(2, s.publishing("2", "--waves=1")...).Stderr, "from a hook")
	assert.Equal(t, before, s.Stamp("share"))
}

func TestAStackIsRestoredByteForByte(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 2)
	s.release("<a & b>")
	before := s.sharedText()
	s.Publish("2")
	publisher := s.Start(append(s.fromStack("Node"), "--waves=1")...)
	s.awaitOutput(publisher, "never stage ParallelCluster's own updates")
	s.Expect(0, "fleet", "abort")
	assert.Equal(t, before, s.sharedText())
}

func TestAStoreWithoutConditionalWritesIsWarnedOf(t *testing.T) {
	t.Parallel()
	c := onS3(t)
	c.s3.Refuse(func(r *http.Request) (int, string) {
		if r.Method == http.MethodPut && r.Header.Get("If-Match")+r.Header.Get("If-None-Match") != "" {
			return http.StatusNotImplemented, "NotImplemented"
		}
		return 0, ""
	})
	s := newScripted(c, 1)
	assert.Empty(t, s.Expect(0, s.publishing("1b")...).Stderr)
	s.apply("n0")
	assert.Contains(t, s.Expect(0, s.publishing("2", "--waves=1")...).Stderr, "no locks or conditional writes")
	assert.Len(t, s.entries(), 3)
}

func TestADriverSitsOutTheStorage(t *testing.T) {
	t.Parallel()
	s := newScripted(onS3(t), 2)
	publisher, _ := s.roll("--canary=n0")
	s.s3.Refuse(func(r *http.Request) (int, string) {
		if r.Method == http.MethodPut {
			return http.StatusForbidden, "AccessDenied"
		}
		return 0, ""
	})
	s.fail("n0")
	s.awaitOutput(publisher, "AccessDenied")
	s.s3.Refuse(nil)
	assert.Equal(t, 1, publisher.Exit())
	assert.Equal(t, 1, strings.Count(publisher.Output(), "warning:"), publisher.Output())
	assert.Equal(t, []string{"failed", "published"}, s.outcomes())
}

func TestEveryReaderTakesItsOwnSideOfARollout(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Write("share/metadata.json", fixture(t, "v1/rollout.json"))
	for id, want := range map[string]string{"canary": "2", "other": "1"} {
		n := c.node(id, ":")
		assert.Equal(t, want+"\n", n.Expect(0, "cfn-get-metadata", "-k", "version").Stdout)
		for _, init := range [][]string{{"cfn-init"}, {"cfn-init", c.metadata}, {"once", "--skip=install,hooks", "--metadata", c.metadata}} {
			n.Expect(0, init...)
		}
		assert.Equal(t, strings.Repeat(want+"\n", 3), n.Read("applied"))
		note := map[string]string{"1": "this node stays on", "2": "this node is in it"}[want]
		planned := n.Expect(0, "plan", "--strict")
		assert.Contains(t, planned.Stdout, "echo "+want)
		assert.Contains(t, planned.Stderr, note)
		assert.Contains(t, n.Run("doctor", "--json").Stdout, note)
	}
	assert.Contains(t, c.Expect(2, "fleet", "publish", "--file", c.metadata, "--to", c.Path("copy.json")).Stderr, "holds a rollout")

	for _, damage := range [][2]string{{`"Wave": 1`, `"Wave": 9`}, {`"Candidate"`, `"Other"`}, {"rollout-1", "rollout-2"}} {
		c.Write("share/metadata.json", strings.Replace(fixture(t, "v1/rollout.json"), damage[0], damage[1], 1))
		assert.Regexp(t, "damaged|upgrade", c.Expect(1, "cfn-get-metadata").Stderr)
	}
}

// member is a real node that no busy machine makes silent.
func (c *cluster) member(id, script string) *clitest.Node {
	n := c.node(id, script)
	n.Write("config.yaml", strings.Replace(n.Read("config.yaml"), "safety_interval: 1s", "safety_interval: 24h", 1))
	return n
}

func TestANodeOutsideTheWaveOnlyReadsOnceATick(t *testing.T) {
	t.Parallel()
	c := onS3(t)
	c.Expect(0, c.publishing("1")...)
	canary, other := c.member("canary", ":"), c.member("other", ":")
	other.Setenv("AWS_ACCESS_KEY_ID=OTHER")
	run(c.member("called-1", ":")) // two are asked to witness that the storage works
	run(c.member("called-2", ":"))
	run(canary)
	run(other)
	c.wait(4)
	other.AwaitSettled()
	other.AwaitTicks(2)
	quiet := other.Stamp("lib", "log")

	var requests atomic.Int32
	c.s3.Refuse(func(r *http.Request) (int, string) {
		if strings.Contains(r.Header.Get("Authorization"), "OTHER/") {
			requests.Add(1)
		}
		return 0, ""
	})
	before := other.Loops()[0].Ticks
	publisher := c.Start(c.publishing("2", "--canary=canary", "--soak=1h")...)
	c.awaitOutput(publisher, "soaking")
	other.AwaitTicks(5)
	made := int(requests.Load())
	assert.InDelta(t, other.Loops()[0].Ticks-before, made, 3, "only the ticks at either end may be uncounted")
	assert.Equal(t, quiet, other.Stamp("lib", "log"))

	c.Expect(0, "fleet", "promote")
	c.wait(4)
	c.Expect(0, "fleet", "promote")
	require.Zero(t, publisher.Exit())
	for _, n := range []*clitest.Node{canary, other} {
		n.AwaitTicks(3)
		assert.Equal(t, []string{"2"}, n.Runs("update"))
	}
}

func TestACanaryThatShutsDownInGoodHealthIsStillAFailure(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Expect(0, c.publishing("1")...)
	canary := c.member("canary", ":")
	require.NoError(t, os.Chmod(canary.Write("bin/systemctl", "#!/bin/sh\necho stopping\n"), 0o755))
	canary.Setenv("PATH=" + canary.Path("bin") + ":/usr/bin:/bin")
	loop := run(canary)
	c.wait(1)
	publisher := c.Start(c.publishing("2", "--waves=1", "--soak=1h")...)
	c.awaitOutput(publisher, "soaking")
	publisher.Stop(syscall.SIGKILL)
	loop.Stop(syscall.SIGTERM)
	assert.Contains(t, c.Expect(1, c.publishing("2", "--waves=1")...).Stdout, "it shut down after it began the update")
}

func TestAnUpdateThatStopsTheAgentHoldsItsWave(t *testing.T) {
	t.Parallel()
	c := onFiles(t)
	c.Expect(0, c.publishing("1")...)
	canary := c.member("canary", `until [ -e "$NODE/stopped" ]; do sleep 0.05; done`)
	loop := run(canary)
	c.wait(1)
	publisher := c.Start(c.publishing("2", "--waves=1")...)
	c.awaitOutput(publisher, "applying: canary")
	loop.Stop(syscall.SIGTERM)
	canary.Write("stopped", "")
	c.awaitOutput(publisher, "0/1 nodes: not heard from: canary")
	c.awaitWave(1)

	run(canary) // as an update that restarts the service does
	require.Zero(t, publisher.Exit(), publisher.Output())
	assert.Equal(t, []string{"2"}, canary.Runs("update"))
}

func TestEachWaveHasABarOnATerminal(t *testing.T) {
	t.Parallel()
	s := newScripted(onFiles(t), 2)
	s.apply("n0", "n1")
	terminal, screen := openTerminal(t)
	command := s.Command(s.publishing("2", "--waves=1", "--soak=61s")...)
	command.Stderr = terminal
	require.NoError(t, command.Start())
	var text []byte
	for buffer := make([]byte, 4096); !strings.Contains(string(text), " left"); {
		count, err := screen.Read(buffer)
		require.NoError(t, err)
		text = append(text, buffer[:count]...)
	}
	for _, id := range []string{"n0", "n1"} {
		s.says(id, status.Report{Applied: s.candidate, Seen: s.candidate, Evidence: status.Evidence{Steady: 61}})
	}
	require.NoError(t, command.Wait())
	require.NoError(t, terminal.Close())
	rest, _ := io.ReadAll(screen) // it ends with EIO
	text = append(text, rest...)
	assert.Regexp(t, `(?s)█\|\s+Wave 1 of 2, 1/1 nodes: soaking, 1s left.*passed\s*\n.*█\|\s+Wave 2 of 2, 2/2 nodes: passed`, string(text))
	for _, line := range regexp.MustCompile("[\r\n]").Split(string(text), -1) {
		assert.Less(t, len([]rune(line)), 80, line)
	}
}

func openTerminal(t *testing.T) (terminal, screen *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skipf("no pseudo-terminal: %v", err)
	}
	t.Cleanup(func() { _ = screen.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	return terminal, screen
}
