// Package model puts a node through random work and faults, keeps the truth on the side, and checks
// that the node never calls itself ok or current when it is not.
package model

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/hpc-agent/hpc-agent/internal/testkit/clitest"
	"github.com/hpc-agent/hpc-agent/internal/testkit/faketimer"
)

var (
	seeds = flag.Int("seeds", 4, "nodes to try")
	steps = flag.Int("steps", 30, "steps for each")
	reach = flag.Bool("reach", false, "build the binary with -cover, and log how much of the core the nodes have reached")
)

func TestMain(m *testing.M) {
	// Modes stand in for a full disk, so they must bind root's commands too.
	if os.Geteuid() == 0 {
		if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, unix.CAP_DAC_OVERRIDE, 0); errno != 0 {
			fmt.Println("SKIP: root cannot give up its right to write anywhere:", errno)
			return
		}
	}
	m.Run()
}

func TestOKAndCurrentAreNeverFalse(t *testing.T) {
	counters := t.TempDir()
	if *reach {
		t.Setenv(clitest.CoverVariable, "./internal/state,./internal/change,./internal/gate,./internal/status,./hup/internal/feed,./hup/internal/hooks,./hup/internal/timer")
	}
	t.Run("nodes", func(t *testing.T) { tryNodes(t, counters) })
	if *reach {
		t.Log("\n" + clitest.Tool(t, ".", "go", "tool", "covdata", "percent", "-i", counters))
	}
}

func tryNodes(t *testing.T, counters string) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			n := newNode(t, rand.New(rand.NewPCG(uint64(seed), 12)), counters)
			for step := range *steps {
				n.step()
				n.check()
				if step%10 == 9 {
					n.heal()
					require.True(t, n.check(), "with every fault mended the node must be ok and current, after:\n%s", n.story())
					n.checkHealed()
				}
			}
			n.reporter.Stop(syscall.SIGTERM) // a killed process writes no counters
		})
	}
}

type report struct{ State, Detail, Error string }

func (n *node) report() report {
	var fleet struct{ Nodes []report }
	n.Run("fleet", "status", "--json").Decode(n.T, &fleet)
	return append(fleet.Nodes, report{})[0]
}

// check reports whether the node claims to be both ok and current.
func (n *node) check() bool {
	var status clitest.Status
	var said report
	// A kill or damage reaches the report on the loop's next tick. No look in between may be false either.
	n.Eventually("status and the report to agree, after:\n"+n.story(), func() bool {
		status, said = n.Status(), n.report()
		if status.State == "ok" {
			require.Empty(n.T, n.whyNotOK(), "status says ok, after:\n%s", n.story())
		}
		if said.State == "current" {
			require.Empty(n.T, n.whyNotCurrent(), "the report says current, after:\n%s", n.story())
		}
		first, _, _ := strings.Cut(status.Error, "\n")
		return (status.Error != "") == (said.State == "failed") && (said.State != "current" || status.State == "ok") &&
			strings.HasPrefix(said.Error, first[:min(len(first), 40)])
	})
	return status.State == "ok" && said.State == "current"
}

func (n *node) checkHealed() {
	require.False(n.T, n.reserved(), "the hold must be released, after:\n%s", n.story())
	if n.trigger != "" && !n.forgiven["cluster"] {
		// An update may be rolled back before Chef has ever run.
		require.Equal(n.T, n.trigger, cmp.Or(n.has("cluster"), faketimer.Launched), "after:\n%s", n.story())
	}
}

func (n *node) story() string { return strings.Join(n.log, "\n") }
