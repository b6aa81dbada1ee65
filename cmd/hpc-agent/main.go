// Command hpc-agent bootstraps HPC cluster nodes and keeps them up to date. Through a link named
// cfn-init, cfn-hup, cfn-signal or cfn-get-metadata it acts as that tool.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/hpc-agent/hpc-agent/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(cli.Main(ctx, os.Args[1:]))
}
