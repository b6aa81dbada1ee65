package v1

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/state"
	"github.com/hpc-agent/hpc-agent/internal/text/jsondoc"
)

// job has most of its fields under the names that an Attempt still has.
type job = state.Attempt

// damagedBlob names none, and so stands for a value that is not known.
const damagedBlob = "damaged"

type backlog struct {
	signed
	Jobs         []job         `json:"jobs"`
	SetUp        bool          `json:"set_up"`
	Stages       stages        `json:"stages"`
	Applied      state.Applied `json:"applied"`
	RunsSeen     time.Time     `json:"runs_seen"`
	UserDataSeen time.Time     `json:"user_data_seen"`
}

type stages struct {
	Init      string `json:"init"`
	InitError string `json:"init_error"`
	Signalled bool   `json:"signalled"`
}

// run is boot.json or init.json.
type run struct {
	signed
	state.Run
	State       string `json:"state"`
	Error       string `json:"error"`
	InHook      bool   `json:"in_hook"`
	Stages      stages `json:"stages"`
	SkippedInit bool   `json:"skipped_init"`
	// Tracked says that the backlog has the run's jobs. 601cd46 kept no backlog.
	Tracked bool `json:"tracked"`
}

func (r *reader) readBacklog() {
	s := r.s
	boot, bootErr := own[run](r, "boot")
	init, _ := own[run](r, "init")
	stored, err := own[backlog](r, "backlog")
	for _, a := range stored.Jobs {
		r.takeJob(a)
	}
	done := stored.Stages
	s.SetUp, s.UserDataSeen = s.SetUp || stored.SetUp, cmp.Or(stored.UserDataSeen, s.UserDataSeen)

	lost := errors.Is(err, statefile.ErrDamaged) || errors.Is(err, fs.ErrNotExist) && (boot.Tracked || init.Tracked)
	if lost {
		s.Lose(r.path("backlog.json"), r.path("backlog.json")+" was damaged or deleted, so a failure may be forgotten", time.Now())
	}
	unlisted := func(run run) bool {
		return run.State != "" && (lost || !run.Tracked && run.Started.After(stored.RunsSeen))
	}
	if unlisted(boot) {
		done = boot.Stages
		r.takeRun(boot, job{Target: state.Target{Kind: state.Init}, Stage: true})
	}
	// A cfn-init from before the bootstrap's end is either outdated or a part of it.
	initIsLater := init.Started.After(cmp.Or(boot.Ended, boot.Started))
	if unlisted(init) && initIsLater {
		a := job{Target: state.Target{Kind: state.Init}}
		if init.InHook {
			a.Hook = state.Unknown
		}
		r.takeRun(init, a)
	}
	if done.Init == "" && (errors.Is(bootErr, statefile.ErrDamaged) || lost && boot.State == "") {
		done.Init = state.Unknown
	}
	s.Stages = state.Stages{
		Init: cmp.Or(done.Init, s.Stages.Init), Signalled: done.Signalled || s.Stages.Signalled,
		Ended: boot.State == state.OK || s.Stages.Ended, SkippedInit: boot.SkippedInit,
	}
	if boot.Boot = true; boot.State != "" {
		s.ShowRun(r.moveOutOfRun(boot.Run))
	}
	if initIsLater {
		s.ShowRun(r.moveOutOfRun(init.Run))
	}
	r.takeApplied(stored.Applied)
}

func (r *reader) takeJob(a job) {
	a.Error = r.moveOut(a.Error)
	if a.Running() {
		a.ID = fmt.Sprint(a.Process.PID, a.Kind)
		r.s.Attempts = append(r.s.Attempts, a)
	} else if a.Error != "" {
		r.settle(a)
	}
}

// takeRun works an attempt out from a run that the backlog does not know.
func (r *reader) takeRun(run run, a job) {
	a.Started, a.Ended = run.Started, run.Ended
	switch {
	case run.State == state.Running:
		a.Process = run.Process
	case run.Stages.Init == state.Failed:
		a.Error = run.Stages.InitError
	case run.State == state.Failed && !a.Stage:
		a.Error = run.Error
	case run.State != state.OK:
		// The install or the signal failed, or a shutdown cut the init off.
		a.Error, a.Optional = run.Error, run.State == state.Degraded
		for _, step := range run.Steps {
			if kind := state.Kind(step.Name); step.Error != "" && (kind == state.Install || kind == state.Signal) {
				a.Kind = kind
			}
		}
	}
	r.s.SetUp = r.s.SetUp || run.State == state.OK && !run.SkippedInit || run.Stages.Init == state.OK
	r.takeJob(a)
}

// takeApplied also looks where 601cd46 kept the version that init applied.
func (r *reader) takeApplied(applied state.Applied) {
	older, _ := own[struct {
		signed
		state.Applied
	}](r, "applied")
	if older.At.After(applied.At) {
		applied = older.Applied
	}
	if applied.Version != "" || applied.SetUpWith != nil {
		r.s.Sequence++
		r.s.Init, r.s.Init.Sequence, r.s.Inits = applied, r.s.Sequence, r.s.Sequence
	}
}

func (r *reader) readLastInit() {
	last, err := load[struct {
		Metadata   string   `json:"metadata"`
		ConfigSets []string `json:"config_sets"`
		Saved      string   `json:"saved"`
	}](r.Files, "last-init")
	if errors.Is(err, statefile.ErrDamaged) {
		r.s.LastInit.Metadata = damagedBlob
	}
	if err != nil {
		return
	}
	r.s.LastInit = state.LastInit{ConfigSets: last.ConfigSets, Saved: last.Saved}
	if applied, err := jsondoc.ParseJSON([]byte(last.Metadata)); err == nil {
		r.s.LastInit.Metadata, r.s.LastInit.Digest = r.put(applied), state.Digest(applied)
	}
}

func (r *reader) readBaselines() {
	entries, _ := os.ReadDir(r.path("seeds"))
	for _, entry := range entries {
		subject, isSeed := strings.CutSuffix(entry.Name(), ".json")
		if !isSeed {
			continue
		}
		seed, err := own[struct {
			signed
			First *jsondoc.Value `json:"first"`
			Later *jsondoc.Value `json:"later"`
			Spent bool           `json:"spent"`
		}](r, "seeds/"+subject)
		baseline := state.Baseline{First: r.put(seed.First), Digest: state.Digest(seed.First), Later: r.put(seed.Later), Spent: seed.Spent}
		if errors.Is(err, statefile.ErrDamaged) {
			baseline.First = damagedBlob
		} else if err != nil {
			continue
		}
		r.s.SetBaseline(subject, baseline)
	}
}
