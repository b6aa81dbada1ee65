package redo

import (
	"context"
	"os"
	"slices"

	"github.com/hpc-agent/hpc-agent/internal/backlog"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/record"
)

// The losses are the failures with no work to redo: these two, and a damaged record.
const (
	initUnknown = "no record says whether it has run; `hpc-agent once` runs it"
	loopDied    = "it died; start it again if the node is to follow updates"
)

// listLosses reports the losses, and changes nothing.
func (r *retry) listLosses(ctx context.Context) {
	if backlog.Load(ctx, r.node).Stages.Init == record.Unknown {
		r.keep("init", initUnknown)
	}
	for _, path := range damagedRecords(r.node.Files) {
		r.keep(path, statefile.ErrDamaged)
	}
	loops, _ := r.node.Files.Loops(ctx) // unreadable ones are listed above
	loops = slices.DeleteFunc(loops, func(loop record.Loop) bool { return !loop.Following && !loop.NoHook || !loop.Process.ThisBoot() })
	if slices.ContainsFunc(loops, func(loop record.Loop) bool { return !loop.Dead }) {
		return // another loop has taken over
	}
	for _, loop := range loops {
		r.keep("loop "+string(loop.Role), loopDied)
	}
}

// dismissLosses forgets the losses. A record from a later release stays.
func (r *retry) dismissLosses(ctx context.Context) error {
	// This comes first, so that the backlog keeps what the loss of the other records means.
	err := r.book.Update(ctx, func(stored *record.Backlog) {
		if stored.Stages.Init == record.Unknown {
			stored.Stages, stored.SetUp = record.Stages{Init: record.Dismissed, Signalled: true}, true
			r.add("init", record.Dismissed, initUnknown)
		}
	})
	if err != nil {
		return err
	}
	for _, path := range damagedRecords(r.node.Files) {
		if err := os.Remove(path); err != nil {
			return err
		}
		r.add(path, record.Dismissed, statefile.ErrDamaged)
	}
	for _, role := range r.node.Files.ForgetDeadLoops() {
		r.add("loop "+string(role), record.Dismissed, loopDied)
	}
	return nil
}

func damagedRecords(files record.Files) (paths []string) {
	records := []interface{ Damage() (string, bool) }{files.Boot, files.Init, files.Applied, files.Pass, files.Timer.Pass, files.Pauses}
	for _, role := range record.Roles() {
		records = append(records, files.Loop(role))
	}
	for _, file := range records {
		if path, damaged := file.Damage(); damaged {
			paths = append(paths, path)
		}
	}
	return paths
}
