// Command hpc-agent bootstraps HPC cluster nodes and keeps them up to date. Through a link named
// cfn-init, cfn-hup, cfn-signal or cfn-get-metadata it acts as that tool.
package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/cfncli"
	"github.com/hpc-agent/hpc-agent/internal/cli"
	"github.com/hpc-agent/hpc-agent/internal/loop"
	"github.com/hpc-agent/hpc-agent/internal/proc"
	_ "github.com/hpc-agent/hpc-agent/internal/threads" // before any other package starts up
)

func main() {
	// CPU time is stolen from a job. With this, a usual call ends before its first garbage collection.
	debug.SetGCPercent(300)
	proc.AllowTimerSlack(time.Millisecond)
	os.Exit(run(untilSignalled(), filepath.Base(os.Args[0]), os.Args[1:]))
}

// untilSignalled ends at SIGTERM or SIGINT, so that a command can end its children and keep its records.
func untilSignalled() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	// timeout(1) signals both the process and its group, so a second signal counts only after a while.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })
	return ctx
}

func run(ctx context.Context, name string, args []string) int {
	if tool, linked := cfncli.Find(name); linked {
		return tool.Main(ctx, args)
	}
	if len(args) == 0 {
		return cli.Main(ctx, args)
	}
	if tool, named := cfncli.Find(args[0]); named {
		return tool.Main(ctx, args[1:])
	}
	if args[0] == loop.WorkerArgument {
		return loop.Work(ctx, os.Stdin, os.Stdout)
	}
	return cli.Main(ctx, args)
}
