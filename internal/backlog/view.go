package backlog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/record"
)

// View is the backlog together with what other records add to it. In it, a job whose process is gone has failed.
type View struct {
	record.Backlog
	// Boot and Init are the steps of the last bootstrap and cfn-init.
	Boot, Init record.Run
	// Unreadable has an error for each of these records that is damaged or from a later release.
	Unreadable []error
	// Unknown is set if no record can tell whether the stages have run.
	Unknown error
	// Noticed are the failures that no process has written down yet.
	Noticed []record.Job
	// Foreign says that a run which the backlog does not know is going on.
	Foreign bool
	// Unsaved says that the disk lacks some of this.
	Unsaved bool
	// stored is false on a node that has no backlog of its own yet.
	stored bool
}

// Load changes nothing. Records that came with a cloned image are left out.
func Load(ctx context.Context, n *node.Node) View { return LoadOwned(n, n.Owner(ctx)) }

// LoadOwned is Load for a caller that has its own way to tell whose a record is.
func LoadOwned(n *node.Node, owns func(statefile.NodeID) bool) View {
	var v View
	// These are written after the backlog, and so are read before it.
	inited := n.Files.LastInit().Exists()
	boot, bootErr := loadRun(n.Files.Boot, owns)
	init, initErr := loadRun(n.Files.Init, owns)
	v.Boot, v.Init = boot, init
	stored, err := loadSettled(n.Files.Backlog)
	if err == nil && owns(stored.Node) {
		v.Backlog, v.Unsaved, v.stored = stored, n.Files.Backlog.Spared(), true
	}
	missing := errors.Is(err, fs.ErrNotExist)
	lost := errors.Is(err, statefile.ErrDamaged) || missing && (boot.Tracked || init.Tracked || inited)
	v.Unreadable = slices.DeleteFunc([]error{bootErr, initErr}, func(err error) bool { return err == nil })
	switch {
	case err != nil && !missing && !lost:
		v.Unknown, v.Unreadable = err, append(v.Unreadable, err)
	case bootErr != nil && v.Stages.Init == "" && (err != nil || errors.Is(bootErr, statefile.ErrNewer)):
		v.Unknown = bootErr
	}
	if lost {
		v.notice(lostBacklog(n))
	}
	if v.Unknown != nil && bootErr != nil || lost && boot.State == "" {
		v.Stages.Init = record.Unknown // or saving this View would make it read as "never"
	}
	v.takeInRuns(n, lost)
	v.takeInUserData(n)
	v.buryDead()
	return v
}

func lostBacklog(n *node.Node) record.Job {
	path := n.Files.Backlog.Path
	return record.Job{
		Work: record.Work{Kind: record.Lost, Source: path}, Optional: true, Started: time.Now(),
		Error: path + " was damaged or deleted, so a failure may be forgotten; check the node, then run `hpc-agent retry --dismiss`",
	}
}

func loadRun(file statefile.Record[record.Run], owns func(statefile.NodeID) bool) (record.Run, error) {
	run, err := file.Load()
	if errors.Is(err, fs.ErrNotExist) || err == nil && !owns(run.Node) {
		return record.Run{}, nil
	}
	return run, err
}

// loadSettled looks twice at a job whose process is gone: it may have ended properly just after the first look.
func loadSettled(file statefile.Record[record.Backlog]) (record.Backlog, error) {
	var gone []proc.ID
	for {
		stored, err := file.Load()
		known := len(gone)
		for i, job := range stored.Jobs {
			if slices.Contains(gone[:known], job.Process) {
				stored.Jobs[i].Error = died(job.Process)
			} else if job.Running() && !job.Process.Alive() {
				gone = append(gone, job.Process)
			}
		}
		if len(gone) == known {
			return stored, err
		}
	}
}

func died(process proc.ID) string {
	return fmt.Sprintf("the run (process %d) died before it finished", process.PID)
}

// buryDead turns the jobs that loadSettled found dead into failures.
func (v *View) buryDead() {
	var dead []record.Job
	v.Jobs = slices.DeleteFunc(v.Jobs, func(job record.Job) bool {
		if job.Running() && job.Error != "" {
			dead = append(dead, job)
		}
		return job.Running() && job.Error != ""
	})
	for _, job := range dead {
		for _, run := range []record.Run{v.Boot, v.Init} {
			if run.Process == job.Process && run.Current != "" {
				job.Error, job.Version = job.Error+", in step "+run.Current, run.Version
			}
		}
		job.Process = proc.ID{}
		v.notice(job)
	}
}

func (v *View) notice(job record.Job) {
	job.Ended = cmp.Or(job.Ended, job.Started)
	fail(&v.Backlog, job)
	v.Noticed, v.Unsaved = append(v.Noticed, job), true
}

func (v *View) takeInUserData(n *node.Node) {
	failures, at := n.CloudInitErrors()
	if len(failures) == 0 || at.Equal(v.UserDataSeen) {
		return
	}
	v.UserDataSeen = at
	v.notice(record.Job{
		Work: record.Work{Kind: record.UserData}, Started: at,
		Error: n.Masker.Mask("cloud-init failed: " + strings.Join(failures, "; ") + "; see /var/log/cloud-init-output.log"),
	})
}
