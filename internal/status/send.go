package status

import (
	"cmp"
	"context"
	"math"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/hpc-agent/hpc-agent/internal/cloud/sharedstore"
	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/text/fault"
)

// sender keeps up to date what others see of one node: its report in the folder, and its metrics file.
type sender struct {
	node *node.Node
	log  *zap.SugaredLogger
	// reports and metrics say which of the two.
	reports, metrics bool

	location string
	folder   sharedstore.Folder
	// lastID is that of the report that the folder is known to hold.
	lastID string
	// leaving says that the machine is going down.
	leaving bool
	// blind writes without looking whether the folder has the report already.
	blind  bool
	streak streak
	// outputFailure is why the last Output could not be stored, or "".
	outputFailure string
}

func newSender(n *node.Node) sender {
	return sender{node: n, log: n.Logs.Agent, reports: n.Settings.WritesReports(), metrics: n.Settings.MetricsFile != ""}
}

// open follows the folder, which moves if a login node mounts its share after the loop has started.
func (s *sender) open() (err error) {
	settings := s.node.Settings
	if location := Folder(settings); location != s.location {
		if err := CheckApart(settings, settings.Metadata); err != nil {
			return err
		}
		if s.folder, err = sharedstore.OpenFolder(location, s.node.Access().Access); err == nil {
			s.location = location
		}
	}
	return err
}

// send judges the node and stores the status. One process does so at a time, or an older status could land last.
// The error is the report's. The metrics file warns of its own, and is tried again with the next status.
func (s *sender) send(ctx context.Context, problem error) (Status, error) {
	waiting, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	// Without the lock, as on a read-only disk, a report is still better than none.
	if release, err := s.node.Files.ReportLock.Wait(waiting, nil); err == nil {
		defer release()
	}
	if file := s.node.Settings.File; problem == nil && file != "" {
		_, _, problem = config.Load(config.Options{File: file, AtBoot: true, FileOnly: true}) // as status would find it
	}
	status := observe(ctx, s.node, problem, true)
	if status.oldLoop {
		return status, nil // it reports for itself
	}
	// Side by side, so that neither waits for the other's storage.
	var beside sync.WaitGroup
	defer beside.Wait()
	if s.metrics {
		beside.Go(func() { keepMetrics(ctx, s.node, status) })
	}
	if !s.reports {
		return status, nil
	}
	status.busy = status.hasJob()
	report, last := status.report(ctx, s.node), s.last()
	report.follow(last, status.Seen.Candidate)
	if s.leaving || statefile.Exists(s.node.Files.Leaving) && s.node.ShuttingDown(ctx) {
		return status, s.leave(ctx, status, report)
	}
	report.Steady = s.streak.extend(report).Seconds()
	err := s.store(ctx, status, report)
	if err != nil {
		s.streak = streak{}
	} else if last.ID != "" && last.ID != report.ID {
		_ = s.folder.Remove(ctx, reportName(last.ID)) // the node has learnt its real id, or has a new name
	}
	return status, err
}

// last is the report that any process last sent from this node, or the zero Report.
func (s *sender) last() Report {
	report, _ := reportRecord(s.node.Files.LastReport).Load()
	report.ID = cmp.Or(report.ID, s.lastID)
	return report
}

// leave takes a sound node's report away. Any other stays as gone, since the node's disk may be about to
// vanish with the cause. So does one that a rollout is watching: its candidate may be what is taking the node down.
func (s *sender) leave(ctx context.Context, status Status, report Report) error {
	inRollout := status.Seen.Watch.Called || status.Seen.Candidate && !status.Held
	if status.Failure != "" || status.Partial != "" || inRollout || !report.RebootBy.IsZero() {
		report.Detail, report.PoweredDown = Gone, inRollout && poweringDown(ctx, s.node)
		return s.store(ctx, status, report)
	}
	_ = os.Remove(s.node.Files.LastReport)
	if err := s.open(); err != nil {
		return err
	}
	return s.folder.Remove(ctx, reportName(report.ID))
}

// store writes the report unless the folder has it already, from this very period of its refresh.
func (s *sender) store(ctx context.Context, status Status, report Report) error {
	if err := s.open(); err != nil {
		return err
	}
	name, period := reportName(report.ID), time.Duration(math.Round(report.Refresh*float64(time.Second)))
	file := reportRecord(name)
	// Whichever process wrote last has left a copy. Only a sender's first look checks it against the folder.
	copied := s.node.Files.LastReport
	holds := func(text []byte) bool {
		found, err := file.Decode(text)
		return err == nil && !s.blind && found.same(report) && samePeriod(found.At, report.At, period)
	}
	text, _ := statefile.ReadFile(copied)
	if holds(text) && s.lastID != "" {
		return nil
	} else if holds(text) || len(text) == 0 && !s.blind {
		text, _ = s.folder.Get(ctx, name)
	}
	if !holds(text) {
		_ = os.Truncate(copied, 0)
		outputErr := s.storeOutput(ctx, status, report) // first, so that whoever sees the failure finds its output
		var err error
		if text, err = file.Encode(report); err == nil {
			err = s.folder.Put(ctx, name, text)
		}
		if err != nil {
			return err
		}
		s.warnOfOutput(outputErr)
	}
	if s.lastID = report.ID; statefile.MakeDir(filepath.Dir(copied), 0o755) == nil {
		_ = os.WriteFile(copied, text, 0o600)
	}
	return nil
}

// warnOfOutput speaks once of each cause. The output is tried again with the next report.
func (s *sender) warnOfOutput(err error) {
	switch {
	case err == nil:
		s.outputFailure = ""
	case fault.Steady(s.outputFailure, err.Error()) != s.outputFailure:
		s.log.Warnf("The report was written, but %v", err)
		s.outputFailure = err.Error()
	}
}

// samePeriod counts periods from the epoch, as the loop's ticks do.
func samePeriod(a, b time.Time, period time.Duration) bool {
	return !a.IsZero() && a.UnixNano()/int64(period) == b.UnixNano()/int64(period)
}

// ReportOnce is for a command whose work begins, waits or ends. A failure costs only a warning.
func ReportOnce(ctx context.Context, n *node.Node, problem error) {
	if !n.Settings.PublishesStatus() {
		return
	}
	stopped := fault.Stopped(ctx)
	// A timeout is worth reporting too.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 8*time.Second)
	defer cancel()
	once := newSender(n)
	once.leaving = stopped && n.ShuttingDown(ctx)
	if _, err := once.send(ctx, problem); err != nil {
		n.Logs.Agent.Warnf("Could not write this node's report: %v", err)
	}
}

// Probe tells whether the node can write its report, by bringing that up to date.
func Probe(ctx context.Context, n *node.Node) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	_, err := (&sender{node: n, log: n.Logs.Agent, reports: true, blind: true}).send(ctx, nil)
	return err
}
