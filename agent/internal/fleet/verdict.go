package fleet

import (
	"cmp"
	"slices"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/metadata"
	"github.com/hpc-agent/hpc-agent/internal/status"
)

// verdict is what one node's report shows of a candidate that it is to have.
type verdict int

const (
	// left is a node that no longer takes part, through no fault of the candidate.
	left verdict = iota
	// unheard is one whose fate cannot be told while the storage may be at fault.
	unheard
	notBegun
	deferred
	applying
	rebooting
	soaking
	// proved has run the change, and has been well since.
	proved
	// spared had nothing to run, or may not reboot. ill was so beforehand. Neither vouches for anything.
	spared
	ill
	// vanished went silent or shut down unasked.
	vanished
	failed
)

// pending reports whether the node has more to show.
func (v verdict) pending() bool { return v >= unheard && v <= soaking }

// finding is a verdict on a node. The reason is for one that has left, vanished or failed.
type finding struct {
	NodeStatus
	verdict verdict
	reason  string
}

const (
	// soakPolls is the default soak, in the node's own polls.
	soakPolls = 3
	// leastPatience is for nodes that poll every second or so, where a slow write would pass for silence.
	leastPatience = 10 * time.Second
)

// Rules are what a person may choose of how a rollout is judged.
type Rules struct {
	// MaxFailed is how many nodes may fail. A share is of the nodes in the waves so far.
	MaxFailed Size
	// Soak is how long a node must stay well on the candidate. Nil is soakPolls, and nothing in the last wave.
	Soak *time.Duration
}

// look is a rollout and its reports at one moment. Its methods do no I/O, and read no clock.
type look struct {
	Rules
	*change
	// r shares no memory with the file that was read, and becomes the next one.
	r   metadata.Rollout
	now time.Time
	// clear is for how long the publisher has been reading the storage without a fault.
	clear time.Duration
	// nodes are the document's followers, in order, and witnesses those that report at each poll.
	nodes, witnesses []*NodeStatus
	byID             map[string]*NodeStatus
	longestInterval  time.Duration
}

func seconds(s float64) time.Duration {
	const longest = 1e9 // a report may say anything
	return time.Duration(min(max(s, 0), longest) * float64(time.Second))
}

// patience is how long a node with this interval may take to be heard from.
func patience(interval time.Duration) time.Duration {
	return max(time.Duration(missedReports*float64(interval)), leastPatience)
}

func (n *NodeStatus) patience() time.Duration { return patience(seconds(n.report.Interval)) }

// failedOn reports whether a version has failed or killed the node, in this rollout or an earlier one.
func (n *NodeStatus) failedOn(version string) bool {
	r := n.report
	onTrial := r.Trial && r.Seen == version && !r.Held
	return n.reportsFailure(version) || onTrial && !n.Live() && !r.PoweredDown
}

// reportsFailure reports whether the node says that a version has failed, in its update or on trial afterwards.
func (n *NodeStatus) reportsFailure(version string) bool {
	r := n.report
	return r.FailedOn == version || r.Trial && r.Applied == version && r.Seen == version && r.Error != ""
}

func (l *look) find(id string) finding {
	if n := l.byID[id]; n != nil {
		found := finding{NodeStatus: *n}
		found.verdict, found.reason = l.judge(n)
		return found
	}
	absent := NodeStatus{ID: id, report: new(status.Report)}
	switch {
	case !l.r.IsCanary(id):
		return finding{absent, left, status.Gone}
	case l.clear > patience(l.longestInterval):
		return finding{absent, vanished, "its report vanished after it was given the update"}
	}
	return finding{NodeStatus: absent, verdict: unheard}
}

func (l *look) judge(n *NodeStatus) (verdict, string) {
	r, candidate, canary := n.report, l.r.Candidate.Version(), l.r.IsCanary(n.ID)
	_, excused := slices.BinarySearch(l.r.LeftOut, n.ID)
	switch {
	case excused && !canary:
		return left, cmp.Or(n.unfit(), failedBeforehand)
	case n.reportsFailure(candidate):
		return failed, n.Error
	case n.Detail == Rebooting:
		return rebooting, ""
	case !r.RebootBy.IsZero() && r.At.After(r.RebootBy):
		return failed, n.Error
	case !r.RebootBy.IsZero() && n.began && !r.PoweredDown:
		return l.unlessOutage(n, failed, notBack)
	case !n.Live():
		return l.judgeAbsent(n, canary)
	case r.Applied == "" && r.Seen == "" && r.FailedOn == "" && l.r.Everyone():
		return left, "" // it is booting, and a cluster that keeps growing always has such a node
	case r.Error != "" && r.Seen == "":
		// It cannot read the document. That is its own fault only if it lasts while the publisher can.
		if min(seconds(r.Steady), l.clear) > n.patience() {
			return failed, n.Error
		}
		return unheard, ""
	case r.Error != "" && !excused:
		return failed, n.Error
	case n.Detail == status.NoHook && n.Applied != "" && (!l.r.Everyone() || n.State == Behind): // a new node may never have had any
		return failed, "it no longer follows the document"
	}
	return l.judgeProgress(n, canary)
}

func (l *look) judgeAbsent(n *NodeStatus, canary bool) (verdict, string) {
	switch {
	case n.report.PoweredDown:
		return left, "powered down"
	case n.Detail == status.Gone && n.began:
		return vanished, "it shut down after it began the update"
	case n.Detail == status.Gone, !n.began && !canary:
		return left, n.Detail
	case n.began:
		return l.unlessOutage(n, vanished, "it fell silent after it began the update")
	}
	// It may have begun, and died before its report was out.
	return l.unlessOutage(n, vanished, "it fell silent after it was given the update")
}

// unlessOutage counts a node's silence only if another node has been reporting all the while. Where none has been
// asked to, the publisher's own reads are all that there is to go by.
func (l *look) unlessOutage(n *NodeStatus, v verdict, reason string) (verdict, string) {
	heard := func(w *NodeStatus) bool {
		return w.ID != n.ID && min(w.Reported.Sub(n.Reported), seconds(w.report.Steady)) > n.patience()
	}
	asked := false
	for id := range l.r.Called {
		w := l.byID[id]
		asked = asked || id != n.ID && w != nil && w.Detail != status.Gone
	}
	if slices.ContainsFunc(l.witnesses, heard) || !asked && min(l.clear, l.now.Sub(n.Reported)) > n.patience() {
		return v, reason
	}
	return unheard, ""
}

func (l *look) judgeProgress(n *NodeStatus, canary bool) (verdict, string) {
	r, candidate := n.report, l.r.Candidate.Version()
	whole := r.Partial == "" || r.Ill && n.Detail != status.Applying
	done := r.Applied == candidate && !r.Held && whole || r.Seen == candidate && r.NeedsReboot
	switch {
	case done && r.Stopped:
		return unheard, ""
	case done && r.Skipped && !canary:
		return spared, ""
	case done && l.soakLeft(n) > 0:
		return soaking, ""
	case done && r.Ill:
		return ill, ""
	case done && (r.Skipped || r.NeedsReboot):
		return spared, ""
	case done:
		return proved, ""
	case r.Seen == candidate && (r.Held || n.Detail == status.Paused):
		return deferred, ""
	case r.Applied == "" && l.r.Everyone():
		return left, ""
	case n.Detail == status.Applying:
		return applying, ""
	case !canary && r.Seen != candidate && min(l.clear, l.now.Sub(l.r.Widened)) > n.patience():
		return left, "it has not looked at the document" // it died a while ago, and is not yet silent
	}
	return notBegun, ""
}

// soakLeft goes by how long the node itself has found that it is well, so only a report from after the soak ends it.
func (l *look) soakLeft(n *NodeStatus) time.Duration {
	soak := soakPolls * seconds(n.report.Interval)
	if l.Soak != nil {
		soak = *l.Soak
	}
	if !l.r.Watching(n.ID).Trial || n.report.Interval == 0 {
		return 0
	}
	return soak - seconds(n.report.Steady)
}
