package timer_test

import (
	"syscall"
	"testing"
	"time"
)

// failAtV2 has Chef apply v1, and then fail at v2 until that is parked. The loop is stopped.
func (n *timerNode) failAtV2() {
	loop := n.follow()
	n.update("v1")
	n.expectApplied("v1", "v1")
	n.set(chefFails)
	n.update("v2")
	n.awaitHook("parked")
	loop.Stop(syscall.SIGTERM)
}

func TestABlankCheckpointEndsNoFailure(t *testing.T) {
	n := newTimerNode(t)
	n.failAtV2()
	n.update("v1")
	n.Write(checkpoint, "\n") // as ParallelCluster's script leaves it after a failure
	n.Expect(1, "retry")
	n.Contains(n.Status().Error, "Chef has failed")
}

func TestAnItemFromBeforeTheClockWasSetBackIsNoEvidence(t *testing.T) {
	n := newTimerNode(t)
	n.failAtV2()
	n.edit(n.Path("run-chef"), "FATAL: ", "")
	n.set(denied)
	n.update("v1")
	n.Expect(1, "retry")

	// The item was dated an hour after that run began, and the clock has now caught up with it.
	n.StepClock(2 * time.Hour)
	n.Write(itemTime, time.Now().Add(-time.Hour).UTC().Format("2006-01-02 15:04:05 MST"))
	n.unset(denied)
	n.Expect(1, "retry")
	n.Contains(n.Status().Error, "from before the update")
}
