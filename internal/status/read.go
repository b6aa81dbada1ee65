package status

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/hpc-agent/hpc-agent/internal/config"
	"github.com/hpc-agent/hpc-agent/internal/host/proc"
	"github.com/hpc-agent/hpc-agent/internal/host/statefile"
	"github.com/hpc-agent/hpc-agent/internal/node"
	"github.com/hpc-agent/hpc-agent/internal/state"
)

// Read judges the node that a config file describes.
func Read(ctx context.Context, configFile string) (Status, error) {
	settings, _, err := config.Load(config.Options{File: configFile, AtBoot: true, FileOnly: true})
	if err != nil && settings.File == "" {
		return Status{}, err // without its paths, any answer would be a guess
	}
	return Judge(ctx, node.New(settings, node.Logging{NoFiles: true}), err), nil
}

// Judge changes nothing, and needs no root. A problem is one that the state does not hold.
func Judge(ctx context.Context, n *node.Node, problem error) Status {
	return observe(ctx, n, problem, false)
}

// observe is all the I/O behind Of.
func observe(ctx context.Context, n *node.Node, problem error, forFleet bool) Status {
	s, unreadable := n.Store.Load(ctx)
	around := Surroundings{
		Settings: n.Settings, DaemonPID: s.DaemonPID(n.Files), PythonInit: s.Stages.SkippedInit && statefile.Exists(n.Files.InitMetadata),
		ParallelCluster: n.Settings.Paths.IsParallelCluster(), CloudInit: n.CloudInitRunning(), ForFleet: forFleet,
	}
	around.InCloudInit = around.CloudInit && node.InCloudInit()
	for _, err := range []error{unreadable, problem} {
		if err != nil {
			around.Problems = append(around.Problems, n.Store.Outputs.Keep(err, n.Masker))
		}
	}
	for _, a := range s.Attempts {
		if a.Process.IsAncestor() {
			around.Ancestors = append(around.Ancestors, a.Process)
		}
	}
	s.Loops = Ask(ctx, s.Loops)
	judged := Of(s, around, time.Now())
	judged.stored.outputs = n.Store.Outputs
	return judged
}

// Ask gets each live loop's own word, which has its last poll.
func Ask(ctx context.Context, loops []state.Loop) (answers []state.Loop) {
	for _, loop := range loops {
		if !loop.Dead {
			loop = ask(ctx, loop)
		}
		answers = append(answers, loop)
	}
	return answers
}

func ask(ctx context.Context, loop state.Loop) state.Loop {
	const timeout = 3 * time.Second
	if proc.Stopped(loop.Process.PID) {
		loop.Stuck = "is frozen by a stop signal"
		return loop
	}
	// From another network namespace the socket is out of sight, which proves nothing.
	connection, err := new(net.Dialer).DialContext(ctx, "unix", loop.Socket)
	if errors.Is(err, syscall.EAGAIN) {
		loop.Stuck = "does not answer" // its queue is full of earlier questions
	}
	if err != nil {
		return loop
	}
	defer connection.Close()
	_ = connection.SetDeadline(time.Now().Add(timeout))
	var live state.Loop
	err = json.NewDecoder(io.LimitReader(connection, 1<<20)).Decode(&live)
	if err == nil {
		return live
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		loop.Stuck = "does not answer"
	}
	return loop
}
